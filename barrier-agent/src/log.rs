//! Plain lines on standard error.

use std::{
    fmt::Arguments,
    io::{self, Write},
    time::{Duration, Instant},
};

use barrier_client::{Event, Release};
use barrier_core::{pod_files::RELEASE_LINE, text::printable, time::Brief};

/// A fault that passes sooner is not worth a line.
const QUIET_FAULT: Duration = Duration::from_secs(1);
const REMINDER: Duration = Duration::from_secs(60);
const DETAIL_LINES: usize = 8;

/// One write, so that lines of several agents do not mix. A closed stderr is no reason to stop.
pub fn line(text: Arguments) {
    let _ = io::stderr().write_all(format!("{text}\n").as_bytes());
}

/// Tells of a wait when something changes, and once a minute.
pub struct WaitLog {
    started: Instant,
    said: String,
    said_at: Instant,
    faulty_since: Option<Instant>,
}

impl WaitLog {
    pub fn new() -> Self {
        Self { started: Instant::now(), said: String::new(), said_at: Instant::now(), faulty_since: None }
    }

    pub fn record(&mut self, event: Event) {
        let news = match event {
            Event::Progress(progress) => {
                self.faulty_since = None;
                let details = progress
                    .detail
                    .lines()
                    .take(DETAIL_LINES)
                    .map(|line| format!("\n  {}", printable(line, 400)));
                format!(
                    "{} of {} arrived{}",
                    progress.arrived,
                    progress.expected,
                    details.collect::<String>()
                )
            }
            Event::Retrying(error)
                if self.faulty_since.get_or_insert_with(Instant::now).elapsed() >= QUIET_FAULT =>
            {
                format!("{error}; retrying")
            }
            _ => return,
        };
        self.note(news);
    }

    pub fn note(&mut self, news: String) {
        if news != self.said {
            self.said = news;
            self.say();
        }
    }

    pub fn remind(&mut self) {
        if !self.said.is_empty() && self.said_at.elapsed() >= REMINDER {
            self.say();
        }
    }

    pub fn released(&self, Release { rank, size, round, .. }: &Release) {
        line(format_args!("{RELEASE_LINE}{}: rank {rank} of {size}, round {round}", self.waited()));
    }

    fn waited(&self) -> Brief {
        Brief(self.started.elapsed().max(Duration::from_millis(1)))
    }

    fn say(&mut self) {
        line(format_args!("waiting {}: {}", self.waited(), self.said));
        self.said_at = Instant::now();
    }
}
