//! The timeline as a picture.

use barrier_kube::api::account::{State, Total};

use super::{
    duration,
    life::Life,
    timeline::{Course, STAGES},
    width_of,
};

const STAGE_STATES: [State; 4] = [State::Queued, State::WaitingForNodes, State::Pulling, State::Held];
const CAUSE_COLOURS: [&str; 6] = ["#1f2328", "#d55e00", "#0072b2", "#cc79a7", "#e69f00", "#8c959f"];
/// A long life is drawn in several lines, so that its rounds stay apart.
const ROUNDS_A_LINE: usize = 20;
const MARGIN: usize = 16;
const PLOT: usize = 640;
const GREY: &str = r##" fill="#57606a""##;
const TICKS_MS: [i64; 17] = [
    100, 500, 1000, 2000, 5000, 10_000, 30_000, 60_000, 120_000, 300_000, 600_000, 1_800_000, 3_600_000,
    7_200_000, 14_400_000, 43_200_000, 86_400_000,
];

pub fn draw(jobset: &str, life: Option<&Life>, courses: &[Course]) -> String {
    let names = courses.iter().flat_map(|course| &course.slices).map(|row| &row.name);
    let left = MARGIN + 8 * width_of(names).max(6) + 8;
    let (mut parts, mut y) = (Vec::new(), MARGIN);
    let title = |y: usize, words: &str| text(MARGIN, y + 14, r#" font-size="15" font-weight="bold""#, words);
    if let Some(life) = life {
        parts.push(title(y, &life.title(jobset)));
        y = plot_life(&mut parts, life, left, y + 26) + 16;
    }
    for course in courses {
        parts.extend([title(y, &course.title()), text(MARGIN, y + 33, GREY, &course.totals())]);
        y = plot(&mut parts, course, left, y + 46) + 34;
    }
    let stages = STAGES
        .iter()
        .zip(STAGE_STATES)
        .map(|(stage, state)| (square(colour(Some(state))), stage.to_string()));
    y = legend(&mut parts, stages.filter(|_| !courses.is_empty()), left, y);
    let (width, height) = (left + PLOT + 2 * MARGIN, y + MARGIN / 2);
    format!(
        r##"<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" viewBox="0 0 {width} {height}" font-family="sans-serif" font-size="13" fill="#1f2328">
<rect width="{width}" height="{height}" fill="#fff"/>
{}
</svg>
"##,
        parts.join("\n")
    )
}

/// Told apart under the common kinds of colour blindness.
fn colour(state: Option<State>) -> &'static str {
    match state {
        Some(State::Queued) => "#b8bec6",
        Some(State::WaitingForNodes) => "#e69f00",
        Some(State::Pulling) => "#56b4e9",
        Some(State::Held) => "#0b4f8a",
        Some(State::Starting) => "#f0e442",
        Some(State::Running) => "#009e73",
        Some(State::Hung) => "#d55e00",
        Some(State::Stopping) => "#cc79a7",
        Some(State::Suspended) => "#57606a",
        Some(State::Spare | State::Unrecorded) | None => "#eaeef2",
    }
}

/// Returns where it ends.
fn plot_life(parts: &mut Vec<String>, life: &Life, left: usize, top: usize) -> usize {
    let (mut periods, causes) = (life.periods(), life.interruptions());
    // Rounds that are no longer listed could take up all the room.
    let first =
        periods.iter().flat_map(|it| &it.spans).find(|(state, ..)| state.is_some()).map_or(0, |span| span.1);
    periods.retain(|period| period.spans.iter().all(|&(_, start, _)| start >= first));
    let (lines, length) =
        (periods.len().div_ceil(ROUNDS_A_LINE).max(1) as i64, life.length().saturating_sub(first).max(1));
    let each = length / lines + 1;
    let step = tick(each);
    let each = if lines > 1 { (each / step + 1).saturating_mul(step) } else { each };
    let lines = (length - 1) / each + 1;
    let pitch = if lines > 1 { 34 } else { 44 };
    let place = |time: i64| {
        let time = time.saturating_sub(first).clamp(0, length - 1);
        (
            left as f64 + PLOT as f64 * (time % each) as f64 / each as f64,
            top + 16 + pitch * (time / each) as usize,
        )
    };
    let bottom = top + pitch * lines as usize;
    axis(parts, left, (top + 16, bottom), each, if lines > 1 || first > 0 { "+" } else { "" });
    for start in (0..lines).map(|line| first.saturating_add(line * each)).filter(|_| lines > 1 || first > 0) {
        parts.push(text(left - 8, place(start).1 + 13, r#" text-anchor="end""#, &short(start)));
    }
    let marker = |outcome: &String| {
        let number = causes.iter().position(|(cause, _)| cause == outcome).unwrap_or_default();
        format!(r#"<path d="M1 2h10l-5 9z" fill="{}"/>"#, CAUSE_COLOURS[number.min(CAUSE_COLOURS.len() - 1)])
    };
    let mut labelled = (0.0, 0);
    for period in &periods {
        for &(state, start, end) in &period.spans {
            let words = format!(
                "{}: {} {}",
                period.label,
                state.map_or("", State::words),
                duration(end.saturating_sub(start))
            );
            let mut from = start;
            while from < end.min(life.length()) {
                let to = end.min(from.saturating_add(each - (from - first) % each));
                let (x, y) = place(from);
                parts.push(bar(
                    (x, PLOT as f64 * (to - from) as f64 / each as f64),
                    (y, pitch - 18),
                    state,
                    &words,
                ));
                from = to;
            }
        }
        let Some((x, y)) = period.interrupted_at().map(place) else { continue };
        let words = format!("round {}: {}", period.label, period.outcome);
        parts.push(format!(
            r#"<g transform="translate({:.1} {})">{}<title>{}</title></g>"#,
            x - 6.0,
            y - 12,
            marker(&period.outcome),
            escape(&words)
        ));
        // To the left of its marker, as far as there is room since the last.
        let room = x - 9.0 - if labelled.1 == y { labelled.0 } else { left as f64 - 6.0 };
        let label = [words, period.label.clone()]
            .into_iter()
            .find(|it| 6.5 * it.chars().count() as f64 <= room - 6.0);
        parts.extend(
            label.map(|it| text((x - 7.0) as usize, y - 2, r#" text-anchor="end" font-size="11""#, &it)),
        );
        labelled = (x, y);
    }
    let states = Total::by_state(&life.totals).filter(|(_, sum)| sum.milliseconds >= 50);
    let states = states.map(|(state, sum)| {
        (square(colour(Some(state))), format!("{} {}", state.words(), duration(sum.milliseconds)))
    });
    let y = legend(parts, states, left, bottom + 30);
    legend(parts, causes.iter().map(|(cause, count)| (marker(cause), format!("{cause} ×{count}"))), left, y)
}

/// Returns where its axis is.
fn plot(parts: &mut Vec<String>, course: &Course, left: usize, top: usize) -> usize {
    let length = course.milliseconds.max(1);
    let x = |time: i64| left as f64 + PLOT as f64 * time as f64 / length as f64;
    let pitch = (768 / course.slices.len().max(1)).clamp(3, 22);
    let bottom = top + pitch * course.slices.len();
    axis(parts, left, (top, bottom), length, "");
    for (number, row) in course.slices.iter().enumerate() {
        let (y, height) = (top + pitch * number, pitch - pitch.div_ceil(5));
        if number % 14_usize.div_ceil(pitch).next_power_of_two() == 0 {
            parts.push(text(left - 8, y + height / 2 + 5, r#" text-anchor="end""#, &row.name));
        }
        for (((start, end), state), stage) in
            row.spans().zip(STAGE_STATES).zip(STAGES).filter(|(((start, end), _), _)| end > start)
        {
            let words = format!("{}: {stage} {}", row.name, duration(end - start));
            parts.push(bar((x(start), x(end) - x(start)), (y, height), Some(state), &words));
        }
    }
    bottom
}

fn tick(length: i64) -> i64 {
    TICKS_MS.into_iter().find(|step| length / step <= 8).unwrap_or(length / 8)
}

fn axis(parts: &mut Vec<String>, left: usize, (top, bottom): (usize, usize), length: i64, sign: &str) {
    let step = tick(length);
    for time in (0..=length / step).map(|tick| tick * step) {
        let x = left as f64 + PLOT as f64 * time as f64 / length as f64;
        parts.push(format!(r##"<path d="M{x:.1} {top}V{}" stroke="#d8dee4"/>"##, bottom + 4));
        parts.push(text(
            x as usize,
            bottom + 18,
            &format!(r#" text-anchor="middle"{GREY}"#),
            &format!("{sign}{}", short(time)),
        ));
    }
}

/// Each entry is a mark of 12 by 12 and its words. Returns where it ends.
fn legend(
    parts: &mut Vec<String>,
    entries: impl Iterator<Item = (String, String)>,
    left: usize,
    top: usize,
) -> usize {
    let (mut x, mut y) = (left, top);
    for (mark, words) in entries {
        let width = 36 + 15 * words.chars().count() / 2;
        if x > left && x + width > left + PLOT {
            (x, y) = (left, y + 20);
        }
        parts.extend([
            format!(r#"<g transform="translate({x} {y})">{mark}</g>"#),
            text(x + 17, y + 11, "", &words),
        ]);
        x += width;
    }
    if x > left { y + 20 } else { y }
}

fn square(colour: &str) -> String {
    format!(r#"<rect width="12" height="12" fill="{colour}"/>"#)
}

fn bar((x, width): (f64, f64), (y, height): (usize, usize), state: Option<State>, words: &str) -> String {
    let (colour, title, width) = (colour(state), escape(words), width.max(0.1));
    format!(
        r#"<rect x="{x:.1}" y="{y}" width="{width:.1}" height="{height}" fill="{colour}"><title>{title}</title></rect>"#
    )
}

fn short(time: i64) -> String {
    duration(time).replace(".0s", "s")
}

fn text(x: usize, y: usize, attributes: &str, words: &str) -> String {
    format!(r#"<text x="{x}" y="{y}"{attributes}>{}</text>"#, escape(words))
}

/// For an element's content. Control characters have been escaped before.
fn escape(text: &str) -> String {
    text.replace('&', "&amp;")
        .replace('<', "&lt;")
        .replace('>', "&gt;")
        .replace(['\u{fffe}', '\u{ffff}'], "?")
}
