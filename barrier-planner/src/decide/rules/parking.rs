//! Jobs that have yielded their quota come back in the queue's order, each JobSet's once all its pods fit the quota.
//! If all came back at once, each would get a part of the quota, and all but the first would have to yield again.

use std::collections::BTreeMap;

use barrier_kube::{
    admission::{Entry, Policy},
    capacity::Resources,
};

use crate::{
    decide::facts::Facts,
    model::{proposal::Proposal, reasons::Note, timeouts::LONGEST_PARKING},
};

pub fn propose(facts: &Facts) -> Vec<(usize, Proposal)> {
    let (mut proposals, mut credits) = (Vec::new(), BTreeMap::<_, Resources>::new());
    if facts.jobsets.iter().all(|jobset| jobset.entry.parked.is_none()) {
        return proposals;
    }
    // A JobSet that has yielded as it cannot start itself comes last, or it would take the quota only to yield it again.
    let mut order = facts.order.clone();
    order.sort_by_key(|&index| {
        facts.jobsets[index].entry.parked.is_some() && facts.verdict(index).memory.yielded_out_of_order
    });
    for index in order {
        let (jobset, entry) = (&facts.jobsets[index], &facts.verdict(index).entry);
        let credit = credits.entry(&jobset.namespace).or_default();
        if let Some(since) = entry.parked {
            let is_outside_the_queue = jobset.policy == Policy::Off || jobset.has_started();
            let has_room =
                !is_needed_by_recipient(facts, entry) && facts.lacking_quota(index, credit).is_none();
            if has_room || is_outside_the_queue || facts.cluster.now.since(since) >= LONGEST_PARKING {
                proposals.push((index, Proposal::Unpark));
            } else if entry.after_yield.is_none() {
                proposals.push((index, Proposal::Note(Note::Parked)));
            }
        }
        if !facts.state(index).is_stuck() || (entry.parked.is_some() && !facts.exceeds_quota(index)) {
            credit.add(&facts.outstanding_quota(index), -1);
        }
    }
    proposals
}

/// Whether the JobSet that the quota was yielded to has yet to get its pods.
fn is_needed_by_recipient(facts: &Facts, entry: &Entry) -> bool {
    facts
        .recipient(entry)
        .is_some_and(|other| facts.jobsets[other].parts.iter().any(|part| part.created < part.wanted))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::decide::testing::*;

    #[test]
    fn parked_jobsets_come_back_in_order_as_the_quota_has_room_for_all_their_pods() {
        let parked = |name, seconds| {
            gated(name, 2)
                .short_of(2)
                .yielded(Some("t"), seconds)
                .with(|it| it.entry.parked = Some(ago(seconds)))
        };
        let case = |recipient, quota, seconds| {
            given(&[], [recipient, parked("a", seconds), parked("b", seconds)]).quota(quota)
        };
        let stalled = parked("a", 0).with(|it| it.memory.yielded_out_of_order = true);
        check(
            |given| {
                given.facts(|facts| {
                    Vec::from_iter(
                        propose(facts)
                            .into_iter()
                            .filter(|(_, it)| *it == Proposal::Unpark)
                            .map(|(index, _)| index),
                    )
                })
            },
            [
                ("the recipient lacks a pod", case(gated("t", 2).short_of(1), 9, 0), vec![]),
                ("room for a part of one", case(gated("t", 2), 3, 0), vec![]),
                ("room for one and a half", case(gated("t", 2), 5, 0), vec![1]),
                (
                    "the first cannot start",
                    given(&[], [gated("t", 2), stalled, parked("b", 0)]).quota(5),
                    vec![2],
                ),
                ("room for both", case(gated("t", 2), 6, 0), vec![1, 2]),
                ("a minute has passed", case(gated("t", 2), 2, 60), vec![1, 2]),
            ],
        );
    }
}
