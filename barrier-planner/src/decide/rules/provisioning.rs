//! A JobSet with a `provisioning-class` stays gated until its ProvisioningRequest is provisioned.

use crate::{
    decide::facts::Facts,
    model::{
        jobset::{Activity, Provisioning},
        proposal::{Proposal, Reservation, State},
        reasons::{GateReason, NoReservation, YieldCause},
        timeouts::SETTLED_AFTER,
    },
};

pub fn propose(facts: &Facts, index: usize) -> Vec<Proposal> {
    let jobset = &facts.jobsets[index];
    let waits = match jobset.provisioning {
        Provisioning::Pending => true,
        // A gang that has run asks again only if it has lost room.
        Provisioning::Due => !jobset.has_run() || !facts.estimate_now(index).fit.has_room(),
        Provisioning::Unused | Provisioning::Provided | Provisioning::Lapsed => false,
    };
    if !waits {
        return Vec::new();
    }
    let reservation =
        Reservation { state: State::Stuck(NoReservation::Provisioning), ..Reservation::default() };
    let proposals = [Proposal::Gate(GateReason::Provisioning), Proposal::Reserve(reservation)];
    proposals.into_iter().chain(jobset.missing_pods().map(Proposal::Lacks)).collect()
}

/// No autoscaler adds nodes for the consumers of a request that has ended, and only new pods can consume a new one.
pub fn ask_again(facts: &Facts, index: usize) -> Vec<Proposal> {
    let (jobset, verdict) = (&facts.jobsets[index], facts.verdict(index));
    let is_stranded = jobset.provisioning == Provisioning::Lapsed
        && jobset.activity == Activity::NotStarted
        && jobset.has_refused_pods()
        && jobset.stalled >= SETTLED_AFTER
        && !verdict.memory.is_refused_despite_room();
    Vec::from_iter(
        (is_stranded && !verdict.yields_now()).then_some(Proposal::Yield(YieldCause::ProvisioningLapsed)),
    )
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::decide::testing::*;

    #[test]
    fn a_jobset_waits_for_its_request_unless_it_has_run_and_still_has_room() {
        let case = |nodes: &[&'static str], state, has_run| {
            given(nodes, [gated("s", 1).with(|it| (it.provisioning, it.entry.has_run) = (state, has_run))])
        };
        check(
            |given| {
                given.facts(|facts| propose(facts, 0).contains(&Proposal::Gate(GateReason::Provisioning)))
            },
            [
                ("no class", case(&[], Provisioning::Unused, false), false),
                ("a first start", case(&["a1"], Provisioning::Due, false), true),
                ("a restart with room", case(&["a1"], Provisioning::Due, true), false),
                ("a restart without room", case(&[], Provisioning::Due, true), true),
                ("pending", case(&["a1"], Provisioning::Pending, true), true),
                ("provided", case(&[], Provisioning::Provided, false), false),
            ],
        );
    }

    #[test]
    fn a_jobset_whose_request_has_lapsed_yields_unless_it_runs() {
        let lapsed = |seconds| {
            gated("s", 1).on(&[]).stalled_for(seconds).with(|it| it.provisioning = Provisioning::Lapsed)
        };
        check(
            |given| given.facts(|facts| ask_again(facts, 0)),
            [
                ("just refused", given(&[], [lapsed(2)]), vec![]),
                ("settled", given(&[], [lapsed(3)]), vec![Proposal::Yield(YieldCause::ProvisioningLapsed)]),
                ("running", given(&[], [lapsed(3).running()]), vec![]),
            ],
        );
    }
}
