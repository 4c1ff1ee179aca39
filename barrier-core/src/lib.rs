//! The barrier's decisions, as state machines with no I/O: facts and the time go in, decisions and
//! the next deadline come out.

mod fingerprint;
mod framework;
pub mod gang;
pub mod named;
pub mod pod_files;
pub mod restart;
pub mod supervisor;
#[cfg(test)]
mod testing;
pub mod text;
pub mod time;
pub mod token;

pub use fingerprint::Fingerprint;
pub use framework::Framework;
pub use time::Time;
