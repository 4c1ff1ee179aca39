//! One frame of `watch`. It always fits the terminal, or it could not be painted over.

use std::collections::BTreeMap;

use barrier_kube::api::barrier::{Barrier, SliceStatus};
use kube::ResourceExt;

use super::{Look, Screen, name, status, width_of};

const LEGEND: [(Look, &str); 5] = [
    (Look::Arrived, "arrived"),
    (Look::Starting, "starting"),
    (Look::Scheduling, "scheduling"),
    (Look::Queued, "queued"),
    (Look::Fault, "fault"),
];
const LISTED_CAUSES: usize = 5;
const GAP: usize = 3;

pub fn frame(barrier: &Barrier, screen: &Screen) -> String {
    let (columns, height) = screen.size.unwrap_or((80, 24));
    // The cursor takes the last column and the last line.
    let (columns, height) = (columns.saturating_sub(1), height.saturating_sub(1));
    let Some(status) = &barrier.status else { return String::new() };
    let mut gangs = status.gangs.iter();
    let Some(gang) = gangs
        .clone()
        .find(|gang| gang.is_due() || !gang.lost.is_empty())
        .or(gangs.clone().find(|gang| gang.is_open()))
        .or(gangs.next_back())
    else {
        return status::summary(barrier, false, screen);
    };
    let cut = |text: &str, room: usize| text.chars().take(room).collect::<String>();

    let (arrived, expected) = (count(gang.arrived), count(gang.expected).max(1));
    let length = columns.saturating_sub(5).min(60);
    let filled = length * arrived.min(expected) / expected;
    let bar = screen.paint(Look::Arrived, &"█".repeat(filled))
        + &screen.paint(Look::Queued, &"░".repeat(length - filled));
    let headline = status::headline(&name(&barrier.name_any()), status, gang, screen);
    let mut lines = vec![
        cut(&headline, columns),
        format!("{bar} {:3}%", 100 * arrived.min(expected) / expected),
        String::new(),
    ];

    let legend = LEGEND.map(|(look, meaning)| format!("{} {meaning}", screen.marks(look, 1))).join("  ");
    let mut footer = vec![String::new()];
    footer.extend((columns >= 55).then_some(legend));
    let lost = status::lost(gang).map(|lost| cut(&lost, columns.saturating_sub(2)));
    footer.extend(lost.map(|lost| format!("{} {lost}", screen.marks(Look::Fault, 1))));
    for (look, whose, what, why) in status::missing(gang).into_iter().take(LISTED_CAUSES) {
        footer.push(format!(
            "{} {}",
            screen.marks(look, 1),
            cut(&format!("{whose}  {what}{why}"), columns.saturating_sub(2))
        ));
    }
    let room = height.saturating_sub(lines.len() + footer.len()).max(1);
    lines.extend(
        named(&gang.slices, columns, room, screen)
            .unwrap_or_else(|| dense(&gang.slices, columns, room, screen)),
    );
    lines.extend(footer);
    lines.into_iter().take(height.max(1)).map(|line| line + "\n").collect()
}

/// Each slice by name, with as many cells as fit, in as few columns as do.
fn named(slices: &[SliceStatus], columns: usize, room: usize, screen: &Screen) -> Option<Vec<String>> {
    let names: Vec<_> = slices.iter().map(|slice| name(&slice.name)).collect();
    let (width, seats) = (width_of(&names), slices.iter().map(|slice| count(slice.expected)).max()?);
    let across = slices.len().div_ceil(room);
    let cells = ((columns + GAP) / across).checked_sub(width + 1 + GAP)?.min(seats).min(64);
    if cells < seats.min(4) {
        return None;
    }
    let down = slices.len().div_ceil(across);
    let entry = |number: usize| {
        let used = cells.min(count(slices[number].expected));
        format!(
            "{:width$} {}{:pad$}",
            names[number],
            seat_cells(&slices[number], used, screen),
            "",
            pad = cells - used + GAP
        )
    };
    Some(
        (0..down)
            .map(|line| {
                (line..slices.len()).step_by(down).map(entry).collect::<String>().trim_end().to_owned()
            })
            .collect(),
    )
}

/// A cell for each slice, in the look of its worst seat. A line starts with the name of its first.
fn dense(slices: &[SliceStatus], columns: usize, room: usize, screen: &Screen) -> Vec<String> {
    let label = |slice: &SliceStatus| {
        name(slice.name.split("..").next().unwrap_or_default()).chars().take(columns / 3).collect::<String>()
    };
    let width = width_of(&slices.iter().map(label).collect::<Vec<_>>());
    let space = columns.saturating_sub(width + 1);
    let fits = |a_line: &usize| slices.len().div_ceil(*a_line) <= room && a_line + a_line / 8 <= space;
    let a_line = [16, 32, 64, 128].into_iter().find(fits).unwrap_or((space * 8 / 9).max(1));
    let line = |slices: &[SliceStatus]| {
        let eights = slices
            .chunks(8)
            .map(|eight| eight.iter().map(|slice| seat_cells(slice, 1, screen)).collect::<String>());
        format!("{:width$} {}", label(&slices[0]), eights.collect::<Vec<_>>().join(" "))
    };
    slices.chunks(a_line).map(line).collect()
}

/// Rounds towards the worst, so that one missing seat among a thousand still shows.
fn seat_cells(slice: &SliceStatus, cells: usize, screen: &Screen) -> String {
    let mut missing = BTreeMap::new();
    for (cause, seats) in &slice.missing {
        *missing.entry(Look::of(cause)).or_insert(0) += count(*seats);
    }
    let (mut left, mut marks) = (cells, String::new());
    for (look, seats) in missing.into_iter().rev() {
        let share = (seats * cells).div_ceil(count(slice.expected).max(1)).min(left);
        left -= share;
        marks = screen.marks(look, share) + &marks;
    }
    screen.marks(Look::Arrived, left) + &marks
}

fn count(seats: i32) -> usize {
    seats.try_into().unwrap_or_default()
}
