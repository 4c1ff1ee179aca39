//! The barrier's decisions, as state machines with no I/O: facts and the time go in, decisions and
//! the next deadline come out.

mod fingerprint;
pub mod gang;
pub mod pod_files;
pub mod text;
pub mod time;

pub use fingerprint::Fingerprint;
pub use time::Time;
