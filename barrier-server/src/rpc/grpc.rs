//! The `barrier.v1` service. It knows streams, and nothing of Kubernetes.

use std::{net::IpAddr, sync::Arc, time::Duration};

use barrier_proto::{
    JOURNAL_KEY,
    v1::{
        Attach, JoinRequest, JoinResponse, MeetRequest, MeetResponse, SuperviseRequest, SuperviseResponse,
        Supervisor,
        barrier_service_server::{BarrierService, BarrierServiceServer},
        join_response::Event,
        meet_request,
        supervisor_service_server::{SupervisorService, SupervisorServiceServer},
    },
};
use futures::StreamExt;
use tonic::{Request, Response, Status, Streaming, service::Routes};

use super::{
    answers::{Answers, LARGE_GANG, LINGER, Sent, as_seen_through, next},
    join_streams::JoinStream,
    listen::Ends,
    preauth::CallPermit,
    rank_groups::{Attachment, stepping_down},
    supervise::{Conversation, Orders, Supervised},
};
use crate::metrics::METRICS;

const MAX_MESSAGE_BYTES: usize = 16 * 1024;
const MAX_NAME_BYTES: usize = 253;
const ATTACH_TIMEOUT: Duration = Duration::from_secs(10);

/// Whatever has seats to give.
pub trait Backend: Send + Sync + 'static {
    type Supervised: Supervised;

    /// See `JoinRequest.journal`.
    fn journal(&self) -> Option<u64> {
        None
    }

    fn seat(
        self: &Arc<Self>,
        caller: Caller,
        request: JoinRequest,
    ) -> impl Future<Output = Result<JoinStream, Status>> + Send;

    fn attach(
        &self,
        caller: Caller,
        attach: Attach,
    ) -> impl Future<Output = Result<Attachment, Status>> + Send;

    fn supervise(
        self: &Arc<Self>,
        caller: Caller,
        supervisor: Supervisor,
    ) -> impl Future<Output = Result<(Self::Supervised, Orders), Status>> + Send;
}

pub struct Caller {
    pub token: Option<String>,
    pub address: IpAddr,
    pub permit: CallPermit,
}

pub async fn routes<V: Backend>(backend: Arc<V>) -> anyhow::Result<axum::Router> {
    let (reporter, health) = tonic_health::server::health_reporter();
    reporter.set_serving::<BarrierServiceServer<Service<V>>>().await;
    let reflection = || {
        tonic_reflection::server::Builder::configure()
            .register_encoded_file_descriptor_set(barrier_proto::DESCRIPTORS)
            .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
    };
    let supervisor = SupervisorServiceServer::new(Service(backend.clone()));
    let barrier = BarrierServiceServer::new(Service(backend)).max_decoding_message_size(MAX_MESSAGE_BYTES);
    let routes = Routes::new(barrier)
        .add_service(supervisor.max_decoding_message_size(MAX_MESSAGE_BYTES))
        .add_service(health.max_decoding_message_size(MAX_MESSAGE_BYTES))
        .add_service(reflection().build_v1()?.max_decoding_message_size(MAX_MESSAGE_BYTES))
        .add_service(reflection().build_v1alpha()?.max_decoding_message_size(MAX_MESSAGE_BYTES));
    Ok(routes.prepare().into_axum_router())
}

struct Service<V>(Arc<V>);

#[tonic::async_trait]
impl<V: Backend> BarrierService for Service<V> {
    type JoinStream = Answers<JoinResponse>;
    type MeetStream = Answers<MeetResponse>;

    async fn join(&self, request: Request<JoinRequest>) -> Result<Response<Self::JoinStream>, Status> {
        let mut response =
            Response::new(self.open_join(request).await.inspect_err(|status| METRICS.answered(status))?);
        if let Some(journal) = self.0.journal() {
            response.metadata_mut().insert(JOURNAL_KEY, journal.into());
        }
        Ok(response)
    }

    async fn meet(
        &self,
        request: Request<Streaming<MeetRequest>>,
    ) -> Result<Response<Self::MeetStream>, Status> {
        self.open_meet(request).await.map(Response::new).inspect_err(|status| METRICS.answered(status))
    }
}

#[tonic::async_trait]
impl<V: Backend> SupervisorService for Service<V> {
    type SuperviseStream = Answers<SuperviseResponse>;

    async fn supervise(
        &self,
        request: Request<Streaming<SuperviseRequest>>,
    ) -> Result<Response<Self::SuperviseStream>, Status> {
        self.open_supervise(request).await.map(Response::new).inspect_err(|status| METRICS.answered(status))
    }
}

impl<V: Backend> Service<V> {
    async fn open_supervise(
        &self,
        request: Request<Streaming<SuperviseRequest>>,
    ) -> Result<Answers<SuperviseResponse>, Status> {
        let (caller, ends) = caller(&request)?;
        let mut requests = request.into_inner();
        let first = tokio::time::timeout(ATTACH_TIMEOUT, requests.message()).await.unwrap_or(Ok(None))?;
        let mut first = first.unwrap_or_default();
        let unnamed = || Status::invalid_argument("the stream's first message must name its supervisor");
        let supervisor = first.supervisor.take().ok_or_else(unnamed)?;
        check_names(&supervisor.gang, &[&supervisor.member])?;
        Conversation::begin(self.0.supervise(caller, supervisor).await?, first, requests, ends.local)
    }

    async fn open_join(&self, request: Request<JoinRequest>) -> Result<Answers<JoinResponse>, Status> {
        let (caller, ends) = caller(&request)?;
        let request = request.into_inner();
        check_names(&request.gang, &[&request.member])?;
        if request.nonce == 0 {
            return Err(Status::invalid_argument(
                "the nonce is zero: set it to a random number, and keep that when reconnecting",
            ));
        }
        let wait = self.0.seat(caller, request).await?;
        Ok(responses(wait, ends.local))
    }

    async fn open_meet(
        &self,
        request: Request<Streaming<MeetRequest>>,
    ) -> Result<Answers<MeetResponse>, Status> {
        let (caller, _) = caller(&request)?;
        let mut requests = request.into_inner();
        let first = tokio::time::timeout(ATTACH_TIMEOUT, requests.message()).await.unwrap_or(Ok(None))?;
        let Some(meet_request::Event::Attach(attach)) = first.and_then(|first| first.event) else {
            return Err(Status::invalid_argument("the stream must open with attach"));
        };
        check_names(&attach.gang, &[&attach.member, &attach.cohort])?;
        Ok(answers(self.0.attach(caller, attach).await?, requests))
    }
}

fn caller<T>(request: &Request<T>) -> Result<(Caller, Ends), Status> {
    let known =
        request.extensions().get::<Ends>().copied().zip(request.extensions().get::<CallPermit>().cloned());
    let (ends, permit) = known.ok_or_else(|| Status::internal("the connection has no address"))?;
    Ok((Caller { token: bearer_token(request), address: ends.remote, permit }, ends))
}

fn bearer_token<T>(request: &Request<T>) -> Option<String> {
    let (scheme, token) = request.metadata().get("authorization")?.to_str().ok()?.split_once(' ')?;
    scheme.eq_ignore_ascii_case("bearer").then(|| token.trim().to_owned())
}

fn check_names(gang: &str, others: &[&str]) -> Result<(), Status> {
    if gang.is_empty() {
        return Err(Status::invalid_argument("the gang's name is empty"));
    }
    if others.iter().chain([&gang]).any(|name| name.len() > MAX_NAME_BYTES) {
        return Err(Status::invalid_argument(format!(
            "the names of a gang, a member and a cohort may have at most {MAX_NAME_BYTES} bytes"
        )));
    }
    Ok(())
}

/// Requests are read only while answers are, so a slow reader holds up nobody but itself.
fn answers(attachment: Attachment, requests: Streaming<MeetRequest>) -> Answers<MeetResponse> {
    let stream =
        futures::stream::try_unfold((attachment, Some(requests)), async |(mut attachment, mut requests)| {
            loop {
                if requests.is_none() && attachment.try_finish() {
                    return Ok(None);
                }
                tokio::select! {
                    biased;
                    answer = attachment.answers.recv() => {
                        let answer = answer.ok_or_else(stepping_down)?.map_err(|status| *status)?;
                        return Ok(Some((Arc::unwrap_or_clone(answer), (attachment, requests))));
                    }
                    Some(request) = async { Some(requests.as_mut()?.message().await) } => match request? {
                        Some(request) => request.event.map_or(Ok(()), |event| attachment.hear(event))?,
                        None => requests = None,
                    }
                }
            }
        });
    stream.boxed()
}

/// Nothing queues: a slow reader skips to the latest progress.
fn responses(wait: JoinStream, local: IpAddr) -> Answers<JoinResponse> {
    let stream = futures::stream::unfold(Some((wait, Sent::Nothing)), move |state| async move {
        let (mut wait, sent) = state?;
        let (event, sent) = match &sent {
            Sent::Release { size } => {
                // Ending a stream costs as much as a release, so in a large gang it waits until all have theirs.
                if *size >= LARGE_GANG {
                    Box::pin(tokio::time::sleep(LINGER)).await;
                }
                return None;
            }
            Sent::Nothing | Sent::Progress(_) => match next(&mut wait, &sent).await {
                Ok(Event::Progress(progress)) => {
                    (Event::Progress(progress.clone()), Sent::Progress(progress))
                }
                Ok(Event::Release(release)) => {
                    let size = release.size;
                    (Event::Release(as_seen_through(local, release)), Sent::Release { size })
                }
                Err(status) => return Some((Err(status), None)),
            },
        };
        Some((Ok(JoinResponse { event: Some(event) }), Some((wait, sent))))
    });
    stream.boxed()
}
