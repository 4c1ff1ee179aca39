//! The facts about one JobSet at its turn in the queue, once those ahead have their reservations.

use barrier_kube::{admission::Policy, capacity::Resources};

use super::facts::Facts;
use crate::{
    fit::{estimate::Estimate, node_set::NodeSet},
    model::{jobset::Provisioning, proposal::State},
};

pub struct Turn<'a> {
    pub index: usize,
    pub estimate: Estimate,
    /// False if the JobSet needs no more nodes, or its policy is `off`. It then competes with nobody.
    pub is_queued: bool,
    /// The JobSets ahead that have a reservation.
    pub ahead: &'a [usize],
    /// The JobSet lacks room, and a JobSet ahead already waits for the same nodes.
    pub is_second_in_line: bool,
    /// Only for the first JobSet that waits for these nodes.
    pub when_drained: Option<Estimate>,
    /// Beside what the JobSets ahead have reserved.
    pub lacking_quota: Option<String>,
    pub place: Option<u32>,
}

/// The JobSets that have had their turn.
#[derive(Default)]
pub struct Line {
    with_reservations: Vec<usize>,
    /// How many have no room, by the nodes that they could use.
    without_room: Vec<(NodeSet, u32)>,
}

impl Line {
    pub fn begin_turn(&self, facts: &mut Facts, index: usize) -> Turn<'_> {
        let (jobset, pods) = (&facts.jobsets[index], facts.query(index).pods(|_| true));
        let is_queued = !pods.is_empty() && jobset.policy != Policy::Off;
        if is_queued {
            facts.wanted_nodes[index] = facts.nodes_for(pods);
        }
        let (estimate, nodes) = (estimate(facts, index), &facts.wanted_nodes[index]);
        let lacks_room = is_queued && !estimate.fit.has_room();
        let ahead = if is_queued { &self.with_reservations[..] } else { &[] };
        let is_second_in_line = lacks_room
            && ahead.iter().any(|&other| {
                *facts.state(other) == State::WaitingForNodes && facts.wanted_nodes[other].overlaps(nodes)
            });
        let rivals = self.without_room.iter().filter(|(theirs, _)| theirs.overlaps(nodes));
        Turn {
            when_drained: (lacks_room && !is_second_in_line).then(|| facts.estimate_when_drained(index)),
            lacking_quota: facts.quota(index).and_then(|_| lacking_quota(facts, index, ahead)),
            place: lacks_room.then(|| 1 + rivals.map(|(_, count)| count).sum::<u32>()),
            index,
            estimate,
            is_queued,
            ahead,
            is_second_in_line,
        }
    }

    pub fn end_turn(&mut self, facts: &Facts, index: usize) {
        self.with_reservations.extend(facts.state(index).has_reservation().then_some(index));
        if facts.verdict(index).place.is_some() {
            let nodes = &facts.wanted_nodes[index];
            match self.without_room.iter_mut().find(|(known, _)| known == nodes) {
                Some((_, count)) => *count += 1,
                None => self.without_room.push((nodes.clone(), 1)),
            }
        }
    }
}

/// A later stage has no pods yet, so it has no placeholders and preempts nobody. If the cluster must grow for it, or
/// a lower priority make way, the earlier stages go first. It gets no domain while its pods cannot be expected.
fn estimate(facts: &Facts, index: usize) -> Estimate {
    let jobset = &facts.jobsets[index];
    let awaited = || jobset.parts.iter().filter(|part| part.is_awaited);
    let places_later = jobset.parts.iter().any(|part| part.placed && jobset.is_later(part));
    if places_later && (!facts.query(index).counts_awaited || facts.exceeds_quota(index)) {
        return facts.estimate_if(index, &jobset.without_later(|part| part.placed));
    }
    let whole = facts.estimate_now(index);
    let will_preempt = || {
        awaited()
            .filter_map(|part| part.will_preempt_below)
            .max()
            .is_some_and(|it| facts.cluster.current.has_pods_below(it))
    };
    if !whole.fit.has_room() && will_preempt() && !facts.is_too_large(index) {
        return facts.estimate_if(index, &jobset.without_later(|_| true));
    }
    let may_grow = jobset.may_scale_up || jobset.provisioning != Provisioning::Unused;
    if whole.claims.is_ok()
        || awaited().all(|part| !part.placed)
        || !may_grow
        || facts.estimate_when_drained(index).claims.is_ok()
    {
        return whole;
    }
    facts.estimate_if(index, &jobset.without_later(|part| part.placed))
}

fn lacking_quota(facts: &Facts, index: usize, ahead: &[usize]) -> Option<String> {
    let mut credit = Resources::default();
    for &other in
        ahead.iter().filter(|&&other| facts.jobsets[other].namespace == facts.jobsets[index].namespace)
    {
        credit.add(&facts.verdict(other).reservation.quota, -1);
    }
    facts.lacking_quota(index, &credit)
}
