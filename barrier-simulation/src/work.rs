//! Promise 11, judged by what commands really did and what their agents were really sent.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use barrier_core::Time;

use crate::{
    cluster::Cluster,
    commands::{Command, End},
    model::Broken,
    table::Id,
};

/// The documented time for what a command leaves behind when it ends by itself.
const LEFTOVER_GRACE: Duration = Duration::from_secs(5);

#[derive(Default)]
pub struct WorkLog {
    pub broken: Option<Broken>,
    /// By JobSet: the last round that a leader has released.
    released: BTreeMap<Id, u64>,
    /// By JobSet, attempt and round: the pods whose commands have succeeded, and still can show it.
    succeeded: BTreeMap<(Id, i32, u64), BTreeSet<Id>>,
    /// JobSets in which a command or a container has failed or hung.
    failed: BTreeSet<Id>,
    /// JobSets for which a second run of finished work is not judged: see docs/testing.md.
    pub excused: BTreeSet<Id>,
    /// Promise 11 makes an exception for these, whose successes go with them.
    pub evicted_jobs: BTreeSet<Id>,
    /// How often each rare case has come up.
    pub seen: BTreeMap<&'static str, usize>,
}

impl WorkLog {
    pub fn count(&mut self, case: &'static str) {
        *self.seen.entry(case).or_default() += 1;
    }

    pub fn note_release(&mut self, jobset: Id, round: u64) {
        let last = self.released.entry(jobset).or_default();
        *last = round.max(*last);
    }

    pub fn note_failure(&mut self, jobset: Id) {
        self.failed.insert(jobset);
    }

    pub fn note_end(&mut self, cluster: &Cluster, pod: Id, command: &Command) {
        let of = cluster.pod_origins[pod].of;
        if command.has_succeeded() {
            self.succeeded.entry((of.jobset, of.attempt, command.told.round)).or_default().insert(pod);
        } else if let Some((_, End::Crashed(_))) = command.end {
            self.note_failure(of.jobset);
        }
    }

    /// Its container has ended, and its Job has not counted a success.
    pub fn forget_success(&mut self, pod: Id) {
        self.succeeded.values_mut().for_each(|pods| _ = pods.remove(&pod));
    }

    pub fn check_start(&mut self, cluster: &Cluster, pod: Id) {
        let of = cluster.pod_origins[pod].of;
        let seats = (0..cluster.specs[of.jobset].parts.len())
            .map(|part| cluster.specs[of.jobset].seats(part) as usize)
            .sum();
        let mut rounds = self.succeeded.range((of.jobset, of.attempt, 0)..(of.jobset, of.attempt + 1, 0));
        let counts = |pod: &&Id| !self.evicted_jobs.contains(&cluster.pod_origins[**pod].job);
        let is_done = rounds.any(|(_, pods)| pods.iter().filter(counts).count() >= seats);
        if is_done && cluster.specs[of.jobset].restart_limit.is_some() && !self.excused.contains(&of.jobset) {
            self.fail(format!("pod {pod} runs again, though all commands have succeeded"));
        }
    }

    /// `was_sent` is true if somebody sent the agent a SIGTERM that this one may be.
    pub fn check_sigterm(&mut self, cluster: &Cluster, pod: Id, command: &Command, was_sent: bool) {
        // The first may have been passed on a step late.
        let is_recent =
            |last: Time| cluster.now + Duration::from_secs(1) < last + cluster.termination_grace();
        if !was_sent && command.last_sigterm.is_some_and(is_recent) {
            self.fail(format!("the command of pod {pod} gets a second SIGTERM while it saves"));
        }
    }

    pub fn check_kill(&mut self, cluster: &Cluster, pod: Id, command: &Command) {
        let jobset = cluster.pod_origins[pod].of.jobset;
        let after_failure = cluster.specs[jobset].restart_grace.filter(|_| self.failed.contains(&jobset));
        let grace = after_failure.map_or(Duration::MAX, Duration::from_secs).min(cluster.termination_grace());
        let is_due = |since: Option<Time>, grace| since.is_some_and(|since| since + grace <= cluster.now);
        let own_end = command.end.filter(|(_, end)| !matches!(end, End::CutShort(_))).map(|(at, _)| at);
        let is_stale = self.released.get(&jobset).is_some_and(|&last| last > command.told.round);
        if !is_stale && !is_due(command.asked_at, grace) && !is_due(own_end, LEFTOVER_GRACE) {
            self.fail(format!("the command of pod {pod} gets SIGKILL before its deadline: {command:?}"));
        }
    }

    /// `command` is `None` if the agent has run none.
    pub fn check_exit(&mut self, pod: Id, command: Option<&Command>, code: u8) {
        match command {
            Some(command) if code == 0 && !matches!(command.end, Some((_, End::Finished))) => {
                self.fail(format!("pod {pod} exits with 0, though its work was cut short: {command:?}"))
            }
            Some(command) if code != 0 && command.has_succeeded() && !command.was_ordered => {
                self.fail(format!("pod {pod} exits with {code}, though its command has succeeded"))
            }
            _ => {}
        }
    }

    /// `finished` has the Jobs and indexes of all commands that have ever done their work.
    pub fn check_completion(&mut self, cluster: &Cluster, jobset: Id, finished: &BTreeSet<(Id, u32)>) {
        let own = |&&(job, _): &&(Id, u32)| cluster.job_origins[job].jobset == jobset;
        let seats = |set: &BTreeSet<(Id, u32)>| {
            BTreeSet::from_iter(
                set.iter().filter(own).map(|&(job, index)| (cluster.job_origins[job].slice, index)),
            )
        };
        if !seats(&cluster.completed).is_subset(&seats(finished)) && !self.excused.contains(&jobset) {
            self.fail(format!("JobSet {jobset} is complete, though a seat's work was never finished"));
        }
    }

    fn fail(&mut self, how: String) {
        self.broken.get_or_insert(format!("promise 11: {how}"));
    }
}
