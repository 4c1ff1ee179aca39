//! One JobSet's coordinator, around the real [`Gang`] and its record.

use std::{collections::BTreeMap, net::Ipv4Addr};

use super::{
    Broken, Mistake,
    store::Stored,
    world::{Cluster, JobSet, Objects, Pod, Process},
};
use crate::gang::{
    Arrival, Decision, Gang, JobId, JobRun, Life, MemberId, Nonce, PodId, Presence, SliceSpec, record,
};

#[derive(Clone, Debug, Default)]
pub struct Record {
    bytes: Vec<u8>,
    /// For the checks alone: the decision that released each process.
    released: BTreeMap<Process, usize>,
}

pub struct Coordinator {
    pub gang: Gang,
    pub is_yielding: bool,
    pub generation: u32,
    jobset: usize,
    epoch: u32,
    record: Stored<Record>,
    is_writing: bool,
    has_strays: bool,
    pods: BTreeMap<u32, Pod>,
    /// Each waiting pod's process.
    streams: BTreeMap<u32, u32>,
}

impl Coordinator {
    pub fn open(jobset: usize, epoch: u32, record: Stored<Record>, seen: &Objects) -> Self {
        let spec = &seen.jobsets[jobset];
        let mut gang = Gang::new((0..spec.slices).map(|slice| slice_spec(spec, slice)));
        if !record.value.bytes.is_empty() {
            gang = record::restore(&[gang], &record.value.bytes).unwrap().remove(0);
        }
        gang.set_timeout(spec.timeout);
        let (pods, streams) = Default::default();
        let mut coordinator = Self {
            gang,
            is_yielding: false,
            generation: spec.generation,
            jobset,
            epoch,
            record,
            is_writing: false,
            has_strays: true,
            pods,
            streams,
        };
        coordinator.see(seen);
        coordinator
    }

    pub fn see(&mut self, seen: &Objects) {
        let spec = &seen.jobsets[self.jobset];
        self.is_yielding &= std::mem::replace(&mut self.generation, spec.generation) == spec.generation;
        (0..spec.slices).for_each(|slice| self.gang.set_slice(slice, slice_spec(spec, slice)));
        let is_present = |pod: &Pod| {
            (pod.jobset, pod.generation, pod.is_terminating) == (self.jobset, spec.generation, false)
                && pod.node.is_some()
        };
        let present: BTreeMap<_, _> =
            seen.pods.iter().filter(|(_, pod)| is_present(pod)).map(|(id, pod)| (*id, *pod)).collect();
        for (id, pod) in self.pods.iter().filter(|(id, _)| !present.contains_key(id)) {
            self.gang.forget(pod.slice, member(*id, pod).pod);
            self.streams.remove(id);
        }
        for (id, pod) in
            present.iter().filter(|(id, pod)| self.pods.get(id).is_none_or(|known| known.runs != pod.runs))
        {
            let lives = vec![if pod.runs { Life::Running } else { Life::Pending }];
            let presence = Presence {
                name: "".into(),
                index: Some(pod.index),
                address: Ipv4Addr::LOCALHOST.into(),
                lives,
                restarted_unheld: false,
            };
            self.gang.observe(pod.slice, member(*id, pod).pod, Some(presence));
        }
        self.pods = present;
    }

    /// Returns this leader's epoch, if the process now has a stream to it.
    pub fn join(&mut self, (id, life): Process, cluster: &mut Cluster) -> Option<u32> {
        match self.gang.arrive(member(id, self.pods.get(&id)?), Nonce::of(life.to_le_bytes())) {
            Arrival::NoSeat => return None,
            Arrival::Waiting => drop(self.streams.insert(id, life)),
            Arrival::Released(_) => self.tell((id, life), cluster),
        }
        Some(self.epoch)
    }

    pub fn close(&mut self, id: u32, mistake: Option<Mistake>) {
        if mistake != Some(Mistake::CountADeadMember) && self.streams.remove(&id).is_some() {
            self.gang.leave(member(id, &self.pods[&id]));
        }
    }

    pub fn has_stream(&self, id: u32) -> bool {
        self.streams.contains_key(&id)
    }

    pub fn work(&mut self, cluster: &mut Cluster, reaches_api: bool) -> Result<(), Broken> {
        // A keepalive finds a link that died in silence.
        let dead = self
            .streams
            .iter()
            .filter(|(id, life)| cluster.agents.get(id) != Some(&(**life, Some(self.epoch))));
        for id in dead.map(|(id, _)| *id).collect::<Vec<_>>() {
            if cluster.rng.u8(..4) == 0 {
                self.close(id, cluster.mistake);
            }
        }
        if !self.is_writing && !self.is_yielding {
            self.decide(cluster)?;
        }
        if self.is_writing && reaches_api && cluster.happens() {
            let (fate, is_fenced) = (cluster.fate(), cluster.is_fenced());
            self.is_writing = !cluster.records[self.jobset].swap(&mut self.record, fate, is_fenced);
        }
        if !self.is_writing || cluster.mistake == Some(Mistake::ReleaseBeforeTheWrite) {
            let released = self.gang.stored();
            for process in self.processes(released.into_iter().map(|(member, _)| member)) {
                self.tell(process, cluster);
            }
        }
        if self.gang.failure().is_some() && reaches_api && cluster.happens() {
            cluster.restart(self.jobset, self.generation);
        }
        Ok(())
    }

    fn decide(&mut self, cluster: &mut Cluster) -> Result<(), Broken> {
        let Some(decision) = self.gang.decide(cluster.now) else { return Ok(()) };
        if let Decision::Released { .. } = decision {
            let processes = self.processes(self.gang.clone().stored().into_iter().map(|(member, _)| member));
            let members: Vec<_> =
                processes.into_iter().map(|process| (process, self.pods[&process.0])).collect();
            // Only the watch can tell that a command runs, so it is believed even when it lags.
            let running: Vec<_> = self.pods.values().filter(|pod| pod.runs).copied().collect();
            let number = cluster.decided(self.jobset, members.clone(), &running)?;
            self.record.value.released.extend(members.into_iter().map(|(process, _)| (process, number)));
        }
        if std::mem::take(&mut self.has_strays) {
            let alive: Vec<_> = self.pods.keys().map(|pod| PodId::of(pod.to_le_bytes())).collect();
            self.gang.retain_pods(|pod| alive.contains(&pod));
        }
        (self.record.value.bytes, self.is_writing) = (record::encode([&self.gang]), true);
        Ok(())
    }

    fn processes(&self, members: impl Iterator<Item = MemberId>) -> Vec<Process> {
        let members: Vec<_> = members.collect();
        let streams = self
            .streams
            .iter()
            .filter(|(id, _)| !members.is_empty() && members.contains(&member(**id, &self.pods[id])));
        streams.map(|(id, life)| (*id, *life)).collect()
    }

    fn tell(&mut self, process: Process, cluster: &mut Cluster) {
        self.streams.remove(&process.0);
        cluster.in_flight.push((process, self.epoch, self.record.value.released[&process]));
    }
}

fn member(id: u32, pod: &Pod) -> MemberId {
    MemberId { slice: pod.slice, pod: PodId::of(id.to_le_bytes()), container: 0 }
}

fn slice_spec(jobset: &JobSet, slice: usize) -> SliceSpec {
    let job = JobId::of([slice as u32, jobset.generation].map(u32::to_le_bytes).as_flattened());
    let (width, rejoin) = (jobset.width, jobset.rejoin);
    SliceSpec {
        width,
        wanted: width,
        members_per_seat: 1,
        rejoin,
        job: Some(JobRun { job, run: job }),
        ..SliceSpec::default()
    }
}
