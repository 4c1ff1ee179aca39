//! The queue against a toy cluster, whose scheduler binds pods in random order to random nodes.

mod scenarios;
mod simulation;
mod world;
