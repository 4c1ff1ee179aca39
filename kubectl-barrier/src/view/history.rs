//! The last rounds of a JobSet, and the nodes that it avoids.

use barrier_core::text::printable;
use barrier_kube::api::{
    barrier::BarrierStatus,
    history::{Hang, LossCause, Round},
};

use super::{Screen, columns, duration, life::Life, name};

const HEADINGS: [&str; 6] = ["GANG", "ROUND", "ATTEMPT", "WAITED", "RAN", "OUTCOME"];
const SHOWN_LINES: usize = 10;

pub fn table(status: &BarrierStatus, shows_stacks: bool, screen: &Screen) -> String {
    let cells = |round: &Round| {
        let end = round
            .hang
            .as_ref()
            .map(|hang| &hang.since)
            .or(round.ended.as_ref())
            .map_or(screen.now.0, |ended| ended.0);
        let ran =
            round.released.as_ref().map(|released| end.as_second().saturating_sub(released.0.as_second()));
        [
            name(&round.gang),
            round.round.to_string(),
            round.attempt.to_string(),
            round.waited_milliseconds.map_or("-".into(), duration),
            ran.map_or("-".into(), |seconds| duration(seconds.saturating_mul(1000)).replace(".0s", "s")),
            if round.ended.is_some() { name(&round.outcome) } else { "(running)".into() },
        ]
    };
    let mut rows: Vec<_> =
        [HEADINGS.map(String::from)].into_iter().chain(status.history.iter().map(cells)).collect();
    rows.iter_mut().filter(|_| status.gangs.len() <= 1).for_each(|row| row[0].clear());
    let mut rows = columns(&rows).into_iter();
    let mut lines = Vec::from_iter(rows.next());
    for (row, round) in rows.zip(&status.history) {
        lines.push(row);
        lines.extend(details(round));
        match round.hang.as_ref().filter(|hang| !hang.stacks.is_empty()) {
            Some(hang) if shows_stacks => lines.extend(stacks(hang)),
            Some(_) => lines.push(format!("  --round {} shows its stacks", round.round)),
            None => {}
        }
    }
    lines.extend(avoided_nodes(status, usize::MAX));
    let account = Life::of(status, &screen.now).map(|life| format!("\n{}", life.account()));
    lines.join("\n") + "\n" + &account.unwrap_or_default()
}

/// At most `limit` of them, under a heading.
pub(super) fn avoided_nodes(status: &BarrierStatus, limit: usize) -> Vec<String> {
    let mut lines = Vec::from_iter(status.avoided_nodes.first().map(|_| "avoided nodes:".to_owned()));
    for node in status.avoided_nodes.iter().take(limit) {
        let (why, output) = node.message.split_once('\n').unwrap_or((&node.message, ""));
        let in_use = match (node.is_in_use, node.has_no_way_out) {
            (_, true) => "; a pod is still on it, with nowhere else to go",
            (true, _) => "; a pod is still on it",
            _ => "",
        };
        lines.push(format!("  {}   {}{in_use}", name(&node.name), printable(why, 300)));
        lines.extend(quote(output));
    }
    lines.extend(
        (status.avoided_nodes.len() > limit).then(|| "  and more: see kubectl barrier history".into()),
    );
    lines
}

fn details(round: &Round) -> Vec<String> {
    let mut lines =
        Vec::from_iter((!round.message.is_empty()).then(|| format!("  {}", printable(&round.message, 1000))));
    let is_known =
        matches!(&round.suspects[..], [only] if !only.is(LossCause::Silent)) && !round.has_more_suspects;
    lines.extend((round.suspects.len() > 1).then(|| "  It is not known which failed first.".into()));
    if let Some((hang, ended)) = round.hang.as_ref().zip(round.ended.as_ref()) {
        let seconds = ended.0.as_second().saturating_sub(hang.since.0.as_second());
        let nobody = if round.suspects.is_empty() { ", and no rank stood out" } else { "" };
        lines.push(format!(
            "  hung for {}{nobody}",
            duration(seconds.saturating_mul(1000)).replace(".0s", "s")
        ));
    }
    for lost in &round.suspects {
        lines.push(format!("  {}: {lost}", if is_known { "first" } else { "suspect" }));
        lines.extend(quote(&lost.termination_message));
    }
    lines.extend(round.has_more_suspects.then(|| "  and more suspects".into()));
    if !round.killed.is_empty() {
        let pods: Vec<_> = round.killed.iter().map(|pod| name(pod)).collect();
        let more = if round.has_more_killed { " and more" } else { "" };
        lines.push(format!("  ended by SIGKILL: processes of {}{more}", pods.join(", ")));
    }
    lines.extend(round.remedy.as_ref().map(|remedy| format!("  remedy: {remedy}")));
    lines.extend(round.spares.iter().map(|place| format!("  a spare gave {} to the gang", name(place))));
    lines
}

fn stacks(hang: &Hang) -> Vec<String> {
    let ranks = |count: u32| format!("{count:>6} {}", if count == 1 { "rank " } else { "ranks" });
    let mut lines = Vec::new();
    for group in &hang.stacks {
        lines.push(format!("{}   {}", ranks(group.count), printable(&group.frames, 1000)));
        for process in group.processes.iter().filter(|_| group.count as usize == group.processes.len()) {
            let rank = process.rank.map(|rank| format!("rank {rank}, ")).unwrap_or_default();
            lines.push(format!("{:17}{rank}pod {}, node {}", "", name(&process.pod), name(&process.node)));
        }
    }
    lines.extend(
        (hang.unlisted > 0)
            .then(|| format!("{}   elsewhere: each pod's log has its own", ranks(hang.unlisted))),
    );
    lines
}

fn quote(output: &str) -> impl Iterator<Item = String> {
    let skipped = output.lines().count().saturating_sub(SHOWN_LINES);
    output.lines().skip(skipped).map(|line| format!("    | {}", printable(line, 300)))
}
