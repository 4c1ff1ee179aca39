//! Runs the rounds of one standalone gang, and tells the members that wait. Who has a seat is for its owner to say.

use std::time::Duration;

use barrier_core::{
    Time,
    gang::{Assignment, Decision, Gang, MemberId, SliceSpec},
    text::{printable, quoted, some_of},
};
use barrier_proto::v1::Progress;

use crate::rpc::join_streams::JoinStreams;

pub struct Driver {
    /// Quoted, for messages.
    pub name: String,
    pub gang: Gang,
    pub waits: JoinStreams,
}

impl Driver {
    pub fn new(name: &str, slice: SliceSpec) -> Self {
        Self { name: quoted(name), gang: Gang::new([slice]), waits: JoinStreams::with_round_id() }
    }

    /// Makes the gang's next decision, if one is due. `store` sees a release before any member does.
    pub fn decide(
        &mut self,
        now: Time,
        store: impl FnOnce(&JoinStreams, &[(MemberId, Assignment)]),
    ) -> Option<Decision> {
        let decision = self.gang.decide(now)?;
        let released = self.gang.stored();
        store(&self.waits, &released);
        self.waits.deliver(released, None);
        if let Decision::Released { round, seats, .. } = decision {
            tracing::info!(gang = self.name, "released {seats} members in round {round}");
        }
        Some(decision)
    }

    /// Tells the members how many have arrived. Returns the least pause before the next time.
    pub fn announce(&mut self) -> Duration {
        let progress = self.gang.progress();
        self.waits.announce(Progress {
            arrived: progress.arrived,
            expected: progress.expected,
            detail: String::new(),
        })
    }

    /// The first few members that have arrived.
    pub fn arrived(&self) -> String {
        some_of(self.gang.holders().into_iter().map(|name| printable(name, 40)), 16)
    }
}

/// The one slice of a gang of this size.
pub fn slice_of(size: u32) -> SliceSpec {
    SliceSpec { width: size, wanted: size, members_per_seat: 1, ..SliceSpec::default() }
}
