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
    retry::{Failure, FailureKind, Tries},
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
    /// The call that is due or in flight. `None` if all that is wanted is stored.
    verb: Option<Verb>,
    /// `wanted` has changed since the last call was sent.
    is_outdated: bool,
    tries: Tries,
    /// The worst of the failures since the last acknowledged write.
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
            verb: Some(Verb::Read),
            is_outdated: false,
            tries: Tries::default(),
            severity: Severity::Passing,
            is_obstacle: false,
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
        self.verb = self.verb.or(Some(self.write_verb()));
        self.is_outdated = true;
    }

    pub fn poll(&mut self, now: Time) -> Option<Step<K>> {
        let verb = self.verb.filter(|_| self.tries.is_due(now))?;
        self.tries.send();
        self.is_outdated = false;
        Some(Step { verb, object: self.wanted.clone() })
    }

    pub fn deadline(&self) -> Option<Time> {
        self.tries.next().filter(|_| self.verb == Some(Verb::Read))
    }

    /// Takes the answer to the last step. Returns whether all that is wanted is now stored.
    pub fn handle(&mut self, answer: Result<Option<K>, Failure>, now: Time) -> bool {
        self.tries.continue_with_another();
        match answer {
            Err(failure) => self.fail(failure, Severity::Passing, now),
            Ok(found) if self.verb == Some(Verb::Read) => self.take_read(found, now),
            Ok(written) => self.take_write(written),
        }
        self.is_stored()
    }

    pub fn is_stored(&self) -> bool {
        self.verb.is_none()
    }

    /// A try has failed since the last acknowledged write.
    pub fn is_retrying(&self) -> bool {
        self.tries.failure().is_some()
    }

    /// Why the object cannot be stored, once that is more than a passing failure.
    pub fn obstacle(&self) -> Option<&Failure> {
        self.tries.failure().filter(|_| self.is_obstacle)
    }

    /// No leader can change the object: this leader is refused, and earlier ones are fenced off by its claim or have
    /// had time to step down.
    pub fn is_frozen(&self, now: Time) -> bool {
        self.severity == Severity::Obstacle
            && self.tries.failure().is_some_and(|failure| failure.kind == FailureKind::Refused)
            && (self.stored.is_some() || self.tries.failing_for(now) >= STEPPED_DOWN_AFTER)
    }

    /// A later leader has claimed the object.
    pub fn is_superseded(&self) -> bool {
        self.severity == Severity::Superseded
    }

    fn take_write(&mut self, written: Option<K>) {
        self.take_metadata(written.as_ref());
        self.verb = self.is_outdated.then(|| self.write_verb());
        if self.is_stored() {
            self.tries.succeed();
            (self.stored, self.severity, self.is_obstacle) =
                (Some(self.wanted.clone()), Severity::Passing, false);
        }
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
        self.verb = Some(self.write_verb());
    }

    fn take_metadata(&mut self, found: Option<&K>) {
        let metadata = found.map_or(&self.metadata, K::meta).clone();
        *Arc::make_mut(&mut self.wanted).meta_mut() = ObjectMeta { managed_fields: None, ..metadata };
    }

    /// Every failure leads to a read: the write may have landed with its reply lost.
    fn fail(&mut self, failure: Failure, least: Severity, now: Time) {
        let failing_for = self.tries.failing_for(now);
        let is_lasting = failure.kind == FailureKind::Refused || failing_for >= OBSTACLE_AFTER;
        self.severity =
            self.severity.max(least).max(if is_lasting { Severity::Obstacle } else { Severity::Passing });
        self.is_obstacle = match self.severity {
            Severity::Passing => false,
            Severity::Obstacle => true,
            Severity::Superseded => failing_for >= STEPPED_DOWN_AFTER,
        };
        self.tries.fail(failure, now);
        self.verb = Some(Verb::Read);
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
