//! The `barrier.v1` service. It knows streams, and nothing of Kubernetes.

use std::{net::IpAddr, sync::Arc};

use barrier_proto::v1::{
    JoinRequest, JoinResponse, MeetRequest, MeetResponse, Progress, Release,
    barrier_service_server::{BarrierService, BarrierServiceServer},
    join_response::Event,
};
use futures::{StreamExt, stream::BoxStream};
use tonic::{Request, Response, Status, Streaming, service::Routes};

use crate::{listen::Ends, room::Wait};

const MAX_MESSAGE_BYTES: usize = 16 * 1024;
const MAX_NAME_BYTES: usize = 253;

/// Whatever has seats to give.
pub trait Venue: Send + Sync + 'static {
    fn seat(
        self: &Arc<Self>,
        caller: Caller,
        request: JoinRequest,
    ) -> impl Future<Output = Result<Wait, Status>> + Send;
}

pub struct Caller {
    pub token: Option<String>,
    pub address: IpAddr,
}

pub async fn routes<V: Venue>(venue: Arc<V>) -> anyhow::Result<axum::Router> {
    let (reporter, health) = tonic_health::server::health_reporter();
    reporter.set_serving::<BarrierServiceServer<Service<V>>>().await;
    let reflection = || {
        tonic_reflection::server::Builder::configure()
            .register_encoded_file_descriptor_set(barrier_proto::DESCRIPTORS)
            .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
    };
    let barrier = BarrierServiceServer::new(Service(venue)).max_decoding_message_size(MAX_MESSAGE_BYTES);
    let routes = Routes::new(barrier)
        .add_service(health)
        .add_service(reflection().build_v1()?)
        .add_service(reflection().build_v1alpha()?);
    Ok(routes.prepare().into_axum_router())
}

struct Service<V>(Arc<V>);

#[tonic::async_trait]
impl<V: Venue> BarrierService for Service<V> {
    type JoinStream = BoxStream<'static, Result<JoinResponse, Status>>;
    type MeetStream = BoxStream<'static, Result<MeetResponse, Status>>;

    async fn join(&self, request: Request<JoinRequest>) -> Result<Response<Self::JoinStream>, Status> {
        let ends = *request
            .extensions()
            .get::<Ends>()
            .ok_or_else(|| Status::internal("the connection has no address"))?;
        let caller = Caller { token: bearer_token(&request), address: ends.remote };
        let request = request.into_inner();
        check(&request)?;
        let wait = self.0.seat(caller, request).await?;
        Ok(Response::new(responses(wait, ends.local)))
    }

    async fn meet(&self, _: Request<Streaming<MeetRequest>>) -> Result<Response<Self::MeetStream>, Status> {
        Err(Status::unimplemented("this coordinator does not serve named barriers"))
    }
}

fn bearer_token<T>(request: &Request<T>) -> Option<String> {
    let (scheme, token) = request.metadata().get("authorization")?.to_str().ok()?.split_once(' ')?;
    scheme.eq_ignore_ascii_case("bearer").then(|| token.trim().to_owned())
}

fn check(request: &JoinRequest) -> Result<(), Status> {
    let problem = if request.gang.is_empty() {
        "the gang's name is empty".to_owned()
    } else if request.gang.len().max(request.member.len()) > MAX_NAME_BYTES {
        format!("the names of a gang and of a member may have at most {MAX_NAME_BYTES} bytes")
    } else if request.nonce == 0 {
        "the nonce is zero: set it to a random number, and keep that when reconnecting".to_owned()
    } else {
        return Ok(());
    };
    Err(Status::invalid_argument(problem))
}

/// Nothing queues: a slow reader skips to the latest progress.
fn responses(wait: Wait, local: IpAddr) -> BoxStream<'static, Result<JoinResponse, Status>> {
    let stream = futures::stream::unfold(Some((wait, None)), move |state| async move {
        let (mut wait, sent) = state?;
        let (event, rest) = match next(&mut wait, sent.as_ref()).await {
            Ok(Event::Progress(progress)) => {
                (Ok(Event::Progress(progress.clone())), Some((wait, Some(progress))))
            }
            Ok(Event::Release(release)) => (Ok(Event::Release(as_seen_through(local, release))), None),
            Err(status) => (Err(status), None),
        };
        Some((event.map(|event| JoinResponse { event: Some(event) }), rest))
    });
    stream.boxed()
}

async fn next(wait: &mut Wait, sent: Option<&Progress>) -> Result<Event, Status> {
    if let Some(first) = wait.first.take().filter(|_| wait.verdict.is_empty()) {
        return Ok(Event::Progress(first));
    }
    loop {
        tokio::select! {
            biased;
            verdict = &mut wait.verdict => {
                return verdict.unwrap_or_else(|_| Err(Status::unavailable("the coordinator is stepping down"))).map(Event::Release);
            }
            Ok(()) = wait.progress.changed() => {
                let progress = wait.progress.borrow_and_update();
                if sent != Some(&*progress) {
                    return Ok(Event::Progress(progress.clone()));
                }
            }
        }
    }
}

/// A leader that came over loopback is on this host, which others reach as they reached us.
fn as_seen_through(local: IpAddr, mut release: Release) -> Release {
    if release.leader_addr.parse().is_ok_and(|leader: IpAddr| leader.is_loopback()) {
        release.leader_addr = local.to_string();
    }
    release
}
