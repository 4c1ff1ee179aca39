//! Who holds the seats of one slice.

use std::{
    collections::{BTreeMap, HashMap},
    net::IpAddr,
    ops::{AddAssign, SubAssign},
};

use smallvec::SmallVec;

use super::{JobId, Life, Nonce, PodId, Presence, Rejoin, SliceSpec};
use crate::text::natural_key;

#[derive(Clone, Debug, Default)]
pub(super) struct Slice {
    pub spec: SliceSpec,
    pub occupants: BTreeMap<PodId, Occupant>,
    /// The run that was last released.
    pub released_run: Option<JobId>,
    /// How wide the slice was when ranks were last laid out afresh.
    pub released_width: u32,
    /// Its commands have been told to stop, so only a member that waits holds a seat, whatever its pod shows.
    pub is_stopped: bool,
    /// Holders by completion index: two pods of one index fill one seat.
    holders: HashMap<u32, u32>,
    unindexed_holders: u32,
    members: Counts,
}

#[derive(Clone, Debug, Default)]
pub(super) struct Occupant {
    pub presence: Option<Presence>,
    /// Inline, as a release visits every occupant before anyone hears of it.
    pub members: SmallVec<[Member; 2]>,
    /// From its latest release.
    pub place: Option<Place>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum Member {
    #[default]
    Absent,
    Waiting(Nonce),
    Released(Nonce),
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Place {
    pub round: u64,
    pub rank_in_slice: u32,
}

/// Sums that are kept as things change, so that deciding costs O(1).
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Counts {
    pub waiting: i64,
    /// Waiting members of a later wave.
    pub passing: i64,
    /// Other waiting members under `rejoin: free`.
    pub free: i64,
    /// Other waiting members under `rejoin: gang`.
    pub in_step: i64,
    /// Members that were told to start, and have not come back.
    pub released: i64,
    /// Members whose commands run.
    pub running: i64,
    /// Pods under `rejoin: gang` that restarted without passing the gate.
    pub out_of_step: i64,
    /// Pods that run from a release which the record has lost.
    pub unrecorded: i64,
    /// Those of them whose rank no index tells.
    pub unknown_ranks: i64,
    /// Slices in which a member waits beside such a pod.
    pub unrankable_slices: i64,
    /// Pods with no index that hold no seat now, and keep their ranks.
    pub ranked_absentees: i64,
    /// Pods that may hold a seat.
    pub present: i64,
    pub arrived: i64,
    pub expected: i64,
    pub unfilled_slices: i64,
    pub unreleased_slices: i64,
    pub released_slices: i64,
}

impl Slice {
    pub fn counts(&self) -> Counts {
        let held = self.held();
        let ranked = i64::from(held) + self.members.ranked_absentees;
        Counts {
            arrived: held.min(self.spec.wanted).into(),
            expected: self.spec.wanted.into(),
            // Above its width a slice is being resized, and the extra pods have no rank.
            unfilled_slices: (held < self.spec.wanted || ranked > self.spec.width.into()).into(),
            unreleased_slices: (self.spec.wanted > 0 && !self.is_released()).into(),
            released_slices: self.is_released().into(),
            unrankable_slices: (self.members.unknown_ranks > 0 && self.members.waiting > 0).into(),
            ..self.members
        }
    }

    fn held(&self) -> u32 {
        self.holders.len() as u32 + self.unindexed_holders
    }

    pub fn is_released(&self) -> bool {
        self.released_run.is_some() && self.released_run == self.run()
    }

    pub fn run(&self) -> Option<JobId> {
        self.spec.job.map(|job| job.run)
    }

    /// Stopping also takes back each release, so that a member which missed its own waits for the next.
    pub fn set_stopped(&mut self, is_stopped: bool) {
        self.is_stopped = is_stopped;
        let members = self.occupants.values_mut().flat_map(|occupant| &mut occupant.members);
        for member in members.filter(|member| is_stopped && matches!(member, Member::Released(_))) {
            *member = Member::Absent;
        }
    }

    /// A later Job's pods were never told to stop.
    fn has_stopped(&self) -> bool {
        self.is_stopped && self.is_released()
    }

    /// The occupant's pod, if each of its members waits now, or is past the gate and not expected back.
    pub fn holder<'a>(&self, occupant: &'a Occupant) -> Option<&'a Presence> {
        let holds = |(member, life): (&Member, &Life)| {
            matches!(member, Member::Waiting(_))
                || (!self.has_stopped() && (member.runs(*life) || *life == Life::Ended))
        };
        let presence = occupant.presence.as_ref()?;
        (occupant.members.iter().zip(&presence.lives).all(holds) && !self.is_broken(occupant))
            .then_some(presence)
    }

    pub fn is_broken(&self, occupant: &Occupant) -> bool {
        let has_ended =
            occupant.presence.as_ref().is_some_and(|presence| presence.lives.contains(&Life::Ended));
        has_ended && (occupant.place.is_none() || self.has_stopped()) && occupant.waiting().next().is_some()
    }

    /// It holds its seat, or did so and its pod is still there.
    fn is_in_use(&self, occupant: &Occupant) -> bool {
        occupant.presence.is_some() && (occupant.place.is_some() || self.holder(occupant).is_some())
    }

    /// Changes one occupant and keeps the counts true.
    pub fn update<T>(&mut self, pod: PodId, change: impl FnOnce(&mut Occupant) -> T) -> T {
        let mut occupant = self.occupants.remove(&pod).unwrap_or_default();
        self.uncount(&occupant);
        occupant.members.resize(self.spec.members_per_seat, Member::Absent);
        let result = change(&mut occupant);
        self.count(&occupant);
        if occupant.presence.is_some() || occupant.members.iter().any(|member| *member != Member::Absent) {
            self.occupants.insert(pod, occupant);
        }
        result
    }

    /// Changes what every occupant is judged by, and counts them afresh.
    pub fn revise(&mut self, change: impl FnOnce(&mut Self)) {
        change(self);
        (self.holders, self.unindexed_holders, self.members) = Default::default();
        let occupants = std::mem::take(&mut self.occupants);
        occupants.values().for_each(|occupant| self.count(occupant));
        self.occupants = occupants;
    }

    fn count(&mut self, occupant: &Occupant) {
        self.members += self.members_of(occupant);
        match self.holder(occupant).map(|presence| presence.index) {
            Some(Some(index)) => *self.holders.entry(index).or_default() += 1,
            Some(None) => self.unindexed_holders += 1,
            None => {}
        }
    }

    fn uncount(&mut self, occupant: &Occupant) {
        self.members -= self.members_of(occupant);
        match self.holder(occupant).map(|presence| presence.index) {
            Some(Some(index)) => {
                if let Some(others @ 1..) = self.holders.remove(&index).map(|holders| holders - 1) {
                    self.holders.insert(index, others);
                }
            }
            Some(None) => self.unindexed_holders -= 1,
            None => {}
        }
    }

    fn members_of(&self, occupant: &Occupant) -> Counts {
        let Some(presence) = &occupant.presence else { return Counts::default() };
        let waiting = occupant.waiting().count() as i64;
        let passing = if self.is_later_wave(presence) { waiting } else { 0 };
        let under = |rejoin| i64::from(self.spec.rejoin == rejoin);
        let running =
            occupant.members.iter().zip(&presence.lives).filter(|(member, life)| member.runs(**life));
        let running = if self.has_stopped() { 0 } else { running.count() as i64 };
        let is_ranked_absentee = || occupant.place.is_some() && self.holder(occupant).is_none();
        let is_unrecorded = presence.predates_record && running > 0 && occupant.place.is_none();
        Counts {
            waiting,
            passing,
            free: (waiting - passing) * under(Rejoin::Free),
            in_step: (waiting - passing) * under(Rejoin::Gang),
            released: occupant.members.iter().filter(|member| matches!(member, Member::Released(_))).count()
                as i64,
            running,
            present: 1,
            ranked_absentees: (presence.index.is_none() && is_ranked_absentee()).into(),
            unrecorded: is_unrecorded.into(),
            unknown_ranks: (is_unrecorded && presence.index.is_none()).into(),
            out_of_step: i64::from(presence.restarted_unheld) * under(Rejoin::Gang),
            ..Counts::default()
        }
    }

    /// Without an index, a replacement cannot be told from the next wave, and passes too.
    pub fn is_later_wave(&self, pod: &Presence) -> bool {
        self.spec.has_waves && self.is_released() && pod.index.is_none_or(|index| index >= self.spec.width)
    }

    /// Releases the waiting members of the pods that `goes` picks, and returns those pods with their containers.
    pub fn release(&mut self, round: u64, goes: impl Fn(&Self, &Presence) -> bool) -> Vec<(PodId, usize)> {
        let ranks = self.choose_ranks(|occupant| self.goes(occupant, &goes));
        let mut released = Vec::new();
        if ranks.iter().all(Option::is_none) {
            return released;
        }
        self.revise(|slice| {
            slice.released_run = slice.run();
            for ((pod, occupant), rank) in slice.occupants.iter_mut().zip(ranks) {
                let Some(rank_in_slice) = rank else { continue };
                occupant.place = Some(Place { round, rank_in_slice });
                for (container, member) in occupant.members.iter_mut().enumerate() {
                    if let Member::Waiting(nonce) = *member {
                        *member = Member::Released(nonce);
                        released.push((*pod, container));
                    }
                }
            }
        });
        released
    }

    /// Whether a command that was told its rank runs on through the release of the pods that `goes` picks.
    pub fn has_ranks_in_use(&self, goes: impl Fn(&Self, &Presence) -> bool) -> bool {
        let mut ranked = self.occupants.values().filter(|it| it.place.is_some() && it.presence.is_some());
        let has_command =
            |it: &Occupant| it.members.iter().any(|member| matches!(member, Member::Released(_)));
        ranked.any(|occupant| !self.goes(occupant, &goes) || has_command(occupant))
    }

    /// It is part of a fixed-size collective, and some of its pods have finished and will not come back.
    pub fn is_short(&self) -> bool {
        self.spec.rejoin == Rejoin::Gang && !self.spec.has_waves && self.spec.wanted < self.spec.width
    }

    fn goes(&self, occupant: &Occupant, goes: impl Fn(&Self, &Presence) -> bool) -> bool {
        occupant.waiting().next().is_some() && occupant.presence.as_ref().is_some_and(|pod| goes(self, pod))
    }

    /// For each occupant that `goes`, in their order, a rank that no other holder has: its index or its
    /// earlier rank where that is free, and else the lowest free one, in the order of their names.
    fn choose_ranks(&self, goes: impl Fn(&Occupant) -> bool) -> Vec<Option<u32>> {
        let (going, staying): (Vec<_>, Vec<_>) =
            self.occupants.values().enumerate().partition(|(_, occupant)| goes(occupant));
        let mut is_taken = vec![false; self.spec.width as usize];
        let mut take = |rank: &u32| !std::mem::replace(&mut is_taken[*rank as usize], true);
        let in_use = staying.iter().filter(|(_, occupant)| self.is_in_use(occupant));
        in_use.filter_map(|(_, occupant)| self.preferred_rank(occupant)).for_each(|rank| _ = take(&rank));

        let (mut ranks, mut unranked) = (vec![None; self.occupants.len()], Vec::new());
        for (number, occupant) in going {
            ranks[number] = self.preferred_rank(occupant).filter(&mut take);
            unranked.extend(ranks[number].is_none().then_some((number, occupant)));
        }
        unranked.sort_by_cached_key(|(_, occupant)| natural_key(occupant.name()));
        let mut free = (0..self.spec.width).filter(take);
        for (number, occupant) in unranked {
            ranks[number] = free.next().or_else(|| self.preferred_rank(occupant)).or(Some(0));
        }
        ranks
    }

    fn preferred_rank(&self, occupant: &Occupant) -> Option<u32> {
        let earlier = occupant.place.map(|place| place.rank_in_slice);
        let index = occupant.presence.as_ref().and_then(|presence| presence.index);
        earlier.into_iter().chain(index).find(|&rank| rank < self.spec.width)
    }

    /// The address of the pod with the lowest rank.
    pub fn first_address(&self) -> Option<IpAddr> {
        let ranked = self.occupants.values().filter(|occupant| self.is_in_use(occupant));
        let addresses = ranked.filter_map(|occupant| {
            Some((self.preferred_rank(occupant)?, occupant.presence.as_ref()?.address))
        });
        addresses.min().map(|(_, address)| address)
    }
}

impl Member {
    /// The pod's status is believed even where the record is silent, as after a bypass.
    fn runs(self, life: Life) -> bool {
        matches!(
            (self, life),
            (Self::Released(_) | Self::Absent, Life::Running) | (Self::Released(_), Life::FirstProcess)
        )
    }
}

impl Occupant {
    pub fn runs(&self, container: usize) -> bool {
        let life = self.presence.as_ref().and_then(|presence| presence.lives.get(container));
        self.members.get(container).zip(life).is_some_and(|(member, life)| member.runs(*life))
    }

    /// The containers whose members wait.
    pub fn waiting(&self) -> impl Iterator<Item = usize> {
        let members = self.members.iter().enumerate();
        members.filter(|(_, member)| matches!(member, Member::Waiting(_))).map(|(container, _)| container)
    }

    pub fn name(&self) -> &str {
        self.presence.as_ref().map_or("", |presence| &presence.name)
    }
}

impl Counts {
    fn add_times(&mut self, other: Self, times: i64) {
        self.waiting += times * other.waiting;
        self.passing += times * other.passing;
        self.free += times * other.free;
        self.in_step += times * other.in_step;
        self.released += times * other.released;
        self.running += times * other.running;
        self.out_of_step += times * other.out_of_step;
        self.unrecorded += times * other.unrecorded;
        self.unknown_ranks += times * other.unknown_ranks;
        self.unrankable_slices += times * other.unrankable_slices;
        self.ranked_absentees += times * other.ranked_absentees;
        self.present += times * other.present;
        self.arrived += times * other.arrived;
        self.expected += times * other.expected;
        self.unfilled_slices += times * other.unfilled_slices;
        self.unreleased_slices += times * other.unreleased_slices;
        self.released_slices += times * other.released_slices;
    }
}

impl AddAssign for Counts {
    fn add_assign(&mut self, other: Self) {
        self.add_times(other, 1);
    }
}

impl SubAssign for Counts {
    fn sub_assign(&mut self, other: Self) {
        self.add_times(other, -1);
    }
}
