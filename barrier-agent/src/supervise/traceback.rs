//! Finds the Python exception that has ended a command. Its peers' errors and a launcher's report come after it.

use std::{
    sync::{Arc, LazyLock, Mutex, PoisonError},
    time::{Duration, Instant},
};

use regex::bytes::Regex;

const HEADING: &str = "Traceback (most recent call last):";
/// torchrun's own, which only say that a worker has failed.
const OF_THE_LAUNCHER: &str = "torch.distributed.elastic.";
/// Exceptions this close together are of one failure. One that came earlier was caught.
const ONE_FAILURE: Duration = Duration::from_secs(5);
/// A launcher may take this long to stop its other workers.
pub const LONGEST_END: Duration = Duration::from_secs(60);
const LINE_BYTES: usize = 400;
/// Bounds the reading of a traceback whose end never comes.
const MOST_LINES: usize = 2000;

/// Most output has no traceback, and is searched once.
static FINDER: LazyLock<Option<Regex>> = LazyLock::new(|| Regex::new(&regex::escape(HEADING)).ok());

/// What a command's streams have found, and when.
#[derive(Clone, Default)]
pub struct Exception(Arc<Mutex<Option<(String, Instant)>>>);

/// Reads one stream.
pub struct Reader {
    found: Exception,
    /// The start of a line that has not ended yet.
    line: Vec<u8>,
    open: Option<Traceback>,
}

struct Traceback {
    /// What its lines start with, such as `[rank3]: `.
    prefix: String,
    /// The latest frame's place and code.
    frame: Vec<String>,
    lines: usize,
}

impl Exception {
    pub fn reader(&self) -> Reader {
        Reader { found: self.clone(), line: Vec::new(), open: None }
    }

    /// Its last frame, and then its own line.
    pub fn recent(&self, now: Instant) -> Option<String> {
        let found = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        found.as_ref().filter(|(_, at)| now < *at + LONGEST_END).map(|(text, _)| text.clone())
    }

    fn note(&self, text: String, now: Instant) {
        let mut found = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if found.as_ref().is_none_or(|(_, at)| now >= *at + ONE_FAILURE) {
            *found = Some((text, now));
        }
    }
}

impl Reader {
    pub fn read(&mut self, mut output: &[u8], now: Instant) {
        while !output.is_empty() {
            if self.open.is_none() && self.line.is_empty() {
                let heading = FINDER
                    .as_ref()
                    .and_then(|finder| finder.find(output))
                    .map_or(output.len(), |it| it.start());
                output = &output[output[..heading].iter().rposition(is_break).map_or(0, |end| end + 1)..];
            }
            let end = output.iter().position(is_break);
            let part = &output[..end.unwrap_or(output.len())];
            self.line.extend(&part[..part.len().min(LINE_BYTES - self.line.len())]);
            let Some(end) = end else { return };
            let line = String::from_utf8_lossy(&self.line).into_owned();
            self.line.clear();
            self.take_line(&line, now);
            output = &output[end + 1..];
        }
    }

    fn take_line(&mut self, line: &str, now: Instant) {
        self.open.take_if(|open| open.lines >= MOST_LINES);
        let Some(open) = &mut self.open else {
            let prefix =
                line.strip_suffix(HEADING).map(|before| before.find("[rank").map_or("", |at| &before[at..]));
            self.open = prefix.map(|prefix| Traceback { prefix: prefix.into(), frame: Vec::new(), lines: 0 });
            return;
        };
        open.lines += 1;
        // Other ranks write to the same stream, and a launcher may put more before each line.
        let Some((_, own)) = line.split_once(&open.prefix).filter(|(_, own)| !own.is_empty()) else { return };
        if own.starts_with("  File ") {
            open.frame = vec![own.into()];
        } else if own.starts_with(' ') {
            open.frame.extend((open.frame.len() == 1).then(|| own.into()));
        } else if !open.frame.is_empty() && is_exception(own) {
            if !own.starts_with(OF_THE_LAUNCHER) {
                self.found.note(format!("{}\n{}{own}", open.frame.join("\n"), open.prefix), now);
            }
            self.open = None;
        }
    }
}

/// A class's name, alone or before a colon.
fn is_exception(line: &str) -> bool {
    let name = line.split(':').next().unwrap_or_default();
    name.chars().all(|it| it.is_alphanumeric() || "._<>".contains(it))
}

fn is_break(byte: &u8) -> bool {
    matches!(byte, b'\n' | b'\r')
}

#[cfg(test)]
mod tests {
    use super::*;

    fn traceback(prefix: &str, exception: &str) -> String {
        let lines = [
            HEADING,
            "  File \"a.py\", line 1, in main",
            "    run()",
            "  File \"b.py\", line 2, in run",
            "    load()",
            "    ~~~~^^",
            exception,
        ];
        lines.map(|line| format!("{prefix}{line}\n")).concat()
    }

    #[test]
    fn the_first_exception_of_the_last_failure_is_found_wherever_the_reads_divide_it() {
        let (first, peer) = (
            traceback("[rank1]: ", "ValueError: bad shard"),
            traceback("[rank0]: ", "RuntimeError: closed by peer"),
        );
        let mixed: String =
            first.split_inclusive('\n').zip(peer.split_inclusive('\n')).flat_map(|(a, b)| [a, b]).collect();
        let launcher = traceback("", "torch.distributed.elastic.multiprocessing.errors.ChildFailedError: ");
        let outputs = [
            (0, traceback("", "OSError: caught")),
            (9, format!("step 1\r 50%|{mixed}")),
            (11, peer),
            (40, launcher),
        ];
        for size in [1, 7, 100, 9999] {
            let (found, start) = (Exception::default(), Instant::now());
            let (mut reader, at) = (found.reader(), |second| start + Duration::from_secs(second));
            for (second, output) in &outputs {
                output.as_bytes().chunks(size).for_each(|read| reader.read(read, at(*second)));
            }
            let expected = "  File \"b.py\", line 2, in run\n    load()\n[rank1]: ValueError: bad shard";
            assert_eq!(
                [41, 70].map(|second| found.recent(at(second))),
                [Some(expected.into()), None],
                "by {size}"
            );
        }
    }
}
