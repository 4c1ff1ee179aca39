//! Barriers as text and pictures. Whatever came from the cluster goes through [`printable`].

pub mod grid;
pub mod history;
pub mod life;
pub mod status;
pub mod svg;
#[cfg(test)]
mod tests;
pub mod timeline;

use std::{
    env,
    io::{self, IsTerminal},
    time::Duration,
};

use barrier_core::{text::printable, time::Brief};
use barrier_kube::api::cause::{Cause, Milestone};
use k8s_openapi::{apimachinery::pkg::apis::meta::v1::MicroTime, jiff::Timestamp};

pub struct Screen {
    /// Columns and lines, on a terminal.
    pub size: Option<(usize, usize)>,
    pub has_colour: bool,
    pub now: MicroTime,
}

/// How a seat looks. The marks tell them apart without colour too.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Look {
    Arrived,
    Starting,
    Scheduling,
    Queued,
    Fault,
}

impl Screen {
    pub fn detect() -> Self {
        let is_terminal = io::stdout().is_terminal() && env::var_os("TERM").is_none_or(|term| term != "dumb");
        let size = rustix::termios::tcgetwinsize(io::stdout())
            .ok()
            .filter(|size| size.ws_col > 0 && size.ws_row > 0);
        Self {
            size: is_terminal.then(|| size.map_or((80, 24), |size| (size.ws_col.into(), size.ws_row.into()))),
            has_colour: is_terminal && env::var_os("NO_COLOR").is_none_or(|value| value.is_empty()),
            now: MicroTime(Timestamp::now()),
        }
    }

    fn paint(&self, look: Look, text: &str) -> String {
        let colour = match look {
            _ if !self.has_colour || text.is_empty() => return text.to_owned(),
            Look::Arrived => 32,
            Look::Starting => 36,
            Look::Scheduling => 33,
            Look::Queued => 90,
            Look::Fault => 31,
        };
        format!("\x1b[{colour}m{text}\x1b[0m")
    }

    fn marks(&self, look: Look, count: usize) -> String {
        let mark = match look {
            Look::Arrived => "■",
            Look::Starting => "+",
            Look::Scheduling => "?",
            Look::Queued => "·",
            Look::Fault => "x",
        };
        self.paint(look, &mark.repeat(count))
    }
}

impl Look {
    fn of(cause: &str) -> Self {
        match Cause::named(cause).filter(|cause| !cause.is_fault()).map(Cause::milestone) {
            Some(Milestone::Queued) => Self::Queued,
            Some(Milestone::Scheduling) => Self::Scheduling,
            Some(Milestone::Pulling | Milestone::Held) => Self::Starting,
            None => Self::Fault,
        }
    }
}

fn name(text: &str) -> String {
    printable(text, 130)
}

fn width_of<'a>(texts: impl IntoIterator<Item = &'a String>) -> usize {
    texts.into_iter().map(|text| text.chars().count()).max().unwrap_or_default()
}

/// A line for each row, with its cells aligned.
fn columns<const N: usize>(rows: &[[String; N]]) -> Vec<String> {
    let widths: [_; N] = std::array::from_fn(|column| width_of(rows.iter().map(|row| &row[column])));
    let line = |row: &[String; N]| {
        let cells = row.iter().zip(widths).filter(|(_, width)| *width > 0);
        Vec::from_iter(cells.map(|(cell, width)| format!("{cell:width$}"))).join("   ").trim_end().to_owned()
    };
    rows.iter().map(line).collect()
}

/// Like `0s`, `1.5s` or `4m12s`.
fn duration(milliseconds: i64) -> String {
    match milliseconds {
        ..50 => "0s".into(),
        50..9950 => format!("{:.1}s", milliseconds as f64 / 1000.0),
        _ => Brief(Duration::from_millis((milliseconds as u64).max(10_000))).to_string(),
    }
}
