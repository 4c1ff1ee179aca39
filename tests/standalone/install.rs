//! `cargo install` from the repository's last commit.

use std::process::Command;

use barrier_tests::{
    checkout,
    lab::run,
    programs::{Process, Server, cargo},
};

#[test]
fn the_programs_install_from_a_git_url_and_run_outside_the_checkout() {
    let home = tempfile::tempdir().unwrap();
    let url = format!("file://{}", checkout("").canonicalize().unwrap().display());
    let packages = ["barrier-agent", "barrier-server", "kubectl-barrier"];
    // Apart, or it would hold the lock that other tests need for their builds.
    let target = ["--target-dir", concat!(env!("CARGO_TARGET_TMPDIR"), "/install")];
    // Cargo takes its own Git checkouts never to change, and would reuse the crates of an earlier commit.
    run(cargo().args(["clean", "--quiet", "--workspace"]).args(target).current_dir(checkout("")), "")
        .unwrap();
    let mut install = cargo();
    install.args(["install", "--quiet", "--locked", "--debug", "--git", &url, "--root", "."]).args(packages);
    run(install.args(target).current_dir(&home), "").unwrap();
    let installed = |name: &str, arguments: &str| {
        let mut command = Command::new(home.path().join("bin").join(name));
        command.args(arguments.split(' ')).current_dir(&home);
        command
    };

    let server = Server::start_from(&mut installed("barrier-server", "--standalone --listen 127.0.0.1:0"));
    let wait = |id| {
        format!("exec --server {} --gang g --size 2 --member {id} -- printenv BARRIER_RANK", server.address)
    };
    for (rank, mut member) in
        [0, 1].map(|id| (id, Process::spawn(&mut installed("barrier-agent", &wait(id)))))
    {
        assert_eq!((member.exit_code(), member.stdout()), (0, format!("{rank}\n")));
    }
    let example = std::fs::read_to_string(checkout("deploy/examples/minimal.yaml")).unwrap();
    assert!(
        run(&mut installed("kubectl-barrier", "inject -f -"), &example).unwrap().contains("barrier-agent")
    );
}
