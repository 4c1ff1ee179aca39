//! How a link gets its connections: to the seat's relay while that works, and else to the coordinator.

use std::{
    io,
    net::SocketAddr,
    os::{
        fd::{AsRawFd, RawFd},
        unix::process::CommandExt,
    },
    path::PathBuf,
    pin::Pin,
    process::{Command, Stdio},
    sync::{
        Arc,
        atomic::{AtomicI32, Ordering},
    },
    time::Duration,
};

use barrier_proto::v1::{
    Attach, MeetRequest, MeetResponse, barrier_service_client::BarrierServiceClient, meet_request::Event,
};
use futures::{Sink, SinkExt, StreamExt, TryStreamExt, stream::BoxStream};
use tokio::{
    net::UnixStream,
    sync::oneshot,
    time::{sleep, timeout},
};

use super::{frames::frames, setup::Home};
use crate::{Error, ErrorKind, coordinator::CONNECT_TIMEOUT, pod, variables::Variables};

/// A relay that keeps ending has been refused, and the rank learns why by asking for itself.
const RELAY_TRIES: u32 = 3;
const RELAY_POLL: Duration = Duration::from_millis(5);

pub struct Route {
    home: Home,
    relay: Option<Relay>,
    leader: Option<SocketAddr>,
    pub descriptor: Descriptor,
}

pub struct Relay {
    agent: PathBuf,
    variables: Variables,
    socket: PathBuf,
    tries: u32,
}

/// An open stream. The fields are dropped in this order, so the descriptor is forgotten before it is closed.
pub struct Wire {
    _in_use: InUse,
    pub requests: Pin<Box<dyn Sink<MeetRequest, Error = Error> + Send>>,
    pub answers: BoxStream<'static, Result<MeetResponse, Error>>,
}

/// The socket of the open stream, if there is one.
#[derive(Clone)]
pub struct Descriptor(Arc<AtomicI32>);

struct InUse(Descriptor);

impl Route {
    pub fn new(home: Home, relay: Option<Relay>) -> Self {
        Self { home, relay, leader: None, descriptor: Descriptor(Arc::new(AtomicI32::new(-1))) }
    }

    pub async fn open(&mut self, attach: Attach) -> Result<Wire, Error> {
        let first = MeetRequest { event: Some(Event::Attach(attach)) };
        if let Some(relay) = &mut self.relay {
            match timeout(CONNECT_TIMEOUT, relay.connect()).await {
                Ok(Ok(stream)) => return self.through_relay(stream, first).await,
                _ => self.relay = None,
            }
        }
        let silence = |_| Error::new(ErrorKind::Unreachable, "the coordinator does not answer");
        let opened =
            timeout(CONNECT_TIMEOUT * 2, self.to_coordinator(first)).await.map_err(silence).flatten();
        self.leader = opened.as_ref().err().and_then(|error| error.leader);
        opened
    }

    pub fn is_final(&self, error: &Error) -> bool {
        match error.kind() {
            ErrorKind::Unreachable => false,
            // The kubelet renews the token.
            ErrorKind::Unauthenticated => !matches!(self.home, Home::Pod),
            _ => true,
        }
    }

    async fn through_relay(&self, stream: UnixStream, first: MeetRequest) -> Result<Wire, Error> {
        let in_use = self.descriptor.set(stream.as_raw_fd());
        let (requests, answers) = frames(stream);
        let lost = |error: io::Error| Error::unreachable("lost the connection to the agent", &error);
        let mut wire = Wire {
            _in_use: in_use,
            requests: Box::pin(requests.sink_map_err(lost)),
            answers: answers.map_err(lost).boxed(),
        };
        wire.requests.send(first).await?;
        Ok(wire)
    }

    async fn to_coordinator(&self, first: MeetRequest) -> Result<Wire, Error> {
        let coordinator = match &self.home {
            Home::Pod => pod::coordinator()?,
            Home::Standalone { coordinator, .. } => (**coordinator).clone(),
        };
        let (channel, descriptor) = coordinator.open(self.leader).await?;
        let mut client = BarrierServiceClient::new(channel);
        let (requests, sent) = futures::channel::mpsc::channel(16);
        let answers = client.meet(coordinator.request(futures::stream::iter([first]).chain(sent))).await?;
        let lost = |_| Error::new(ErrorKind::Unreachable, "lost the connection to the coordinator");
        Ok(Wire {
            _in_use: self.descriptor.set(descriptor),
            requests: Box::pin(requests.sink_map_err(lost)),
            answers: answers.into_inner().map_err(Error::from).boxed(),
        })
    }
}

impl Relay {
    pub fn new(agent: PathBuf, variables: Variables, socket: PathBuf) -> Self {
        Self { agent, variables, socket, tries: 0 }
    }

    /// Starts the relay if none listens. Of several that start at once, all but one leave again.
    async fn connect(&mut self) -> io::Result<UnixStream> {
        self.tries += 1;
        if self.tries > RELAY_TRIES {
            return Err(io::ErrorKind::ConnectionReset.into());
        }
        let mut started: Option<oneshot::Receiver<bool>> = None;
        loop {
            if let Ok(stream) = UnixStream::connect(&self.socket).await {
                return Ok(stream);
            }
            match started.as_mut().map(oneshot::Receiver::try_recv) {
                // An agent from before there were named barriers, or a socket that cannot be made.
                Some(Ok(false)) => return Err(io::ErrorKind::Unsupported.into()),
                Some(Err(oneshot::error::TryRecvError::Empty)) => {}
                _ => started = Some(self.start()?),
            }
            sleep(RELAY_POLL).await;
        }
    }

    /// In a process group of its own, as it must outlive the rank that starts it. Tells whether it ended well.
    fn start(&self) -> io::Result<oneshot::Receiver<bool>> {
        let mut command = Command::new(&self.agent);
        command.arg("relay").arg(&self.socket).env_clear().envs(&self.variables).process_group(0);
        let mut child = command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null()).spawn()?;
        let (ended, receiver) = oneshot::channel();
        std::thread::Builder::new()
            .spawn(move || ended.send(child.wait().is_ok_and(|status| status.success())))?;
        Ok(receiver)
    }
}

impl Descriptor {
    pub fn get(&self) -> Option<RawFd> {
        Some(self.0.load(Ordering::SeqCst)).filter(|&descriptor| descriptor >= 0)
    }

    fn set(&self, descriptor: RawFd) -> InUse {
        self.0.store(descriptor, Ordering::SeqCst);
        InUse(self.clone())
    }
}

impl Drop for InUse {
    fn drop(&mut self) {
        self.0.0.store(-1, Ordering::SeqCst);
    }
}
