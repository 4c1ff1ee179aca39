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
use axum::Router;
use hyper::Request;
use hyper_util::{
    rt::{TokioExecutor, TokioIo, TokioTimer},
    server::conn::auto::Builder,
    service::TowerToHyperService,
};
use rustls::pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject};
use tokio::{
    net::{TcpListener, TcpSocket, TcpStream},
    time::{sleep, timeout},
};
use tokio_rustls::TlsAcceptor;
use tower::ServiceExt;

use crate::metrics::METRICS;

const BACKLOG: u32 = 16_384;
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(20);
/// A member that stops answering is uncounted after at most twice this.
const KEEPALIVE: Duration = Duration::from_secs(8);
const MAX_STREAMS: u32 = 128;
const MAX_HEADER_BYTES: u32 = 16 * 1024;

/// The two ends of a request's connection.
#[derive(Clone, Copy, Debug)]
pub struct Ends {
    pub remote: IpAddr,
    pub local: IpAddr,
}

/// Binds `address`, or else `port` on every address, with IPv6 where the host has it.
pub async fn bind(address: Option<&str>, port: u16) -> anyhow::Result<TcpListener> {
    let Some(address) = address else {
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

pub fn tls(chain_pem: &[u8], key_pem: &[u8]) -> anyhow::Result<TlsAcceptor> {
    let chain = CertificateDer::pem_slice_iter(chain_pem)
        .collect::<Result<Vec<_>, _>>()
        .ok()
        .filter(|chain| !chain.is_empty());
    let chain = chain.context("the certificate is not in PEM format")?;
    let key = PrivateKeyDer::from_pem_slice(key_pem).context("the private key is not in PEM format")?;
    let mut config =
        rustls::ServerConfig::builder_with_provider(Arc::new(rustls::crypto::aws_lc_rs::default_provider()))
            .with_safe_default_protocol_versions()?
            .with_no_client_auth()
            .with_single_cert(chain, key)
            .context("the key does not suit the certificate")?;
    config.alpn_protocols = vec![b"h2".to_vec(), b"http/1.1".to_vec()];
    // Agents never resume a session.
    config.send_tls13_tickets = 0;
    Ok(TlsAcceptor::from(Arc::new(config)))
}

pub async fn serve(listener: TcpListener, tls: Option<TlsAcceptor>, routes: Router) -> Infallible {
    let mut http = Builder::new(TokioExecutor::new());
    http.http1().timer(TokioTimer::new()).header_read_timeout(HANDSHAKE_TIMEOUT);
    http.http2()
        .timer(TokioTimer::new())
        .keep_alive_interval(KEEPALIVE)
        .keep_alive_timeout(KEEPALIVE)
        .max_concurrent_streams(MAX_STREAMS)
        .max_header_list_size(MAX_HEADER_BYTES);
    let http = Arc::new(http);
    loop {
        match listener.accept().await {
            Ok((stream, remote)) => {
                let connection = converse(stream, remote, tls.clone(), http.clone(), routes.clone());
                tokio::spawn(async move {
                    METRICS.connections.inc();
                    if let Err(error) = connection.await {
                        tracing::debug!(%remote, "connection ended: {error}");
                    }
                    METRICS.connections.dec();
                });
            }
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
    tls: Option<TlsAcceptor>,
    http: Arc<Builder<TokioExecutor>>,
    routes: Router,
) -> Result<(), Box<dyn std::error::Error + Send + Sync>> {
    stream.set_nodelay(true)?;
    let ends = Ends { remote: remote.ip().to_canonical(), local: stream.local_addr()?.ip().to_canonical() };
    // Keepalives start with HTTP/2, so until the first request a silent peer needs a deadline of its own.
    let spoke = Arc::new(tokio::sync::Notify::new());
    let first_request = spoke.clone();
    let service = TowerToHyperService::new(routes.map_request(move |mut request: Request<_>| {
        first_request.notify_one();
        request.extensions_mut().insert(ends);
        request
    }));
    let served = async {
        match tls {
            // Boxed, so that the task does not keep room for a handshake all its life.
            Some(tls) => {
                http.serve_connection(TokioIo::new(Box::pin(tls.accept(stream)).await?), service).await
            }
            None => http.serve_connection(TokioIo::new(stream), service).await,
        }
    };
    tokio::select! {
        result = served => result,
        Err(_) = timeout(HANDSHAKE_TIMEOUT, spoke.notified()) => Err("no request in time".into()),
    }
}
