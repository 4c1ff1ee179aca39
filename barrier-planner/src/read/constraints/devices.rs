//! DRA devices, counted by class as if each class were a resource of the nodes.

use std::collections::{BTreeMap, HashMap, HashSet};

use barrier_kube::{
    api::{
        device::{Device, DeviceClass, DeviceRequest, ResourceSliceSpec},
        pod::PodSpec,
    },
    capacity::Resources,
    workload::catalog::Catalog,
};
use kube::ResourceExt;

use super::class_selector::ClassSelector;

/// With a class's name, the resource by which pods can ask for any class.
const BY_CLASS: &str = "deviceclass.resource.kubernetes.io/";

pub struct Devices<'a> {
    catalog: &'a Catalog,
    /// By name.
    classes: BTreeMap<String, Class>,
    /// By node.
    pub supply: HashMap<&'a str, Resources>,
    /// What ResourceClaims hold of that.
    pub allocated: HashMap<&'a str, Resources>,
}

struct Class {
    resource: String,
    /// `None` if its devices cannot be counted: they are shared, partitioned or not on one node, or its
    /// selector is beyond us. Otherwise the fewest and the most that a node has, if it has any.
    counts: Option<(i128, i128)>,
}

impl<'a> Devices<'a> {
    pub fn new(catalog: &'a Catalog) -> Self {
        let mut devices =
            Self { catalog, classes: BTreeMap::new(), supply: HashMap::new(), allocated: HashMap::new() };
        let slices = newest_slices(catalog);
        let results = catalog.device_claims.all().flat_map(|claim| &claim.status.allocation.devices.results);
        let taken: HashSet<_> =
            results.filter(|it| !it.admin_access).map(|it| (&*it.driver, &*it.pool, &*it.device)).collect();
        for class in catalog.device_classes.all() {
            let resource = class
                .spec
                .extended_resource_name
                .clone()
                .unwrap_or(format!("{BY_CLASS}{}", class.name_any()));
            let by_node = count_by_node(class, &slices, &taken);
            for (&node, &(all, allocated)) in by_node.iter().flatten() {
                devices
                    .supply
                    .entry(node)
                    .or_default()
                    .raise_to(&[(&*resource, all * 1000)].into_iter().collect());
                devices
                    .allocated
                    .entry(node)
                    .or_default()
                    .raise_to(&[(&*resource, allocated * 1000)].into_iter().collect());
            }
            let counts = by_node.map(|by_node| {
                let counts = by_node.values().map(|&(all, _)| all);
                (counts.clone().min().unwrap_or(1), counts.max().unwrap_or(1))
            });
            devices.classes.insert(class.name_any(), Class { resource, counts });
        }
        devices
    }

    /// Adds the devices that the pod claims. Returns whether that is all there is to know of them.
    pub fn add_claims(&self, pod: &PodSpec, namespace: &str, resources: &mut Resources) -> bool {
        let mut is_known = true;
        for claim in &pod.resource_claims {
            let name = claim.resource_claim_template_name.as_deref();
            let Some(template) = name.and_then(|name| self.catalog.claim_templates.get(namespace, name))
            else {
                is_known = false;
                continue;
            };
            let wanted = &template.spec.spec.devices;
            is_known &= wanted.constraints.is_none();
            wanted
                .requests
                .iter()
                .for_each(|request| is_known &= self.add_request(request, resources).is_some());
        }
        is_known
    }

    /// For requests that name a class as a resource. Returns whether all could be counted, and drops those that
    /// could not, as no node would seem to have any.
    pub fn settle_extended_resources(&self, resources: &mut Resources) -> bool {
        let mut is_known = true;
        for (name, class) in &self.classes {
            let by_class =
                resources.iter().find(|(resource, _)| resource.strip_prefix(BY_CLASS) == Some(name));
            if let Some((alias, amount)) = by_class.filter(|(alias, _)| *alias != class.resource) {
                let moved = [(alias, -amount), (&*class.resource, amount)].into_iter().collect();
                resources.add(&moved, 1);
            }
            if class.counts.is_none() && resources.get(&class.resource) > 0 {
                resources.overwrite(&[(&*class.resource, 0)].into_iter().collect());
                is_known = false;
            }
        }
        is_known
    }

    pub fn has_class_for(&self, resource: &str) -> bool {
        self.classes.values().any(|class| *class.resource == *resource)
    }

    /// `None` if it is not counted, or only roughly.
    fn add_request(&self, request: &DeviceRequest, resources: &mut Resources) -> Option<()> {
        let request = request.exactly.as_ref().filter(|request| !request.admin_access)?;
        let class = self.classes.get(&request.device_class_name)?;
        let (fewest, most) = class.counts?;
        let (count, is_exact) = match (request.allocation_mode.as_str(), &request.selectors) {
            ("All", Some(_)) => (1, false),
            ("All", None) => (fewest, fewest == most),
            (_, selectors) => (request.count.unwrap_or(1).into(), selectors.is_none()),
        };
        resources.add(&[(&*class.resource, count * 1000)].into_iter().collect(), 1);
        is_exact.then_some(())
    }
}

/// A driver republishes a pool under a new generation, and the old slices may linger.
fn newest_slices(catalog: &Catalog) -> Vec<&ResourceSliceSpec> {
    let slices = || catalog.device_slices.all().map(|slice| &slice.spec);
    let mut newest = HashMap::new();
    for slice in slices() {
        let generation = newest.entry((&slice.driver, &slice.pool.name)).or_insert(slice.pool.generation);
        *generation = slice.pool.generation.max(*generation);
    }
    slices().filter(|slice| newest[&(&slice.driver, &slice.pool.name)] == slice.pool.generation).collect()
}

/// How many devices of the class each node has, and how many of those are allocated.
fn count_by_node<'a>(
    class: &DeviceClass,
    slices: &[&'a ResourceSliceSpec],
    taken: &HashSet<(&str, &str, &str)>,
) -> Option<HashMap<&'a str, (i128, i128)>> {
    let (selector, mut counts) = (ClassSelector::of(class)?, HashMap::<_, (_, _)>::new());
    let is_whole = |device: &Device| device.consumes_counters.is_none() && !device.allow_multiple_allocations;
    for slice in slices {
        for device in slice.devices.iter().filter(|device| selector.selects(&slice.driver, device)) {
            let (all, allocated) =
                counts.entry(slice.node_name.as_deref().filter(|_| is_whole(device))?).or_default();
            *all += 1;
            *allocated += i128::from(taken.contains(&(&*slice.driver, &*slice.pool.name, &*device.name)));
        }
    }
    Some(counts)
}
