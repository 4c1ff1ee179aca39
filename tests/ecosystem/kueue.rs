//! Beside real Kueue.

use barrier_tests::{
    history::is_unschedulable,
    jobset::{Job, JobSet},
    lab::lab,
    nodes::Nodes,
    space::{Space, learnt},
    until,
};

#[test]
fn kueue_queues_in_our_place_and_the_start_is_still_held() {
    let space = Space::new();
    let nodes = Nodes::new(&space);
    lab(&["kueue"]);
    // A queue that covers accelerators only, so any CPU request of ours would keep the JobSet out.
    let name = &space.namespace;
    let queues = format!(
        "---\n{{apiVersion: kueue.x-k8s.io/v1beta2, kind: ResourceFlavor, metadata: {{name: {name}}}}}\n---\n\
         {{apiVersion: kueue.x-k8s.io/v1beta2, kind: ClusterQueue, metadata: {{name: {name}}}, spec: {{namespaceSelector: {{}}, resourceGroups: \
           [{{coveredResources: [lab.test/accelerator], flavors: [{{name: {name}, resources: [{{name: lab.test/accelerator, nominalQuota: 24}}]}}]}}]}}}}\n---\n\
         {{apiVersion: kueue.x-k8s.io/v1beta2, kind: LocalQueue, metadata: {{name: team}}, spec: {{clusterQueue: {name}}}}}\n"
    );
    space.kubectl(&["create", "-f-"], &queues).unwrap();

    // Under `strict`, our own queue would let nothing through while there are no nodes.
    let jobset = JobSet::new([nodes.host(Job::new("w", 2, 1), 1)])
        .setting("admission", "strict")
        .setting("mode", "sidecar");
    space.create(&jobset.spec("suspend: true").with("metadata: {labels: {kueue.x-k8s.io/queue-name: team}}"));
    let admission = space.status("admission", |status| status.admission.is_some()).admission.unwrap();
    assert_eq!(
        (admission.policy.as_str(), admission.message.as_str()),
        ("off", "not queued here, as it is managed by Kueue")
    );
    until("pending pods", || space.list("pods"), |pods| pods.len() == 2 && pods.iter().all(is_unschedulable));

    nodes.real("main", 1);
    space.waiting(1, 2);
    space.started(0);
    nodes.real("main", 1);
    assert_eq!(learnt(&space.started(2), "RANK"), [0, 1]);
    space.ends("train", "Completed");
}
