use std::{
    ffi::OsString,
    path::{self, PathBuf},
    time::Duration,
};

use barrier_client::{Credentials, Member, pod};
use barrier_core::{Framework, pod_files, restart::RestartLimit, time::parse_duration};
use clap::{Args, CommandFactory, FromArgMatches, Parser, Subcommand};

use crate::{
    arguments,
    exit::{Failure, USAGE},
    liveness::ProbeArgs,
    supervise::Pattern,
};

const EXIT_CODES: &str = "Exit codes: 0 released, 2 usage, 65 members disagree, 69 no coordinator by the deadline, \
70 aborted or superseded, 75 timed out, 77 not authorised, 126 and 127 as in a shell.";

/// Holds a process until its whole gang can start.
///
/// In a pod of a JobSet that opted in it needs no flags. Elsewhere it needs --server, --gang, --size
/// and --member.
#[derive(Parser)]
#[command(name = "barrier-agent", version, after_help = EXIT_CODES)]
pub struct Cli {
    #[command(subcommand)]
    pub action: Action,
    #[command(flatten)]
    pub seat: SeatArgs,
}

#[derive(Subcommand)]
pub enum Action {
    /// Wait for the release, write the BARRIER_* variables, and exit
    Wait {
        /// Set by injection: the pod's commands need ranks
        #[arg(long, hide = true, value_parser = parse_framework)]
        framework: Option<Framework>,
    },
    /// Wait for the release, then become COMMAND, with the BARRIER_* variables set
    Exec {
        /// Also export the variables of torch or jax, unless they are set
        #[arg(long, env = "BARRIER_FRAMEWORK", value_name = "NAME", value_parser = parse_framework)]
        framework: Option<Framework>,
        #[arg(trailing_var_arg = true)]
        command: Vec<OsString>,
    },
    /// As exec, but stay as COMMAND's parent. If any member's command fails, all are stopped and started again
    Supervise(SuperviseArgs),
    /// As wait, but then stay until SIGTERM
    Sidecar,
    /// Become COMMAND, with the variables that an init container has written
    #[command(hide = true)]
    Export {
        #[arg(long, value_parser = parse_framework)]
        framework: Option<Framework>,
        #[arg(trailing_var_arg = true)]
        command: Vec<OsString>,
    },
    /// Carry the named barriers of a seat's ranks. The first of them starts it
    #[command(hide = true)]
    Relay { socket: PathBuf },
    /// Copy this program into the pod's shared directory
    #[command(hide = true)]
    Install,
    /// Succeed once the container has been released
    #[command(hide = true)]
    Probe {
        /// ...and has run for this many seconds
        #[arg(long, default_value_t = 0)]
        after: u32,
    },
    /// Make a liveness probe, unless the container is between two rounds
    #[command(hide = true)]
    Live(ProbeArgs),
    /// Run a command line that checks the node. It succeeds either way, and describes a failure in a file
    #[command(hide = true)]
    Preflight {
        #[arg(long, value_parser = parse_duration)]
        limit: Duration,
        #[arg(long, default_value = "/dev/termination-log")]
        report: PathBuf,
        line: String,
    },
    /// Do nothing: running this from an image makes the kubelet pull it
    #[command(hide = true)]
    Noop,
    /// Do nothing until SIGTERM, in a placeholder pod
    #[command(hide = true)]
    Pause,
}

#[derive(Args)]
pub struct SuperviseArgs {
    /// Also export the variables of torch or jax, unless they are set
    #[arg(long, env = "BARRIER_FRAMEWORK", value_name = "NAME", value_parser = parse_framework)]
    pub framework: Option<Framework>,
    /// How many restarts are allowed, and within how long
    #[arg(long, env = "BARRIER_RESTART_LIMIT", value_name = "N/DURATION", default_value_t)]
    pub restart_limit: RestartLimit,
    /// How long a command that the gang stops has from SIGTERM to SIGKILL [default: 30s, or --restart-grace if that is longer]
    #[arg(long, env = "BARRIER_TERMINATION_GRACE", value_name = "DURATION", value_parser = parse_duration)]
    termination_grace: Option<Duration>,
    /// The same after a crash or a hang [default: --termination-grace]
    #[arg(long, env = "BARRIER_RESTART_GRACE", value_name = "DURATION", value_parser = parse_duration)]
    pub restart_grace: Option<Duration>,
    /// Restart the gang when none of its commands has shown progress for this long
    #[arg(long, env = "BARRIER_PROGRESS_TIMEOUT", value_name = "DURATION", value_parser = parse_duration)]
    pub progress_timeout: Option<Duration>,
    /// The same until a round's first progress, if that may take longer
    #[arg(long, env = "BARRIER_FIRST_PROGRESS_TIMEOUT", value_name = "DURATION", value_parser = parse_duration, requires = "progress_timeout")]
    pub first_progress_timeout: Option<Duration>,
    /// A command line to run, for a minute at most, before a hung gang is stopped
    #[arg(long, env = "BARRIER_ON_HANG", value_name = "LINE", requires = "progress_timeout")]
    pub on_hang: Option<String>,
    /// Only lines of output that match this regular expression are progress. With "none", no output is
    #[arg(long, env = "BARRIER_PROGRESS_PATTERN", value_name = "REGEX", requires = "progress_timeout")]
    pub progress_pattern: Option<Pattern>,
    /// Set by injection: exit with the command
    #[arg(long, hide = true)]
    pub once: bool,
    /// Set by injection: the container has a preStop hook that can reach the command
    #[arg(long, hide = true)]
    pub has_pre_stop_hook: bool,
    /// Set by injection: the check of the node to run after the command has failed
    #[arg(long, hide = true, requires = "preflight_limit")]
    pub preflight: Option<String>,
    /// Set by injection: how long that may take
    #[arg(long, hide = true, value_parser = parse_duration)]
    pub preflight_limit: Option<Duration>,
    #[arg(trailing_var_arg = true)]
    pub command: Vec<OsString>,
}

impl SuperviseArgs {
    pub fn termination_grace(&self) -> Duration {
        let default = barrier_core::restart::TERMINATION_GRACE.max(self.restart_grace.unwrap_or_default());
        self.termination_grace.unwrap_or(default)
    }
}

#[derive(Args)]
pub struct SeatArgs {
    /// A standalone coordinator's HOST:PORT
    #[arg(long, global = true, env = "BARRIER_SERVER", value_name = "ADDR")]
    server: Option<String>,
    /// The name that all members share
    #[arg(long, global = true, env = "BARRIER_GANG", value_name = "NAME")]
    gang: Option<String>,
    /// How many members the gang has
    #[arg(long, global = true, env = "BARRIER_SIZE", value_name = "N")]
    size: Option<u32>,
    /// This member's ID. Ranks follow the IDs' order, with numbers compared by value
    #[arg(long, global = true, env = "BARRIER_MEMBER", value_name = "ID")]
    member: Option<String>,
    /// Fail the round for all after this long, such as 90s or 1h30m
    #[arg(long, global = true, env = "BARRIER_TIMEOUT", value_name = "DURATION", value_parser = parse_duration)]
    timeout: Option<Duration>,
    /// The coordinator's shared token. Others can see a flag: prefer the variable, or --token-file
    #[arg(long, global = true, env = "BARRIER_TOKEN", hide_env_values = true)]
    token: Option<String>,
    /// A file that holds the shared token
    #[arg(long, global = true, env = "BARRIER_TOKEN_FILE", value_name = "FILE")]
    token_file: Option<PathBuf>,
    /// Use TLS, trusting the certificates in this PEM file
    #[arg(long, global = true, env = "BARRIER_CA_FILE", value_name = "FILE")]
    ca_file: Option<PathBuf>,
    /// The name in the coordinator's certificate [default: the host of --server]
    #[arg(long, global = true, env = "BARRIER_SERVER_NAME", value_name = "NAME")]
    server_name: Option<String>,
    /// Where wait and sidecar write the variables [default: standard output; in a pod, /run/jobset-barrier/env]
    #[arg(long, global = true, env = "BARRIER_ENV_FILE", value_name = "FILE")]
    env_file: Option<PathBuf>,
    /// Set by injection: the container that waits
    #[arg(long, global = true, hide = true)]
    container: Option<String>,
}

/// The arguments, checked.
pub struct Seat {
    pub member: Member,
    /// Set in a pod.
    pub container: Option<String>,
    pub env_file: Option<PathBuf>,
    pub timeout: Option<Duration>,
    /// Standalone, the variables by which a command finds the coordinator for its named barriers.
    pub coordinator_env: Vec<(&'static str, OsString)>,
}

impl Cli {
    pub fn from_arguments() -> Self {
        let (mut command, arguments) = (Self::command(), arguments::take());
        // The variables of a container that we were injected into are the user's, and may mean anything.
        if arguments::is_injected(&arguments) {
            let flags_only = |command: clap::Command| command.mut_args(|argument| argument.env(None));
            command = flags_only(command)
                .mut_subcommand("exec", flags_only)
                .mut_subcommand("supervise", flags_only);
        }
        Self::from_arg_matches(&command.get_matches_from(arguments)).unwrap_or_else(|error| error.exit())
    }
}

impl SeatArgs {
    pub fn container(&self) -> &str {
        self.container.as_deref().unwrap_or_default()
    }

    pub fn resolve(self) -> Result<Seat, Failure> {
        if self.server.is_none() && pod::is_injected() {
            let container = self.container().to_owned();
            let env_file = self.env_file.or(Some(pod_files::ENV_FILE.into()));
            return Ok(Seat {
                member: Member::in_pod(&container),
                container: Some(container),
                env_file,
                timeout: None,
                coordinator_env: Vec::new(),
            });
        }
        let (Some(server), Some(gang), Some(size), Some(id)) =
            (&self.server, &self.gang, self.size, &self.member)
        else {
            let given =
                [self.server.is_some(), self.gang.is_some(), self.size.is_some(), self.member.is_some()];
            let flags = ["--server ADDR", "--gang NAME", "--size N", "--member ID"].into_iter().zip(given);
            let missing: Vec<_> = flags.filter(|(_, given)| !given).map(|(flag, _)| flag).collect();
            return Err(Failure::new(
                USAGE,
                format!("outside a JobSet's pod, also pass {}", missing.join(" ")),
            ));
        };
        let credentials = Credentials {
            token: self.token,
            token_file: self.token_file,
            ca_file: self.ca_file,
            server_name: self.server_name,
        };
        let mut member = Member::standalone(credentials.coordinator(server)?, gang, id, size);
        if let Some(timeout) = self.timeout {
            member = member.with_timeout(timeout);
        }
        let absolute = |file: Option<PathBuf>| Some(path::absolute(file?).ok()?.into());
        let coordinator_env = [
            ("BARRIER_SERVER", Some(server.into())),
            ("BARRIER_GANG", Some(gang.into())),
            ("BARRIER_MEMBER", Some(id.into())),
            ("BARRIER_TOKEN", credentials.token.map(Into::into)),
            ("BARRIER_TOKEN_FILE", absolute(credentials.token_file)),
            ("BARRIER_CA_FILE", absolute(credentials.ca_file)),
            ("BARRIER_SERVER_NAME", credentials.server_name.map(Into::into)),
            ("BARRIER_AGENT", absolute(std::env::current_exe().ok())),
        ];
        let coordinator_env =
            coordinator_env.into_iter().filter_map(|(name, value)| Some((name, value?))).collect();
        Ok(Seat { member, container: None, env_file: self.env_file, timeout: self.timeout, coordinator_env })
    }
}

fn parse_framework(name: &str) -> Result<Framework, &'static str> {
    Framework::ALL.into_iter().find(|framework| framework.name() == name).ok_or("write torch or jax")
}
