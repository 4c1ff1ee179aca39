//! Does for the real [`Coordinator`] and [`Planner`] what the server does: feeds them, and carries out
//! their effects. It decides nothing.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use barrier_coordinator::Coordinator;
use barrier_core::{
    Time,
    gang::{self, Assignment, CommandState, MemberId, Order, Report},
};
use barrier_kube::{
    api::{
        barrier::Barrier, event::CoreEvent, job::Job, jobset::JobSet, node::Node, pod::Pod,
        quota::ResourceQuota,
    },
    call::{ApiCall, JobSetEvent, Reply, Response},
    fenced::Verb,
    messages::CoordinatorState,
    workload::{WorkloadId, objects::ClusterObjects},
};
use barrier_planner::{Planner, PlannerConfig, Snapshot};
use k8s_openapi::api::scheduling::v1::PriorityClass;

use crate::{
    calls::{Caller, Calls},
    cluster::Cluster,
    kubelets::Kubelets,
    model::{Broken, Mistake, Nonce, YIELD_AFTER},
    promises::{Holder, Promises},
    spec::POOL,
    table::{Id, Watch, id_of},
};

/// How long a stream whose link has died stays open.
const KEEPALIVE: Duration = Duration::from_secs(16);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    JobSet,
    Job,
    Pod,
    Node,
    Barrier,
    Event,
}

/// All that a leader acts on.
pub struct Outside<'a> {
    pub cluster: &'a mut Cluster,
    pub kubelets: &'a mut Kubelets,
    pub calls: &'a mut Calls,
    pub promises: &'a mut Promises,
    pub events: &'a mut Vec<JobSetEvent>,
    pub mistake: Option<Mistake>,
}

pub struct Leader {
    pub epoch: i64,
    pub planner: Planner,
    /// Its watches that show nothing new.
    pub stalled: Vec<Kind>,
    cache: ClusterObjects,
    watches: Watches,
    coordinators: BTreeMap<Id, Hosted>,
    last_stream: u64,
}

#[derive(Default)]
struct Watches {
    jobsets: Watch<JobSet>,
    jobs: Watch<Job>,
    pods: Watch<Pod>,
    placeholders: Watch<Pod>,
    nodes: Watch<Node>,
    barriers: Watch<Barrier>,
    events: Watch<CoreEvent>,
    priority_classes: Watch<PriorityClass>,
    quotas: Watch<ResourceQuota>,
}

struct Hosted {
    id: WorkloadId,
    coordinator: Coordinator,
    /// By pod.
    streams: BTreeMap<Id, Stream>,
    /// The pods that had a stream when the last record was sent.
    linked_at_release: Vec<Id>,
}

struct Stream {
    number: u64,
    pod: Arc<Pod>,
    nonce: Nonce,
    gang: usize,
    member: MemberId,
    /// Its last report was of a wait, and no release has answered that.
    waits: bool,
    /// On its way, with the decision behind it.
    release: Option<(Assignment, Option<usize>)>,
    /// On its way to a supervised member.
    order: Option<Order>,
    /// Its link has died, which shows at this time.
    silent_until: Option<Time>,
}

impl Leader {
    pub fn new(epoch: i64, now: Time, configure: fn(&mut PlannerConfig)) -> Self {
        let mut rules = PlannerConfig::new(vec![POOL.into()], Duration::from_secs(YIELD_AFTER));
        rules.server.namespace = "barrier".into();
        configure(&mut rules);
        Self {
            epoch,
            planner: Planner::new(rules, "ledger", epoch, now),
            stalled: Vec::new(),
            cache: ClusterObjects::new(false),
            watches: Watches::default(),
            coordinators: BTreeMap::new(),
            last_stream: epoch as u64 * 1_000_000,
        }
    }

    /// Each watch is at most `most_lag` changes behind. Returns whether any has news.
    pub fn watch(&mut self, cluster: &mut Cluster, most_lag: usize) -> bool {
        let Self { watches, cache, stalled, .. } = self;
        let rng = &mut cluster.dice.rng;
        let mut lag = |kind| if stalled.contains(&kind) { usize::MAX } else { rng.usize(..=most_lag) };
        let concerns_planner = watches.jobsets.follow(&cluster.jobsets, lag(Kind::JobSet), cache)
            | watches.jobs.follow(&cluster.jobs, lag(Kind::Job), cache)
            | watches.pods.follow(&cluster.pods, lag(Kind::Pod), cache)
            | watches.placeholders.follow(&cluster.placeholders, lag(Kind::Pod), cache)
            | watches.nodes.follow(&cluster.nodes, lag(Kind::Node), cache)
            | watches.priority_classes.follow(&cluster.priority_classes, 0, cache)
            | watches.quotas.follow(&cluster.quotas, 0, cache);
        if concerns_planner {
            self.planner.handle(barrier_planner::Input::Changed, cluster.now);
        }
        watches.events.follow(&cluster.events, lag(Kind::Event), cache);
        watches.barriers.follow(&cluster.barriers, lag(Kind::Barrier), cache) | concerns_planner
    }

    pub fn step(&mut self, outside: &mut Outside) -> Result<(), Broken> {
        let most_lag = if outside.cluster.dice.happens() { 0 } else { 8 };
        let (has_news, now) = (self.watch(outside.cluster, most_lag), outside.cluster.now);
        self.start_and_stop_coordinators(now);
        for jobset in Vec::from_iter(self.coordinators.keys().copied()) {
            self.serve_streams(jobset, outside)?;
            let hosted = &self.coordinators[&jobset];
            if has_news || hosted.coordinator.deadline().is_some_and(|due| due <= now) {
                let changes = self.cache.take_changes(&hosted.id);
                self.tell(jobset, barrier_coordinator::Input::Changed(changes), outside);
            }
            let deadline = self.coordinators[&jobset].coordinator.deadline();
            assert!(
                deadline.is_none_or(|due| due > now),
                "a deadline that stays due would keep the server busy"
            );
        }
        if self.planner.deadline() <= now {
            self.planner.handle(barrier_planner::Input::Snapshot(Snapshot::of(&self.cache)), now);
        }
        while let Some(effect) = self.planner.poll() {
            match effect {
                barrier_planner::Effect::Call(request) => {
                    outside.calls.send(Caller { epoch: self.epoch, jobset: None }, request, now)
                }
                barrier_planner::Effect::Event(event) => {
                    let name =
                        |it: &JobSetEvent| (id_of(&it.jobset.metadata), it.reason, it.occasion.clone());
                    if outside.events.iter().all(|old| name(old) != name(&event)) {
                        outside.events.push(event);
                    }
                }
                barrier_planner::Effect::Direct(id, directive) => {
                    self.tell(
                        id.uid[1..].parse().unwrap(),
                        barrier_coordinator::Input::Directive(directive),
                        outside,
                    );
                }
            }
        }
        Ok(())
    }

    pub fn take_reply(&mut self, jobset: Option<Id>, reply: Reply, outside: &mut Outside) {
        let is_faked = outside.mistake == Some(Mistake::ReleaseBeforeTheWrite)
            && matches!(&reply.request, ApiCall::Record(step) if step.verb != Verb::Read && !step.object.spec.data.0.is_empty());
        match jobset {
            Some(_) if is_faked => {}
            Some(jobset) => self.tell(jobset, barrier_coordinator::Input::Reply(reply), outside),
            None => self.planner.handle(barrier_planner::Input::Reply(reply), outside.cluster.now),
        }
    }

    /// Returns the number of the stream, if the agent is seated.
    pub fn join(&mut self, pod: Id, outside: &mut Outside) -> Option<u64> {
        let process = &outside.kubelets.processes[&pod];
        let (nonce, report, link) = (process.nonce, process.report(), process.link());
        let (jobset, now) = (outside.cluster.pod_origins[pod].of.jobset, outside.cluster.now);
        let hosted = self.coordinators.get_mut(&jobset)?;
        hosted
            .coordinator
            .handle(barrier_coordinator::Input::Changed(self.cache.take_changes(&hosted.id)), now);
        let recalled = || hosted.coordinator.recall_pod(&format!("p{pod}")).filter(|_| report.is_some());
        let known = hosted.streams.get(&pod).filter(|it| Some(it.number) == link).map(|it| it.pod.clone());
        let seen =
            &self.watches.pods.seen.get(&pod).cloned().or(known).or_else(|| recalled().map(Arc::new))?;
        let waits = report.as_ref().is_none_or(|report| report.state == CommandState::Waiting);
        let joined = match report {
            None => hosted.coordinator.join(seen, "", nonce, now).ok(),
            Some(report) => {
                if let Some(old) = hosted.streams.get(&pod).filter(|old| Some(old.number) != link) {
                    hosted.coordinator.handle(old.closing(true), now);
                }
                let joined = hosted.coordinator.report(seen, "", report, now).ok();
                if let Some(refused) = joined.is_none().then(|| hosted.streams.remove(&pod)).flatten() {
                    hosted.coordinator.handle(refused.closing(true), now);
                }
                joined
            }
        };
        let number = joined.map(|joined| {
            self.last_stream += 1;
            let release =
                joined.missed_release.map(|told| (told, outside.promises.decision_for(nonce, self.epoch)));
            let (number, gang, member) = (link.unwrap_or(self.last_stream), joined.gang, joined.member);
            hosted.streams.insert(
                pod,
                Stream {
                    number,
                    pod: seen.clone(),
                    nonce,
                    gang,
                    member,
                    waits,
                    release,
                    order: None,
                    silent_until: None,
                },
            );
            number
        });
        self.carry_out_effects(jobset, outside);
        number
    }

    pub fn has_stream(&self, jobset: Id, pod: Id, number: u64) -> bool {
        let stream = self.coordinators.get(&jobset).and_then(|hosted| hosted.streams.get(&pod));
        stream.is_some_and(|stream| stream.number == number)
    }

    pub fn silence_stream(&mut self, pod: Id, now: Time) {
        let streams = self.coordinators.values_mut().filter_map(|hosted| hosted.streams.get_mut(&pod));
        streams.for_each(|stream| stream.silent_until = Some(now + KEEPALIVE));
    }

    fn start_and_stop_coordinators(&mut self, now: Time) {
        let wanted = self
            .cache
            .to_coordinate()
            .map(|(id, jobset)| (id_of(&jobset.metadata), (id.clone(), jobset.clone())));
        let wanted: BTreeMap<_, _> = wanted.collect();
        for (_, hosted) in self.coordinators.extract_if(.., |jobset, _| !wanted.contains_key(jobset)) {
            self.cache.unsubscribe(&hosted.id);
            self.planner
                .handle(barrier_planner::Input::Coordinator(hosted.id, CoordinatorState::Unknown), now);
        }
        for (number, (id, jobset)) in wanted {
            self.coordinators.entry(number).or_insert_with(|| {
                self.cache.subscribe(&id);
                Hosted {
                    id,
                    coordinator: Coordinator::new(jobset, self.epoch, Duration::from_secs(YIELD_AFTER), now)
                        .unwrap(),
                    streams: BTreeMap::new(),
                    linked_at_release: Vec::new(),
                }
            });
        }
    }

    /// Delivers releases, and closes the streams whose agents have gone.
    fn serve_streams(&mut self, jobset: Id, outside: &mut Outside) -> Result<(), Broken> {
        let (hosted, now) = (self.coordinators.get_mut(&jobset).unwrap(), outside.cluster.now);
        let mut has_changed = hosted.coordinator.is_opening();
        let is_supervised = outside.cluster.specs[jobset].is_supervised();
        for (pod, mut stream) in std::mem::take(&mut hosted.streams) {
            let process = outside.kubelets.processes.get(&pod).filter(|it| it.link() == Some(stream.number));
            let is_open = process.is_some() || stream.silent_until.is_some_and(|time| now < time);
            // An agent ignores what is meant for its last wait.
            let listens = process.is_some_and(|it| it.nonce == stream.nonce);
            if listens && stream.release.is_some() && outside.cluster.dice.happens() {
                let (told, decision) = stream.release.take().unwrap();
                stream.waits = false;
                let is_in_reach = |pod| hosted.linked_at_release.contains(&pod);
                outside.promises.check_restart(
                    outside.cluster,
                    outside.kubelets,
                    jobset,
                    told.round,
                    is_in_reach,
                )?;
                let in_place_round = outside.cluster.specs[jobset].restart_limit.map(|_| told.round);
                outside.promises.check_start(jobset, stream.nonce, decision, in_place_round)?;
                outside.kubelets.release(outside.cluster, pod, told);
                hosted.streams.extend(is_supervised.then_some((pod, stream)));
            } else if is_open {
                let is_next = listens && stream.release.is_none();
                if let Some(order) = stream.order.take_if(|_| is_next && outside.cluster.dice.happens()) {
                    outside.kubelets.obey(outside.cluster, pod, order);
                }
                hosted.streams.insert(pod, stream);
            } else if (is_supervised || stream.release.is_none())
                && outside.mistake != Some(Mistake::CountADeadMember)
            {
                hosted.coordinator.handle(stream.closing(is_supervised), now);
                has_changed = true;
            }
        }
        if has_changed {
            self.tell(jobset, barrier_coordinator::Input::Tick, outside);
        }
        Ok(())
    }

    fn tell(&mut self, jobset: Id, input: barrier_coordinator::Input, outside: &mut Outside) {
        let (Some(hosted), now) = (self.coordinators.get_mut(&jobset), outside.cluster.now) else { return };
        if !matches!(input, barrier_coordinator::Input::Changed(_)) {
            hosted
                .coordinator
                .handle(barrier_coordinator::Input::Changed(self.cache.take_changes(&hosted.id)), now);
        }
        hosted.coordinator.handle(input, now);
        self.carry_out_effects(jobset, outside);
    }

    fn carry_out_effects(&mut self, jobset: Id, outside: &mut Outside) {
        use barrier_coordinator::{Effect, Input};
        let (hosted, now, epoch) =
            (self.coordinators.get_mut(&jobset).unwrap(), outside.cluster.now, self.epoch);
        while let Some(effect) = hosted.coordinator.poll() {
            match effect {
                Effect::Call(ApiCall::ReplacePod(pod))
                    if outside.mistake == Some(Mistake::NeverReplace) && !pod.is_over() => {}
                Effect::Call(request) => {
                    if let ApiCall::Record(step) = &request
                        && step.verb != Verb::Read
                        && !step.object.spec.data.0.is_empty()
                    {
                        let holders = holders(jobset, hosted, &self.watches, outside);
                        let is_unordered = |it: &Stream| it.order != Some(Order::Kill);
                        hosted.linked_at_release = hosted
                            .streams
                            .iter()
                            .filter(|(_, it)| is_unordered(it))
                            .map(|it| *it.0)
                            .collect();
                        outside.promises.note_record_sent(
                            outside.cluster,
                            jobset,
                            epoch,
                            &step.object.spec.data.0,
                            &holders,
                        );
                        if outside.mistake == Some(Mistake::ReleaseBeforeTheWrite) {
                            let result = Ok(Response::Record(Box::new((*step.object).clone())));
                            hosted
                                .coordinator
                                .handle(Input::Reply(Reply { request: request.clone(), result }), now);
                        }
                    }
                    outside.calls.send(Caller { epoch, jobset: Some(jobset) }, request, now);
                }
                Effect::Release { gang, members } => {
                    for (member, told) in members {
                        outside.kubelets.work.note_release(jobset, told.round);
                        let streams =
                            hosted.streams.values_mut().filter(|it| (it.gang, it.member) == (gang, member));
                        streams.for_each(|it| {
                            it.release = Some((told.clone(), outside.promises.decision_for(it.nonce, epoch)))
                        });
                    }
                }
                Effect::Refuse { gang, member, .. } => {
                    hosted.streams.retain(|_, it| (it.gang, it.member) != (gang, member))
                }
                Effect::Order { gang, member, order } => {
                    for (pod, stream) in
                        hosted.streams.iter_mut().filter(|(_, it)| (it.gang, it.member) == (gang, member))
                    {
                        let is_new = stream.order.replace(order.clone()).as_ref() != Some(&order);
                        if let Some((seen, Order::Stop { .. })) =
                            self.watches.pods.seen.get(pod).map(|it| (it, &order))
                            && outside.mistake == Some(Mistake::ReleaseBeforeAllHaveStopped)
                            && is_new
                        {
                            let nonce = gang::Nonce::of(stream.nonce.to_le_bytes());
                            let stopped = Report {
                                nonce,
                                round: 0,
                                state: CommandState::Waiting,
                                exit: None,
                                was_killed: false,
                                inspection: None,
                                pace: Default::default(),
                                earlier_failure: None,
                                failed_worker: None,
                                failed_check: None,
                            };
                            let _ = hosted.coordinator.report(seen, "", stopped, now);
                        }
                    }
                }
                Effect::Diagnose(mut draft) => {
                    draft.look_up(&self.cache);
                    hosted.coordinator.handle(Input::Status(draft.finish()), now);
                }
                Effect::Event(event) => outside.events.push(event),
                Effect::Report(state) => {
                    self.planner.handle(barrier_planner::Input::Coordinator(hosted.id.clone(), state), now)
                }
                // The round may have had no member left to hear of its release.
                Effect::Stopped { round, .. } => outside.kubelets.work.note_release(jobset, round),
                Effect::Announce(_)
                | Effect::CrashLoop
                | Effect::PodLost { .. }
                | Effect::RoundEnded { .. } => {}
            }
        }
    }
}

impl Stream {
    fn closing(&self, is_supervised: bool) -> barrier_coordinator::Input {
        let (gang, member) = (self.gang, self.member);
        if is_supervised {
            barrier_coordinator::Input::Disconnected { gang, member }
        } else {
            barrier_coordinator::Input::Left { gang, member }
        }
    }
}

/// The pods that hold a seat, going by the leader's open streams and its watches.
fn holders(jobset: Id, hosted: &Hosted, watches: &Watches, outside: &Outside) -> Vec<Holder> {
    let holder = |(&id, pod): (&Id, &Arc<Pod>)| {
        let origin = outside.cluster.pod_origins[id];
        let job = watches.jobs.seen.get(&origin.job)?;
        let is_scaled_away = job.spec.is_indexed() && origin.index >= job.spec.width();
        if origin.of.jobset != jobset || pod.is_over() || is_scaled_away {
            return None;
        }
        let waiting = hosted
            .streams
            .get(&id)
            .filter(|stream| stream.waits && stream.release.is_none())
            .map(|stream| stream.nonce);
        let status = pod.status.container_statuses.first()?;
        // The startup probe passes some time after a release.
        let is_first_process = status.restart_count == 0 && status.state.running.is_some();
        let runs = status.started == Some(true) || (is_first_process && outside.promises.was_released(id));
        (waiting.is_some() || runs).then_some(Holder { pod: id, waiting })
    };
    watches.pods.seen.iter().filter_map(holder).collect()
}
