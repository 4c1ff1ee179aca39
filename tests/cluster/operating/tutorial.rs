//! Runs the commands of docs/tutorial.md, and compares what they print with the page.

use std::{env, fs, path::Path, process::Command};

use barrier_tests::{
    checkout,
    lab::{self, PRODUCT, lab, run},
    programs::program,
    space::Space,
    until,
};

/// Each command of the `console` blocks, with the lines below it. The lab stands in for the `sh` blocks, which set up kind.
fn steps(page: &str) -> Vec<(&str, Vec<&str>)> {
    let mut steps: Vec<(_, Vec<_>)> = Vec::new();
    for line in page.split("```console\n").skip(1).flat_map(|rest| rest.split("```").next().unwrap().lines())
    {
        match line.strip_prefix("$ ") {
            Some(command) => steps.push((command, Vec::new())),
            None => steps.last_mut().unwrap().1.push(line),
        }
    }
    steps
}

/// A word that mixes digits with other characters is a name or a time, and may differ. So may all after `...`.
fn is_like(shown: &str, printed: &str) -> bool {
    let mut printed = printed.split_whitespace();
    let varies = |word: &str| word.contains(|c: char| c.is_ascii_digit()) && word.parse::<u32>().is_err();
    let mut fixed = shown.split_whitespace().take_while(|word| *word != "...");
    fixed.all(|word| printed.next().is_some_and(|found| found == word || varies(word)))
        && (shown.ends_with("...") || printed.next().is_none())
}

/// In any order, as a log interleaves a container's two streams by chance.
fn shows(shown: &[&str], output: &str) -> bool {
    shown.iter().all(|shown| *shown == "..." || output.lines().any(|line| is_like(shown, line)))
}

#[test]
fn the_tutorials_commands_print_what_it_shows() {
    let _space = Space::alone();
    let _restore = lab::Restore;
    lab(&["purge"]);
    lab(&["tag", &format!("{PRODUCT}:{}", env!("CARGO_PKG_VERSION"))]);
    lab(&["image", "busybox:1"]);
    let plug_in = program("kubectl-barrier");
    let path = format!(
        "{}:{}",
        Path::new(plug_in.get_program()).parent().unwrap().display(),
        env::var("PATH").unwrap()
    );

    let page = fs::read_to_string(checkout("docs/tutorial.md")).unwrap();
    assert!(steps(&page).len() >= 10);
    for (command, shown) in steps(&page) {
        let shell =
            || run(Command::new("sh").args(["-c", command]).env("PATH", &path).current_dir(checkout("")), "");
        let is_as_shown =
            |output: &Result<String, String>| output.as_ref().is_ok_and(|text| shows(&shown, text));
        // A reader is slower than this test, and looks again.
        let only_looks =
            [" doctor", " status ", " history ", " logs ", " get "].iter().any(|verb| command.contains(verb));
        let output = if only_looks { until(command, shell, is_as_shown) } else { shell() };
        assert!(is_as_shown(&output), "{command} printed {output:#?}, and not {shown:#?}");
    }
}
