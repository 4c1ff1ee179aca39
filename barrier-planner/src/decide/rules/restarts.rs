//! Keeps the nodes of a gang that restarts from the JobSets that were waiting for them.
//!
//! Pending pods take the nodes of a gang that fails before any pass can see that. So a JobSet with refused pods is
//! not released until a pass has seen it whole, while no gang ahead of it is broken.

use crate::{
    decide::facts::Facts,
    model::proposal::{Proposal, State},
};

pub fn propose(facts: &Facts) -> Vec<(usize, Proposal)> {
    let gangs: Vec<_> = facts.order.iter().copied().filter(|&index| facts.jobsets[index].has_run()).collect();
    let pause = |&index: &usize| {
        let jobset = &facts.jobsets[index];
        if !jobset.may_yield() || jobset.has_run() || !jobset.has_ungated_pods {
            return None;
        }
        let mut ahead = gangs.iter().copied().filter(|&gang| facts.is_ahead(gang, index)).peekable();
        let may_displace = jobset.has_refused_pods() && ahead.peek().is_some();
        let displaced = ahead.find(|&gang| facts.has_displaced(index, gang) && is_coming_back(facts, gang));
        let displaced = displaced.map(|gang| facts.seen_by(gang, index));
        (may_displace || displaced.is_some()).then_some((index, Proposal::PauseRelease(displaced)))
    };
    facts.order.iter().filter_map(pause).collect()
}

fn is_coming_back(facts: &Facts, gang: usize) -> bool {
    let memory = &facts.verdict(gang).memory;
    let is_worth_a_yield = memory.is_refused_despite_room() && memory.failed_yields.is_none();
    let has_reservation = matches!(facts.state(gang), State::Starting | State::WaitingForNodes);
    (has_reservation || is_worth_a_yield) && facts.jobsets[gang].stalled < facts.cluster.timeouts.restart
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{decide::testing::*, model::jobset::QueuedJobSet};

    #[test]
    fn a_jobset_that_may_have_taken_a_restarting_gangs_node_is_not_released() {
        let whole = |jobset: QueuedJobSet, is_whole, since| {
            jobset.with(|it| it.memory.whole = Some((is_whole, ago(since))))
        };
        let gang = || whole(gated("t", 1).on(&[]), false, 5).with(|it| it.entry.has_run = true);
        let case = |gang, later| given(&["a1"], [gang, later]).after([in_state(0, State::WaitingForNodes)]);
        let took_it = || whole(gated("s", 1).on(&[0]), true, 4);
        let pause = |gang| vec![(1, Proposal::PauseRelease(gang))];
        check(
            |given| given.facts(|facts| propose(facts)),
            [
                ("it got its node since", case(gang(), took_it()), pause(Some(other("t")))),
                ("it was whole before", case(gang(), whole(took_it(), true, 6)), vec![]),
                ("its pod could take a node at any time", case(gang(), gated("s", 1).on(&[])), pause(None)),
                ("the gang does not come back", case(gang().stalled_for(YIELD_AFTER), took_it()), vec![]),
                (
                    "the gang keeps failing",
                    case(gang(), took_it().yielded(None, 10).with(|it| it.entry.yields = 3)),
                    vec![],
                ),
            ],
        );
    }
}
