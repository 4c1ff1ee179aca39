//! One JobSet's barrier, as a state machine with no I/O.
//!
//! Its owner passes every [`Input`] to [`Coordinator::handle`], carries out each [`Effect`] from
//! [`Coordinator::poll`] before the next join, and sends [`Input::Tick`] at [`Coordinator::deadline`].
//!
//! Each input flows one way: `seats` observes, `rounds` decides, `recovery` acts on what went wrong, and `status` reports.

mod coordinator;
mod effect;
mod recovery;
mod rounds;
mod seats;
mod status;

pub use coordinator::{Coordinator, Input};
pub use effect::{Announcement, Effect};
pub use seats::{
    members::{Joined, RankInfo},
    refusal::{Refusal, RefusalKind},
};
pub use status::{Status, StatusDraft};
