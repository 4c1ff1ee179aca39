//! The settings of a supervised command, which the agent, the webhook and the coordinator read alike.

use std::{fmt, str::FromStr, time::Duration};

use crate::{
    text::quoted,
    time::{Brief, parse_duration},
};

/// From SIGTERM to SIGKILL, unless it is set. It is the default of Kubernetes and of Slurm.
pub const TERMINATION_GRACE: Duration = Duration::from_secs(30);
/// A progress pattern may compile to this many bytes, as the agent must stay small.
pub const PATTERN_BYTES: usize = 128 * 1024;
/// The progress pattern under which no output counts.
pub const NO_OUTPUT: &str = "none";
/// How much of a failed command's standard error is kept, in bytes.
pub const STDERR_BYTES: usize = 1000;

/// So many restarts within so long. The record holds the time of each.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RestartLimit {
    pub count: u32,
    pub within: Duration,
}

impl RestartLimit {
    pub const MOST: u32 = 1000;
    const SHORTEST: Duration = Duration::from_secs(60);

    pub fn new(count: u32, within: Duration) -> Option<Self> {
        (count <= Self::MOST && within >= Self::SHORTEST).then_some(Self { count, within })
    }
}

impl Default for RestartLimit {
    fn default() -> Self {
        Self { count: 5, within: Duration::from_secs(3600) }
    }
}

impl FromStr for RestartLimit {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let wrong = || {
            format!(
                "{} is not a limit: write it like 5/1h, with at most {} restarts in a minute or longer",
                quoted(text),
                Self::MOST
            )
        };
        let (count, within) = text.split_once('/').ok_or_else(wrong)?;
        let count = count.trim().parse().map_err(|_| wrong())?;
        Self::new(count, parse_duration(within).map_err(|_| wrong())?).ok_or_else(wrong)
    }
}

impl fmt::Display for RestartLimit {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{}/{}", self.count, Brief(self.within))
    }
}

/// For the named barriers of a round that has been stopped.
pub fn round_is_over(round: u64) -> String {
    format!("round {round} is over: the gang is being restarted in place")
}

/// Like `exited with code 3` or `exited with code 139 (SIGSEGV)`.
pub fn describe_exit(code: i32) -> String {
    let signal = match code.checked_sub(128) {
        Some(4) => "SIGILL",
        Some(6) => "SIGABRT",
        Some(7) => "SIGBUS",
        Some(8) => "SIGFPE",
        Some(9) => "SIGKILL",
        Some(11) => "SIGSEGV",
        Some(15) => "SIGTERM",
        _ => return format!("exited with code {code}"),
    };
    format!("exited with code {code} ({signal})")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_limit_is_read_as_people_type_it_or_refused_with_an_example() {
        for (text, shown) in [("5/1h", "5/1h"), (" 10 / 90 M ", "10/1h30m"), ("0/1m", "0/1m")] {
            assert_eq!(text.parse::<RestartLimit>().unwrap().to_string(), shown);
        }
        for text in ["5", "5/h", "-1/1h", "1001/1h", "5/59s", "none", ""] {
            assert!(text.parse::<RestartLimit>().unwrap_err().contains("like 5/1h"), "{text}");
        }
    }
}
