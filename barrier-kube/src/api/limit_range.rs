//! LimitRanges, which bound each container of a pod and fill in what it leaves out.

use kube::{Resource, api::ObjectMeta};
use serde::Deserialize;

use super::pod::Amounts;

#[derive(Clone, Debug, Default, Deserialize, Resource)]
#[resource(inherit = "k8s_openapi::api::core::v1::LimitRange")]
#[serde(default)]
pub struct LimitRange {
    pub metadata: ObjectMeta,
    spec: LimitRangeSpec,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct LimitRangeSpec {
    /// The API server writes an empty list as null.
    limits: Option<Vec<Item>>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Item {
    #[serde(rename = "type")]
    kind: String,
    min: Option<Amounts>,
    max: Option<Amounts>,
    default: Option<Amounts>,
    default_request: Option<Amounts>,
    max_limit_request_ratio: Option<Amounts>,
}

/// What all of a namespace's LimitRanges say of one resource, in thousandths.
#[derive(Clone, Copy, Debug, Default)]
pub struct Bounds {
    pub min: i128,
    pub max: Option<i128>,
    pub default_request: Option<i128>,
    pub default_limit: Option<i128>,
    /// A ratio of limit to request applies to each container, so neither may be zero.
    pub has_ratio: bool,
    pub has_pod_ratio: bool,
    pub pod_max: Option<i128>,
}

impl Bounds {
    pub fn of(ranges: &[LimitRange], name: &str) -> Self {
        let amounts = |kind, field: fn(&Item) -> &Option<Amounts>| {
            items(ranges, kind).filter_map(move |item| Some(field(item).as_ref()?.get(name)?.0))
        };
        let of_container = |field| amounts("Container", field);
        let (min, max) = (of_container(|it| &it.min).max(), of_container(|it| &it.max).min());
        // The API server fills these in as it stores a LimitRange, but one from a file lacks them.
        let default_limit = of_container(|it| &it.default).next().or(max);
        Self {
            min: min.unwrap_or(0),
            max,
            default_request: of_container(|it| &it.default_request).next().or(default_limit).or(min),
            default_limit,
            has_ratio: of_container(|it| &it.max_limit_request_ratio).next().is_some(),
            has_pod_ratio: amounts("Pod", |it| &it.max_limit_request_ratio).next().is_some(),
            pod_max: amounts("Pod", |it| &it.max).min(),
        }
    }

    pub fn allow_zero(&self) -> bool {
        self.min == 0 && !self.has_ratio
    }
}

/// The resources that a container is bound in, or given a default for.
pub fn resource_names(ranges: &[LimitRange]) -> impl Iterator<Item = &str> {
    items(ranges, "Container")
        .flat_map(|it| [&it.min, &it.max, &it.default, &it.default_request, &it.max_limit_request_ratio])
        .flatten()
        .flat_map(|amounts| amounts.keys().map(String::as_str))
}

fn items<'a>(ranges: &'a [LimitRange], kind: &'a str) -> impl Iterator<Item = &'a Item> {
    ranges.iter().flat_map(|range| &range.spec.limits).flatten().filter(move |item| item.kind == kind)
}
