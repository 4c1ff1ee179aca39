//! Ranks across the slices of a group.

use std::{collections::HashMap, net::IpAddr};

use super::{
    Gang, Membership, PodId,
    slice::{Place, Slice},
};

/// What a member learns at release.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Assignment {
    pub round: u64,
    pub rank: u32,
    pub size: u32,
    pub slice: u32,
    pub slices: u32,
    pub rank_in_slice: u32,
    /// The address of the group's lowest rank.
    pub leader: Option<IpAddr>,
}

/// The gang's shape at its latest release. It changes only then, so that a member which reconnects
/// hears what its peers heard.
#[derive(Clone, Debug, Default)]
pub(super) struct Ranks {
    slices: Vec<Offset>,
    groups: Vec<Group>,
}

#[derive(Clone, Copy, Debug)]
struct Offset {
    group: usize,
    slice: u32,
    first_rank: u32,
}

#[derive(Clone, Copy, Debug, Default)]
struct Group {
    size: u32,
    slices: u32,
    leader: Option<IpAddr>,
}

impl Gang {
    /// What a pod was told at its latest release.
    pub fn place_of(&self, slice: usize, pod: PodId) -> Option<Assignment> {
        self.ranks.assignment(slice, self.slices.get(slice)?.occupants.get(&pod)?.place?)
    }

    /// The seats of the group that `slice` is in, as they stand for those who were released in `round`.
    pub fn membership(&self, slice: usize, round: u64) -> Membership {
        let group = self.ranks.slices.get(slice).map(|offset| offset.group);
        let mut membership = Membership::default();
        for (slice, offset) in
            self.slices.iter().zip(&self.ranks.slices).filter(|(_, offset)| Some(offset.group) == group)
        {
            let seats = offset.first_rank..offset.first_rank.saturating_add(slice.released_width);
            let pods = slice.occupants.values().filter_map(|occupant| {
                let place = occupant.place.filter(|place| place.round == round)?;
                Some((
                    seats.start.saturating_add(place.rank_in_slice),
                    occupant.presence.as_ref()?.name.clone(),
                ))
            });
            membership.names.extend(pods);
            for seat in seats.clone() {
                membership.names.entry(seat).or_insert_with(|| {
                    membership.ended.insert(seat);
                    format!("pod {} of {}", seat - seats.start, slice.spec.name).into()
                });
            }
            membership.slice_ends.push(seats.end);
        }
        membership
    }
}

impl Ranks {
    /// `leader` is asked for each slice in turn, until its group has one.
    pub fn new(slices: &[Slice], mut leader: impl FnMut(usize, &Slice) -> Option<IpAddr>) -> Self {
        let mut ranks = Self::default();
        let mut numbers = HashMap::new();
        for slice in slices {
            let number = *numbers.entry(slice.spec.group.as_str()).or_insert_with(|| {
                ranks.groups.push(Group::default());
                ranks.groups.len() - 1
            });
            let group = &mut ranks.groups[number];
            ranks.slices.push(Offset { group: number, slice: group.slices, first_rank: group.size });
            group.size = group.size.saturating_add(slice.released_width);
            group.slices += u32::from(slice.released_width > 0);
            group.leader = group.leader.or_else(|| leader(number, slice));
        }
        ranks
    }

    pub fn leaders(&self) -> impl Iterator<Item = Option<IpAddr>> {
        self.groups.iter().map(|group| group.leader)
    }

    pub fn assignment(&self, slice: usize, place: Place) -> Option<Assignment> {
        let offset = self.slices.get(slice)?;
        let group = self.groups.get(offset.group)?;
        Some(Assignment {
            round: place.round,
            rank: offset.first_rank.saturating_add(place.rank_in_slice),
            size: group.size,
            slice: offset.slice,
            slices: group.slices,
            rank_in_slice: place.rank_in_slice,
            leader: group.leader,
        })
    }
}
