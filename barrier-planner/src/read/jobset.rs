//! Reads one JobSet, with its Jobs and pods, as the rules see it.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use barrier_kube::{
    admission::{Creation, Policy},
    api::{
        child::Child,
        jobset::{JobSet, ReplicatedJob},
        names::{OWNER, STATUS_TAINT, upstream},
        pod::{Pod, uid},
        provisioning::{ATOMIC, GKE_QUEUED, GKE_SELECTOR, GKE_TAINT},
        time::from_api,
    },
    capacity::{Shape, Taint, Toleration},
    workload::{
        Slice,
        layout::prerequisites,
        settings::{Settings, Strategy, Timeout},
        stages::Stages,
        topology,
    },
};
use kube::ResourceExt;

use super::{
    bad_nodes,
    candidate::Candidate,
    inventory::{Inventory, Reader, extended, sample_of},
    node_index::NodeIndex,
    other_queues,
    provision::{Provision, Whose},
};
use crate::model::{
    config::{PlannerConfig, Role},
    jobset::{Activity, Part, QueuedJobSet},
    reasons::NoEviction,
};

const NO_PROVISIONING: &str = "provisioning-class has no effect: only a server for the whole cluster asks for nodes, \
    with planner.enabled and placement.scaleUp";
const ONE_NODE_GROUP: &str =
    "its provisioning-class grows one node group, so placeholder pods ask for its domains instead";
const NO_PLANNER: &str = "not placed here, as the chart's planner.enabled is false";
const KUEUE_PLACES: &str = "not placed here, as Kueue's topology-aware scheduling picks its nodes";
const KUEUE_AND_SELECTOR: &str = "not placed here, as Kueue's topology-aware scheduling picks its nodes. No node gets \
    the label that its pods select: create it again without alpha.jobset.sigs.k8s.io/node-selector";

pub fn read(
    candidate: &Candidate,
    node_index: &NodeIndex,
    config: &PlannerConfig,
) -> (QueuedJobSet, Inventory) {
    let jobset = &**candidate.workload.jobset();
    let slices = candidate.workload.slices();
    let is_complete =
        |number: &usize| slices[*number].iter().all(|slice| slice.job.is_some_and(|job| job.has_succeeded()));
    let complete: BTreeSet<_> = (0..slices.len()).filter(is_complete).collect();
    let queued = QueuedJobSet {
        uid: candidate.id.uid.clone(),
        namespace: jobset.namespace().unwrap_or_default(),
        name: jobset.name_any(),
        created: jobset.metadata.creation_timestamp.as_ref().map(from_api).unwrap_or_default(),
        policy: Policy::Off,
        activity: candidate.activity,
        suspended: jobset.spec.suspend || candidate.is_paused,
        stalled: if candidate.awaits_exits { Duration::ZERO } else { candidate.stalled },
        awaits_exits: candidate.awaits_exits,
        error_since: candidate.error_since,
        node_promised: candidate.node_promised,
        bad_nodes: candidate.bad_nodes.clone(),
        entry: candidate.entry.clone(),
        memory: candidate.memory.clone(),
        ..QueuedJobSet::default()
    };
    let mut builder = Reader {
        candidate,
        node_index,
        config,
        queued,
        inventory: Inventory::default(),
        priorities: Vec::new(),
    };
    let present = Stages::of(jobset).present(&complete);
    for (number, slices) in slices.iter().enumerate() {
        if present.contains(&number) || slices.iter().any(|slice| !slice.pods.is_empty()) {
            builder.read_part(number, slices);
        }
    }
    builder.settle_priority();
    let Reader { mut queued, mut inventory, .. } = builder;
    for (node, pod) in
        candidate.workload.leaving_pods().filter_map(|pod| Some((node_index.node_of(pod)?, pod)))
    {
        queued.leaving.add_on(node, &node_index.constraints.whole_usage(&pod.spec, &queued.namespace), 1);
    }

    let manager = other_queues::manager(jobset)
        .or(candidate.owners_queue.map(|system| format!("{system}, through its owner")));
    inventory.not_queued = manager.map(|manager| format!("not queued here, as it is managed by {manager}"));
    let is_ours_to_queue = inventory.not_queued.is_none();
    // Pods that another gate holds could not ask for nodes themselves.
    let may_be_scheduled = inventory.gated.iter().all(|(pod, _)| pod.spec.scheduling_gates.len() == 1);
    queued.may_scale_up = config.max_placeholders > 0
        && queued.policy != Policy::Strict
        && may_be_scheduled
        && !jobset.spec.replicated_jobs.iter().any(consumes_anothers_request);
    queued.may_not_evict = match () {
        () if !is_ours_to_queue => Some(NoEviction::OtherQueue),
        () if !config.preempt => Some(NoEviction::TurnedOff),
        () => None,
    };
    // The scheduler preempts another queue's pods, unless they have our claims. Deleting a Job that has failed would
    // hide that from the failure policy.
    queued.may_be_evicted = (is_ours_to_queue || !candidate.entry.claims.is_empty())
        && !candidate.is_left_alone
        && !candidate.workload.current_jobs().any(|job| job.has_failed());
    for (demand, sample) in inventory.provision.iter_mut().flat_map(|it| it.find_nodes(&node_index.nodes)) {
        inventory.domains.entry(demand.owner.clone()).or_default().samples.push(sample);
        queued.early_nodes.push(demand);
    }
    queued.provisioning = inventory.provision.as_ref().map(Provision::state).unwrap_or_default();
    let mut requests = inventory.provision.iter().flat_map(|provision| &provision.requests);
    queued.has_booking = requests.any(|request| request.is_booked());
    inventory.has_all_pods = queued.uncreated == 0 && may_be_scheduled;
    queued.has_results = inventory.unfinished_jobs.iter().any(|job| candidate.workload.has_results(job));
    queued.has_intolerant_pods = has_intolerant_pods(candidate, &inventory, config);
    queued.recall_refused_domains();
    let stages =
        present.iter().take_while(|_| queued.uses_bad_nodes()).map(|&number| prerequisites(jobset, number));
    queued.has_several_stages = BTreeSet::from_iter(stages).len() > 1;
    queued.is_placed_by_kueue = jobset.spec.replicated_jobs.iter().any(ReplicatedJob::is_placed_by_kueue);
    if config.role == Role::Cluster {
        super::spares::read(candidate, &mut queued, &mut inventory, node_index);
    }
    bad_nodes::add_health(&mut queued, node_index);
    if !is_ours_to_queue || config.role != Role::Cluster {
        queued.policy = Policy::Off;
    }
    if !queued.needs.is_empty() {
        let unseen = (config.role != Role::Cluster)
            .then(|| "domains are given out only by a server for the whole cluster".to_owned());
        inventory.cannot_place =
            unseen.or(topology::check_topology_keys(jobset, &config.topology_keys).err());
    }
    if inventory.cannot_place.is_some() {
        queued.needs.iter_mut().for_each(|need| need.is_forbidden = true);
        queued.may_scale_up = false;
    }
    (queued, inventory)
}

impl Reader<'_> {
    fn read_part(&mut self, number: usize, slices: &[Slice]) {
        let jobset = &**self.candidate.workload.jobset();
        let template = &jobset.spec.replicated_jobs[number];
        let settings = Settings::of(jobset, template);
        if let Timeout::After(timeout) = settings.timeout {
            self.queued.timeout = self.queued.timeout.into_iter().chain([timeout]).min();
        }
        let is_gated = template.pod().gate().is_some();
        let is_by_hand = || {
            slices
                .iter()
                .any(|slice| self.node_index.reserved_by_hand.contains(self.namespaced_job(slice).as_str()))
        };
        let mut topology = settings
            .topology()
            .filter(|&(_, strategy)| is_gated && !(strategy == Strategy::NodeSelector && is_by_hand()));
        match topology.take_if(|(_, strategy)| *strategy != Strategy::Leader && template.is_placed_by_kueue())
        {
            Some((_, Strategy::NodeSelector)) => self.inventory.ignored = Some(KUEUE_AND_SELECTOR),
            Some(_) => self.inventory.ignored = Some(KUEUE_PLACES),
            None => {}
        }
        if topology
            .take_if(|(_, it)| *it != Strategy::Leader && self.config.role == Role::GatesOnly)
            .is_some()
        {
            self.inventory.ignored = Some(NO_PLANNER);
        }
        let placed = matches!(topology, Some((_, Strategy::Ours | Strategy::NodeSelector)));

        // Once a pod has succeeded, the queue keeps no room for pods that do not exist, nor takes any back for a later
        // wave. After a suspension or an eviction, or with no domain, the slice is admitted like any other.
        let entry = &self.candidate.entry;
        let is_past_its_start = |slice: &Slice| {
            let has_domain = || entry.claim_of(settings.domain_owner(&slice.name)).is_some();
            slice.has_succeeded_pods
                && entry.admitted
                && self.candidate.activity != Activity::NotStarted
                && (!placed || has_domain())
        };
        let counts = |slice: &Slice, pod: &Pod| {
            pod.spec.node_name.is_some() || !(template.job().has_waves() && is_past_its_start(slice))
        };
        let wanted = |slice: &Slice| match is_past_its_start(slice) {
            true => slice.pods.iter().filter(|pod| counts(slice, pod)).count() as u32,
            false => slice.wanted(template),
        };

        let pods = || slices.iter().flat_map(|slice| &slice.pods);
        let sample =
            pods().min_by_key(|pod| (pod.spec.gate().is_none(), &pod.metadata.name)).map(|pod| &***pod);
        let shape = Arc::new(self.shape(template, sample, &settings));
        let missing = sample
            .and_then(|pod| self.node_index.constraints.missing_volume(&pod.spec, &self.queued.namespace));
        self.queued.missing_volume = self.queued.missing_volume.take().or(missing);
        let is_first_stage = prerequisites(jobset, number).is_empty();
        let (priority, preempts) = match sample {
            Some(pod) => (pod.spec.priority, pod.spec.may_preempt()),
            None => self.node_index.constraints.priority(template.pod()),
        };
        let will_preempt_below = (preempts && (self.config.preempt || !placed)).then_some(priority);
        let has_pods = sample.is_some() || self.candidate.is_preview;
        self.priorities.extend(has_pods.then_some((priority, placed)));
        let mut part = Part {
            name: template.name.as_str().into(),
            shape: shape.clone(),
            priority,
            preempts_below: will_preempt_below.filter(|_| has_pods),
            will_preempt_below,
            charge: sample.map_or(template.pod(), |pod| &pod.spec).charge(),
            wanted: slices.iter().map(wanted).fold(0, u32::saturating_add),
            is_awaited: !is_first_stage && slices.iter().all(|slice| slice.job.is_none()),
            placed,
            ungated: !is_gated,
            ..Part::default()
        };
        for pod in slices.iter().flat_map(|slice| slice.pods.iter().filter(|pod| counts(slice, pod))) {
            part.created += 1;
            match self.node_index.node_of(pod) {
                Some(node) => part.bound.push(node),
                None if self.candidate.is_behind_gate(pod) => part.gated += 1,
                None if pod.is_refused() => {
                    part.refused += 1;
                    part.is_refused_outright |= pod.is_refused_outright();
                }
                None => part.unanswered += 1,
            }
        }
        let is_waiting = part.gated == part.created;
        self.queued.parts.push(part);
        if !is_gated {
            return;
        }
        if !consumes_anothers_request(template) {
            let has_several_domains = placed
                && BTreeSet::from_iter(slices.iter().map(|it| settings.domain_owner(&it.name))).len() > 1;
            self.add_to_provision(number, &settings, slices, has_several_domains, is_waiting);
        }
        self.queued.policy = match (self.queued.policy, settings.admission) {
            (Policy::Strict, _) | (_, Policy::Strict) => Policy::Strict,
            (Policy::Off, other) | (other, _) => other,
        };

        for slice in slices {
            let owner = placed.then(|| settings.domain_owner(&slice.name));
            let behind_gate = slice.pods.iter().filter(|pod| self.candidate.needs_ungating(pod));
            self.inventory.gated.extend(behind_gate.map(|pod| ((*pod).clone(), owner.map(str::to_owned))));
            // JobSet refuses to create followers until their leader is bound.
            let awaits_leader = matches!(topology, Some((_, Strategy::Leader)))
                && slice.pods.iter().all(|pod| pod.spec.node_name.is_none());
            let most = if awaits_leader { 1 } else { u32::MAX };
            let is_due = slice.job.map_or(is_first_stage, |job| !job.spec.suspend);
            let due = if is_due { wanted(slice).min(most) } else { 0 };
            self.queued.has_untried_pods |= due > 0 && (slice.job.is_none() || sample.is_none());
            self.count_pods(slice, due);
        }
        match topology {
            Some((key, Strategy::Leader)) => self.note_leaders(key, slices),
            Some(topology) => {
                let bound = self
                    .candidate
                    .workload
                    .pods()
                    .values()
                    .filter_map(|pod| Some((self.node_index.node_of(pod)?, pod)));
                for (node, pod) in bound.filter(|(_, pod)| pod.is_of(&template.name)) {
                    let usage = self.node_index.constraints.whole_usage(&pod.spec, &self.queued.namespace);
                    self.queued.placed_usage.add_on(node, &usage, 1);
                }
                self.add_need(topology, &settings, number, slices, shape);
            }
            None => {}
        }
    }

    fn count_pods(&mut self, slice: &Slice, due: u32) {
        let uncreated = due.saturating_sub(slice.pods.len() as u32);
        self.queued.uncreated = self.queued.uncreated.saturating_add(uncreated);
        self.queued.has_ungated_pods |= slice.pods.iter().any(|pod| !self.candidate.is_behind_gate(pod));
        let Some(job) = slice.job.filter(|job| !job.has_succeeded()) else { return };
        self.inventory.unfinished_jobs.push(job.clone());
        let refusal = self.candidate.refusals.get(uid(&job.metadata)).filter(|_| uncreated > 0);
        self.queued.creation = self.queued.creation.max(refusal.copied().unwrap_or_default());
        if refusal == Some(&Creation::OverQuota) {
            self.inventory.starved_jobs.push(job.clone());
        }
    }

    /// For the part that was read last.
    fn add_to_provision(
        &mut self,
        number: usize,
        settings: &Settings,
        slices: &[Slice],
        has_several_domains: bool,
        is_waiting: bool,
    ) {
        let Some((class, part)) = settings.provisioning_class.as_ref().zip(self.queued.parts.last()) else {
            return;
        };
        if self.config.role != Role::Cluster || !self.config.provisions {
            self.inventory.ignored = Some(NO_PROVISIONING);
            return;
        }
        let (jobset, catalog) = (self.candidate.workload.jobset(), self.node_index.constraints.catalog);
        if class == ATOMIC && (has_several_domains || has_several_placed_parts(jobset)) {
            self.inventory.ignored = Some(ONE_NODE_GROUP);
            return;
        }
        let provision =
            self.inventory.provision.get_or_insert_with(|| Provision::new(jobset, class, settings, catalog));
        let is_by_slice =
            class == GKE_QUEUED && (has_several_domains || (part.placed && has_several_placed_parts(jobset)));
        for (slices, index) in slices.chunks(if is_by_slice { 1 } else { slices.len().max(1) }).zip(0..) {
            let whose = Whose {
                replicated_job: part.name.to_string(),
                slice: is_by_slice.then_some(index),
                after: prerequisites(jobset, number),
                is_waiting,
            };
            sample_of(&part.shape, slices).inspect(|sample| provision.add(whose, sample, self.config));
        }
    }

    /// Only a pod shows that the namespace may use a class, so a template can lower the priority and never raise it.
    fn settle_priority(&mut self) {
        let all = || self.priorities.iter();
        let of_placed = all().filter(|(_, is_placed)| *is_placed).map(|(priority, _)| *priority).min();
        let of_pods = of_placed.or(all().map(|(priority, _)| *priority).max());
        let (queued, (default, _)) =
            (&mut self.queued, self.node_index.constraints.priority(&Default::default()));
        let of_templates =
            || queued.parts.iter().map(|part| part.priority).max().unwrap_or_default().min(default);
        queued.priority = of_pods
            .or(Some(queued.entry.priority).filter(|&stored| stored != 0))
            .unwrap_or_else(of_templates);
        let to_be_placed = queued.parts.iter().filter(|part| part.placed && part.wanted > 0);
        queued.priority = to_be_placed.map(|part| part.priority).fold(queued.priority, i32::min);
        for part in queued.parts.iter_mut().filter(|part| part.created == 0) {
            part.priority = part.priority.min(queued.priority);
        }
    }

    /// A real pod says more than its template: admission gives it defaults, overhead and tolerations.
    fn shape(&self, template: &ReplicatedJob, pod: Option<&Pod>, settings: &Settings) -> Shape {
        let mut labels = template.template.spec.template.metadata.labels.clone();
        labels.insert(upstream::JOBSET_NAME.into(), self.queued.name.clone());
        labels.insert(upstream::REPLICATED_JOB.into(), template.name.clone());
        let spec = pod.map_or(template.pod(), |pod| &pod.spec);
        let mut shape = self.node_index.constraints.shape(spec, &self.queued.namespace, &labels);
        bad_nodes::forget_exclusions(&mut shape, spec, template);
        // While a pod is behind our gate, a domain in its selector is a demand of somebody else's.
        let is_gated = pod.is_some_and(|pod| pod.spec.gate().is_some());
        let added = settings.topology().filter(|&(_, strategy)| !is_gated || strategy == Strategy::Leader);
        let sent_there = |key: &str| {
            key == upstream::NAMESPACED_JOB
                || (key == upstream::HOSTNAME && settings.spares > 0 && !is_gated)
                || added.is_some_and(|(topology, _)| topology == key)
        };
        shape.selector.retain(|key, _| !sent_there(key) || template.pod().node_selector.contains_key(key));
        shape
            .tolerations
            .retain(|toleration| !matches!(toleration.key.as_deref(), Some(OWNER | STATUS_TAINT)));
        if settings.provisioning_class.as_deref() == Some(GKE_QUEUED) && !consumes_anothers_request(template)
        {
            // The same before and after its gate is lifted.
            shape.selector.remove(GKE_SELECTOR);
            shape.tolerations.retain(|toleration| toleration.key.as_deref() != Some(GKE_TAINT));
            let (key, effect) = (Some(GKE_TAINT.into()), Some("NoSchedule".into()));
            shape.tolerations.push(Toleration { key, value: None, effect });
        }
        if pod.is_none() {
            // What most accelerator clusters, and JobSet, will add.
            let by_selector = matches!(settings.topology(), Some((_, Strategy::NodeSelector)))
                .then_some(upstream::NO_SCHEDULE);
            let keys: Vec<_> = extended(&shape).chain(by_selector).map(str::to_owned).collect();
            shape
                .tolerations
                .extend(keys.into_iter().map(|key| Toleration { key: Some(key), ..Toleration::default() }));
        }
        shape
    }
}

fn has_intolerant_pods(candidate: &Candidate, inventory: &Inventory, config: &PlannerConfig) -> bool {
    let (workload, jobset) = (&candidate.workload, candidate.workload.jobset());
    let pending = workload.live_pods().take_while(|_| !candidate.entry.claims.is_empty());
    pending.filter(|pod| pod.is_refused()).any(|pod| {
        let taint = || {
            let (name, index) = pod.position()?;
            let template = jobset.spec.replicated_jobs.iter().find(|job| job.name == name)?;
            let settings = Settings::of(jobset, template);
            let claim = candidate.entry.claim_of(settings.domain_owner(&format!("{name}-{index}")))?;
            let taint = inventory.marks(candidate, claim).tainted(config.taint?, true).taint?;
            Some(Taint { key: taint.key, value: taint.value?, effect: taint.effect })
        };
        taint().is_some_and(|taint| !pod.spec.tolerates(&taint))
    })
}

/// Whether more than one ReplicatedJob wants domains that no other shares.
fn has_several_placed_parts(jobset: &JobSet) -> bool {
    let owner = |job: &ReplicatedJob| {
        let settings = Settings::of(jobset, job);
        settings.topology().map(|_| settings.domain_owner(&job.name).to_owned())
    };
    BTreeSet::from_iter(jobset.spec.replicated_jobs.iter().filter_map(owner)).len() > 1
}

/// Kueue, say, has asked for its nodes already.
fn consumes_anothers_request(template: &ReplicatedJob) -> bool {
    template.template.spec.template.metadata.annotations.contains_key(upstream::CONSUMES_REQUEST)
}
