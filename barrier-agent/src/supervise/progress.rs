//! When a command last showed progress: by its output, or by touching a file.

use std::{
    fs, io,
    os::unix::fs::PermissionsExt,
    path::PathBuf,
    str::FromStr,
    sync::{Arc, Mutex, PoisonError},
    time::{Duration, SystemTime},
};

use barrier_core::restart::{NO_OUTPUT, PATTERN_BYTES};
use regex::bytes::{Regex, RegexBuilder};
use tokio::time::Instant;

/// A longer line is matched by its start.
const LINE_BYTES: usize = 4096;
/// Once a line has matched, those that follow within this time are not looked at.
const MATCH_LASTS: Duration = Duration::from_millis(50);

/// `None` if no line matches.
#[derive(Clone)]
pub struct Pattern(Option<Regex>);

impl FromStr for Pattern {
    type Err = regex::Error;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let mut builder = RegexBuilder::new(text);
        builder.unicode(false).size_limit(PATTERN_BYTES).dfa_size_limit(PATTERN_BYTES);
        (text != NO_OUTPUT).then(|| builder.build()).transpose().map(Self)
    }
}

pub struct Progress {
    last: Arc<Mutex<Instant>>,
    pattern: Option<Pattern>,
    started: Instant,
    file: PathBuf,
    touched: Option<SystemTime>,
}

/// Reads one stream of output.
pub struct Scanner {
    last: Arc<Mutex<Instant>>,
    started: Instant,
    pattern: Option<Pattern>,
    /// The start of a line that has not ended yet.
    line: Vec<u8>,
}

impl Progress {
    pub fn new(pattern: Option<Pattern>, file: PathBuf) -> io::Result<Self> {
        let _ = fs::remove_file(&file);
        let created = fs::File::create_new(&file)?;
        // A command may drop its privileges.
        created.set_permissions(fs::Permissions::from_mode(0o622))?;
        let touched = created.metadata()?.modified().ok();
        let started = Instant::now();
        Ok(Self { last: Arc::new(Mutex::new(started)), started, pattern, file, touched })
    }

    pub fn scanner(&self) -> Scanner {
        Scanner {
            last: self.last.clone(),
            started: self.started,
            pattern: self.pattern.clone(),
            line: Vec::new(),
        }
    }

    pub fn known(&self) -> Option<Instant> {
        Some(*self.last.lock().unwrap_or_else(PoisonError::into_inner)).filter(|&last| last > self.started)
    }

    pub fn last(&mut self) -> Instant {
        let touched = self.file.metadata().and_then(|file| file.modified()).ok();
        let mut last = self.last.lock().unwrap_or_else(PoisonError::into_inner);
        // Only that it has changed counts, as the wall clock may step.
        if std::mem::replace(&mut self.touched, touched) != touched {
            *last = Instant::now();
        }
        *last
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.file);
    }
}

impl Scanner {
    pub fn scan(&mut self, output: &[u8]) {
        let last = || self.last.lock().unwrap_or_else(PoisonError::into_inner);
        let is_progress = match &self.pattern {
            None => true,
            Some(Pattern(None)) => false,
            Some(Pattern(Some(regex))) => {
                let at = *last();
                let is_wanted = at == self.started || at.elapsed() >= MATCH_LASTS;
                has_match(is_wanted.then_some(regex), &mut self.line, output)
            }
        };
        if is_progress {
            *last() = Instant::now();
        }
    }
}

/// Keeps the last line of `output` in `open`, if that has not ended. A progress bar's lines end in a carriage return.
fn has_match(regex: Option<&Regex>, open: &mut Vec<u8>, output: &[u8]) -> bool {
    let is_break = |byte: &u8| matches!(byte, b'\n' | b'\r');
    let extend =
        |line: &mut Vec<u8>, more: &[u8]| line.extend(&more[..more.len().min(LINE_BYTES - line.len())]);
    let Some(end) = output.iter().rposition(is_break) else {
        extend(open, output);
        return false;
    };
    let mut lines = output[..end].split(is_break);
    extend(open, lines.next().unwrap_or_default());
    let found = regex.is_some_and(|regex| regex.is_match(open) || lines.any(|line| regex.is_match(line)));
    open.clear();
    extend(open, &output[end + 1..]);
    found
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_line_matches_wherever_the_reads_divide_it() {
        let regex = r"^step \d+$".parse::<Pattern>().unwrap().0.unwrap();
        for (output, expected) in
            [("x\nstep 12\r\ny\n", true), ("\rstep 1\r", true), ("no step 1\nstep 2 \n", false)]
        {
            for size in 1..output.len() {
                let mut open = Vec::new();
                let mut reads = output.as_bytes().chunks(size);
                assert_eq!(
                    reads.any(|read| has_match(Some(&regex), &mut open, read)),
                    expected,
                    "{output:?} by {size}"
                );
            }
        }
    }

    #[test]
    fn a_line_with_no_end_takes_bounded_memory() {
        let mut open = Vec::new();
        (0..10).for_each(|_| _ = has_match(None, &mut open, &[b'x'; 3000]));
        assert_eq!(open.len(), LINE_BYTES);
    }
}
