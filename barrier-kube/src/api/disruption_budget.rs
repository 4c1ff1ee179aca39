//! PodDisruptionBudgets, which the scheduler weighs when it picks victims.

use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use kube::{
    Resource,
    api::ObjectMeta,
    core::{Selector, SelectorExt},
};
use serde::Deserialize;

#[derive(Clone, Debug, Default, Deserialize, Resource)]
#[resource(inherit = "k8s_openapi::api::policy::v1::PodDisruptionBudget")]
#[serde(default)]
pub struct PodDisruptionBudget {
    pub metadata: ObjectMeta,
    spec: BudgetSpec,
    pub status: BudgetStatus,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct BudgetSpec {
    selector: LabelSelector,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct BudgetStatus {
    pub disruptions_allowed: i32,
}

impl PodDisruptionBudget {
    /// For a pod of its namespace. To the scheduler, an empty selector matches no pod.
    pub fn covers(&self, labels: &BTreeMap<String, String>) -> bool {
        Selector::try_from(self.spec.selector.clone()).is_ok_and(|it| !it.selects_all() && it.matches(labels))
    }
}
