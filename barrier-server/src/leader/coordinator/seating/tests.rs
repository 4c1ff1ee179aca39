//! A change of leader with a lagging watch, which a real cluster cannot be made to show.

use barrier_core::pod_files::AGENT;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::*;
use crate::kube::cache::ChangeSet;

fn typed<T: DeserializeOwned>(object: Value) -> Arc<T> {
    Arc::new(serde_json::from_value(object).unwrap())
}

fn labels() -> Value {
    json!({upstream::REPLICATED_JOB: "w", upstream::JOB_INDEX: "0"})
}

fn pod(uid: &str) -> Arc<Pod> {
    let owner =
        json!({"apiVersion": "batch/v1", "kind": "Job", "name": "w", "uid": "job", "controller": true});
    let metadata = json!({"name": uid, "uid": uid, "labels": labels(), "ownerReferences": [owner]});
    typed(json!({"metadata": metadata, "spec": {"nodeName": "n"}, "status": {"podIP": "192.0.2.1"}}))
}

/// That of a new leader, for one Job of one pod. Its watches have shown the Job, and no pod.
fn seating(record: &[u8]) -> Seating {
    let template =
        json!({"spec": {"template": {"spec": {"containers": [{"name": "main", "command": [AGENT]}]}}}});
    let jobset: Arc<JobSet> =
        typed(json!({"spec": {"replicatedJobs": [{"name": "w", "template": template}]}}));
    let mut seating = Seating::new(jobset.clone(), Layout::of(&jobset).unwrap());
    seating.restore(record).unwrap();
    let job = typed(json!({"metadata": {"uid": "job", "labels": labels()}}));
    seating.apply(ChangeSet { jobs: vec![("job".into(), Some(job))], ..ChangeSet::default() });
    seating.resume(None, Time::default());
    assert_eq!(seating.decide(Time::default()).record, None);
    seating
}

fn arrive(seating: &mut Seating, uid: &str) -> JoinStream {
    seating.apply(ChangeSet { pods: vec![(uid.into(), Some(pod(uid)))], ..ChangeSet::default() });
    seating.enter(&pod(uid), "main", 7).unwrap().2
}

fn record_after_releasing(uid: &str, earlier: &[u8]) -> Vec<u8> {
    let mut seating = seating(earlier);
    let _wait = arrive(&mut seating, uid);
    seating.decide(Time::default()).record.unwrap()
}

#[test]
fn a_release_stands_for_a_pod_that_the_new_leader_sees_late() {
    let mut successor = seating(&record_after_releasing("a", &[]));
    let release = arrive(&mut successor, "a").verdict.try_recv().unwrap().unwrap();
    assert_eq!(release.round, 1);
}

#[test]
fn a_pod_that_went_while_nobody_led_leaves_the_next_record() {
    let successor = seating(&record_after_releasing("b", &record_after_releasing("a", &[])));
    let is_known = |uid| successor.rooms[0].gang.place_of(0, PodId::of(uid)).is_some();
    assert_eq!(["a", "b"].map(is_known), [false, true]);
}
