//! `make generate` rewrites the snapshots.

use barrier_kube::api::{
    account::{Account, State},
    barrier::{Barrier, BarrierStatus, SliceStatus},
};

use super::{life::Life, timeline::Course, *};

fn barrier() -> Barrier {
    serde_saphyr::from_str(include_str!("snapshots/barrier.yaml")).unwrap()
}

fn large(slices: usize) -> Barrier {
    let mut barrier = barrier();
    let gang = &mut barrier.status.as_mut().unwrap().gangs[0];
    let like = |number: usize| match number {
        37 => 1,
        64..80 => 2,
        200.. => 3,
        _ => 0,
    };
    let rows = (0..slices)
        .map(|number| SliceStatus { name: format!("workers-{number}"), ..gang.slices[like(number)].clone() });
    gang.slices = rows.collect();
    barrier
}

fn screen(size: Option<(usize, usize)>) -> Screen {
    Screen { size, has_colour: false, now: MicroTime("2026-01-01T00:05:00Z".parse().unwrap()) }
}

#[track_caller]
fn assert_snapshot(name: &str, shown: &str) {
    let path = format!("{}/src/view/snapshots/{name}", env!("CARGO_MANIFEST_DIR"));
    if env::var_os("GENERATE").is_some() {
        std::fs::write(&path, shown).unwrap();
    }
    assert!(std::fs::read_to_string(&path).unwrap() == shown, "{path} differs from:\n{shown}");
}

#[test]
fn the_output_matches_its_snapshots() {
    let (pipe, terminal) = (screen(None), screen(Some((100, 24))));
    let courses = Course::all(&barrier(), &pipe.now);
    assert_snapshot("status.txt", &status::summary(&barrier(), true, &pipe));
    assert_snapshot("watch.txt", &grid::frame(&barrier(), &terminal));
    assert_snapshot("watch-48.txt", &grid::frame(&large(48), &terminal));
    assert_snapshot("watch-256.txt", &grid::frame(&large(256), &screen(Some((80, 24)))));
    assert_snapshot("timeline.txt", &courses[0].table(&terminal));
    assert_snapshot("timeline.svg", &svg::draw("train", None, &courses));
}

#[test]
fn a_frame_fits_any_terminal() {
    for slices in [0, 1, 20, 256] {
        for (columns, lines) in [(10, 2), (20, 10), (56, 12), (80, 24), (240, 70)] {
            let frame = grid::frame(&large(slices), &screen(Some((columns, lines))));
            let fits =
                frame.lines().count() < lines && frame.lines().all(|line| line.chars().count() < columns);
            assert!(fits, "{slices} slices in {columns}x{lines}:\n{frame}");
        }
    }
}

#[test]
fn text_from_the_cluster_stays_text() {
    let evil = r"\e[2J\n</text><script>&";
    let source = include_str!("snapshots/barrier.yaml");
    let source = ["workers-1", "train", "Back-off", "pool-a", "ImageError"]
        .iter()
        .fold(source.to_owned(), |source, word| source.replace(&format!("\"{word}"), &format!("\"{evil}")));
    let (barrier, screen): (Barrier, _) = (serde_saphyr::from_str(&source).unwrap(), screen(Some((200, 50))));
    let courses = Course::all(&barrier, &screen.now);
    for shown in
        [status::summary(&barrier, true, &screen), grid::frame(&barrier, &screen), courses[0].table(&screen)]
    {
        assert!(shown.contains(r"\u{1b}[2J\n</text>") && !shown.contains('\x1b'), "{shown}");
    }
    let picture = svg::draw("train", None, &courses);
    assert!(
        picture.contains("&lt;script&gt;&amp;") && !picture.contains("<script") && !picture.contains('\x1b')
    );
}

#[test]
fn a_gang_that_has_lost_a_pod_matches_its_snapshots_and_its_output_stays_text() {
    let barrier: Barrier = serde_saphyr::from_str(include_str!("snapshots/lost.yaml")).unwrap();
    let (pipe, terminal) = (screen(None), screen(Some((100, 24))));
    let history = history::table(barrier.status.as_ref().unwrap(), true, &pipe);
    let shown =
        [status::summary(&barrier, false, &pipe), grid::frame(&barrier, &terminal), history].join("\n");
    assert_snapshot("lost.txt", &shown);
    assert!(!shown.contains('\x1b'));
}

/// A JobSet of 64 accelerators that has ended after so many rounds.
fn life(rounds: i64, cause: &str) -> Life {
    let mut now = screen(None).now;
    let (mut account, mut random) = (Account::new(now.clone(), State::Queued), fastrand::Rng::with_seed(1));
    let mut spend = |account: &mut Account, times: &[(State, i64)]| {
        for &(state, seconds) in times {
            account.state = state.name();
            account.accelerators = [(state.name(), if state == State::Queued { 0 } else { 64 })].into();
            now.0 += Duration::from_secs(seconds as u64);
            account.count(&now);
        }
    };
    spend(&mut account, &[(State::Queued, 600), (State::WaitingForNodes, 300), (State::Pulling, 240)]);
    for round in 1..=rounds {
        let (outcome, after): (_, &[_]) = match if rounds > 3 { random.i64(..) & 7 } else { round } {
            _ if round == rounds => ("Completed", &[]),
            1 => ("NoProgress", &[(State::Hung, 300), (State::Stopping, 5)]),
            2 => ("Evicted", &[(State::Stopping, 30), (State::WaitingForNodes, 200), (State::Pulling, 240)]),
            _ => (cause, &[(State::Stopping, 2), (State::Held, 1)]),
        };
        account.begin_round(String::new(), round);
        spend(&mut account, &[(State::Starting, 90), (State::Running, random.i64(60..3600))]);
        (account.cause, account.rounds.last_mut().unwrap().outcome) = (outcome.into(), outcome.into());
        spend(&mut account, after);
    }
    account.state.clear();
    Life::of(&BarrierStatus { account: Some(account), ..BarrierStatus::default() }, &now).unwrap()
}

#[test]
fn a_whole_life_matches_its_snapshots() {
    let short = life(3, "CommandFailed");
    assert_snapshot(
        "life.txt",
        &[short.table("train", &screen(Some((100, 24)))), short.account()].join("\n"),
    );
    assert_snapshot("life.svg", &svg::draw("train", Some(&short), &[]));
}

#[test]
fn a_long_life_shows_each_round_that_is_listed_and_its_causes_stay_text() {
    for (rounds, listed) in [(300, 300), (1000, 400)] {
        let life = life(rounds, "\x1b<script>");
        let (picture, table) = (svg::draw("train", Some(&life), &[]), life.table("train", &screen(None)));
        assert_eq!(picture.matches("</title></g>").count(), listed - 1);
        assert!(
            table.contains(&format!("{} rounds cut short", rounds - 1))
                && table.contains(&format!("\n{rounds} "))
        );
        assert!(!picture.contains("<script") && ![picture, table, life.account()].concat().contains('\x1b'));
    }
}
