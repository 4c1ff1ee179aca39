//! The annotations under `jobset-barrier.dev/`.

use std::{collections::BTreeMap, time::Duration};

use barrier_core::{
    Framework,
    gang::Rejoin,
    restart::{NO_OUTPUT, RestartLimit},
    text::printable,
    time::parse_duration,
};
use kube::ResourceExt;

use super::setting_values::{
    check_pattern, choose, label_text, nearest, parse_class, parse_command, parse_domains, parse_exit_codes,
    parse_parameters, parse_pattern, parse_switch,
};
use crate::{
    admission::Policy,
    api::{
        jobset::{JobSet, ReplicatedJob},
        names::{
            ADDED_REPLACEMENT_POLICY, DEDICATED, DEFAULTS, ENABLED, INJECTED, PREFIX, PULL_SECRETS,
            USES_OTHER_CONFIG_MAP, upstream,
        },
    },
};

pub type Annotations = BTreeMap<String, String>;

/// Every setting, without the prefix.
pub const KEYS: [&str; 22] = [
    "mode",
    "timeout",
    "framework",
    "rejoin",
    "admission",
    "exclusive-topology",
    "exclusive-scope",
    "domains",
    "provisioning-class",
    "provisioning-parameters",
    "preflight",
    "preflight-timeout",
    "force-delete-after",
    "bad-node-exit-codes",
    "restart",
    "restart-limit",
    "restart-grace",
    "progress-timeout",
    "first-progress-timeout",
    "progress-pattern",
    "on-hang",
    "spares",
];

/// The owner of a domain under `exclusive-scope: jobset`. Slices' names end in a number.
pub const WHOLE_JOBSET: &str = "jobset";

/// What applies to one ReplicatedJob.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Settings {
    pub mode: Mode,
    pub timeout: Timeout,
    pub framework: Option<Framework>,
    rejoin: Option<Rejoin>,
    pub admission: Policy,
    pub exclusive_topology: Option<String>,
    pub exclusive_scope: Scope,
    /// Empty for any.
    pub domains: Vec<String>,
    pub provisioning_class: Option<String>,
    pub provisioning_parameters: BTreeMap<String, String>,
    /// A command line.
    pub preflight: Option<String>,
    preflight_timeout: Option<Duration>,
    pub force_delete_after: Option<Duration>,
    pub bad_node_exit_codes: Vec<i32>,
    /// Pods, or slices if those have domains.
    pub spares: u32,
    pub restarts_in_place: bool,
    pub restart_limit: RestartLimit,
    /// `None` for the pod's own grace period.
    pub restart_grace: Option<Duration>,
    pub progress_timeout: Option<Duration>,
    pub first_progress_timeout: Option<Duration>,
    /// A command line.
    pub on_hang: Option<String>,
    /// `None` for any output.
    pub progress_pattern: Option<String>,
    /// From JobSet's own annotations: their key, and whether the node-selector strategy is on.
    upstream_topology: Option<(String, bool)>,
}

/// The bound on a wait. A gang has the least of its ReplicatedJobs'.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Timeout {
    After(Duration),
    None,
    /// Only a standing error ends the wait.
    #[default]
    Auto,
}

impl Timeout {
    pub fn duration(self) -> Option<Duration> {
        if let Self::After(duration) = self { Some(duration) } else { None }
    }
}

/// What owns one domain.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Scope {
    #[default]
    Job,
    JobSet,
}

/// Who picks a slice's domain, and how its pods are sent there.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Strategy {
    Ours,
    /// We pick, and put the label and taint on the nodes that JobSet's pods look for.
    NodeSelector,
    /// The scheduler picks, for pod 0, and JobSet sends the others after it.
    Leader,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Mode {
    #[default]
    Auto,
    Exec,
    Sidecar,
    Init,
    Skip,
}

const MODES: [(&str, Mode); 5] = [
    ("auto", Mode::Auto),
    ("exec", Mode::Exec),
    ("sidecar", Mode::Sidecar),
    ("init", Mode::Init),
    ("skip", Mode::Skip),
];
const REJOINS: [(&str, Rejoin); 3] =
    [("alone", Rejoin::Alone), ("gang", Rejoin::Gang), ("free", Rejoin::Free)];

const FRAMEWORKS: [(&str, Option<Framework>); 3] = [
    ("none", None),
    (Framework::Torch.name(), Some(Framework::Torch)),
    (Framework::Jax.name(), Some(Framework::Jax)),
];
const POLICIES: [(&str, Policy); 3] =
    [("ordered", Policy::Ordered), ("strict", Policy::Strict), ("off", Policy::Off)];
const SCOPES: [(&str, Scope); 2] = [("job", Scope::Job), ("jobset", Scope::JobSet)];
const RESTARTS: [(&str, bool); 2] = [("recreate", false), ("in-place", true)];
const MOST_SPARES: u32 = 256;
const PREFLIGHT_TIMEOUT: Duration = Duration::from_secs(300);

impl Settings {
    /// The nearest annotation wins. Bad ones, which admission refuses, are passed over.
    pub fn of(jobset: &JobSet, job: &ReplicatedJob) -> Self {
        let mut settings = Self::default();
        if jobset.is_dedicated() {
            settings.admission = Policy::Off;
        }
        for annotations in
            [&namespace_defaults(jobset), jobset.annotations(), &job.template.metadata.annotations]
        {
            for (key, value) in ours(annotations) {
                let _ = settings.set(key, value);
            }
        }
        // As in JobSet: the strategy counts only beside a key, and a Job template's key wins.
        for annotations in [jobset.annotations(), &job.template.metadata.annotations] {
            if let Some(key) = annotations.get(upstream::EXCLUSIVE_TOPOLOGY) {
                let inherited = settings.upstream_topology.is_some_and(|(_, by_selector)| by_selector);
                settings.upstream_topology = Some((
                    key.clone(),
                    inherited || annotations.contains_key(upstream::NODE_SELECTOR_STRATEGY),
                ));
            }
        }
        settings
    }

    /// A framework's collective has a fixed size, so by default it restarts in step.
    pub fn rejoin(&self) -> Rejoin {
        self.rejoin.or(self.framework.map(|_| Rejoin::Gang)).unwrap_or_default()
    }

    pub fn preflight_timeout(&self) -> Duration {
        self.preflight_timeout.unwrap_or(PREFLIGHT_TIMEOUT)
    }

    /// The agent must stay as the command's parent.
    pub fn is_supervised(&self) -> bool {
        self.restarts_in_place || self.progress_timeout.is_some()
    }

    /// The first setting that only mode `exec` can serve.
    pub fn needs_exec(&self) -> Option<&'static str> {
        let settings = [
            ("framework", self.framework.is_some()),
            ("restart", self.restarts_in_place),
            ("progress-timeout", self.progress_timeout.is_some()),
        ];
        settings.into_iter().find_map(|(key, is_set)| is_set.then_some(key))
    }

    /// The node label whose values are the domains, if the ReplicatedJob wants any.
    pub fn topology(&self) -> Option<(&str, Strategy)> {
        match (&self.upstream_topology, &self.exclusive_topology) {
            (Some((key, true)), _) => Some((key, Strategy::NodeSelector)),
            (Some((key, false)), _) => Some((key, Strategy::Leader)),
            (None, key) => Some((key.as_deref()?, Strategy::Ours)),
        }
    }

    /// Who owns the domain that a slice runs in, if it is placed.
    pub fn domain_owner<'a>(&self, slice: &'a str) -> &'a str {
        match self.topology() {
            Some((_, Strategy::Ours)) if self.exclusive_scope == Scope::JobSet => WHOLE_JOBSET,
            _ => slice,
        }
    }

    /// The first setting that differs and is built into the pods, so that it cannot be changed. Agents
    /// for which `follows_changes` is false have their times on their command lines.
    pub fn fixed_difference(&self, other: &Self, follows_changes: bool) -> Option<&'static str> {
        let differences = [
            ("mode", self.mode != other.mode),
            ("framework", self.framework != other.framework),
            ("admission", self.admission == Policy::Off && other.admission != Policy::Off),
            ("exclusive-topology", self.exclusive_topology != other.exclusive_topology),
            ("exclusive-scope", self.exclusive_scope != other.exclusive_scope),
            ("provisioning-class", self.provisioning_class != other.provisioning_class),
            ("spares", self.spares != other.spares),
            ("preflight", self.preflight != other.preflight),
            (
                "preflight-timeout",
                self.preflight.is_some() && self.preflight_timeout() != other.preflight_timeout(),
            ),
            ("restart", self.restarts_in_place != other.restarts_in_place),
            (
                "restart-grace",
                !follows_changes && self.restarts_in_place && self.restart_grace != other.restart_grace,
            ),
            ("progress-timeout", !follows_changes && self.progress_timeout != other.progress_timeout),
            ("on-hang", self.progress_timeout.is_some() && self.on_hang != other.on_hang),
            ("progress-timeout", self.progress_timeout.is_some() != other.progress_timeout.is_some()),
            (
                "progress-pattern",
                self.progress_timeout.is_some() && self.progress_pattern != other.progress_pattern,
            ),
        ];
        differences.into_iter().find_map(|(key, differs)| differs.then_some(key))
    }

    fn set(&mut self, key: &str, value: &str) -> Result<(), String> {
        let is_none = value.trim().eq_ignore_ascii_case("none");
        let duration = || parse_duration(value).map_err(|error| error.to_string());
        match key {
            "mode" => self.mode = choose(value, &MODES)?,
            "timeout" if is_none => self.timeout = Timeout::None,
            "timeout" if value.trim().eq_ignore_ascii_case("auto") => self.timeout = Timeout::Auto,
            "timeout" => self.timeout = Timeout::After(duration()?),
            "framework" => self.framework = choose(value, &FRAMEWORKS)?,
            "rejoin" => self.rejoin = Some(choose(value, &REJOINS)?),
            "admission" => self.admission = choose(value, &POLICIES)?,
            "exclusive-topology" if is_none => self.exclusive_topology = None,
            "exclusive-topology" => {
                self.exclusive_topology = Some(label_text(value, "/", "a node label's key, like rack")?)
            }
            "exclusive-scope" => self.exclusive_scope = choose(value, &SCOPES)?,
            "domains" if value.trim().eq_ignore_ascii_case("any") => self.domains.clear(),
            "domains" => self.domains = parse_domains(value)?,
            "provisioning-class" if is_none => self.provisioning_class = None,
            "provisioning-class" => self.provisioning_class = Some(parse_class(value)?),
            "provisioning-parameters" if is_none => self.provisioning_parameters.clear(),
            "provisioning-parameters" => self.provisioning_parameters = parse_parameters(value)?,
            "preflight" if is_none => self.preflight = None,
            "preflight" => self.preflight = Some(parse_command(value)?),
            "preflight-timeout" => self.preflight_timeout = Some(duration()?),
            "force-delete-after" if is_none => self.force_delete_after = None,
            "force-delete-after" => self.force_delete_after = Some(duration()?),
            "bad-node-exit-codes" if is_none => self.bad_node_exit_codes.clear(),
            "bad-node-exit-codes" => self.bad_node_exit_codes = parse_exit_codes(value)?,
            "spares" if is_none => self.spares = 0,
            "spares" => {
                let count = value.trim().parse().ok().filter(|count| *count <= MOST_SPARES);
                self.spares =
                    count.ok_or(format!("write a whole number from 0 to {MOST_SPARES}, like \"2\""))?;
            }
            "restart" => self.restarts_in_place = choose(value, &RESTARTS)?,
            "restart-limit" => self.restart_limit = value.parse()?,
            "restart-grace" if value.trim().eq_ignore_ascii_case("auto") => self.restart_grace = None,
            "restart-grace" => self.restart_grace = Some(duration()?),
            "progress-timeout" if is_none => self.progress_timeout = None,
            "progress-timeout" => self.progress_timeout = Some(duration()?),
            "first-progress-timeout" if is_none => self.first_progress_timeout = None,
            "first-progress-timeout" => self.first_progress_timeout = Some(duration()?),
            "on-hang" if is_none => self.on_hang = None,
            "on-hang" => self.on_hang = Some(parse_command(value)?),
            "progress-pattern" if is_none => self.progress_pattern = Some(NO_OUTPUT.into()),
            "progress-pattern" if value.trim().eq_ignore_ascii_case("any") => self.progress_pattern = None,
            "progress-pattern" => self.progress_pattern = Some(parse_pattern(value)?),
            "enabled" => return Err("this is a label, not an annotation: move it to metadata.labels".into()),
            _ => {
                return Err(format!(
                    "no such setting: did you mean {PREFIX}{}? The settings are {}",
                    nearest(key, KEYS),
                    KEYS.join(", ")
                ));
            }
        }
        Ok(())
    }
}

/// One line for each annotation of ours that is wrong.
pub fn check_annotations(annotations: &Annotations) -> Vec<String> {
    let problem = |(key, value)| {
        let mut settings = Settings::default();
        let checked = settings.set(key, value).and_then(|()| {
            settings.progress_pattern.as_deref().filter(|it| *it != NO_OUTPUT).map_or(Ok(()), check_pattern)
        });
        checked.err().map(|error| format!("annotation {}: {error}", full_key(key)))
    };
    ours(annotations).filter_map(problem).collect()
}

/// One line for each label of ours that is wrong.
pub fn check_labels(labels: &Annotations) -> Vec<String> {
    let problem = |(key, value): (&str, &str)| {
        let error = match nearest(key, KEYS.into_iter().chain(["enabled"])) {
            _ if key == "enabled" => parse_switch(value).err()?,
            "enabled" => format!("no such label: did you mean {ENABLED}?"),
            setting => {
                format!("settings are annotations: write {PREFIX}{setting} under metadata.annotations")
            }
        };
        Some(format!("label {}: {error}", full_key(key)))
    };
    ours(labels).filter_map(problem).collect()
}

/// What the `enabled` label says, if it is there and says anything.
pub fn switch(labels: &Annotations) -> Option<bool> {
    parse_switch(labels.get(ENABLED)?).ok()
}

/// The settings among `annotations`, without their prefix.
pub fn ours(annotations: &Annotations) -> impl Iterator<Item = (&str, &str)> {
    let written_by_users = annotations.iter().filter(|(key, _)| {
        ![INJECTED, DEFAULTS, DEDICATED, PULL_SECRETS, ADDED_REPLACEMENT_POLICY, USES_OTHER_CONFIG_MAP]
            .contains(&key.as_str())
    });
    written_by_users.filter_map(|(key, value)| Some((key.strip_prefix(PREFIX)?, value.as_str())))
}

fn namespace_defaults(jobset: &JobSet) -> Annotations {
    jobset.annotations().get(DEFAULTS).and_then(|json| serde_json::from_str(json).ok()).unwrap_or_default()
}

fn full_key(key: &str) -> String {
    format!("{PREFIX}{}", printable(key, 63))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::yaml;

    fn one(key: &str, value: &str) -> Annotations {
        [(format!("{PREFIX}{key}"), value.to_owned())].into()
    }

    #[test]
    fn the_nearest_annotation_wins() {
        let jobset: JobSet = yaml(
            r#"
            metadata:
              annotations:
                jobset-barrier.dev/defaults: '{"jobset-barrier.dev/rejoin": "free", "jobset-barrier.dev/timeout": "1h"}'
                jobset-barrier.dev/timeout: " 1h 30m"
                jobset-barrier.dev/mode: init
            spec:
              replicatedJobs:
              - template: {metadata: {annotations: {jobset-barrier.dev/mode: Exec}}}
              - template: {metadata: {annotations: {jobset-barrier.dev/timeout: none}}}
            "#,
        );
        let [first, second] = [0, 1].map(|job| Settings::of(&jobset, &jobset.spec.replicated_jobs[job]));
        assert_eq!(
            (first.mode, first.timeout, first.rejoin()),
            (Mode::Exec, Timeout::After(Duration::from_secs(5400)), Rejoin::Free)
        );
        assert_eq!((second.mode, second.timeout), (Mode::Init, Timeout::None));
    }

    #[test]
    fn a_mistake_names_its_fix() {
        for (problems, fix) in [
            (check_annotations(&one("timout", "90s")), "did you mean jobset-barrier.dev/timeout?"),
            (check_annotations(&one("timeout", "90")), "write 90s for seconds"),
            (check_annotations(&one("mode", "side-car")), "did you mean \"sidecar\"?"),
            (check_annotations(&one("framework", "pytorch")), "did you mean \"torch\"?"),
            (check_annotations(&one("domains", "a b")), "write a list like pool-a,pool-b"),
            (check_annotations(&one("provisioning-class", "Queued")), "in lower case"),
            (check_annotations(&one("preflight", r#"["nvidia-smi", "-L"]"#)), "write one command line"),
            (
                check_annotations(&one("provisioning-parameters", "{a: b}")),
                "write it like maxRunDurationSeconds=3600",
            ),
            (check_annotations(&one("preflight", " ")), "or none"),
            (check_annotations(&one("force-delete-after", "120")), "write 120s for seconds"),
            (check_annotations(&one("bad-node-exit-codes", "[42, 43]")), "write it like 42,43"),
            (check_annotations(&one("bad-node-exit-codes", "0")), "from 1 to 255"),
            (check_annotations(&one("restart", "InPlace")), "did you mean \"in-place\"?"),
            (check_annotations(&one("spares", "10%")), "a whole number from 0 to 256"),
            (check_annotations(&one("restart-limit", "5")), "write it like 5/1h"),
            (check_annotations(&one("progress-pattern", "loss(")), "unclosed group"),
            (check_annotations(&one("progress-pattern", r"step (?iu:\w+)")), "remove the flag u"),
            (check_annotations(&one("progress-pattern", "(a{999}){999}")), "exceeds size limit"),
            (check_annotations(&one("admission", "false")), "did you mean \"off\"?"),
            (check_annotations(&one("enabled", "true")), "move it to metadata.labels"),
            (check_labels(&one("enabled", "yes")), "did you mean \"true\"?"),
            (check_labels(&one("enable", "true")), "did you mean jobset-barrier.dev/enabled?"),
            (check_labels(&one("mode", "exec")), "under metadata.annotations"),
        ] {
            assert!(matches!(&problems[..], [problem] if problem.contains(fix)), "{problems:?}");
        }
    }

    #[test]
    fn the_switch_is_read_in_any_case() {
        assert_eq!(
            ["True", "FALSE", "maybe"].map(|value| switch(&one("enabled", value))),
            [Some(true), Some(false), None]
        );
    }

    proptest::proptest! {
        #![proptest_config(crate::testing::seeded(2000))]

        #[test]
        fn any_annotation_is_taken_or_refused_in_one_printable_line(
            key in "(mode|timeout|framework|rejoin|admission|exclusive-topology|exclusive-scope|domains|provisioning-class|preflight|force-delete-after|bad-node-exit-codes|restart|restart-limit|progress-pattern|.{0,8})",
            value in "(?s)[0-9]{0,25}(\\.[0-9]{0,25})?(ns|s|m|h|y| |,|e999|.{0,6}){0,3}",
        ) {
            for problem in check_annotations(&one(&key, &value)).into_iter().chain(check_labels(&one(&key, &value))) {
                proptest::prop_assert!(!problem.contains(char::is_control), "{problem:?}");
            }
        }
    }
}
