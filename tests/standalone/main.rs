//! The real server and agents on loopback, without Kubernetes.

mod grpc;
mod inject;
mod mistakes;
mod release;
