use std::{collections::BTreeMap, sync::Arc};

use barrier_kube::{
    api::{
        device::{DeviceClass, ResourceClaim, ResourceClaimTemplate, ResourceSlice},
        node::Node,
        volume::{PersistentVolume, PersistentVolumeClaim},
    },
    capacity::Shape,
    testing::yaml,
    workload::catalog::{Catalog, Listed},
};
use k8s_openapi::api::scheduling::v1::PriorityClass;

use super::Constraints;

const GPU: &str = "deviceclass.resource.kubernetes.io/gpu";
const IS_GPU: &str = r#"device.driver == 'nv.example' && device.attributes["nv.example"].type == 'gpu'"#;

fn add<K: Listed + serde::de::DeserializeOwned>(catalog: &mut Catalog, text: &str) {
    catalog.add(Arc::new(yaml::<K>(text)));
}

fn shape(catalog: &Catalog, pod: &str) -> Shape {
    let labels = BTreeMap::from([("app".to_owned(), "train".to_owned())]);
    Constraints::new(catalog).shape(&yaml(&format!("{{{pod}}}")), "team", &labels)
}

/// What it asks for beyond its slot, and whether its fit is unknown.
fn counted(catalog: &Catalog, pod: &str) -> (Vec<String>, bool) {
    let shape = shape(catalog, pod);
    let requests = shape.requests.iter().filter(|(name, _)| *name != "pods");
    (requests.map(|(name, amount)| format!("{} {name}", amount / 1000)).collect(), shape.has_unknown_rules)
}

/// Node n1 has two GPUs and a MIG device, and had three GPUs a generation ago. One GPU is allocated.
fn with_devices(selector: &str, class_fields: &str, request: &str) -> Catalog {
    let mut catalog = Catalog::default();
    let selector = serde_json::json!(selector);
    add::<DeviceClass>(
        &mut catalog,
        &format!(
            "{{metadata: {{name: gpu}}, spec: {{selectors: [{{cel: {{expression: {selector}}}}}], {class_fields}}}}}"
        ),
    );
    for (name, generation, kinds) in [("old", 1, ["gpu"; 3]), ("new", 2, ["gpu", "gpu", "mig"])] {
        let devices = [0, 1, 2]
            .map(|it| format!("{{name: d{it}, attributes: {{type: {{string: {}}}}}}}", kinds[it]))
            .join(",");
        let spec = format!(
            "driver: nv.example, nodeName: n1, pool: {{name: n1, generation: {generation}}}, devices: [{devices}]"
        );
        add::<ResourceSlice>(&mut catalog, &format!("{{metadata: {{name: {name}}}, spec: {{{spec}}}}}"));
    }
    add::<ResourceClaim>(
        &mut catalog,
        "{status: {allocation: {devices: {results: [{driver: nv.example, pool: n1, device: d1}]}}}}",
    );
    let spec = format!("spec: {{spec: {{devices: {{requests: [{{{request}}}]}}}}}}");
    add::<ResourceClaimTemplate>(
        &mut catalog,
        &format!("{{metadata: {{name: gpus, namespace: team}}, {spec}}}"),
    );
    catalog
}

#[test]
fn ports_and_anti_affinity_are_counted_where_they_allow_one_pod_a_node_and_the_rest_is_unknown() {
    let term = |kind: &str, term: &str| {
        format!("affinity: {{{kind}: {{requiredDuringSchedulingIgnoredDuringExecution: [{{{term}}}]}}}}")
    };
    let avoid = |more: &str| term("podAntiAffinity", &format!("topologyKey: kubernetes.io/hostname, {more}"));
    let own = "labelSelector: {matchLabels: {app: train}}";
    for (pod, resource, is_unknown) in [
        ("containers: [{ports: [{containerPort: 80}]}]".to_owned(), None, false),
        (
            "containers: [{ports: [{containerPort: 80, hostPort: 81}]}]".into(),
            Some("host port 81/TCP free"),
            false,
        ),
        (
            "hostNetwork: true, containers: [{ports: [{containerPort: 80, protocol: UDP}]}]".into(),
            Some("host port 80/UDP free"),
            false,
        ),
        ("containers: [{ports: [{hostPort: 81, hostIP: 10.0.0.1}]}]".into(), None, true),
        (avoid(own), Some("no other pod in team that has app=train"), false),
        (
            avoid(&format!("{own}, namespaceSelector: {{}}")),
            Some("no other pod in any namespace that has app=train"),
            false,
        ),
        (avoid("labelSelector: {matchLabels: {app: other}}"), None, true),
        (
            avoid("labelSelector: {matchExpressions: [{key: job-name, operator: NotIn, values: [a]}]}"),
            None,
            true,
        ),
        (avoid(&format!("{own}, matchLabelKeys: [job-name]")), None, true),
        (term("podAntiAffinity", &format!("topologyKey: rack, {own}")), None, true),
        (term("podAffinity", &format!("topologyKey: rack, {own}")), None, true),
        ("topologySpreadConstraints: [{whenUnsatisfiable: ScheduleAnyway}]".into(), None, false),
        ("topologySpreadConstraints: [{whenUnsatisfiable: DoNotSchedule}]".into(), None, true),
        ("volumes: [{emptyDir: {}}]".into(), None, false),
        ("volumes: [{ephemeral: {volumeClaimTemplate: {}}}]".into(), None, true),
        ("volumes: [{persistentVolumeClaim: {claimName: absent}}]".into(), None, true),
        ("resourceClaims: [{resourceClaimTemplateName: absent}]".into(), None, true),
        ("schedulerName: bin-packer".into(), None, true),
    ] {
        let expected = Vec::from_iter(resource.map(|resource| format!("1 1:{resource}")));
        assert_eq!(counted(&Catalog::default(), &pod), (expected, is_unknown), "{pod}");
    }
}

#[test]
fn a_bound_volume_ties_its_pods_to_its_nodes() {
    let mut catalog = Catalog::default();
    add::<PersistentVolumeClaim>(
        &mut catalog,
        "{metadata: {name: data, namespace: team}, spec: {volumeName: disk}}",
    );
    let affinity =
        "{required: {nodeSelectorTerms: [{matchExpressions: [{key: zone, operator: In, values: [a]}]}]}}";
    add::<PersistentVolume>(
        &mut catalog,
        &format!("{{metadata: {{name: disk}}, spec: {{nodeAffinity: {affinity}}}}}"),
    );
    let shape = shape(&catalog, "volumes: [{persistentVolumeClaim: {claimName: data}}]");
    let in_zone =
        |zone| shape.selects(&yaml::<Node>(&format!("metadata: {{labels: {{zone: {zone}}}}}")).facts());
    assert_eq!((["a", "b"].map(in_zone), shape.has_unknown_rules), ([true, false], false));
}

#[test]
fn a_nodes_devices_are_those_of_the_class_in_the_newest_generation() {
    let catalog = with_devices(IS_GPU, "", "");
    let devices = Constraints::new(&catalog).devices;
    assert_eq!((devices.supply["n1"].get(GPU), devices.allocated["n1"].get(GPU)), (2000, 1000));
}

#[test]
fn claims_are_counted_by_class() {
    let exactly = |more: &str| format!("exactly: {{deviceClassName: gpu, {more}}}");
    for (selector, request, count, is_unknown) in [
        (IS_GPU, exactly(""), Some(1), false),
        (IS_GPU, exactly("count: 8"), Some(8), false),
        (IS_GPU, exactly("allocationMode: All"), Some(2), false),
        ("device.driver == \"nv.example\"", exactly("allocationMode: All"), Some(3), false),
        (IS_GPU, exactly("selectors: [{}]"), Some(1), true),
        (IS_GPU, "firstAvailable: [{}]".into(), None, true),
        ("device.driver == 'nv.example' || true", exactly(""), None, true),
        ("device.driver != 'other'", exactly(""), None, true),
        ("!(device.driver == 'other')", exactly(""), None, true),
    ] {
        let found = counted(
            &with_devices(selector, "", &request),
            "resourceClaims: [{resourceClaimTemplateName: gpus}]",
        );
        assert_eq!(
            found,
            (Vec::from_iter(count.map(|count| format!("{count} {GPU}"))), is_unknown),
            "{selector} {request}"
        );
    }
}

#[test]
fn a_class_that_backs_a_resource_supplies_it_under_either_name() {
    let backed = |selector| with_devices(selector, "extendedResourceName: nv.example/gpu", "");
    let asking = |name: &str| format!("containers: [{{resources: {{limits: {{{name}: 2}}}}}}]");
    assert_eq!(Constraints::new(&backed(IS_GPU)).devices.supply["n1"].get("nv.example/gpu"), 2000);
    for name in ["nv.example/gpu", GPU] {
        assert_eq!(counted(&backed(IS_GPU), &asking(name)), (vec!["2 nv.example/gpu".into()], false));
        assert_eq!(counted(&backed("size(device.capacity) > 0"), &asking(name)), (vec![], true));
    }
}

#[test]
fn the_priority_is_known_before_any_pod_exists() {
    let mut catalog = Catalog::default();
    add::<PriorityClass>(&mut catalog, "{metadata: {name: usual}, value: 5, globalDefault: true}");
    add::<PriorityClass>(&mut catalog, "{metadata: {name: polite}, value: 9, preemptionPolicy: Never}");
    let priority = |template| Constraints::new(&catalog).priority(&yaml(template));
    assert_eq!(
        ["{}", "priorityClassName: polite", "priorityClassName: absent"].map(priority),
        [(5, true), (9, false), (0, true)]
    );
}

/// The messages are those of Kubernetes 1.34.
#[test]
fn a_refusal_is_outright_only_if_no_other_pod_can_be_its_cause() {
    let (no_help, no_victim) =
        ("Preemption is not helpful for scheduling", "No preemption victims found for incoming pod");
    let with_preemption = |why, rest| {
        format!("{why}. no new claims to deallocate, preemption: 0/3 nodes are available: {rest}.")
    };
    for (message, is_outright) in [
        ("persistentvolumeclaim \"absent\" not found. not found".to_owned(), true),
        ("pod has unbound immediate PersistentVolumeClaims. not found".to_owned(), true),
        (with_preemption("3 node(s) didn't match pod affinity config", format!("3 {no_help}")), true),
        (with_preemption("3 cannot allocate all claims", format!("3 {no_help}")), false),
        (with_preemption("3 Insufficient cpu", format!("3 {no_victim}")), false),
        (
            with_preemption(
                "1 Insufficient cpu, 2 node(s) had untolerated taint(s)",
                format!("1 {no_victim}, 2 {no_help}"),
            ),
            false,
        ),
        ("anything else".to_owned(), false),
    ] {
        let message = format!("0/3 nodes are available: {message}");
        let pod: barrier_kube::api::pod::Pod = yaml(&format!(
            "{{metadata: {{}}, status: {{conditions: [{{reason: Unschedulable, message: {message:?}}}]}}}}"
        ));
        assert_eq!(pod.is_refused_outright(), is_outright, "{message}");
    }
}
