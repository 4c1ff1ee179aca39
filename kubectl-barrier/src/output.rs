//! What a command prints.

use std::io::{self, Write};

use barrier_core::text::printable;

pub struct Output {
    pub text: String,
    pub succeeded: bool,
}

impl Output {
    pub fn print(self) -> anyhow::Result<bool> {
        match io::stdout().write_all(self.text.as_bytes()) {
            Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(error.into()),
            _ => Ok(self.succeeded),
        }
    }
}

impl From<String> for Output {
    fn from(text: String) -> Self {
        Self { text, succeeded: true }
    }
}

pub fn complain(kind: &str, text: &str) {
    let lines: Vec<_> = text.lines().map(|line| printable(line, 1000)).collect();
    let _ = writeln!(io::stderr(), "{kind}: {}", lines.join("\n  "));
}
