//! Carries out the remedies of a gang that restarts in place, and holds its next round until they are done.
//!
//! A remedy is in the history, and the pods to replace for it are those that the stopped round had. So a new leader
//! goes on where the last one left off.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use barrier_core::{
    Time,
    gang::{CommandState, Phase},
    text::printable,
};
use barrier_kube::{
    api::{
        history::{AvoidedNode, CONDITION, OPERATOR, PREFLIGHT_FAILED, Round},
        pod::Pod,
        remedy::{Remedy, RemedyReason, RemedyStep},
        time::from_api,
    },
    call::ApiCall,
    messages::WayOut,
    workload::layout::SliceId,
};

use super::{
    bad_nodes::{BadNodes, MAX_NODES, why_unschedulable},
    history::History,
    preflight::Checks,
    remedy::{Evidence, back_off, remedy},
    step::{Hold, Step},
};
use crate::seats::{Seats, pod_id, released::lost_seats};

/// A full gang waits this long for the planner's answer, the status and the replacement of its pods. If those are
/// refused, it runs as it is.
const LONGEST_HOLD: Duration = Duration::from_secs(20);
/// A bad condition ends a running round once it has held for this long.
const CONDITION_HOLDS_FOR: Duration = Duration::from_secs(60);

/// What a remedy is decided from.
pub struct Known<'a> {
    pub history: &'a mut History,
    pub checks: &'a mut Checks,
    pub nodes: &'a mut BadNodes,
}

#[derive(Default)]
pub struct Restarts {
    /// By gang: since when it has been full and has waited for a remedy.
    waiting_since: BTreeMap<usize, Time>,
    /// The nodes for whose conditions this leader has stopped a round.
    stopped_for: Vec<String>,
}

impl Restarts {
    /// For a gang that is full. Decides the remedy, and returns `None` if nothing more is to be done for it.
    pub fn hold(&mut self, gang: usize, known: &mut Known, step: &mut Step) -> Option<Hold> {
        let name = step.seats.layout.gangs[gang].name.clone();
        let ended = stopped_round(gang, known.history, step.seats)?;
        let (round, stage) = (ended.round, broken_stage(gang, step.seats));
        if ended.remedy.is_none() {
            let (reason, message) = match &stage {
                _ if !ended.has_failed() => (RemedyReason::NoEvidence, String::new()),
                _ if step.seats.gangs[gang].is_failure_ignored() => {
                    (RemedyReason::Requested, "its Job's policy ignores that exit code".into())
                }
                Some(stage) => {
                    (RemedyReason::StageDown, format!("{stage}, on which it depends, was not whole"))
                }
                None => (RemedyReason::NoEvidence, String::new()),
            };
            step.record_remedy(
                known.history,
                &name,
                round,
                Remedy::new(RemedyStep::Restart, reason, message),
            );
        }
        take_order(gang, known, step);
        known.checks.take_rechecks(gang, step);
        known.nodes.review(known.history, step);

        let since = *self.waiting_since.entry(gang).or_insert(step.now);
        let until = Some(since + LONGEST_HOLD).filter(|&until| step.now < until);
        if let Err(node) = decide(gang, known, until.is_none(), step) {
            return Some(Hold { why: format!("looking for a way off node {node}"), until });
        }
        let rounds = known.history.released_of(&name);
        let (ended, earlier) = rounds.split_last()?;
        if until.is_some() && to_replace(gang, ended, step.seats).next().is_some() {
            return Some(Hold { why: "pods are being replaced".into(), until });
        }
        let timeout = step
            .seats
            .settings_of(SliceId { gang, slice: 0 })
            .and_then(|settings| settings.timeout.duration());
        let until = timeout.map(|timeout| since + timeout);
        if let Some(stage) = stage.filter(|_| until.is_none_or(|until| step.now < until)) {
            return Some(Hold {
                why: format!("waiting for {stage}, on which it depends, to be whole"),
                until,
            });
        }
        Hold::back_off(ended, back_off(ended, earlier), step.now)
    }

    /// Stops a running round for a node whose bad condition has lasted. Returns when the next such node is due.
    pub fn leave_unhealthy_nodes(&mut self, gang: usize, known: &Known, step: &mut Step) -> Option<Time> {
        let rounds = known.history.released_of(&step.seats.layout.gangs[gang].name);
        let has_left = |node: &AvoidedNode| {
            rounds.iter().filter_map(|round| round.remedy.as_ref()).any(|it| it.nodes.contains(&node.name))
        };
        let is_used = |node: &AvoidedNode| {
            step.seats.live_pods_of(gang).any(|(_, pod)| pod.spec.node_name.as_ref() == Some(&node.name))
        };
        let unhealthy = known
            .nodes
            .flawed()
            .iter()
            .filter(|node| node.reason == CONDITION && step.seats.gangs[gang].is_running());
        let movable = unhealthy.filter(|node| {
            step.way_out(&node.name) == Some(WayOut::Open)
                && !has_left(node)
                && !self.stopped_for.contains(&node.name)
                && is_used(node)
        });
        let node = movable.min_by_key(|node| &node.at)?;
        let due = from_api(&node.at) + CONDITION_HOLDS_FOR;
        if step.now < due {
            return Some(due);
        }
        // Once a command has succeeded the others are finishing, and a restart would run them all again.
        if step.seats.gangs[gang].reports().any(|(_, report)| report.has_succeeded()) {
            return None;
        }
        self.stopped_for.push(node.name.clone());
        self.stopped_for.drain(..self.stopped_for.len().saturating_sub(MAX_NODES));
        step.seats.gangs[gang].stop_for_node(format!("node {} is bad: {}", node.name, node.message));
        None
    }

    /// The gang is no longer full, or has been released.
    pub fn forget(&mut self, gang: usize) {
        self.waiting_since.remove(&gang);
    }
}

/// The plug-in withdraws its order once the round has stopped, so the order goes into the history at once.
pub fn take_order(gang: usize, known: &mut Known, step: &mut Step) {
    let Some(ended) = stopped_round(gang, known.history, step.seats) else { return };
    let Some(order) = step.order.filter(|order| (&order.gang, order.round) == (&ended.gang, ended.round))
    else {
        return;
    };
    if order.new_pods && ended.remedy.as_ref().is_none_or(|it| it.is(RemedyStep::Restart)) {
        let may_stay = |(_, pod): (_, &Arc<Pod>)| why_unschedulable(pod, step.seats).is_some();
        let but = match old_pods(gang, ended, step.seats).any(may_stay) {
            true => ", but a pod stays if its node takes no new one and it has nowhere to go",
            false => "",
        };
        let message = format!("an operator has asked for them{but}");
        let remedy = Remedy::new(RemedyStep::NewPods, RemedyReason::Operator, message);
        step.record_remedy(known.history, &order.gang, order.round, remedy);
    }
    for node in &order.avoid {
        if step.seats.workload.live_pods().any(|pod| pod.spec.node_name.as_ref() == Some(node)) {
            known.nodes.name(
                node,
                OPERATOR,
                format!("an operator has named it ({})", printable(&order.note, 500)),
                step,
            );
        }
    }
}

/// The pods whose remedy the status shows. Until then, a new leader or the planner would not know of it.
pub fn replacements(gang: usize, history: &History, step: &Step) -> Vec<ApiCall> {
    let Some((ended, shown)) = stopped_round(gang, history, step.seats).zip(step.shown) else {
        return Vec::new();
    };
    let is_renewal = |round: &Round| {
        (&round.gang, round.round) == (&ended.gang, ended.round)
            && round.remedy.as_ref().is_some_and(|it| it.is(RemedyStep::NewPods))
    };
    let is_renewed = shown.history.iter().any(is_renewal);
    let is_shown = |pod: &Pod| match is_renewal(ended) {
        true => is_renewed,
        false => shown.avoided_nodes.iter().any(|node| pod.spec.node_name.as_ref() == Some(&node.name)),
    };
    let has_stopped = |id: SliceId, pod: &Pod| {
        let mut states = step.seats.gangs[gang].states_of(id.slice, pod_id(pod)).peekable();
        states.peek().is_some() && states.all(|state| state == CommandState::Waiting)
    };
    let pods = to_replace(gang, ended, step.seats).filter(|&(id, pod)| has_stopped(id, pod) && is_shown(pod));
    pods.take_while(|_| !step.is_release_blocked).map(|(_, pod)| ApiCall::ReplacePod(pod.clone())).collect()
}

/// Records the remedy, unless the planner has yet to answer for the node that is returned.
fn decide(gang: usize, known: &mut Known, is_overdue: bool, step: &mut Step) -> Result<(), String> {
    let name = step.seats.layout.gangs[gang].name.clone();
    let (rounds, bad) = (known.history.released_of(&name), known.nodes.list(&known.checks.nodes, step));
    let Some((ended, earlier)) = rounds.split_last() else { return Ok(()) };
    let follows_the_pod = ended.has_failed()
        && !ended.suspects.is_empty()
        && ended.suspects.iter().all(|lost| known.nodes.is_cleared(&lost.node));
    let mut evidence = Evidence { follows_the_pod, ..Evidence::default() };
    let is_used = |node: &&AvoidedNode| {
        node.is_in_use
            && old_pods(gang, ended, step.seats)
                .any(|(_, pod)| pod.spec.node_name.as_ref() == Some(&node.name))
    };
    for node in bad.iter().filter(is_used) {
        let is_left = ended.remedy.as_ref().is_some_and(|it| it.nodes.contains(&node.name));
        match step.way_out(&node.name) {
            // No command starts on a node that fails its check, whether or not there is another.
            _ if is_left || node.reason == PREFLIGHT_FAILED => evidence.to_leave.push(node),
            Some(WayOut::Open | WayOut::InDoubt) => evidence.to_leave.push(node),
            None if !is_overdue => return Err(node.name.clone()),
            Some(WayOut::None) | None => evidence.to_keep.push(node),
        }
    }
    let (round, remedy) = (ended.round, remedy(ended, earlier, &evidence));
    if ended.remedy.as_ref() != Some(&remedy) {
        step.record_remedy(known.history, &name, round, remedy);
    }
    Ok(())
}

/// The history's entry for the round that has been stopped.
pub fn stopped_round<'a>(gang: usize, history: &'a History, seats: &Seats) -> Option<&'a Round> {
    let latest = history.latest(&seats.layout.gangs[gang].name).filter(|_| seats.gangs[gang].is_stopped());
    latest.filter(|round| u64::try_from(round.round) == Ok(seats.gangs[gang].latest_round()))
}

/// Those that took part in the round.
fn old_pods<'a>(
    gang: usize,
    ended: &'a Round,
    seats: &'a Seats,
) -> impl Iterator<Item = (SliceId, &'a Arc<Pod>)> {
    seats.live_pods_of(gang).filter(move |(id, pod)| {
        seats.gangs[gang].place_of(id.slice, pod_id(pod)).is_some_and(|told| told.round <= ended.round as u64)
    })
}

/// A new pod could not have the place of one on a cordoned node, so that goes only if it has somewhere else to go.
fn to_replace<'a>(
    gang: usize,
    ended: &'a Round,
    seats: &'a Seats,
) -> impl Iterator<Item = (SliceId, &'a Arc<Pod>)> {
    let remedy = ended.remedy.as_ref().filter(|it| !it.is(RemedyStep::Restart));
    remedy.into_iter().flat_map(move |remedy| {
        let is_for_all = remedy.is(RemedyStep::NewPods);
        old_pods(gang, ended, seats).filter(move |(_, pod)| {
            pod.spec.node_name.as_ref().is_some_and(|node| remedy.nodes.contains(node))
                || (is_for_all && why_unschedulable(pod, seats).is_none())
        })
    })
}

/// A ReplicatedJob that had to be Ready before this gang began, and is not now.
fn broken_stage(gang: usize, seats: &Seats) -> Option<String> {
    let awaited = |name: &String| {
        seats.layout.gangs[gang].after.iter().any(|it| it.name == *name && it.status == "Ready")
    };
    let is_broken = |id: &SliceId| {
        let (stage, job) = (&seats.gangs[id.gang], seats.job(*id));
        let is_whole = || {
            stage.progress().phase == Phase::Released
                && lost_seats(seats, *id) == 0
                && job.is_some_and(|job| {
                    job.status.ready.is_none_or(|ready| i64::from(ready) >= job.wanted().into())
                })
        };
        !stage.is_finished() && !job.is_some_and(|job| job.has_succeeded()) && !is_whole()
    };
    let slices = seats.layout.slices().take_while(|_| !seats.layout.gangs[gang].after.is_empty());
    slices
        .filter(|&id| awaited(&seats.layout.part(id).name))
        .find(is_broken)
        .map(|id| seats.layout.part(id).name.clone())
}
