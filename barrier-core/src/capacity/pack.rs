//! Trial placement of pods on nodes.

use std::cmp::Reverse;

use super::{CapacityFor, Pods, Shape, Usage, resources::describe};
use crate::text::{printable, some_of};

#[derive(Clone, Debug, Default)]
pub struct Packing {
    pub usage: Usage,
    /// The pods that found no room.
    pub lacking: Vec<Pods>,
}

impl CapacityFor<'_> {
    /// First fit, which is exact for pods of one shape. Of several, the choosiest and largest go first.
    pub fn pack(&self, pods: &[Pods], nodes: &[usize]) -> Packing {
        let mut pods: Vec<_> = pods.iter().filter(|pods| pods.count > 0).collect();
        if pods.len() > 1 {
            pods.sort_by_cached_key(|pods| {
                let places =
                    nodes.iter().map(|&node| u64::from(self.copies(&pods.shape, node, &Usage::default())));
                (places.sum::<u64>(), Reverse(pods.shape.requests.clone()))
            });
        }
        let mut packing = Packing::default();
        for Pods { shape, count } in pods {
            let mut left = *count;
            for &node in nodes {
                let taken = self.copies(shape, node, &packing.usage).min(left);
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

    fn copies(&self, shape: &Shape, node: usize, used: &Usage) -> u32 {
        if !shape.suits(&self.capacity.nodes[node]) {
            return 0;
        }
        shape.copies(|resource| self.room(node, resource).saturating_sub(used.get(node, resource)))
    }

    /// What `packing`'s first pods without room lack on `nodes`, like `needs 16 cpu more`.
    pub fn explain(&self, packing: &Packing, nodes: &[usize]) -> Option<String> {
        let Pods { shape, count } = packing.lacking.first()?;
        let all = self.capacity.nodes;
        let suitable: Vec<_> = nodes.iter().copied().filter(|&node| shape.suits(&all[node])).collect();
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
                (deficit > 0).then(|| describe(&printable(resource, 100), deficit))
            })
            .collect();
        if deficits.is_empty() {
            return Some(format!(
                "needs room for {count} more pod{}: what is free is spread too thin",
                if *count == 1 { "" } else { "s" }
            ));
        }
        Some(format!("needs {} more", some_of(deficits, 3)))
    }
}
