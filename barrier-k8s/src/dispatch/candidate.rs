//! Reads one JobSet, with its Jobs and pods, as a request for admission.

use std::{
    collections::{BTreeSet, HashMap, HashSet},
    sync::Arc,
    time::Duration,
};

use barrier_core::{
    Time,
    admission::{Entry, Part, Policy, Request},
    fit::{Pods, Shape, Toleration},
    placement::{Claim, Need, Owner},
};
use kube::ResourceExt;

use super::{Rules, floors::Site, other_queues, stages::Stages, topology};
use crate::{
    barrier::Domain,
    child::Child,
    job::Job,
    jobset::{JobSet, ReplicatedJob},
    layout::prerequisites,
    names::upstream,
    node::Marks,
    pod::{Pod, controller_uid},
    settings::{Scope, Settings, Strategy},
};

/// The owner of a domain under `exclusive-scope: jobset`. Slices' names end in a number.
const WHOLE_JOBSET: &str = "jobset";

/// A JobSet whose pods have our scheduling gate, and that is neither suspended nor over.
#[derive(Default)]
pub struct Candidate {
    pub jobset: Arc<JobSet>,
    pub jobs: Vec<Arc<Job>>,
    pub pods: Vec<Arc<Pod>>,
    /// Pods whose gate was lifted, though the watch does not show that yet.
    pub lifted: HashSet<String>,
    /// Jobs that were refused a pod for quota.
    pub over_quota: HashSet<String>,
    /// The system that queues the object that owns it.
    pub owners_queue: Option<&'static str>,
    /// `None` while its coordinator is not up.
    pub started: Option<bool>,
    pub stalled: Duration,
    pub entry: Entry,
}

/// What acting on a verdict needs to know.
#[derive(Default)]
pub(super) struct Reading {
    /// Pods behind our gate, each with the owner of the domain that it waits for.
    pub gated: Vec<(Arc<Pod>, Option<String>)>,
    pub unfinished_jobs: Vec<Arc<Job>>,
    pub starved_jobs: Vec<Arc<Job>>,
    pub leaders_domains: Vec<Domain>,
    pub not_queued: Option<String>,
    pub cannot_place: Option<String>,
    /// By owner.
    wishes: HashMap<String, Wish>,
}

#[derive(Default)]
struct Wish {
    shapes: Vec<Arc<Shape>>,
    namespaced_job: Option<String>,
}

/// A Job of the current attempt, which may not exist yet, and its live pods.
struct Slice<'a> {
    name: String,
    job: Option<&'a Arc<Job>>,
    pods: Vec<&'a Arc<Pod>>,
}

struct Reader<'a> {
    candidate: &'a Candidate,
    site: &'a Site<'a>,
    request: Request,
    /// For each phase.
    needs: Vec<Vec<Need>>,
    reading: Reading,
}

impl JobSet {
    pub fn is_gated(&self) -> bool {
        self.spec.replicated_jobs.iter().any(|job| job.pod().gate().is_some())
    }
}

impl Candidate {
    pub(super) fn read(&self, site: &Site, rules: &Rules) -> (Request, Reading) {
        let jobset = &*self.jobset;
        let slices = self.slices();
        let is_complete = |number: &usize| {
            slices[*number].iter().all(|slice| slice.job.is_some_and(|job| job.has_succeeded()))
        };
        let complete: BTreeSet<_> = (0..slices.len()).filter(is_complete).collect();
        let request = Request {
            namespace: jobset.namespace().unwrap_or_default(),
            name: jobset.name_any(),
            priority: self.pods.iter().map(|pod| pod.spec.priority).max().unwrap_or_default(),
            created: Time::from_secs(
                jobset
                    .creation_timestamp()
                    .and_then(|time| time.0.as_second().try_into().ok())
                    .unwrap_or_default(),
            ),
            policy: Policy::Off,
            phases: Stages::of(jobset).phases(&complete),
            // One that was admitted may well be running.
            started: self.started.unwrap_or(self.entry.admitted && self.entry.has_run),
            uncoordinated: self.started.is_none(),
            stalled: self.stalled,
            entry: self.entry.clone(),
            ..Request::default()
        };
        let needs = vec![Vec::new(); request.phases.len()];
        let mut reader = Reader { candidate: self, site, request, needs, reading: Reading::default() };
        slices.iter().enumerate().for_each(|(number, slices)| reader.read_part(number, slices));
        let Reader { mut request, mut reading, mut needs, .. } = reader;
        request.later_needs = needs.split_off(1);
        request.needs = needs.concat();

        let manager = other_queues::manager(jobset)
            .or(self.owners_queue.map(|system| format!("{system}, through its owner")));
        reading.not_queued = manager.map(|manager| format!("not queued here, as it is managed by {manager}"));
        if reading.not_queued.is_some() || !rules.sees_cluster {
            request.policy = Policy::Off;
        }
        if !request.needs.is_empty() {
            let unseen = (!rules.sees_cluster)
                .then(|| "domains are given out only by a server for the whole cluster".to_owned());
            reading.cannot_place =
                unseen.or(topology::check_topology_keys(jobset, &rules.topology_keys).err());
        }
        if reading.cannot_place.is_some() {
            // No label has this value.
            request.needs.iter_mut().for_each(|need| need.allowed = vec![" ".into()]);
        }
        (request, reading)
    }

    /// By ReplicatedJob.
    fn slices(&self) -> Vec<Vec<Slice<'_>>> {
        let attempt = self.jobs.iter().map(|job| job.attempt()).fold(self.jobset.status.restarts, i32::max);
        let current = self
            .jobs
            .iter()
            .filter(|job| job.attempt() == attempt && job.metadata.deletion_timestamp.is_none());
        let jobs: HashMap<_, _> = current.filter_map(|job| Some((job.position()?, job))).collect();
        let mut pods: HashMap<_, Vec<_>> = HashMap::new();
        for pod in self.pods.iter().filter(|pod| !pod.is_over()) {
            pods.entry(controller_uid(&pod.metadata)).or_default().push(pod);
        }
        let mut slice = |template: &ReplicatedJob, index| {
            let job = jobs.get(&(template.name.as_str(), index)).copied();
            let pods = job.and_then(|job| pods.remove(&job.metadata.uid.as_deref())).unwrap_or_default();
            Slice { name: format!("{}-{index}", template.name), job, pods }
        };
        // A skipped ReplicatedJob is not held to the limit on slices.
        let replicas =
            |template: &ReplicatedJob| template.replicas().min(barrier_core::gang::record::MAX_SLICES as u32);
        self.jobset
            .spec
            .replicated_jobs
            .iter()
            .map(|template| (0..replicas(template)).map(|index| slice(template, index)).collect())
            .collect()
    }

    pub(super) fn is_behind_gate(&self, pod: &Pod) -> bool {
        pod.spec.gate().is_some() && !pod.metadata.uid.as_ref().is_some_and(|uid| self.lifted.contains(uid))
    }
}

impl Reader<'_> {
    fn read_part(&mut self, number: usize, slices: &[Slice]) {
        let jobset = &*self.candidate.jobset;
        let template = &jobset.spec.replicated_jobs[number];
        let settings = Settings::of(jobset, template);
        let is_gated = template.pod().gate().is_some();
        let is_by_hand = || {
            slices
                .iter()
                .any(|slice| self.site.reserved_by_hand.contains(self.namespaced_job(slice).as_str()))
        };
        let topology = settings
            .topology()
            .filter(|&(_, strategy)| is_gated && !(strategy == Strategy::NodeSelector && is_by_hand()));
        let placed = matches!(topology, Some((_, Strategy::Ours | Strategy::NodeSelector)));

        let pods = || slices.iter().flat_map(|slice| &slice.pods);
        let shape = Arc::new(shape(
            template,
            pods().min_by_key(|pod| (pod.spec.gate().is_none(), &pod.metadata.name)).map(|pod| &***pod),
            &settings,
        ));
        self.request.parts.push(Part {
            shape: shape.clone(),
            wanted: slices.iter().map(|slice| slice.wanted(template)).fold(0, u32::saturating_add),
            bound: pods().filter_map(|pod| self.site.node_of(pod)).collect(),
            placed,
            ungated: !is_gated,
        });
        if !is_gated {
            return;
        }
        self.request.policy = match (self.request.policy, settings.admission) {
            (Policy::Strict, _) | (_, Policy::Strict) => Policy::Strict,
            (Policy::Off, other) | (other, _) => other,
        };

        let is_first_stage = prerequisites(jobset, number).is_empty();
        for slice in slices {
            let owner = match topology {
                Some((_, Strategy::Ours)) if settings.exclusive_scope == Scope::JobSet => Some(WHOLE_JOBSET),
                _ => placed.then_some(slice.name.as_str()),
            };
            let behind_gate = slice.pods.iter().filter(|pod| self.candidate.is_behind_gate(pod));
            self.reading.gated.extend(behind_gate.map(|pod| ((*pod).clone(), owner.map(str::to_owned))));
            // JobSet refuses to create followers until their leader is bound.
            let awaits_leader = matches!(topology, Some((_, Strategy::Leader)))
                && slice.pods.iter().all(|pod| pod.spec.node_name.is_none());
            let most = if awaits_leader { 1 } else { u32::MAX };
            let is_due = slice.job.map_or(is_first_stage, |job| !job.spec.suspend);
            self.count_pods(slice, if is_due { slice.wanted(template).min(most) } else { 0 });
        }
        match topology {
            Some((key, Strategy::Leader)) => self.note_leaders(key, slices),
            Some(topology) => {
                for pod in self
                    .candidate
                    .pods
                    .iter()
                    .filter(|pod| pod.position().is_some_and(|(name, _)| name == template.name))
                {
                    self.site
                        .node_of(pod)
                        .into_iter()
                        .for_each(|node| self.request.placed_usage.add_on(node, &pod.spec.requests(), 1));
                }
                for phase in (0..self.needs.len())
                    .filter(|&phase| self.request.phases[phase].contains(&number))
                    .collect::<Vec<_>>()
                {
                    self.add_need(phase, topology, &settings, template, slices, shape.clone());
                }
            }
            None => {}
        }
    }

    fn count_pods(&mut self, slice: &Slice, due: u32) {
        let uncreated = due.saturating_sub(slice.pods.len() as u32);
        self.request.uncreated = self.request.uncreated.saturating_add(uncreated);
        self.request.pending += slice.pods.iter().filter(|pod| pod.spec.node_name.is_none()).count() as u32;
        self.request.is_through |= slice.pods.iter().any(|pod| !self.candidate.is_behind_gate(pod));
        let Some(job) = slice.job.filter(|job| !job.has_succeeded()) else { return };
        // Deleting it would lose finished work, or hide a failure from the JobSet's policy.
        self.request.started |= job.status.succeeded > 0 || job.has_failed();
        self.reading.unfinished_jobs.push(job.clone());
        if uncreated > 0
            && job.metadata.uid.as_ref().is_some_and(|uid| self.candidate.over_quota.contains(uid))
        {
            self.request.over_quota = true;
            self.reading.starved_jobs.push(job.clone());
        }
    }

    fn note_leaders(&mut self, key: &str, slices: &[Slice]) {
        let domain = |slice: &Slice| {
            let node = slice.pods.iter().find_map(|pod| self.site.node_of(pod))?;
            Some(Domain {
                owner: slice.name.clone(),
                key: key.to_owned(),
                value: self.site.nodes[node].labels.get(key)?.clone(),
            })
        };
        self.reading.leaders_domains.extend(slices.iter().filter_map(domain));
    }

    fn add_need(
        &mut self,
        phase: usize,
        (key, strategy): (&str, Strategy),
        settings: &Settings,
        template: &ReplicatedJob,
        slices: &[Slice],
        shape: Arc<Shape>,
    ) {
        let candidate = self.candidate;
        let claimed: HashSet<_> = candidate.entry.claims.iter().map(|claim| claim.owner.as_str()).collect();
        let is_pinned = |slice: &Slice| {
            slice.wanted(template) == 0 || slice.pods.iter().any(|pod| !candidate.is_behind_gate(pod))
        };
        let widths = slices.iter().map(|slice| slice.job.map_or(template.job(), |job| &job.spec).width());
        let mut need = Need { key: key.to_owned(), allowed: settings.domains.clone(), ..Need::default() };

        if strategy == Strategy::Ours && settings.exclusive_scope == Scope::JobSet {
            need.owners.push(Owner { name: WHOLE_JOBSET.into(), pinned: false });
            let needs = &mut self.needs[phase];
            if let Some(earlier) = needs
                .iter()
                .position(|need| need.owners.first().is_some_and(|owner| owner.name == WHOLE_JOBSET))
            {
                need = needs.remove(earlier);
                topology::narrow(&mut need.allowed, &settings.domains);
            }
            need.owners[0].pinned |= claimed.contains(WHOLE_JOBSET)
                && slices.iter().any(|slice| !slice.pods.is_empty() && is_pinned(slice));
            need.pods.push(Pods { shape: shape.clone(), count: widths.fold(0, u32::saturating_add) });
            self.reading.wishes.entry(WHOLE_JOBSET.into()).or_default().shapes.push(shape);
        } else {
            need.pods.push(Pods { shape: shape.clone(), count: widths.max().unwrap_or_default() });
            for slice in slices
                .iter()
                .filter(|slice| slice.wanted(template) > 0 || claimed.contains(slice.name.as_str()))
            {
                need.owners.push(Owner {
                    name: slice.name.clone(),
                    pinned: claimed.contains(slice.name.as_str()) && is_pinned(slice),
                });
                let namespaced_job = (strategy == Strategy::NodeSelector).then(|| self.namespaced_job(slice));
                self.reading
                    .wishes
                    .insert(slice.name.clone(), Wish { shapes: vec![shape.clone()], namespaced_job });
            }
        }
        if !need.owners.is_empty() {
            self.needs[phase].push(need);
        }
    }

    fn namespaced_job(&self, slice: &Slice) -> String {
        format!("{}_{}-{}", self.request.namespace, self.request.name, slice.name)
    }
}

impl Slice<'_> {
    fn wanted(&self, template: &ReplicatedJob) -> u32 {
        self.job.filter(|job| !job.has_failed()).map_or(template.job().width(), |job| job.wanted())
    }
}

/// A real pod is the better witness: admission gives it defaults, overhead and tolerations.
fn shape(template: &ReplicatedJob, pod: Option<&Pod>, settings: &Settings) -> Shape {
    let mut shape = pod.map_or(template.pod(), |pod| &pod.spec).shape();
    // While a pod is behind our gate, a domain in its selector is a demand of somebody else's.
    let is_gated = pod.is_some_and(|pod| pod.spec.gate().is_some());
    let added = settings.topology().filter(|&(_, strategy)| !is_gated || strategy == Strategy::Leader);
    let sent_there =
        |key: &str| key == upstream::NAMESPACED_JOB || added.is_some_and(|(topology, _)| topology == key);
    shape.selector.retain(|key, _| !sent_there(key) || template.pod().node_selector.contains_key(key));
    shape.tolerations.retain(|toleration| toleration.key.as_deref() != Some(crate::names::OWNER));
    if pod.is_none() {
        // What most accelerator clusters, and JobSet, will add.
        let by_selector =
            matches!(settings.topology(), Some((_, Strategy::NodeSelector))).then_some(upstream::NO_SCHEDULE);
        let keys: Vec<_> = extended(&shape).chain(by_selector).map(str::to_owned).collect();
        shape
            .tolerations
            .extend(keys.into_iter().map(|key| Toleration { key: Some(key), ..Toleration::default() }));
    }
    shape
}

fn extended(shape: &Shape) -> impl Iterator<Item = &str> {
    shape.requests.iter().map(|(name, _)| name).filter(|name| name.contains('/'))
}

impl Reading {
    pub fn marks(&self, candidate: &Candidate, claim: &Claim, rules: &Rules) -> Marks {
        let jobset = &candidate.jobset;
        // The claim's owner and a part of the UID make it unique. Labels have 63 characters.
        let (name, uid) = (jobset.name_any(), jobset.uid().unwrap_or_default());
        let name = name.chars().take(53_usize.saturating_sub(claim.owner.len())).chain(".".chars());
        let owner: String =
            name.chain(claim.owner.chars()).chain(".".chars()).chain(uid.chars().take(8)).collect();
        Marks {
            owner: owner[owner.len().saturating_sub(63)..].trim_start_matches(['.', '-']).to_owned(),
            claimed_by: format!(
                "{}/{} {}",
                jobset.namespace().unwrap_or_default(),
                jobset.name_any(),
                claim.owner
            ),
            namespaced_job: self
                .wishes
                .get(&claim.owner)
                .and_then(|wish| wish.namespaced_job.clone())
                .filter(|label| label.len() <= 63),
            tainted: rules.taint,
        }
    }

    /// What every pod of an owner asks for beyond CPU and memory.
    pub fn extended_resources(&self, owner: &str) -> Vec<String> {
        let shapes = self.wishes.get(owner).map_or(&[][..], |wish| &wish.shapes);
        let asked_by_all = |name: &&str| shapes.iter().all(|shape| shape.requests.get(name) > 0);
        shapes
            .iter()
            .take(1)
            .flat_map(|shape| extended(shape))
            .filter(asked_by_all)
            .map(str::to_owned)
            .collect()
    }
}
