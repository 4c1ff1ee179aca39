//! The summary of one Barrier.

use std::time::Duration;

use barrier_core::{text::printable, time::Brief};
use barrier_kube::api::barrier::{Barrier, BarrierStatus, GangStatus, Phase};
use kube::ResourceExt;

use super::{Look, Screen, history, name, width_of};

const LISTED_DOMAINS: usize = 16;
const LISTED_NODES: usize = 4;

pub fn summary(barrier: &Barrier, with_namespace: bool, screen: &Screen) -> String {
    let namespace = barrier.namespace().filter(|_| with_namespace).map(|namespace| namespace + "/");
    let subject = name(&(namespace.unwrap_or_default() + &barrier.name_any()));
    let Some(status) = &barrier.status else { return format!("{subject}: not reported yet\n") };
    let mut lines = Vec::new();
    if status.gangs.is_empty() {
        lines.push(format!("{subject}: {}", printable(&status.message, 400)));
    }
    for gang in &status.gangs {
        lines.push(headline(&subject, status, gang, screen));
        lines.extend(lost(gang).map(|lost| format!("  {}", screen.paint(Look::Fault, &lost))));
        let missing = missing(gang);
        lines.extend(
            missing
                .iter()
                .map(|(look, whose, what, why)| format!("  {whose}   {}{why}", screen.paint(*look, what))),
        );
    }
    lines.extend(status.spares.as_ref().map(|it| format!("  spares: {} of {} ready", it.ready, it.wanted)));
    lines.extend(history::avoided_nodes(status, LISTED_NODES).into_iter().map(|line| format!("  {line}")));
    if !status.domains.is_empty() {
        let owners: Vec<_> =
            status.domains.iter().take(LISTED_DOMAINS).map(|domain| name(&domain.owner)).collect();
        let width = width_of(&owners);
        lines.push("  domains:".into());
        lines.extend(owners.iter().zip(&status.domains).map(|(owner, domain)| {
            format!("    {owner:width$}   {}={}", name(&domain.key), name(&domain.value))
        }));
        lines.extend((status.domains.len() > LISTED_DOMAINS).then(|| "    and more: see -o yaml".into()));
    }
    lines.join("\n") + "\n"
}

/// Like `train: waiting 4m12s: 24 of 32 pods arrived`.
pub(super) fn headline(subject: &str, status: &BarrierStatus, gang: &GangStatus, screen: &Screen) -> String {
    let began = gang.timeline.as_ref().map(|timeline| timeline.began.0);
    let since = gang.waiting_since.as_ref().map(|since| since.0).or(began);
    let waited =
        since.map(|since| Duration::try_from(screen.now.0.duration_since(since)).unwrap_or_default());
    let waited =
        waited.map(|waited| format!(" {}", Brief(waited.max(Duration::from_secs(1))))).unwrap_or_default();
    let (arrived, expected) = (gang.arrived, gang.expected);
    let state = match gang.phase {
        Phase::Waiting => format!("waiting{waited}: {arrived} of {expected} pods arrived"),
        Phase::Queued => {
            let place = status.admission.as_ref().and_then(|admission| admission.position);
            let place = place.map(|place| format!(", number {place} in line")).unwrap_or_default();
            format!("queued{waited}{place}: {arrived} of {expected} pods arrived")
        }
        Phase::Released if !gang.lost.is_empty() => {
            format!(
                "released in round {}, and not healthy: {arrived} of {expected} pods are left",
                gang.round
            )
        }
        Phase::Released if arrived < expected => {
            format!("released in round {} by an operator, with {arrived} of {expected} pods", gang.round)
        }
        Phase::Released => format!("released in round {}", gang.round),
        Phase::Failed => format!(
            "failed: {}",
            printable(if gang.message.is_empty() { &status.message } else { &gang.message }, 1000)
        ),
        Phase::Suspended => "suspended".into(),
        Phase::Finished => "finished".into(),
    };
    let which = if status.gangs.len() > 1 { format!(", gang {}", name(&gang.name)) } else { String::new() };
    format!("{subject}{which}: {state}")
}

/// `None` if it has lost no pod, or its headline says so already.
pub(super) fn lost(gang: &GangStatus) -> Option<String> {
    let is_said =
        gang.phase == Phase::Failed && (gang.message.is_empty() || gang.message.contains(&gang.lost));
    (!gang.lost.is_empty() && !is_said).then(|| format!("lost: {}", printable(&gang.lost, 1500)))
}

/// For each cause: its look, its slices padded alike, how many are in what state, and the rest of the line.
pub(super) fn missing(gang: &GangStatus) -> Vec<(Look, String, String, String)> {
    let whose: Vec<_> = gang.missing.iter().map(|missing| printable(&missing.whose(), 250)).collect();
    let width = width_of(&whose);
    let rows = gang.missing.iter().zip(&whose).map(|(missing, whose)| {
        let look = Look::of(&missing.cause);
        let mut why = if missing.message.is_empty() {
            String::new()
        } else {
            format!(": {}", printable(&missing.message, 400))
        };
        if look == Look::Fault && !missing.pod.is_empty() {
            why += &format!(" (pod {})", name(&missing.pod));
        }
        (look, format!("{whose:width$}"), name(&missing.what()), why)
    });
    rows.collect()
}
