//! Where a JobSet's whole life has gone: its totals, and its rounds in their order.

use barrier_kube::api::{
    account::{Account, RoundTime, State, Total, is_interruption},
    barrier::BarrierStatus,
};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use serde_json::{Value, json};

use super::{Look, Screen, columns, duration, name};

const LONGEST_BAR: usize = 100;

pub struct Life {
    /// Counted up to now.
    account: Account,
    pub totals: Vec<Total>,
}

/// A round, or the time before the first, or all the rounds that are no longer listed.
pub struct Period {
    pub label: String,
    pub outcome: String,
    /// Each state with when it starts and ends, in milliseconds from the JobSet's creation. The states of one wait may
    /// have come in another order.
    pub spans: Vec<(Option<State>, i64, i64)>,
}

impl Life {
    pub fn of(status: &BarrierStatus, now: &MicroTime) -> Option<Self> {
        let mut account = status.account.clone()?;
        account.count(now);
        Some(Self { totals: account.all_totals(), account })
    }

    pub fn length(&self) -> i64 {
        Total::sum(&self.totals).milliseconds.max(1)
    }

    pub fn data(&self) -> Value {
        json!({"totals": self.totals, "interruptions": self.account.interruptions(), "rounds": self.account.rounds})
    }

    pub fn title(&self, jobset: &str) -> String {
        let running = Total::sum(self.totals.iter().filter(|it| it.state == State::Running.name()));
        let interruptions = self.account.interruptions().into_values().fold(0, i64::saturating_add);
        format!(
            "{}: {}{}, {} of it running, {interruptions} round{} cut short",
            name(jobset),
            duration(self.length()),
            if self.account.state.is_empty() { "" } else { " so far" },
            self.share(&running),
            if interruptions == 1 { "" } else { "s" },
        )
    }

    pub fn periods(&self) -> Vec<Period> {
        let listed = self.account.rounds.iter().flat_map(|round| round.milliseconds.values());
        let mut end = self.length().saturating_sub(listed.copied().fold(0, i64::saturating_add));
        let count = self.account.earlier_rounds.values().copied().fold(0, i64::saturating_add);
        let earlier = (self.account.rounds.first().is_some_and(|first| first.round > 0)).then(|| Period {
            label: format!("{count} earlier"),
            outcome: String::new(),
            spans: vec![(None, 0, end)],
        });
        let period = |round: &RoundTime| {
            let mut times =
                Vec::from_iter(round.milliseconds.iter().map(|(state, time)| (State::named(state), *time)));
            times.sort_unstable();
            let span = |(state, time): (_, i64)| {
                let start = end;
                end = end.saturating_add(time.max(0));
                (state, start, end)
            };
            let label = match round.round {
                0 => "start".into(),
                number => format!("{} {number}", name(&round.gang)).trim_start().into(),
            };
            Period { label, outcome: name(&round.outcome), spans: times.into_iter().map(span).collect() }
        };
        earlier.into_iter().chain(self.account.rounds.iter().map(period)).collect()
    }

    /// How many rounds each outcome has cut short, the most first.
    pub fn interruptions(&self) -> Vec<(String, i64)> {
        let mut counts =
            Vec::from_iter(self.account.interruptions().into_iter().map(|(it, count)| (name(&it), count)));
        counts.sort_by_key(|(_, count)| std::cmp::Reverse(*count));
        counts
    }

    /// The totals by state, and the lost time by cause.
    pub fn account(&self) -> String {
        let row = |label: String, total: &Total, count: String| {
            if label == State::Spare.words() {
                return [label, "-".into(), "-".into(), format!("{:.2}", total.accelerator_hours()), count];
            }
            [
                label,
                duration(total.milliseconds),
                self.share(total),
                format!("{:.2}", total.accelerator_hours()),
                count,
            ]
        };
        let headings =
            |first: &str, last: &str| [first, "TIME", "SHARE", "ACCELERATOR-HOURS", last].map(String::from);
        let states =
            Total::by_state(&self.totals).map(|(state, sum)| row(state.words().into(), &sum, String::new()));
        let causes = self.account.losses().into_iter().map(|(sum, count)| {
            row(name(&sum.cause), &sum, if count > 0 { count.to_string() } else { String::new() })
        });
        let mut rows = vec![headings("STATE", "")];
        rows.extend(states.chain([row("in all".into(), &Total::sum(&self.totals), String::new())]));
        rows.extend([Default::default(), headings("LOST TO", "ROUNDS")].into_iter().chain(causes));
        columns(&rows).join("\n") + "\n"
    }

    pub fn table(&self, jobset: &str, screen: &Screen) -> String {
        let periods = self.periods();
        let row = |period: &Period| {
            let time = |&(_, start, end): &(_, i64, i64)| end.saturating_sub(start);
            let ran = period.spans.iter().find(|(state, ..)| *state == Some(State::Running));
            let others = period.spans.iter().filter(|span| time(span) >= 50).filter_map(|span| {
                Some(format!(
                    "{} {}",
                    span.0.filter(|state| *state != State::Running)?.words(),
                    duration(time(span))
                ))
            });
            [
                period.label.clone(),
                period.spans.first().map_or("-".into(), |(_, start, _)| duration(*start)),
                ran.map_or("-".into(), |span| duration(time(span))),
                period.outcome.clone(),
                Vec::from_iter(others).join("; "),
            ]
        };
        let headings = ["ROUND", "AT", "RAN", "OUTCOME", "OTHER TIME"].map(String::from);
        let rows = Vec::from_iter([headings].into_iter().chain(periods.iter().map(row)));
        let lines = [self.title(jobset)].into_iter().chain(self.bar(&periods, screen)).chain(columns(&rows));
        Vec::from_iter(lines).join("\n") + "\n"
    }

    /// Each cell shows what most of its time was. Under it is how many rounds were cut short there.
    fn bar(&self, periods: &[Period], screen: &Screen) -> [String; 3] {
        let width = screen.size.map_or(LONGEST_BAR, |(columns, _)| columns - 1).clamp(1, LONGEST_BAR);
        let edge = |cell: usize| (i128::from(self.length()) * cell as i128 / width as i128) as i64;
        let (mut cells, mut ends) = (String::new(), String::new());
        for (from, to) in (0..width).map(|cell| (edge(cell), edge(cell + 1))) {
            let time = |look: &Look| -> i64 {
                let spans =
                    periods.iter().flat_map(|it| &it.spans).filter(|(state, ..)| look_of(*state) == *look);
                spans.map(|&(_, start, end)| end.min(to).saturating_sub(start.max(from)).max(0)).sum()
            };
            cells += &screen
                .marks(LEGEND.map(|(look, _)| look).into_iter().max_by_key(time).unwrap_or(Look::Queued), 1);
            let count = periods
                .iter()
                .filter_map(Period::interrupted_at)
                .filter(|at| (from..to).contains(at))
                .count();
            ends.push(match count {
                0 => ' ',
                1 => '^',
                more => char::from_digit(more as u32, 10).unwrap_or('*'),
            });
        }
        let legend = LEGEND.map(|(look, words)| format!("{} {words}", screen.marks(look, 1)));
        [cells, ends.trim_end().into(), format!("{}   ^ round cut short", legend.join("   "))]
    }

    fn share(&self, total: &Total) -> String {
        format!("{:.1}%", 100.0 * total.milliseconds as f64 / self.length() as f64)
    }
}

impl Period {
    /// When its work ended, if that was cut short.
    pub fn interrupted_at(&self) -> Option<i64> {
        let worked =
            self.spans.iter().rfind(|(state, ..)| *state <= Some(State::Running)).map(|(.., end)| *end);
        let at = worked.or(self.spans.first().map(|(_, start, _)| *start));
        at.filter(|_| is_interruption(&self.outcome))
    }
}

const LEGEND: [(Look, &str); 5] = [
    (Look::Arrived, "running"),
    (Look::Starting, "starting"),
    (Look::Scheduling, "no nodes"),
    (Look::Fault, "hung, stopping"),
    (Look::Queued, "other"),
];

fn look_of(state: Option<State>) -> Look {
    match state {
        Some(State::Running) => Look::Arrived,
        Some(State::Pulling | State::Held | State::Starting) => Look::Starting,
        Some(State::Queued | State::WaitingForNodes) => Look::Scheduling,
        Some(State::Hung | State::Stopping) => Look::Fault,
        Some(State::Suspended | State::Spare | State::Unrecorded) | None => Look::Queued,
    }
}
