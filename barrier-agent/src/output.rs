//! Passes a command's output on, and keeps its end.

use std::{
    io::{self, PipeWriter, Read},
    os::fd::AsFd,
    sync::{Arc, Mutex, PoisonError},
    thread,
    time::Duration,
};

use barrier_core::text::last_lines;
use rustix::io::{Errno, write};
use tokio::sync::oneshot;

/// What a pipe holds.
const READ_BYTES: usize = 64 * 1024;

pub struct Copier {
    tail: Arc<Mutex<Vec<u8>>>,
    kept_bytes: usize,
    /// Closed once every writer has gone and all is passed on.
    done: Option<oneshot::Receiver<()>>,
}

impl Copier {
    /// On a thread, so that a slow reader holds up the command, as it would without the agent, and nothing else.
    pub fn start(
        to: impl AsFd + Send + 'static,
        kept_bytes: usize,
        mut scan: impl FnMut(&[u8]) + Send + 'static,
    ) -> io::Result<(Self, PipeWriter)> {
        let ((mut reader, writer), (running, done)) = (io::pipe()?, oneshot::channel());
        let tail = Arc::<Mutex<Vec<u8>>>::default();
        let copier = Self { tail: tail.clone(), kept_bytes, done: Some(done) };
        thread::Builder::new().spawn(move || {
            let (_running, mut buffer) = (running, [0; READ_BYTES]);
            loop {
                let output = match reader.read(&mut buffer) {
                    Err(error) if error.kind() == io::ErrorKind::Interrupted => continue,
                    Ok(length @ 1..) => &buffer[..length],
                    _ => return,
                };
                scan(output);
                // More than is shown, so that a line that is cut can be dropped.
                keep(&mut tail.lock().unwrap_or_else(PoisonError::into_inner), output, 2 * kept_bytes);
                // The command then finds its own pipe closed.
                if write_all(&to, output).is_err() {
                    return;
                }
            }
        })?;
        Ok((copier, writer))
    }

    pub async fn finish(&mut self) {
        if let Some(done) = &mut self.done {
            let _ = done.await;
        }
        self.done = None;
    }

    pub fn last_lines(&self) -> String {
        let tail = self.tail.lock().unwrap_or_else(PoisonError::into_inner);
        last_lines(&String::from_utf8_lossy(&tail), self.kept_bytes).to_owned()
    }
}

fn keep(tail: &mut Vec<u8>, output: &[u8], limit: usize) {
    tail.extend(&output[output.len().saturating_sub(limit)..]);
    tail.drain(..tail.len().saturating_sub(limit));
}

/// The standard library would buffer, and would give up on a descriptor that the command has made non-blocking.
fn write_all(to: impl AsFd, mut output: &[u8]) -> Result<(), Errno> {
    while !output.is_empty() {
        match write(&to, output) {
            Ok(written) => output = &output[written..],
            Err(Errno::AGAIN | Errno::INTR) => thread::sleep(Duration::from_millis(1)),
            Err(error) => return Err(error),
        }
    }
    Ok(())
}
