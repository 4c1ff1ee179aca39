//! The objects that pods and namespaces refer to by name, and that bear on where a pod can run.
//! A kind that the cluster does not serve is empty here, and what refers to it is then unknown.

use std::{collections::BTreeMap, sync::Arc};

use k8s_openapi::api::{core::v1::Namespace, scheduling::v1::PriorityClass};
use kube::Resource;

use crate::api::{
    device::{DeviceClass, ResourceClaim, ResourceClaimTemplate, ResourceSlice},
    disruption_budget::PodDisruptionBudget,
    limit_range::LimitRange,
    node_pool::NodePool,
    provisioning::ProvisioningRequest,
    quota::ResourceQuota,
    volume::{PersistentVolume, PersistentVolumeClaim},
};

/// Each kind is shared with a planner's pass, and copied if it changes meanwhile.
#[derive(Clone, Default)]
pub struct Catalog {
    pub priority_classes: Named<PriorityClass>,
    pub disruption_budgets: Named<PodDisruptionBudget>,
    pub quotas: Named<ResourceQuota>,
    pub volume_claims: Named<PersistentVolumeClaim>,
    pub volumes: Named<PersistentVolume>,
    pub device_classes: Named<DeviceClass>,
    pub device_slices: Named<ResourceSlice>,
    pub claim_templates: Named<ResourceClaimTemplate>,
    pub device_claims: Named<ResourceClaim>,
    pub node_pools: Named<NodePool>,
    /// Only ours.
    pub provisioning_requests: Named<ProvisioningRequest>,
    /// These two only where the webhook is served.
    pub namespaces: Named<Namespace>,
    pub limit_ranges: Named<LimitRange>,
}

/// By namespace, which is empty for a kind that has none, and name.
#[derive(Clone, Debug)]
pub struct Named<K>(Arc<BTreeMap<(String, String), Arc<K>>>);

/// A kind of the catalog.
pub trait Listed: Resource + Clone {
    fn of(catalog: &mut Catalog) -> &mut Named<Self>;
}

impl<K: Listed> Named<K> {
    pub fn get(&self, namespace: &str, name: &str) -> Option<&K> {
        self.0.get(&(namespace.to_owned(), name.to_owned())).map(Arc::as_ref)
    }

    pub fn all(&self) -> impl Iterator<Item = &K> {
        self.0.values().map(Arc::as_ref)
    }

    pub fn in_namespace<'a>(&'a self, namespace: &'a str) -> impl Iterator<Item = &'a K> {
        let from = self.0.range((namespace.to_owned(), String::new())..);
        from.take_while(move |((of, _), _)| of == namespace).map(|(_, object)| &**object)
    }

    /// `None` takes `object` out, unless another has since taken its name.
    pub fn set(&mut self, object: &K, value: Option<Arc<K>>) {
        let (metadata, objects) = (object.meta(), Arc::make_mut(&mut self.0));
        let key = (metadata.namespace.clone().unwrap_or_default(), metadata.name.clone().unwrap_or_default());
        match value {
            Some(value) => drop(objects.insert(key, value)),
            None if objects.get(&key).is_some_and(|known| known.meta().uid == metadata.uid) => {
                drop(objects.remove(&key))
            }
            None => {}
        }
    }
}

impl Catalog {
    pub fn add<K: Listed>(&mut self, object: Arc<K>) {
        K::of(self).set(&object, Some(object.clone()));
    }
}

impl<K> Default for Named<K> {
    fn default() -> Self {
        Self(Arc::default())
    }
}

macro_rules! listed {
    ($($kind:ty => $field:ident),*) => {$(
        impl Listed for $kind {
            fn of(catalog: &mut Catalog) -> &mut Named<Self> {
                &mut catalog.$field
            }
        }
    )*};
}

listed!(
    PriorityClass => priority_classes,
    PodDisruptionBudget => disruption_budgets,
    ResourceQuota => quotas,
    PersistentVolumeClaim => volume_claims,
    PersistentVolume => volumes,
    DeviceClass => device_classes,
    ResourceSlice => device_slices,
    ResourceClaimTemplate => claim_templates,
    ResourceClaim => device_claims,
    NodePool => node_pools,
    ProvisioningRequest => provisioning_requests,
    Namespace => namespaces,
    LimitRange => limit_ranges
);
