mod model;
mod rule;
mod storage;
mod supervised;

use std::{net::Ipv4Addr, time::Duration};

use super::*;

const NOW: Time = Time(Duration::from_secs(1000));

fn spec(slice: usize, width: u32) -> SliceSpec {
    SliceSpec {
        name: format!("workers-{slice}"),
        width,
        wanted: width,
        members_per_seat: 1,
        job: Some(job(slice, 0)),
        ..SliceSpec::default()
    }
}

fn job(slice: usize, attempt: u32) -> JobRun {
    let id = JobId::of(format!("{slice}/{attempt}"));
    JobRun { job: id, run: id }
}

/// The `generation`th pod of a seat.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Pod {
    slice: usize,
    index: u32,
    generation: u32,
}

fn pod(slice: usize, index: u32) -> Pod {
    Pod { slice, index, generation: 0 }
}

impl Pod {
    fn successor(self) -> Self {
        Self { generation: self.generation + 1, ..self }
    }

    fn member(self) -> MemberId {
        MemberId { slice: self.slice, pod: PodId::of(format!("{self:?}")), container: 0 }
    }

    fn presence(self, life: Life) -> Presence {
        Presence {
            name: format!("workers-{}-{}", self.slice, self.index).into(),
            index: Some(self.index),
            address: Ipv4Addr::new(10, self.generation as u8, self.slice as u8, self.index as u8).into(),
            lives: vec![life],
            restarted_unheld: false,
            predates_record: false,
        }
    }

    fn show(self, gang: &mut Gang, life: Life) {
        gang.observe(self.slice, self.member().pod, Some(self.presence(life)));
    }

    fn arrive(self, gang: &mut Gang) -> Arrival {
        self.arrive_as(gang, "first process")
    }

    fn arrive_as(self, gang: &mut Gang, process: &str) -> Arrival {
        self.show(gang, Life::Pending);
        gang.arrive(self.member(), Nonce::of(process))
    }

    fn delete(self, gang: &mut Gang) {
        gang.forget(self.slice, self.member().pod);
    }
}

fn two_by_two(rejoin: Rejoin) -> (Gang, [Pod; 4]) {
    let gang = Gang::new((0..2).map(|slice| SliceSpec { rejoin, ..spec(slice, 2) }));
    (gang, [pod(0, 0), pod(0, 1), pod(1, 0), pod(1, 1)])
}

/// Decides, stores, and returns the ranks that were released.
fn released(gang: &mut Gang) -> Vec<u32> {
    gang.decide(NOW);
    let mut ranks: Vec<_> = gang.stored().into_iter().map(|(_, assignment)| assignment.rank).collect();
    ranks.sort_unstable();
    ranks
}

fn start(gang: &mut Gang, pods: &[Pod]) {
    for pod in pods {
        pod.arrive(gang);
    }
    assert_eq!(released(gang).len(), pods.len());
    pods.iter().for_each(|pod| pod.show(gang, Life::Running));
}
