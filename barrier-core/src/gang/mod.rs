//! The rule: a round releases when every seat that the Job controller will still fill is held by a
//! member that is waiting now, or by one that was released earlier and still runs.
//!
//! The owner of a [`Gang`] reports what it sees, and calls [`Gang::decide`] after each change and at
//! [`Gang::deadline`]. It stores the [`record`] after each decision. Only [`Gang::stored`] then says
//! whom to release, so nobody hears of a round that a successor would not know.

mod commands;
mod decide;
mod decision;
mod departed;
mod facts;
mod membership;
mod orders;
mod progress;
mod ranks;
pub mod record;
mod restart;
mod run_state;
mod silence;
mod slice;
pub mod stacks;
mod supervision;
#[cfg(test)]
mod tests;

use std::{collections::BTreeSet, time::Duration};

pub use commands::{CommandState, Exit, ExitDetails, ExitHandling, Pace, Report};
pub use decision::{Decision, Failure, FailureReason, Overdue, Override};
pub use facts::{JobId, JobRun, Life, MemberId, Nonce, PodId, Presence, Rejoin, SliceSpec};
pub use membership::Membership;
pub use orders::Order;
pub use progress::{Phase, Progress, Shortfall, SliceProgress, time_to_notify};
pub use ranks::Assignment;
use ranks::Ranks;
use run_state::Supervision;
pub use run_state::{Policy, StopCause};
use slice::{Counts, Member, Occupant, Slice};

use crate::Time;

/// The pods that start together.
#[derive(Clone, Debug, Default)]
pub struct Gang {
    slices: Vec<Slice>,
    counts: Counts,
    ranks: Ranks,
    timeout: Option<Duration>,
    suspended: bool,
    is_record_unwritable: bool,
    is_paused: bool,
    /// With the round that it is for.
    pending_override: Option<(u64, Override)>,
    pending_overdue: Option<(u64, Overdue)>,
    pending_fault: Option<Failure>,
    explanation: String,
    /// How many rounds have ended.
    rounds: u64,
    open: Option<OpenRound>,
    failure: Option<Failure>,
    supervision: Supervision,
    /// Present from a decision until it is stored: the members to tell then.
    to_notify: Option<BTreeSet<MemberId>>,
}

#[derive(Clone, Copy, Debug)]
struct OpenRound {
    since: Time,
    /// No timeout before this.
    grace: Time,
    /// At the last decision, the commands of the round before were being stopped.
    was_stopping: bool,
    /// The first arrival's slice and run. The clock is void once that run is over.
    opener: usize,
    run: Option<JobId>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Arrival {
    Waiting,
    /// This very process was released before, and missed it.
    Released(Assignment),
    /// Its pod is not one that [`Gang::observe`] has shown to be present.
    NoSeat,
}

impl Gang {
    pub fn new(specs: impl IntoIterator<Item = SliceSpec>) -> Self {
        let mut gang = Self::default();
        for (number, spec) in specs.into_iter().enumerate() {
            gang.slices.push(Slice::default());
            gang.set_slice(number, spec);
        }
        gang
    }

    pub fn set_slice(&mut self, slice: usize, spec: SliceSpec) {
        if self.slices.get(slice).is_some_and(|current| current.spec != spec) {
            self.change_slice(slice, |slice| slice.revise(|slice| slice.spec = spec));
            self.supervision.may_have_finished = true;
        }
    }

    /// The longest wait from a round's first arrival.
    pub fn set_timeout(&mut self, timeout: Option<Duration>) {
        self.timeout = timeout;
    }

    /// While suspended no round ends and no clock runs.
    pub fn set_suspended(&mut self, suspended: bool) {
        self.suspended = suspended;
    }

    /// While its record cannot be stored nobody is released, and a round can only fail.
    pub fn set_record_unwritable(&mut self, is_record_unwritable: bool) {
        self.is_record_unwritable = is_record_unwritable;
    }

    /// While paused a full round is not released, except on an operator's order.
    pub fn set_paused(&mut self, is_paused: bool) {
        self.is_paused = is_paused;
    }

    /// Counts on from `rounds`, for a gang whose record was lost.
    pub fn resume_rounds(&mut self, rounds: u32) {
        self.rounds = self.rounds.max(rounds.into());
    }

    /// An operator's order, for the next decision only, and only if that round is awaited.
    pub fn set_override(&mut self, order: Option<(u64, Override)>) {
        self.pending_override = order;
    }

    /// For the next decision only, and only if that round is awaited.
    pub fn set_overdue(&mut self, round: u64, overdue: Overdue) {
        self.pending_overdue = Some((round, overdue));
    }

    /// Has the next decision fail the attempt, for a reason that only the owner can see.
    pub fn set_fault(&mut self, fault: Failure) {
        self.pending_fault = Some(fault).filter(|fault| fault.slice < self.slices.len());
    }

    /// Who is missing and why, for the message of a timeout.
    pub fn set_explanation(&mut self, explanation: String) {
        self.explanation = explanation;
    }

    /// Reports a pod. With `None` it holds no seat for now, but its release is remembered.
    pub fn observe(&mut self, slice: usize, pod: PodId, presence: Option<Presence>) {
        self.change_occupant(slice, pod, |occupant| occupant.presence = presence);
    }

    /// Drops a pod that will never hold a seat again.
    pub fn forget(&mut self, slice: usize, pod: PodId) {
        self.note_departure(slice, pod);
        self.change_occupant(slice, pod, |occupant| *occupant = Occupant::default());
        self.supervision.commands.disown(slice, pod);
        self.supervision.may_have_finished = true;
    }

    /// Drops the pods of a restored record that no longer exist.
    pub fn retain_pods(&mut self, exists: impl Fn(PodId) -> bool) {
        for slice in 0..self.slices.len() {
            let gone = self.slices[slice].occupants.keys().filter(|&&pod| !exists(pod));
            Vec::from_iter(gone.copied()).into_iter().for_each(|pod| self.forget(slice, pod));
        }
    }

    /// For a slice that has lost all its released pods and keeps its Job. Its next pods start as they would in a new Job.
    pub fn forget_release(&mut self, slice: usize) {
        self.change_slice(slice, |slice| slice.revise(|slice| slice.released_run = None));
    }

    /// Starts afresh, with only its slices and its count of rounds, and returns the gang as it was.
    pub fn vacate(&mut self) -> Self {
        let empty = Self::new(self.slices.iter().map(|slice| slice.spec.clone()));
        std::mem::replace(self, Self { rounds: self.rounds, ..empty })
    }

    /// Seats a member, displacing any other process in its place.
    pub fn arrive(&mut self, member: MemberId, nonce: Nonce) -> Arrival {
        let Some(occupant) = self.occupant(member) else { return Arrival::NoSeat };
        let Some(&held) = occupant.members.get(member.container) else { return Arrival::NoSeat };
        let is_present = occupant.presence.is_some();
        if held == Member::Released(nonce) {
            if let Some(to_notify) = &mut self.to_notify {
                to_notify.insert(member);
                return Arrival::Waiting;
            }
            if let Some(assignment) = self.assignment(member) {
                return Arrival::Released(assignment);
            }
        }
        if !is_present {
            return Arrival::NoSeat;
        }
        self.set_member(member, |_| Member::Waiting(nonce));
        Arrival::Waiting
    }

    /// A member's stream closed. One that was released stays so. Returns whether it had one.
    pub fn leave(&mut self, member: MemberId) -> bool {
        let mut was_there = self.to_notify.as_mut().is_some_and(|members| members.remove(&member));
        self.set_member(member, |held| {
            let is_waiting = matches!(held, Member::Waiting(_));
            was_there |= is_waiting;
            if is_waiting { Member::Absent } else { held }
        });
        if was_there {
            self.supervision.commands.remove(member);
        }
        was_there
    }

    /// The members that have an open stream: those that wait, and those whose release is being stored.
    pub fn connected(&self) -> Vec<(MemberId, Nonce)> {
        if self.counts.waiting == 0 && self.to_notify.is_none() {
            return Vec::new();
        }
        let mut connected = Vec::new();
        for (slice, occupants) in self.slices.iter().map(|slice| &slice.occupants).enumerate() {
            for (&pod, occupant) in occupants {
                connected.extend(occupant.members.iter().enumerate().filter_map(|(container, held)| {
                    let member = MemberId { slice, pod, container };
                    match *held {
                        Member::Waiting(nonce) => Some((member, nonce)),
                        Member::Released(nonce) if self.to_notify.as_ref()?.contains(&member) => {
                            Some((member, nonce))
                        }
                        _ => None,
                    }
                }));
            }
        }
        connected
    }

    /// The record is safe: returns the members to release now.
    pub fn stored(&mut self) -> Vec<(MemberId, Assignment)> {
        let to_notify = self.to_notify.take().unwrap_or_default();
        let released: Vec<_> =
            to_notify.into_iter().filter_map(|member| Some((member, self.assignment(member)?))).collect();
        released.iter().for_each(|(member, told)| self.note_started(*member, told.round));
        released
    }

    /// True while a decision waits for its write. Do not report [`Gang::progress`] then: it already counts the release.
    pub fn is_storing(&self) -> bool {
        self.to_notify.is_some()
    }

    /// The stored failure that still stands. The owner fails its Job.
    pub fn failure(&self) -> Option<&Failure> {
        self.failure.as_ref().filter(|failure| self.to_notify.is_none() && failure.stands(&self.slices))
    }

    /// A member of this pod ended for good before the release that it waits for. The pod can never fill its
    /// seat, so the owner sends its other members away, and the Job controller replaces it.
    pub fn is_broken(&self, slice: usize, pod: PodId) -> bool {
        self.slices
            .get(slice)
            .is_some_and(|slice| slice.occupants.get(&pod).is_some_and(|it| slice.is_broken(it)))
    }

    /// The slices in which members wait, and then those in which commands run.
    pub fn live_slices(&self) -> impl Iterator<Item = usize> {
        let with = |count: fn(Counts) -> i64| {
            (0..self.slices.len()).filter(move |&slice| count(self.slices[slice].counts()) > 0)
        };
        with(|counts| counts.waiting).chain(with(|counts| counts.running))
    }

    /// What a pod was told at its latest release.
    pub fn place_of(&self, slice: usize, pod: PodId) -> Option<Assignment> {
        self.ranks.assignment(slice, self.slices.get(slice)?.occupants.get(&pod)?.place?)
    }

    /// The seats of the group that `slice` is in, as they stand for those who were released in `round`.
    pub fn membership(&self, slice: usize, round: u64) -> Membership {
        self.ranks.membership(&self.slices, slice, round)
    }

    fn occupant(&self, member: MemberId) -> Option<&Occupant> {
        self.slices.get(member.slice)?.occupants.get(&member.pod)
    }

    fn assignment(&self, member: MemberId) -> Option<Assignment> {
        let occupant = self.occupant(member)?;
        let Member::Released(_) = occupant.members.get(member.container)? else { return None };
        self.ranks.assignment(member.slice, occupant.place?)
    }

    fn set_member(&mut self, member: MemberId, change: impl FnOnce(Member) -> Member) {
        self.change_occupant(member.slice, member.pod, |occupant| {
            if let Some(held) = occupant.members.get_mut(member.container) {
                *held = change(*held);
            }
        });
    }

    fn change_occupant(&mut self, slice: usize, pod: PodId, change: impl FnOnce(&mut Occupant)) {
        self.change_slice(slice, |slice| slice.update(pod, change));
    }

    fn change_slice(&mut self, slice: usize, change: impl FnOnce(&mut Slice)) {
        let Some(slice) = self.slices.get_mut(slice) else { return };
        self.counts -= slice.counts();
        change(slice);
        self.counts += slice.counts();
    }
}
