//! What a command is told at release.

use std::{ffi::OsString, net::Ipv6Addr};

use barrier_client::{Release, variables};
use barrier_core::Framework;

use crate::cli::Seat;

const TORCH_PORT: &str = "29500";
const JAX_PORT: u16 = 8476;

/// With no release, as after most bypasses, there are none.
pub fn to_lines(release: Option<&Release>) -> String {
    release.into_iter().flat_map(variables::of).map(|(name, value)| format!("{name}={value}\n")).collect()
}

/// With no release, as after most bypasses, there are only those that lead to the coordinator.
pub fn for_command(
    seat: &Seat,
    release: Option<&Release>,
    framework: Option<Framework>,
) -> Vec<(&'static str, OsString)> {
    let ours = release.into_iter().flat_map(variables::of).map(|(name, value)| (name, value.into()));
    let theirs =
        framework.zip(release).map(|(it, release)| for_framework(it, release, |name| std::env::var_os(name)));
    seat.coordinator_env.iter().cloned().chain(ours).chain(theirs.into_iter().flatten()).collect()
}

/// Those that `user` has not set.
fn for_framework(
    framework: Framework,
    release: &Release,
    user: impl Fn(&str) -> Option<OsString>,
) -> Vec<(&'static str, OsString)> {
    let first = variables::rank0_address(release);
    let pairs: Vec<(_, OsString)> = match framework {
        Framework::Torch => {
            // torchrun reads the PET_ ones, and plain torch the others. Both follow the user's choice.
            let chosen = |name, default: &str| user(name).unwrap_or(default.into());
            let (address, port) = (chosen("MASTER_ADDR", first), chosen("MASTER_PORT", TORCH_PORT));
            let (rank, size) = (release.rank.to_string(), release.size.to_string());
            vec![
                ("PET_NNODES", size.clone().into()),
                ("PET_NODE_RANK", rank.clone().into()),
                ("PET_MASTER_ADDR", address.clone()),
                ("PET_MASTER_PORT", port.clone()),
                ("WORLD_SIZE", size.into()),
                ("RANK", rank.into()),
                ("MASTER_ADDR", address),
                ("MASTER_PORT", port),
            ]
        }
        Framework::Jax => {
            let host =
                if first.parse::<Ipv6Addr>().is_ok() { format!("[{first}]") } else { first.to_owned() };
            vec![
                ("JAX_COORDINATOR_ADDRESS", format!("{host}:{JAX_PORT}").into()),
                ("MEGASCALE_COORDINATOR_ADDRESS", host.into()),
                ("MEGASCALE_NUM_SLICES", release.slices.to_string().into()),
                ("MEGASCALE_SLICE_ID", release.slice.to_string().into()),
            ]
        }
    };
    pairs.into_iter().filter(|(name, _)| user(name).is_none()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn exported(framework: Framework, name: &str) -> Option<OsString> {
        let release =
            Release { leader_addr: "10.0.0.9".into(), rank0_addr: "fd00::1".into(), ..Release::default() };
        let pairs = for_framework(framework, &release, |name| (name == "MASTER_PORT").then(|| "1234".into()));
        pairs.into_iter().find(|(key, _)| *key == name).map(|(_, value)| value)
    }

    #[test]
    fn the_users_variable_wins_and_torchrun_follows_it() {
        assert_eq!(exported(Framework::Torch, "MASTER_PORT"), None);
        assert_eq!(exported(Framework::Torch, "PET_MASTER_PORT").unwrap(), "1234");
    }

    #[test]
    fn frameworks_are_sent_to_rank_0_whoever_leads() {
        assert_eq!(exported(Framework::Torch, "MASTER_ADDR").unwrap(), "fd00::1");
        assert_eq!(exported(Framework::Jax, "JAX_COORDINATOR_ADDRESS").unwrap(), "[fd00::1]:8476");
    }
}
