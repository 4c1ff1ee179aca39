//! Each verb of `kubectl barrier`, beside the `kubectl get` that a user would otherwise run.

use std::{
    fs,
    io::Read,
    process::{Command, Stdio},
    time::{Duration, Instant},
};

use barrier_tests::{
    jobset::JobSet,
    lab::{self, PRODUCT},
    space::Space,
};

use crate::{
    agents::{self, Crowd},
    fanout::shipped,
    fleet::{self, NODES, NODES_A_DOMAIN},
    report::Report,
    rounds,
    supervisors::Supervisors,
};

const READS: [(&str, &str); 7] = [
    ("status", "status train"),
    ("status_all", "status -A"),
    ("status_json", "status -o json"),
    ("status_yaml", "status -o yaml"),
    ("history", "history train"),
    ("timeline", "timeline train"),
    ("version", "version"),
];

pub fn small(report: &mut Report) {
    run(report, "small", (2, 4), 0);
}

pub fn many_pods(report: &mut Report) {
    run(report, "5k_pods", (50, 100), 0);
}

pub fn many_jobsets(report: &mut Report) {
    run(report, "2k_jobsets", (1, 2), 1997);
}

/// `release` with all pods but one held, and then `clean-up` with the server gone and as many pods gated as nodes marked.
pub fn rescues(report: &mut Report) {
    let space = &Space::new();
    fleet::add_nodes(NODES);
    for (size, racks) in [("small", 1), ("5k_pods", NODES / NODES_A_DOMAIN)] {
        let placed = |width: usize, pool| {
            let job = fleet::job("w", racks as u32, width as u32, 8).on(pool);
            JobSet::new([job]).setting("exclusive-topology", "rack")
        };
        let pods = fleet::bind(space, &[placed(40, "fleet")], racks * 40).1;
        let mut crowd = Crowd::default();
        crowd.add(agents::seats(space, &pods[1..]).iter().flatten());
        crowd.seated();
        fleet::settle();
        report.median(&format!("verb_release_held_{size}_ms"), [to_end(plug_in(space, "release train"))]);
        drop(crowd);

        let (_restore, count) = (lab::Restore, racks * NODES_A_DOMAIN);
        space.create(&placed(NODES_A_DOMAIN, "absent").named("queued"));
        fleet::patiently(|| {
            space.list("pods?labelSelector=jobset.sigs.k8s.io/jobset-name=queued").len() == count
        });
        lab::kubectl(PRODUCT, &["delete", "deployment", PRODUCT, "--cascade=foreground"], "").unwrap();
        fleet::settle();
        let started = Instant::now();
        let cleared = lab::run(&mut plug_in(space, "clean-up"), "").unwrap();
        report.median(&format!("verb_clean_up_{size}_ms"), [started.elapsed()]);
        assert!(cleared.starts_with(&format!("cleared {count} nodes, {count} pods")), "{cleared}");
        fleet::clear(space);
    }
}

fn run(report: &mut Report, size: &str, (slices, width): (u32, u32), others: usize) {
    let space = &Space::new();
    fleet::add_nodes(NODES);
    let other = |number| JobSet::new([fleet::job("w", 1, 1, 8)]).named(&format!("other-{number}"));
    if others > 0 {
        fleet::bind(space, &Vec::from_iter((0..others).map(other)), others);
    }
    let (train, count) =
        (JobSet::new([fleet::job("w", slices, width, 8)]).in_place(), (slices * width) as usize);
    let pair = |name| JobSet::new([fleet::job("w", 1, 2, 8)]).named(name);
    let pods = fleet::bind(space, &[train, pair("released"), pair("aborted")], others + count + 4).1;
    let pods_of =
        |jobset: &str| Vec::from_iter(pods.iter().filter(|pod| lab::name(pod).starts_with(jobset)).cloned());
    let members = agents::seats(space, &pods_of("train")).concat();
    let supervisors = Supervisors::start(members);
    let mut crowd = Crowd::default();
    crowd.add(&agents::seats(space, &pods_of("released")[..1])[0]);
    crowd.seated();
    fleet::settle();

    let mut time = |key: &str, rounds: usize, run: &dyn Fn() -> Duration| {
        report.median(&format!("verb_{key}_{size}_ms"), (0..rounds).map(|_| run()));
    };
    for (key, arguments) in READS {
        time(key, rounds(), &|| to_end(plug_in(space, arguments)));
    }
    for kind in ["pods", "jobsets"] {
        time(&format!("kubectl_get_{kind}"), rounds(), &|| {
            to_end(in_space("kubectl", space, &format!("get {kind}")))
        });
    }
    time("complete", rounds(), &|| {
        let mut shim = Command::new(shipped("kubectl_complete-barrier"));
        shim.args(["-n", &space.namespace, "status", "tr"]);
        to_end(shim)
    });
    time("watch", rounds(), &|| to_first_output(plug_in(space, "watch --follow train")));
    let placed = JobSet::new([fleet::job("w", 4, 8, 1)]).named("next").setting("exclusive-topology", "rack");
    let file = space.file("next.json");
    fs::write(&file, space.manifest(&placed)).unwrap();
    // It answers all at once, and exits with 1 where no rack is free.
    time("place", rounds(), &|| to_first_output(plug_in(space, &format!("place -f {}", file.display()))));
    time("doctor", 1, &|| to_end(plug_in(space, "doctor --node shared-1")));
    time("release", 1, &|| to_end(plug_in(space, "release released")));
    time("abort", 1, &|| to_end(plug_in(space, "abort aborted")));
    time("restart", 1, &|| to_end(plug_in(space, "restart train")));
    time("bypass", 1, &|| to_end(plug_in(space, "release --bypass train")));
    drop((supervisors, crowd));
    fleet::clear(space);
}

fn plug_in(space: &Space, arguments: &str) -> Command {
    in_space(shipped("kubectl-barrier"), space, arguments)
}

fn in_space(program: impl AsRef<std::ffi::OsStr>, space: &Space, arguments: &str) -> Command {
    let mut command = Command::new(program);
    command.args(["-n", &space.namespace]).args(arguments.split(' '));
    command
}

fn to_end(mut command: Command) -> Duration {
    let started = Instant::now();
    lab::run(&mut command, "").unwrap();
    started.elapsed()
}

fn to_first_output(mut command: Command) -> Duration {
    let started = Instant::now();
    let mut child = command.stdout(Stdio::piped()).spawn().unwrap();
    child.stdout.as_mut().unwrap().read_exact(&mut [0]).unwrap();
    let took = started.elapsed();
    child.kill().unwrap();
    child.wait().unwrap();
    took
}
