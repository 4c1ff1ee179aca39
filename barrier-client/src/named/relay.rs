//! The agent's side of named barriers: the ranks of a seat share its one connection to the coordinator.
//!
//! They speak the messages of `Meet` over a Unix socket, each after its length as 4 big-endian bytes.
//! The relay keeps nothing that they cannot tell another.

use std::{collections::HashSet, fs, io, path::Path, pin::Pin, time::Duration};

use barrier_core::named::{MAX_LOCAL_RANKS, MAX_OPEN_MEETINGS};
use barrier_proto::v1::{Attach, MeetRequest, MeetResponse, meet_request::Event};
use futures::{
    Sink, SinkExt, StreamExt,
    stream::{BoxStream, FuturesUnordered},
};
use tokio::{
    net::{UnixListener, UnixStream},
    time::{Instant, sleep, timeout},
};

use super::{
    claim,
    frames::frames,
    link::Link,
    route::Route,
    setup::{Home, environment},
};
use crate::Error;

const FIRST_RANK: Duration = Duration::from_secs(10);
/// How long it stays with no rank. One that comes later starts another.
const LINGER: Duration = Duration::from_secs(1);

/// Serves `socket` until its ranks have gone. Returns at once if another process serves it.
pub async fn serve(socket: &Path) -> Result<(), Error> {
    let home = Home::read(&environment())?;
    let cannot_listen = |error| Error::invalid(format!("cannot listen on {}: {error}", socket.display()));
    let Some(_only_relay) = claim::lock(&socket.with_extension("lock")).map_err(cannot_listen)? else {
        return Ok(());
    };
    let _ = fs::remove_file(socket);
    let listener = UnixListener::bind(socket).map_err(cannot_listen)?;
    claim::share(socket);

    let relayed = relay(listener, socket, home).await;
    let _ = fs::remove_file(socket);
    relayed
}

async fn relay(listener: UnixListener, socket: &Path, home: Home) -> Result<(), Error> {
    let Ok(Ok((first, _))) = timeout(FIRST_RANK, listener.accept()).await else { return Ok(()) };
    let Some((attach, first)) = greet(first).await else { return Ok(()) };
    let (link, running) =
        Link::new(Route::new(home, None), Attach { only_local_rank: None, ..attach.clone() });
    let serve_ranks = async move {
        // One may have died together with an earlier relay.
        for local_rank in claim::departed(socket, attach.local_ranks.min(MAX_LOCAL_RANKS)) {
            link.depart(local_rank).await;
        }
        let (mut greetings, mut ranks) = (FuturesUnordered::new(), FuturesUnordered::new());
        ranks.push(first.serve(&link));
        loop {
            let count = greetings.len() + ranks.len();
            tokio::select! {
                Ok((stream, _)) = listener.accept(), if count < MAX_LOCAL_RANKS as usize => greetings.push(greet(stream)),
                Some(greeted) = greetings.next() => {
                    let agrees = |(theirs, _): &(Attach, _)| theirs.local_ranks == attach.local_ranks;
                    ranks.extend(greeted.filter(agrees).map(|(_, rank)| rank.serve(&link)));
                }
                Some(()) = ranks.next() => {}
                () = sleep(LINGER), if count == 0 => return Ok(()),
            }
        }
    };
    tokio::try_join!(running, serve_ranks).map(drop)
}

/// A rank's connection.
struct LocalRank {
    local_rank: u32,
    answers: Pin<Box<dyn Sink<MeetResponse, Error = io::Error> + Send>>,
    requests: BoxStream<'static, io::Result<MeetRequest>>,
}

async fn greet(stream: UnixStream) -> Option<(Attach, LocalRank)> {
    let (answers, requests) = frames::<MeetResponse, MeetRequest>(stream);
    let mut requests = requests.boxed();
    let Event::Attach(attach) = timeout(FIRST_RANK, requests.next()).await.ok()??.ok()?.event? else {
        return None;
    };
    let local_rank = attach.only_local_rank.filter(|&rank| rank < attach.local_ranks)?;
    Some((attach, LocalRank { local_rank, answers: Box::pin(answers), requests }))
}

impl LocalRank {
    async fn serve(mut self, link: &Link) {
        let (mut waits, mut awaited) = (FuturesUnordered::new(), HashSet::new());
        loop {
            tokio::select! {
                Some(answer) = waits.next() => {
                    let Ok(answer): Result<MeetResponse, _> = answer else { return };
                    answer.meeting.iter().for_each(|meeting| _ = awaited.remove(meeting));
                    if self.answers.send(answer).await.is_err() {
                        break;
                    }
                }
                request = self.requests.next() => match request.and_then(Result::ok).map(|request| request.event) {
                    // A wait that was given up and taken up again.
                    Some(Some(Event::Arrive(arrive))) if !awaited.insert(arrive.meeting.clone().unwrap_or_default()) => {}
                    Some(Some(Event::Arrive(arrive))) if waits.len() < MAX_OPEN_MEETINGS => {
                        let timeout = Some(Duration::from_millis(arrive.timeout_ms)).filter(|timeout| !timeout.is_zero());
                        let deadline = timeout.and_then(|timeout| Instant::now().checked_add(timeout));
                        waits.push(link.arrive(arrive.meeting.unwrap_or_default(), self.local_rank, arrive.value, deadline));
                    }
                    Some(Some(Event::Recall(answer))) => link.recall(answer).await,
                    Some(None) => {}
                    _ => break,
                },
            }
        }
        link.depart(self.local_rank).await;
    }
}
