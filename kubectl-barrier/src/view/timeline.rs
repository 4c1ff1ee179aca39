//! Where each slice's time went.

use barrier_kube::api::barrier::{Barrier, GangStatus, Phase};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use kube::ResourceExt;
use serde::Serialize;

use super::{Look, Screen, duration, name, width_of};

pub const STAGES: [&str; 4] = ["queued", "scheduling", "pulling", "held"];
const LOOKS: [Look; 4] = [Look::Queued, Look::Scheduling, Look::Starting, Look::Arrived];
const BAR: i64 = 32;

/// One gang's latest round.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Course {
    jobset: String,
    gang: String,
    round: i64,
    phase: Phase,
    pub milliseconds: i64,
    last_to_arrive: Option<String>,
    accelerator_seconds_held: i64,
    pub slices: Vec<Row>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Row {
    pub name: String,
    queued_ms: i64,
    scheduling_ms: i64,
    pulling_ms: i64,
    held_ms: i64,
}

impl Course {
    pub fn all(barrier: &Barrier, now: &MicroTime) -> Vec<Self> {
        let gangs = barrier.status.iter().flat_map(|status| &status.gangs);
        gangs.filter_map(|gang| Self::of(&barrier.name_any(), gang, now)).collect()
    }

    fn of(jobset: &str, gang: &GangStatus, now: &MicroTime) -> Option<Self> {
        let timeline = gang.timeline.as_ref()?;
        let length = timeline.length(now);
        let slices = gang.slices.iter().map(|slice| {
            let mut reached = 0;
            let [queued_ms, scheduling_ms, pulling_ms, held_ms] = [0, 1, 2, 3].map(|stage| {
                let end = slice.milestones.get(stage).map_or(length, |&end| end.clamp(reached, length));
                end - std::mem::replace(&mut reached, end)
            });
            Row { name: name(&slice.name), queued_ms, scheduling_ms, pulling_ms, held_ms }
        });
        Some(Self {
            jobset: name(jobset),
            gang: name(&gang.name),
            round: gang.round,
            phase: gang.phase,
            milliseconds: length,
            last_to_arrive: Some(name(&timeline.last_to_arrive)).filter(|pod| !pod.is_empty()),
            accelerator_seconds_held: timeline.accelerator_milliseconds_at(now) / 1000,
            slices: slices.collect(),
        })
    }

    pub fn title(&self) -> String {
        let state = match self.phase {
            Phase::Queued | Phase::Waiting => "open for",
            Phase::Released | Phase::Finished => "released after",
            Phase::Failed | Phase::Suspended => "ended after",
        };
        format!(
            "{}, gang {}, round {}: {state} {}",
            self.jobset,
            self.gang,
            self.round,
            duration(self.milliseconds)
        )
    }

    pub fn totals(&self) -> String {
        let last =
            self.last_to_arrive.as_ref().map(|pod| format!("last to arrive: {pod}; ")).unwrap_or_default();
        format!("{last}{} accelerator-seconds held", self.accelerator_seconds_held)
    }

    pub fn table(&self, screen: &Screen) -> String {
        let width = width_of(self.slices.iter().map(|row| &row.name)).max("SLICE".len());
        let cells = |cells: [String; 4]| cells.map(|cell| format!("{cell:>12}")).concat();
        let mut lines =
            vec![self.title(), format!("{:width$}{}", "SLICE", cells(STAGES.map(str::to_uppercase)))];
        let has_room = screen.size.is_some_and(|(columns, _)| columns >= width + 50 + BAR as usize);
        for row in &self.slices {
            let bar = row.spans().zip(LOOKS).map(|((start, end), look)| {
                let cell = |time: i64| {
                    (i128::from(time) * i128::from(BAR) / i128::from(self.milliseconds.max(1))) as usize
                };
                screen.marks(look, cell(end) - cell(start))
            });
            let bar = if has_room { format!("  {}", bar.collect::<String>()) } else { String::new() };
            lines.push(format!("{:width$}{}{bar}", row.name, cells(row.lengths().map(duration))));
        }
        lines.push(self.totals());
        lines.join("\n") + "\n"
    }
}

impl Row {
    /// When each of [`STAGES`] starts and ends.
    pub fn spans(&self) -> impl Iterator<Item = (i64, i64)> {
        self.lengths()
            .into_iter()
            .scan(0, |start, length| Some((std::mem::replace(start, *start + length), *start)))
    }

    fn lengths(&self) -> [i64; 4] {
        [self.queued_ms, self.scheduling_ms, self.pulling_ms, self.held_ms]
    }
}
