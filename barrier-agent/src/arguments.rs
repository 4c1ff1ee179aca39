//! Keeps a user's command out of the agent's own command line.
//!
//! Helper containers and probes often look for the trainer with `pgrep -f train.py`. They would find the agent,
//! which outlives the command. So an injected agent that stays moves its arguments into variables.

use std::{env, ffi::OsString, os::unix::process::CommandExt, process::Command};

const PREFIX: &str = "JOBSET_BARRIER_ARGUMENT_";

/// The program's name and its arguments, as they were first given. To move them, this runs the program again.
pub fn take() -> Vec<OsString> {
    let mut arguments: Vec<_> = env::args_os().collect();
    if arguments.len() == 2 {
        arguments.extend(variables().filter_map(env::var_os));
    } else if let [name, verb, rest @ ..] = &arguments[..]
        && (verb == "supervise" || verb == "live")
        && is_injected(&arguments)
        && let Ok(program) = env::current_exe()
    {
        // If that fails, the agent still does the rest of its work.
        let _ = Command::new(program).arg0(name).arg(verb).envs(names().zip(rest)).exec();
    }
    arguments
}

/// Whether the webhook wrote them.
pub fn is_injected(arguments: &[OsString]) -> bool {
    arguments.get(2).is_some_and(|argument| argument.as_encoded_bytes().starts_with(b"--container="))
}

/// The variables that hold arguments, which a command must not inherit.
pub fn variables() -> impl Iterator<Item = String> {
    names().take_while(|name| env::var_os(name).is_some())
}

fn names() -> impl Iterator<Item = String> {
    (0_usize..).map(|number| format!("{PREFIX}{number}"))
}
