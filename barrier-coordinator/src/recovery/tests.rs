use barrier_core::Time;
use barrier_kube::{
    api::{
        history::{AvoidedNode, LostPod, Round},
        pod::Pod,
        time::to_api,
    },
    testing::yaml,
};

use super::{blame::blame, history::History};
use crate::seats::loss;

const DELETED: &str = "deletionTimestamp: '1970-01-01T00:01:20Z', deletionGracePeriodSeconds: 30";

fn suspected_nodes(rounds: &[Round]) -> Vec<AvoidedNode> {
    blame(&Vec::from_iter(rounds), |_| false).nodes
}

fn ended(code: i32, reason: &str, second: u32) -> String {
    format!(
        "{{terminated: {{exitCode: {code}, reason: '{reason}', finishedAt: '1970-01-01T00:00:{second}Z'}}}}"
    )
}

#[test]
fn a_loss_has_the_cause_that_came_first() {
    let main = |key: &str, state: String| format!("containerStatuses: [{{name: main, {key}: {state}}}]");
    let disrupted =
        |reason: &str| format!("conditions: [{{type: DisruptionTarget, status: 'True', reason: {reason}}}]");
    for (metadata, status, expected) in [
        ("", main("state", ended(0, "Completed", 40)), ""),
        ("", main("state", ended(3, "Error", 40)), "Exited: exited with code 3"),
        ("", main("lastState", ended(139, "Error", 40)), "Exited: exited with code 139 (SIGSEGV)"),
        ("", main("state", ended(137, "OOMKilled", 40)), "OutOfMemory: ran out of memory"),
        (DELETED, main("state", ended(1, "Error", 49)), "Exited: exited with code 1"),
        (DELETED, main("state", ended(1, "Error", 50)), "Deleted: was deleted"),
        (DELETED, disrupted("PreemptionByScheduler"), "Preempted: was preempted"),
        (DELETED, disrupted("EvictionByEvictionAPI"), "Evicted: was evicted"),
        ("", disrupted("EvictionByEvictionAPI"), ""),
        (
            "",
            format!(
                "phase: Failed, reason: Evicted, message: low on disk, {}",
                main("state", ended(137, "Error", 40))
            ),
            "Evicted: was ended by its kubelet (low on disk)",
        ),
    ] {
        let mut pod: Pod = yaml(&format!("{{metadata: {{{metadata}}}, status: {{{status}}}}}"));
        pod.metadata.labels = Some([("jobset.sigs.k8s.io/jobset-uid".into(), "u".into())].into());
        pod.trim();
        let find = |old: &Pod| loss::between(Some(old), &pod, &["main".into()], Time::from_secs(99));
        let found = find(&Pod::default()).map(|lost| format!("{}: {}", lost.cause, lost.message));
        assert_eq!(found.unwrap_or_default(), expected, "{metadata} {status}");
        assert_eq!(find(&pod), None, "it is no news the second time");
    }
}

/// Each round is its losses, like `n1 Exited 5`: a node, a cause, and the seconds since the release.
fn history(rounds: &[&[&str]]) -> History {
    let mut history = History::default();
    for (number, losses) in (1..).zip(rounds) {
        let released = 100_000 * number;
        history.add_release(Round { round: number as i64, ..Round::default() }, Time::from_secs(released));
        for (pod, loss) in losses.iter().enumerate() {
            let [node, cause, second] = loss.split(' ').collect::<Vec<_>>()[..] else { panic!("{loss}") };
            let lost = LostPod {
                at: to_api(Time::from_secs(released + second.parse::<u64>().unwrap())),
                ..yaml(&format!("{{pod: p{pod}, node: {node}, cause: {cause}, at: '1970-01-01T00:00:00Z'}}"))
            };
            history.add_loss("", number, lost);
        }
    }
    history
}

#[test]
fn a_pod_is_named_as_the_first_only_if_the_times_show_it() {
    for (losses, suspects) in [
        (&["a Exited 9", "b Exited 7"][..], "b"),
        (&["a Exited 8", "b Exited 7"], "ba"),
        (&["a Exited 7", "b Deleted 8"], "a"),
        (&["a Evicted 7", "b Exited 8"], "a"),
        (&["a Deleted 7", "b Exited 7"], "ab"),
        (&["a Exited 7", "b NodeNotReady 50"], "ba"),
        (&["a Exited 7", "b NodeNotReady 300"], "a"),
        (&["a NodeNotReady 7", "b Exited 30"], "a"),
    ] {
        let history = history(&[losses]);
        let nodes: String = history.rounds()[0].suspects.iter().map(|lost| &*lost.node).collect();
        assert_eq!(nodes, suspects, "{losses:?}");
    }
}

#[test]
fn losses_within_one_second_keep_the_order_in_which_they_were_seen_whatever_their_ranks() {
    let mut history = history(&[&[]]);
    for (pod, rank, cause) in [("first", 1, "Exited"), ("second", 0, "Evicted")] {
        history.add_loss(
            "",
            1,
            yaml(&format!("{{pod: {pod}, rank: {rank}, cause: {cause}, at: '1970-01-03T00:00:00Z'}}")),
        );
    }
    assert_eq!(
        Vec::from_iter(history.rounds()[0].suspects.iter().map(|lost| &*lost.pod)),
        ["first", "second"]
    );
}

#[test]
fn the_history_is_bounded_and_says_what_it_leaves_out() {
    let history = history(&[&["a Exited 1"; 1000][..]; 50]);
    let last = history.rounds().last().unwrap();
    assert_eq!(
        (history.rounds().len(), last.round, last.suspects.len(), last.has_more_suspects),
        (20, 50, 4, true)
    );
    assert_eq!(suspected_nodes(history.rounds()), []);
}

#[test]
fn a_node_is_suspected_once_it_has_failed_first_twice_unless_others_fail_alike() {
    let a = &["a Exited 5"][..];
    for (rounds, suspected) in [
        (&[a][..], ""),
        (&[a, a], "a"),
        (&[a, &["a Exited 5", "b Exited 5"]], ""),
        (&[a, a, &["b Exited 9"]], ""),
        (&[a, a, &["b Exited 9000"]], "a"),
        (&[a, a, &["b Preempted 5"]], "a"),
        (&[&["a OutOfMemory 5"], &["a OutOfMemory 5"]], ""),
        (&[&["a Evicted 5"], &["a Evicted 5"]], ""),
    ] {
        let nodes: String =
            suspected_nodes(history(rounds).rounds()).into_iter().map(|node| node.name).collect();
        assert_eq!(nodes, suspected, "{rounds:?}");
    }
}

#[test]
fn in_place_a_program_that_never_gets_past_its_start_blames_no_node() {
    for (rounds, suspected) in [
        (&[&["b Exited 5"][..], &["a Exited 5"], &["a Exited 5"]], ""),
        (&[&["b Exited 600"][..], &["a Exited 600"], &["a Exited 600"]], "a"),
    ] {
        let mut history = history(rounds);
        (1..=3).for_each(|round| history.set_remedy("", round, yaml("{step: Restart, reason: NoEvidence}")));
        let nodes: String = suspected_nodes(history.rounds()).into_iter().map(|node| node.name).collect();
        assert_eq!(nodes, suspected, "{rounds:?}");
    }
}

#[test]
fn the_agents_lines_are_not_quoted_as_the_commands() {
    for (message, own) in [
        (r"waiting 1s: 1 of 2 arrived\nreleased after 2s: rank 1 of 2, round 1\nXid 79", "Xid 79"),
        ("released after 2s: rank 1 of 2, round 1", ""),
        (r"lock released after 2s\nXid 79", "lock released after 2s\nXid 79"),
    ] {
        let state = format!("{{terminated: {{exitCode: 1, message: \"{message}\"}}}}");
        let pod = yaml(&format!("status: {{containerStatuses: [{{name: main, state: {state}}}]}}"));
        let lost = loss::between(None, &pod, &["main".into()], Time::default()).unwrap();
        assert_eq!(lost.termination_message, own);
    }
}
