//! Fails an attempt by failing a Job. The agents just wait for SIGTERM, as failure policies often
//! read their exit codes as the user's errors.

use std::{collections::BTreeMap, time::Duration};

use barrier_core::{Time, gang::JobId};
use barrier_kube::{
    api::remedy::RemedyStep,
    call::{ApiCall, JobChange, JobSetEvent},
    workload::layout::SliceId,
};

use super::{calls::Calls, history::History, in_step, step::Step};
use crate::{effect::Effect, rounds::event_reason};

/// A Job counts as failed only once its pods are gone, which on a dead node is never. So each time
/// that this passes with no Job counted as failed, one more is failed, among those whose pods are known to be alive.
const NEXT_JOB_AFTER: Duration = Duration::from_secs(60);

#[derive(Default)]
pub struct AttemptFailer {
    /// By gang, for as long as its failure stands.
    failing: BTreeMap<usize, Failing>,
    pub calls: Calls,
}

struct Failing {
    round: u64,
    /// When one more Job is to be failed. It stays due until there is such a Job.
    next_job_at: Time,
    /// The Jobs to fail, by slice.
    jobs: BTreeMap<usize, JobId>,
    /// Until then, the gang's Jobs are made again instead.
    remakes_until: Option<Time>,
}

impl AttemptFailer {
    pub fn advance(&mut self, history: &mut History, step: &mut Step) {
        let (seats, now, mut wanted, mut remedies) = (&*step.seats, step.now, Vec::new(), Vec::new());
        for (number, gang) in seats.gangs.iter().enumerate() {
            let job = |slice| seats.job(SliceId { gang: number, slice });
            let failure = gang.failure().filter(|_| seats.jobset().ending().is_none());
            let round = gang.next_round() - 1;
            if failure.is_none() || self.failing.get(&number).is_some_and(|failing| failing.round != round) {
                self.failing.remove(&number);
            }
            let Some(failure) = failure else { continue };
            let failing = self.failing.entry(number).or_insert_with(|| {
                let (reason, occasion) = (event_reason(failure.reason), format!("{number}-{round}"));
                let event = JobSetEvent::warning(seats.jobset(), reason, occasion, failure.message.clone());
                step.effects.push_back(Effect::Event(event));
                let jobs = job(failure.slice).map(|job| (failure.slice, job.id())).into_iter().collect();
                let name = &seats.layout.gangs[number].name;
                let entry = history
                    .rounds()
                    .iter()
                    .rfind(|it| it.gang == *name)
                    .map(|it| (it.round, it.remedy.clone()));
                // An earlier leader may have decided already.
                let (entry, known) = entry.unwrap_or_default();
                let remedy = known.filter(|_| seats.restarts_by_new_pods(number)).or_else(|| {
                    in_step::remedy(number, failure, history, seats)
                        .inspect(|it| remedies.push((name.clone(), entry, it.clone())))
                });
                let remakes_until =
                    remedy.filter(|it| it.is(RemedyStep::NewPods)).map(|_| now + NEXT_JOB_AFTER);
                Failing { round, next_job_at: now + NEXT_JOB_AFTER, jobs, remakes_until }
            });
            let remakes = failing.remakes_until.is_some_and(|until| now < until);
            if let Some(jobs) = remakes.then(|| in_step::jobs_to_delete(number, failure, seats)).flatten() {
                wanted.extend(jobs.into_iter().map(|job| ApiCall::ChangeJob(job.clone(), JobChange::Delete)));
                continue;
            }

            let has_worked =
                || failing.jobs.keys().any(|&slice| job(slice).is_some_and(|job| job.has_finished_failing()));
            if now >= failing.next_job_at && !has_worked() {
                let mut others = gang.live_slices().filter(|slice| !failing.jobs.contains_key(slice));
                if let Some((slice, job)) = others.find_map(|slice| Some((slice, job(slice)?))) {
                    failing.jobs.insert(slice, job.id());
                    failing.next_job_at = now + NEXT_JOB_AFTER;
                }
            }
            let current =
                failing.jobs.iter().filter_map(|(&slice, id)| job(slice).filter(|job| job.id() == *id));
            wanted.extend(current.map(|job| ApiCall::ChangeJob(job.clone(), JobChange::Fail)));
        }
        remedies
            .into_iter()
            .for_each(|(gang, round, remedy)| step.record_remedy(history, &gang, round, remedy));
        self.calls.make(wanted, step);
    }

    pub fn deadline(&self, now: Time) -> Option<Time> {
        self.failing
            .values()
            .map(|failing| failing.next_job_at)
            .chain(self.calls.deadline())
            .filter(|&due| due > now)
            .min()
    }
}
