//! The timeline as a picture.

use super::{
    duration,
    timeline::{Course, STAGES},
    width_of,
};

/// Told apart under the common kinds of colour blindness.
const COLOURS: [&str; 4] = ["#b8bec6", "#e69f00", "#56b4e9", "#007a5a"];
const MARGIN: usize = 16;
const PLOT: usize = 640;
const TICKS_MS: [i64; 14] = [
    100, 500, 1000, 2000, 5000, 10_000, 30_000, 60_000, 120_000, 300_000, 600_000, 1_800_000, 3_600_000,
    14_400_000,
];

pub fn draw(courses: &[Course]) -> String {
    let names = courses.iter().flat_map(|course| &course.slices).map(|row| &row.name);
    let left = MARGIN + 8 * width_of(names) + 8;
    let (mut parts, mut y) = (Vec::new(), MARGIN);
    for course in courses {
        parts.push(text(MARGIN, y + 14, r#" font-size="15" font-weight="bold""#, &course.title()));
        parts.push(text(MARGIN, y + 33, r##" fill="#57606a""##, &course.totals()));
        y = plot(&mut parts, course, left, y + 46) + 34;
    }
    for (number, (stage, colour)) in STAGES.iter().zip(COLOURS).enumerate() {
        let x = left + 110 * number;
        parts.push(format!(r#"<rect x="{x}" y="{y}" width="12" height="12" fill="{colour}"/>"#));
        parts.push(text(x + 17, y + 11, "", stage));
    }
    let (width, height) = (left + PLOT + 2 * MARGIN, y + 12 + MARGIN);
    format!(
        r##"<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" viewBox="0 0 {width} {height}" font-family="sans-serif" font-size="13" fill="#1f2328">
<rect width="{width}" height="{height}" fill="#fff"/>
{}
</svg>
"##,
        parts.join("\n")
    )
}

/// Returns where its axis is.
fn plot(parts: &mut Vec<String>, course: &Course, left: usize, top: usize) -> usize {
    let length = course.milliseconds.max(1);
    let x = |time: i64| left as f64 + PLOT as f64 * time as f64 / length as f64;
    let pitch = (768 / course.slices.len().max(1)).clamp(3, 22);
    let bottom = top + pitch * course.slices.len();
    let step = TICKS_MS.into_iter().find(|step| length / step <= 8).unwrap_or(length / 8);
    for time in (0..=length / step).map(|tick| tick * step) {
        parts.push(format!(r##"<path d="M{:.1} {top}V{}" stroke="#d8dee4"/>"##, x(time), bottom + 4));
        parts.push(text(
            x(time) as usize,
            bottom + 18,
            r##" text-anchor="middle" fill="#57606a""##,
            &duration(time).replace(".0s", "s"),
        ));
    }
    for (number, row) in course.slices.iter().enumerate() {
        let (y, height) = (top + pitch * number, pitch - pitch.div_ceil(5));
        if number % 14_usize.div_ceil(pitch).next_power_of_two() == 0 {
            parts.push(text(left - 8, y + height / 2 + 5, r#" text-anchor="end""#, &row.name));
        }
        for (((start, end), colour), stage) in
            row.spans().zip(COLOURS).zip(STAGES).filter(|(((start, end), _), _)| end > start)
        {
            let title = escape(&format!("{}: {stage} {}", row.name, duration(end - start)));
            let (from, width) = (x(start), x(end) - x(start));
            parts.push(format!(r#"<rect x="{from:.1}" y="{y}" width="{width:.1}" height="{height}" fill="{colour}"><title>{title}</title></rect>"#));
        }
    }
    bottom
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
