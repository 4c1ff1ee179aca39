//! A supervised command and what it leaves behind, as its agent can see and signal them.

use std::time::Duration;

use barrier_core::{Time, gang::Assignment, supervisor::Input};
use fastrand::Rng;

/// How a command behaves.
#[derive(Clone, Copy, Debug)]
pub struct Habits {
    /// How long after SIGTERM it exits. `None` if it ignores that signal.
    pub saves_for: Option<Duration>,
    pub code_after_saving: u8,
    pub leftover: Option<Leftover>,
}

/// A process that outlives the command.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Leftover {
    EndsOnSigterm,
    IgnoresSigterm,
    Unkillable,
}

#[derive(Clone, Debug)]
pub struct Command {
    pub told: Assignment,
    pub habits: Habits,
    /// When it ends, unless something else happens first.
    next_end: Option<(Time, End)>,
    pub end: Option<(Time, End)>,
    leftover: Option<Leftover>,
    pub silent_since: Option<Time>,
    pub last_sigterm: Option<Time>,
    /// When its agent first got a signal or an order that asks it to stop.
    pub asked_at: Option<Time>,
    was_asked_before_its_end: bool,
    /// Its agent has had an order to stop it, before its end or after.
    pub was_ordered: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum End {
    /// It has done its work, and exits with 0.
    Finished,
    Crashed(u8),
    /// By a signal, with this code.
    CutShort(u8),
}

impl Default for Habits {
    fn default() -> Self {
        Self { saves_for: Some(Duration::ZERO), code_after_saving: 143, leftover: None }
    }
}

impl Habits {
    /// A command that saves does so within the grace period, even if its SIGTERM comes a step late.
    pub fn random(rng: &mut Rng, grace: Duration) -> Self {
        use Leftover::*;
        let longest = grace.saturating_sub(Duration::from_millis(1500));
        Self {
            saves_for: (rng.u8(..6) > 0).then(|| longest.mul_f64(rng.f64())),
            code_after_saving: rng.choice([0, 0, 1, 42, 143]).unwrap(),
            leftover: [EndsOnSigterm, IgnoresSigterm, Unkillable].get(rng.usize(..16)).copied(),
        }
    }
}

impl Command {
    pub fn start(told: Assignment, habits: Habits, finishes_at: Time) -> Self {
        Self {
            told,
            habits,
            next_end: Some((finishes_at, End::Finished)),
            end: None,
            leftover: habits.leftover,
            silent_since: None,
            last_sigterm: None,
            asked_at: None,
            was_asked_before_its_end: false,
            was_ordered: false,
        }
    }

    pub fn has_processes(&self) -> bool {
        self.end.is_none() || self.leftover.is_some()
    }

    /// It finished before anybody asked it to stop.
    pub fn has_succeeded(&self) -> bool {
        matches!(self.end, Some((_, End::Finished))) && !self.was_asked_before_its_end
    }

    pub fn note_request_to_stop(&mut self, now: Time) {
        self.asked_at.get_or_insert(now);
        self.was_asked_before_its_end |= self.end.is_none();
    }

    pub fn is_saving(&self) -> bool {
        matches!(self.next_end, Some((_, End::CutShort(_))))
    }

    pub fn end_at(&mut self, at: Time, end: End) {
        self.next_end = self.end.is_none().then_some((at, end));
    }

    /// It hangs, and ends only by a signal.
    pub fn hang(&mut self, since: Time) {
        self.next_end.take_if(|(_, end)| *end == End::Finished);
        self.silent_since.get_or_insert(since);
    }

    pub fn take_sigterm(&mut self, now: Time) {
        self.last_sigterm = Some(now);
        if let Some(saving) = self.habits.saves_for.filter(|_| !self.is_saving()) {
            self.end_at(now + saving, End::CutShort(self.habits.code_after_saving));
        }
    }

    /// Like the next two, it returns what the agent learns.
    pub fn advance(&mut self, now: Time) -> Vec<(Input, Time)> {
        let Some((at, end)) = self.next_end.take_if(|(at, _)| *at <= now) else { return Vec::new() };
        self.end = Some((at, end));
        let code = if let End::Crashed(code) | End::CutShort(code) = end { code } else { 0 };
        let gone = self.leftover.is_none().then_some(Input::ProcessesGone);
        [Input::CommandEnded(code)].into_iter().chain(gone).map(|input| (input, at)).collect()
    }

    pub fn terminate_leftover(&mut self) -> Option<Input> {
        self.leftover.take_if(|it| *it == Leftover::EndsOnSigterm).map(|_| Input::ProcessesGone)
    }

    pub fn kill(&mut self, now: Time) -> Vec<Input> {
        let ended = self.end.is_none().then_some(Input::CommandEnded(137));
        (self.next_end, self.end) = (None, self.end.or(Some((now, End::CutShort(137)))));
        self.leftover.take_if(|it| *it != Leftover::Unkillable);
        let rest = if self.leftover.is_some() { Input::KillRefused } else { Input::ProcessesGone };
        ended.into_iter().chain([rest]).collect()
    }
}
