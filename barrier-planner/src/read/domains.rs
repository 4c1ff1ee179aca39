//! The domains that a JobSet needs, and the marks that its claims put on nodes.

use std::{
    collections::{BTreeMap, HashSet},
    sync::Arc,
};

use barrier_core::gang::Rejoin;
use barrier_kube::{
    api::barrier::Domain,
    capacity::{Pods, Shape},
    workload::{
        Slice,
        layout::prerequisites,
        settings::{Scope, Settings, Strategy, WHOLE_JOBSET},
        topology,
    },
};

use super::inventory::{OwnerInventory, Reader};
use crate::fit::placement::{Need, Owner};

impl Reader<'_> {
    pub fn note_leaders(&mut self, key: &str, slices: &[Slice]) {
        let domain = |slice: &Slice| {
            let node = slice.pods.iter().find_map(|pod| self.node_index.node_of(pod))?;
            Some(Domain {
                owner: slice.name.clone(),
                key: key.to_owned(),
                value: self.node_index.nodes[node].labels.get(key)?.clone(),
            })
        };
        self.inventory.leaders_domains.extend(slices.iter().filter_map(domain));
    }

    pub fn add_need(
        &mut self,
        (key, strategy): (&str, Strategy),
        settings: &Settings,
        number: usize,
        slices: &[Slice],
        shape: Arc<Shape>,
    ) {
        let candidate = self.candidate;
        let template = &candidate.workload.jobset().spec.replicated_jobs[number];
        let claimed: HashSet<_> = candidate.entry.claims.iter().map(|claim| claim.owner.as_str()).collect();
        let is_pinned = |slice: &Slice| {
            slice.wanted(template) == 0 || slice.pods.iter().any(|pod| !candidate.is_behind_gate(pod))
        };
        // A gang that restarts in step gets its finished pods back. Any other slice needs room only for the rest.
        let returning = |slice: &Slice| match slice.wanted(template) {
            wanted @ 1.. if settings.rejoin() == Rejoin::Gang && !template.job().has_waves() => {
                slice.job.map_or(0, |job| job.spec.width().saturating_sub(wanted))
            }
            _ => 0,
        };
        let size = |slice: &Slice| slice.wanted(template) + returning(slice);
        let refused = |slice: &Slice| {
            slice.pods.iter().filter(|pod| pod.is_refused() && !pod.lacks_volume()).count() as u32
        };
        let bound =
            |slice: &Slice| slice.pods.iter().filter(|pod| pod.spec.node_name.is_some()).count() as u32;
        let is_later_stage = !prerequisites(candidate.workload.jobset(), number).is_empty();
        let mut need = Need {
            key: key.to_owned(),
            allowed: settings.domains.clone(),
            selects_mark: strategy == Strategy::NodeSelector,
            is_later_stage,
            ..Need::default()
        };

        if strategy == Strategy::Ours && settings.exclusive_scope == Scope::JobSet {
            need.owners.push(Owner { name: WHOLE_JOBSET.into(), ..Owner::default() });
            let needs = &mut self.queued.needs;
            if let Some(earlier) = needs
                .iter()
                .position(|need| need.owners.first().is_some_and(|owner| owner.name == WHOLE_JOBSET))
            {
                need = needs.remove(earlier);
                topology::narrow(&mut need.allowed, &settings.domains);
                need.is_later_stage &= is_later_stage;
            }
            need.owners[0].created += slices.iter().map(|slice| slice.pods.len() as u32).sum::<u32>();
            need.owners[0].bound += slices.iter().map(bound).sum::<u32>();
            need.owners[0].refused += slices.iter().map(refused).sum::<u32>();
            need.owners[0].pinned |= claimed.contains(WHOLE_JOBSET)
                && slices.iter().any(|slice| !slice.pods.is_empty() && is_pinned(slice));
            let count = slices.iter().map(size).fold(0, u32::saturating_add);
            need.pods.push(Pods { shape: shape.clone(), count });
            let returning = slices.iter().map(returning).fold(0, u32::saturating_add);
            self.inventory.domains.entry(WHOLE_JOBSET.into()).or_default().add(&shape, slices, returning);
            return self.queued.needs.push(need);
        }
        let mut by_count = BTreeMap::<_, Vec<_>>::new();
        for slice in
            slices.iter().filter(|slice| slice.wanted(template) > 0 || claimed.contains(slice.name.as_str()))
        {
            by_count.entry(size(slice)).or_default().push(Owner {
                name: slice.name.clone(),
                pinned: claimed.contains(slice.name.as_str()) && is_pinned(slice),
                created: slice.pods.len() as u32,
                bound: bound(slice),
                refused: refused(slice),
                refused_in: Vec::new(),
            });
            let namespaced_job = (strategy == Strategy::NodeSelector).then(|| self.namespaced_job(slice));
            let mut inventory = OwnerInventory { namespaced_job, ..OwnerInventory::default() };
            inventory.add(&shape, std::slice::from_ref(slice), returning(slice));
            self.inventory.domains.insert(slice.name.clone(), inventory);
        }
        self.queued.needs.extend(by_count.into_iter().map(|(count, owners)| Need {
            pods: vec![Pods { shape: shape.clone(), count }],
            owners,
            ..need.clone()
        }));
    }

    pub fn namespaced_job(&self, slice: &Slice) -> String {
        format!("{}_{}-{}", self.queued.namespace, self.queued.name, slice.name)
    }
}
