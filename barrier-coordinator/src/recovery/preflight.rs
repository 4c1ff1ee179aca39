//! What becomes of a pod that has failed its preflight check, and of a check that no node passes.

use std::{sync::Arc, time::Duration};

use barrier_core::{
    gang::{Failure, FailureReason},
    text::{printable, some_of},
};
use barrier_kube::{
    api::{
        history::{AvoidedNode, PREFLIGHT_FAILED},
        pod::Pod,
        time::{from_api, to_api},
    },
    call::ApiCall,
    workload::layout::SliceId,
};

use super::{history::History, step::Step};
use crate::seats::pod_id;

/// Each is a requirement in the node affinity of every new pod.
const MAX_NODES: usize = 64;
/// If no pod passes, the check is blamed once it has failed on this many nodes for each pod...
const NODES_A_POD: usize = 3;
/// ...and on at least this many.
const FEWEST_NODES: usize = 5;
/// Once the check is blamed, each attempt fails on its first node. That may always be the same, so some try others again.
const TRIES_AFRESH_EVERY: i64 = 4;
/// A full list makes room only by dropping a node that has been on it this long.
const KEPT_FOR: Duration = Duration::from_secs(300);
/// A placed slice's pods have this long to fail too and be replaced at once, as its Job must not be making a pod
/// when the planner moves it.
const REPLACE_TOGETHER: Duration = Duration::from_secs(6);

#[derive(Default)]
pub struct Checks {
    /// The nodes that have failed the check, the oldest failure first.
    pub nodes: Vec<AvoidedNode>,
    /// The last review has put off a replacement.
    pub is_waiting: bool,
}

/// The bound pods of one ReplicatedJob.
#[derive(Default)]
struct Results {
    passed: Vec<Arc<Pod>>,
    failed: Vec<(SliceId, Arc<Pod>)>,
    is_running: bool,
    seats: usize,
}

impl Checks {
    pub fn new(avoided: &[AvoidedNode]) -> Self {
        Self {
            nodes: avoided.iter().filter(|node| node.reason == PREFLIGHT_FAILED).cloned().collect(),
            is_waiting: false,
        }
    }

    /// Returns the calls that replace pods.
    pub fn review(&mut self, history: &History, step: &mut Step) -> Vec<ApiCall> {
        let gangs = step.seats.layout.gangs.iter().enumerate();
        let parts =
            gangs.flat_map(|(gang, layout)| layout.parts.iter().map(move |part| (gang, layout, part)));
        let checked = parts.filter(|(.., part)| part.hold.has_preflight).map(|(gang, layout, part)| {
            let last = history.rounds().iter().rfind(|round| round.gang == layout.name);
            (
                gang,
                part.name.clone(),
                last.is_some_and(|round| {
                    round.outcome == PREFLIGHT_FAILED && round.round % TRIES_AFRESH_EVERY != 0
                }),
            )
        });
        let mut calls = Vec::new();
        self.is_waiting = false;
        for (gang, part, was_blamed) in Vec::from_iter(checked) {
            let results = Results::of(gang, &part, step);
            let has_passed_since =
                |node: &AvoidedNode| results.passed.iter().any(|pod| is_retry_of(pod, node, step));
            self.nodes.retain(|node| node.replicated_job != part || !has_passed_since(node));
            let none_passed = results.passed.is_empty();
            if !(none_passed && was_blamed) {
                results
                    .failed
                    .iter()
                    .for_each(|(_, pod)| self.note_failure(pod, &part, &report_of(pod), step));
            }
            if !(none_passed && (was_blamed || self.has_tried_enough(&part, results.seats))) {
                self.end_hopeless_wait(gang, &results, step);
                // Not before the planner can see the node, or the new pod could land on it again.
                let listed_since = |pod: &Pod| {
                    let mut shown = step.shown.into_iter().flat_map(|status| &status.avoided_nodes);
                    let node = shown.find(|it| {
                        it.reason == PREFLIGHT_FAILED && is_on(pod, it) && !is_retry_of(pod, it, step)
                    });
                    node.map(|node| from_api(&node.at))
                };
                let is_placed = step.seats.settings_named(&part).is_some_and(|it| it.topology().is_some());
                let delay = if is_placed { REPLACE_TOGETHER } else { Duration::ZERO };
                for (_, pod) in results.failed {
                    match listed_since(&pod) {
                        Some(since) if step.now < since + delay || step.is_release_blocked => {
                            self.is_waiting = true
                        }
                        Some(_) => calls.push(ApiCall::ReplacePod(pod)),
                        None => {}
                    }
                }
            } else if let Some(fault) = self.fault(&part, &results, step).filter(|_| !results.is_running) {
                step.seats.gangs[gang].set_fault(fault);
            }
        }
        calls
    }

    /// Takes the results of the checks that the agents of a stopped gang have run after their commands failed or hung.
    pub fn take_rechecks(&mut self, gang: usize, step: &mut Step) {
        let seats = &*step.seats;
        let failed = seats
            .live_pods_of(gang)
            .filter(|(id, _)| seats.layout.part(*id).hold.has_preflight)
            .filter_map(|(id, pod)| {
                let report = seats.gangs[gang]
                    .reports_of(id.slice, pod_id(pod))
                    .find_map(|report| report.failed_check.as_ref())?;
                Some((pod.clone(), seats.layout.part(id).name.clone(), shortened(report)))
            });
        for (pod, part, report) in Vec::from_iter(failed) {
            self.note_failure(&pod, &part, &report, step);
        }
    }

    /// A pod that is bound to its node or its domain has failed there again, and no wait will give it another. Its gang
    /// restarts, which lets a slice move whole and lets Kueue choose anew.
    fn end_hopeless_wait(&self, gang: usize, results: &Results, step: &mut Step) {
        let seats = &*step.seats;
        let is_hopeless = |(id, pod): &&(SliceId, Arc<Pod>)| {
            let is_retry = self.nodes.iter().any(|node| is_on(pod, node) && node.failures > 1);
            let is_pinned = seats.settings_of(*id).is_some_and(|it| it.topology().is_some())
                && seats.gangs[gang].has_running_members();
            is_retry && (is_pinned || seats.template_of(*id).is_some_and(|job| job.is_placed_by_kueue()))
        };
        let Some((id, pod)) = results.failed.iter().find(is_hopeless) else { return };
        let Some(job) = seats.job(*id).map(|job| job.id()) else { return };
        let node = pod.spec.node_name.as_deref().unwrap_or_default();
        let message = format!(
            "a pod of {} can have no node but {node}, which fails the preflight check",
            seats.layout.slice_name(*id)
        );
        let fault = Failure { reason: FailureReason::OutOfStep, message, slice: id.slice, job };
        match &mut step.seats.gangs[gang] {
            gang if gang.is_running() => gang.stop_for_node(fault.message),
            gang => gang.set_fault(fault),
        }
    }

    fn note_failure(&mut self, pod: &Pod, part: &str, report: &str, step: &mut Step) {
        let failures = match self.nodes.iter().position(|node| is_on(pod, node)) {
            Some(known) if !is_retry_of(pod, &self.nodes[known], step) => return,
            Some(known) => self.nodes.remove(known).failures,
            None if self.nodes.len() < MAX_NODES => 0,
            None if step.now < from_api(&self.nodes[0].at) + KEPT_FOR => return,
            None => {
                self.nodes.remove(0);
                0
            }
        };
        let created = pod.metadata.creation_timestamp.as_ref().map(from_api).unwrap_or_default();
        let node = AvoidedNode {
            name: pod.spec.node_name.clone().unwrap_or_default(),
            reason: PREFLIGHT_FAILED.into(),
            replicated_job: part.into(),
            failures: failures.saturating_add(1),
            at: to_api(step.now.max(created)),
            message: format!("the preflight check failed, as {report}"),
            is_in_use: false,
            has_no_way_out: false,
        };
        step.note_avoided(&node);
        self.nodes.push(node);
    }

    /// A node is tried again only if there is no other.
    fn has_tried_enough(&self, part: &str, seats: usize) -> bool {
        let mut own = self.nodes.iter().filter(|node| node.replicated_job == part);
        own.clone().count() >= (NODES_A_POD * seats).clamp(FEWEST_NODES, MAX_NODES)
            || own.any(|node| node.failures > 1)
    }

    fn fault(&self, part: &str, results: &Results, step: &Step) -> Option<Failure> {
        let (id, pod) = results.failed.first()?;
        let earlier = self.nodes.iter().filter(|node| node.replicated_job == part).map(|node| &node.name);
        let mut nodes: Vec<_> =
            earlier.chain(results.failed.iter().filter_map(|(_, it)| it.spec.node_name.as_ref())).collect();
        nodes.sort_unstable();
        nodes.dedup();
        let message = format!(
            "the preflight check of {part} has failed on every node that was tried ({}), so look at the check itself: {}",
            some_of(nodes, 3),
            printable(&report_of(pod).replace('\n', ": "), 600)
        );
        Some(Failure {
            reason: FailureReason::PreflightFailed,
            message,
            slice: id.slice,
            job: step.seats.job(*id)?.id(),
        })
    }
}

impl Results {
    fn of(gang: usize, part: &str, step: &Step) -> Self {
        let (seats, mut results) = (&*step.seats, Self::default());
        for id in seats.layout.slices_of(gang).filter(|&id| seats.layout.part(id).name == part) {
            let Some(job) = seats.job(id).filter(|job| !job.has_failed() && !job.spec.suspend) else {
                continue;
            };
            results.seats += job.wanted() as usize;
            for pod in seats.pods_of(id).filter(|pod| pod.spec.node_name.is_some()) {
                match pod.preflight() {
                    Some(Ok(())) => results.passed.push(pod.clone()),
                    _ if pod.is_over() => {}
                    Some(Err(_)) => results.failed.push((id, pod.clone())),
                    None => results.is_running = true,
                }
            }
        }
        results
    }
}

fn report_of(pod: &Pod) -> String {
    shortened(pod.preflight().and_then(Result::err).unwrap_or_default())
}

/// The pod could have written anything there.
fn shortened(report: &str) -> String {
    report.trim_end().chars().take(600).collect()
}

fn is_on(pod: &Pod, node: &AvoidedNode) -> bool {
    pod.spec.node_name.as_ref() == Some(&node.name)
}

/// Whether the planner sent the pod to this node despite its last failure, for want of another. The planner then excludes no node,
/// so a pod that excludes some nodes was let through before this node was listed.
fn is_retry_of(pod: &Pod, node: &AvoidedNode, step: &Step) -> bool {
    is_on(pod, node)
        && pod.metadata.creation_timestamp.as_ref() > Some(&node.at)
        && step.seats.jobset().added_exclusions(pod).is_some_and(|added| added.is_empty())
}
