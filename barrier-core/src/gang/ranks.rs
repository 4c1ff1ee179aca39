//! Ranks across the slices of a group.

use std::{collections::HashMap, net::IpAddr, ops::Range};

use super::{
    Membership,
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
    /// In the order in which they were added, each with its first rank.
    extensions: Vec<(Extension, u32)>,
}

/// Seats that a slice gained while peers ran. Those keep their ranks, so these follow the group's last.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Extension {
    pub slice: usize,
    /// By their rank in the slice.
    pub seats: Range<u32>,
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

impl Ranks {
    pub fn membership(&self, slices: &[Slice], slice: usize, round: u64) -> Membership {
        let group = self.slices.get(slice).map(|offset| offset.group);
        let mut membership = Membership::default();
        let firsts = slices.iter().zip(&self.slices).enumerate();
        let firsts =
            firsts.map(|(number, (slice, offset))| (number, 0..slice.released_width, offset.first_rank));
        let added = self.extensions.iter().map(|(it, first)| (it.slice, it.seats.clone(), *first));
        for (number, seats, first_rank) in
            firsts.chain(added).filter(|(number, ..)| Some(self.slices[*number].group) == group)
        {
            let (slice, rank) = (&slices[number], |seat: u32| first_rank.saturating_add(seat - seats.start));
            let pods = slice.occupants.values().filter_map(|occupant| {
                let place =
                    occupant.place.filter(|it| it.round == round && seats.contains(&it.rank_in_slice))?;
                Some((rank(place.rank_in_slice), occupant.presence.as_ref()?.name.clone()))
            });
            membership.names.extend(pods);
            for seat in seats.clone() {
                membership.names.entry(rank(seat)).or_insert_with(|| {
                    membership.ended.insert(rank(seat));
                    format!("pod {seat} of {}", slice.spec.name).into()
                });
            }
            membership.slice_ends.push(rank(seats.end));
        }
        membership
    }

    /// `leader` is asked for each slice in turn, until its group has one.
    pub fn new(
        slices: &[Slice],
        extensions: Vec<Extension>,
        mut leader: impl FnMut(usize, &Slice) -> Option<IpAddr>,
    ) -> Self {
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
        for extension in extensions {
            let offset = &mut ranks.slices[extension.slice];
            let group = &mut ranks.groups[offset.group];
            if extension.seats.start == 0 {
                (offset.slice, group.slices) = (group.slices, group.slices + 1);
            }
            let first_rank = group.size;
            group.size = group.size.saturating_add(extension.seats.len() as u32);
            ranks.extensions.push((extension, first_rank));
        }
        ranks
    }

    pub fn extensions(&self) -> impl Iterator<Item = &Extension> {
        self.extensions.iter().map(|(extension, _)| extension)
    }

    pub fn leaders(&self) -> impl Iterator<Item = Option<IpAddr>> {
        self.groups.iter().map(|group| group.leader)
    }

    pub fn assignment(&self, slice: usize, place: Place) -> Option<Assignment> {
        let offset = self.slices.get(slice)?;
        let group = self.groups.get(offset.group)?;
        let seat = place.rank_in_slice;
        let added = self.extensions.iter().find(|(it, _)| it.slice == slice && it.seats.contains(&seat));
        let (first_seat, first_rank) =
            added.map_or((0, offset.first_rank), |(it, rank)| (it.seats.start, *rank));
        Some(Assignment {
            round: place.round,
            rank: first_rank.saturating_add(seat - first_seat),
            size: group.size,
            slice: offset.slice,
            slices: group.slices,
            rank_in_slice: place.rank_in_slice,
            leader: group.leader,
        })
    }
}
