//! The one exception to promise 2: running Jobs may be deleted for a JobSet that outranks them, waits, and gains from it.

use std::collections::{BTreeMap, BTreeSet};

use crate::{cluster::Cluster, spec::JobSetSpec, table::Id};

/// In seconds, from an eviction's decision to its first deletion. The victim's taints may go before that.
const LAG: u64 = 1;
/// Among faults, a leader may decide on an old view, and its deletions may land late.
const LAG_IN_STORM: u64 = 60;

#[derive(Default)]
pub struct Evictions {
    /// By pod: when it last had no node.
    pending: BTreeMap<Id, u64>,
    last_storm: Option<u64>,
    /// How many nodes have come and how many pods have completed, and when that last grew.
    new_room: (usize, u64),
    /// Those from which nobody has gained yet.
    open: Vec<Eviction>,
    /// An eviction takes all the Jobs that its victim has, with a call for each.
    jobs: BTreeSet<Id>,
}

struct Eviction {
    victim: Id,
    at: u64,
    pools: BTreeSet<&'static str>,
    /// The pods that it may be for.
    waiting: Vec<Id>,
}

impl Evictions {
    /// Whether the deletion of this Job belongs to an eviction, which it may begin.
    pub fn covers(&mut self, cluster: &Cluster, job: Id) -> bool {
        if self.jobs.contains(&job) {
            return true;
        }
        let (victim, now) = (cluster.job_origins[job].jobset, cluster.elapsed());
        let (waiting, is_stormy) = (self.evictors(cluster, victim), self.is_stormy(now));
        if waiting.is_empty() {
            return false;
        }
        let nodes = cluster.all_pods().filter_map(|(.., it)| it.node.filter(|_| it.of.jobset == victim));
        let pools = nodes.map(|node| cluster.machines[node].spec.pool).collect();
        // Nodes that were lost at the decision may be back by now, so then nobody need gain.
        self.open.extend((!is_stormy).then_some(Eviction { victim, at: now, pools, waiting }));
        let jobs = cluster.jobs.ids().into_iter();
        self.jobs.extend(jobs.filter(|&job| cluster.job_origins[job].jobset == victim));
        true
    }

    /// The pods that outrank the JobSet, and have just lacked a node.
    pub fn evictors(&self, cluster: &Cluster, victim: Id) -> Vec<Id> {
        let now = cluster.elapsed();
        let lag = if self.is_stormy(now) { LAG_IN_STORM } else { LAG };
        let may_evict =
            |pod: &Id| outranks(&cluster.specs[cluster.pod_origins[*pod].of.jobset], &cluster.specs[victim]);
        let recent = self.pending.iter().filter(|&(_, at)| now <= at + lag).map(|(&pod, _)| pod);
        recent.filter(may_evict).collect()
    }

    fn is_stormy(&self, now: u64) -> bool {
        self.last_storm.is_some_and(|at| now <= at + LAG_IN_STORM)
    }

    /// Call at each step. Returns a victim whose waiters have all got nodes that were there for them anyway.
    pub fn find_needless(&mut self, cluster: &Cluster) -> Option<Id> {
        let now = cluster.elapsed();
        let pending = cluster.all_pods().filter(|(.., origin)| origin.node.is_none());
        self.pending.extend(pending.map(|(pod, ..)| (pod, now)));
        self.last_storm = self.last_storm.max(cluster.dice.is_stormy.then_some(now));
        let room = cluster.machines.len() + cluster.completed.len();
        if room > self.new_room.0 {
            self.new_room = (room, now);
        }
        let node_of = |pod: &Id| cluster.pod_origins[*pod].node;
        self.open.retain(|it| {
            let mut nodes = it.waiting.iter().filter_map(node_of);
            let has_paid_off = nodes.any(|node| it.pools.contains(cluster.machines[node].spec.pool));
            // Room that came after the decision may serve the waiter sooner.
            !has_paid_off && self.new_room.1 + LAG < it.at
        });
        let is_over = |it: &&Eviction| it.waiting.iter().all(|pod| node_of(pod).is_some());
        self.open.iter().find(is_over).map(|it| it.victim)
    }
}

fn outranks(one: &JobSetSpec, victim: &JobSetSpec) -> bool {
    let has_domains = [one, victim].iter().any(|it| it.parts.iter().any(|part| part.is_placed));
    one.priority > victim.priority
        && one.preempts
        && has_domains
        && !one.is_kueues
        && (!victim.is_kueues || victim.parts.iter().any(|part| part.is_placed))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        spec::{jobset, placed, pools},
        world::World,
    };

    #[test]
    fn an_eviction_for_nobody_or_for_one_that_has_a_free_pool_is_found() {
        let spec = JobSetSpec { runs_for: 1000, ..jobset([placed(1, 2)]) };
        let (mut world, mut check) =
            (World::new(pools(&["a", "b"], 2), [spec.clone()], 0), Evictions::default());
        let step = |world: &mut World, check: &mut Evictions| {
            assert!(world.step().is_ok() && world.cluster.elapsed() < 60, "{world}");
            check.find_needless(&world.cluster)
        };
        while world.cluster.elapsed() < 10 {
            assert_eq!(step(&mut world, &mut check), None);
        }
        world.add_jobset(JobSetSpec { priority: 1, ..spec });
        assert!(!check.covers(&world.cluster, 0));
        while !check.covers(&world.cluster, 0) {
            assert_eq!(step(&mut world, &mut check), None);
        }
        let needless = std::iter::repeat_with(|| step(&mut world, &mut check)).flatten().next();
        assert_eq!(needless, Some(0));
    }
}
