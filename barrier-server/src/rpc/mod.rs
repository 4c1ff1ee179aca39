//! gRPC streams, listening, TLS, and the limits before authentication. Nothing here knows Kubernetes.

mod answers;
pub mod grpc;
pub mod join_streams;
pub mod listen;
pub mod preauth;
pub mod rank_groups;
pub mod supervise;
pub mod tls;
