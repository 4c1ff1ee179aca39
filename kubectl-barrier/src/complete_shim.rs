//! Passes kubectl's request for completions on to the plug-in beside it.

use std::{env, io, process::Command};

fn main() -> io::Result<()> {
    let plug_in = env::current_exe()?.with_file_name("kubectl-barrier");
    Command::new(plug_in).args(["complete", "--"]).args(env::args_os().skip(1)).status().map(drop)
}
