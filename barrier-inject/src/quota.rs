//! A gang's pods must all exist at once, where without the barrier they could take turns under a quota.

use barrier_core::text::{printable, quoted};
use barrier_kube::{
    api::{jobset::JobSet, quota::ResourceQuota},
    capacity::{Resources, describe},
    workload::layout::Layout,
};
use kube::ResourceExt;

/// Only a warning, as the quota may yet be raised.
pub fn warning(injected: &JobSet, quotas: &[ResourceQuota]) -> Option<String> {
    Layout::of(injected).ok()?.gangs.iter().find_map(|gang| {
        let mut charge = Resources::default();
        for job in gang.parts.iter().map(|part| &injected.spec.replicated_jobs[part.replicated_job]) {
            charge.add(&job.pod().charge(), i128::from(job.replicas()) * i128::from(job.job().width()));
        }
        let mut limits = quotas.iter().flat_map(|quota| quota.limits().map(move |limit| (quota, limit)));
        let (quota, (name, hard)) = limits.find(|(_, (name, hard))| charge.get(name) > *hard)?;
        let amount = |thousandths| describe(&printable(name, 100), thousandths);
        Some(format!(
            "gang {} needs {} at once, and will wait while ResourceQuota {} allows {}: raise that, ask for less (mode sidecar adds to a pod), or set mode skip",
            quoted(&gang.name),
            amount(charge.get(name)),
            quoted(&quota.name_any()),
            amount(hard),
        ))
    })
}
