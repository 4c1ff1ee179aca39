//! A JobSet that stands in its own way yields to nobody, and starts again after a back-off.

use barrier_kube::admission::Policy;

use crate::{
    decide::facts::Facts,
    fit::capacity::Usage,
    model::{
        proposal::{Deletion, Proposal},
        reasons::YieldCause,
    },
};

/// After this many yields, a JobSet tries afresh only if the estimate says that it helps.
const MOST_GUESSES: u32 = 4;

/// For one JobSet at a time, from the back of the queue, and only in a pass that has no yield to a rival.
pub fn propose(facts: &Facts) -> Vec<(usize, Proposal)> {
    let yields_to_rival = |&index: &usize| match &facts.verdict(index).deletion {
        Some(Deletion::Yield(cause)) => cause.holding().is_some() || *cause == YieldCause::ToWaitingPod,
        _ => false,
    };
    if facts.order.iter().any(yields_to_rival) {
        return Vec::new();
    }
    Vec::from_iter(
        facts.order.iter().rev().find_map(|&index| Some((index, Proposal::Yield(cause(facts, index)?)))),
    )
}

fn cause(facts: &Facts, index: usize) -> Option<YieldCause> {
    let jobset = &facts.jobsets[index];
    let holds_nodes = jobset.holds_nodes();
    // A slice that has left a domain waits behind the gate, where the scheduler cannot refuse it.
    let is_blocked = jobset.has_refused_pods()
        || (holds_nodes && facts.verdict(index).lacks_domain() && !jobset.is_whole());
    if !is_blocked
        || !facts.has_stalled(index)
        || !jobset.may_yield()
        || facts.verdict(index).deletion.is_some()
    {
        return None;
    }
    Some(match () {
        () if holds_nodes && jobset.policy == Policy::Strict => YieldCause::PartlyScheduled,
        () if holds_nodes && has_landed_badly(facts, index) => YieldCause::LandedBadly,
        () if may_have_landed_badly(facts, index) => YieldCause::MayHaveLandedBadly,
        () if has_better_domains(facts, index) => YieldCause::DomainsNoLongerFit,
        () => return None,
    })
}

fn has_landed_badly(facts: &Facts, index: usize) -> bool {
    let (jobset, mut own) = (&facts.jobsets[index], Usage::default());
    own.add(&jobset.bound_usage(|part| !part.placed), -1);
    let crowds_a_slice = jobset.parts.iter().any(|part| part.placed && part.refused > 0)
        && facts.nodes_of(&jobset.entry.claims).iter().any(|node| own.0.contains_key(node));
    if crowds_a_slice && jobset.entry.yields < MOST_GUESSES {
        return true;
    }
    !facts.query(index).estimate(&facts.cluster.when_drained, &own).fit.has_room()
        && !facts.estimate_when_drained(index).fit.is_ruled_out()
}

/// The estimate cannot tell, but one part has nodes that the refused pods of another could use.
fn may_have_landed_badly(facts: &Facts, index: usize) -> bool {
    let jobset = &facts.jobsets[index];
    let whole = jobset.parts.iter().filter(|part| !part.ungated && part.unbound().count == 0);
    jobset.entry.yields < MOST_GUESSES
        && facts.verdict(index).memory.is_refused_despite_room()
        && jobset.parts.iter().all(|part| !part.is_refused_outright)
        && whole.flat_map(|part| &part.bound).any(|&node| facts.wanted_nodes[index].contains(node))
}

/// Pods that were sent to a domain stay tied to it, even if the domain has since lost a node.
fn has_better_domains(facts: &Facts, index: usize) -> bool {
    let estimate = facts.estimate_if(index, &facts.jobsets[index].unpinned(|_| true));
    estimate.claims.is_ok_and(|claims| claims != facts.verdict(index).entry.claims)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        decide::testing::*,
        model::{memory::Refusal, reasons::GateReason},
    };

    #[test]
    fn a_stalled_jobset_starts_afresh_only_if_that_can_help() {
        let strict = |name, seconds| {
            gated(name, 2).on(&[0]).stalled_for(seconds).with(|it| it.policy = Policy::Strict)
        };
        let in_a = || gated("s", 2).on(&[0]).placed(Some("a")).stalled_for(YIELD_AFTER);
        // Its small pod has taken the only node that its other pod selects.
        let choosy = crate::fit::testing::pods(1, 1, &[("pool", "a")]).shape;
        let crowded = gated("s", 1)
            .on(&[0])
            .stalled_for(YIELD_AFTER)
            .with(|it| it.parts.extend(gated("s", 1).on(&[]).with(|it| it.parts[0].shape = choosy).parts));
        let with_driver = gated("s", 1).placed(None).stalled_for(YIELD_AFTER).with(|it| {
            it.needs[0].allowed = vec!["a".into()];
            it.parts.insert(0, gated("s", 1).on(&[0]).parts.remove(0));
        });
        // The estimate has room for the pod that the scheduler refuses.
        let misjudged = |yields| {
            gated("s", 1).on(&[0]).stalled_for(YIELD_AFTER).with(|it| {
                it.parts.extend(gated("s", 1).on(&[]).parts);
                (it.entry.yields, it.memory.refusal) = (yields, Some(Refusal::Unexplained(1)));
            })
        };
        let yields = |index, cause| vec![(index, Proposal::Yield(cause))];
        check(
            |given| given.facts(|facts| propose(facts)),
            [
                ("it has not stalled", given(&["a1"], [strict("s", YIELD_AFTER - 1)]), vec![]),
                (
                    "strict, from the back",
                    given(&["a1"], [strict("t", YIELD_AFTER), strict("s", YIELD_AFTER)]),
                    yields(1, YieldCause::PartlyScheduled),
                ),
                (
                    "it only lacks nodes",
                    given(&["a1"], [gated("s", 2).on(&[0]).stalled_for(YIELD_AFTER)]),
                    vec![],
                ),
                ("it is in its own way", given(&["a1", "b1"], [crowded]), yields(0, YieldCause::LandedBadly)),
                (
                    "its driver is in the only domain left",
                    given(&["a1", "b1"], [with_driver]).after([(0, Proposal::Gate(GateReason::NoDomain))]),
                    yields(0, YieldCause::LandedBadly),
                ),
                ("a guess", given(&["a1", "a2"], [misjudged(3)]), yields(0, YieldCause::MayHaveLandedBadly)),
                ("it has guessed enough", given(&["a1", "a2"], [misjudged(4)]), vec![]),
                ("no other domain fits", given(&["a1", "b1"], [in_a()]), vec![]),
                (
                    "another domain fits",
                    given(&["a1", "b1", "b2"], [in_a()]),
                    yields(0, YieldCause::DomainsNoLongerFit),
                ),
            ],
        );
    }
}
