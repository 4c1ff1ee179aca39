//! A client for the barrier coordinator that outlasts lost connections and restarted coordinators.
//!
//! A running program meets its peers at named barriers as a [`Rank`]. In a JobSet's pod, or under
//! `barrier-agent exec`, that needs no arguments:
//!
//! ```no_run
//! use barrier_client::{Barrier, Setup};
//!
//! # async fn example() -> Result<(), barrier_client::Error> {
//! let rank = Setup::from_env().await?.connect()?;
//! rank.wait(Barrier::named("loaded")).await?;
//! let seed = rank.wait(Barrier::named("seed").value(b"only rank 0's counts")).await?;
//! # Ok(())
//! # }
//! ```
//!
//! A [`Member`] holds a start, as the agent does:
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

#![warn(missing_docs)]

mod channel;
mod coordinator;
mod error;
mod member;
mod named;
pub mod pod;
mod reconnect;
#[doc(hidden)]
pub mod supervised;
mod token_tls;
pub mod variables;

pub use barrier_proto::v1::{Progress, Release};
pub use channel::Channel;
pub use coordinator::{Coordinator, Credentials};
pub use error::{Error, ErrorKind};
pub use member::{Event, Member};
pub use named::{Barrier, Info, Rank, Setup, relay};
