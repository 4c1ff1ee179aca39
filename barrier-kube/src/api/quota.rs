//! ResourceQuotas, and what a pod takes of one.

use kube::{Resource, api::ObjectMeta};
use serde::{Deserialize, de::IgnoredAny};

use super::pod::{Amounts, PodSpec};
use crate::capacity::Resources;

#[derive(Clone, Debug, Default, Deserialize, Resource)]
#[resource(inherit = "k8s_openapi::api::core::v1::ResourceQuota")]
#[serde(default)]
pub struct ResourceQuota {
    pub metadata: ObjectMeta,
    spec: QuotaSpec,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct QuotaSpec {
    hard: Amounts,
    scopes: Vec<IgnoredAny>,
    scope_selector: Option<IgnoredAny>,
}

impl ResourceQuota {
    pub fn has_scopes(&self) -> bool {
        !self.spec.scopes.is_empty() || self.spec.scope_selector.is_some()
    }

    /// By the names of [`PodSpec::charge`]. A quota with scopes has none, as it counts only some pods.
    pub fn limits(&self) -> impl Iterator<Item = (&str, i128)> {
        self.spec.hard.iter().filter(|_| !self.has_scopes()).map(|(name, amount)| {
            let name =
                if name == "count/pods" { "pods" } else { name.strip_prefix("requests.").unwrap_or(name) };
            (name, amount.0)
        })
    }
}

impl PodSpec {
    /// Its requests, and its main containers' and sidecars' limits as `limits.cpu` and so on.
    pub fn charge(&self) -> Resources {
        let mut charge = self.requests();
        let sidecars = self.init_containers.iter().filter(|it| it.is_sidecar());
        for container in self.containers.iter().chain(sidecars) {
            let limits = container.resources.limits.iter();
            charge.add(&limits.map(|(name, amount)| (format!("limits.{name}"), amount.0)).collect(), 1);
        }
        charge
    }
}
