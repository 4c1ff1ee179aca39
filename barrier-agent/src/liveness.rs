//! Makes a container's liveness probe for the kubelet, which would kill a container that waits for its next round.

use std::{
    env,
    ffi::OsString,
    io::{self, BufRead, BufReader, Read, Write},
    net::TcpStream,
    process::Command,
    time::Duration,
};

use barrier_core::{pod_files::POD_IP, text::printable};

use crate::{
    exit::{FAILED, Failure},
    state,
};

#[derive(clap::Args)]
pub struct ProbeArgs {
    /// Pass until the command has run for this many seconds
    #[arg(long)]
    after: u64,
    /// Connect to this port, and run no command
    #[arg(long)]
    port: Option<u16>,
    /// [default: the pod's address]
    #[arg(long, default_value = "")]
    host: String,
    /// Get this over HTTP
    #[arg(long)]
    path: Option<String>,
    #[arg(long)]
    header: Vec<String>,
    /// Kept for the webhook
    #[arg(long)]
    was: Option<String>,
    #[arg(trailing_var_arg = true)]
    command: Vec<OsString>,
}

/// The kubelet enforces the probe's timeout.
pub fn probe(container: &str, args: &ProbeArgs) -> Result<(), Failure> {
    let marker = state::running_marker(container);
    let Some(age) = state::age(&marker).filter(|&age| age >= Duration::from_secs(args.after)) else {
        return Ok(());
    };
    match args.port.map_or_else(|| run(&args.command), |port| connect(args, port)) {
        // The round may have ended meanwhile.
        Err(error) if state::age(&marker) >= Some(age) => Err(Failure::new(FAILED, error.to_string())),
        _ => Ok(()),
    }
}

fn run(words: &[OsString]) -> io::Result<()> {
    let (program, arguments) = words.split_first().ok_or(io::ErrorKind::InvalidInput)?;
    let status = Command::new(program).args(arguments).status()?;
    if status.success() { Ok(()) } else { Err(io::Error::other(format!("{program:?}: {status}"))) }
}

fn connect(args: &ProbeArgs, port: u16) -> io::Result<()> {
    let mut stream = match &*args.host {
        "" => TcpStream::connect((pod_address()?, port))?,
        host => TcpStream::connect((host, port))?,
    };
    let Some(path) = &args.path else { return Ok(()) };
    let names_host = args.header.iter().any(|header| header.to_lowercase().starts_with("host:"));
    let host = (!names_host).then_some(format!("Host: {}", stream.peer_addr()?));
    let headers: String = host.iter().chain(&args.header).map(|header| format!("{header}\r\n")).collect();
    let path = path.strip_prefix('/').unwrap_or(path).replace(' ', "%20");
    stream.write_all(format!("GET /{path} HTTP/1.1\r\n{headers}Connection: close\r\n\r\n").as_bytes())?;
    let (mut answer, mut line) = (BufReader::new(stream.take(10 * 1024)), String::new());
    answer.read_line(&mut line)?;
    // Closing with a body unread would reset the server's connection.
    let _ = io::copy(&mut answer, &mut io::sink());
    match line.split_whitespace().nth(1).and_then(|code| code.parse().ok()) {
        Some(200..400) => Ok(()),
        _ => Err(io::Error::other(format!("the HTTP probe failed: {}", printable(line.trim(), 100)))),
    }
}

fn pod_address() -> io::Result<String> {
    env::var(POD_IP).map_err(|error| io::Error::other(format!("{POD_IP}: {error}")))
}
