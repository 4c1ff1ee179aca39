//! Scenarios on the lab cluster with peers that are slow to install or to run.

mod frameworks;
mod kueue;
// It needs the cluster to itself, so its name must sort last.
mod upgrade;
