//! Which remedy the end of a round calls for. docs/concepts/recovery.md explains the four steps.

use std::time::Duration;

use barrier_core::{
    text::some_of,
    time::{Brief, doubled},
};
use barrier_kube::api::{
    history::{AvoidedNode, Round},
    remedy::{Remedy, RemedyReason as Reason, RemedyStep as Step},
};

use super::history::ran;

/// A command may take this long to get to the file or the lock that its predecessor has left.
const START_UP: Duration = Duration::from_secs(300);
/// A round that is no longer than this has done no work. The history has whole seconds.
const AT_ONCE: Duration = Duration::from_secs(2);
const SECOND: Duration = Duration::from_secs(1);
const JOB_BACK_OFF: Duration = Duration::from_secs(10);

/// What is known of a round's end, beyond its entry in the history.
#[derive(Default)]
pub struct Evidence<'a> {
    /// The gang's bad nodes whose pods have somewhere to go.
    pub to_leave: Vec<&'a AvoidedNode>,
    /// Its other bad nodes.
    pub to_keep: Vec<&'a AvoidedNode>,
    /// The same failure has come on another node too.
    pub follows_the_pod: bool,
}

/// For a gang that restarts in place and is within its limit. `earlier` are its rounds before `ended`, the oldest first.
/// A remedy that `ended` has already is never taken back, as pods may have been replaced for it.
pub fn remedy(ended: &Round, earlier: &[&Round], evidence: &Evidence) -> Remedy {
    let begun = ended.remedy.clone().unwrap_or_default();
    let why = |nodes: &[&AvoidedNode]| {
        some_of(nodes.iter().map(|node| format!("node {} ({})", node.name, first_line(node))), 2)
    };
    let new: Vec<_> =
        evidence.to_leave.iter().copied().filter(|node| !begun.nodes.contains(&node.name)).collect();
    if !new.is_empty() {
        let nodes = begun.nodes.iter().chain(new.iter().map(|node| &node.name)).cloned().collect();
        let leaving =
            Remedy::new(Step::OtherNode, Reason::BadNode, format!("leaving {}", why(&evidence.to_leave)));
        return Remedy { nodes, ..if begun.is(Step::NewPods) { begun } else { leaving } };
    }
    let again = |reason, message: &str| Remedy::new(Step::Restart, reason, message);
    match () {
        () if begun.is(Step::NewPods) || begun.is(Step::OtherNode) || is_excused(ended) => begun,
        () if failed_at_once(ended, earlier.last().copied()) => {
            let before = Brief(earlier.last().copied().map(ran).unwrap_or_default());
            let message = format!(
                "it failed right after a restart in place, where it had run for {before}, so files or a lock may be stale"
            );
            Remedy::new(Step::NewPods, Reason::FailedAtOnce, message)
        }
        () if keeps_failing(ended, earlier) => Remedy::new(
            Step::NewPods,
            Reason::KeepsFailing,
            "it keeps failing as soon as it starts, so files or a lock may be stale",
        ),
        () if !evidence.to_keep.is_empty() => {
            again(Reason::NowhereToGo, &format!("there is nowhere to go from {}", why(&evidence.to_keep)))
        }
        () if evidence.follows_the_pod => {
            again(Reason::FollowsThePod, "the same failure has come on another node, so look at the program")
        }
        () => again(Reason::NoEvidence, ""),
    }
}

/// For a gang that restarts in step by new pods. `spent` of its `limit` retries are gone in this attempt.
pub fn remedy_in_step(is_charged: bool, spent: u32, limit: u32) -> Remedy {
    let retries = spent.saturating_add(is_charged.into());
    let remedy = match is_charged {
        true if retries > limit => Remedy::new(
            Step::FailurePolicy,
            Reason::LimitSpent,
            format!("the backoffLimit of {limit} is spent"),
        ),
        true => Remedy::new(
            Step::NewPods,
            Reason::InStep,
            format!("this is retry {retries} of a backoffLimit of {limit}"),
        ),
        false => Remedy::new(
            Step::NewPods,
            Reason::InStep,
            "no command has failed, so this spends no backoffLimit",
        ),
    };
    Remedy { retries: Some(retries), ..remedy }
}

/// The pause from a round's end until the next is released. It doubles from the second failure at once in a row.
pub fn back_off(ended: &Round, earlier: &[&Round]) -> Duration {
    let before = if is_instant(ended) { instant_failures(ended, earlier).count() } else { 0 };
    before.checked_sub(1).map_or(Duration::ZERO, |times| doubled(SECOND, times as u32, 5))
}

/// The same under `rejoin: gang`. It is the Job controller's, which a new Job would begin afresh.
pub fn back_off_in_step(ended: &Round, retries: u32) -> Duration {
    let is_repeated = retries > 1 && ended.has_failed() && ran(ended) <= START_UP;
    if is_repeated { doubled(JOB_BACK_OFF, retries - 1, 5) } else { Duration::ZERO }
}

/// Stale files or a lock are the likely cause, so no node is blamed for it.
pub fn failed_at_once(ended: &Round, before: Option<&Round>) -> bool {
    let is_new_pod = |before: &Round| {
        let mut pairs =
            ended.suspects.iter().flat_map(|lost| before.suspects.iter().map(move |old| (lost, old)));
        pairs.any(|(lost, old)| lost.rank == old.rank && lost.pod != old.pod)
    };
    let has_kept_pods = |before: &&Round| {
        let is_in_place =
            before.remedy.as_ref().is_some_and(|it| it.is(Step::Restart) || it.is(Step::OtherNode));
        is_in_place && before.attempt == ended.attempt && !is_new_pod(before)
    };
    let is_far_sooner =
        |before: &Round| ran(before) > AT_ONCE && ran(ended).saturating_sub(SECOND) * 4 < ran(before);
    ended.has_failed() && ran(ended) <= START_UP && before.filter(has_kept_pods).is_some_and(is_far_sooner)
}

/// Its end says nothing of the gang's pods or nodes.
pub fn is_excused(round: &Round) -> bool {
    round.remedy.as_ref().is_some_and(|it| it.is_for(Reason::Requested) || it.is_for(Reason::StageDown))
}

/// New pods are not tried again for a failure that has come in new pods too.
fn keeps_failing(ended: &Round, earlier: &[&Round]) -> bool {
    let run: Vec<_> = [ended].into_iter().chain(instant_failures(ended, earlier).copied()).collect();
    let code = |round: &Round| round.suspects.first().map(|lost| lost.exit_code);
    let came_in_new_pods = |pair: &[&Round]| {
        pair[1].remedy.as_ref().is_some_and(|it| it.is(Step::NewPods)) && code(pair[0]) == code(ended)
    };
    is_instant(ended) && run.len() > 1 && !run.windows(2).any(came_in_new_pods)
}

/// Those right before `ended`, the latest first.
fn instant_failures<'a>(ended: &'a Round, earlier: &'a [&Round]) -> impl Iterator<Item = &'a &'a Round> {
    earlier.iter().rev().take_while(|round| round.attempt == ended.attempt && is_instant(round))
}

fn is_instant(round: &Round) -> bool {
    round.has_failed() && !is_excused(round) && ran(round) <= AT_ONCE
}

fn first_line(node: &AvoidedNode) -> &str {
    node.message.lines().next().unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use barrier_core::Time;
    use barrier_kube::{api::time::to_api, testing::yaml};

    use super::*;

    /// The steps that follow rounds which crash after so many seconds, each with its pause.
    fn steps(lengths: &[u64]) -> String {
        let (mut rounds, mut steps) = (Vec::new(), Vec::new());
        for &length in lengths {
            let mut ended = Round {
                released: Some(to_api(Time::from_secs(0))),
                ended: Some(to_api(Time::from_secs(length))),
                suspects: vec![yaml("{cause: Exited, at: '1970-01-01T00:00:00Z'}")],
                ..Round::default()
            };
            let earlier = Vec::from_iter(&rounds);
            let remedy = remedy(&ended, &earlier, &Evidence::default());
            steps.push(format!("{}+{}", remedy.step, back_off(&ended, &earlier).as_secs()));
            ended.remedy = Some(remedy);
            rounds.push(ended);
        }
        steps.join(" ")
    }

    #[test]
    fn a_round_whose_remedy_went_with_a_leader_does_not_count_as_new_pods() {
        let round: Round = yaml(
            "{gang: w, round: 1, attempt: 0, released: '1970-01-01T00:00:00Z', ended: '1970-01-01T00:00:01Z',
              suspects: [{cause: Exited, at: '1970-01-01T00:00:01Z'}]}",
        );
        assert!(remedy(&round, &[&round], &Evidence::default()).is(Step::NewPods));
    }

    #[test]
    fn new_pods_follow_a_failure_that_comes_far_sooner_or_twice_at_once_and_are_not_repeated() {
        for (lengths, expected) in [
            (&[7200, 7000, 3000][..], "Restart+0 Restart+0 Restart+0"),
            (&[7200, 60, 60], "Restart+0 NewPods+0 Restart+0"),
            (&[7200, 600], "Restart+0 Restart+0"),
            (&[60, 50], "Restart+0 Restart+0"),
            (&[3, 1], "Restart+0 NewPods+0"),
            (&[1, 1, 1, 1], "Restart+0 NewPods+1 Restart+2 Restart+4"),
            (&[1, 1, 900, 1], "Restart+0 NewPods+1 Restart+0 NewPods+0"),
        ] {
            assert_eq!(steps(lengths), expected, "{lengths:?}");
        }
    }
}
