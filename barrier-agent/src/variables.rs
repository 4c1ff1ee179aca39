//! What a member learns at release.

use barrier_client::Release;

/// Empty when the pod was let go without a coordinator.
#[derive(Default)]
pub struct Variables(Vec<(String, String)>);

impl Variables {
    pub fn new(release: &Release) -> Self {
        let pairs = [
            ("BARRIER_RANK", release.rank.to_string()),
            ("BARRIER_SIZE", release.size.to_string()),
            ("BARRIER_SLICE", release.slice.to_string()),
            ("BARRIER_SLICES", release.slices.to_string()),
            ("BARRIER_RANK_IN_SLICE", release.rank_in_slice.to_string()),
            ("BARRIER_ROUND", release.round.to_string()),
            ("BARRIER_LEADER_ADDR", release.leader_addr.clone()),
        ];
        // A shell may source these, and the address is a peer's text.
        let is_inert = |text: &str| text.chars().all(|c| c.is_ascii_alphanumeric() || ".:-_[]".contains(c));
        Self(
            pairs
                .into_iter()
                .filter(|(_, value)| is_inert(value))
                .map(|(name, value)| (name.to_owned(), value))
                .collect(),
        )
    }

    pub fn into_pairs(self) -> Vec<(String, String)> {
        self.0
    }

    pub fn to_lines(&self) -> String {
        self.0.iter().map(|(name, value)| format!("{name}={value}\n")).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_that_a_shell_would_run_is_left_out() {
        let lines = |leader_addr: &str| {
            Variables::new(&Release { leader_addr: leader_addr.into(), ..Release::default() }).to_lines()
        };
        assert!(lines("fd00::1").ends_with("BARRIER_LEADER_ADDR=fd00::1\n"));
        assert!(lines("$(reboot)").ends_with("BARRIER_ROUND=0\n"));
    }
}
