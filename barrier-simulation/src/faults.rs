//! What makes a supervised command fail again: a faulty node, or what a crash has left in its pod. Promise 12 is
//! judged by how often that really happens.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use crate::{cluster::Cluster, model::Broken, table::Id};

/// A command crashes on a faulty node after this long.
pub const FAULT_AFTER: Duration = Duration::from_secs(2);
pub const NODE_FAULT: u8 = 79;
pub const STALE_FILE: u8 = 17;
/// One failure may be chance, a second may be either of the two causes, and a third may follow the wrong guess.
const MOST_FAILURES: u32 = 3;
/// In seconds. Until then the planner may pass over a domain that has refused the slice during the faults.
const SETTLED_AFTER: u64 = 100;

#[derive(Default)]
pub struct Faults {
    /// The pods in which a crash has left a file.
    stale: BTreeSet<Id>,
    /// By pod, the failures that a remedy could have spared it.
    failures: BTreeMap<Id, u32>,
    pub broken: Option<Broken>,
}

impl Faults {
    /// After how long and with which code a command that starts in the pod fails, if it does.
    pub fn fate(&self, cluster: &Cluster, pod: Id) -> Option<(Duration, u8)> {
        let is_faulty = cluster.machines[cluster.pod_origins[pod].node?].is_faulty;
        self.stale
            .contains(&pod)
            .then_some((Duration::ZERO, STALE_FILE))
            .or(is_faulty.then_some((FAULT_AFTER, NODE_FAULT)))
    }

    /// Returns the name of the case, if it is one of the two.
    pub fn note_crash(&mut self, cluster: &Cluster, pod: Id, code: u8) -> Option<&'static str> {
        let jobset = cluster.pod_origins[pod].of.jobset;
        let spec = &cluster.specs[jobset];
        self.stale.extend((spec.leaves_stale_files && code == 1).then_some(pod));
        let (case, has_remedy) = match code {
            STALE_FILE => ("stale", true),
            NODE_FAULT => ("faulty", cluster.elapsed() > SETTLED_AFTER && has_room(cluster, jobset)),
            _ => return None,
        };
        // In a storm the calls that carry a remedy out may be refused, and the history deleted.
        if has_remedy && !cluster.dice.is_stormy && spec.restart_limit.is_some() {
            let failures = self.failures.entry(pod).or_default();
            *failures += 1;
            if *failures > MOST_FAILURES {
                self.broken.get_or_insert(format!(
                    "promise 12: the command of the {case} pod {pod} has failed {failures} times"
                ));
            }
        }
        Some(case)
    }
}

/// No other JobSet is left, and the pools with no faulty or named node could take this one's slices, one each.
fn has_room(cluster: &Cluster, jobset: Id) -> bool {
    let is_alone =
        cluster.jobsets.objects.iter().all(|(&id, other)| id == jobset || other.ending().is_some());
    let pools = BTreeSet::from_iter(cluster.machines.iter().map(|machine| machine.spec.pool));
    let part = &cluster.specs[jobset].parts[0];
    let is_good = |pool: &&&str| {
        let mut nodes = cluster.nodes_of(pool).map(|node| &cluster.machines[node]);
        cluster.nodes_of(pool).count() >= part.width as usize
            && nodes.all(|it| !it.is_faulty && !it.is_named && it.is_schedulable())
    };
    is_alone && pools.iter().filter(is_good).count() >= part.slices as usize
}
