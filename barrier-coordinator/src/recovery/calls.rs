//! Recovery's calls, which fail a Job, or remove a pod, its name in DNS or a Job.

use barrier_core::Time;
use barrier_kube::{
    api::pod::uid,
    call::{ApiCall, Reply},
    outbox::{Options, Outbox},
    retry::FailureKind,
};
use kube::ResourceExt;

use super::step::Step;
use crate::effect::Effect;

const MAX_IN_FLIGHT: usize = 16;

pub struct Calls(Outbox);

impl Default for Calls {
    fn default() -> Self {
        Self(Outbox::new(Options {
            max_in_flight: MAX_IN_FLIGHT,
            max_in_a_namespace: MAX_IN_FLIGHT,
            repeats_on_change: false,
        }))
    }
}

impl Calls {
    /// `wanted` lists a call for as long as the watch does not show its effect.
    pub fn make(&mut self, wanted: Vec<ApiCall>, step: &mut Step) {
        self.0.begin_pass();
        for call in wanted {
            self.0.push(call, step.now);
        }
        step.effects.extend(std::iter::from_fn(|| self.0.poll(step.now)).map(Effect::Call));
    }

    pub fn take_reply(&mut self, Reply { request, result }: Reply, step: &mut Step) {
        let failure = result.as_ref().err().filter(|failure| failure.kind != FailureKind::NotFound);
        if let Some(trouble) = self.0.finish(&request, failure, step.now) {
            step.warn("WriteRefused", uid(request.object()), trouble);
        }
        if let (Ok(_), ApiCall::ForceDeletePod(pod)) = (result, &request) {
            let node = pod.spec.node_name.as_deref().unwrap_or_default();
            let message = format!("force-deleted pod {}, as node {node} is unreachable", pod.name_any());
            step.warn("ForceDeleted", uid(&pod.metadata), message);
        }
    }

    pub fn has_sent(&self, call: &ApiCall) -> bool {
        self.0.is_in_flight(call)
    }

    pub fn deadline(&self) -> Option<Time> {
        self.0.deadline()
    }

    pub fn trouble(&self) -> Option<String> {
        self.0.trouble()
    }
}
