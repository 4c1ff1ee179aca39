//! Admits a JobSet, unless it lacks something itself. One that only lacks room goes all the same under `ordered`, so
//! that autoscalers and preemption see its pods.

use barrier_kube::admission::Policy;

use crate::{
    decide::{facts::Facts, turn::Turn},
    fit::estimate::Fit,
    model::{jobset::QueuedJobSet, proposal::Proposal, reasons::GateReason},
};

pub fn propose(facts: &Facts, turn: &Turn) -> Vec<Proposal> {
    let jobset = &facts.jobsets[turn.index];
    let admit = turn.estimate.claims.clone().map_or(Proposal::Gate(GateReason::NoDomain), Proposal::Admit);
    let gate = match turn.is_queued {
        true if jobset.is_past_the_gate() => None,
        true if !jobset.entry.admitted && jobset.missing_pods().is_some() => Some(GateReason::MissingPods),
        true => gate_for_room(jobset, turn),
        false if jobset.entry.admitted || jobset.policy == Policy::Off || jobset.has_pods() => None,
        false => Some(GateReason::MissingPods),
    };
    [admit].into_iter().chain(gate.map(Proposal::Gate)).collect()
}

fn gate_for_room(jobset: &QueuedJobSet, turn: &Turn) -> Option<GateReason> {
    let has_room = turn.estimate.fit.has_room();
    let never_seems_to_fit = turn.when_drained.as_ref().is_some_and(|drained| !drained.fit.has_room());
    // Only the scheduler can tell whether it fits.
    if never_seems_to_fit && matches!(turn.estimate.fit, Fit::Doubtful(_)) {
        return None;
    }
    if jobset.policy == Policy::Strict {
        return (!has_room || turn.lacking_quota.is_some()).then_some(GateReason::Strict);
    }
    let would_take_domains = !jobset.needs.is_empty() && turn.estimate.claims.is_ok();
    (would_take_domains && !has_room && !never_seems_to_fit && jobset.placeholders.is_empty())
        .then_some(GateReason::UnplacedPodsLackRoom)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::decide::testing::*;

    #[test]
    fn a_jobset_is_gated_only_for_pods_a_domain_or_its_own_policy() {
        let strict = |jobset: QueuedJobSet| jobset.with(|it| it.policy = Policy::Strict);
        let with_driver = gated("s", 1).placed(None).with(|it| it.parts.extend(gated("s", 1).parts));
        check(
            |given| given.turn(|facts, turn| propose(facts, turn).iter().find_map(Proposal::gate).cloned()),
            [
                ("it fits", given(&["a1"], [gated("s", 1)]), None),
                ("it lacks room", given(&["a1"], [gated("s", 2)]), None),
                ("strict lacks room", given(&["a1"], [strict(gated("s", 2))]), Some(GateReason::Strict)),
                ("strict is through already", given(&["a1"], [strict(gated("s", 2).on(&[0]))]), None),
                (
                    "a pod is missing",
                    given(&["a1", "a2"], [gated("s", 2).short_of(1)]),
                    Some(GateReason::MissingPods),
                ),
                (
                    "no pool is large enough",
                    given(&["a1", "b1"], [gated("s", 2).placed(None)]),
                    Some(GateReason::NoDomain),
                ),
                (
                    "its driver lacks room",
                    given(&["a1", "b1"], [gated("t", 1).on(&[1]).running(), with_driver]),
                    Some(GateReason::UnplacedPodsLackRoom),
                ),
            ],
        );
    }
}
