//! One HTTP/2 connection, which is never reopened. Tonic's own cannot be given the timer of [`Silence`].

use std::{
    io,
    sync::Arc,
    task::{Context, Poll},
};

use barrier_proto::keepalive::{MEMBER, Silence};
use futures::future::BoxFuture;
use hyper::{
    Request, Response, Uri,
    body::Incoming,
    client::conn::http2::{Builder, SendRequest},
};
use hyper_util::rt::{TokioExecutor, TokioIo};
use rustls::{
    ClientConfig, RootCertStore,
    crypto::{CryptoProvider, aws_lc_rs},
    pki_types::ServerName,
};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use tokio_util::either::Either;
use tonic::body::Body;

/// Whom a connection trusts, and the name that the coordinator's certificate must have.
#[derive(Clone)]
pub struct Tls {
    pub roots: Arc<RootCertStore>,
    pub name: ServerName<'static>,
}

/// A connection to a coordinator, for a generated client.
#[derive(Clone, Debug)]
pub struct Channel {
    requests: SendRequest<Body>,
    origin: Uri,
}

impl Channel {
    pub(crate) async fn open(stream: TcpStream, tls: Option<Tls>, origin: Uri) -> io::Result<Self> {
        let stream = match tls {
            Some(tls) => Either::Left(tls.connector()?.connect(tls.name, stream).await?),
            None => Either::Right(stream),
        };
        let (silence, stream) = Silence::of(stream, &MEMBER);
        let mut http = Builder::new(TokioExecutor::new());
        http.timer(silence).keep_alive_interval(MEMBER.interval).keep_alive_timeout(MEMBER.timeout);
        let (requests, connection) = http.handshake(TokioIo::new(stream)).await.map_err(io::Error::other)?;
        // Its calls are told why it has ended.
        tokio::spawn(connection);
        Ok(Self { requests, origin })
    }
}

impl tower::Service<Request<Body>> for Channel {
    type Response = Response<Incoming>;
    type Error = hyper::Error;
    type Future = BoxFuture<'static, hyper::Result<Self::Response>>;

    /// Always, as only an error of the call itself keeps its cause on the way through a generated client.
    fn poll_ready(&mut self, _: &mut Context) -> Poll<hyper::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, mut request: Request<Body>) -> Self::Future {
        let mut uri = self.origin.clone().into_parts();
        uri.path_and_query = request.uri().path_and_query().cloned();
        *request.uri_mut() = Uri::from_parts(uri).unwrap_or_default();
        Box::pin(self.requests.send_request(request))
    }
}

impl Tls {
    fn connector(&self) -> io::Result<TlsConnector> {
        let provider =
            CryptoProvider::get_default().cloned().unwrap_or_else(|| aws_lc_rs::default_provider().into());
        let builder = ClientConfig::builder_with_provider(provider).with_safe_default_protocol_versions();
        let mut config = builder
            .map_err(io::Error::other)?
            .with_root_certificates(self.roots.clone())
            .with_no_client_auth();
        config.alpn_protocols = vec![b"h2".into()];
        Ok(Arc::new(config).into())
    }
}
