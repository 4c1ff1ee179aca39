//! The command that the agent becomes, or starts.

use std::{
    env,
    ffi::{OsStr, OsString},
    io,
    os::unix::process::CommandExt,
    path::{Path, PathBuf},
    process::Command,
};

use rustix::fs::{Access, access};

use crate::exit::{Failure, NOT_EXECUTABLE, NOT_FOUND, USAGE};

pub struct Pending(pub Command);

impl Pending {
    /// Looks for the program before taking a seat, so that no gang starts for a member that cannot.
    pub fn new(words: &[OsString]) -> Result<Self, Failure> {
        let Some((program, arguments)) = words.split_first() else {
            return Err(Failure::new(USAGE, "exec needs a command: barrier-agent exec -- COMMAND..."));
        };
        let existing: Vec<_> = candidates(program).into_iter().filter(|path| path.exists()).collect();
        if existing.is_empty() {
            return Err(Failure::new(NOT_FOUND, format!("{program:?}: command not found")));
        }
        if !existing.iter().any(|path| path.is_file() && access(path, Access::EXEC_OK).is_ok()) {
            return Err(Failure::new(NOT_EXECUTABLE, format!("{program:?} is not an executable file")));
        }
        let mut command = Command::new(program);
        command.args(arguments);
        crate::arguments::variables().for_each(|name| _ = command.env_remove(name));
        Ok(Self(command))
    }

    /// Returns only if the command could not be started.
    pub fn exec(mut self, variables: Vec<(&str, OsString)>) -> Failure {
        let error = self.0.envs(variables).exec();
        self.cannot_run(&error)
    }

    pub fn cannot_run(&self, error: &io::Error) -> Failure {
        let code = if error.kind() == io::ErrorKind::NotFound { NOT_FOUND } else { NOT_EXECUTABLE };
        Failure::new(code, format!("cannot run {:?}: {error}", self.0.get_program()))
    }
}

fn candidates(program: &OsStr) -> Vec<PathBuf> {
    if program.is_empty() || program.as_encoded_bytes().contains(&b'/') {
        return vec![Path::new(program).to_owned()];
    }
    let search_path = env::var_os("PATH").unwrap_or_else(|| "/bin:/usr/bin".into());
    env::split_paths(&search_path).map(|directory| directory.join(program)).collect()
}
