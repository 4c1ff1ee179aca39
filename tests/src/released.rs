//! The released commits: their installation on the lab, and the golden files of what they stored.

use std::{fs, path::Path, process::Command};

use serde_json::{Value, json};

use crate::{
    checkout,
    lab::{self, PRODUCT, lab, run},
    space::Space,
    yaml,
};

/// Of the server and the agent.
pub const IMAGE: &str = "jobset-barrier:released";
pub const CA_SECRET: &str = "/api/v1/namespaces/jobset-barrier/secrets/jobset-barrier-ca";

/// The checkout's version is installed again when this is dropped.
pub struct Released {
    directory: String,
    _restore: lab::Restore,
}

impl Released {
    /// Deletes the product and all that it stored, and installs the release. Needs a [`Space::alone`].
    pub fn install(commit: &str) -> Self {
        let released = Self {
            directory: lab(&["released", commit]).lines().next().unwrap().to_owned(),
            _restore: lab::Restore,
        };
        lab::await_rollout();
        assert_eq!(lab::image(), IMAGE);
        released
    }

    /// As docs/tasks/install.md says to. The leader goes last, so that no released server takes over on the way.
    pub fn upgrade(&self) {
        let cost = "controller.kubernetes.io/pod-deletion-cost=1";
        lab::kubectl(PRODUCT, &["annotate", "pod", lab::name(&lab::leader()), cost], "").unwrap();
        lab(&["chart", "--reset-then-reuse-values"]);
        lab::await_rollout();
        assert_ne!(lab::image(), IMAGE);
        let memory = &lab::servers()[0]["spec"]["containers"][0]["resources"]["requests"]["memory"];
        assert_eq!(memory, "256Mi", "a default that has changed since the release");
    }

    /// The released `kubectl barrier`.
    pub fn barrier(&self, space: &Space, arguments: &str) -> Result<String, String> {
        let mut command = Command::new(Path::new(&self.directory).join("kubectl-barrier"));
        run(command.args(["-n", &space.namespace]).args(arguments.split(' ')), "")
    }
}

/// The oldest first.
pub fn commits() -> Vec<String> {
    fs::read_to_string(checkout("tests/released/commits")).unwrap().lines().map(str::to_owned).collect()
}

/// Like `v1/ledger`.
#[track_caller]
pub fn golden(name: &str) -> Value {
    yaml(&fs::read_to_string(checkout(&format!("tests/golden/{name}.yaml"))).unwrap())
}

/// Checks that the CA's Secret and a namespace's ConfigMap are laid out as in the golden files.
#[track_caller]
pub fn assert_golden_shapes(space: &Space) {
    let shape = |object: &Value| {
        let mut keys: Vec<_> = object["data"].as_object().unwrap().keys().collect();
        keys.sort();
        let metadata = &object["metadata"];
        json!([metadata["name"], metadata["labels"], object["type"], keys, object["data"]["server-name"]])
    };
    for directory in ["v1", "v1-recovery"] {
        assert_eq!(shape(&lab::get(CA_SECRET)), shape(&golden(&format!("{directory}/ca-secret"))));
        assert_eq!(
            shape(&space.get("configmaps/jobset-barrier")),
            shape(&golden(&format!("{directory}/agents-config-map")))
        );
    }
}
