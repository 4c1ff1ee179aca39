//! Scenarios on real kubelets, with the real JobSet controller and the product installed from its chart.

mod identity;
mod pods;
mod restarts;
mod shapes;
mod start;
mod timeout;
mod webhook;
