//! One file for each rule, with its table test.

pub mod afresh;
pub mod after_yield;
pub mod avoidance;
pub mod behind;
pub mod closure;
pub mod deadlock;
pub mod eviction;
pub mod hopeless;
pub mod own_needs;
pub mod parking;
pub mod provisioning;
pub mod refusals;
pub mod refused_domains;
pub mod reservation;
pub mod restarts;
pub mod scale_up;
pub mod shortage;
pub mod spares;
