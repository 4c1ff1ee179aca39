//! Fails an attempt by failing a Job. The agents just wait for SIGTERM, as failure policies often
//! read their exit codes as the user's errors.

use std::{
    collections::{BTreeMap, VecDeque},
    sync::Arc,
    time::Duration,
};

use barrier_core::Time;
use barrier_kube::{
    api::{job::Job, pod::uid},
    request::{JobChange, JobSetEvent, Reply, Request},
    retry::{Backoff, FailureKind},
    workload::layout::SliceId,
};

use crate::{effect::Effect, rounds::event_reason, seats::Seats};

/// A Job counts as failed only once its pods are gone, which on a dead node is never. Each time
/// that this passes with none failed, one more is, of those whose pods are known to be alive.
const NEXT_JOB_AFTER: Duration = Duration::from_secs(60);

#[derive(Default)]
pub struct AttemptFailer {
    /// By gang, for as long as its failure stands.
    failing: BTreeMap<usize, Failing>,
}

struct Failing {
    round: u64,
    /// It stays due until there is a Job to fail.
    next_job_at: Time,
    /// By slice. Each is retried by itself.
    jobs: BTreeMap<usize, Target>,
}

struct Target {
    job: Arc<Job>,
    call: Call,
    backoff: Backoff,
    /// Why it was last refused.
    trouble: Option<String>,
}

#[derive(PartialEq)]
enum Call {
    Due,
    InFlight,
    Done,
}

impl AttemptFailer {
    pub fn advance(&mut self, seats: &Seats, now: Time, effects: &mut VecDeque<Effect>) {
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
                effects.push_back(Effect::Event(JobSetEvent::warning(
                    seats.jobset(),
                    reason,
                    occasion,
                    failure.message.clone(),
                )));
                let jobs =
                    job(failure.slice).map(|job| (failure.slice, Target::new(job))).into_iter().collect();
                Failing { round, next_job_at: now + NEXT_JOB_AFTER, jobs }
            });

            let has_worked =
                || failing.jobs.keys().any(|&slice| job(slice).is_some_and(|job| job.has_finished_failing()));
            if now >= failing.next_job_at && !has_worked() {
                let mut others = gang.live_slices().filter(|slice| !failing.jobs.contains_key(slice));
                if let Some((slice, job)) = others.find_map(|slice| Some((slice, job(slice)?))) {
                    failing.jobs.insert(slice, Target::new(job));
                    failing.next_job_at = now + NEXT_JOB_AFTER;
                }
            }

            for (&slice, target) in &mut failing.jobs {
                match job(slice).filter(|job| job.metadata.uid == target.job.metadata.uid) {
                    None => (target.call, target.trouble) = (Call::Done, None),
                    Some(job) if target.call == Call::Due && now >= target.backoff.until => {
                        target.call = Call::InFlight;
                        effects.push_back(Effect::Call(Request::ChangeJob(job.clone(), JobChange::Fail)));
                    }
                    Some(_) => {}
                }
            }
        }
    }

    pub fn take_reply(&mut self, reply: Reply, seats: &Seats, now: Time, effects: &mut VecDeque<Effect>) {
        let mut targets = self.failing.values_mut().flat_map(|failing| failing.jobs.values_mut());
        let Some(target) = targets.find(|target| target.job.metadata.uid == reply.request.object().uid)
        else {
            return;
        };
        let Some(failure) = reply.result.err().filter(|failure| failure.kind != FailureKind::NotFound) else {
            (target.call, target.trouble) = (Call::Done, None);
            return;
        };
        target.call = Call::Due;
        target.backoff.fail(now);
        // A patch for a Job that has just been replaced is refused too, until the watch shows that.
        if failure.kind == FailureKind::Refused && target.backoff.failures > 2 {
            let trouble = reply.request.explain(&failure);
            if target.trouble.replace(trouble.clone()).is_none() {
                let occasion = uid(&target.job.metadata).chars().take(8).collect();
                effects.push_back(Effect::Event(JobSetEvent::warning(
                    seats.jobset(),
                    "WriteRefused",
                    occasion,
                    trouble,
                )));
            }
        }
    }

    pub fn deadline(&self, now: Time) -> Option<Time> {
        let retries =
            self.targets().filter(|target| target.call == Call::Due).map(|target| target.backoff.until);
        retries.chain(self.failing.values().map(|failing| failing.next_job_at).filter(|&due| due > now)).min()
    }

    pub fn trouble(&self) -> Option<String> {
        self.targets().find_map(|target| target.trouble.clone())
    }

    fn targets(&self) -> impl Iterator<Item = &Target> {
        self.failing.values().flat_map(|failing| failing.jobs.values())
    }
}

impl Target {
    fn new(job: &Arc<Job>) -> Self {
        Self { job: job.clone(), call: Call::Due, backoff: Backoff::default(), trouble: None }
    }
}
