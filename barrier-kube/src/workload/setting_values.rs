//! Reads the settings' values as people type them. Each error names the fix.

use std::collections::BTreeSet;

use barrier_core::{
    restart::PATTERN_BYTES,
    text::{printable, quoted},
};

const MAX_DOMAINS: usize = 4096;
const MAX_COMMAND_BYTES: usize = 16 * 1024;
const MAX_PATTERN_BYTES: usize = 1024;

pub fn parse_domains(list: &str) -> Result<Vec<String>, String> {
    let values = list.split([',', '\n']).filter(|value| !value.trim().is_empty());
    let values: Vec<_> = values
        .map(|value| label_text(value, "", "a label's value: write a list like pool-a,pool-b"))
        .collect::<Result<_, _>>()?;
    if !(1..=MAX_DOMAINS).contains(&values.len()) {
        return Err(format!("list 1 to {MAX_DOMAINS} values like pool-a,pool-b, or write any"));
    }
    Ok(values)
}

pub fn parse_exit_codes(list: &str) -> Result<Vec<i32>, String> {
    let words = list.split([',', ' ', '\t', '\r', '\n']).filter(|word| !word.is_empty());
    let codes: Option<BTreeSet<_>> =
        words.map(|word| word.parse::<u8>().ok().filter(|&code| code > 0)).collect();
    match codes.filter(|codes| !codes.is_empty()) {
        Some(codes) => Ok(codes.into_iter().map(i32::from).collect()),
        None => Err(format!(
            "{} is not a list of exit codes from 1 to 255: write it like 42,43, or none",
            quoted(list)
        )),
    }
}

pub fn parse_command(text: &str) -> Result<String, String> {
    let line = text.trim().replace("\r\n", "\n");
    if serde_json::from_str::<Vec<String>>(&line).is_ok() {
        return Err("it is a list: write one command line, like nvidia-smi -L".into());
    }
    if line.is_empty() || line.len() > MAX_COMMAND_BYTES || line.contains('\0') {
        return Err(format!("write a command line of 1 to {MAX_COMMAND_BYTES} bytes of text, or none"));
    }
    Ok(line)
}

/// A YAML block ends in a line break, which no line of output has.
pub fn parse_pattern(text: &str) -> Result<String, String> {
    let pattern = text.trim_end_matches(['\r', '\n']);
    if pattern.len() > MAX_PATTERN_BYTES || pattern.contains(['\0', '\r', '\n']) {
        return Err(format!("write one line of at most {MAX_PATTERN_BYTES} bytes, like ^step \\d+"));
    }
    Ok(pattern.into())
}

/// Too slow to repeat whenever a ReplicatedJob's settings are read.
pub fn check_pattern(pattern: &str) -> Result<(), String> {
    // Other crates give this program the Unicode tables, which the agent leaves out for their size.
    let mut flags =
        pattern.split("(?").skip(1).flat_map(|rest| rest.chars().take_while(char::is_ascii_alphabetic));
    if flags.any(|flag| flag == 'u') {
        return Err(format!(
            "{} turns on Unicode classes, which the agent lacks: remove the flag u",
            quoted(pattern)
        ));
    }
    match regex::bytes::RegexBuilder::new(pattern).unicode(false).size_limit(PATTERN_BYTES).build() {
        Ok(_) => Ok(()),
        Err(error) => {
            let error = error.to_string();
            let why = printable(error.lines().last().unwrap_or_default().trim_start_matches("error: "), 200);
            Err(format!("{} is not a regular expression that can be used: {why}", quoted(pattern)))
        }
    }
}

/// The bounds are those of a ProvisioningRequest.
pub fn parse_parameters(value: &str) -> Result<std::collections::BTreeMap<String, String>, String> {
    let pair = |pair: &str| {
        let (key, value) = pair.split_once('=').map(|(key, value)| (key.trim(), value.trim()))?;
        (!key.is_empty() && key.len().max(value.len()) <= 255).then(|| (key.to_owned(), value.to_owned()))
    };
    let pairs: Option<std::collections::BTreeMap<_, _>> = value.split(',').map(pair).collect();
    pairs.filter(|pairs| pairs.len() <= 100).ok_or_else(|| {
        format!(
            "{} is no list of parameters: write it like maxRunDurationSeconds=3600,other=value",
            quoted(value)
        )
    })
}

pub fn parse_class(text: &str) -> Result<String, String> {
    let (name, is_allowed) =
        (text.trim(), |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '-');
    let is_label = |label: &str| {
        !label.is_empty() && label.chars().all(is_allowed) && !label.starts_with('-') && !label.ends_with('-')
    };
    if name.len() > 253 || !name.split('.').all(is_label) {
        return Err(format!(
            "{} is not a class's name, which is in lower case like queued-provisioning.gke.io",
            quoted(name)
        ));
    }
    Ok(name.to_owned())
}

pub fn label_text(text: &str, also_allowed: &str, what: &str) -> Result<String, String> {
    let text = text.trim();
    let is_allowed = |c: char| c.is_ascii_alphanumeric() || "-_.".contains(c) || also_allowed.contains(c);
    if text.is_empty() || !text.chars().all(is_allowed) {
        return Err(format!("{} is not {what}", quoted(text)));
    }
    Ok(text.to_owned())
}

pub fn parse_switch(value: &str) -> Result<bool, String> {
    choose(value, &[("true", true), ("false", false)])
}

pub fn choose<T: Copy>(value: &str, choices: &[(&'static str, T)]) -> Result<T, String> {
    if let Some(&(_, choice)) = choices.iter().find(|(name, _)| name.eq_ignore_ascii_case(value.trim())) {
        return Ok(choice);
    }
    let names: Vec<_> = choices.iter().map(|&(name, _)| name).collect();
    let guess = match value.trim().to_lowercase().as_str() {
        "yes" | "on" | "1" | "enabled" if names.contains(&"true") => "true",
        "no" | "off" | "0" | "disabled" if names.contains(&"false") => "false",
        "no" | "false" | "none" if names.contains(&"off") => "off",
        _ => nearest(value, names.iter().copied()),
    };
    Err(format!("{} is not one of {}: did you mean \"{guess}\"?", quoted(value), names.join(", ")))
}

pub fn nearest(typed: &str, candidates: impl IntoIterator<Item = &'static str>) -> &'static str {
    let typed: String = typed.trim().to_lowercase().chars().take(100).collect();
    let likeness = |candidate: &&str| (strsim::jaro_winkler(&typed, candidate) * 1000.0) as u32;
    candidates.into_iter().max_by_key(likeness).unwrap_or_default()
}
