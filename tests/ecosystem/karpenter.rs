//! Beside real Karpenter. Its kwok provider makes Node objects, and the scenario makes them Ready, as a kubelet would.

use std::{collections::BTreeSet, time::Instant};

use barrier_tests::{
    history::is_bound,
    jobset::{Job, JobSet},
    lab::{kubectl, lab, list, name, send},
    placement::{await_placeholders, placeholders},
    space::Space,
    until,
};
use serde_json::{Value, json};

const KEY: &str = "karpenter.sh/nodepool";
const SLICES: usize = 8;

/// NodePools whose nodes each hold one pod, and are removed as soon as they are empty.
struct Pools {
    scenario: String,
    manifests: String,
}

impl Pools {
    fn create(space: &Space, count: usize) -> Self {
        lab(&["karpenter"]);
        let scenario = space.namespace.clone();
        let class = json!({"apiVersion": "karpenter.kwok.sh/v1alpha1", "kind": "KWOKNodeClass", "metadata": {"name": scenario}});
        let pool = |number| {
            let spec = json!({
                "nodeClassRef": {"group": "karpenter.kwok.sh", "kind": "KWOKNodeClass", "name": scenario},
                "requirements": [{"key": "node.kubernetes.io/instance-type", "operator": "In", "values": ["c-2x-amd64-linux"]}],
                "taints": [{"key": "accelerator", "effect": "NoSchedule"}],
            });
            let spec = json!({
                "template": {"metadata": {"labels": {"scenario": scenario}}, "spec": spec},
                "disruption": {"consolidateAfter": "0s", "budgets": [{"nodes": "100%"}]},
            });
            json!({"apiVersion": "karpenter.sh/v1", "kind": "NodePool", "metadata": {"name": format!("{scenario}-{number}")}, "spec": spec})
        };
        let manifests: String =
            [class].into_iter().chain((0..count).map(pool)).map(|object| format!("{object}\n")).collect();
        space.kubectl(&["create", "-f-"], &manifests).unwrap();
        space.kubectl(&["wait", "--for=condition=Ready", "nodepools", "--all"], "").unwrap();
        Self { scenario, manifests }
    }

    fn job(&self, slices: usize) -> Job {
        let selector = format!("nodeSelector: {{pool: null, scenario: {}}}", self.scenario);
        let job = Job::new("w", slices as u32, 2).pod(&format!(
            "{selector}, tolerations: [{{key: accelerator}}], terminationGracePeriodSeconds: 0"
        ));
        job.main("resources: {requests: {cpu: 1500m}}")
    }

    fn nodes(&self) -> Vec<Value> {
        list(&format!("/api/v1/nodes?labelSelector=scenario={}", self.scenario))
    }

    #[track_caller]
    fn await_nodes(&self, count: usize) -> Vec<Value> {
        let mut nodes = until(&format!("{count} nodes"), || self.nodes(), |nodes| nodes.len() == count);
        nodes.sort_by_key(pool_of);
        nodes
    }
}

impl Drop for Pools {
    fn drop(&mut self) {
        let _ = kubectl("default", &["delete", "--wait=false", "-f-"], &self.manifests);
    }
}

fn pool_of(node: &Value) -> String {
    node["metadata"]["labels"][KEY].to_string()
}

fn make_ready(nodes: &[Value]) {
    for node in nodes {
        let ready = json!({"status": {"conditions": [{"type": "Ready", "status": "True"}]}});
        send("PATCH", &format!("/api/v1/nodes/{}/status", name(node)), &ready).unwrap();
    }
}

#[track_caller]
fn await_one_pool_each(space: &Space, pools: &Pools, slices: usize) {
    space.scheduled("train", 2 * slices, 0);
    let nodes = pools.nodes();
    let place = |pod: &Value| {
        let node = nodes.iter().find(|node| pod["spec"]["nodeName"] == name(node)).unwrap();
        (pod["metadata"]["labels"]["job-name"].to_string(), pool_of(node))
    };
    let places: BTreeSet<_> = space.live_pods("train").iter().map(place).collect();
    assert_eq!(
        [places.len(), BTreeSet::from_iter(places.iter().map(|(_, pool)| pool)).len()],
        [slices; 2],
        "{places:?}"
    );
}

#[test]
fn eight_slices_get_their_pools_from_zero_and_a_lost_node_is_replaced() {
    let by_selector = format!(
        "alpha.jobset.sigs.k8s.io/exclusive-topology: {KEY}, alpha.jobset.sigs.k8s.io/node-selector: 'true'"
    );
    for annotations in [format!("jobset-barrier.dev/exclusive-topology: {KEY}"), by_selector] {
        let space = Space::new();
        let pools = Pools::create(&space, SLICES + 2);
        space.create(
            &JobSet::new([pools.job(SLICES)]).with(&format!("metadata: {{annotations: {{{annotations}}}}}")),
        );
        // None is Ready yet, so none was asked for after another had come.
        let nodes = pools.await_nodes(2 * SLICES);
        assert_eq!(BTreeSet::from_iter(nodes.iter().map(pool_of)).len(), SLICES);

        let (early, late) = nodes.split_at(2 * SLICES - 2);
        make_ready(early);
        until(
            "the early pools to be held",
            || placeholders(&space).iter().filter(|pod| is_bound(pod)).count(),
            |&held| held == early.len(),
        );
        outlast_an_empty_node(&space);
        assert!(!space.list("pods").iter().any(is_bound));
        assert_eq!(
            Vec::from_iter(pools.await_nodes(2 * SLICES).iter().map(name)),
            Vec::from_iter(nodes.iter().map(name))
        );

        make_ready(late);
        let came = Instant::now();
        until(
            "the gates to lift",
            || space.list("pods"),
            |pods| pods.iter().all(|pod| pod["spec"]["schedulingGates"].is_null()),
        );
        println!("the gates were lifted {:?} after the last node was Ready", came.elapsed());
        await_one_pool_each(&space, &pools, SLICES);
        await_placeholders(&space, 0);

        send("DELETE", &format!("/api/v1/nodes/{}", name(&nodes[0])), &Value::Null).unwrap();
        let is_new = |node: &Value| nodes.iter().all(|old| name(old) != name(node));
        let new = until(
            "a new node",
            || Vec::from_iter(pools.nodes().into_iter().filter(is_new)),
            |new| !new.is_empty(),
        );
        make_ready(&new);
        until(
            "it to be used",
            || space.list("pods"),
            |pods| pods.iter().any(|pod| pod["spec"]["nodeName"] == name(&new[0])),
        );
        await_one_pool_each(&space, &pools, SLICES);
        pools.await_nodes(2 * SLICES);
        space.delete("jobsets/train");
        pools.await_nodes(0);
    }
}

/// The control, which also gives Karpenter its time: a node that no pod holds is removed.
fn outlast_an_empty_node(space: &Space) {
    let space = space.sibling();
    let pools = Pools::create(&space, 1);
    space.create(&JobSet::new([pools.job(1)]).unlabelled());
    make_ready(&pools.await_nodes(2));
    space.scheduled("train", 2, 0);
    space.delete("jobsets/train");
    pools.await_nodes(0);
}
