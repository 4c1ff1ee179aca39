//! Exit codes, from sysexits.h and the shell.

use std::io::{self};

use barrier_client::{Error, ErrorKind};

pub const FAILED: u8 = 1;
pub const USAGE: u8 = 2;
pub const DISAGREEMENT: u8 = 65;
pub const NO_COORDINATOR: u8 = 69;
pub const ABORTED: u8 = 70;
pub const TIMED_OUT: u8 = 75;
pub const NOT_AUTHORISED: u8 = 77;
pub const NOT_EXECUTABLE: u8 = 126;
pub const NOT_FOUND: u8 = 127;
pub const INTERRUPTED: u8 = 130;
pub const TERMINATED: u8 = 143;

pub struct Failure {
    pub code: u8,
    pub message: String,
}

impl Failure {
    pub fn new(code: u8, message: impl Into<String>) -> Self {
        Self { code, message: message.into() }
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        let code = match error.kind() {
            ErrorKind::Invalid => USAGE,
            ErrorKind::Disagreement => DISAGREEMENT,
            ErrorKind::Unreachable => NO_COORDINATOR,
            ErrorKind::Aborted => ABORTED,
            ErrorKind::TimedOut => TIMED_OUT,
            ErrorKind::Unauthenticated | ErrorKind::Forbidden => NOT_AUTHORISED,
            _ => FAILED,
        };
        Self::new(code, error.to_string())
    }
}

pub fn cannot_start(error: io::Error) -> Failure {
    Failure::new(FAILED, format!("cannot start: {error}"))
}
