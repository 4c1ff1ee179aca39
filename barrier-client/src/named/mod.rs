//! Named barriers. A [`Rank`] has a link to its seat's relay, or to the coordinator, and the relay has
//! a link of the same kind.

mod claim;
mod frames;
mod link;
mod rank;
pub mod relay;
mod route;
mod setup;

pub use rank::{Barrier, Rank};
pub use setup::{Info, Setup};
