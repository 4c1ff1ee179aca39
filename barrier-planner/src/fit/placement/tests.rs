use barrier_kube::{
    capacity::{Node, Taint},
    testing::seeded,
};
use proptest::prelude::*;

use super::*;
use crate::fit::{
    capacity::{Capacity, Nodes, Tenant, Usage},
    testing::{cpus, node, pods},
};

const NOW: Time = Time(std::time::Duration::from_secs(5));

/// Pools `p0`, `p1`..., with nodes of these sizes.
fn pools(sizes: &[&[u32]]) -> Vec<Arc<Node>> {
    let pools = sizes.iter().enumerate();
    pools
        .flat_map(|(pool, sizes)| {
            sizes.iter().map(move |&size| node("n", size, &[("pool", &format!("p{pool}"))]))
        })
        .collect()
}

fn need(name: &str, slices: usize, pods: Pods) -> Need {
    let owners =
        (0..slices).map(|slice| Owner { name: format!("{name}-{slice}"), ..Owner::default() }).collect();
    Need { key: "pool".into(), pods: vec![pods], owners, ..Need::default() }
}

fn held(values: &[&str]) -> Vec<Claim> {
    let claim = |(slice, value): (usize, &&str)| Claim {
        owner: format!("w-{slice}"),
        key: "pool".into(),
        value: (*value).into(),
        since: Time::default(),
    };
    values.iter().enumerate().map(claim).collect()
}

fn domains(capacity: &Capacity, needs: &[Need], held: &[Claim]) -> Result<Vec<String>, String> {
    let claims = plan(&capacity.for_jobset(0, Usage::default()), needs, held, NOW)
        .map_err(|error| error.to_string())?;
    Ok(claims.into_iter().map(|claim| claim.value).collect())
}

#[test]
fn slices_get_the_smallest_domains_that_fit() {
    let nodes = Nodes::new(pools(&[&[4, 4, 4], &[4], &[8, 8], &[4, 4]]));
    assert_eq!(domains(&Capacity::new(&nodes), &[need("w", 2, pods(2, 4, &[]))], &[]).unwrap(), ["p3", "p2"]);
}

#[test]
fn there_is_no_plan_for_some_and_each_domain_says_why() {
    let mut list = pools(&[&[4], &[4], &[4], &[2], &[4], &[4], &[4], &[4]]);
    Arc::make_mut(&mut list[4]).usable = false;
    Arc::make_mut(&mut list[5]).taints.push(Taint { key: "spot".into(), ..Taint::default() });
    let nodes = Nodes::new(list);
    let mut capacity = Capacity::new(&nodes);
    capacity.bind(0, &cpus(1), None);
    capacity.bind(1, &cpus(0), Some(&Tenant::new(None, "team", "team/etl")));
    capacity.claim([2], &Tenant::new(Some(1), "team", "team/other"));
    capacity.bind(6, &cpus(2), None);
    let need =
        Need { allowed: (0..7).map(|pool| format!("p{pool}")).collect(), ..need("w", 3, pods(1, 3, &[])) };

    let survey = survey(&capacity.for_jobset(0, Usage::default()), &need, &need.owners[0]);
    let reasons: Vec<_> = survey
        .iter()
        .map(|(_, fit)| fit.as_ref().map_or_else(Misfit::to_string, |()| "fits".into()))
        .collect();
    let expected = [
        "fits",
        "in use by team/etl",
        "claimed by team/other",
        "needs 1 cpu more",
        "no node that its pods select is Ready and schedulable",
        "its pods do not tolerate the taint spot",
        "needs 1 cpu more",
        "not among its domains",
    ];
    assert_eq!(reasons, expected);
    let error = domains(&capacity, &[need], &[]).unwrap_err();
    assert!(
        error.starts_with(
            "found 1 of 3 domains by pool for w-0, w-1 and 1 more; passed over: p1 (in use by team/etl), "
        ),
        "{error}"
    );
}

#[test]
fn held_domains_stay_unless_they_no_longer_fit_and_no_pod_is_in_them() {
    let nodes = Nodes::new(pools(&[&[4], &[4, 4], &[1]]));
    let (capacity, mut need) = (Capacity::new(&nodes), need("w", 2, pods(1, 4, &[])));
    let claims = plan(
        &capacity.for_jobset(0, Usage::default()),
        std::slice::from_ref(&need),
        &held(&["p1", "p2"]),
        NOW,
    )
    .unwrap();
    assert_eq!(
        claims.iter().map(|claim| (claim.value.as_str(), claim.since)).collect::<Vec<_>>(),
        [("p1", Time::default()), ("p0", NOW)]
    );
    need.owners[1].pinned = true;
    assert_eq!(domains(&capacity, &[need], &held(&["p1", "p2"])).unwrap(), ["p1", "p2"]);
}

#[test]
fn a_held_domain_is_handed_on_if_only_that_places_everyone() {
    let nodes = Nodes::new(pools(&[&[8], &[4]]));
    let needs = [need("w", 1, pods(1, 4, &[])), need("x", 1, pods(1, 8, &[]))];
    assert_eq!(domains(&Capacity::new(&nodes), &needs, &held(&["p0"])).unwrap(), ["p1", "p0"]);
}

#[test]
fn domains_of_different_keys_share_no_node() {
    let nodes =
        Nodes::new(vec![node("a", 4, &[("pool", "p0"), ("rack", "r0")]), node("b", 4, &[("pool", "p1")])]);
    let needs = [need("w", 1, pods(1, 4, &[])), Need { key: "rack".into(), ..need("x", 1, pods(1, 4, &[])) }];
    assert_eq!(domains(&Capacity::new(&nodes), &needs, &[]).unwrap(), ["p1", "r0"]);
}

/// The fewest nodes in any assignment of a pool to each slice of `count` pods of `size`.
fn brute_force(slices: &[(u32, u32)], pools: &[Vec<u32>], used: u32) -> Option<usize> {
    let Some((&(count, size), rest)) = slices.split_first() else { return Some(0) };
    let fitting = pools.iter().enumerate().filter(|(pool, nodes)| {
        used & 1 << pool == 0 && nodes.iter().map(|node| node / size).sum::<u32>() >= count
    });
    fitting.filter_map(|(pool, nodes)| Some(nodes.len() + brute_force(rest, pools, used | 1 << pool)?)).min()
}

proptest! {
    #![proptest_config(seeded(3000))]

    #[test]
    fn a_plan_is_found_whenever_one_exists_and_uses_the_fewest_nodes(
        sizes in prop::collection::vec(prop::collection::vec(1..=6_u32, 1..=4), 2..=7),
        shapes in prop::collection::vec((1..=2_usize, 1..=3_u32, 1..=5_u32), 1..=3),
    ) {
        let nodes = Nodes::new(pools(&sizes.iter().map(Vec::as_slice).collect::<Vec<_>>()));
        let needs: Vec<_> = shapes.iter().enumerate().map(|(job, &(slices, count, size))| need(&job.to_string(), slices, pods(count, size, &[]))).collect();
        let slices: Vec<_> = shapes.iter().flat_map(|&(slices, count, size)| vec![(count, size); slices]).collect();

        let chosen = domains(&Capacity::new(&nodes), &needs, &[]).ok();
        let chosen: Option<Vec<usize>> = chosen.map(|values| values.iter().map(|value| value[1..].parse().unwrap()).collect());
        prop_assert_eq!(chosen.as_ref().map(|pools| pools.iter().map(|&pool| sizes[pool].len()).sum()), brute_force(&slices, &sizes, 0));
        if let Some(chosen) = chosen {
            prop_assert_eq!(chosen.iter().collect::<HashSet<_>>().len(), slices.len());
            prop_assert!(chosen.iter().zip(&slices).all(|(&pool, &slice)| brute_force(&[slice], &sizes[pool..=pool], 0).is_some()));
        }
    }
}
