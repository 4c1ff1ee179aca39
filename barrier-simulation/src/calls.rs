//! The calls between the leaders and the API server. They outlive their callers.

use std::time::Duration;

use barrier_core::Time;
use barrier_kube::{
    call::{ApiCall, Reply, Response},
    retry::Failure,
};

use crate::{api_server, cluster::Cluster, table::Id};

/// As the server's client has it.
const TIMEOUT: Duration = Duration::from_secs(15);

#[derive(Default)]
pub struct Calls {
    in_flight: Vec<Call>,
    /// What a scenario does to the calls that it picks.
    pub interference: Option<Interference>,
    pub ignores_versions: bool,
}

pub type Interference = Box<dyn FnMut(Caller, &ApiCall) -> Option<Fate>>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Caller {
    pub epoch: i64,
    /// The JobSet of a coordinator, or `None` for the planner.
    pub jobset: Option<Id>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fate {
    Served,
    /// With this HTTP status.
    Refused(u16),
    ReplyLost,
    /// For this step. It times out if that goes on.
    Delayed,
}

struct Call {
    caller: Caller,
    request: ApiCall,
    sent: Time,
    result: Option<Result<Response, Failure>>,
}

impl Calls {
    pub fn send(&mut self, caller: Caller, request: ApiCall, now: Time) {
        self.in_flight.push(Call { caller, request, sent: now, result: None });
    }

    /// Returns the requests that took effect.
    pub fn serve(&mut self, cluster: &mut Cluster) -> Vec<(Caller, ApiCall)> {
        let mut served = Vec::new();
        cluster.dice.rng.shuffle(&mut self.in_flight);
        for call in self.in_flight.iter_mut().filter(|call| call.result.is_none()) {
            let chosen = self.interference.as_mut().and_then(|choose| choose(call.caller, &call.request));
            let fate =
                chosen.unwrap_or_else(|| match cluster.dice.is_stormy.then(|| cluster.dice.rng.u8(..32)) {
                    Some(0) => Fate::Refused(500),
                    Some(1) => Fate::ReplyLost,
                    Some(2..8) => Fate::Delayed,
                    _ => Fate::Served,
                });
            let timeout = || Err(Failure::from_status(None, "timed out"));
            call.result = match fate {
                _ if cluster.now.since(call.sent) >= TIMEOUT => Some(timeout()),
                Fate::Delayed => None,
                Fate::Refused(code) => Some(Err(api_server::failure(code))),
                Fate::Served | Fate::ReplyLost => {
                    let result = api_server::serve(cluster, &call.request, !self.ignores_versions);
                    served.extend(result.is_ok().then(|| (call.caller, call.request.clone())));
                    Some(if fate == Fate::Served { result } else { timeout() })
                }
            };
        }
        served
    }

    pub fn take_replies(&mut self, cluster: &mut Cluster) -> Vec<(Caller, Reply)> {
        let answered = self.in_flight.extract_if(.., |call| call.result.is_some() && cluster.dice.happens());
        answered
            .map(|call| (call.caller, Reply { request: call.request, result: call.result.unwrap() }))
            .collect()
    }

    pub fn has_replies(&self) -> bool {
        self.in_flight.iter().any(|call| call.result.is_some())
    }
}
