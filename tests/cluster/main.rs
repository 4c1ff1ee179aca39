//! Scenarios on real kubelets, with the real JobSet controller and the product installed from its chart.

mod admission;
mod causes;
mod frameworks;
mod identity;
mod kueue;
mod placement;
mod plug_in;
mod pods;
mod restarts;
mod shapes;
mod start;
mod timeout;
mod webhook;
mod with_faults;
mod with_other_installs;
mod with_outages;
