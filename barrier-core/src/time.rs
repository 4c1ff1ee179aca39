//! Time as an argument, and durations as people write them.

use std::{fmt, ops::Add, time::Duration};

use crate::text::quoted;

/// A moment, counted from the Unix epoch on a clock that never steps back.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Time(pub Duration);

impl Time {
    pub fn from_secs(seconds: u64) -> Self {
        Self(Duration::from_secs(seconds))
    }

    pub fn since(self, earlier: Self) -> Duration {
        self.0.saturating_sub(earlier.0)
    }
}

impl Add<Duration> for Time {
    type Output = Self;

    fn add(self, duration: Duration) -> Self {
        Self(self.0.saturating_add(duration))
    }
}

/// `first`, doubled `times` times, but no more than `most_times`.
pub fn doubled(first: Duration, times: u32, most_times: u32) -> Duration {
    first.saturating_mul(2_u32.saturating_pow(times.min(most_times)))
}

/// Longer than any wait, and short enough for every clock to add.
pub const LONGEST_WAIT: Duration = Duration::from_secs(365 * 24 * 3600);

/// A duration as the gRPC API has it, where 0 means none.
pub fn from_wire(milliseconds: u64) -> Option<Duration> {
    (milliseconds > 0).then(|| Duration::from_millis(milliseconds).min(LONGEST_WAIT))
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum DurationError {
    #[error("{0} has no unit: write {0}s for seconds or {0}m for minutes")]
    NoUnit(String),
    #[error("{} is not a duration: write it like 90s, 10m or 1h30m", quoted(.0))]
    Malformed(String),
    #[error("{} is out of range: it must be above zero and at most 365d", quoted(.0))]
    OutOfRange(String),
}

/// Reads `90s`, `1h30m` or `1h 30m`, in either case.
pub fn parse_duration(text: &str) -> Result<Duration, DurationError> {
    let text = text.trim();
    let is_number = text.parse::<f64>().is_ok_and(|number| number.is_finite() && number > 0.0);
    if is_number {
        return Err(DurationError::NoUnit(text.to_owned()));
    }
    // Lower case first: to humantime, `5M` is five months.
    match humantime::parse_duration(&text.to_lowercase()) {
        Ok(duration) if duration >= Duration::from_millis(1) && duration <= LONGEST_WAIT => Ok(duration),
        Ok(_) => Err(DurationError::OutOfRange(text.to_owned())),
        Err(_) => Err(DurationError::Malformed(text.to_owned())),
    }
}

/// Shows a duration as `500ms`, `42s`, `4m12s` or `1h30m`.
pub struct Brief(pub Duration);

impl fmt::Display for Brief {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let total = self.0.as_secs();
        if total == 0 {
            return write!(out, "{}ms", self.0.as_millis());
        }
        [(total / 3600, 'h'), (total / 60 % 60, 'm'), (total % 60, 's')]
            .into_iter()
            .filter(|&(count, _)| count > 0)
            .try_for_each(|(count, unit)| write!(out, "{count}{unit}"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn durations_are_read_as_people_type_them() {
        for (text, seconds) in
            [("90s", 90), (" 90s", 90), ("1h30m", 5400), ("1h 30m", 5400), ("5M", 300), ("1.5h", 5400)]
        {
            assert_eq!(parse_duration(text), Ok(Duration::from_secs(seconds)), "{text}");
        }
    }

    #[test]
    fn a_bad_duration_names_the_fix() {
        let error = |text| parse_duration(text).unwrap_err().to_string();
        assert_eq!(error("90"), "90 has no unit: write 90s for seconds or 90m for minutes");
        assert_eq!(error("soon"), "\"soon\" is not a duration: write it like 90s, 10m or 1h30m");
        assert!(error("0s").contains("above zero"));
        assert!(error("9999y").contains("at most 365d"));
    }

    #[test]
    fn durations_are_shown_briefly() {
        let shown = [500, 42_900, 252_000, 5_400_000].map(|ms| Brief(Duration::from_millis(ms)).to_string());
        assert_eq!(shown, ["500ms", "42s", "4m12s", "1h30m"]);
    }
}
