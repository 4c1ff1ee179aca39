//! The nodes that a JobSet would rather not use, other than those that have failed its preflight check.

use std::collections::{BTreeMap, BTreeSet};

use barrier_core::text::printable;
use barrier_kube::{
    api::{
        history::{
            AvoidedNode, CONDITION, EXIT_CODE, FIRST_TO_FAIL, LossCause, OPERATOR, Round, UNSCHEDULABLE,
        },
        names::upstream,
        pod::Pod,
        time::to_api,
    },
    messages::WayOut,
};

use super::{
    blame::{Blame, blame},
    history::History,
    step::Step,
};
use crate::seats::{Seats, pod_id};

/// For each kind. Each node is a requirement in the node affinity of every new pod.
pub const MAX_NODES: usize = 64;

#[derive(Default)]
pub struct BadNodes {
    /// By an exit code or an operator, the oldest first.
    named: Vec<AvoidedNode>,
    blame: Blame,
    /// Those of the JobSet's pods that have a bad condition, or that the scheduler would not give these pods again.
    flawed: Vec<AvoidedNode>,
}

impl BadNodes {
    pub fn new(shown: &[AvoidedNode]) -> Self {
        let of = |reasons: &[&str]| {
            Vec::from_iter(shown.iter().filter(|node| reasons.contains(&&*node.reason)).cloned())
        };
        Self {
            named: of(&[EXIT_CODE, OPERATOR]),
            blame: Blame { nodes: of(&[FIRST_TO_FAIL]), ..Blame::default() },
            flawed: of(&[CONDITION, UNSCHEDULABLE]),
        }
    }

    /// Each node once, under its strongest reason. `failed_checks` come first.
    pub fn list(&self, failed_checks: &[AvoidedNode], step: &Step) -> Vec<AvoidedNode> {
        let seats = &*step.seats;
        let all = failed_checks.iter().chain(&self.named).chain(&self.flawed).chain(&self.blame.nodes);
        let mut seen = BTreeSet::new();
        let mut nodes: Vec<_> = all.filter(|node| seen.insert(&node.name)).cloned().collect();
        let pods =
            seats.workload.live_pods().take_while(|_| !seen.is_empty() && seats.jobset().ending().is_none());
        let in_use: BTreeSet<_> =
            pods.filter_map(|pod| pod.spec.node_name.as_ref().filter(|it| seen.contains(it))).collect();
        for node in &mut nodes {
            node.is_in_use = in_use.contains(&node.name);
            node.has_no_way_out = node.is_in_use && step.way_out(&node.name) == Some(WayOut::None);
        }
        nodes
    }

    pub fn flawed(&self) -> &[AvoidedNode] {
        &self.flawed
    }

    pub fn is_cleared(&self, node: &str) -> bool {
        self.blame.cleared.iter().any(|cleared| cleared == node)
    }

    /// A restart in place counts only once it has a remedy: until then, a lost node may yet turn out to be its cause.
    pub fn review(&mut self, history: &History, step: &mut Step) {
        let seats = &*step.seats;
        let gang_named = |name: &str| {
            seats.layout.gangs.iter().position(|gang| gang.name == name).map(|it| &seats.gangs[it])
        };
        let is_settled = |round: &&Round| {
            round.remedy.is_some()
                || gang_named(&round.gang)
                    .is_none_or(|gang| !gang.is_stopped() || gang.latest_round() != round.round as u64)
        };
        let rounds = Vec::from_iter(history.rounds().iter().filter(is_settled));
        let blame = blame(&rounds, |name| gang_named(name).is_some_and(|gang| gang.progress().expected == 1));
        let flawed = self.find_flawed(step);
        let is_new = |new: &&AvoidedNode, old: &[AvoidedNode]| {
            old.iter().all(|old| (&old.name, &old.reason) != (&new.name, &new.reason))
        };
        let suspected = blame.nodes.iter().filter(|new| is_new(new, &self.blame.nodes));
        suspected
            .chain(flawed.iter().filter(|new| is_new(new, &self.flawed)))
            .for_each(|node| step.note_avoided(node));
        (self.blame, self.flawed) = (blame, flawed);
        self.take_exit_codes(history, step);
    }

    /// Does nothing for a node that is named already.
    pub fn name(&mut self, node: &str, reason: &str, message: String, step: &mut Step) {
        if self.named.iter().any(|known| known.name == node) {
            return;
        }
        let node = avoided(node, reason, message, step);
        step.note_avoided(&node);
        self.named.push(node);
        self.named.drain(..self.named.len().saturating_sub(MAX_NODES));
    }

    /// The command that says so need not be the first to fail, as a peer may notice sooner.
    fn take_exit_codes(&mut self, history: &History, step: &mut Step) {
        let (seats, mut found) = (&*step.seats, Vec::new());
        for (number, (gang, layout)) in seats.gangs.iter().zip(&seats.layout.gangs).enumerate() {
            let codes_of =
                |part: &str| seats.settings_named(part).map_or(&[][..], |it| &it.bad_node_exit_codes);
            // A code that has ended the two rounds before too is the program's, and must not walk it across the cluster.
            let is_repeated = || {
                let code = |round: &Round| round.suspects.first()?.exit_code;
                matches!(history.released_of(&layout.name)[..], [.., a, b, c] if code(c).is_some() && [code(a), code(b)] == [code(c); 2])
            };
            if layout.parts.iter().all(|part| codes_of(&part.name).is_empty()) || is_repeated() {
                continue;
            }
            let lost = history.latest(&layout.name).into_iter().flat_map(|round| &round.suspects);
            for lost in lost.filter(|lost| lost.is(LossCause::Exited)) {
                let prefix = |part: &str| {
                    format!("{}-{part}-", seats.jobset().metadata.name.as_deref().unwrap_or_default())
                };
                let part = layout
                    .parts
                    .iter()
                    .filter(|part| lost.pod.starts_with(&prefix(&part.name)))
                    .max_by_key(|part| part.name.len());
                let code = lost
                    .exit_code
                    .filter(|code| part.is_some_and(|part| codes_of(&part.name).contains(code)));
                found.extend(code.map(|code| (lost.node.clone(), code)));
            }
            for (id, pod) in seats.live_pods_of(number).take_while(|_| gang.is_stopped()) {
                let mut codes =
                    gang.reports_of(id.slice, pod_id(pod)).filter_map(|report| Some(report.failure()?.code));
                found.extend(
                    pod.spec
                        .node_name
                        .clone()
                        .zip(codes.find(|code| codes_of(&seats.layout.part(id).name).contains(code))),
                );
            }
        }
        for (node, code) in found.into_iter().take(MAX_NODES) {
            self.name(
                &node,
                EXIT_CODE,
                format!("a command exited there with code {code}, which is one of bad-node-exit-codes"),
                step,
            );
        }
    }

    /// A node that is not ready is lost, which is handled apart. Only a restart in place would keep a pod on a cordoned one.
    fn find_flawed(&self, step: &Step) -> Vec<AvoidedNode> {
        let (seats, mut found) = (&*step.seats, BTreeMap::new());
        let gangs = (0..seats.gangs.len()).take_while(|_| !seats.node_flaws.is_empty());
        for (id, pod) in
            gangs.flat_map(|gang| seats.live_pods_of(gang)).filter(|(_, pod)| seats.trouble_of(pod).is_none())
        {
            let Some((name, flaws)) =
                pod.spec.node_name.as_ref().and_then(|name| seats.node_flaws.get_key_value(name))
            else {
                continue;
            };
            let condition = flaws.bad_condition.clone().map(|message| (CONDITION, message));
            let taint = || why_unschedulable(pod, seats).filter(|_| seats.gangs[id.gang].restarts_in_place());
            found.extend(condition.or_else(|| Some((UNSCHEDULABLE, taint()?))).map(|flaw| (name, flaw)));
        }
        let describe = |(name, (reason, message)): (&String, (&str, String))| {
            let new = avoided(name, reason, message, step);
            let known = self.flawed.iter().find(|old| (&old.name, &*old.reason) == (name, reason));
            AvoidedNode { at: known.unwrap_or(&new).at.clone(), ..new }
        };
        found.into_iter().take(MAX_NODES).map(describe).collect()
    }
}

/// Why the scheduler would not put the pod on its node again.
pub fn why_unschedulable(pod: &Pod, seats: &Seats) -> Option<String> {
    let flaws = seats.node_flaws.get(pod.spec.node_name.as_ref()?)?;
    Some(match &*flaws.taints.iter().find(|taint| !pod.spec.tolerates(taint))?.key {
        upstream::UNSCHEDULABLE => "it is cordoned".into(),
        key => format!("it has the taint {}", printable(key, 317)),
    })
}

fn avoided(node: &str, reason: &str, message: String, step: &Step) -> AvoidedNode {
    AvoidedNode {
        name: node.into(),
        reason: reason.into(),
        replicated_job: String::new(),
        failures: 0,
        at: to_api(step.now),
        message,
        is_in_use: false,
        has_no_way_out: false,
    }
}
