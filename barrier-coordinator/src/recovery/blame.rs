//! Which nodes the history points to.

use std::{collections::BTreeMap, time::Duration};

use barrier_core::text::some_of;
use barrier_kube::api::{
    history::{AvoidedNode, FIRST_TO_FAIL, LossCause, LostPod, Round},
    time::from_api,
};

use super::history::released_at;

/// How much two runs of a command that fails at its start may differ in length.
const START_UP: Duration = Duration::from_secs(30);

/// The nodes whose pods were first to fail twice, unless the same failure has come about as soon without them.
pub fn suspected_nodes(history: &[Round]) -> Vec<AvoidedNode> {
    let mut by_node: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for (round, first) in history.iter().filter_map(|round| Some((round, first_to_fail(round)?))) {
        let failures = by_node.entry(&first.node).or_default();
        // A node that comes and goes while the gang runs on makes an entry each time.
        failures.retain(|(earlier, _): &(&Round, _)| {
            (&earlier.gang, earlier.round) != (&round.gang, round.round)
        });
        failures.push((round, first));
    }
    let suspect = |(node, failures): (&String, Vec<(&Round, &LostPod)>)| {
        let &(_, last) = failures.last().filter(|_| failures.len() >= 2)?;
        let longest = failures.iter().map(|(round, _)| ran(round)).max()?;
        let is_alike = |lost: &LostPod| (&lost.cause, lost.exit_code) == (&last.cause, last.exit_code);
        let clears_it = |round: &Round| {
            round.suspects.iter().any(is_alike)
                && round.suspects.iter().all(|lost| lost.node != *node)
                && ran(round) <= longest.saturating_mul(2) + START_UP
        };
        let rounds = some_of(failures.iter().map(|(round, _)| round.round), 5);
        (!history.iter().any(clears_it)).then(|| AvoidedNode {
            name: node.clone(),
            reason: FIRST_TO_FAIL.into(),
            replicated_job: String::new(),
            failures: failures.len() as i32,
            at: last.at.clone(),
            message: format!("it was first to fail in rounds {rounds}"),
        })
    };
    by_node.into_iter().filter_map(suspect).collect()
}

/// If all the suspects are on one node, and that could be the cause. A memory limit is the same on any node.
fn first_to_fail(round: &Round) -> Option<&LostPod> {
    let first = round.suspects.first().filter(|_| !round.has_more_suspects)?;
    let could_be_its_node = |lost: &LostPod| {
        lost.node == first.node && (lost.is(LossCause::Exited) || lost.is(LossCause::NodeNotReady))
    };
    round.suspects.iter().all(could_be_its_node).then_some(first)
}

fn ran(round: &Round) -> Duration {
    round
        .ended
        .as_ref()
        .map(from_api)
        .zip(released_at(round))
        .map_or(Duration::ZERO, |(end, start)| end.since(start))
}
