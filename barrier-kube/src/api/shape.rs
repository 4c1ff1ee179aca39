//! What a pod asks of a node, counted as the scheduler counts it.

use k8s_openapi::api::core::{v1 as api, v1::NodeSelectorRequirement};

use super::pod::{Amounts, PodSpec, Requirements};
use crate::capacity::{Affinity, Operator, Requirement, Resources, Shape, Toleration};

impl PodSpec {
    /// The most that it needs at any time, and its slot.
    pub fn requests(&self) -> Resources {
        let (mut sidecars, mut peak) = (Resources::default(), Resources::default());
        for container in &self.init_containers {
            let mut running = sidecars.clone();
            running.add(&requested(&container.resources), 1);
            peak.raise_to(&running);
            if container.is_sidecar() {
                sidecars = running;
            }
        }
        let mut total = sidecars;
        self.containers.iter().for_each(|container| total.add(&requested(&container.resources), 1));
        total.raise_to(&peak);
        // A limit on the whole pod stands in for its request only where no container asks.
        let unasked = self.resources.limits.iter().filter(|(name, _)| total.get(name) == 0);
        total.overwrite(&unasked.map(|(name, amount)| (name.as_str(), amount.0)).collect());
        total.overwrite(&resources(&self.resources.requests));
        total.add(&resources(&self.overhead), 1);
        total.add(&[("pods", 1000)].into_iter().collect(), 1);
        total
    }

    /// How many GPUs, TPU chips and the like it asks for. Network devices do not count.
    pub fn accelerators(&self) -> u32 {
        let requests = self.requests();
        let thousandths = requests.iter().filter(|(name, _)| is_accelerator(name)).map(|(_, amount)| amount);
        u32::try_from(thousandths.fold(0, i128::saturating_add) / 1000).unwrap_or(u32::MAX)
    }

    pub fn tolerates(&self, taint: &crate::capacity::Taint) -> bool {
        self.tolerations.iter().any(|given| toleration(given).covers(taint))
    }

    /// As far as the spec alone tells.
    pub fn shape(&self) -> Shape {
        Shape {
            requests: self.requests(),
            selector: self.node_selector.clone(),
            affinities: self.affinity.node_affinity.required.iter().map(affinity).collect(),
            tolerations: self.tolerations.iter().map(toleration).collect(),
            has_unknown_rules: false,
        }
    }
}

pub fn affinity(selector: &api::NodeSelector) -> Affinity {
    let term = |term: &api::NodeSelectorTerm| {
        let on_labels =
            term.match_expressions.iter().flatten().map(|given| requirement(Some(&given.key), given));
        on_labels.chain(term.match_fields.iter().flatten().map(|given| requirement(None, given))).collect()
    };
    selector.node_selector_terms.iter().map(term).collect()
}

/// Whether a resource is a GPU, a TPU chip or the like, and not a share of one.
pub fn is_accelerator(name: &str) -> bool {
    const KINDS: [&str; 8] = ["gpu", "mig-", "tpu", "npu", "neuron", "gaudi", "ascend", "accelerator"];
    let name = name.rsplit_once('/').map(|(_, name)| name.to_lowercase()).unwrap_or_default();
    KINDS.iter().any(|kind| name.contains(kind)) && !name.contains("mem") && !name.ends_with("cores")
}

pub fn resources(amounts: &Amounts) -> Resources {
    amounts.iter().map(|(name, amount)| (name.as_str(), amount.0)).collect()
}

/// A template's limits become requests when its pods are created.
fn requested(requirements: &Requirements) -> Resources {
    let mut requested = resources(&requirements.limits);
    requested.overwrite(&resources(&requirements.requests));
    requested
}

fn requirement(key: Option<&String>, given: &NodeSelectorRequirement) -> Requirement {
    let values = given.values.clone().unwrap_or_default();
    let operator = match (given.operator.as_str(), values.first().and_then(|bound| bound.parse().ok())) {
        ("In", _) => Operator::In(values),
        ("NotIn", _) => Operator::NotIn(values),
        ("Exists", _) => Operator::Exists,
        ("DoesNotExist", _) => Operator::DoesNotExist,
        ("Gt", Some(bound)) => Operator::GreaterThan(bound),
        ("Lt", Some(bound)) => Operator::LessThan(bound),
        _ => Operator::In(Vec::new()),
    };
    Requirement { key: key.cloned(), operator }
}

fn toleration(given: &api::Toleration) -> Toleration {
    let unless_empty = |text: &Option<String>| text.clone().filter(|text| !text.is_empty());
    let compares_value = matches!(given.operator.as_deref(), None | Some("" | "Equal"));
    Toleration {
        key: unless_empty(&given.key),
        value: compares_value.then(|| given.value.clone().unwrap_or_default()),
        effect: unless_empty(&given.effect),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{api::node::Node, testing::yaml};

    #[test]
    fn requests_are_the_peak_of_init_containers_sidecars_and_main_containers() {
        let asking = |cpu: &str| format!("resources: {{requests: {{cpu: {cpu}}}}}");
        let [one, two, five] = ["1", "2", "5"].map(asking);
        for (spec, cpu) in [
            (format!("containers: [{{{one}}}, {{resources: {{limits: {{cpu: 500m}}}}}}]"), 1500),
            (format!("containers: [{{{one}}}], initContainers: [{{{five}}}, {{{two}}}]"), 5000),
            (
                format!(
                    "containers: [{{{two}}}], initContainers: [{{{two}}}, {{{one}, restartPolicy: Always}}]"
                ),
                3000,
            ),
            (
                format!(
                    "containers: [{{{one}}}], initContainers: [{{{one}, restartPolicy: Always}}, {{{five}}}]"
                ),
                6000,
            ),
            (format!("containers: [{{{one}}}], {five}, overhead: {{cpu: 250m}}"), 5250),
        ] {
            let requests = yaml::<PodSpec>(&format!("{{{spec}}}")).requests();
            assert_eq!((requests.get("cpu"), requests.get("pods")), (cpu, 1000), "{spec}");
        }
    }

    #[test]
    fn selectors_affinity_and_taints_decide_which_nodes_suit() {
        let node: Node = yaml(
            "{metadata: {name: n1, labels: {pool: a, gpus: '8'}}, status: {conditions: [{type: Ready, status: 'True'}]},
              spec: {taints: [{key: gpu, value: h100, effect: NoSchedule}, {key: soft, effect: PreferNoSchedule},
                              {key: jobset-barrier.dev/owner, value: x, effect: NoSchedule}]}}",
        );
        let affinity = |terms: &str| {
            format!(
                "affinity: {{nodeAffinity: {{requiredDuringSchedulingIgnoredDuringExecution: {{nodeSelectorTerms: [{terms}]}}}}}}"
            )
        };
        let tolerant = |more: &str| format!("tolerations: [{{operator: Exists}}], {more}");
        for (spec, suits) in [
            (String::new(), false),
            ("tolerations: [{key: gpu, value: a100}]".into(), false),
            ("tolerations: [{key: gpu, operator: Exists, effect: NoExecute}]".into(), false),
            ("tolerations: [{key: gpu, value: h100}]".into(), true),
            (tolerant("nodeSelector: {pool: b}"), false),
            (tolerant(&affinity("{}")), false),
            (
                tolerant(&affinity(
                    "{matchExpressions: [{key: pool, operator: In, values: [a]}, {key: gpus, operator: Gt, values: ['8']}]}",
                )),
                false,
            ),
            (
                tolerant(&affinity(
                    "{matchExpressions: [{key: zone, operator: NotIn, values: [z]}, {key: gpus, operator: Lt, values: ['9']}]}",
                )),
                true,
            ),
            (
                tolerant(&affinity(
                    "{matchExpressions: [{key: pool, operator: DoesNotExist}]}, {matchFields: [{key: metadata.name, operator: In, values: [n1]}]}",
                )),
                true,
            ),
        ] {
            assert_eq!(yaml::<PodSpec>(&format!("{{{spec}}}")).shape().suits(&node.facts()), suits, "{spec}");
        }
    }
}
