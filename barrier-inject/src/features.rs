//! Settings that need a feature which the operator has turned off.

use std::collections::BTreeSet;

use barrier_kube::{
    admission::Policy,
    api::{jobset::JobSet, names::PREFIX},
    workload::settings::{Mode, Settings},
};

use crate::model::Installation;

pub fn check(jobset: &JobSet, installation: &Installation) -> Vec<String> {
    let all = jobset.spec.replicated_jobs.iter().map(|job| Settings::of(jobset, job));
    let mut problems = BTreeSet::new();
    for settings in all.filter(|settings| settings.mode != Mode::Skip) {
        let provisions = settings.provisioning_class.is_some();
        let for_planner = [
            (settings.admission == Policy::Strict, "admission: strict", "queue it with Kueue"),
            (
                settings.exclusive_topology.is_some(),
                "exclusive-topology",
                "use Kueue's placement or JobSet's own",
            ),
            (!settings.domains.is_empty(), "domains", "use a node affinity"),
            (provisions, "provisioning-class", "use Kueue's admission check"),
        ];
        for (_, key, fix) in for_planner.into_iter().filter(|it| it.0 && installation.lacks_planner) {
            problems.insert(format!(
                "{PREFIX}{key} needs the planner, and this cluster's planner.enabled is false: remove it, and {fix}"
            ));
        }
        if provisions && installation.lacks_scale_up && !installation.lacks_planner {
            problems.insert(format!(
                "{PREFIX}provisioning-class asks for nodes, and this cluster's placement.scaleUp is false: remove it"
            ));
        }
    }
    problems.into_iter().collect()
}
