//! Where a hung gang's processes stand, and which of them differ from the rest.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use super::MemberId;
use crate::Time;

/// Of one member. Each stack is one line of at most [`STACK_BYTES`].
pub const MOST_STACKS: usize = 64;
pub const STACK_BYTES: usize = 600;
/// These keep what is stored from growing with the gang.
const MOST_GROUPS: usize = 4;
const NAMED_IN_A_GROUP: usize = 3;

/// What an agent that can take stacks adds to its report.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Inspection {
    /// How long it may take over an order.
    pub within: Duration,
    /// That of the last order that it has carried out, or zero.
    pub id: u64,
    pub stacks: Vec<Stack>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Stack {
    /// The rank that a launcher has given the process, which is not its pod's.
    pub rank: Option<u32>,
    /// Like `all_reduce (c10d.py:2810) ← step (train.py:88)`.
    pub frames: String,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Hang {
    /// The gang's last progress.
    pub since: Time,
    /// The largest first, and the smallest if there are too many.
    pub groups: Vec<StackGroup>,
    /// How many processes have a stack that is not listed.
    pub unlisted: u32,
    pub suspects: Vec<(MemberId, Suspicion)>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct StackGroup {
    pub frames: String,
    pub count: u32,
    /// The first few, each with its process's rank.
    pub members: Vec<(MemberId, Option<u32>)>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Suspicion {
    OutOfReach,
    /// The gang has no other member.
    Alone,
    Differs(Stack),
}

impl Hang {
    /// A stack is odd only beside one that most processes share, and only if it is of their program. A launcher's is not.
    /// Members of one `kind` have the same template.
    pub fn of<'a, K: Ord>(
        since: Time,
        stacks: impl Iterator<Item = (MemberId, &'a Stack)> + Clone,
        kind: impl Fn(MemberId) -> K,
    ) -> Self {
        let mut by_frames = BTreeMap::<&str, StackGroup>::new();
        for (member, Stack { rank, frames }) in stacks.clone() {
            let group = by_frames.entry(frames).or_insert_with(|| StackGroup {
                frames: frames.clone(),
                count: 0,
                members: Vec::new(),
            });
            group.count += 1;
            group.members.extend((group.members.len() < NAMED_IN_A_GROUP).then_some((member, *rank)));
        }
        let mut groups: Vec<_> = by_frames.into_values().collect();
        groups.sort_by_key(|group| Reverse(group.count));
        let all: u32 = groups.iter().map(|group| group.count).sum();
        let usual = groups.first().filter(|largest| 2 * largest.count > all);
        let is_usual = |stack: &Stack| usual.is_some_and(|usual| usual.frames == stack.frames);
        let kinds = BTreeSet::from_iter(
            stacks.clone().filter(|(_, it)| is_usual(it)).map(|(member, _)| kind(member)),
        );
        let odd = stacks.filter(|&(member, stack)| {
            let is_same_script = usual.is_some_and(|usual| {
                script(&usual.frames).is_some_and(|it| script(&stack.frames) == Some(it))
            });
            usual.is_some()
                && !is_usual(stack)
                && (stack.rank.is_some() || is_same_script || kinds.contains(&kind(member)))
        });
        let mut suspects: Vec<_> =
            odd.map(|(member, stack)| (member, Suspicion::Differs(stack.clone()))).collect();
        suspects.dedup_by_key(|(member, _)| *member);
        let middle = groups.len().min(1)..groups.len().min(1) + groups.len().saturating_sub(MOST_GROUPS);
        let unlisted = groups.drain(middle).map(|group| group.count).sum();
        Self { since, groups, unlisted, suspects }
    }
}

/// The file of the outermost frame.
fn script(frames: &str) -> Option<&str> {
    Some(frames.rsplit_once(" (")?.1.split_once(':')?.0)
}

impl Stack {
    /// Like `is in read_shard (data.py:41)`.
    pub fn describe(&self) -> String {
        let innermost = self.frames.split(" ← ").next().unwrap_or_default();
        match self.rank {
            Some(rank) => format!("has the process of rank {rank} in {innermost}"),
            None => format!("is in {innermost}"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::gang::PodId;

    fn hang(frames: &str) -> Hang {
        let stacks = Vec::from_iter(frames.chars().map(|it| Stack { rank: None, frames: it.into() }));
        let member = |slice| MemberId { slice, pod: PodId::of(""), container: 0 };
        Hang::of(
            Time::default(),
            stacks.iter().enumerate().map(|(slice, stack)| (member(slice), stack)),
            |_| (),
        )
    }

    #[test]
    fn a_launcher_is_no_suspect_but_a_master_that_runs_the_workers_script_is() {
        let usual = "all_reduce (c10d.py:9) ← <module> (train.py:3)";
        for (first, suspects) in
            [("mpirun (sleeping in do_poll)", 0), ("<module> (head.py:1)", 0), ("<module> (train.py:2)", 1)]
        {
            let stacks = [first, usual, usual].map(|it| Stack { rank: None, frames: it.into() });
            let member = |slice| MemberId { slice, pod: PodId::of(""), container: 0 };
            let stacks = stacks.iter().enumerate().map(|(slice, stack)| (member(slice), stack));
            assert_eq!(
                Hang::of(Time::default(), stacks, |it| it.slice == 0).suspects.len(),
                suspects,
                "{first}"
            );
        }
    }

    #[test]
    fn the_suspects_are_those_that_differ_from_most() {
        for (frames, suspects) in [
            ("baaa", &[0][..]),
            ("aabac", &[2, 4]),
            ("aaaa", &[]),
            ("ab", &[]),
            ("aabb", &[]),
            ("abc", &[]),
            ("", &[]),
        ] {
            assert_eq!(
                Vec::from_iter(hang(frames).suspects.iter().map(|(member, _)| member.slice)),
                suspects,
                "{frames}"
            );
        }
    }

    #[test]
    fn what_is_kept_does_not_grow_with_the_gang() {
        let Hang { groups, unlisted, .. } = hang(&("a".repeat(5000) + "bbbccdefg"));
        let kept = Vec::from_iter(groups.iter().map(|it| (it.count, it.members.len())));
        assert_eq!((kept, unlisted), (vec![(5000, 3), (1, 1), (1, 1), (1, 1)], 6));
    }
}
