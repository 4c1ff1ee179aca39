//! `make demo`: a standalone coordinator, and eight agents that arrive a second or two apart. Then one
//! command crashes, and all are restarted in place.

use std::{
    env,
    error::Error,
    io::{BufRead, BufReader},
    process::{Child, Command, ExitCode, Stdio},
    thread::sleep,
    time::{Duration, Instant, SystemTime},
};

const MEMBERS: usize = 8;
const GAP: Duration = Duration::from_millis(1500);
const CRASHING_RANK: usize = 5;

fn main() -> Result<ExitCode, Box<dyn Error>> {
    // This program is also the command that each agent holds back.
    if env::args().nth(1).as_deref() == Some("work") {
        return work();
    }
    let mut children = Vec::new();
    let result = demonstrate(&mut children);
    for mut child in children {
        child.kill()?;
        child.wait()?;
    }
    result.map(|()| ExitCode::SUCCESS)
}

/// Prints when it starts, and when it crashes.
fn work() -> Result<ExitCode, Box<dyn Error>> {
    let note_time = || SystemTime::UNIX_EPOCH.elapsed().map(|time| println!("{}", time.as_micros()));
    note_time()?;
    if env::var("BARRIER_ROUND")? != "1" {
        return Ok(ExitCode::SUCCESS);
    }
    sleep(if env::var("BARRIER_RANK")?.parse() == Ok(CRASHING_RANK) { GAP } else { Duration::MAX });
    note_time()?;
    Ok(ExitCode::from(3))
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
        "A coordinator listens on {address}. {MEMBERS} agents arrive {GAP:?} apart, and later rank {CRASHING_RANK} crashes. The first one's log:\n"
    );

    let begun = Instant::now();
    let mut members = Vec::new();
    for member in 0..MEMBERS {
        sleep(if member == 0 { Duration::ZERO } else { GAP });
        let mut agent = Command::new(programs.join("barrier-agent"))
            .args(["supervise", "--server", address, "--gang", "demo", "--size", &MEMBERS.to_string()])
            .args(["--member", &format!("node-{member}"), "--timeout", "1m", "--"])
            .args([this.as_os_str(), "work".as_ref()])
            .env_clear()
            .stdout(Stdio::piped())
            .stderr(if member == 0 { Stdio::inherit() } else { Stdio::null() })
            .spawn()?;
        members.push((begun.elapsed(), agent.stdout.take().ok_or("the agent has no output")?));
        children.push(agent);
    }

    let (mut rows, mut crash) = (Vec::new(), None);
    for (arrived, output) in members {
        let report = std::io::read_to_string(output)?;
        let times = report.lines().map(|line| line.parse().map(Duration::from_micros));
        let [started, ref crashed @ .., again] = times.collect::<Result<Vec<_>, _>>()?[..] else {
            return Err("a command did not run twice".into());
        };
        crash = crash.or(crashed.first().copied());
        rows.push((arrived, started, again));
    }
    let crash = crash.ok_or("no command crashed")?;
    let first = rows.iter().map(|row| row.1).min().unwrap_or_default();
    let milliseconds = |time: Duration, since| time.saturating_sub(since).as_secs_f64() * 1e3;
    println!("\nmember   arrived    started   after the crash");
    for (member, &(arrived, started, again)) in rows.iter().enumerate() {
        let (started, again) = (milliseconds(started, first), milliseconds(again, crash));
        println!("node-{member}  {:>6.1} s  {started:>+6.1} ms  {again:>+13.1} ms", arrived.as_secs_f64());
    }
    let [last, last_again] = [rows.iter().map(|row| row.1).max(), rows.iter().map(|row| row.2).max()];
    println!(
        "\nThey arrived over {:.1?} and started within {:.1} ms. After the crash, all ran again within {:.1} ms.",
        rows[MEMBERS - 1].0,
        milliseconds(last.unwrap_or_default(), first),
        milliseconds(last_again.unwrap_or_default(), crash)
    );
    Ok(())
}
