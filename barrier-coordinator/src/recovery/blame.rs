//! Which nodes the history points to.

use std::{collections::BTreeMap, time::Duration};

use barrier_core::text::some_of;
use barrier_kube::api::{
    history::{AvoidedNode, FIRST_TO_FAIL, LossCause, LostPod, Round},
    remedy::RemedyReason,
};

use super::{
    history::ran,
    remedy::{failed_at_once, is_excused},
};

/// How much two runs of a command that fails at its start may differ in length.
const START_UP: Duration = Duration::from_secs(30);

#[derive(Debug, Default)]
pub struct Blame {
    pub nodes: Vec<AvoidedNode>,
    /// Nodes that have failed as often, with a failure that has followed the pod there.
    pub cleared: Vec<String>,
}

/// A round whose suspects are all on one node.
#[derive(Clone, Copy)]
struct Failure<'a> {
    /// The round's index in the history.
    index: usize,
    round: &'a Round,
    first: &'a LostPod,
}

/// Blames the nodes whose pods were first to fail twice, unless the same failure has come about as soon without them.
/// `has_one_pod` is asked about a gang's name.
pub fn blame(history: &[&Round], has_one_pod: impl Fn(&str) -> bool) -> Blame {
    let (by_node, mut blame) = (failures_by_node(history), Blame::default());
    for (&node, own) in &by_node {
        let Some(last) = own.last() else { continue };
        let is_alike =
            |lost: &LostPod| (&lost.cause, lost.exit_code) == (&last.first.cause, last.first.exit_code);
        let is_alike_elsewhere = |round: &Round| {
            round.suspects.iter().any(is_alike)
                && round.suspects.iter().all(|lost| lost.node != node)
                && is_as_soon(round, own)
        };
        let cleared_at = history.iter().rposition(|round| is_alike_elsewhere(round));
        // A restart in place tries no other node by itself, so there one old crash must not clear a node for good.
        let stays = last.round.remedy.is_some();
        let since: Vec<_> =
            own.iter().filter(|it| cleared_at.is_none_or(|at| stays && it.index > at)).collect();
        // Without stacks, a silent pod may only have been waiting for another.
        let has_stacks = |round: &Round| round.hang.as_ref().is_some_and(|hang| hang.stacks.len() > 1);
        let is_reliable = |it: &&Failure| {
            !it.first.is(LossCause::Silent) || has_stacks(it.round) || has_one_pod(&it.round.gang)
        };
        let [first, _, ..] = since[..] else { continue };
        let came_from = |theirs: &Vec<Failure>| {
            theirs.iter().filter(|it| is_alike_elsewhere(it.round)).count() >= 2
                && is_as_soon(first.round, theirs)
        };
        // The history forgets where a failure came from, and its remedies remember that it came.
        let was_cleared = |it: &&Failure| {
            is_alike(it.first)
                && it.round.remedy.as_ref().is_some_and(|it| it.is_for(RemedyReason::FollowsThePod))
        };
        // The program has not got past its start since it failed alike elsewhere.
        let has_never_run =
            cleared_at.is_some_and(|at| history[at..=first.index].iter().all(|round| ran(round) <= START_UP));
        if has_never_run || by_node.values().any(came_from) || since.iter().any(was_cleared) {
            blame.cleared.push(node.to_owned());
        } else if since.iter().any(is_reliable) {
            blame.nodes.push(AvoidedNode {
                name: node.to_owned(),
                reason: FIRST_TO_FAIL.into(),
                replicated_job: String::new(),
                failures: since.len() as i32,
                at: last.first.at.clone(),
                message: format!(
                    "it was first to fail in rounds {}",
                    some_of(since.iter().map(|it| it.round.round), 5)
                ),
                is_in_use: false,
                has_no_way_out: false,
            });
        }
    }
    blame
}

fn failures_by_node<'a>(history: &[&'a Round]) -> BTreeMap<&'a str, Vec<Failure<'a>>> {
    let mut by_node: BTreeMap<_, Vec<Failure>> = BTreeMap::new();
    for (index, &round) in history.iter().enumerate() {
        let before = history[..index].iter().rfind(|it| it.gang == round.gang && it.released.is_some());
        let is_explained = || is_excused(round) || failed_at_once(round, before.copied());
        let Some(first) = first_to_fail(round).filter(|_| !is_explained()) else { continue };
        let failures = by_node.entry(&*first.node).or_default();
        // A node that comes and goes while the gang runs on makes an entry each time.
        failures.retain(|it| (&it.round.gang, it.round.round) != (&round.gang, round.round));
        failures.push(Failure { index, round, first });
    }
    by_node
}

/// If all the suspects are on one node, and that could be the cause. A memory limit is the same on any node.
fn first_to_fail(round: &Round) -> Option<&LostPod> {
    let first = round.suspects.first().filter(|_| !round.has_more_suspects)?;
    let could_be_its_node = |lost: &LostPod| {
        lost.node == first.node
            && [LossCause::Exited, LossCause::NodeNotReady, LossCause::Silent]
                .into_iter()
                .any(|cause| lost.is(cause))
    };
    round.suspects.iter().all(could_be_its_node).then_some(first)
}

fn is_as_soon(round: &Round, others: &[Failure]) -> bool {
    others.iter().any(|other| ran(round) <= ran(other.round).saturating_mul(2) + START_UP)
}
