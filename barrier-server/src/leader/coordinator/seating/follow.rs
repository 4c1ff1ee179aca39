//! Keeps a JobSet's gangs in step with its Jobs and pods.

use std::{collections::HashMap, sync::Arc};

use barrier_core::{
    gang::{Override, PodId},
    text::printable,
};
use barrier_k8s::{
    api::{
        barrier::Action,
        child::Child,
        job::Job,
        pod::{Pod, controller_uid},
    },
    workload::{layout::SliceId, seats::slice_spec, settings::Settings},
};
use kube::ResourceExt;

use super::{Seating, no_longer_needed};
use crate::kube::cache::{ChangeSet, Uid};

impl Seating {
    pub fn apply(&mut self, changes: ChangeSet) {
        if let Some(jobset) = changes.jobset.filter(|jobset| !Arc::ptr_eq(jobset, &self.jobset)) {
            let old = std::mem::replace(&mut self.jobset, jobset);
            if (&old.spec, &old.status, old.annotations())
                != (&self.jobset.spec, &self.jobset.status, self.jobset.annotations())
            {
                self.read_jobset();
            }
        }
        let order = changes.barrier.and_then(|barrier| barrier.spec.order.clone());
        if order != self.order {
            self.order = order;
            self.read_order();
        }
        // The last report shows how things stood at the end, not the clearing up after it.
        if self.jobset.ending().is_some() && !self.jobs.is_empty() {
            return;
        }
        for (uid, pod) in changes.pods {
            self.set_pod(uid, pod);
        }
        for (uid, job) in changes.jobs {
            self.set_job(uid, job);
        }
    }

    fn read_order(&mut self) {
        for (room, gang) in self.rooms.iter_mut().zip(&self.layout.gangs) {
            let order = self.order.as_ref().filter(|order| order.gang == gang.name);
            room.gang.set_override(order.map(|order| {
                let action = match order.action {
                    Action::Release => Override::Release,
                    Action::Abort => {
                        Override::Abort(format!("aborted by an operator: {}", printable(&order.note, 500)))
                    }
                };
                (order.round.try_into().unwrap_or_default(), action)
            }));
        }
    }

    pub(super) fn read_jobset(&mut self) {
        let jobset = self.jobset.clone();
        self.settings = jobset.spec.replicated_jobs.iter().map(|job| Settings::of(&jobset, job)).collect();
        for (room, gang) in self.rooms.iter_mut().zip(&self.layout.gangs) {
            room.gang.set_suspended(jobset.spec.suspend);
            room.gang.set_timeout(
                gang.parts.iter().filter_map(|part| self.settings.get(part.replicated_job)?.timeout).min(),
            );
        }
        self.advance_to(jobset.status.restarts);
        self.layout.slices().collect::<Vec<_>>().into_iter().for_each(|id| self.refresh(id));
    }

    fn advance_to(&mut self, attempt: i32) {
        if attempt > self.attempt {
            self.attempt = attempt;
            let earlier = self.jobs.iter().filter(|(_, job)| job.attempt() < attempt);
            earlier.map(|(id, _)| *id).collect::<Vec<_>>().into_iter().for_each(|id| self.retire(id));
        }
    }

    fn set_job(&mut self, uid: Uid, job: Option<Arc<Job>>) {
        let is_current =
            |job: &Job| job.attempt() >= self.attempt && job.metadata.deletion_timestamp.is_none();
        let id = job
            .as_deref()
            .filter(|job| is_current(job))
            .and_then(Job::position)
            .and_then(|(name, index)| self.layout.find(name, index));
        let (Some(id), Some(job)) = (id, job.clone()) else {
            if let Some(&id) = self.slices.get(&uid) {
                self.retire(id);
            }
            match job
                .filter(|job| job.position().is_some_and(|(name, _)| self.layout.find(name, 0).is_some()))
            {
                Some(_) => self.retired.insert(uid),
                None => self.retired.remove(&uid),
            };
            return;
        };
        self.advance_to(job.attempt());
        if self.slices.get(&uid) != Some(&id) {
            self.retire(id);
            self.slices.insert(uid, id);
        }
        let old = self.jobs.insert(id, job.clone());
        if old.is_none_or(|old| (&old.spec, &old.status) != (&job.spec, &job.status)) {
            self.refresh(id);
        }
    }

    fn retire(&mut self, id: SliceId) {
        let Some(uid) = self.jobs.remove(&id).and_then(|job| job.uid()) else { return };
        self.slices.remove(&uid);
        self.yielding = false;
        for pod in self.pods.get(&uid).into_iter().flat_map(HashMap::keys).cloned().collect::<Vec<_>>() {
            self.unseat(id, &pod);
        }
        self.retired.insert(uid);
        self.refresh(id);
    }

    fn refresh(&mut self, id: SliceId) {
        let part = self.layout.part(id);
        let (Some(template), Some(settings)) = (
            self.jobset.spec.replicated_jobs.get(part.replicated_job),
            self.settings.get(part.replicated_job),
        ) else {
            return;
        };
        let job = self.jobs.get(&id);
        let spec = slice_spec(
            self.layout.slice_name(id),
            template,
            &part.hold,
            settings.rejoin(),
            job.map(Arc::as_ref),
        );
        self.rooms[id.gang].gang.set_slice(id.slice, spec);
        let pods: Vec<_> = self.pods_of(id).map(|(_, pod)| pod.clone()).collect();
        pods.iter().for_each(|pod| self.observe(id, pod));
    }

    fn set_pod(&mut self, uid: Uid, pod: Option<Arc<Pod>>) {
        let owner = pod.as_ref().and_then(|pod| controller_uid(&pod.metadata)).map(str::to_owned);
        if let Some(former) = self.owners.remove(&uid).filter(|former| Some(former) != owner.as_ref()) {
            let siblings = self.pods.entry(former.clone()).or_default();
            siblings.remove(&uid);
            if siblings.is_empty() {
                self.pods.remove(&former);
            }
            if let Some(&id) = self.slices.get(&former) {
                self.unseat(id, &uid);
            }
        }
        let (Some(owner), Some(pod)) = (owner, pod) else { return };
        self.pods.entry(owner.clone()).or_default().insert(uid.clone(), pod.clone());
        if let Some(&id) = self.slices.get(&owner) {
            self.observe(id, &pod);
        }
        self.owners.insert(uid, owner);
    }

    fn observe(&mut self, id: SliceId, pod: &Pod) {
        let uid = pod.metadata.uid.as_deref().unwrap_or_default();
        let Some(job) = self.jobs.get(&id).filter(|_| !pod.is_over()) else { return self.unseat(id, uid) };
        self.rooms[id.gang].gang.observe(
            id.slice,
            PodId::of(uid),
            self.layout.part(id).hold.presence(pod, job),
        );
        self.empty_if_broken(id, PodId::of(uid));
    }

    fn unseat(&mut self, id: SliceId, uid: &str) {
        self.connected.remove(&PodId::of(uid));
        self.rooms[id.gang].gang.forget(id.slice, PodId::of(uid));
        self.send_away(id, PodId::of(uid), no_longer_needed);
    }
}
