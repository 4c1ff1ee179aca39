//! The ranks of bypassed pods. A gang of the plug-in's own gives them out, so they are those that a coordinator would.

use std::sync::Arc;

use anyhow::bail;
use barrier_core::{
    Time,
    gang::{Assignment, Gang, JobId, JobRun, Life, MemberId, Nonce, PodId, Presence, Rejoin, SliceSpec},
};
use barrier_kube::{
    api::{child::Child, jobset::JobSet, pod::Pod},
    workload::{layout::Layout, seats::slice_spec, settings::Settings},
};
use kube::ResourceExt;

pub const WITHOUT_RANKS: &str = "true";

/// Each pod's order, which under a framework is `KEY=value` lines. Fails if such a gang has only some of its pods.
pub fn orders<'a>(jobset: &JobSet, pods: &'a [Arc<Pod>]) -> anyhow::Result<Vec<(&'a Pod, String)>> {
    let (layout, mut orders) = (Layout::of(jobset)?, Vec::new());
    let slice_of = |pod: &Pod| pod.position().and_then(|(name, index)| layout.find(name, index));
    for number in 0..layout.gangs.len() {
        let own: Vec<_> = pods
            .iter()
            .filter_map(|pod| Some((slice_of(pod).filter(|id| id.gang == number)?.slice, &**pod)))
            .collect();
        let mut templates =
            layout.gangs[number].parts.iter().map(|part| &jobset.spec.replicated_jobs[part.replicated_job]);
        if templates.all(|template| Settings::of(jobset, template).framework.is_none()) {
            orders.extend(own.into_iter().map(|(_, pod)| (pod, WITHOUT_RANKS.to_owned())));
            continue;
        }
        let runs =
            |pod: &Pod| pod.status.container_statuses.iter().any(|status| status.started == Some(true));
        if own.iter().any(|(_, pod)| pod.completion_index().is_none() && runs(pod)) {
            bail!(
                "no command was started, as a NonIndexed Job's pod could get the rank of one that runs: delete the pods, and run this again"
            );
        }
        let spec = |id| {
            let (part, job) = (layout.part(id), JobId::of(""));
            let template = &jobset.spec.replicated_jobs[part.replicated_job];
            let spec = slice_spec(layout.slice_name(id), template, &part.hold, Rejoin::Alone, None);
            SliceSpec { members_per_seat: 1, job: Some(JobRun { job, run: job }), ..spec }
        };
        let mut gang = Gang::new(layout.slices_of(number).map(spec));
        for &(slice, pod) in &own {
            let Some(address) = pod.address() else { continue };
            let (id, presence) =
                (PodId::of(pod.name_any()), Presence::standalone(&pod.name_any(), address, Life::Pending));
            gang.observe(slice, id, Some(Presence { index: pod.completion_index(), ..presence }));
            gang.arrive(MemberId { slice, pod: id, container: 0 }, Nonce::of(""));
        }
        if !own.is_empty() && gang.decide(Time::default()).is_none() {
            bail!(
                "no command was started, as its framework needs every pod to have an address, and these have none: {}. Run this again once they do",
                gang.describe_shortfalls()
            );
        }
        gang.stored();
        orders.extend(
            own.into_iter().filter_map(|(slice, pod)| {
                Some((pod, lines(gang.place_of(slice, PodId::of(pod.name_any()))?)))
            }),
        );
    }
    Ok(orders)
}

/// Round 0 is none of a coordinator's.
fn lines(Assignment { rank, size, slice, slices, rank_in_slice, leader, .. }: Assignment) -> String {
    let leader = leader.map(|address| address.to_string()).unwrap_or_default();
    format!(
        "BARRIER_ROUND=0\nBARRIER_RANK={rank}\nBARRIER_SIZE={size}\nBARRIER_SLICE={slice}\nBARRIER_SLICES={slices}\n\
         BARRIER_RANK_IN_SLICE={rank_in_slice}\nBARRIER_LEADER_ADDR={leader}\n"
    )
}
