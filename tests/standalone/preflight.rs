//! The agent as the runner of a preflight check.

use barrier_tests::programs::program;

/// Its report, which is empty if the check has passed.
fn check(line: &str) -> String {
    let report = tempfile::NamedTempFile::new().unwrap();
    let mut agent = program("barrier-agent");
    agent
        .args(["preflight", "--container=x", "--limit=2s", "--report"])
        .arg(report.path())
        .args(["--", line]);
    assert!(agent.output().unwrap().status.success(), "{line}");
    std::fs::read_to_string(report.path()).unwrap()
}

#[test]
fn a_check_is_reported_with_how_it_ended_and_its_last_lines() {
    for (line, report) in [
        ("echo fine | grep -q fine", ""),
        ("sleep 1000 & true", ""),
        ("echo one; echo two >&2; exit 3", "preflight failed: it exited with code 3\none\ntwo"),
        ("kill -9 $$", "preflight failed: it was killed by signal 9\n"),
        (
            "trap '' TERM; printf 'so far \\377'; sleep 1000",
            "preflight failed: it did not end within 2s\nso far \u{fffd}",
        ),
    ] {
        assert_eq!(check(line), report, "{line}");
    }
    let long = check("seq 100000; false");
    assert!(long.len() < 600 && long.ends_with("\n99999\n100000"), "{long}");
}
