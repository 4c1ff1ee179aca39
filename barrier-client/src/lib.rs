//! A client for the barrier coordinator that outlasts lost connections and restarted coordinators.
//!
//! ```no_run
//! use barrier_client::{Coordinator, Member};
//!
//! # async fn example() -> Result<(), barrier_client::Error> {
//! let member = Member::standalone(Coordinator::new("127.0.0.1:7600")?, "train", "node-3", 8);
//! let release = member.join(|event| eprintln!("{event:?}")).await?;
//! println!("rank {} of {}", release.rank, release.size);
//! # Ok(())
//! # }
//! ```

mod coordinator;
mod error;
mod member;
pub mod pod;

pub use barrier_proto::v1::{Progress, Release};
pub use coordinator::Coordinator;
pub use error::{Error, ErrorKind};
pub use member::{Event, Member};
