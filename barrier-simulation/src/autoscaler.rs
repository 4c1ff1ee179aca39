//! Adds nodes while it sees an unschedulable pod that could use them, and removes those that stay empty.

use std::{collections::BTreeMap, time::Duration};

use barrier_core::Time;

use crate::{cluster::Cluster, placeholders, scheduler, spec::NodeSpec, table::Id};

/// As Karpenter does by default, after a short check.
const REMOVE_AFTER: Duration = Duration::from_secs(15);

/// A pool that can grow.
#[derive(Clone, Copy, Debug)]
pub struct NodeGroup {
    pub node: NodeSpec,
    /// It grows to this many nodes at once.
    pub size: usize,
    /// In seconds, from the pod that asks to the nodes.
    pub delay: u64,
}

#[derive(Default)]
pub struct Autoscaler {
    pub groups: Vec<NodeGroup>,
    /// By group: when its nodes come.
    coming: BTreeMap<usize, Time>,
    empty_since: BTreeMap<Id, Time>,
    /// Each pool that it was asked for, and in which second.
    pub orders: Vec<(&'static str, u64)>,
    pub removed_nodes: usize,
}

impl Autoscaler {
    pub fn step(&mut self, cluster: &mut Cluster) {
        if self.groups.is_empty() {
            return;
        }
        // Before nodes are added, so that the scheduler has tried them first.
        self.scale_up(cluster);
        let now = cluster.now;
        for (group, _) in self.coming.extract_if(.., |_, due| *due <= now) {
            let group = self.groups[group];
            (cluster.nodes_of(group.node.pool).count()..group.size)
                .for_each(|_| cluster.add_node(group.node));
        }
        self.scale_down(cluster);
    }

    fn scale_up(&mut self, cluster: &Cluster) {
        let pools: Vec<_> = self.groups.iter().map(|group| group.node.pool).collect();
        // By group: the slice that its new nodes are meant for.
        let mut meant_for = BTreeMap::new();
        for pod in
            scheduler::unschedulable(cluster, &pools).chain(placeholders::unschedulable(cluster, &pools))
        {
            let helps = |&number: &usize| {
                let NodeGroup { node, size, .. } = self.groups[number];
                pod.pools.contains(&node.pool)
                    && pod.cpus <= node.cpus
                    && cluster.nodes_of(node.pool).count() < size
                    && meant_for.get(&number).is_none_or(|slice| *slice == pod.slice)
            };
            let preferred =
                |number: &usize| (!meant_for.contains_key(number), !self.coming.contains_key(number));
            let Some(number) = (0..self.groups.len()).filter(helps).min_by_key(preferred) else { continue };
            meant_for.insert(number, pod.slice);
            self.coming.entry(number).or_insert_with(|| {
                self.orders.push((self.groups[number].node.pool, cluster.elapsed()));
                cluster.now + Duration::from_secs(self.groups[number].delay)
            });
        }
    }

    fn scale_down(&mut self, cluster: &mut Cluster) {
        let nodes = self.groups.iter().flat_map(|group| cluster.nodes_of(group.node.pool));
        let is_empty = |&node: &Id| {
            cluster.all_pods().all(|(.., origin)| origin.node != Some(node))
                && cluster.placeholders_on(node).next().is_none()
        };
        let since = |node: Id| (node, self.empty_since.get(&node).copied().unwrap_or(cluster.now));
        self.empty_since = nodes.filter(is_empty).map(since).collect();
        for (&node, _) in self
            .empty_since
            .iter()
            .filter(|(_, since)| cluster.now.since(**since) >= REMOVE_AFTER)
            .collect::<Vec<_>>()
        {
            cluster.remove_node(node);
            self.removed_nodes += 1;
        }
    }
}
