//! Scenarios on the lab cluster with peers that are slow to install or to run.

mod frameworks;
mod karpenter;
mod kueue;
// These need the cluster to themselves, so their names must sort last.
mod mixes;
mod placeholders;
mod prometheus;
mod release;
mod trainer;
mod upgrade;
