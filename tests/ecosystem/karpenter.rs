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

const SLICES: usize = 8;

/// How NodePools offer domains.
#[derive(Clone, Copy)]
enum Layout {
    /// Each is one.
    Names,
    /// Each has a label of its own.
    Labels,
    /// One lists them in a requirement.
    Requirement,
}

/// NodePools whose nodes each hold one pod, and are removed as soon as they are empty.
struct Pools {
    scenario: String,
    key: &'static str,
    manifests: String,
}

impl Pools {
    fn create(space: &Space, layout: Layout, domains: usize) -> Self {
        lab(&["karpenter"]);
        let scenario = space.namespace.clone();
        let names: Vec<_> = (0..domains).map(|number| format!("{scenario}-{number}")).collect();
        let pool = |name: &String| {
            let mut labels = json!({"scenario": scenario});
            let mut requirements = vec![
                json!({"key": "node.kubernetes.io/instance-type", "operator": "In", "values": ["c-2x-amd64-linux"]}),
            ];
            match layout {
                Layout::Names => {}
                Layout::Labels => labels["rack"] = json!(name),
                Layout::Requirement => {
                    requirements.push(json!({"key": "rack", "operator": "In", "values": names}))
                }
            }
            let spec = json!({
                "nodeClassRef": {"group": "karpenter.kwok.sh", "kind": "KWOKNodeClass", "name": scenario},
                "requirements": requirements,
                "taints": [{"key": "accelerator", "effect": "NoSchedule"}],
            });
            let spec = json!({
                "template": {"metadata": {"labels": labels}, "spec": spec},
                "disruption": {"consolidateAfter": "0s", "budgets": [{"nodes": "100%"}]},
            });
            json!({"apiVersion": "karpenter.sh/v1", "kind": "NodePool", "metadata": {"name": name}, "spec": spec})
        };
        let (key, count) = match layout {
            Layout::Names => ("karpenter.sh/nodepool", domains),
            Layout::Labels => ("rack", domains),
            Layout::Requirement => ("rack", 1),
        };
        let class = json!({"apiVersion": "karpenter.kwok.sh/v1alpha1", "kind": "KWOKNodeClass", "metadata": {"name": scenario}});
        let manifests: String = [class]
            .into_iter()
            .chain(names[..count].iter().map(pool))
            .map(|object| format!("{object}\n"))
            .collect();
        space.kubectl(&["create", "-f-"], &manifests).unwrap();
        for name in &names[..count] {
            space.kubectl(&["wait", "--for=condition=Ready", "nodepool", name], "").unwrap();
        }
        Self { scenario, key, manifests }
    }

    fn domain_of(&self, node: &Value) -> String {
        node["metadata"]["labels"][self.key].to_string()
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
        nodes.sort_by_key(|node| (self.domain_of(node), name(node).to_owned()));
        nodes
    }
}

impl Drop for Pools {
    fn drop(&mut self) {
        let _ = kubectl("default", &["delete", "--wait=false", "-f-"], &self.manifests);
    }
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
        (pod["metadata"]["labels"]["job-name"].to_string(), pools.domain_of(node))
    };
    let places: BTreeSet<_> = space.live_pods("train").iter().map(place).collect();
    assert_eq!(
        [places.len(), BTreeSet::from_iter(places.iter().map(|(_, pool)| pool)).len()],
        [slices; 2],
        "{places:?}"
    );
}

#[test]
fn node_pools_are_the_domains() {
    grow_from_zero_and_replace_a_node(Layout::Names, "jobset-barrier.dev/exclusive-topology");
}

#[test]
fn a_label_of_each_node_pool_is_its_domain() {
    grow_from_zero_and_replace_a_node(Layout::Labels, "jobset-barrier.dev/exclusive-topology");
}

#[test]
fn one_node_pool_lists_the_domains_for_jobsets_node_selector() {
    let strategy =
        "alpha.jobset.sigs.k8s.io/node-selector: 'true', alpha.jobset.sigs.k8s.io/exclusive-topology";
    grow_from_zero_and_replace_a_node(Layout::Requirement, strategy);
}

fn grow_from_zero_and_replace_a_node(layout: Layout, annotation: &str) {
    let space = Space::new();
    let pools = Pools::create(&space, layout, SLICES + 2);
    space.create(
        &JobSet::new([pools.job(SLICES)])
            .with(&format!("metadata: {{annotations: {{{annotation}: {}}}}}", pools.key)),
    );
    // None is Ready yet, so none was asked for after another had come.
    let nodes = pools.await_nodes(2 * SLICES);
    assert_eq!(BTreeSet::from_iter(nodes.iter().map(|node| pools.domain_of(node))).len(), SLICES);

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

/// The control, which also gives Karpenter its time: a node that no pod holds is removed.
fn outlast_an_empty_node(space: &Space) {
    let space = space.sibling();
    let pools = Pools::create(&space, Layout::Names, 1);
    space.create(&JobSet::new([pools.job(1)]).unlabelled());
    make_ready(&pools.await_nodes(2));
    space.scheduled("train", 2, 0);
    space.delete("jobsets/train");
    pools.await_nodes(0);
}
