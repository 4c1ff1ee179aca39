//! An object that only the leader writes, by compare-and-swap under its epoch.
//!
//! A new leader claims it: reads it, and writes it back with its own epoch. From then on an earlier
//! leader's write conflicts, and the read that follows shows that leader the later epoch.

use std::{sync::Arc, time::Duration};

use barrier_core::{
    Time,
    gang::record::{Header, RecordError},
};
use kube::{Resource, api::ObjectMeta};

use crate::{
    api::{
        barrier::BarrierRecord,
        ledger::{self, BarrierLedger},
    },
    retry::{Backoff, Failure, FailureKind},
};

/// A failure that could pass by itself counts as an obstacle once it has lasted this long.
const OBSTACLE_AFTER: Duration = Duration::from_secs(10);
/// A leader that finds a later epoch is about to step down. If it still leads after this long, the epoch
/// came from a wrong clock, and that is an obstacle.
const STEPPED_DOWN_AFTER: Duration = Duration::from_secs(30);

pub trait FencedObject: Resource + Clone {
    fn epoch(&self) -> i64;

    fn set_epoch(&mut self, epoch: i64);

    /// Says why this release must not overwrite it.
    fn check_version(&self) -> Result<(), String>;
}

/// One call to make. Its answer is the object as stored, or `None` if a read finds none.
#[derive(Clone, Debug)]
pub struct Step<K> {
    pub verb: Verb,
    pub object: Arc<K>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verb {
    Read,
    Create,
    Replace,
}

pub struct Fenced<K> {
    /// For creating it.
    metadata: ObjectMeta,
    /// With the resource version last seen, or none if it does not exist.
    wanted: Arc<K>,
    /// What was last acknowledged. `None` until the claim is.
    stored: Option<Arc<K>>,
    state: State,
    backoff: Backoff,
    trouble: Option<Trouble>,
}

enum State {
    Stored,
    Due(Verb),
    Reading,
    Writing,
    /// `wanted` has changed since the write in flight was sent.
    WritingOutdated,
}

/// Why the tries since the last acknowledged write have failed.
struct Trouble {
    since: Time,
    failure: Failure,
    severity: Severity,
    is_obstacle: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Severity {
    Passing,
    Obstacle,
    Superseded,
}

impl<K: FencedObject> Fenced<K> {
    /// Starts the claim. `fresh` has this leader's epoch, and is created if nothing is stored.
    pub fn claim(fresh: K) -> Self {
        Self {
            metadata: fresh.meta().clone(),
            wanted: Arc::new(fresh),
            stored: None,
            state: State::Due(Verb::Read),
            backoff: Backoff::default(),
            trouble: None,
        }
    }

    pub fn stored(&self) -> Option<&Arc<K>> {
        self.stored.as_ref()
    }

    pub fn wanted(&self) -> &K {
        &self.wanted
    }

    /// Stores the change, even an empty one. Before the claim is acknowledged it does nothing.
    pub fn write(&mut self, change: impl FnOnce(&mut K)) {
        if self.stored.is_none() {
            return;
        }
        change(Arc::make_mut(&mut self.wanted));
        match self.state {
            State::Stored => self.state = State::Due(self.write_verb()),
            State::Writing => self.state = State::WritingOutdated,
            State::Due(_) | State::Reading | State::WritingOutdated => {}
        }
    }

    pub fn poll(&mut self, now: Time) -> Option<Step<K>> {
        let State::Due(verb) = self.state else { return None };
        if verb == Verb::Read && now < self.backoff.until {
            return None;
        }
        self.state = if verb == Verb::Read { State::Reading } else { State::Writing };
        Some(Step { verb, object: self.wanted.clone() })
    }

    pub fn deadline(&self) -> Option<Time> {
        matches!(self.state, State::Due(Verb::Read)).then_some(self.backoff.until)
    }

    /// Takes the answer to the last step. Returns whether all that is wanted is now stored.
    pub fn handle(&mut self, answer: Result<Option<K>, Failure>, now: Time) -> bool {
        match (answer, &self.state) {
            (Err(failure), _) => self.fail(failure, Severity::Passing, now),
            (Ok(found), State::Reading) => self.take_read(found, now),
            (Ok(written), _) => {
                self.take_metadata(written.as_ref());
                if let State::WritingOutdated = self.state {
                    self.state = State::Due(self.write_verb());
                } else {
                    (self.state, self.stored, self.trouble) =
                        (State::Stored, Some(self.wanted.clone()), None);
                }
            }
        }
        self.is_stored()
    }

    pub fn is_stored(&self) -> bool {
        matches!(self.state, State::Stored)
    }

    /// A try has failed since the last acknowledged write.
    pub fn is_retrying(&self) -> bool {
        self.trouble.is_some()
    }

    /// Why it cannot be stored, once that is more than a passing failure.
    pub fn obstacle(&self) -> Option<&Failure> {
        self.trouble.as_ref().filter(|trouble| trouble.is_obstacle).map(|trouble| &trouble.failure)
    }

    /// No leader can change it: this one is refused, and earlier ones are fenced off by its claim or have
    /// had time to step down.
    pub fn is_frozen(&self, now: Time) -> bool {
        self.trouble.as_ref().is_some_and(|trouble| {
            trouble.severity == Severity::Obstacle
                && trouble.failure.kind == FailureKind::Refused
                && (self.stored.is_some() || now.since(trouble.since) >= STEPPED_DOWN_AFTER)
        })
    }

    /// A later leader has claimed it.
    pub fn is_superseded(&self) -> bool {
        self.trouble.as_ref().is_some_and(|trouble| trouble.severity == Severity::Superseded)
    }

    fn take_read(&mut self, found: Option<K>, now: Time) {
        let ours = self.wanted.epoch();
        if let Some(epoch) = found.as_ref().map(K::epoch).filter(|&epoch| epoch > ours) {
            let message = format!("a later leader (epoch {epoch}) has taken over");
            return self.fail(Failure::new(FailureKind::Conflict, &message), Severity::Superseded, now);
        }
        if let Some(Err(message)) = found.as_ref().map(K::check_version) {
            return self.fail(Failure::new(FailureKind::Refused, &message), Severity::Obstacle, now);
        }
        // After the claim, what this leader holds is the truth, even if somebody edits or deletes the object.
        if let Some(found) = found.as_ref().filter(|_| self.stored.is_none()) {
            self.wanted = Arc::new(found.clone());
            Arc::make_mut(&mut self.wanted).set_epoch(ours);
        }
        self.take_metadata(found.as_ref());
        self.state = State::Due(self.write_verb());
    }

    fn take_metadata(&mut self, found: Option<&K>) {
        let metadata = found.map_or(&self.metadata, K::meta).clone();
        *Arc::make_mut(&mut self.wanted).meta_mut() = ObjectMeta { managed_fields: None, ..metadata };
    }

    /// Every failure leads to a read: the write may have landed with its reply lost.
    fn fail(&mut self, failure: Failure, least: Severity, now: Time) {
        let since = self.trouble.as_ref().map_or(now, |trouble| trouble.since);
        let is_lasting = failure.kind == FailureKind::Refused || now.since(since) >= OBSTACLE_AFTER;
        let severity = least.max(if is_lasting { Severity::Obstacle } else { Severity::Passing });
        let severity = self.trouble.as_ref().map_or(severity, |trouble| trouble.severity.max(severity));
        let is_obstacle = match severity {
            Severity::Passing => false,
            Severity::Obstacle => true,
            Severity::Superseded => now.since(since) >= STEPPED_DOWN_AFTER,
        };
        self.trouble = Some(Trouble { since, failure, severity, is_obstacle });
        self.backoff.fail(now);
        self.state = State::Due(Verb::Read);
    }

    fn write_verb(&self) -> Verb {
        if self.wanted.meta().resource_version.is_some() { Verb::Replace } else { Verb::Create }
    }
}

impl FencedObject for BarrierRecord {
    fn epoch(&self) -> i64 {
        self.spec.epoch
    }

    fn set_epoch(&mut self, epoch: i64) {
        self.spec.epoch = epoch;
    }

    fn check_version(&self) -> Result<(), String> {
        match Header::decode(&self.spec.data.0) {
            Err(error @ RecordError::TooNew(_)) => Err(error.to_string()),
            Ok(_) | Err(RecordError::Damaged) => Ok(()),
        }
    }
}

impl FencedObject for BarrierLedger {
    fn epoch(&self) -> i64 {
        self.spec.epoch
    }

    fn set_epoch(&mut self, epoch: i64) {
        self.spec.epoch = epoch;
    }

    fn check_version(&self) -> Result<(), String> {
        match self.spec.version {
            ..=ledger::VERSION => Ok(()),
            version => Err(format!(
                "it has format version {version}, which is newer than this release: upgrade the server"
            )),
        }
    }
}
