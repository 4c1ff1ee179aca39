//! The manual's reference, checked against the code.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    path::{Path, PathBuf},
};

use barrier_kube::{api::cause::Cause, workload::settings::KEYS};
use barrier_planner::{GateReason, MoveCause, NoReservation, YieldCause};
use barrier_tests::{checkout, lab::run, programs::program, yaml};
use serde_json::Value;

const CHART: &str = "deploy/helm/jobset-barrier";

fn read(path: &str) -> String {
    fs::read_to_string(checkout(path)).unwrap()
}

/// The cells of the first table after `heading`, without their backticks.
fn table(page: &str, heading: &str) -> Vec<Vec<String>> {
    let page = read(page);
    let lines =
        page.split_once(heading).unwrap().1.lines().skip_while(|line| !line.starts_with("|-")).skip(1);
    let cells = |line: &str| line[1..].split(" |").map(|cell| cell.trim().replace('`', "")).collect();
    lines.take_while(|line| line.starts_with('|')).map(cells).collect()
}

fn first_column(page: &str, heading: &str) -> BTreeSet<String> {
    table(page, heading).into_iter().map(|mut row| row.remove(0)).collect()
}

#[test]
fn every_setting_is_listed_and_its_default_changes_nothing() {
    assert_eq!(first_column("docs/reference/settings.md", "## Settings"), KEYS.map(String::from).into());

    let settings = |annotations: Value| {
        let mut jobset = yaml(&read("deploy/examples/minimal.yaml"));
        jobset["metadata"]["annotations"] = annotations;
        let injected = run(program("kubectl-barrier").args(["inject", "-f-"]), &jobset.to_string()).unwrap();
        yaml(&injected)["spec"].clone()
    };
    let rows = table("docs/reference/settings.md", "## Settings");
    let defaults =
        rows.iter().map(|row| (format!("jobset-barrier.dev/{}", row[0]), row[1].clone())).collect();
    assert_eq!(settings(defaults), settings(serde_json::json!({})));
}

#[test]
fn every_chart_value_is_listed_with_its_default() {
    fn leaves(path: &str, value: &Value, found: &mut BTreeMap<String, Value>) {
        let is_one_value = ["resources", "health.conditions"].contains(&path);
        match value.as_object().filter(|fields| !fields.is_empty() && !is_one_value) {
            Some(fields) => fields.iter().for_each(|(key, value)| {
                leaves(format!("{path}.{key}").trim_start_matches('.'), value, found)
            }),
            None => drop(found.insert(path.into(), value.clone())),
        }
    }
    let mut defaults = BTreeMap::new();
    leaves("", &yaml(&read(&format!("{CHART}/values.yaml"))), &mut defaults);
    assert_eq!(
        first_column("docs/reference/values.md", "# Chart values"),
        defaults.keys().cloned().collect()
    );
    for row in table("docs/reference/values.md", "# Chart values").iter().filter(|row| row[1] != "A list") {
        assert_eq!(yaml(&row[1]), defaults[&row[0]], "{}", row[0]);
    }
}

#[test]
fn every_exit_code_and_every_cause_is_listed() {
    let source = read("barrier-agent/src/exit.rs");
    let codes = source.lines().filter_map(|line| line.split_once(": u8 = ")?.1.strip_suffix(';'));
    assert_eq!(
        first_column("docs/reference/commands.md", "### Exit codes"),
        codes.chain(["0"]).map(String::from).collect()
    );

    let listed = table("docs/runbook.md", "## A seat stays empty")
        .into_iter()
        .map(|row| (row[0].clone(), row[1].clone()));
    assert_eq!(
        listed.collect::<BTreeSet<_>>(),
        Cause::ALL.map(|cause| (cause.name(), cause.words().into())).into()
    );
}

#[test]
fn the_tables_of_the_queues_reasons_are_those_of_the_code() {
    let (path, mut page) = ("docs/reference/admission.md", read("docs/reference/admission.md"));
    for (header, rows) in [
        ("| Reason | A JobSet stays gated if |", GateReason::ROWS),
        ("| Reason | A JobSet gets no reservation if |", NoReservation::ROWS),
        ("| Cause | A JobSet yields if | Without progress for | Then it waits for |", YieldCause::ROWS),
        ("| Cause | A slice moves if |", MoveCause::ROWS),
    ] {
        let (before, table) = page.split_once(header).unwrap();
        let rule = "|---".repeat(header.matches('|').count() - 1);
        let rows: String = rows.iter().map(|(name, text)| format!("| `{name}` |{text} |\n")).collect();
        page = format!("{before}{header}\n{rule}|\n{rows}\n{}", table.split_once("\n\n").unwrap().1);
    }
    if std::env::var_os("GENERATE").is_some() {
        fs::write(checkout(path), &page).unwrap();
    }
    assert!(read(path) == page, "{path} is stale: run `make generate`");
}

#[test]
fn every_alert_names_its_entry_in_the_runbook_and_fires_in_a_promtool_test() {
    let (runbook, tests) = (read("docs/runbook.md"), yaml(&read("tests/alerts.yaml")));
    let cases = tests["tests"]
        .as_array()
        .unwrap()
        .iter()
        .flat_map(|test| test["alert_rule_test"].as_array().unwrap());
    let fired: BTreeSet<_> = cases
        .filter(|case| case["exp_alerts"][0].is_object())
        .map(|case| case["alertname"].as_str().unwrap())
        .collect();
    let entries: BTreeSet<_> = runbook
        .split_once("## Alerts")
        .unwrap()
        .1
        .lines()
        .filter_map(|line| line.strip_prefix("### "))
        .collect();

    let alerts = yaml(&read(&format!("{CHART}/files/alerts.yaml")));
    let mut names = BTreeSet::new();
    for rule in alerts["groups"][0]["rules"].as_array().unwrap() {
        let name = rule["alert"].as_str().unwrap();
        assert_eq!(rule["annotations"]["runbook"], format!("docs/runbook.md#{}", name.to_lowercase()));
        names.insert(name);
    }
    assert_eq!((&entries, &fired), (&names, &names));
}

#[test]
fn the_page_of_flags_is_what_the_programs_print() {
    let mut page = "# Flags\n\n`make generate` writes this page from the programs' `--help`. [Commands](commands.md) explains the verbs.\n".to_owned();
    for name in ["barrier-server", "barrier-agent", "kubectl-barrier"] {
        let help = |verb: &[&str]| run(program(name).args(verb).arg("--help"), "").unwrap();
        let top = help(&[]);
        page += &format!("\n## {name}\n\n```text\n{top}```\n");
        let verbs = top
            .split_once("Commands:\n")
            .map_or("", |(_, rest)| rest)
            .lines()
            .take_while(|line| !line.is_empty());
        for verb in verbs.filter_map(|line| line.split_whitespace().next()).filter(|verb| *verb != "help") {
            let text = help(&[verb]);
            let is_shared = |flag: &str| top.split_whitespace().any(|word| word == flag);
            let own = flags(&text).into_iter().filter(|(flag, _)| !is_shared(flag)).map(|(_, entry)| entry);
            let own: String = own.collect();
            if !own.is_empty() {
                page += &format!("\n`{verb}` also takes:\n\n```text\n{own}```\n");
            }
        }
    }
    let page: String = page.lines().map(|line| format!("{}\n", line.trim_end())).collect();
    if std::env::var_os("GENERATE").is_some() {
        fs::write(checkout("docs/reference/flags.md"), &page).unwrap();
    }
    assert!(
        read("docs/reference/flags.md") == page,
        "docs/reference/flags.md is out of date: run make generate"
    );
}

/// Each long flag of a help text, and its lines there.
fn flags(help: &str) -> Vec<(&str, String)> {
    let mut flags: Vec<(_, String)> = Vec::new();
    for line in help.split_once("Options:\n").unwrap().1.lines().filter(|line| line.starts_with(' ')) {
        if line.trim_start().starts_with('-') {
            flags.push((line.split_whitespace().find(|word| word.starts_with("--")).unwrap(), String::new()));
        }
        flags.last_mut().unwrap().1 += &format!("{line}\n");
    }
    flags
}

fn pages(directory: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(directory).unwrap().map(|entry| entry.unwrap().path());
    let all = entries.flat_map(|path| if path.is_dir() { pages(&path) } else { vec![path] });
    all.filter(|path| path.extension().is_some_and(|extension| extension == "md")).collect()
}

#[test]
fn every_link_leads_to_a_file_and_a_heading() {
    let anchor = |heading: &str| {
        let words = heading.trim_start_matches('#').trim().to_lowercase().replace(' ', "-");
        words.replace(|c: char| !c.is_alphanumeric() && !"-_".contains(c), "")
    };
    let mut broken = Vec::new();
    for page in pages(&checkout("docs"))
        .into_iter()
        .chain(["README.md", "CHANGELOG.md", "CONTRIBUTING.md", "SECURITY.md"].map(checkout))
    {
        let text = fs::read_to_string(&page).unwrap();
        let links = text.split("](").skip(1).filter_map(|rest| rest.split(')').next());
        for link in links.filter(|link| !link.contains("://")) {
            let (file, heading) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() { page.clone() } else { page.with_file_name(file) };
            let has_heading =
                |text: String| text.lines().any(|line| line.starts_with('#') && anchor(line) == heading);
            if !target.exists() || !(heading.is_empty() || fs::read_to_string(&target).is_ok_and(has_heading))
            {
                broken.push(format!("{}: {link}", page.display()));
            }
        }
    }
    assert!(broken.is_empty(), "{broken:#?}");
}
