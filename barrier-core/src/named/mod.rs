//! Named barriers among ranks that already run. Nothing is stored: the ranks remember how their last
//! meetings ended, and tell a coordinator that does not know.

mod absence;
#[cfg(test)]
mod tests;

use std::{
    collections::{BTreeMap, HashMap, HashSet, VecDeque},
    ops::Range,
    sync::Arc,
    time::Duration,
};

use crate::{Time, gang::Membership};

pub const MAX_LOCAL_RANKS: u32 = 1024;
pub const MAX_NAME_BYTES: usize = 253;
pub const MAX_VALUE_BYTES: usize = 4096;
/// For one link.
pub const MAX_OPEN_MEETINGS: usize = 64;
/// How many outcomes of each scope a client recalls, and so how many waits one rank may have at once.
pub const RECALLED: usize = 8;

const REMEMBERED: usize = 4 * RECALLED;
const REMEMBERED_NAMES: usize = 16_384;
/// How long the ranks of a broken link have to come back.
const RECONNECT_GRACE: Duration = Duration::from_secs(3);
/// A new rank group fails no meeting for this long, as some rank may be about to recall that it passed.
const SETTLING: Duration = Duration::from_secs(2);
/// How long ranks that are known to have met get to find a restarted coordinator.
const RECONNECT_AFTER_RESTART: Duration = Duration::from_secs(30);

/// The ranks that can meet each other.
pub struct RankGroup {
    membership: Membership,
    /// How many ranks share each seat that has ever attached.
    widths: HashMap<u32, u32>,
    /// With the meetings at which each waits.
    links: BTreeMap<Link, HashSet<Meeting>>,
    lost: BTreeMap<Link, Time>,
    /// The first local rank to leave each seat.
    departed: BTreeMap<u32, Option<u32>>,
    open: HashMap<Meeting, Open>,
    recent: HashMap<Range<u32>, VecDeque<(Meeting, Arc<Outcome>)>>,
    /// The highest sequence that has ended, by name and slice.
    latest: HashMap<(Arc<str>, Option<u32>), u64>,
    settled: Time,
    reconnect_by: Option<Time>,
}

/// A connection that speaks for a seat's ranks.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Link {
    pub seat: u32,
    /// `None` for all of them.
    pub local_rank: Option<u32>,
}

/// One use of a named barrier.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Meeting {
    pub name: Arc<str>,
    pub sequence: u64,
    /// For a meeting of one slice, its first seat.
    slice: Option<u32>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Outcome {
    /// With the first rank's value.
    Passed(Vec<u8>),
    TimedOut(String),
    Broken(String),
}

/// What to tell to whom.
#[derive(Debug)]
pub struct Ending {
    pub meeting: Meeting,
    pub outcome: Arc<Outcome>,
    pub links: Vec<Link>,
}

pub struct Arrival {
    pub meeting: Meeting,
    /// Empty for all that the link speaks for.
    pub local_ranks: Vec<u32>,
    pub value: Vec<u8>,
    pub timeout: Option<Duration>,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum Misuse {
    #[error("rank {0} is not one of the round's {1}")]
    NoSuchSeat(u32, u32),
    #[error("a seat has 1 to {MAX_LOCAL_RANKS} local ranks, not {0}")]
    Width(u32),
    #[error("this process says that its seat has {0} local ranks, and an earlier one said {1}")]
    Disagreement(u32, u32),
    #[error("this pod replaces one whose peers run on, so it cannot be in step with them")]
    Replacement,
    #[error("local rank {0} is not one that this stream can speak for")]
    NoSuchRank(u32),
    #[error("a barrier's name must have 1 to {MAX_NAME_BYTES} bytes")]
    Name,
    #[error("a value may have at most {MAX_VALUE_BYTES} bytes, and this one has {0}")]
    Value(usize),
    #[error("one stream may wait at {MAX_OPEN_MEETINGS} barriers at once")]
    TooManyMeetings,
}

struct Open {
    /// By seat, then by local rank.
    arrived: HashMap<u32, Vec<bool>>,
    full_seats: usize,
    links: HashSet<Link>,
    value: Vec<u8>,
    since: Time,
    deadline: Option<Time>,
}

pub fn check_name(name: &str) -> Result<(), Misuse> {
    if (1..=MAX_NAME_BYTES).contains(&name.len()) { Ok(()) } else { Err(Misuse::Name) }
}

pub fn check_value(value: &[u8]) -> Result<(), Misuse> {
    if value.len() <= MAX_VALUE_BYTES { Ok(()) } else { Err(Misuse::Value(value.len())) }
}

impl RankGroup {
    pub fn new(membership: Membership, now: Time) -> Self {
        Self {
            membership,
            widths: HashMap::new(),
            links: BTreeMap::new(),
            lost: BTreeMap::new(),
            departed: BTreeMap::new(),
            open: HashMap::new(),
            recent: HashMap::new(),
            latest: HashMap::new(),
            settled: now + SETTLING,
            reconnect_by: None,
        }
    }

    /// Takes news of the seats. The rank group keeps its shape, and the names that it knows.
    pub fn update_membership(&mut self, membership: Membership) {
        self.membership.ended = membership.ended;
        for (seat, name) in membership.names {
            self.membership.names.entry(seat).or_insert(name);
        }
    }

    /// Opens a link, in place of any for the same ranks.
    pub fn attach(&mut self, link: Link, width: u32, name: &str) -> Result<(), Misuse> {
        if link.seat >= self.membership.size() {
            return Err(Misuse::NoSuchSeat(link.seat, self.membership.size()));
        }
        if !(1..=MAX_LOCAL_RANKS).contains(&width) {
            return Err(Misuse::Width(width));
        }
        if let Some(local_rank) = link.local_rank.filter(|&local_rank| local_rank >= width) {
            return Err(Misuse::NoSuchRank(local_rank));
        }
        if self.widths.contains_key(&link.seat)
            && self.membership.names.get(&link.seat).is_some_and(|holder| **holder != *name)
        {
            self.departed.entry(link.seat).or_insert(None);
            return Err(Misuse::Replacement);
        }
        let agreed = *self.widths.entry(link.seat).or_insert(width);
        if agreed != width {
            return Err(Misuse::Disagreement(width, agreed));
        }
        self.membership.names.insert(link.seat, name.into());
        self.detach(link);
        self.links.insert(link, HashSet::new());
        // Ranks may go from their agent to links of their own, and back.
        let overlaps = |other: &Link, _: &mut Time| {
            *other == link || other.local_rank.is_none() || link.local_rank.is_none()
        };
        self.lost.extract_if(links_of(link.seat..link.seat + 1), overlaps).for_each(drop);
        Ok(())
    }

    /// Closes a link whose ranks live on. They no longer wait anywhere.
    pub fn detach(&mut self, link: Link) {
        for meeting in self.links.remove(&link).unwrap_or_default() {
            let Some(open) = self.open.get_mut(&meeting) else { continue };
            open.links.remove(&link);
            let width = self.widths.get(&link.seat).copied().unwrap_or_default();
            open.mark(link.seat, width, link.ranks(width), false);
            if open.links.is_empty() {
                self.open.remove(&meeting);
            }
        }
    }

    /// Closes a link that broke. Its ranks are gone unless they are back soon.
    pub fn lose(&mut self, link: Link, now: Time) {
        self.detach(link);
        self.lost.insert(link, now + RECONNECT_GRACE);
    }

    pub fn depart(&mut self, link: Link, local_ranks: &[u32]) -> Result<(), Misuse> {
        self.check_ranks(link, local_ranks)?;
        self.departed.entry(link.seat).or_insert(local_ranks.first().copied().or(link.local_rank));
        Ok(())
    }

    pub fn meeting(&self, link: Link, name: &str, in_slice: bool, sequence: u64) -> Result<Meeting, Misuse> {
        check_name(name)?;
        Ok(Meeting {
            name: name.into(),
            sequence,
            slice: in_slice.then(|| self.membership.slice_of(link.seat).start),
        })
    }

    pub fn arrive(&mut self, link: Link, arrival: Arrival, now: Time) -> Result<Option<Ending>, Misuse> {
        let Arrival { meeting, mut local_ranks, value, timeout } = arrival;
        check_value(&value)?;
        let width = self.check_ranks(link, &local_ranks)?;
        if let Some(outcome) = self.outcome_of(&meeting).or_else(|| self.left_behind(&meeting)) {
            return Ok(Some(Ending { meeting, outcome, links: vec![link] }));
        }
        let seats = self.seats(&meeting);
        let Some(meetings) = self.links.get_mut(&link) else { return Ok(None) };
        if meetings.len() >= MAX_OPEN_MEETINGS && !meetings.contains(&meeting) {
            return Err(Misuse::TooManyMeetings);
        }
        meetings.insert(meeting.clone());

        let open = self.open.entry(meeting.clone()).or_insert_with(|| Open::new(now));
        if local_ranks.is_empty() {
            local_ranks.extend(link.ranks(width));
        }
        if link.seat == seats.start && local_ranks.contains(&0) {
            open.value = value;
        }
        open.links.insert(link);
        open.mark(link.seat, width, local_ranks, true);
        open.deadline = open.deadline.into_iter().chain(timeout.map(|timeout| now + timeout)).min();
        if open.full_seats < seats.len() || self.departed.range(seats).next().is_some() {
            return Ok(None);
        }
        let value = std::mem::take(&mut open.value);
        Ok(Some(self.end(meeting, Outcome::Passed(value))))
    }

    /// Believes a rank that knows how a meeting ended.
    pub fn recall(
        &mut self,
        meeting: Meeting,
        outcome: Outcome,
        now: Time,
    ) -> Result<Option<Ending>, Misuse> {
        match &outcome {
            Outcome::Passed(value) => check_value(value)?,
            Outcome::TimedOut(text) | Outcome::Broken(text) => check_value(text.as_bytes())?,
        }
        if self.outcome_of(&meeting).is_some() {
            return Ok(None);
        }
        if meeting.slice.is_none() && matches!(outcome, Outcome::Passed(_)) {
            self.reconnect_by.get_or_insert(now + RECONNECT_AFTER_RESTART);
        }
        Ok(Some(self.end(meeting, outcome)))
    }

    /// Ends the meetings that are overdue or can no longer pass. Call often while [`Self::is_busy`].
    pub fn tick(&mut self, now: Time) -> Vec<Ending> {
        if now < self.settled {
            return Vec::new();
        }
        let verdict = |(meeting, open): (&Meeting, &Open)| {
            let gone = self.who_is_gone(self.seats(meeting), now);
            let overdue = open.deadline.filter(|&deadline| deadline <= now);
            let outcome = gone
                .map(Outcome::Broken)
                .or_else(|| Some(Outcome::TimedOut(self.who_is_late(meeting, open, overdue?))))?;
            Some((meeting.clone(), outcome))
        };
        let verdicts: Vec<_> = self.open.iter().filter_map(verdict).collect();
        verdicts.into_iter().map(|(meeting, outcome)| self.end(meeting, outcome)).collect()
    }

    pub fn is_busy(&self) -> bool {
        !self.open.is_empty()
    }

    /// Whether some seat may have no link, so that only the membership can tell of its end.
    pub fn needs_membership(&self) -> bool {
        self.is_busy() && !self.links.keys().map(|link| link.seat).eq(0..self.membership.size())
    }

    pub fn is_waiting(&self, link: Link) -> bool {
        self.links.get(&link).is_some_and(|meetings| !meetings.is_empty())
    }

    fn end(&mut self, meeting: Meeting, outcome: Outcome) -> Ending {
        let links = Vec::from_iter(self.open.remove(&meeting).into_iter().flat_map(|open| open.links));
        for link in &links {
            self.links.get_mut(link).map(|meetings| meetings.remove(&meeting));
        }
        if self.latest.len() >= REMEMBERED_NAMES {
            self.latest.clear();
        }
        let latest = self.latest.entry((meeting.name.clone(), meeting.slice)).or_default();
        *latest = meeting.sequence.max(*latest);
        let outcome = Arc::new(outcome);
        let recent = self.recent.entry(self.seats(&meeting)).or_default();
        recent.truncate(REMEMBERED - 1);
        recent.push_front((meeting.clone(), outcome.clone()));
        Ending { meeting, outcome, links }
    }

    fn outcome_of(&self, meeting: &Meeting) -> Option<Arc<Outcome>> {
        let recent = self.recent.get(&self.seats(meeting))?;
        recent.iter().find(|(ended, _)| ended == meeting).map(|(_, outcome)| outcome.clone())
    }

    /// A straggler whose meeting has been forgotten must still get past it, or it would never catch up.
    fn left_behind(&self, meeting: &Meeting) -> Option<Arc<Outcome>> {
        let latest = *self.latest.get(&(meeting.name.clone(), meeting.slice))?;
        let behind = latest.checked_sub(meeting.sequence).filter(|_| !self.open.contains_key(meeting))?;
        Some(Arc::new(Outcome::TimedOut(format!(
            "the other ranks have gone on, and met {behind} more times"
        ))))
    }

    fn seats(&self, meeting: &Meeting) -> Range<u32> {
        meeting.slice.map_or(0..self.membership.size(), |seat| self.membership.slice_of(seat))
    }

    /// Returns the seat's width.
    fn check_ranks(&self, link: Link, local_ranks: &[u32]) -> Result<u32, Misuse> {
        let width = self.widths.get(&link.seat).copied().unwrap_or_default();
        match local_ranks.iter().find(|rank| !link.ranks(width).contains(rank)) {
            Some(&rank) => Err(Misuse::NoSuchRank(rank)),
            None => Ok(width),
        }
    }
}

impl Meeting {
    pub fn is_in_slice(&self) -> bool {
        self.slice.is_some()
    }
}

impl Link {
    fn ranks(self, width: u32) -> Range<u32> {
        self.local_rank.map_or(0..width, |rank| rank..rank + 1)
    }
}

fn links_of(seats: Range<u32>) -> Range<Link> {
    Link { seat: seats.start, local_rank: None }..Link { seat: seats.end, local_rank: None }
}

impl Open {
    fn new(since: Time) -> Self {
        Self {
            arrived: HashMap::new(),
            full_seats: 0,
            links: HashSet::new(),
            value: Vec::new(),
            since,
            deadline: None,
        }
    }

    fn mark(&mut self, seat: u32, width: u32, local_ranks: impl IntoIterator<Item = u32>, came: bool) {
        let ranks = self.arrived.entry(seat).or_insert_with(|| vec![false; width as usize]);
        self.full_seats -= usize::from(!ranks.contains(&false));
        local_ranks.into_iter().for_each(|rank| ranks[rank as usize] = came);
        self.full_seats += usize::from(!ranks.contains(&false));
        if !ranks.contains(&true) {
            self.arrived.remove(&seat);
        }
    }
}
