//! Where a JobSet's time has gone. Every millisecond since its creation is in one state.

use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    history::{COMPLETED, REJOINED, Round},
    time::milliseconds,
};

/// The cause of the time that a first start takes, or a later stage's.
pub const START: &str = "Start";
const MAX_ROUNDS: usize = 400;

/// In the order in which they follow a release.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum State {
    /// No coordinator kept an account.
    Unrecorded,
    Starting,
    Running,
    Hung,
    Stopping,
    Suspended,
    Queued,
    WaitingForNodes,
    Pulling,
    Held,
    /// Only accelerators are in it.
    Spare,
}

/// Numbers by the name of a [`State`].
pub type ByState = BTreeMap<String, i64>;

/// It changes only when the state does, so add the time since countedAt. `kubectl barrier history -o json` does that.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Account {
    pub counted_at: MicroTime,
    /// Since then: Queued, WaitingForNodes, Pulling, Held, Starting, Running, Hung, Stopping, Suspended or Unrecorded.
    /// Empty once the JobSet has ended. Later releases may add states.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub state: String,
    /// Those that its pods have had since then, by the state that they count for.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub accelerators: ByState,
    /// The last 400, the oldest first. Round 0 is the time before the first.
    pub rounds: Vec<RoundTime>,
    /// Why the last of those has lost time, and why it had to start.
    pub cause: String,
    pub start_cause: String,
    /// Of the last of those.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub accelerator_milliseconds: ByState,
    /// Of the whole life before the last of those.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub totals: Vec<Total>,
    /// The rounds that are no longer listed, by their outcome.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub earlier_rounds: BTreeMap<String, i64>,
}

/// From a round's release, or its failure before one, to the next round's.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct RoundTime {
    /// Empty if the JobSet has one gang.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub gang: String,
    pub round: i64,
    /// Like CommandFailed, NoProgress, Evicted or Completed. Empty while it runs.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub outcome: String,
    #[serde(default)]
    pub milliseconds: ByState,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Total {
    pub state: String,
    /// Start, or the outcome of a round. Empty for time that is not lost.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub cause: String,
    pub milliseconds: i64,
    pub accelerator_milliseconds: i64,
}

impl State {
    /// As a first start meets them.
    pub const ALL: [Self; 11] = [
        Self::Queued,
        Self::WaitingForNodes,
        Self::Pulling,
        Self::Held,
        Self::Starting,
        Self::Running,
        Self::Hung,
        Self::Stopping,
        Self::Suspended,
        Self::Spare,
        Self::Unrecorded,
    ];

    /// As in a status and in a metric's label.
    pub fn name(self) -> String {
        format!("{self:?}")
    }

    pub fn named(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|state| state.name() == name)
    }

    pub fn words(self) -> &'static str {
        match self {
            Self::Queued => "queued",
            Self::WaitingForNodes => "waiting for nodes",
            Self::Pulling => "pulling, initialising",
            Self::Held => "held",
            Self::Starting => "starting",
            Self::Running => "running",
            Self::Hung => "hung",
            Self::Stopping => "stopping",
            Self::Suspended => "suspended",
            Self::Spare => "spares",
            Self::Unrecorded => "not recorded",
        }
    }
}

impl Account {
    pub fn new(created: MicroTime, state: State) -> Self {
        Self {
            counted_at: created,
            state: state.name(),
            accelerators: ByState::new(),
            rounds: vec![RoundTime::default()],
            cause: START.into(),
            start_cause: START.into(),
            accelerator_milliseconds: ByState::new(),
            totals: Vec::new(),
            earlier_rounds: BTreeMap::new(),
        }
    }

    /// Books the time that has passed in the present state.
    pub fn count(&mut self, now: &MicroTime) {
        let passed = milliseconds(&self.counted_at, now);
        let Some(round) = self.rounds.last_mut().filter(|_| passed > 0 && !self.state.is_empty()) else {
            return;
        };
        add(&mut round.milliseconds, &self.state, passed);
        for (state, accelerators) in &self.accelerators {
            add(&mut self.accelerator_milliseconds, state, passed.saturating_mul(*accelerators));
        }
        self.counted_at = now.clone();
    }

    /// Time that seemed to be work was a hang: all of the last round's past its first `worked` milliseconds.
    pub fn count_as_hung(&mut self, worked: i64) {
        let Some(RoundTime { milliseconds: times, .. }) = self.rounds.last_mut() else { return };
        let [running, starting, hung] = [State::Running, State::Starting, State::Hung].map(State::name);
        let of = |times: &ByState, state: &String| times.get(state).copied().unwrap_or_default();
        let mut excess = of(times, &running).saturating_add(of(times, &starting)).saturating_sub(worked);
        for state in [running, starting] {
            let (whole, cost) = (of(times, &state), of(&self.accelerator_milliseconds, &state));
            let part = excess.min(whole);
            if part > 0 {
                let cost = (i128::from(cost) * i128::from(part) / i128::from(whole)) as i64;
                for (sums, amount) in [(&mut *times, part), (&mut self.accelerator_milliseconds, cost)] {
                    add(sums, &state, -amount);
                    add(sums, &hung, amount);
                }
                excess -= part;
            }
        }
    }

    /// Call [`Self::count`] first.
    pub fn begin_round(&mut self, gang: String, round: i64) {
        self.totals = self.all_totals();
        self.accelerator_milliseconds.clear();
        self.start_cause.clone_from(&self.cause);
        self.rounds.push(RoundTime { gang, round, ..RoundTime::default() });
        for old in self.rounds.drain(..self.rounds.len().saturating_sub(MAX_ROUNDS)).filter(|it| it.round > 0)
        {
            add(&mut self.earlier_rounds, &old.outcome, 1);
        }
    }

    /// Those of the whole life up to countedAt, by state and cause.
    pub fn all_totals(&self) -> Vec<Total> {
        let mut totals = self.totals.clone();
        let times = self.rounds.last().into_iter().flat_map(|round| &round.milliseconds);
        let costs = self.accelerator_milliseconds.iter().map(|(state, cost)| (state, 0, *cost));
        for (state, time, cost) in times.map(|(state, time)| (state, *time, 0)).chain(costs) {
            let cause = match State::named(state) {
                Some(State::Running | State::Spare | State::Unrecorded) => "",
                Some(State::Starting) => &self.start_cause,
                Some(State::Suspended) => state,
                _ => &self.cause,
            };
            let found = totals.iter().position(|it| (&it.state, &*it.cause) == (state, cause));
            let place = found.unwrap_or_else(|| {
                totals.push(Total { state: state.clone(), cause: cause.into(), ..Total::default() });
                totals.len() - 1
            });
            totals[place].add(time, cost);
        }
        totals
    }

    /// The time that was lost, by its cause and the longest first, each with the rounds that the cause has cut short.
    pub fn losses(&self) -> Vec<(Total, i64)> {
        let named = |cause: &String| Total { cause: cause.clone(), ..Total::default() };
        let counts =
            self.interruptions().into_iter().map(|(cause, count)| (cause.clone(), (named(&cause), count)));
        let mut sums = BTreeMap::from_iter(counts);
        for total in self.all_totals().iter().filter(|total| !total.cause.is_empty()) {
            let (sum, _) = sums.entry(total.cause.clone()).or_insert_with(|| (named(&total.cause), 0));
            sum.add(total.milliseconds, total.accelerator_milliseconds);
        }
        let mut sums = Vec::from_iter(sums.into_values());
        sums.sort_by_key(|(sum, _)| std::cmp::Reverse(sum.milliseconds));
        sums
    }

    /// The rounds of its whole life that were cut short, by their outcome.
    pub fn interruptions(&self) -> BTreeMap<String, i64> {
        let mut counts = self.earlier_rounds.clone();
        self.rounds.iter().for_each(|round| add(&mut counts, &round.outcome, 1));
        counts.retain(|outcome, _| is_interruption(outcome));
        counts
    }
}

impl RoundTime {
    pub fn is(&self, round: &Round) -> bool {
        self.round == round.round && (self.gang.is_empty() || self.gang == round.gang)
    }
}

impl Total {
    pub fn sum<'a>(totals: impl IntoIterator<Item = &'a Self>) -> Self {
        let mut sum = Self::default();
        totals.into_iter().for_each(|total| sum.add(total.milliseconds, total.accelerator_milliseconds));
        sum
    }

    /// For each state that has any, in the order of [`State::ALL`].
    pub fn by_state(totals: &[Self]) -> impl Iterator<Item = (State, Self)> {
        let sum = |state: State| (state, Self::sum(totals.iter().filter(|it| it.state == state.name())));
        State::ALL.into_iter().map(sum).filter(|(_, sum)| *sum != Self::default())
    }

    pub fn accelerator_hours(&self) -> f64 {
        self.accelerator_milliseconds as f64 / 3.6e6
    }

    fn add(&mut self, time: i64, cost: i64) {
        self.milliseconds = self.milliseconds.saturating_add(time);
        self.accelerator_milliseconds = self.accelerator_milliseconds.saturating_add(cost);
    }
}

pub fn is_interruption(outcome: &str) -> bool {
    !["", COMPLETED, REJOINED].contains(&outcome)
}

fn add(sums: &mut BTreeMap<String, i64>, key: &str, amount: i64) {
    match sums.get(key).copied().unwrap_or_default().saturating_add(amount) {
        0 => sums.remove(key),
        sum => sums.insert(key.into(), sum),
    };
}
