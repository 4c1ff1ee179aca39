//! What one pod event costs the planner while a long queue waits for a full cluster. It needs no cluster.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use barrier_core::Time;
use barrier_kube::{
    api::{job::Job, jobset, node::Node, pod::Pod},
    call::{ApiCall, Reply, Response},
    fenced::Verb,
    messages::CoordinatorState,
    workload::{
        WorkloadId,
        objects::{ClusterObjects, Indexed},
    },
};
use barrier_planner::{Effect, Input, Planner, PlannerConfig, Snapshot};
use barrier_tests::jobset::JobSet;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::{
    fleet::{self, NODES_A_DOMAIN},
    plan::{injected, job_of, pod_of, trimmed},
    report::Report,
    rounds,
};

const NODES: usize = 5000;
/// Passes before the first that counts, so that every JobSet has stalled and the deadlock rules look at it.
const WARM_UP: usize = 30;

pub fn run(report: &mut Report) {
    let mut leaders = [200, 2000].map(Leader::with_queue);
    let times: Vec<_> = (0..rounds()).map(|_| leaders.each_mut().map(Leader::pod_event)).collect();
    let [few, many] = report.medians(["queue_200_ms", "queue_2000_ms"], &times);
    report.set("queue_growth_10x", many / few);
}

struct Leader {
    objects: ClusterObjects,
    planner: Planner,
    now: Time,
    /// The last place in the queue that a JobSet has been told.
    last_place: i32,
}

impl Leader {
    /// A Job's pod has all the accelerators of each node, and a DaemonSet's pod runs beside it.
    fn with_queue(jobsets: usize) -> Self {
        let (rules, now) =
            (PlannerConfig::new(vec!["rack".into()], Duration::from_secs(20)), Time::from_secs(1));
        let planner = Planner::new(rules, "ledger", 1, now);
        let mut leader = Self { objects: ClusterObjects::default(), planner, now, last_place: 0 };
        for node in 0..NODES {
            leader.add::<Node>(fleet::node(node, NODES_A_DOMAIN));
            leader.add::<Pod>(neighbour(
                "Job",
                node,
                node,
                json!({"cpu": "32", "lab.test/accelerator": "8"}),
            ));
            leader.add::<Pod>(neighbour("DaemonSet", node, node, json!({"cpu": "1"})));
        }
        (0..jobsets).for_each(|number| leader.enqueue(number));
        (0..WARM_UP).for_each(|_| _ = leader.pod_event());
        assert_eq!(leader.last_place as usize, jobsets, "not all are in the queue");
        leader
    }

    /// Of 2 to 8 pods, in three shapes. Every other one wants a rack for each slice.
    fn enqueue(&mut self, number: usize) {
        let (slices, width) = (1 + number / 2 % 2, 2 + number / 4 % 3);
        let jobset = JobSet::new([fleet::job("w", slices as u32, width as u32, 1 << (number / 12 % 3))]);
        let jobset = if number % 2 == 1 { jobset.setting("exclusive-topology", "rack") } else { jobset };
        let jobset = injected(jobset, &format!("set-{number:04}"));
        for slice in 0..slices {
            self.add::<Job>(job_of(&jobset, slice));
            (0..width).for_each(|index| _ = self.add::<Pod>(pod_of(&jobset, slice, index)));
        }
        let id = WorkloadId::of(&self.add::<jobset::JobSet>(jobset));
        self.planner.handle(Input::Coordinator(id, CoordinatorState::NotStarted), self.now);
    }

    fn add<K: DeserializeOwned + Indexed>(&mut self, object: Value) -> Arc<K> {
        let object = trimmed::<K>(object);
        self.objects.apply(None, Some(object.clone()));
        object
    }

    /// Somebody's small pod is bound, which changes the room on a node.
    fn pod_event(&mut self) -> Duration {
        self.now = self.now + Duration::from_secs(1);
        let number = self.now.0.as_secs() as usize;
        let pod = neighbour("ReplicaSet", number, number % NODES, json!({"cpu": "1"}));
        let started = Instant::now();
        self.add::<Pod>(pod);
        self.planner.handle(Input::Snapshot(Snapshot::of(&self.objects)), self.now);
        while let Some(effect) = self.planner.poll() {
            match effect {
                Effect::Call(request) => self.answer(request),
                Effect::Direct(_, directive) => {
                    let place = directive.report.and_then(|report| report.admission.position);
                    self.last_place = self.last_place.max(place.unwrap_or_default());
                }
                Effect::Event(_) => {}
            }
        }
        started.elapsed()
    }

    /// As the API server and the scheduler of a full cluster would.
    fn answer(&mut self, request: ApiCall) {
        let response = match &request {
            ApiCall::Ledger(step) if step.verb == Verb::Read => Response::Absent,
            ApiCall::Ledger(step) => Response::Ledger(Box::new((*step.object).clone())),
            ApiCall::UngatePod(ungate) => {
                let mut pod = Pod::clone(&ungate.pod);
                let refused = json!([{"type": "PodScheduled", "status": "False", "reason": "Unschedulable"}]);
                pod.spec.scheduling_gates.clear();
                pod.status.conditions = serde_json::from_value(refused).unwrap();
                self.objects.apply(Some(ungate.pod.clone()), Some(Arc::new(pod)));
                Response::Done
            }
            _ => Response::Done,
        };
        self.planner.handle(Input::Reply(Reply { request, result: Ok(response) }), self.now);
    }
}

fn neighbour(kind: &str, number: usize, node: usize, requests: Value) -> Value {
    let name = format!("{kind}-{number}").to_lowercase();
    let owner = json!({"apiVersion": "v1", "kind": kind, "name": name, "uid": name, "controller": true});
    json!({
        "metadata": {"name": name, "uid": name, "namespace": "others", "ownerReferences": [owner]},
        "spec": {
            "nodeName": format!("fleet-{node}"),
            "restartPolicy": if kind == "Job" { "Never" } else { "Always" },
            "containers": [{"name": "main", "resources": {"requests": requests}}],
        },
    })
}
