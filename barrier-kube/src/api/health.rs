//! The node conditions by which health agents say that a node is bad.

use std::str::FromStr;

use barrier_core::text::{printable, quoted};

use super::job::Condition;

/// Those of EKS's node monitoring agent, NVSentinel and node-problem-detector that are no mere warnings.
pub const DEFAULT_BAD_CONDITIONS: [&str; 11] = [
    "AcceleratedHardwareReady=False",
    "GpuMemWatch=True",
    "GpuNvlinkWatch=True",
    "KernelDeadlock=True",
    "KernelReady=False",
    "NetworkingReady=False",
    "ReadonlyFilesystem=True",
    "StorageReady=False",
    "SysLogsGPUFallenOff=True",
    "SysLogsSXIDError=True",
    "SysLogsXIDError=True",
];

/// A condition's type, and the status that means a bad node.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct BadCondition {
    kind: String,
    status: &'static str,
}

impl FromStr for BadCondition {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let parse = |(kind, status): (&str, &str)| {
            let status =
                ["True", "False", "Unknown"].into_iter().find(|it| it.eq_ignore_ascii_case(status.trim()))?;
            (!kind.trim().is_empty()).then(|| Self { kind: kind.trim().into(), status })
        };
        text.split_once('=').and_then(parse).ok_or_else(|| {
            format!(
                "{} is not a condition and its bad status: write it like KernelDeadlock=True",
                quoted(text)
            )
        })
    }
}

/// Describes the first of a node's conditions that is bad.
pub fn find_bad(conditions: &[Condition], bad: &[BadCondition]) -> Option<String> {
    let found =
        conditions.iter().find(|it| bad.iter().any(|bad| bad.kind == it.kind && bad.status == it.status))?;
    let aside = if found.message.is_empty() {
        String::new()
    } else {
        format!(" ({})", printable(&found.message, 200))
    };
    Some(format!("its condition {} is {}{aside}", found.kind, found.status))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::yaml;

    #[test]
    fn a_condition_is_bad_only_with_its_listed_status() {
        let bad = DEFAULT_BAD_CONDITIONS.map(|text| text.parse().unwrap());
        for (condition, found) in [
            (
                "type: KernelDeadlock, status: 'True', message: hung",
                Some("its condition KernelDeadlock is True (hung)"),
            ),
            ("type: KernelDeadlock, status: 'False'", None),
            ("type: KernelReady, status: 'False'", Some("its condition KernelReady is False")),
            ("type: KernelReady, status: Unknown", None),
            ("type: FrequentKubeletRestart, status: 'True'", None),
        ] {
            assert_eq!(find_bad(&[yaml(&format!("{{{condition}}}"))], &bad).as_deref(), found);
        }
        for text in ["KernelDeadlock", "=True", "KernelDeadlock=yes"] {
            assert!(text.parse::<BadCondition>().unwrap_err().contains("like KernelDeadlock=True"));
        }
    }
}
