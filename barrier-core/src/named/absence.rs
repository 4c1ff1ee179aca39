//! Names the ranks that keep a meeting from passing.

use std::{ops::Range, time::Duration};

use super::{Meeting, Open, RankGroup, links_of};
use crate::{Time, text::some_of, time::Brief};

impl RankGroup {
    pub(super) fn who_is_gone(&self, seats: Range<u32>, now: Time) -> Option<String> {
        let departed = self.departed.range(seats.clone()).map(|(&seat, &rank)| (seat, rank, "exited"));
        // A link is better evidence than the membership: a pod that is being deleted may still want to meet.
        let has_link = |seat: u32| self.links.range(links_of(seat..seat + 1)).next().is_some();
        let ended = self.membership.ended.range(seats.clone()).filter(|&&seat| !has_link(seat));
        let lost = self.lost.range(links_of(seats.clone())).filter(|&(_, &due)| due <= now);
        let called = self
            .reconnect_by
            .filter(|&due| due <= now && self.widths.len() < self.membership.size() as usize);
        let absent =
            called.into_iter().flat_map(|_| seats.clone()).filter(|seat| !self.widths.contains_key(seat));
        let (seat, local_rank, fate) = departed
            .chain(ended.map(|&seat| (seat, None, "ended, or started again in a later round")))
            .chain(lost.map(|(link, _)| (link.seat, link.local_rank, "exited, or lost the connection")))
            .chain(absent.map(|seat| (seat, None, "did not come back after the coordinator restarted")))
            .next()?;
        Some(format!("{} {fate}", self.membership.describe(seat, local_rank, self.common_width())))
    }

    pub(super) fn who_is_late(&self, meeting: &Meeting, open: &Open, deadline: Time) -> String {
        let missing = self.seats(meeting).flat_map(|seat| match open.arrived.get(&seat) {
            None => vec![(seat, None)],
            Some(ranks) => {
                (0..).zip(ranks).filter(|(_, came)| !**came).map(|(rank, _)| (seat, Some(rank))).collect()
            }
        });
        let width = self.common_width();
        let names = missing.map(|(seat, rank)| {
            std::fmt::from_fn(move |out| out.write_str(&self.membership.describe(seat, rank, width)))
        });
        // Clients send what is left of their timeout, which is a little less than what was typed.
        let waited = (deadline.since(open.since).as_millis() as u64).div_ceil(100) * 100;
        format!("timed out after {} waiting for {}", Brief(Duration::from_millis(waited)), some_of(names, 8))
    }

    fn common_width(&self) -> Option<u32> {
        let width = *self.widths.values().next()?;
        self.widths.values().all(|&other| other == width).then_some(width)
    }
}
