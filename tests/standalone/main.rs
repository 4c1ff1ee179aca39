//! The real server and agents on loopback, without Kubernetes.

mod grpc;
mod inject;
mod install;
mod limits;
mod mistakes;
mod preflight;
mod release;
mod supervise;
