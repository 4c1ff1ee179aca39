//! JobSets that another queue manages.

use barrier_tests::{
    jobset::{Job, JobSet},
    lab,
    space::Space,
};
use serde_json::json;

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
