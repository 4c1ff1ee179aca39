//! Which rank a process is, from its environment.

use std::{env, fs, path::PathBuf};

use barrier_core::{
    named::{MAX_LOCAL_RANKS, Misuse},
    pod_files::{AGENT, ENV_FILE},
    time::parse_duration,
};

use crate::{
    Coordinator, Credentials, Error, Member, Release, pod,
    variables::{self, Variables, number, text},
};

/// All that a process needs to take part in named barriers.
#[derive(Clone)]
pub struct Setup {
    pub(super) home: Home,
    pub(super) release: Release,
    pub(super) local_rank: u32,
    pub(super) local_size: u32,
    pub(super) cohort: String,
    /// Changes when the seat's ranks are all started again. It may differ between seats.
    pub(super) launch: u64,
    /// The agent that can relay, and the variables that lead it home.
    pub(super) agent: Option<(PathBuf, Variables)>,
}

#[derive(Clone)]
pub(super) enum Home {
    Pod,
    Standalone { coordinator: Box<Coordinator>, gang: String, member: String },
}

/// A process's place. `rank` and `size` take every seat to have as many ranks as this one.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Info {
    /// This process among all of its group, from 0.
    pub rank: u64,
    /// The processes in the group.
    pub size: u64,
    /// This process among those of its seat, from 0.
    pub local_rank: u32,
    /// The processes that share the seat.
    pub local_size: u32,
    /// What the seat was told: its own rank, its slice, the round and the leader.
    pub seat: Release,
}

impl Setup {
    /// Reads this process's environment, as [`Self::from_variables`] does.
    pub async fn from_env() -> Result<Self, Error> {
        Self::from_variables(environment()).await
    }

    /// In a pod, or under `barrier-agent exec`, this returns at once. With the agent's variables and no
    /// agent, it first waits for the gang as the agent would.
    ///
    /// Processes that share a seat are told apart by `BARRIER_LOCAL_RANK` and `BARRIER_LOCAL_SIZE`, or
    /// else by torchrun's `LOCAL_RANK` and `LOCAL_WORLD_SIZE`.
    pub async fn from_variables(variables: Variables) -> Result<Self, Error> {
        let home = Home::read(&variables)?;
        let (local_rank, local_size) = local_place(&variables)?;
        let release = match (variables::release(&variables)?, &home) {
            (Some(release), _) => release,
            (None, Home::Pod) => release_from_file()?,
            (None, Home::Standalone { .. }) if local_size > 1 => {
                return Err(Error::invalid(
                    "several ranks share this seat, and none was released: start them under `barrier-agent exec`",
                ));
            }
            (None, Home::Standalone { coordinator, gang, member }) => {
                let size = number(&variables, "BARRIER_SIZE")?.ok_or_else(|| unset("BARRIER_SIZE"))?;
                let mut member = Member::standalone((**coordinator).clone(), gang, member, size);
                if let Some(timeout) = text(&variables, "BARRIER_TIMEOUT") {
                    let timeout = parse_duration(timeout)
                        .map_err(|error| Error::invalid(format!("BARRIER_TIMEOUT: {error}")))?;
                    member = member.with_timeout(timeout);
                }
                member.join(drop).await?
            }
        };
        let agent = match home {
            Home::Pod => Some(AGENT),
            Home::Standalone { .. } => text(&variables, "BARRIER_AGENT"),
        };
        let cohort = text(&variables, "BARRIER_RESTART").unwrap_or("0").to_owned();
        let launch = number(&variables, "TORCHELASTIC_RESTART_COUNT")?.unwrap_or(0);
        let agent = agent.map(PathBuf::from).map(|agent| {
            (agent, variables.into_iter().filter(|(name, _)| name.starts_with("BARRIER_")).collect())
        });
        Self { home, release, local_rank: 0, local_size: 1, cohort, launch, agent }
            .with_local_rank(local_rank, local_size)
    }

    /// For the member `id` of a standalone `gang`, once [`Member::join`] has returned `release`.
    pub fn standalone(coordinator: Coordinator, gang: &str, id: &str, release: Release) -> Self {
        let home =
            Home::Standalone { coordinator: Box::new(coordinator), gang: gang.into(), member: id.into() };
        Self { home, release, local_rank: 0, local_size: 1, cohort: "0".into(), launch: 0, agent: None }
    }

    /// Makes this process number `rank` of the `size` that share its seat.
    pub fn with_local_rank(self, rank: u32, size: u32) -> Result<Self, Error> {
        if !(1..=MAX_LOCAL_RANKS).contains(&size) {
            return Err(Error::invalid(Misuse::Width(size)));
        }
        if rank >= size {
            return Err(Error::invalid(format!(
                "local rank {rank} is not below the local size, {size}: local ranks count from 0"
            )));
        }
        Ok(Self { local_rank: rank, local_size: size, ..self })
    }

    /// This process's place.
    pub fn info(&self) -> Info {
        let width = u64::from(self.local_size);
        Info {
            rank: u64::from(self.release.rank) * width + u64::from(self.local_rank),
            size: u64::from(self.release.size) * width,
            local_rank: self.local_rank,
            local_size: self.local_size,
            seat: self.release.clone(),
        }
    }
}

impl Home {
    pub(super) fn read(variables: &Variables) -> Result<Self, Error> {
        let given = ["BARRIER_SERVER", "BARRIER_GANG", "BARRIER_MEMBER"]
            .map(|name| text(variables, name).ok_or(name));
        let (server, gang, member) = match given {
            [Ok(server), Ok(gang), Ok(member)] => (server, gang, member),
            _ if pod::is_injected() => return Ok(Self::Pod),
            _ => {
                return Err(unset(
                    &given.iter().filter_map(|given| given.err()).collect::<Vec<_>>().join(", "),
                ));
            }
        };
        let credentials = Credentials {
            token: text(variables, "BARRIER_TOKEN").map(Into::into),
            token_file: text(variables, "BARRIER_TOKEN_FILE").map(Into::into),
            ca_file: text(variables, "BARRIER_CA_FILE").map(Into::into),
            server_name: text(variables, "BARRIER_SERVER_NAME").map(Into::into),
        };
        Ok(Self::Standalone {
            coordinator: Box::new(credentials.coordinator(server)?),
            gang: gang.into(),
            member: member.into(),
        })
    }
}

pub(super) fn environment() -> Variables {
    env::vars_os()
        .filter_map(|(name, value)| Some((name.into_string().ok()?, value.into_string().ok()?)))
        .collect()
}

fn local_place(variables: &Variables) -> Result<(u32, u32), Error> {
    for (rank, size) in [("BARRIER_LOCAL_RANK", "BARRIER_LOCAL_SIZE"), ("LOCAL_RANK", "LOCAL_WORLD_SIZE")] {
        match (number(variables, rank)?, number(variables, size)?) {
            (Some(rank), Some(size)) => return Ok((rank, size)),
            (None | Some(0), None) => {}
            _ => return Err(Error::invalid(format!("set both {rank} and {size}, or neither"))),
        }
    }
    Ok((0, 1))
}

/// Modes `sidecar` and `init` cannot export the variables.
fn release_from_file() -> Result<Release, Error> {
    variables::from_lines(&fs::read_to_string(ENV_FILE).unwrap_or_default())?.ok_or_else(|| {
        Error::invalid("this process has no rank: its pod was let go by a bypass, or it did not inherit the command's BARRIER_* variables")
    })
}

fn unset(names: &str) -> Error {
    Error::invalid(format!(
        "this is no pod of a JobSet with the label jobset-barrier.dev/enabled: run the program under `barrier-agent exec`, or set {names}"
    ))
}
