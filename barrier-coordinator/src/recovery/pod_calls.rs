//! The calls that remove a pod or a Job. Each review wants them anew, until the watch shows their effect.

use std::collections::BTreeMap;

use barrier_kube::{
    api::pod::uid,
    request::{Reply, Request},
    retry::{Backoff, FailureKind},
};
use kube::ResourceExt;

use super::Step;
use crate::effect::Effect;

const MAX_IN_FLIGHT: usize = 16;

/// By the object's UID.
#[derive(Default)]
pub struct PodCalls(BTreeMap<String, Call>);

#[derive(Default)]
struct Call {
    is_in_flight: bool,
    is_done: bool,
    backoff: Backoff,
    /// Why it keeps being refused.
    trouble: Option<String>,
}

impl PodCalls {
    pub fn make(&mut self, wanted: Vec<Request>, step: &mut Step) {
        let wanted: BTreeMap<_, _> = wanted.into_iter().map(|it| (uid(it.object()).to_owned(), it)).collect();
        self.0.retain(|pod, call| call.is_in_flight || wanted.contains_key(pod));
        let mut in_flight = self.0.values().filter(|call| call.is_in_flight).count();
        for (pod, request) in wanted {
            let call = self.0.entry(pod).or_default();
            if in_flight < MAX_IN_FLIGHT
                && !call.is_in_flight
                && !call.is_done
                && step.now >= call.backoff.until
            {
                (call.is_in_flight, in_flight) = (true, in_flight + 1);
                step.effects.push_back(Effect::Call(request));
            }
        }
    }

    pub fn take_reply(&mut self, Reply { request, result }: Reply, step: &mut Step) {
        let pod = uid(request.object());
        let Some(call) = self.0.get_mut(pod) else { return };
        call.is_in_flight = false;
        match (result, &request) {
            (Err(failure), _) if failure.kind != FailureKind::NotFound => {
                call.backoff.fail(step.now);
                if failure.kind == FailureKind::Refused
                    && call.trouble.replace(request.explain(&failure)).is_none()
                {
                    step.warn("WriteRefused", pod, request.explain(&failure));
                }
                return;
            }
            (Ok(_), Request::ForceDeletePod(forced)) => {
                let node = forced.spec.node_name.as_deref().unwrap_or_default();
                let message =
                    format!("force-deleted pod {}, as node {node} is unreachable", forced.name_any());
                step.warn("ForceDeleted", pod, message);
            }
            _ => {}
        }
        (call.is_done, call.trouble) = (true, None);
    }

    pub fn trouble(&self) -> Option<String> {
        self.0.values().find_map(|call| call.trouble.clone())
    }
}
