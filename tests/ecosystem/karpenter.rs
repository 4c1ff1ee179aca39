//! Beside real Karpenter. Its kwok provider makes Node objects, and the scenario makes them Ready, as a kubelet would.

use std::{collections::BTreeSet, time::Instant};

use barrier_tests::{
    history::is_bound,
    jobset::{Job, JobSet},
    lab::{self, kubectl, lab, list, name, send},
    placement::{await_placeholders, placeholders},
    space::Space,
    until,
};
use parking_lot::Mutex;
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
fn eight_slices_get_their_domains_from_zero_and_a_lost_node_is_replaced() {
    let _turn = Space::alone();
    // The chart's default. The last pool takes longer than the lab's.
    lab::upgrade("admission.yieldAfter=5m");
    let ours = "jobset-barrier.dev/exclusive-topology";
    let by_selector =
        "alpha.jobset.sigs.k8s.io/node-selector: 'true', alpha.jobset.sigs.k8s.io/exclusive-topology";
    std::thread::scope(|scope| {
        for (layout, annotation) in
            [(Layout::Names, ours), (Layout::Labels, ours), (Layout::Requirement, by_selector)]
        {
            scope.spawn(move || grow_from_zero_and_replace_a_node(layout, annotation));
        }
    });
    lab(&["chart"]);
    lab::await_rollout();
}

fn grow_from_zero_and_replace_a_node(layout: Layout, annotation: &str) {
    let space = Space::beside_another();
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
    let are_held = |pods: &Vec<Value>| {
        early.iter().all(|node| pods.iter().any(|pod| pod["spec"]["nodeName"] == name(node)))
    };
    until("the early pools to be held", || placeholders(&space), are_held);
    outlast_an_empty_node(&space);
    assert!(!space.list("pods").iter().any(is_bound));
    assert_eq!(
        Vec::from_iter(pools.await_nodes(2 * SLICES).iter().map(name)),
        Vec::from_iter(nodes.iter().map(name))
    );

    // One at a time, for the figure's sake.
    static LAST_POOL: Mutex<()> = Mutex::new(());
    let turn = LAST_POOL.lock();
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
    drop(turn);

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
