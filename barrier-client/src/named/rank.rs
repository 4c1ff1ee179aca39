//! One process at named barriers.

use std::{
    collections::HashMap,
    os::fd::RawFd,
    sync::{Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use barrier_core::{
    Fingerprint,
    named::{RECALLED, check_name, check_value},
    text::quoted,
    time::{Brief, LONGEST_WAIT},
};
use barrier_proto::v1::{Attach, Meeting, Scope, meet_response::Outcome};
use tokio::time::Instant;

use super::{
    claim::Claim,
    link::Link,
    route::{Descriptor, Relay, Route},
    setup::{Home, Info, Setup},
};
use crate::{
    Error, ErrorKind,
    member::{VERDICT_GRACE, before},
};

const MAX_NAMES: usize = 4_000_000;

/// A process that takes part in named barriers. Dropping it tells its peers that it has gone.
pub struct Rank {
    info: Info,
    link: Link,
    descriptor: Descriptor,
    names: Mutex<Names>,
    _claim: Claim,
}

/// A name and a scope.
type Name = Fingerprint<12>;

#[derive(Default)]
struct Names {
    /// How many meetings of each have ended.
    sequences: HashMap<Name, u64>,
    awaited: Vec<Name>,
}

/// A wait that is under way.
struct Turn<'a> {
    rank: &'a Rank,
    name: Name,
    sequence: u64,
}

/// What to wait at. A name can be used again: each rank's nth wait meets the others' nth.
#[derive(Clone, Debug)]
pub struct Barrier {
    name: String,
    scope: Scope,
    value: Vec<u8>,
    timeout: Option<Duration>,
}

impl Barrier {
    /// For every rank of this one's group, with no timeout. The name has 1 to 253 bytes.
    pub fn named(name: &str) -> Self {
        Self { name: name.into(), scope: Scope::Gang, value: Vec::new(), timeout: None }
    }

    /// Only for the ranks of this one's slice.
    pub fn in_slice(self) -> Self {
        Self { scope: Scope::Slice, ..self }
    }

    /// Offers up to 4,096 bytes. All get those of the first rank that takes part.
    pub fn value(self, value: impl Into<Vec<u8>>) -> Self {
        Self { value: value.into(), ..self }
    }

    /// Fails this meeting for all, unless it has passed by then.
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout: Some(timeout.min(LONGEST_WAIT)), ..self }
    }
}

impl Setup {
    /// Takes the rank, and connects in the background. Once it has, peers learn if this process dies.
    /// Call it inside a Tokio runtime that keeps running while the program computes.
    pub fn connect(&self) -> Result<Rank, Error> {
        Rank::new(self)
    }
}

impl Rank {
    pub(super) fn new(setup: &Setup) -> Result<Self, Error> {
        let claim = Claim::take(setup)?;
        let (gang, member) = match &setup.home {
            Home::Pod => (crate::pod::jobset()?, String::new()),
            Home::Standalone { gang, member, .. } => (gang.clone(), member.clone()),
        };
        let attach = Attach {
            gang,
            member,
            round: setup.release.round,
            local_ranks: setup.local_size,
            rank: setup.release.rank,
            size: setup.release.size,
            cohort: claim.cohort.clone(),
            only_local_rank: Some(setup.local_rank),
        };
        // A seat's only rank is its one connection already.
        let agent = setup.agent.clone().filter(|_| setup.local_size > 1);
        let relay = agent.map(|(agent, variables)| Relay::new(agent, variables, claim.socket.clone()));
        let route = Route::new(setup.home.clone(), relay);
        let descriptor = route.descriptor.clone();
        let (link, running) = Link::new(route, attach);
        tokio::spawn(running);
        Ok(Self { info: setup.info(), link, descriptor, names: Mutex::default(), _claim: claim })
    }

    /// This process's place.
    pub fn info(&self) -> &Info {
        &self.info
    }

    /// Returns once every rank has come, with the first one's value.
    ///
    /// It fails as [`ErrorKind::TimedOut`] or [`ErrorKind::Broken`] for all alike, so they stay in step.
    /// If the future is dropped, or the coordinator cannot be reached by the timeout, the arrival may still
    /// count, and the next wait of that name takes it up.
    pub async fn wait(&self, barrier: Barrier) -> Result<Vec<u8>, Error> {
        let subject = format!("barrier {}", quoted(&barrier.name));
        self.meet(barrier).await.map_err(|error| Error::new(error.kind(), format!("{subject}: {error}")))
    }

    /// The socket in use. A child that is forked and does not `exec` must close it and forget this
    /// `Rank`, or peers will be slow to learn of the parent's death.
    pub fn descriptor(&self) -> Option<RawFd> {
        self.descriptor.get()
    }

    async fn meet(&self, Barrier { name, scope, value, timeout }: Barrier) -> Result<Vec<u8>, Error> {
        check_name(&name).and(check_value(&value)).map_err(Error::invalid)?;
        let turn = self.turn(Fingerprint::of(format!("{scope:?}/{name}")))?;
        let deadline = timeout.map(|timeout| Instant::now() + timeout);
        let meeting = Meeting { name, scope: scope.into(), sequence: turn.sequence };
        let answer = self.link.arrive(meeting, self.info.local_rank, value, deadline);
        let answer =
            before(deadline.map(|deadline| deadline + VERDICT_GRACE), answer).await.ok_or_else(|| {
                let why = self
                    .link
                    .trouble()
                    .map_or("the coordinator does not answer".into(), |error| error.to_string());
                Error::new(
                    ErrorKind::Unreachable,
                    format!("gave up after {}: {why}", Brief(timeout.unwrap_or_default())),
                )
            })??;
        self.names().sequences.insert(turn.name, turn.sequence + 1);
        match answer.outcome {
            Some(Outcome::Passed(value)) => Ok(value),
            Some(Outcome::TimedOut(text)) => Err(Error::new(ErrorKind::TimedOut, text)),
            Some(Outcome::Broken(text)) => Err(Error::new(ErrorKind::Broken, text)),
            None => Err(Error::new(
                ErrorKind::Broken,
                "it ended in a way that this client does not know: upgrade it",
            )),
        }
    }

    fn turn(&self, name: Name) -> Result<Turn<'_>, Error> {
        let mut names = self.names();
        let sequence = names.sequences.get(&name).copied();
        let problem = if names.awaited.contains(&name) {
            "this rank waits there already: give each thread a name of its own".to_owned()
        } else if names.awaited.len() >= RECALLED {
            format!("a rank may wait at {RECALLED} barriers at once")
        } else if sequence.is_none() && names.sequences.len() >= MAX_NAMES {
            format!("a rank may use {MAX_NAMES} names: use one name in a loop")
        } else {
            names.awaited.push(name);
            return Ok(Turn { rank: self, name, sequence: sequence.unwrap_or(0) });
        };
        Err(Error::invalid(problem))
    }

    fn names(&self) -> MutexGuard<'_, Names> {
        self.names.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Drop for Turn<'_> {
    fn drop(&mut self) {
        self.rank.names().awaited.retain(|name| *name != self.name);
    }
}
