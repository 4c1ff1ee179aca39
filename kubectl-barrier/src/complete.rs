//! Completions, in the form that kubectl asks a plug-in for: a line for each, then a directive.

use std::time::Duration;

use barrier_kube::api::barrier::Barrier;
use clap::FromArgMatches;
use kube::{Api, ResourceExt, api::ListParams};

use crate::cluster::{self, Connection};

const LONGEST_WAIT: Duration = Duration::from_secs(3);
const FILES: &str = ":0\n";
const NO_FILES: &str = ":4\n";

/// The last of `words` is the one being typed.
pub async fn run(cli: clap::Command, words: &[String]) -> String {
    let (typed, earlier) = words.split_last().map_or(("", words), |(typed, earlier)| (typed, earlier));
    let mut root = cli.clone();
    root.build();
    let verb = earlier.iter().find_map(|word| root.find_subcommand(word));
    let flags = verb.unwrap_or(&root).get_arguments().filter(|flag| !flag.is_positional());
    let spellings = |flag: &clap::Arg| {
        [flag.get_long().map(|long| format!("--{long}")), flag.get_short().map(|short| format!("-{short}"))]
    };
    let flags: Vec<_> = flags.collect();
    let awaiting_value = flags.iter().find(|flag| {
        flag.get_action().takes_values()
            && earlier.last().is_some_and(|last| spellings(flag).contains(&Some(last.clone())))
    });

    let candidates: Vec<String> = match (awaiting_value, verb) {
        (Some(flag), _) if flag.get_value_names().is_some_and(|names| names == ["FILE"]) => {
            return FILES.into();
        }
        (Some(flag), _) => {
            flag.get_possible_values().iter().map(|value| value.get_name().to_owned()).collect()
        }
        _ if typed.starts_with('-') => {
            flags.iter().filter_map(|flag| spellings(flag).into_iter().next()?).collect()
        }
        (_, None) => root
            .get_subcommands()
            .filter(|verb| !verb.is_hide_set())
            .map(|verb| verb.get_name().to_owned())
            .collect(),
        (_, Some(verb)) if verb.get_positionals().next().is_none() => Vec::new(),
        _ => tokio::time::timeout(LONGEST_WAIT, names(cli, earlier)).await.ok().flatten().unwrap_or_default(),
    };
    candidates
        .iter()
        .filter(|candidate| candidate.starts_with(typed))
        .map(|candidate| format!("{candidate}\n"))
        .collect::<String>()
        + NO_FILES
}

async fn names(cli: clap::Command, words: &[String]) -> Option<Vec<String>> {
    let line = std::iter::once("kubectl-barrier").chain(words.iter().map(String::as_str));
    let matches = cli.ignore_errors(true).try_get_matches_from(line).ok()?;
    let client = Connection::from_arg_matches(&matches).ok()?.client().await.ok()?;
    let barriers = cluster::list(
        &Api::<kube::core::PartialObjectMeta<Barrier>>::default_namespaced(client),
        ListParams::default(),
    )
    .await
    .ok()?;
    Some(barriers.iter().map(|barrier| barrier.name_any()).collect())
}
