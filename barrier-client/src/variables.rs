//! A [`Release`] as the `BARRIER_*` variables.

use std::{collections::BTreeMap, str::FromStr};

use barrier_core::text::quoted;

use crate::{Error, Release};

/// Environment variables by name.
pub type Variables = BTreeMap<String, String>;

/// What the agent exports, in its order. Values are safe for a shell to source.
pub fn of(release: &Release) -> Vec<(&'static str, String)> {
    let always = [
        ("BARRIER_RANK", release.rank.to_string()),
        ("BARRIER_SIZE", release.size.to_string()),
        ("BARRIER_SLICE", release.slice.to_string()),
        ("BARRIER_SLICES", release.slices.to_string()),
        ("BARRIER_RANK_IN_SLICE", release.rank_in_slice.to_string()),
        ("BARRIER_ROUND", release.round.to_string()),
        ("BARRIER_LEADER_ADDR", release.leader_addr.clone()),
    ];
    let if_set =
        [("BARRIER_RANK0_ADDR", release.rank0_addr.clone()), ("BARRIER_ROUND_ID", release.round_id.clone())];
    let is_inert = |text: &str| text.chars().all(|c| c.is_ascii_alphanumeric() || ".:-_[]".contains(c));
    let all = always.into_iter().chain(if_set.into_iter().filter(|(_, value)| !value.is_empty()));
    all.filter(|(_, value)| is_inert(value)).collect()
}

/// Where rank 0 runs, which is not the leader if `spec.coordinator` names another pod.
pub fn rank0_address(release: &Release) -> &str {
    if release.rank0_addr.is_empty() { &release.leader_addr } else { &release.rank0_addr }
}

/// Reads `KEY=value` lines. `None` if they tell of no release.
pub fn from_lines(lines: &str) -> Result<Option<Release>, Error> {
    let pairs = lines.lines().filter_map(|line| line.split_once('='));
    release(&pairs.map(|(name, value)| (name.into(), value.into())).collect())
}

/// `None` if they tell of no release.
pub(crate) fn release(variables: &Variables) -> Result<Option<Release>, Error> {
    let (Some(round), Some(rank), Some(size)) = (
        number(variables, "BARRIER_ROUND")?,
        number(variables, "BARRIER_RANK")?,
        number(variables, "BARRIER_SIZE")?,
    ) else {
        return Ok(None);
    };
    let text = |name| text(variables, name).unwrap_or_default().to_owned();
    Ok(Some(Release {
        round,
        rank,
        size,
        slice: number(variables, "BARRIER_SLICE")?.unwrap_or(0),
        slices: number(variables, "BARRIER_SLICES")?.unwrap_or(1),
        rank_in_slice: number(variables, "BARRIER_RANK_IN_SLICE")?.unwrap_or(rank),
        leader_addr: text("BARRIER_LEADER_ADDR"),
        rank0_addr: text("BARRIER_RANK0_ADDR"),
        round_id: text("BARRIER_ROUND_ID"),
    }))
}

/// An empty one counts as unset.
pub(crate) fn text<'a>(variables: &'a Variables, name: &str) -> Option<&'a str> {
    variables.get(name).map(String::as_str).filter(|value| !value.is_empty())
}

pub(crate) fn number<T: FromStr>(variables: &Variables, name: &str) -> Result<Option<T>, Error> {
    let parse = |value: &str| {
        value
            .trim()
            .parse()
            .map_err(|_| Error::invalid(format!("{name} is {}: it must be a whole number", quoted(value))))
    };
    text(variables, name).map(parse).transpose()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn round_trip(sent: &Release) -> Release {
        let variables = of(sent).into_iter().map(|(name, value)| (name.to_owned(), value)).collect();
        release(&variables).unwrap().unwrap()
    }

    #[test]
    fn an_address_that_a_shell_would_run_is_left_out() {
        let sent = Release {
            round: 2,
            rank: 3,
            size: 4,
            leader_addr: "fd00::1".into(),
            round_id: "a1".into(),
            ..Release::default()
        };
        assert_eq!(round_trip(&sent), sent);
        assert_eq!(round_trip(&Release { leader_addr: "$(reboot)".into(), ..sent }).leader_addr, "");
    }
}
