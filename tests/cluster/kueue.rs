//! Beside real Kueue.

use barrier_tests::{
    history::is_unschedulable,
    jobset::{Job, JobSet},
    lab::{self, lab},
    nodes::Nodes,
    space::{Space, learnt},
    until,
};
use serde_json::json;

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

#[test]
fn a_jobset_is_not_queued_if_kueue_manages_its_owner() {
    let space = Space::new();
    // Only the owner's name and labels are read, so any kind of that name will do.
    let kind = "{apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, metadata: {name: trainjobs.trainer.kubeflow.org}, \
        spec: {group: trainer.kubeflow.org, scope: Namespaced, names: {kind: TrainJob, plural: trainjobs}, \
        versions: [{name: v1alpha1, served: true, storage: true, schema: {openAPIV3Schema: {type: object}}}]}}";
    space.kubectl(&["apply", "--server-side", "-f-"], &format!("---\n{kind}")).unwrap();
    let (version, labels) = ("trainer.kubeflow.org/v1alpha1", json!({"kueue.x-k8s.io/queue-name": "team"}));
    let owner =
        json!({"apiVersion": version, "kind": "TrainJob", "metadata": {"name": "owner", "labels": labels}});
    let owner = barrier_tests::eventually("the kind", || {
        lab::send("POST", &format!("/apis/{version}/namespaces/{}/trainjobs", space.namespace), &owner)
    });

    let reference = format!(
        "{{apiVersion: {version}, kind: TrainJob, name: owner, controller: true, uid: {}}}",
        owner["metadata"]["uid"]
    );
    space.create(
        &JobSet::new([Job::new("w", 1, 1).on("nowhere")])
            .setting("admission", "strict")
            .with(&format!("metadata: {{ownerReferences: [{reference}]}}")),
    );
    let admission = space.status("admission", |status| status.admission.is_some()).admission.unwrap();
    assert_eq!(
        (admission.admitted, admission.message.as_str()),
        (true, "not queued here, as it is managed by Kueue, through its owner")
    );
}
