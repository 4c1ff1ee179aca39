//! The last rounds, and which pod failed first in each.

use std::{collections::BTreeMap, time::Duration};

use barrier_core::{Time, text::printable};
use barrier_kube::api::{
    history::{COMMAND_FAILED, Hang, LossCause, LostPod, NO_PROGRESS, POD_LOST, REJOINED, RESTARTED, Round},
    remedy::Remedy,
    time::{from_api, to_api},
};

use crate::seats::suspects::MAX_SUSPECTS;

const MAX_ROUNDS: usize = 20;
/// A node is marked as not ready up to this many seconds after it has stopped.
const NODE_NOTICED_AFTER: u64 = 60;

#[derive(Default)]
pub struct History {
    rounds: Vec<Round>,
    /// How many entries this leader has added.
    pub added: usize,
    /// By gang and round, when the command failed that [`Self::recall_failure`] has named.
    recalled: BTreeMap<(String, u64), Time>,
}

/// A pod that has become a suspect.
pub struct Added {
    pub lost: LostPod,
    /// The round had no suspect before.
    pub is_first: bool,
}

impl History {
    pub fn new(rounds: Vec<Round>) -> Self {
        Self { rounds, ..Self::default() }
    }

    pub fn rounds(&self) -> &[Round] {
        &self.rounds
    }

    /// The gang's last round that was released.
    pub fn latest(&self, gang: &str) -> Option<&Round> {
        self.rounds.iter().rfind(|round| round.gang == gang && round.released.is_some())
    }

    /// The gang's rounds that were released, the oldest first.
    pub fn released_of(&self, gang: &str) -> Vec<&Round> {
        self.rounds.iter().filter(|round| round.gang == gang && round.released.is_some()).collect()
    }

    /// Sets the remedy of the gang's last entry of that number.
    pub fn set_remedy(&mut self, gang: &str, round: i64, remedy: Remedy) {
        let entry = self.rounds.iter_mut().rfind(|it| it.gang == gang && it.round == round);
        entry.into_iter().for_each(|entry| entry.remedy = Some(remedy.clone()));
    }

    pub fn add_release(&mut self, round: Round, now: Time) {
        self.end(&round.gang, REJOINED, "more pods were released beside it", now);
        self.push(Round { released: Some(to_api(now)), ..round });
    }

    pub fn add_failure(&mut self, round: Round, outcome: &str, message: &str, now: Time) {
        self.end(&round.gang, outcome, "", now);
        self.push(Round {
            ended: Some(to_api(now)),
            outcome: outcome.into(),
            message: printable(message, 1000),
            ..round
        });
    }

    /// Does nothing if the gang's last round has ended already.
    pub fn end(&mut self, gang: &str, outcome: &str, message: &str, now: Time) {
        if let Some(open) = self.rounds.iter_mut().rfind(|round| round.gang == gang && round.ended.is_none())
        {
            (open.ended, open.outcome, open.message) = (Some(to_api(now)), outcome.into(), message.into());
        }
    }

    /// Whether the gang's last three rounds have failed, within an hour.
    pub fn is_crash_loop(&self, gang: &str) -> bool {
        let rounds = self.released_of(gang);
        let Some(three @ [first, _, last]) = rounds.last_chunk() else { return false };
        let [first, last] = [first, last].map(|round| round.ended.as_ref().map(from_api).unwrap_or_default());
        three.iter().all(|round| round.has_failed()) && last.since(first) <= Duration::from_secs(3600)
    }

    /// Replaces what is known of why a round ended. With no suspects, the next loss becomes the first.
    pub fn explain(&mut self, gang: &str, round: u64, outcome: &str, suspects: Vec<LostPod>) {
        let Some(entry) = self.released(gang, round) else { return };
        entry.ended.take_if(|_| suspects.is_empty());
        set_cause(entry, outcome, suspects, None);
    }

    /// For a round whose cause went with the last leader. Its members still know how their commands ended, and the first counts.
    pub fn recall_failure(&mut self, gang: &str, round: u64, failed: LostPod, at: Time) {
        let key = (gang.to_owned(), round);
        let is_earlier = self.recalled.get(&key).is_some_and(|&known| at < known);
        let Some(entry) = self.released(gang, round) else { return };
        let is_unexplained = ["", RESTARTED].contains(&&*entry.outcome) && entry.message.is_empty();
        if is_unexplained || (is_earlier && entry.outcome == COMMAND_FAILED) {
            entry.ended = Some(to_api(at));
            set_cause(entry, COMMAND_FAILED, vec![failed], None);
            self.recalled.insert(key, at);
        }
    }

    /// Ends the gang's latest round that was released.
    pub fn add_hang(&mut self, gang: &str, (hang, suspects): (Hang, Vec<LostPod>), now: Time) {
        let Some(entry) =
            self.rounds.iter_mut().rfind(|round| round.gang == gang && round.released.is_some())
        else {
            return;
        };
        entry.ended.get_or_insert(to_api(now));
        set_cause(entry, NO_PROGRESS, suspects, Some(hang));
    }

    /// To the gang's last round that was released. Returns its number, if that is news.
    pub fn add_spare(&mut self, gang: &str, place: &String) -> Option<i64> {
        let entry = self.rounds.iter_mut().rfind(|it| it.gang == gang && it.released.is_some());
        let entry = entry.filter(|it| it.spares.len() < MAX_SUSPECTS && !it.spares.contains(place))?;
        entry.spares.push(place.clone());
        Some(entry.round)
    }

    pub fn add_kill(&mut self, gang: &str, round: u64, pod: String) {
        match self.released(gang, round).filter(|entry| !entry.killed.contains(&pod)) {
            Some(entry) if entry.killed.len() < MAX_SUSPECTS => entry.killed.push(pod),
            Some(entry) => entry.has_more_killed = true,
            None => {}
        }
    }

    /// `None` if the pod is known to be a suspect, or known not to have failed first.
    pub fn add_loss(&mut self, gang: &str, released_in: u64, mut lost: LostPod) -> Option<Added> {
        let is_since_release = |round: &&mut Round| {
            round.gang == gang
                && round.released.is_some()
                && u64::try_from(round.round).is_ok_and(|it| it >= released_in)
        };
        // A node's clock may be behind ours, so the earliest stands for any time before it.
        let rounds = self.rounds.iter_mut().filter(is_since_release);
        let round = rounds.reduce(
            |earlier, later| if later.released.as_ref() <= Some(&lost.at) { later } else { earlier },
        )?;
        lost.at = lost.at.max(round.released.clone()?);
        let is_first = round.suspects.is_empty();
        let is_after_the_end = |end| lost.at > end || (lost.at == end && is_removal(&lost));
        // The commands of a hung gang are stopped, and exit as they like.
        let is_stopped = round.hang.is_some() && lost.is(LossCause::Exited);
        if is_stopped || (is_first && round.ended.clone().is_some_and(is_after_the_end)) {
            return None;
        }

        match round.suspects.iter_mut().find(|known| known.pod == lost.pod) {
            Some(known) if explains_better(&lost, known) => *known = lost.clone(),
            Some(_) => return None,
            None => round.suspects.push(lost.clone()),
        }
        narrow(round);
        (round.outcome, round.message) = (POD_LOST.into(), String::new());
        round.suspects.contains(&lost).then_some(Added { lost, is_first })
    }

    fn released(&mut self, gang: &str, round: u64) -> Option<&mut Round> {
        self.rounds
            .iter_mut()
            .rfind(|it| it.gang == gang && it.released.is_some() && u64::try_from(it.round) == Ok(round))
    }

    /// A round that goes on is kept, however many of other gangs end meanwhile.
    fn push(&mut self, round: Round) {
        self.rounds.push(round);
        self.added += 1;
        while self.rounds.len() > MAX_ROUNDS {
            let is_latest =
                |round: &Round| self.latest(&round.gang).is_some_and(|latest| std::ptr::eq(latest, round));
            let oldest = self.rounds.iter().position(|round| !is_latest(round));
            self.rounds.remove(oldest.unwrap_or_default());
        }
    }
}

fn set_cause(round: &mut Round, outcome: &str, mut suspects: Vec<LostPod>, hang: Option<Hang>) {
    round.has_more_suspects = suspects.len() > MAX_SUSPECTS;
    suspects.truncate(MAX_SUSPECTS);
    (round.outcome, round.message, round.suspects, round.hang) =
        (outcome.into(), String::new(), suspects, hang);
}

/// How long its commands worked, in whole seconds. A hang counts until the silence began.
pub fn ran(round: &Round) -> Duration {
    let silence = round.suspects.first().filter(|lost| lost.is(LossCause::Silent)).map(|lost| &lost.at);
    let end = round.hang.as_ref().map(|hang| &hang.since).or(silence).or(round.ended.as_ref()).map(from_api);
    end.zip(released_at(round)).map_or(Duration::ZERO, |(end, start)| end.since(start))
}

pub fn released_at(round: &Round) -> Option<Time> {
    round.released.as_ref().map(from_api)
}

/// Keeps the suspects that no other is known to have failed before. Kubernetes gives times in whole seconds.
fn narrow(round: &mut Round) {
    let second = |lost: &LostPod| from_api(&lost.at).0.as_secs();
    let first = round.suspects.iter().map(second).min().unwrap_or_default();
    // Exits are timed by the clocks of different nodes, so the next second may be no later.
    let doubt = u64::from(!round.suspects.iter().any(|lost| is_removal(lost) && second(lost) == first));
    let listed = round.suspects.len();
    round.suspects.retain(|lost| match () {
        () if lost.is(LossCause::NodeNotReady) => second(lost) <= first + NODE_NOTICED_AFTER,
        () if is_removal(lost) => second(lost) == first,
        () => second(lost) <= first + doubt,
    });
    // Within one second they stay in the order in which they were seen, and which their Events have announced.
    round.suspects.sort_by_key(|lost| (!lost.is(LossCause::NodeNotReady), second(lost)));
    round.has_more_suspects &= round.suspects.len() + 1 >= listed;
    round.has_more_suspects |= round.suspects.len() > MAX_SUSPECTS;
    round.suspects.truncate(MAX_SUSPECTS);
    round.ended = Some(to_api(Time::from_secs(first)));
}

/// The pod was ended from outside.
pub fn is_removal(lost: &LostPod) -> bool {
    [LossCause::Deleted, LossCause::Evicted, LossCause::Preempted].into_iter().any(|cause| lost.is(cause))
}

/// Of two reports about one pod. A kubelet that evicts a pod reports its containers' end first.
fn explains_better(new: &LostPod, known: &LostPod) -> bool {
    new.at < known.at || (new.at == known.at && is_removal(new) && known.is(LossCause::Exited))
}
