//! The room on each node, and who uses, reserves or owns it.

use std::{
    cell::{OnceCell, RefCell},
    collections::{BTreeMap, BTreeSet, HashMap},
    rc::Rc,
    sync::Arc,
};

use barrier_kube::{
    admission::ANOTHER_NAMESPACE,
    capacity::{Node, Resources, Shape},
};

use super::harm::Victims;

/// A cluster's nodes. Everything else refers to one by its index here.
#[derive(Debug, Default)]
pub struct Nodes {
    list: Vec<Arc<Node>>,
    domains: RefCell<HashMap<String, Rc<Domains>>>,
    suited: RefCell<HashMap<Arc<Shape>, Answers>>,
}

/// Whether a shape suits each node, worked out when first needed.
type Answers = Rc<[OnceCell<bool>]>;

/// Nodes by a label's value.
pub type Domains = BTreeMap<String, Vec<usize>>;

/// Amounts by node.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Usage(pub BTreeMap<usize, Resources>);

#[derive(Clone, Debug)]
pub struct Capacity<'a> {
    pub nodes: &'a Nodes,
    pub victims: Rc<Victims>,
    usage: Vec<NodeUsage>,
    version: u64,
}

#[derive(Clone, Debug, Default)]
struct NodeUsage {
    used: Resources,
    /// The part of that which can be preempted, by priority.
    preemptible: Vec<(i32, Resources)>,
    /// For pods that are not bound yet.
    reserved: Resources,
    /// Who has a Job's pod here, or a reservation: each JobSet, and the highest of all the others.
    tenants: Vec<Tenant>,
    owner: Option<Tenant>,
    /// The owner's slice does not use it, so pods that want no domain may.
    is_open: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Tenant {
    /// Which of the JobSets being planned for, if any.
    pub jobset: Option<usize>,
    /// Only a JobSet of this namespace is told `name`.
    pub namespace: Arc<str>,
    pub name: Arc<str>,
    /// What the others are told, if more than that it is in another namespace.
    pub public_name: Option<Arc<str>>,
    /// A slice of a higher priority may claim the tenant's domain, as the scheduler would preempt the tenant.
    pub priority: i32,
}

/// The capacity as one JobSet may use it.
#[derive(Clone)]
pub struct CapacityFor<'a> {
    pub capacity: &'a Capacity<'a>,
    pub jobset: usize,
    /// Added to what is free.
    pub credit: Usage,
    /// Nodes that its other pods need, and that it so must not claim.
    pub avoided: BTreeSet<usize>,
    /// Pods of a lower priority than this count as free room.
    pub preempts_below: i32,
    /// The namespace that reads its messages. With `None` they name everybody.
    pub reader: Option<&'a str>,
}

impl Tenant {
    /// A tenant that no priority displaces pod by pod.
    pub fn new(jobset: Option<usize>, namespace: &str, name: impl Into<Arc<str>>) -> Self {
        Self { jobset, namespace: namespace.into(), name: name.into(), public_name: None, priority: i32::MAX }
    }
}

impl Nodes {
    pub fn new(list: Vec<Arc<Node>>) -> Self {
        Self { list, ..Self::default() }
    }

    /// [`Shape::suits`] by a node's index. It looks at each node only once, as labels are slow to reach in memory.
    pub fn suited_by<'a>(&'a self, shape: &'a Arc<Shape>) -> impl Fn(usize) -> bool + 'a {
        let unknown = || self.iter().map(|_| OnceCell::new()).collect();
        let answers = self.suited.borrow_mut().entry(shape.clone()).or_insert_with(unknown).clone();
        move |node| *answers[node].get_or_init(|| shape.suits(&self[node]))
    }

    pub fn domains(&self, key: &str) -> Rc<Domains> {
        let group = || {
            let mut domains = Domains::new();
            for (index, value) in
                self.iter().enumerate().filter_map(|(index, node)| Some((index, node.labels.get(key)?)))
            {
                domains.entry(value.clone()).or_default().push(index);
            }
            Rc::new(domains)
        };
        self.domains.borrow_mut().entry(key.to_owned()).or_insert_with(group).clone()
    }

    pub fn in_domain(&self, key: &str, value: &str) -> Vec<usize> {
        self.domains(key).get(value).cloned().unwrap_or_default()
    }
}

impl std::ops::Deref for Nodes {
    type Target = [Arc<Node>];

    fn deref(&self) -> &Self::Target {
        &self.list
    }
}

impl Usage {
    pub fn add_on(&mut self, node: usize, amounts: &Resources, times: i128) {
        self.0.entry(node).or_default().add(amounts, times);
    }

    pub fn add(&mut self, other: &Self, times: i128) {
        other.0.iter().for_each(|(&node, amounts)| self.add_on(node, amounts, times));
    }

    pub fn raise_to(&mut self, other: &Self) {
        other.0.iter().for_each(|(&node, amounts)| self.0.entry(node).or_default().raise_to(amounts));
    }

    pub fn get(&self, node: usize, resource: &str) -> i128 {
        self.0.get(&node).map_or(0, |amounts| amounts.get(resource))
    }
}

impl<'a> Capacity<'a> {
    /// With nothing running.
    pub fn new(nodes: &'a Nodes) -> Self {
        Self { nodes, victims: Rc::default(), usage: vec![NodeUsage::default(); nodes.len()], version: 0 }
    }

    /// The version rises with every change.
    pub fn version(&self) -> u64 {
        self.version
    }

    fn change(&mut self, node: usize) -> &mut NodeUsage {
        self.version += 1;
        &mut self.usage[node]
    }

    /// Counts a bound pod. Only a Job's pod has a tenant, and makes its domain taken.
    pub fn bind(&mut self, node: usize, requests: &Resources, tenant: Option<&Tenant>) {
        self.change(node).used.add(requests, 1);
        self.change(node).host(tenant);
    }

    /// Notes that a pod which [`Self::bind`] has counted can be preempted.
    pub fn allow_preemption(&mut self, node: usize, requests: &Resources, priority: i32) {
        let levels = &mut self.change(node).preemptible;
        match levels.iter_mut().find(|(level, _)| *level == priority) {
            Some((_, amounts)) => amounts.add(requests, 1),
            None => levels.push((priority, requests.clone())),
        }
    }

    pub fn has_pods_below(&self, priority: i32) -> bool {
        self.usage.iter().flat_map(|usage| &usage.preemptible).any(|(level, _)| *level < priority)
    }

    /// Counts at least `amounts` as used.
    pub fn use_at_least(&mut self, node: usize, amounts: &Resources) {
        self.change(node).used.raise_to(amounts);
    }

    pub fn is_open(&self, node: usize) -> bool {
        self.usage[node].is_open
    }

    pub fn set_open(&mut self, node: usize, is_open: bool) {
        if self.is_open(node) != is_open {
            self.change(node).is_open = is_open;
        }
    }

    /// Takes out a JobSet of this priority: its pods, which use `usage`, and its claims.
    pub fn evict(&mut self, jobset: usize, usage: &Usage, priority: i32) {
        for (&node, amounts) in &usage.0 {
            let NodeUsage { used, preemptible, .. } = self.change(node);
            used.add(amounts, -1);
            preemptible
                .iter_mut()
                .filter(|(level, _)| *level == priority)
                .for_each(|(_, at)| at.add(amounts, -1));
        }
        (0..self.nodes.len())
            .for_each(|node| self.change(node).tenants.retain(|it| it.jobset != Some(jobset)));
        self.disown(0..self.nodes.len(), jobset);
    }

    pub fn cancel_reservation(&mut self, usage: &Usage) {
        usage.0.iter().for_each(|(&node, amounts)| self.change(node).reserved.add(amounts, -1));
    }

    /// Whether the scheduler, which knows no reservations, has room for such a pod somewhere.
    pub fn has_room_for(&self, shape: &Arc<Shape>) -> bool {
        self.nodes_with_room_for(shape).next().is_some()
    }

    pub fn nodes_with_room_for<'b>(&'b self, shape: &'b Arc<Shape>) -> impl Iterator<Item = usize> + 'b {
        let suits = self.nodes.suited_by(shape);
        (0..self.usage.len()).filter(move |&node| {
            let usage = &self.usage[node];
            let free =
                |resource: &str| self.nodes[node].supply(resource).saturating_sub(usage.used.get(resource));
            (usage.owner.is_none() || usage.is_open) && suits(node) && shape.copies(free) > 0
        })
    }

    pub fn reserve(&mut self, usage: &Usage, tenant: &Tenant) {
        for (&node, amounts) in usage.0.iter().filter(|(_, amounts)| amounts.iter().next().is_some()) {
            self.change(node).reserved.add(amounts, 1);
            self.change(node).host(Some(tenant));
        }
    }

    /// A node that has an owner keeps it.
    pub fn claim(&mut self, nodes: impl IntoIterator<Item = usize>, owner: &Tenant) {
        for node in nodes {
            self.change(node).owner.get_or_insert_with(|| owner.clone());
        }
    }

    pub fn disown(&mut self, nodes: impl IntoIterator<Item = usize>, jobset: usize) {
        for node in nodes {
            self.change(node).owner.take_if(|owner| owner.jobset == Some(jobset));
        }
    }

    pub fn for_jobset(&self, jobset: usize, credit: Usage) -> CapacityFor<'_> {
        CapacityFor {
            capacity: self,
            jobset,
            credit,
            avoided: BTreeSet::new(),
            preempts_below: i32::MIN,
            reader: None,
        }
    }
}

impl NodeUsage {
    fn host(&mut self, tenant: Option<&Tenant>) {
        let Some(tenant) = tenant else { return };
        match self.tenants.iter_mut().find(|known| known.jobset == tenant.jobset) {
            Some(known) if known.priority < tenant.priority => known.clone_from(tenant),
            Some(_) => {}
            None => self.tenants.push(tenant.clone()),
        }
    }
}

impl CapacityFor<'_> {
    pub fn room(&self, node: usize, resource: &str) -> i128 {
        let usage = &self.capacity.usage[node];
        // What is reserved for others on a node of ours is theirs only once we have given it back.
        let reserved = if self.owns(node) { 0 } else { usage.reserved.get(resource) };
        let lower = usage.preemptible.iter().filter(|(priority, _)| *priority < self.preempts_below);
        let used =
            lower.fold(usage.used.get(resource), |used, (_, amounts)| used - amounts.get(resource).max(0));
        let free = self.capacity.nodes[node].supply(resource).saturating_sub(used);
        free.saturating_sub(reserved).saturating_add(self.credit.get(node, resource))
    }

    pub fn owns(&self, node: usize) -> bool {
        self.capacity.usage[node].owner.as_ref().is_some_and(|owner| owner.jobset == Some(self.jobset))
    }

    pub fn other_owner(&self, node: usize) -> Option<&Tenant> {
        self.capacity.usage[node].owner.as_ref().filter(|_| !self.owns(node))
    }

    /// The nodes that no other JobSet has closed.
    pub fn open_nodes(&self) -> Vec<usize> {
        let is_open = |&node: &usize| self.other_owner(node).is_none() || self.capacity.is_open(node);
        (0..self.capacity.nodes.len()).filter(is_open).collect()
    }

    pub fn name_of(&self, tenant: &Tenant) -> Arc<str> {
        match self.reader.is_none_or(|reader| *reader == *tenant.namespace) {
            true => tenant.name.clone(),
            false => tenant.public_name.clone().unwrap_or_else(|| ANOTHER_NAMESPACE.into()),
        }
    }

    pub fn other_tenant(&self, node: usize) -> Option<&Tenant> {
        let mut tenants = self.capacity.usage[node].tenants.iter();
        tenants.find(|tenant| tenant.jobset != Some(self.jobset) && tenant.priority >= self.preempts_below)
    }

    pub fn without_preemption(&self) -> Self {
        Self { preempts_below: i32::MIN, ..self.clone() }
    }
}
