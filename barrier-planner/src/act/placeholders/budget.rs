//! Bounds what placeholders write to etcd.
//!
//! Each lists the domains that are taken, and the scheduler writes a Pending pod again whenever its reason changes, as with
//! every new node. So where those lists are long, one placeholder finds a slice's domain, and the others then name that.

use crate::model::node_demand::{NodeDemand, Target};

/// Of lists, in the whole cluster. With a new node every 20 s, each was written nine times a minute.
const MOST_BYTES: usize = 500_000;

pub struct Budget {
    /// `None` if every placeholder can have its list.
    left: Option<usize>,
}

impl Budget {
    pub fn new<'a>(demands: impl Iterator<Item = &'a NodeDemand>) -> Self {
        let wanted: usize = demands.map(|demand| demand.pods * list_bytes(demand)).sum();
        Self { left: (wanted > MOST_BYTES).then_some(MOST_BYTES) }
    }

    pub fn is_short(&self) -> bool {
        self.left.is_some()
    }

    /// How many placeholders a slice may have before it has a domain. A JobSet's first slice always gets one.
    pub fn take(&mut self, demand: &NodeDemand, is_first: bool) -> usize {
        let (Some(left), Target::Domain(_)) = (&mut self.left, &demand.target) else { return usize::MAX };
        let has_room = *left >= list_bytes(demand);
        *left = left.saturating_sub(list_bytes(demand));
        usize::from(has_room || is_first)
    }
}

fn list_bytes(demand: &NodeDemand) -> usize {
    let Target::Domain(choice) = &demand.target else { return 0 };
    // With quotes and a comma.
    [&choice.allowed, &choice.taken, &choice.given_up].into_iter().flatten().map(|it| it.len() + 3).sum()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::node_demand::Choice;

    #[test]
    fn with_long_lists_slices_take_turns_with_one_placeholder_each() {
        let allowed = |taken: usize| {
            let choice =
                Choice { allowed: Vec::new(), taken: vec!["p".repeat(37); taken], given_up: Vec::new() };
            let demand = NodeDemand {
                owner: "w".into(),
                key: "pool".into(),
                target: Target::Domain(choice.into()),
                pods: 16,
            };
            let mut budget = Budget::new([&demand; 100].into_iter());
            (0..100).map(|slice| budget.take(&demand, slice % 50 == 0).min(16)).sum::<usize>()
        };
        assert_eq!([5, 100, 1000].map(allowed), [1600, 100, 12 + 1]);
    }
}
