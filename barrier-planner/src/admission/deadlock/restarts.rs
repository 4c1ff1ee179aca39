//! Keeps the nodes of a gang that restarts from JobSets that were waiting for them.

use crate::admission::{
    pass::{Pass, State},
    reservation::is_refused_despite_room,
};

/// After this many yields, a JobSet keeps the nodes of a gang that fails again within `yield_after` of the last.
const CRASH_LOOP_YIELDS: u32 = 3;

/// Whether `later` had not started when `gang`, which is ahead and has run, lost a pod, and has a node
/// that the gang could use, which it may have got since.
pub fn has_slipped_in(pass: &Pass, later: usize, gang: usize) -> bool {
    let whole = |index: usize| pass.verdicts[index].memory.whole.unwrap_or_default();
    let ((is_whole, since), (is_gang_whole, broken)) = (whole(later), whole(gang));
    let entry = &pass.requests[later].entry;
    let is_crash_loop = entry.yields >= CRASH_LOOP_YIELDS
        && entry.yielded.is_some_and(|yielded| broken.since(yielded) < pass.cluster.yield_after);
    !is_gang_whole
        && !is_crash_loop
        && pass.requests[gang].has_run()
        && pass.is_ahead(gang, later)
        && (!is_whole || since >= broken)
        && pass.requests[later].held_nodes().any(|node| pass.findings[gang].nodes.contains(node))
        && !pass.requests[later].has_run()
}

/// Pending pods take the nodes of a gang that fails before any pass can see that. So a JobSet with refused
/// pods is not released until a pass has seen it whole, and no gang ahead of it broken.
pub fn protect_restarts(pass: &mut Pass) {
    let gangs: Vec<_> = pass.order.iter().copied().filter(|&index| pass.requests[index].has_run()).collect();
    let is_coming_back = |pass: &Pass, gang: usize| {
        let is_being_tried =
            is_refused_despite_room(pass, gang) && pass.verdicts[gang].memory.futile.is_none();
        let has_reservation = matches!(pass.findings[gang].state, State::Starting | State::WaitingForNodes);
        (has_reservation || is_being_tried) && pass.requests[gang].stalled < pass.cluster.yield_after
    };
    for index in pass.order.clone() {
        let request = &pass.requests[index];
        if !request.may_yield() || request.has_run() || !request.has_ungated_pods {
            continue;
        }
        let mut ahead = gangs.iter().copied().filter(|&gang| pass.is_ahead(gang, index)).peekable();
        let may_slip_in = request.has_refused_pods() && ahead.peek().is_some();
        let displaced = ahead.find(|&gang| has_slipped_in(pass, index, gang) && is_coming_back(pass, gang));
        let verdict = &mut pass.verdicts[index];
        verdict.is_release_paused = may_slip_in || displaced.is_some();
        if let Some(name) =
            displaced.map(|gang| pass.requests[gang].full_name()).filter(|_| !verdict.yields_now)
        {
            verdict.reason = Some(format!("waits for {name}, which is ahead and is getting its nodes back"));
            verdict.waits_for = Some(name);
        }
    }
}
