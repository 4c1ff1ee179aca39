//! What a member is sent while it waits, whichever service it has called.

use std::{
    net::IpAddr,
    time::{Duration, Instant},
};

use barrier_proto::{
    keepalive::on_tick,
    v1::{Progress, Release, join_response::Event},
};
use futures::stream::BoxStream;
use tonic::Status;

use super::{join_streams::JoinStream, rank_groups::stepping_down};

pub const LARGE_GANG: u32 = 1000;

pub const LINGER: Duration = Duration::from_secs(1);

pub type Answers<T> = BoxStream<'static, Result<T, Status>>;

/// A stream's last message.
pub enum Sent {
    Nothing,
    Progress(Progress),
    Release { size: u32 },
}

pub async fn next(wait: &mut JoinStream, sent: &Sent) -> Result<Event, Status> {
    if let Some(first) = wait.first.take().filter(|_| wait.verdict.is_empty()) {
        return Ok(Event::Progress(first));
    }
    loop {
        let news = async {
            wait.progress.changed().await.ok()?;
            if !wait.lag.is_zero() {
                Box::pin(tokio::time::sleep_until(on_tick(Instant::now() + wait.lag).into())).await;
            }
            Some(())
        };
        tokio::select! {
            biased;
            verdict = &mut wait.verdict => {
                return verdict.unwrap_or_else(|_| Err(stepping_down())).map(Event::Release);
            }
            Some(()) = news => {
                let progress = wait.progress.borrow_and_update();
                if !matches!(sent, Sent::Progress(last) if *last == *progress) {
                    return Ok(Event::Progress(progress.clone()));
                }
            }
        }
    }
}

/// A leader that came over loopback is on this host, which others reach as they reached us.
pub fn as_seen_through(local: IpAddr, mut release: Release) -> Release {
    if release.leader_addr.parse().is_ok_and(|leader: IpAddr| leader.is_loopback()) {
        release.leader_addr = local.to_string();
    }
    release
}
