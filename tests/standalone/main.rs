//! The real server and agents on loopback, without Kubernetes.

mod doctor;
mod grpc;
mod inject;
mod install;
mod limits;
mod manual;
mod mistakes;
mod outages;
mod preflight;
mod release;
mod stopping;
mod supervise;
