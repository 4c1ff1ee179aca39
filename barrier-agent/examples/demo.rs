//! `make demo`: a standalone coordinator, and eight agents that arrive a second or two apart.

use std::{
    env,
    error::Error,
    io::{BufRead, BufReader},
    process::{Child, Command, Stdio},
    thread::sleep,
    time::{Duration, Instant, SystemTime},
};

const MEMBERS: usize = 8;
const GAP: Duration = Duration::from_millis(1500);

fn main() -> Result<(), Box<dyn Error>> {
    // This program is also the command that each agent holds back.
    if env::args().nth(1).as_deref() == Some("report") {
        println!("{} {}", SystemTime::UNIX_EPOCH.elapsed()?.as_micros(), env::var("BARRIER_RANK")?);
        return Ok(());
    }
    let mut children = Vec::new();
    let result = demonstrate(&mut children);
    for mut child in children {
        child.kill()?;
        child.wait()?;
    }
    result
}

fn demonstrate(children: &mut Vec<Child>) -> Result<(), Box<dyn Error>> {
    let this = env::current_exe()?;
    let programs = this.ancestors().nth(2).ok_or("not run from Cargo's target directory")?;

    let mut server = Command::new(programs.join("barrier-server"));
    let mut server = server
        .args(["--standalone", "--listen", "127.0.0.1:0"])
        .env_clear()
        .stderr(Stdio::piped())
        .spawn()?;
    let mut log = BufReader::new(server.stderr.take().ok_or("the server has no log")?).lines();
    children.push(server);
    let line = log.next().ok_or("the server ended")??;
    let (_, address) = line.split_once("listening on ").ok_or(line.as_str())?;
    println!(
        "A coordinator listens on {address}. {MEMBERS} agents arrive {GAP:?} apart. The first one's log:\n"
    );

    let begun = Instant::now();
    let mut members = Vec::new();
    for member in 0..MEMBERS {
        sleep(if member == 0 { Duration::ZERO } else { GAP });
        let mut agent = Command::new(programs.join("barrier-agent"))
            .args(["exec", "--server", address, "--gang", "demo", "--size", &MEMBERS.to_string()])
            .args(["--member", &format!("node-{member}"), "--timeout", "1m", "--"])
            .args([this.as_os_str(), "report".as_ref()])
            .env_clear()
            .stdout(Stdio::piped())
            .stderr(if member == 0 { Stdio::inherit() } else { Stdio::null() })
            .spawn()?;
        members.push((begun.elapsed(), agent.stdout.take().ok_or("the agent has no output")?));
        children.push(agent);
    }

    let mut starts = Vec::new();
    for (arrived, output) in members {
        let report = std::io::read_to_string(output)?;
        let (micros, rank) = report.trim().split_once(' ').ok_or("a command did not run")?;
        starts.push((arrived, Duration::from_micros(micros.parse()?), rank.to_owned()));
    }
    let first = starts.iter().map(|start| start.1).min().unwrap_or_default();
    let last = starts.iter().map(|start| start.1).max().unwrap_or_default();
    println!("\nmember  rank   arrived   started");
    for (member, (arrived, started, rank)) in starts.iter().enumerate() {
        println!(
            "node-{member}  {rank:>4}  {:>6.1} s  {:>+5.1} ms",
            arrived.as_secs_f64(),
            (*started - first).as_secs_f64() * 1e3
        );
    }
    println!("\nThey arrived over {:.1?} and started within {:.1?}.", starts[MEMBERS - 1].0, last - first);
    Ok(())
}
