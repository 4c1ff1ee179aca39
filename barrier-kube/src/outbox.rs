//! The calls that a state machine wants made. Its owner lists them anew in each pass, until the watch shows their
//! effect. Each object is retried by itself, and each namespace has its own share of the calls in flight, so that
//! a call that is refused or hangs holds up no other.

use std::{
    collections::{BTreeMap, VecDeque},
    time::Duration,
};

use barrier_core::Time;

use crate::{
    call::ApiCall,
    retry::{Failure, FailureKind, Tries},
};

/// A write for an object that has just changed is refused too, so failures are reported only once
/// there have been more than this many, or they have gone on for this long.
const QUIET_FAILURES: u32 = 2;
const QUIET_FOR: Duration = Duration::from_secs(10);

/// An object that was created may be deleted before any pass sees it, so it is created again after this long.
const CREATE_AGAIN_AFTER: Duration = Duration::from_secs(5);

pub struct Outbox {
    options: Options,
    /// By their object: see [`key`].
    sent: BTreeMap<String, Sent>,
    lanes: BTreeMap<LaneKey, Lane>,
    in_flight: usize,
    pass: u64,
}

pub struct Options {
    pub max_in_flight: usize,
    pub max_in_a_namespace: usize,
    /// A call that is still wanted is made again as soon as its object has changed, even after a success.
    pub repeats_on_change: bool,
}

/// Whether the lane's calls are reads, and their namespace.
type LaneKey = (bool, String);

#[derive(Default)]
struct Lane {
    queue: VecDeque<ApiCall>,
    in_flight: usize,
}

struct Sent {
    call: ApiCall,
    tries: Tries,
    /// When the first try since the last success was sent.
    since: Time,
    /// Why the call keeps failing. It stays while the next try is in flight, or the status would flicker.
    trouble: Option<String>,
    /// The last pass that wanted the call.
    pass: u64,
}

impl Outbox {
    pub fn new(options: Options) -> Self {
        Self { options, sent: BTreeMap::new(), lanes: BTreeMap::new(), in_flight: 0, pass: 0 }
    }

    /// Forgets the calls that the last pass did not want, and those that it did not get to.
    pub fn begin_pass(&mut self) {
        self.sent.retain(|_, sent| sent.pass == self.pass || sent.tries.is_in_flight());
        self.pass += 1;
        self.lanes.retain(|_, lane| lane.in_flight > 0);
        self.lanes.values_mut().for_each(|lane| lane.queue.clear());
    }

    /// Queues a call, unless its object has one that is in flight, has succeeded or backs off. Returns why the
    /// call keeps failing, if it does.
    pub fn push(&mut self, call: ApiCall, now: Time) -> Option<String> {
        let (mut is_due, mut trouble) = (true, None);
        if let Some(sent) = self.sent.get_mut(key(&call)) {
            sent.pass = self.pass;
            let has_changed = self.options.repeats_on_change && !sent.is_for_version_of(&call);
            is_due = match sent.tries.failure() {
                _ if sent.tries.is_in_flight() => false,
                Some(_) => has_changed || sent.tries.is_due(now),
                None if call.object().uid.is_none() => now.since(sent.since) >= CREATE_AGAIN_AFTER,
                None => has_changed,
            };
            trouble.clone_from(&sent.trouble);
        }
        if is_due {
            self.lanes.entry(lane_of(&call)).or_default().queue.push_back(call);
        }
        trouble
    }

    pub fn poll(&mut self, now: Time) -> Option<ApiCall> {
        while self.in_flight < self.options.max_in_flight {
            let is_open =
                |lane: &&mut Lane| lane.in_flight < self.options.max_in_a_namespace && !lane.queue.is_empty();
            let lane = self.lanes.values_mut().filter(is_open).min_by_key(|lane| lane.in_flight)?;
            let call = lane.queue.pop_front()?;
            let earlier = self.sent.get(key(&call));
            // One pass may want two calls for one object. The next pass makes the second.
            if earlier.is_some_and(|sent| sent.tries.is_in_flight()) {
                continue;
            }
            let failed = earlier.filter(|sent| sent.tries.failure().is_some());
            let (mut tries, since, trouble) = failed.map_or((Tries::default(), now, None), |sent| {
                (sent.tries.clone(), sent.since, sent.trouble.clone())
            });
            tries.send();
            self.sent.insert(
                key(&call).to_owned(),
                Sent { call: call.clone(), tries, since, trouble, pass: self.pass },
            );
            (lane.in_flight, self.in_flight) = (lane.in_flight + 1, self.in_flight + 1);
            return Some(call);
        }
        None
    }

    /// Takes a call's answer. Returns the call's trouble if it has only now lasted long enough to be reported.
    pub fn finish(&mut self, call: &ApiCall, failure: Option<&Failure>, now: Time) -> Option<String> {
        let sent = self.sent.get_mut(key(call))?;
        self.in_flight -= 1;
        self.lanes.entry(lane_of(call)).and_modify(|lane| lane.in_flight -= 1);
        let was_reported = sent.trouble.take().is_some();
        let Some(failure) = failure else {
            sent.tries.succeed();
            if is_read(call) {
                self.sent.remove(key(call));
            }
            return None;
        };
        sent.tries.fail(failure.clone(), now);
        let is_lasting = sent.tries.failures() > QUIET_FAILURES || now.since(sent.since) >= QUIET_FOR;
        sent.trouble = (is_lasting && failure.kind != FailureKind::Conflict).then(|| call.explain(failure));
        sent.trouble.clone().filter(|_| !was_reported)
    }

    /// When the first of the calls that back off may be pushed again.
    pub fn deadline(&self) -> Option<Time> {
        self.wanted().filter(|sent| sent.tries.failure().is_some()).filter_map(|sent| sent.tries.next()).min()
    }

    /// Why one of the calls keeps failing.
    pub fn trouble(&self) -> Option<String> {
        self.wanted().find_map(|sent| sent.trouble.clone())
    }

    /// The last call for this version of `call`'s object, if it has succeeded.
    pub fn succeeded(&self, call: &ApiCall) -> Option<&ApiCall> {
        let sent =
            self.sent.get(key(call)).filter(|sent| sent.has_succeeded() && sent.is_for_version_of(call))?;
        Some(&sent.call)
    }

    /// Whether the call has succeeded, or keeps failing.
    pub fn is_settled(&self, call: &ApiCall) -> bool {
        self.sent.get(key(call)).is_some_and(|sent| sent.has_succeeded() || sent.trouble.is_some())
    }

    /// Whether this pass has pushed a call for the object of one that was sent.
    pub fn is_wanted(&self, call: &ApiCall) -> bool {
        self.sent.get(key(call)).is_some_and(|sent| sent.pass == self.pass)
    }

    /// Whether a call of this kind, for this object, awaits its answer.
    pub fn is_in_flight(&self, call: &ApiCall) -> bool {
        let is_same = |sent: &ApiCall| match (sent, call) {
            (ApiCall::ChangeJob(_, one), ApiCall::ChangeJob(_, other)) => one == other,
            _ => std::mem::discriminant(sent) == std::mem::discriminant(call),
        };
        self.sent.get(key(call)).is_some_and(|sent| sent.tries.is_in_flight() && is_same(&sent.call))
    }

    pub fn has_queued_calls(&self) -> bool {
        self.lanes.values().any(|lane| !lane.queue.is_empty())
    }

    fn wanted(&self) -> impl Iterator<Item = &Sent> {
        self.sent.values().filter(|sent| sent.pass == self.pass)
    }
}

impl Sent {
    fn has_succeeded(&self) -> bool {
        !self.tries.is_in_flight() && self.tries.failure().is_none()
    }

    fn is_for_version_of(&self, call: &ApiCall) -> bool {
        self.call.object().resource_version == call.object().resource_version
    }
}

/// The UID of the call's object, or the name of one that is to be created, which has a part of its JobSet's UID.
fn key(call: &ApiCall) -> &str {
    call.object().uid.as_deref().or(call.object().name.as_deref()).unwrap_or_default()
}

fn lane_of(call: &ApiCall) -> LaneKey {
    (is_read(call), call.object().namespace.clone().unwrap_or_default())
}

fn is_read(call: &ApiCall) -> bool {
    matches!(call, ApiCall::ReadOwner(_) | ApiCall::FindJobSet(_))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::yaml;

    fn deletion(namespace: &str, uid: &str, version: u32) -> ApiCall {
        let metadata =
            format!("{{namespace: {namespace}, name: {uid}, uid: {uid}, resourceVersion: '{version}'}}");
        ApiCall::DeletePod(yaml(&format!("{{metadata: {metadata}}}")))
    }

    fn pass(outbox: &mut Outbox, calls: &[&ApiCall], second: u64) -> usize {
        outbox.begin_pass();
        for &call in calls {
            outbox.push(call.clone(), Time::from_secs(second));
        }
        std::iter::from_fn(|| outbox.poll(Time::from_secs(second))).count()
    }

    fn outbox(repeats_on_change: bool) -> Outbox {
        Outbox::new(Options { max_in_flight: 2, max_in_a_namespace: 1, repeats_on_change })
    }

    #[test]
    fn a_call_that_has_succeeded_is_repeated_only_for_a_new_version_and_only_if_asked() {
        for repeats in [false, true] {
            let (mut outbox, call) = (outbox(repeats), deletion("a", "p", 1));
            assert_eq!([pass(&mut outbox, &[&call], 0), pass(&mut outbox, &[&call], 1)], [1, 0]);
            outbox.finish(&call, None, Time::from_secs(1));
            assert_eq!(pass(&mut outbox, &[&call], 2), 0);
            assert_eq!(pass(&mut outbox, &[&deletion("a", "p", 2)], 3), usize::from(repeats));
        }
    }

    #[test]
    fn a_refused_call_backs_off_and_is_reported_once_at_its_third_failure() {
        let (mut outbox, call) = (outbox(false), deletion("a", "p", 1));
        let reports = [1, 2, 3, 4].map(|second| {
            assert_eq!(pass(&mut outbox, &[&call], second), 1);
            let report =
                outbox.finish(&call, Some(&Failure::from_status(Some(403), "no")), Time::from_secs(second));
            assert_eq!(pass(&mut outbox, &[&call], second), 0);
            report
        });
        assert_eq!(reports, [None, None, Some("cannot delete the pod p: no".into()), None]);
        assert!(outbox.trouble().is_some());
        pass(&mut outbox, &[], 5);
        assert_eq!((outbox.trouble(), outbox.deadline()), (None, None));
    }

    #[test]
    fn a_namespace_whose_call_hangs_holds_up_no_other() {
        let (mut outbox, [first, second]) = (outbox(false), ["p", "q"].map(|pod| deletion("a", pod, 1)));
        assert_eq!(pass(&mut outbox, &[&first, &second], 0), 1);
        assert_eq!(pass(&mut outbox, &[&first, &second, &deletion("b", "r", 1)], 1), 1);
    }
}
