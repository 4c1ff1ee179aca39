//! Admits a JobSet, unless it lacks something itself. One that only lacks room goes all the same under `ordered`, so
//! that autoscalers and preemption see its pods.

use std::time::Duration;

use barrier_kube::{
    admission::{Creation, Policy},
    capacity::Resources,
};

use crate::{
    decide::{facts::Facts, turn::Turn},
    fit::{estimate::Fit, quota::Quota},
    model::{jobset::QueuedJobSet, proposal::Proposal, reasons::GateReason, timeouts::PROGRESS_WITHIN},
};

/// A `timeout` runs from the first arrival. At the Job controller's 20 pods a second, this leaves 95 % of it for what follows.
const TIMEOUT_A_POD: Duration = Duration::from_secs(1);

pub fn propose(facts: &Facts, turn: &Turn) -> Vec<Proposal> {
    let jobset = &facts.jobsets[turn.index];
    let admit = turn.estimate.claims.clone().map_or(Proposal::Gate(GateReason::NoDomain), Proposal::Admit);
    let gate = match turn.is_queued {
        true if jobset.is_past_the_gate() => None,
        true if !jobset.entry.admitted
            && jobset.missing_pods().is_some()
            && !expects_the_rest(facts, turn) =>
        {
            Some(GateReason::MissingPods)
        }
        true => gate_for_room(jobset, turn),
        false if jobset.entry.admitted || jobset.policy == Policy::Off || jobset.has_pods() => None,
        false => Some(GateReason::MissingPods),
    };
    [admit].into_iter().chain(gate.map(Proposal::Gate)).collect()
}

/// Whether the pods that exist may go ahead of the others. Nothing must stand in the way of those, and nobody must lose
/// work if they fail to come. A JobSet that has yielded may have done so because they did not.
fn expects_the_rest(facts: &Facts, turn: &Turn) -> bool {
    let jobset = &facts.jobsets[turn.index];
    let is_under_way = jobset.has_pods()
        && !jobset.has_untried_pods
        && jobset.creation == Creation::UnderWay
        && jobset.stalled < PROGRESS_WITHIN;
    // Gated pods take quota too, so the order of the queue does not keep it for those ahead.
    let is_enough_for_all = |quota: &Quota| {
        let mut wanted = Resources::default();
        let neighbours =
            facts.order.iter().filter(|&&other| facts.jobsets[other].namespace == jobset.namespace);
        neighbours.for_each(|&other| wanted.add(&facts.outstanding_quota(other), 1));
        !quota.has_scopes && quota.lack(&wanted, &Resources::default()).is_none()
    };
    is_under_way
        && jobset.policy == Policy::Ordered
        && jobset.entry.yields == 0
        && jobset.timeout.is_none_or(|timeout| timeout >= TIMEOUT_A_POD * jobset.uncreated)
        && !turn.estimate.may_preempt
        && facts.quota(turn.index).is_none_or(is_enough_for_all)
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

    #[test]
    fn the_first_pods_go_ahead_only_if_the_rest_can_be_expected() {
        let coming = |name| gated(name, 2).short_of(1).with(|it| it.creation = Creation::UnderWay);
        let (nodes, held) = (["a1", "a2", "a3", "a4"], Some(GateReason::MissingPods));
        let alone = |change: fn(&mut QueuedJobSet)| given(&nodes, [coming("s").with(change)]);
        check(
            |given| given.turn(|facts, turn| propose(facts, turn).iter().find_map(Proposal::gate).cloned()),
            [
                ("they are under way", alone(|_| {}), None),
                ("they want a domain", given(&nodes, [coming("s").placed(None)]), None),
                ("an autoscaler must see them", given(&["a1"], [coming("s")]), None),
                ("the quota has room", alone(|_| {}).quota(2), None),
                ("the quota has none", alone(|_| {}).quota(1), held.clone()),
                ("it has room for two", given(&nodes, [coming("t"), coming("s")]).quota(4), None),
                (
                    "it has room for one of two",
                    given(&nodes, [coming("t"), coming("s")]).quota(3),
                    held.clone(),
                ),
                ("a template has no pod", alone(|it| it.has_untried_pods = true), held.clone()),
                ("a pod was refused", alone(|it| it.creation = Creation::Refused), held.clone()),
                ("none has come for long", given(&nodes, [coming("s").stalled_for(15)]), held.clone()),
                ("its timeout has room", alone(|it| it.timeout = Some(Duration::from_secs(1))), None),
                (
                    "its timeout is tight",
                    alone(|it| it.timeout = Some(Duration::from_millis(900))),
                    held.clone(),
                ),
                ("it has yielded", alone(|it| it.entry.yields = 1), held.clone()),
                ("it is strict", alone(|it| it.policy = Policy::Strict), held.clone()),
            ],
        );
    }
}
