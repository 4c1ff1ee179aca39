use super::*;

const IN_POD: Settings = Settings {
    checks_node: false,
    restarts: true,
    is_in_pod: true,
    termination_grace: Duration::from_secs(60),
    restart_grace: None,
    progress_timeout: Some(Duration::from_secs(500)),
    timeout: None,
};
const ONCE: Settings = Settings { checks_node: false, restarts: false, ..IN_POD };
const STANDALONE: Settings = Settings { is_in_pod: false, ..IN_POD };

/// Runs a script from the start of a command, and returns what the agent did, and when if that is not at once.
/// `+5` lets five seconds pass, `end:3` ends the command alone, and `?` notes the state that it reports.
/// `worker@2` says that a worker failed with 42 after two seconds, and `!` notes the exit and the worker that it reports.
fn run(settings: Settings, script: &str) -> String {
    let (mut agent, mut now, mut done) =
        (Supervisor::new(settings, 1, Time::default()), Time::default(), Vec::new());
    agent.handle(Input::Link(Link::Opened), now);
    agent.handle(Input::Released(1), now);
    assert_eq!(agent.poll(), Some(Action::Start));
    for word in script.split(' ') {
        if word == "?" {
            done.push(format!("{:?}", agent.status().state).split('(').next().unwrap().to_owned());
            continue;
        }
        if word == "!" {
            let show = |it: Option<(u8, Time)>| {
                it.map_or("-".into(), |(code, at)| format!("{code}@{}", at.0.as_secs()))
            };
            done.push(format!("{}/{}", show(agent.status().exit), show(agent.status().failed_worker)));
            continue;
        }
        let until =
            word.strip_prefix('+').map_or(now, |seconds| now + Duration::from_secs(seconds.parse().unwrap()));
        loop {
            now = agent.deadline().map_or(until, |due| due.min(until));
            agent.handle(input(word), now);
            let when = if now == Time::default() { String::new() } else { format!("@{}", now.0.as_secs()) };
            done.extend(
                std::iter::from_fn(|| agent.poll()).filter_map(describe).map(|action| action + &when),
            );
            if now == until {
                break;
            }
        }
    }
    done.join(" ")
}

fn input(word: &str) -> Input {
    let stop = |is_after_failure| {
        Input::Order(Order::Stop {
            why: String::new(),
            is_after_failure,
            restart_grace: Some(Duration::from_secs(2)),
        })
    };
    match word {
        "TERM" => Input::Signal(StopSignal::Terminate),
        "INT" => Input::Signal(StopSignal::Interrupt),
        "QUIT" => Input::Signal(StopSignal::Quit),
        "ok" => Input::Order(Order::Proceed { progress_timeout: Some(Duration::from_secs(100)) }),
        "stop" => stop(false),
        "crashed" => stop(true),
        "stale" => Input::Order(Order::Kill),
        "deleted" => Input::Order(Order::Deleted),
        "exit" => Input::Order(Order::Exit),
        "gone" => Input::ProcessesGone,
        "unkillable" => Input::KillRefused,
        "opened" => Input::Link(Link::Opened),
        "broken" => Input::Link(Link::Broken),
        "unreachable" => Input::Link(Link::Unreachable),
        _ if word.starts_with('+') => Input::Tick,
        _ if word.starts_with("worker@") => {
            Input::WorkerFailed(42, Time::from_secs(word[7..].parse().unwrap()))
        }
        _ => Input::CommandEnded(word.strip_prefix("end:").unwrap().parse().unwrap()),
    }
}

fn describe(action: Action) -> Option<String> {
    match action {
        Action::Signal(signal) => Some(format!("{signal:?}")),
        Action::Kill => Some("Kill".into()),
        Action::Exit { code, .. } => Some(code.map_or("Exit".into(), |code| format!("Exit:{code}"))),
        _ => None,
    }
}

#[track_caller]
fn check(settings: Settings, cases: &[(&str, &str)]) {
    for (script, expected) in cases {
        assert_eq!(run(settings, script), *expected, "{script}");
    }
}

#[test]
fn a_command_has_its_pods_grace_period_and_the_restart_grace_only_after_a_failure() {
    check(
        IN_POD,
        &[
            ("stop +100", "Terminate Kill@60"),
            ("crashed +100", "Terminate Kill@2"),
            ("crashed +1 stop +100", "Terminate Kill@60"),
            ("stop +20 end:143 gone ? +100", "Terminate Waiting"),
            ("stop end:143 +100", "Terminate Kill@60"),
            ("end:1 +100", "Kill@5"),
        ],
    );
}

#[test]
fn a_worker_that_failed_by_itself_is_reported_and_changes_no_exit_code_or_grace_period() {
    check(
        IN_POD,
        &[
            ("+9 worker@2 end:1 !", "1@9/42@2"),
            ("+9 worker@2 end:0 !", "0@9/-"),
            ("+3 stop +6 worker@2 end:143 ! +100", "Terminate@3 -/42@2 Kill@63"),
            ("+3 stop +6 worker@2 end:143 exit gone", "Terminate@3 Exit:143@9"),
            ("+3 stop +6 worker@4 end:143 !", "Terminate@3 -/-"),
            ("+3 deleted TERM ok +6 worker@2 end:143 !", "Terminate@3 -/-"),
        ],
    );
    let checking = Settings { checks_node: true, ..IN_POD };
    check(
        checking,
        &[
            ("+3 stop worker@2 end:143 gone ?", "Terminate@3 Running"),
            ("stop end:143 gone ?", "Terminate Waiting"),
        ],
    );
}

#[test]
fn a_command_gets_one_sigterm_and_all_its_time_when_an_order_meets_a_deletion() {
    check(
        IN_POD,
        &[
            ("crashed +1 deleted TERM +100", "Terminate Kill@61"),
            ("TERM ok crashed +100", "Terminate Kill@60"),
            ("deleted +10 TERM ok end:143 +100", "Terminate@10"),
            ("deleted TERM ok +60 stop", "Terminate Kill@60"),
            ("deleted +60 stop +100", "Terminate@60 Kill@120"),
        ],
    );
}

#[test]
fn only_a_command_that_succeeded_gives_0() {
    for settings in [IN_POD, ONCE, STANDALONE] {
        check(
            settings,
            &[
                ("TERM ok +20 end:0 gone", "Terminate Exit:143@20"),
                ("TERM ok end:5 gone", "Terminate Exit:5"),
                ("deleted end:0 gone", "Exit:143"),
                ("end:0 gone TERM", "Exit:0"),
                ("end:0 deleted TERM gone", "Exit:0"),
            ],
        );
    }
    check(IN_POD, &[("end:0 gone stop ? TERM", "Waiting Exit:143"), ("end:0 gone stop exit", "Exit:0")]);
    check(STANDALONE, &[("TERM +1000 end:0 gone", "Terminate Exit:143@1000")]);
}

#[test]
fn a_signal_that_the_command_outlives_leaves_no_trace() {
    check(
        IN_POD,
        &[
            ("TERM ok ? +60 ? +40 ?", "Terminate Leaving Running Silent"),
            ("TERM ok +61 end:0 gone ? exit", "Terminate Running Exit:0@61"),
            ("INT ok +61 stop end:143 gone ?", "Interrupt Terminate@61 Waiting"),
            ("TERM ok stop +60 end:137 gone ?", "Terminate Kill@60 Waiting"),
            ("TERM ok end:143 +100 gone", "Terminate Kill@60 Exit:143@100"),
            ("TERM ok +61 broken end:0 gone ?", "Terminate Running"),
            ("QUIT end:0 gone ? exit", "Quit Running Exit:0"),
            ("QUIT end:1 gone ?", "Quit Waiting"),
            ("QUIT end:131 gone", "Quit Exit:131"),
            ("QUIT ok crashed end:143 gone ?", "Quit Terminate Waiting"),
        ],
    );
}

#[test]
fn standalone_a_signal_sets_no_deadline_until_it_is_repeated_and_an_order_overrides_an_old_one() {
    check(
        STANDALONE,
        &[
            ("TERM end:143 +1000 TERM +100 gone", "Terminate Kill@1060 Exit:143@1100"),
            ("INT +61 crashed end:143 gone ?", "Interrupt Terminate@61 Waiting"),
        ],
    );
}

#[test]
fn a_stop_signal_waits_for_the_coordinator_so_that_a_stale_command_never_gets_it() {
    check(
        IN_POD,
        &[
            ("broken TERM +1 opened stale +10", "Kill@1"),
            ("TERM broken opened stale", "Kill"),
            ("broken TERM unreachable", "Terminate"),
            ("TERM +10", "Terminate@3"),
        ],
    );
    check(ONCE, &[("TERM", "Terminate")]);
}

#[test]
fn an_agent_with_no_command_gives_up_on_its_coordinator_after_a_minute() {
    check(
        IN_POD,
        &[
            ("broken +1000 end:0 gone +100", "Exit:0@1060"),
            ("end:3 gone +1000 broken +100", "Exit:3@1060"),
            ("stop end:0 gone broken +100", "Terminate Exit:143@60"),
            ("end:0 gone broken +59 opened +1000", ""),
        ],
    );
    check(
        Settings { timeout: Some(Duration::from_secs(5)), ..STANDALONE },
        &[("broken end:0 gone +100", "Exit:0@5"), ("stop end:0 gone broken +100", "Terminate Exit@5")],
    );
}

#[test]
fn a_process_that_cannot_be_killed_keeps_no_agent_from_finishing() {
    for settings in [IN_POD, STANDALONE] {
        check(
            settings,
            &[("end:0 exit +5 unkillable", "Kill@5 Exit:0@5"), ("end:0 +100 exit", "Kill@5 Exit:0@100")],
        );
    }
    check(IN_POD, &[("end:1 +5 unkillable ? TERM", "Kill@5 Unkillable Exit:143@5")]);
    check(STANDALONE, &[("end:1 +100", "Kill@5 Exit:1@65")]);
}
