//! Keeps the JobSet's time account. The status is its only store, so a new leader carries it on.
//!
//! A gang's own state shows at once. What its pods wait for, and how many accelerators they have, comes with each status.

use std::{collections::HashMap, time::Duration};

use barrier_core::{
    Time,
    gang::{self, Rejoin},
    time::Brief,
};
use barrier_kube::{
    api::{
        account::{Account, ByState, START, State, Total, is_interruption},
        barrier::{BarrierStatus, GangStatus, Phase},
        cause::Cause,
        history::{COMPLETED, LossCause, OUT_OF_STEP, Round},
        names::upstream,
        pod::{controller_uid, uid},
        time::{from_api, to_api_micro},
    },
    workload::{Workload, layout::SliceId},
};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use kube::ResourceExt;

use crate::seats::Seats;

/// A JobSet is in the first of these that one of its gangs is in.
const PRECEDENCE: [State; 7] = [
    State::Stopping,
    State::Queued,
    State::WaitingForNodes,
    State::Pulling,
    State::Held,
    State::Starting,
    State::Running,
];

#[derive(Default)]
pub struct Accountant {
    pub account: Option<Account>,
    /// `None` until this leader has made a status that it can trust.
    sample: Option<Sample>,
    /// How many of the history's new entries have a place in the account.
    rounds_seen: usize,
}

/// What takes a look at every pod.
#[derive(Clone, Default)]
pub struct Sample {
    /// For each gang that is due and not done: what its slowest pod waits for, or that it runs.
    pub waits: Vec<Option<State>>,
    /// Of its pods that have nodes, and of those of them that are held.
    pub accelerators: i64,
    pub held_accelerators: i64,
    pub spare_accelerators: i64,
    /// A pod is terminating, or is of an earlier attempt.
    has_leaving_pods: bool,
}

impl Sample {
    pub fn of(workload: &Workload) -> Self {
        let on_nodes =
            workload.pods().values().filter(|pod| pod.spec.node_name.is_some() && !pod.has_finished());
        // A Job's pods are alike, and adding up the requests of each would be half of a status's cost.
        let mut by_job = HashMap::new();
        let accelerators = on_nodes.map(|pod| {
            let job = controller_uid(&pod.metadata).unwrap_or(uid(&pod.metadata));
            *by_job.entry(job).or_insert_with(|| i64::from(pod.spec.accelerators()))
        });
        Self {
            accelerators: accelerators.sum(),
            has_leaving_pods: workload.leaving_pods().next().is_some(),
            ..Self::default()
        }
    }

    pub fn wait_of(&self, gang: &GangStatus) -> State {
        let state = |cause| match cause {
            Cause::StuckTerminating | Cause::JobFailed | Cause::Stopping => State::Stopping,
            Cause::JobNotCreated | Cause::PodNotCreated | Cause::Crashing if self.has_leaving_pods => {
                State::Stopping
            }
            Cause::NoDomain => State::WaitingForNodes,
            _ if cause == Cause::Queued || gang.phase == Phase::Queued => State::Queued,
            _ if cause <= Cause::NodeNotReady => State::WaitingForNodes,
            _ => State::Pulling,
        };
        let states = Vec::from_iter(gang.missing.iter().filter_map(|it| Cause::named(&it.cause)).map(state));
        let otherwise = match gang.phase {
            Phase::Queued | Phase::Suspended => State::Queued,
            Phase::Released if gang.lost.is_empty() => State::Running,
            Phase::Waiting => State::Held,
            _ => State::Stopping,
        };
        first_of(&states).unwrap_or(otherwise)
    }
}

impl Accountant {
    pub fn take_sample(&mut self, sample: Sample, is_settled: bool) {
        // Until then, pods that are held may only be looking for this leader.
        let was_held = |account: &Account| {
            account.accelerators.contains_key(&State::Held.name()) || account.state == State::Held.name()
        };
        let is_whole = sample.waits.iter().flatten().all(|state| *state == State::Running);
        if is_settled || is_whole || self.sample.is_some() || !self.account.as_ref().is_some_and(was_held) {
            self.sample = Some(sample);
        }
    }

    /// `added` counts the entries that this leader has added to `history`. Returns whether the account has changed.
    pub fn advance(
        &mut self,
        seats: &Seats,
        (history, added): (&[Round], usize),
        shown: Option<&BarrierStatus>,
        now: Time,
    ) -> bool {
        let jobset = seats.jobset();
        let account = self.account.get_or_insert_with(|| open(seats, shown, now));
        // The condition's time is in whole seconds. It matters if the JobSet has ended while no leader ran.
        let ended = jobset.ending().and_then(|ending| ending.since.as_ref());
        let now = to_api_micro(ended.map_or(now, |at| now.min(from_api(at) + Duration::from_secs(1))));

        let known = history.len().saturating_sub(added - std::mem::replace(&mut self.rounds_seen, added));
        // A gang that restarts in step fails a round of its own to do so, for the loss that ended the round before.
        let counts = |round: &&Round| round.released.is_some() || round.outcome != OUT_OF_STEP;
        let (known, history) =
            (history[..known].iter().filter(counts).count(), &Vec::from_iter(history.iter().filter(counts)));
        if account.state.is_empty() {
            return copy_outcomes(account, history);
        }
        let gang_name =
            |round: &Round| if seats.gangs.len() > 1 { round.gang.clone() } else { String::new() };
        let mut has_changed = false;
        for end in known..=history.len() {
            has_changed |= copy_outcomes(account, &history[..end]) | explain(account, &history[..end], &now);
            // The last leader's account may have been ahead of its history.
            let is_listed = |next: &Round| {
                account.rounds.last().is_some_and(|last| last.is(next) && last.outcome.is_empty())
            };
            if let Some(next) = history.get(end).filter(|next| !is_listed(next)) {
                account.count(&now);
                account.begin_round(gang_name(next), next.round);
                has_changed = true;
            }
        }

        let state = state_now(seats, history, self.sample.as_ref(), account);
        let name = if jobset.ending().is_some() { String::new() } else { state.name() };
        let accelerators = accelerators(&name, self.sample.as_ref(), account);
        if (&name, &accelerators) != (&account.state, &account.accelerators) {
            account.count(&now);
            if state == State::Running && name != account.state {
                account.cause = START.into();
            }
            (account.state, account.accelerators, has_changed) = (name, accelerators, true);
        }
        has_changed
    }

    pub fn at(&self, now: Time) -> Option<Account> {
        let mut account = self.account.clone()?;
        account.count(&to_api_micro(now));
        Some(account)
    }

    /// In one line, for the Event that outlasts the JobSet.
    pub fn summary(&self, now: Time) -> Option<String> {
        let account = self.at(now)?;
        let totals = account.all_totals();
        let time = |total: &Total| Brief(Duration::from_millis(total.milliseconds.max(0) as u64));
        let states = Total::by_state(&totals).map(|(state, sum)| match state {
            State::Spare => format!("spares {:.2} accelerator-hours", sum.accelerator_hours()),
            _ => format!("{} {}", state.words(), time(&sum)),
        });
        let causes = account.losses().into_iter().map(|(sum, count)| {
            let count = if count > 0 { format!(" ({count}x)") } else { String::new() };
            format!("{}{count} {}", sum.cause, time(&sum))
        });
        let (all, lost) = (Total::sum(&totals), Total::sum(totals.iter().filter(|it| !it.cause.is_empty())));
        Some(format!(
            "in {} it had {:.2} accelerator-hours, and lost {:.2} of them. By state: {}. Lost, by cause: {}",
            time(&all),
            all.accelerator_hours(),
            lost.accelerator_hours(),
            Vec::from_iter(states).join("; "),
            Vec::from_iter(causes).join("; "),
        ))
    }
}

fn open(seats: &Seats, shown: Option<&BarrierStatus>, now: Time) -> Account {
    let created = seats.jobset().metadata.creation_timestamp.as_ref().map_or(now, from_api);
    let has_past = shown.is_some()
        || seats.jobset().ending().is_some()
        || seats.gangs.iter().any(|gang| gang.next_round() > 1);
    let state = if has_past { State::Unrecorded } else { State::Queued };
    shown
        .and_then(|status| status.account.clone())
        .unwrap_or_else(|| Account::new(to_api_micro(created), state))
}

/// The history may learn better ones later. Returns whether it has.
fn copy_outcomes(account: &mut Account, history: &[&Round]) -> bool {
    let pairs = account.rounds.iter_mut().rev().zip(history.iter().rev());
    let stale =
        pairs.take_while(|(own, round)| own.is(round)).filter(|(own, round)| own.outcome != round.cause());
    stale.map(|(own, round)| own.outcome = round.cause().into()).count() > 0
}

/// Finds why time is being lost. Returns whether that is news.
fn explain(account: &mut Account, history: &[&Round], now: &MicroTime) -> bool {
    let mut has_changed = false;
    let Some(last) = account.rounds.last() else { return has_changed };
    let length = last.milliseconds.values().copied().fold(0, i64::saturating_add);
    let began = account.counted_at.0.as_millisecond().saturating_sub(length);
    let own = history.last().filter(|round| last.is(round));
    let is_since =
        |round: &&&Round| round.ended.as_ref().is_some_and(|ended| ended.0.as_millisecond() > began);
    let ended = own.into_iter().chain(history.iter().rev().filter(is_since));
    // The other gangs of a JobSet that restarts have nothing to show for it.
    let has_no_evidence = |round: &&&Round| round.suspects.is_empty() && round.hang.is_none();
    let cause = ended.filter(|round| is_interruption(round.cause())).min_by_key(has_no_evidence);
    let Some(round) = cause else { return has_changed };
    if account.cause != round.cause() {
        (account.cause, has_changed) = (round.cause().into(), true);
    }
    // A hang and a dead node are found some time after they began.
    let dead_node = round.suspects.first().filter(|lost| lost.is(LossCause::NodeNotReady));
    if let Some(since) = round.hang.as_ref().map(|hang| &hang.since).or(dead_node.map(|lost| &lost.at)) {
        if [State::Starting, State::Running].iter().any(|state| state.name() == account.state) {
            account.count(now);
        }
        let before = account.rounds.last().cloned();
        account.count_as_hung(since.0.as_millisecond().saturating_sub(began).max(0));
        has_changed |= account.rounds.last() != before.as_ref();
    }
    has_changed
}

fn state_now(seats: &Seats, history: &[&Round], sample: Option<&Sample>, account: &Account) -> State {
    let (jobset, before) = (seats.jobset(), State::named(&account.state).unwrap_or(State::Unrecorded));
    if jobset.spec.suspend {
        // That is how Kueue queues.
        return if jobset.labels().contains_key(upstream::KUEUE_QUEUE) {
            State::Queued
        } else {
            State::Suspended
        };
    }
    // To a new leader a gang seems to be starting until a rank that shows progress has reported.
    let has_run = sample.is_none() && before == State::Running
        || account.rounds.last().is_some_and(|round| round.milliseconds.contains_key(&State::Running.name()));
    let of_gang = |(number, gang): (usize, &gang::Gang)| {
        let (name, progress) = (&seats.layout.gangs[number].name, gang.progress());
        let latest = history.iter().rfind(|round| round.gang == *name).filter(|round| round.ended.is_some());
        let sampled = sample.map_or(Some(before), |sample| sample.waits.get(number).copied().flatten());
        let first = SliceId { gang: number, slice: 0 };
        let works_apart = seats.template_of(first).is_some_and(|job| job.job().has_waves())
            || seats
                .settings_of(first)
                .is_some_and(|it| it.rejoin() == Rejoin::Free && !it.restarts_in_place);
        let is_starting =
            if gang.reports().next().is_none() { before == State::Starting } else { gang.is_starting() };
        match progress.phase {
            _ if works_apart && gang.has_running_members() => Some(State::Running),
            gang::Phase::Released if works_apart => sampled.map(|_| State::WaitingForNodes),
            gang::Phase::Released if latest.is_none() && is_starting && !has_run => Some(State::Starting),
            gang::Phase::Released if latest.is_none() => Some(State::Running),
            gang::Phase::Released if latest.is_some_and(|round| round.outcome == COMPLETED) => None,
            _ if gang.is_stopping() => Some(State::Stopping),
            gang::Phase::Waiting if progress.arrived > 0 && progress.arrived >= progress.expected => {
                Some(State::Held)
            }
            // The sample may be older than the round's end.
            _ if latest.is_some_and(|round| is_interruption(&round.outcome)) => {
                sampled.map(|state| state.max(State::Stopping))
            }
            _ => sampled,
        }
    };
    let states = Vec::from_iter(seats.gangs.iter().enumerate().filter_map(of_gang));
    first_of(&states).unwrap_or(if seats.gangs.is_empty() { State::Running } else { before })
}

/// Those of pods that are held count as held, whatever their peers wait for.
fn accelerators(state: &str, sample: Option<&Sample>, account: &Account) -> ByState {
    let stored_spares = account.accelerators.get(&State::Spare.name()).copied().unwrap_or_default();
    let stored =
        || account.accelerators.values().copied().fold(0, i64::saturating_add).saturating_sub(stored_spares);
    let spares = if state.is_empty() { 0 } else { sample.map_or(stored_spares, |it| it.spare_accelerators) };
    let (all, held) = match sample {
        _ if state.is_empty() => (0, 0),
        None if state == account.state => return account.accelerators.clone(),
        None => (stored(), 0),
        Some(sample) if State::named(state) < Some(State::Queued) => (sample.accelerators, 0),
        Some(sample) => (sample.accelerators, sample.held_accelerators.min(sample.accelerators)),
    };
    let mut counts = ByState::from([(State::Held.name(), held), (State::Spare.name(), spares)]);
    *counts.entry(state.into()).or_default() += all - held;
    counts.retain(|_, count| *count > 0);
    counts
}

fn first_of(states: &[State]) -> Option<State> {
    PRECEDENCE.into_iter().find(|state| states.contains(state))
}
