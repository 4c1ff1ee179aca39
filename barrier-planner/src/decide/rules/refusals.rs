//! Compares the scheduler's refusals with the estimate, and notes whether the JobSet is whole. Other rules go by that.

use crate::{
    decide::facts::Facts,
    model::{
        jobset::QueuedJobSet,
        memory::Refusal,
        proposal::Proposal,
        timeouts::{SCHEDULER_RETRY, WATCH_SKEW},
    },
};

pub fn propose(facts: &Facts, index: usize) -> Vec<Proposal> {
    let jobset = &facts.jobsets[index];
    facts.remember(index, |memory| {
        if memory.whole.is_none_or(|(was, _)| was != jobset.is_whole()) {
            memory.whole = Some((jobset.is_whole(), facts.cluster.now));
        }
        memory.refusal = jobset.has_refused_pods().then(|| judge(facts, jobset, memory.refusal));
        memory.was_misjudged |= memory.is_refused_despite_room();
        if !jobset.lacks_nodes() {
            (memory.was_misjudged, memory.failed_yields) = (false, None);
        }
    })
}

fn judge(facts: &Facts, jobset: &QueuedJobSet, before: Option<Refusal>) -> Refusal {
    let (now, bound) = (facts.cluster.now, jobset.parts.iter().map(|part| part.bound.len()).sum());
    // A placed slice has a domain of its own, so no other JobSet's pod explains a refusal there.
    let has_room = jobset.parts.iter().filter(|part| part.refused > 0).any(|part| match part.placed {
        true => jobset.leaving.0.is_empty() && !jobset.awaits_exits,
        false => facts.cluster.current.has_room_for(&part.shape),
    });
    match before {
        Some(Refusal::Unexplained(most)) if bound <= most => Refusal::Unexplained(most),
        Some(Refusal::Explained(since)) if !has_room => Refusal::Explained(since),
        _ if !has_room => Refusal::Explained(now),
        // The longer a pod has been refused, the longer the scheduler backs off.
        Some(Refusal::Explained(since)) => {
            Refusal::Doubted(now + (now.since(since) + 2 * WATCH_SKEW).min(SCHEDULER_RETRY))
        }
        Some(Refusal::Doubted(due)) if now >= due && jobset.stalled >= WATCH_SKEW => {
            Refusal::Unexplained(bound)
        }
        Some(Refusal::Doubted(due)) => Refusal::Doubted(due),
        Some(Refusal::Unexplained(_)) => Refusal::Doubted(now + SCHEDULER_RETRY),
        None => Refusal::Doubted(now + WATCH_SKEW),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::decide::testing::*;

    #[test]
    fn a_refusal_counts_as_unexplained_only_after_the_scheduler_has_had_time_to_retry() {
        let refused = |before| gated("s", 1).on(&[]).stalled_for(1).with(|it| it.memory.refusal = before);
        let (room, full) =
            (|before| given(&["a1"], [refused(before)]), |before| given(&[], [refused(before)]));
        check(
            |given| {
                given.facts(|facts| {
                    facts.settle(0, propose(facts, 0));
                    facts.verdict(0).memory.refusal
                })
            },
            [
                ("no pod is refused", given(&["a1"], [gated("s", 1)]), None),
                ("no room", full(None), Some(Refusal::Explained(NOW))),
                ("still no room", full(Some(Refusal::Explained(ago(5)))), Some(Refusal::Explained(ago(5)))),
                ("room at first sight", room(None), Some(Refusal::Doubted(NOW + WATCH_SKEW))),
                (
                    "room after a long wait",
                    room(Some(Refusal::Explained(ago(99)))),
                    Some(Refusal::Doubted(NOW + SCHEDULER_RETRY)),
                ),
                (
                    "room and the retry is due",
                    room(Some(Refusal::Doubted(NOW))),
                    Some(Refusal::Unexplained(0)),
                ),
                (
                    "the room has gone again",
                    full(Some(Refusal::Unexplained(0))),
                    Some(Refusal::Unexplained(0)),
                ),
            ],
        );
    }
}
