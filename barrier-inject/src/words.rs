//! The words of the agent's command line that several additions share.

use barrier_core::Framework;
use serde_json::{Value, json};

/// The kubelet would expand `$(NAME)` and halve `$$`.
pub fn unexpanded(word: &str) -> String {
    word.replace('$', "$$")
}

/// Stays open until the release, and never gives up: a failed startup probe would spend a restart.
pub fn release_probe(program: &str, container: &str, delay: Option<u64>) -> Value {
    let mut command = vec![program.to_owned(), "probe".to_owned(), container_flag(container)];
    command.extend(delay.map(|seconds| format!("--after={seconds}")));
    json!({"exec": {"command": command}, "periodSeconds": 1, "timeoutSeconds": 660, "failureThreshold": i32::MAX})
}

pub fn container_flag(name: &str) -> String {
    format!("--container={name}")
}

pub fn framework_flag(framework: Framework) -> String {
    format!("--framework={}", framework.name())
}
