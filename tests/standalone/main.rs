//! The real server and agents on loopback, without Kubernetes.

mod doctor;
mod grpc;
mod inject;
mod install;
mod limits;
mod manual;
mod mistakes;
mod preflight;
mod release;
mod supervise;
