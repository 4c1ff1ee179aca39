//! The seats of supervised members: their gang's policy, their reports, and the pods that are on their way out.

use std::{collections::BTreeSet, sync::Arc};

use barrier_core::{
    Time,
    gang::{Arrival, CommandState, Gang, MemberId, PodId, Policy, Report},
    text::printable,
};
use barrier_kube::{
    api::{
        barrier::RestartOrder,
        child::Child,
        names::upstream,
        pod::{Pod, uid},
        time::from_api,
    },
    workload::{Uid, layout::SliceId},
};
use kube::{ResourceExt, api::ObjectMeta};

use crate::{
    refusal::{OVER, Refusal},
    seats::{Joined, Seats, pod_id},
};

impl Seats {
    /// A member whose command may still run is heard even if its pod is over, as the next round waits for it.
    pub fn report(
        &mut self,
        pod: &Pod,
        container: &str,
        mut report: Report,
        now: Time,
    ) -> Result<Joined, Refusal> {
        let waits = report.state == CommandState::Waiting;
        if waits && !self.workload.pods().contains_key(uid(&pod.metadata)) {
            return Err(Refusal::not_now("this pod is gone, or has not been seen yet"));
        }
        let id = if waits { self.slice_of_member(pod)? } else { self.slice_by_labels(pod).ok_or(OVER)? };
        let member = self.member(id, pod, container)?;
        let name = self.layout.part(id).hold.containers().get(member.container);
        if let Some(((exit, name), job)) = report.exit.as_mut().zip(name).zip(self.template_of(id)) {
            exit.handling = job.template.spec.pod_failure_policy.handling(name, exit.code);
        }
        self.kills.extend(report.was_killed.then(|| (id.gang, report.round, pod.name_any())));
        match self.gangs[id.gang].report(member, report, now) {
            arrival if waits => self.seat(id, pod, member, arrival),
            _ => {
                self.connected
                    .extend(self.gangs[id.gang].holds_seat(id.slice, member.pod).then_some(member.pod));
                self.note_change();
                Ok(Joined {
                    gang: id.gang,
                    member,
                    missed_release: None,
                    progress: self.gangs[id.gang].progress(),
                })
            }
        }
    }

    /// What the record knows of a released pod that the watch does not show: enough to take its agent's reports.
    pub fn recall_pod(&self, pod_uid: &str) -> Option<Pod> {
        let mut in_place = self.gangs.iter().enumerate().filter(|(_, gang)| gang.restarts_in_place());
        let id = in_place.find_map(|(gang, it)| {
            Some(SliceId { gang, slice: it.slice_of_released(PodId::of(pod_uid))? })
        })?;
        let index = self.layout.gangs[id.gang].slices[id.slice].job_index;
        let labels = [
            (upstream::REPLICATED_JOB, self.layout.part(id).name.clone()),
            (upstream::JOB_INDEX, index.to_string()),
        ];
        let metadata = ObjectMeta {
            name: Some(format!("a deleted pod of {}", self.layout.slice_name(id))),
            uid: Some(pod_uid.into()),
            labels: Some(labels.map(|(key, value)| (key.into(), value)).into()),
            ..ObjectMeta::default()
        };
        Some(Pod { metadata, ..Pod::default() })
    }

    pub fn disconnect(&mut self, gang: usize, member: MemberId, now: Time) {
        self.gangs[gang].disconnect(member, now);
        self.note_change();
    }

    pub fn pass_on_restart(&mut self, order: Option<&RestartOrder>) {
        for (gang, layout) in self.gangs.iter_mut().zip(&self.layout.gangs) {
            gang.set_restart_order(order.filter(|order| order.gang == layout.name).map(|order| {
                let words = format!("an operator has ordered it: {}", printable(&order.note, 500));
                (order.round.try_into().unwrap_or_default(), words)
            }));
        }
    }

    pub(super) fn policy(&self, gang: usize) -> Policy {
        let (layout, success) = (&self.layout.gangs[gang], &self.jobset().spec.success_policy);
        let Some(settings) = self.settings_of(SliceId { gang, slice: 0 }) else { return Policy::default() };
        let is_one_enough = success.operator == "Any";
        let decides = |id: &SliceId| match &success.target_replicated_jobs[..] {
            [] => true,
            targets => targets.contains(&self.layout.part(*id).name),
        };
        let mut deciding_slices: BTreeSet<_> =
            self.layout.slices_of(gang).filter(decides).map(|id| id.slice).collect();
        if !is_one_enough && deciding_slices.len() == layout.slices.len() {
            deciding_slices.clear();
        }
        let holds = || layout.parts.iter().map(|part| &part.hold);
        Policy {
            in_place: holds().all(|hold| hold.restarts_in_place).then_some(settings.restart_limit),
            progress_timeout: settings.progress_timeout.filter(|_| holds().all(|hold| hold.is_supervised)),
            deciding_slices,
            is_one_enough,
            restart_graces: self
                .layout
                .slices_of(gang)
                .map(|id| self.settings_of(id)?.restart_grace)
                .collect(),
        }
    }

    /// Gives a restored gang the reports that `old` had, and returns what became of each.
    pub(super) fn carry_reports(&mut self, gang: usize, old: &Gang, now: Time) -> Vec<(MemberId, Arrival)> {
        let reports = old.reports();
        reports
            .map(|(member, report)| (member, self.gangs[gang].report(member, report.clone(), now)))
            .collect()
    }

    /// Its kubelet is believed to be stopping it until its containers have ended, its grace period has, or its node fails.
    pub(super) fn follow_termination(&mut self, pod: &Pod, exists: bool, now: Time) {
        let Some(id) = self.slice_by_labels(pod).filter(|id| self.layout.part(*id).hold.is_supervised) else {
            return;
        };
        let grace_ends = pod.metadata.deletion_timestamp.as_ref().map(from_api);
        let may_run =
            |name: &String| pod.container_status(name).is_none_or(|it| it.state.terminated.is_none());
        let has_ended = pod.has_finished() || !self.layout.part(id).hold.containers().iter().any(may_run);
        if has_ended {
            self.gangs[id.gang].note_ended(pod_id(pod));
        }
        let is_terminating = exists
            && !has_ended
            && grace_ends.map_or(pod.is_detached(), |end| now < end)
            && pod.spec.node_name.as_ref().is_some_and(|node| !self.node_troubles.contains_key(node));
        self.gangs[id.gang].set_terminating(id.slice, pod_id(pod), is_terminating);
        if let Some(key) = grace_ends.map(|end| (end, Uid::from(uid(&pod.metadata)))) {
            if is_terminating {
                self.grace_ends.insert(key)
            } else {
                self.grace_ends.remove(&key)
            };
        }
    }

    pub(super) fn follow_terminations(&mut self, now: Time) {
        let is_supervised =
            self.layout.gangs.iter().flat_map(|gang| &gang.parts).any(|part| part.hold.is_supervised);
        let pods = self.workload.pods().values().take_while(|_| is_supervised);
        let leaving: Vec<Arc<Pod>> = pods.filter(|pod| pod.is_over() || pod.is_detached()).cloned().collect();
        leaving.iter().for_each(|pod| self.follow_termination(pod, true, now));
    }

    pub fn end_grace_periods(&mut self, now: Time) {
        while self.next_grace_end().is_some_and(|end| end <= now) {
            let pod =
                self.grace_ends.pop_first().and_then(|(_, uid)| self.workload.pods().get(&uid).cloned());
            pod.into_iter().for_each(|pod| self.follow_termination(&pod, true, now));
        }
    }

    pub fn next_grace_end(&self) -> Option<Time> {
        self.grace_ends.first().map(|&(end, _)| end)
    }

    /// Of any attempt.
    pub(super) fn slice_by_labels(&self, pod: &Pod) -> Option<SliceId> {
        pod.position().and_then(|(name, index)| self.layout.find(name, index))
    }
}
