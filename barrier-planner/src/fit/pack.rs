//! Trial placement of pods on nodes.

use std::{cmp::Reverse, sync::Arc};

use barrier_core::text::{printable, some_of};
use barrier_kube::capacity::{ONE_A_NODE, Pods, Resources, Shape, describe};

use super::capacity::{CapacityFor, Usage};

/// How many orders of the shapes are tried.
const TRIES: usize = 4;

#[derive(Clone, Debug, Default)]
pub struct Packing {
    pub usage: Usage,
    /// The pods that found no room.
    pub lacking: Vec<Pods>,
    /// Some pods found none, but a cleverer packing might hold them all.
    pub is_inconclusive: bool,
}

impl CapacityFor<'_> {
    /// First fit, which is exact for pods of one shape. Of several, the choosiest and largest go first,
    /// and then those that found no room.
    pub fn pack(&self, all: &[Pods], nodes: &[usize]) -> Packing {
        let mut pods: Vec<Pods> = Vec::new();
        for more in all.iter().filter(|more| more.count > 0) {
            match pods.iter_mut().find(|known| known.shape == more.shape) {
                Some(known) => known.count = known.count.saturating_add(more.count),
                None => pods.push(more.clone()),
            }
        }
        if pods.len() < 2 {
            return self.first_fit(&pods, nodes);
        }
        let places = |pods: &Pods| -> u64 {
            let copies = self.copies(&pods.shape);
            nodes.iter().map(|&node| u64::from(copies(node, &Usage::default()))).sum()
        };
        pods.sort_by_cached_key(|pods| (places(pods), Reverse(pods.shape.requests.clone())));
        let mut first = self.first_fit(&pods, nodes);
        first.is_inconclusive = !first.lacking.is_empty()
            && pods.iter().all(|pods| places(pods) >= pods.count.into())
            && self.has_enough_in_sum(&pods, nodes);
        let mut lacking = first.lacking.clone();
        for _ in (1..TRIES).filter(|_| first.is_inconclusive) {
            pods.sort_by_key(|pods| lacking.iter().all(|lacking| lacking.shape != pods.shape));
            let packing = self.first_fit(&pods, nodes);
            if packing.lacking.is_empty() {
                return packing;
            }
            lacking = packing.lacking;
        }
        first
    }

    fn has_enough_in_sum(&self, pods: &[Pods], nodes: &[usize]) -> bool {
        let mut total = Resources::default();
        pods.iter().for_each(|pods| total.add(&pods.shape.requests, pods.count.into()));
        let each: Vec<_> = pods.iter().map(|pods| self.copies(&pods.shape)).collect();
        let is_of_use = |node: &usize| each.iter().any(|copies| copies(*node, &Usage::default()) > 0);
        let nodes: Vec<_> = nodes.iter().copied().filter(is_of_use).collect();
        total.iter().all(|(resource, amount)| {
            nodes.iter().map(|&node| self.room(node, resource).max(0)).fold(0, i128::saturating_add) >= amount
        })
    }

    fn first_fit(&self, pods: &[Pods], nodes: &[usize]) -> Packing {
        let mut packing = Packing::default();
        for Pods { shape, count } in pods {
            let (mut left, copies) = (*count, self.copies(shape));
            for &node in nodes {
                let taken = copies(node, &packing.usage).min(left);
                if taken > 0 {
                    packing.usage.add_on(node, &shape.requests, taken.into());
                    left -= taken;
                }
                if left == 0 {
                    break;
                }
            }
            if left > 0 {
                packing.lacking.push(Pods { shape: shape.clone(), count: left });
            }
        }
        packing
    }

    /// How many such pods a node has room for, beside some usage.
    fn copies<'a>(&'a self, shape: &'a Arc<Shape>) -> impl Fn(usize, &Usage) -> u32 + 'a {
        let suits = self.capacity.nodes.suited_by(shape);
        move |node, used| match suits(node) {
            true => {
                shape.copies(|resource| self.room(node, resource).saturating_sub(used.get(node, resource)))
            }
            false => 0,
        }
    }

    /// What `packing`'s first pods without room lack on `nodes`, like `needs 16 cpu more`.
    pub fn explain(&self, packing: &Packing, nodes: &[usize]) -> Option<String> {
        let Pods { shape, count } = packing.lacking.first()?;
        let all = self.capacity.nodes;
        let suits = all.suited_by(shape);
        let suitable: Vec<_> = nodes.iter().copied().filter(|&node| suits(node)).collect();
        if suitable.is_empty() {
            let selected: Vec<_> =
                nodes.iter().map(|&node| &all[node]).filter(|node| shape.selects(node)).collect();
            return Some(
                match selected.iter().filter(|node| node.usable).find_map(|node| shape.untolerated(node)) {
                    Some(taint) => {
                        format!("its pods do not tolerate the taint {}", printable(&taint.key, 100))
                    }
                    None if selected.is_empty() => {
                        "no free node matches its pods' nodeSelector and affinity".into()
                    }
                    None => "no node that its pods select is Ready and schedulable".into(),
                },
            );
        }
        let deficits: Vec<_> = shape
            .requests
            .iter()
            .filter_map(|(resource, each)| {
                let left = suitable.iter().map(|&node| {
                    self.room(node, resource).saturating_sub(packing.usage.get(node, resource)).max(0)
                });
                let deficit =
                    each.saturating_mul((*count).into()).saturating_sub(left.fold(0, i128::saturating_add));
                (deficit > 0).then_some((resource, deficit))
            })
            .collect();
        if deficits.is_empty() {
            return Some(format!(
                "needs room for {count} more pod{}: what is free is spread too thin",
                if *count == 1 { "" } else { "s" }
            ));
        }
        let exclusive = deficits
            .iter()
            .find_map(|(resource, short)| Some((resource.strip_prefix(ONE_A_NODE)?, short / 1000)));
        if let Some((what, nodes)) = exclusive {
            return Some(format!(
                "needs {nodes} more node{} with {}",
                if nodes == 1 { "" } else { "s" },
                printable(what, 200)
            ));
        }
        let amounts = deficits.iter().map(|&(resource, short)| describe(&printable(resource, 100), short));
        Some(format!("needs {} more", some_of(amounts, 3)))
    }
}
