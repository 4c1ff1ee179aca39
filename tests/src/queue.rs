//! What scenarios of the queue set up, and ask.

use barrier_kube::api::barrier::AdmissionStatus;
use serde_json::{Value, json};

use crate::{
    history::{is_bound, is_unschedulable},
    jobset::{Job, JobSet},
    lab::{is_live, send},
    space::Space,
    until,
};

pub const HOST_PORT: &str = "ports: [{containerPort: 9100, hostPort: 9100}]";

/// Runs a scenario with the label, and then its control without. `create` leaves the label out there.
pub fn with_and_without_label(scenario: impl Fn(&Space, bool, &dyn Fn(&str, &JobSet))) {
    for is_labelled in [true, false] {
        let space = Space::new();
        let create = |name: &str, jobset: &JobSet| {
            let jobset = jobset.clone().named(name);
            space.create(&if is_labelled { jobset } else { jobset.unlabelled() });
        };
        scenario(&space, is_labelled, &create);
    }
}

/// Its pods name a volume claim that does not exist.
pub fn without_its_volume(mut job: Job) -> Job {
    let volume = json!({"name": "data", "persistentVolumeClaim": {"claimName": "absent"}});
    job.pod_mut()["volumes"].as_array_mut().unwrap().push(volume);
    job
}

impl Space {
    #[track_caller]
    pub fn admission(&self, jobset: &str, wanted: impl Fn(&AdmissionStatus) -> bool) -> AdmissionStatus {
        let status =
            self.status_of(jobset, "its admission", |status| status.admission.as_ref().is_some_and(&wanted));
        status.admission.unwrap()
    }

    /// With no restart.
    #[track_caller]
    pub fn completes(&self, jobset: &str) {
        assert_eq!(self.ends(jobset, "Completed")["status"]["restarts"], 0);
    }

    pub fn live_pods(&self, jobset: &str) -> Vec<Value> {
        let pods = self.list(&format!("pods?labelSelector=jobset.sigs.k8s.io/jobset-name={jobset}"));
        pods.into_iter().filter(is_live).collect()
    }

    /// Waits until the scheduler has bound so many of the JobSet's pods, and refused so many.
    #[track_caller]
    pub fn scheduled(&self, jobset: &str, bound: usize, refused: usize) {
        let look = || {
            let pods = self.live_pods(jobset);
            [is_bound, is_unschedulable].map(|counts| pods.iter().filter(|pod| counts(pod)).count())
        };
        until(&format!("{jobset} to have {bound} bound and {refused} refused"), look, |seen| {
            *seen == [bound, refused]
        });
    }

    pub fn limit_pods(&self, name: &str, pods: u32, scopes: &[&str]) {
        let quota = json!({"metadata": {"name": name}, "spec": {"hard": {"pods": pods}, "scopes": scopes}});
        send("POST", &self.path("resourcequotas"), &quota).unwrap();
        let look = || self.get(&format!("resourcequotas/{name}"));
        until("the quota to count", look, |quota| quota["status"]["used"]["pods"] == "0");
    }

    /// Makes a PriorityClass of 100, and returns the field of a pod that names it.
    pub fn urgency(&self, preemption_policy: &str) -> String {
        self.class(100, preemption_policy)
    }

    pub fn priority(&self, value: i32) -> String {
        self.class(value, "PreemptLowerPriority")
    }

    fn class(&self, value: i32, preemption_policy: &str) -> String {
        let name = format!("{}-{value}", self.namespace);
        let class =
            json!({"metadata": {"name": name}, "value": value, "preemptionPolicy": preemption_policy});
        send("POST", "/apis/scheduling.k8s.io/v1/priorityclasses", &class).unwrap();
        format!("priorityClassName: {name}")
    }
}
