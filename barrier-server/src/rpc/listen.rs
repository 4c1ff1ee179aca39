//! One accept loop for gRPC, the webhook and the probes. Tonic's own has no handshake timeout, a
//! backlog of 128, and spins when descriptors run out.

use std::{
    convert::Infallible,
    io,
    net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr},
    sync::Arc,
    time::Duration,
};

use anyhow::Context;
use axum::{
    Router,
    body::Body,
    response::{IntoResponse, Response},
};
use barrier_proto::keepalive::{SERVER, Silence};
use futures::TryFutureExt;
use http_body_util::BodyExt;
use hyper::{Request, StatusCode, body::Incoming, header::CONTENT_TYPE};
use hyper_util::{
    rt::{TokioExecutor, TokioIo, TokioTimer},
    server::conn::auto::Builder,
};
use tokio::{
    net::{TcpListener, TcpSocket, TcpStream},
    time::{sleep, timeout},
};
use tokio_rustls::{TlsAcceptor, server::TlsStream};
use tower::ServiceExt;

use super::preauth::{CallPermit, Connection, MAX_CALLS, PreauthLimiter};
use crate::metrics::METRICS;

const BACKLOG: u32 = 16_384;
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(20);
const MAX_STREAMS: u32 = 128;
const MAX_HEADER_BYTES: u32 = 16 * 1024;
/// What a peer can send before we read it.
const WINDOW_BYTES: u32 = 64 * 1024;

/// The first byte of a TLS handshake.
const HANDSHAKE_RECORD: u8 = 0x16;

#[derive(Clone)]
pub enum Transport {
    Plain,
    Tls(TlsAcceptor),
    /// A caller on loopback may also do without TLS.
    TlsBeyondLoopback(TlsAcceptor),
}

/// The two ends of a request's connection.
#[derive(Clone, Copy, Debug)]
pub struct Ends {
    pub remote: IpAddr,
    pub local: IpAddr,
}

/// Binds `address`, which defaults to `:port`. With no host it binds every address, with IPv6 where there is any.
pub async fn bind(address: Option<&str>, port: u16) -> anyhow::Result<TcpListener> {
    let only_port = address.and_then(|address| address.strip_prefix(':')?.parse().ok());
    let Some(address) = address.filter(|_| only_port.is_none()) else {
        let port = only_port.unwrap_or(port);
        let listener = bind_to((Ipv6Addr::UNSPECIFIED, port).into())
            .or_else(|_| bind_to((Ipv4Addr::UNSPECIFIED, port).into()));
        return listener.with_context(|| format!("cannot listen on port {port}"));
    };
    let resolved =
        tokio::net::lookup_host(address).await.ok().and_then(|found| found.min_by_key(SocketAddr::is_ipv6));
    let resolved = resolved
        .with_context(|| format!("cannot listen on {address:?}: write HOST:PORT, like 0.0.0.0:{port}"))?;
    bind_to(resolved).with_context(|| format!("cannot listen on {resolved}"))
}

fn bind_to(address: SocketAddr) -> io::Result<TcpListener> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4()? } else { TcpSocket::new_v6()? };
    socket.set_reuseaddr(true)?;
    socket.bind(address)?;
    socket.listen(BACKLOG)
}

pub async fn serve(listener: TcpListener, transport: Transport, routes: Router) -> Infallible {
    let limiter = PreauthLimiter::new();
    loop {
        match listener.accept().await {
            Ok((stream, remote)) => {
                let serve = |connection| {
                    let connection = converse(stream, remote, connection, transport.clone(), routes.clone());
                    // Not an async block, which would keep room for the connection twice.
                    connection
                        .unwrap_or_else(move |error| tracing::debug!(%remote, "connection ended: {error}"))
                };
                limiter.receive(serve).await;
            }
            // Most likely there is no descriptor left.
            Err(_) if limiter.make_room().await => sleep(Duration::from_millis(1)).await,
            Err(error) => {
                tracing::warn!("cannot accept a connection: {error}");
                sleep(Duration::from_millis(250)).await;
            }
        }
    }
}

async fn converse(
    stream: TcpStream,
    remote: SocketAddr,
    connection: Arc<Connection>,
    transport: Transport,
    routes: Router,
) -> Result<(), Box<dyn std::error::Error + Send + Sync>> {
    stream.set_nodelay(true)?;
    let ends = Ends { remote: remote.ip().to_canonical(), local: stream.local_addr()?.ip().to_canonical() };
    // Keepalives start with HTTP/2, so until the first request a silent peer needs a deadline of its own.
    let spoke = Arc::new(tokio::sync::Notify::new());
    let (first_request, limiter) = (spoke.clone(), connection.limiter.clone());
    let service = hyper::service::service_fn(move |mut request: Request<Incoming>| {
        first_request.notify_one();
        request.extensions_mut().insert(ends);
        // Boxed, so that a stream does not keep room for its start all its life.
        Box::pin(answer(request, connection.clone(), routes.clone()))
    });
    let served = async {
        let tls = match transport {
            Transport::Plain => None,
            Transport::TlsBeyondLoopback(_) if ends.remote.is_loopback() && !begins_tls(&stream).await? => {
                None
            }
            Transport::Tls(tls) | Transport::TlsBeyondLoopback(tls) => Some(tls),
        };
        match tls {
            // Boxed, so that the task does not keep room for a handshake all its life.
            Some(tls) => {
                let stream = Box::pin(shake_hands(tls, stream, limiter)).await?;
                let (silence, stream) = Silence::of(stream, &SERVER);
                protocols(silence).serve_connection(TokioIo::new(stream), service).await
            }
            None => {
                let (silence, stream) = Silence::of(stream, &SERVER);
                protocols(silence).serve_connection(TokioIo::new(stream), service).await
            }
        }
    };
    tokio::select! {
        result = served => result,
        Err(_) = async { Box::pin(timeout(HANDSHAKE_TIMEOUT, spoke.notified())).await } => Err("no request in time".into()),
    }
}

async fn begins_tls(stream: &TcpStream) -> io::Result<bool> {
    let mut first = [0];
    stream.peek(&mut first).await?;
    Ok(first == [HANDSHAKE_RECORD])
}

fn protocols(silence: Silence) -> Builder<TokioExecutor> {
    let mut http = Builder::new(TokioExecutor::new());
    // The API server does not retry a webhook's call, so it must keep no connection that we may close:
    // for being idle, to make room, or on exit.
    http.http1()
        .keep_alive(false)
        .timer(TokioTimer::new())
        .header_read_timeout(HANDSHAKE_TIMEOUT)
        .max_buf_size(WINDOW_BYTES as usize);
    http.http2()
        .timer(silence)
        .keep_alive_interval(SERVER.interval)
        .keep_alive_timeout(SERVER.timeout)
        .auto_date_header(false)
        .max_concurrent_streams(MAX_STREAMS)
        .initial_connection_window_size(WINDOW_BYTES)
        .max_header_list_size(MAX_HEADER_BYTES);
    http
}

/// The stream is boxed, as its task would keep room for several.
async fn shake_hands(
    tls: TlsAcceptor,
    stream: TcpStream,
    limiter: Arc<PreauthLimiter>,
) -> io::Result<Box<TlsStream<TcpStream>>> {
    stream.readable().await?;
    limiter.take_turn().await;
    tls.accept(stream).await.map(Box::new)
}

async fn answer(
    mut request: Request<Incoming>,
    connection: Arc<Connection>,
    routes: Router,
) -> Result<Response, Infallible> {
    let is_grpc = request
        .headers()
        .get(CONTENT_TYPE)
        .is_some_and(|kind| kind.as_bytes().starts_with(b"application/grpc"));
    let refuse = |why: String| {
        METRICS.refused("limit");
        Ok(if is_grpc {
            tonic::Status::resource_exhausted(why).into_http()
        } else {
            (StatusCode::SERVICE_UNAVAILABLE, why).into_response()
        })
    };
    let Some(permit) = connection.call() else {
        return refuse(format!("{MAX_CALLS} calls with no token are under way, which is the limit"));
    };
    request.extensions_mut().insert(permit.clone());
    let answered = timeout(HANDSHAKE_TIMEOUT, routes.oneshot(request)).await;
    let Ok(Ok(response)) = answered else { return refuse("the request was not complete in time".into()) };
    // A stranger's stream, such as one that watches health, counts for as long as it is open.
    let keep = |permit: CallPermit| move |frame| (frame, &permit).0;
    Ok(if permit.is_unauthenticated() {
        response.map(|body| Body::new(body.map_frame(keep(permit))))
    } else {
        response
    })
}
