//! A DRA driver's objects, without the driver: the scheduler allocates its devices, and no kubelet could prepare them.

use serde_json::{Value, json};

use crate::{jobset::Job, lab::send, nodes::node, space::Space};

const API: &str = "/apis/resource.k8s.io/v1";

pub struct Devices {
    driver: String,
}

impl Devices {
    /// A DeviceClass that also backs [`Self::resource`], and a claim template for one device of it.
    pub fn new(space: &Space) -> Self {
        let devices = Self { driver: format!("{}.lab.test", space.namespace) };
        let selector = json!({"cel": {"expression": format!("device.driver == '{}'", devices.driver)}});
        let class = json!({"selectors": [selector], "extendedResourceName": devices.resource()});
        create("deviceclasses", json!({"name": devices.driver}), class);
        let request = json!({"name": "gpu", "exactly": {"deviceClassName": devices.driver}});
        let templates = format!("namespaces/{}/resourceclaimtemplates", space.namespace);
        create(&templates, json!({"name": "gpu"}), json!({"spec": {"devices": {"requests": [request]}}}));
        devices
    }

    /// Gives the node one device.
    pub fn add_to(&self, name: &str) {
        let owner =
            json!({"apiVersion": "v1", "kind": "Node", "name": name, "uid": node(name)["metadata"]["uid"]});
        let pool = json!({"name": name, "generation": 1, "resourceSliceCount": 1});
        let slice =
            json!({"driver": self.driver, "nodeName": name, "pool": pool, "devices": [{"name": "gpu-0"}]});
        create("resourceslices", json!({"name": name, "ownerReferences": [owner]}), slice);
    }

    /// Each pod claims one device.
    pub fn claimed_by(&self, job: Job) -> Job {
        job.pod("resourceClaims: [{name: gpu, resourceClaimTemplateName: gpu}]")
            .main("resources: {claims: [{name: gpu}]}")
    }

    /// Each pod asks for one by a resource's name.
    pub fn requested_by(&self, job: Job) -> Job {
        job.main(&format!("resources: {{limits: {{{}: 1}}}}", self.resource()))
    }

    pub fn resource(&self) -> String {
        format!("{}/gpu", self.driver)
    }
}

fn create(kind: &str, metadata: Value, spec: Value) {
    send("POST", &format!("{API}/{kind}"), &json!({"metadata": metadata, "spec": spec})).unwrap();
}
