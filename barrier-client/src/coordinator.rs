use std::{
    fs, io,
    net::SocketAddr,
    os::fd::{AsRawFd, RawFd},
    path::{Path, PathBuf},
    time::Duration,
};

use barrier_core::text::quoted;
use hyper::Uri;
use rustls::{
    RootCertStore,
    pki_types::{CertificateDer, ServerName, pem::PemObject},
};
use tokio::{net::TcpStream, time::timeout};
use tonic::{
    Request,
    metadata::{Ascii, MetadataValue},
};

use crate::{
    Error, ErrorKind,
    channel::{Channel, Tls},
    token_tls,
};

/// A Service may lead to a replica that is cut off, and the next try to one that is not.
const DIAL_TIMEOUT: Duration = Duration::from_secs(2);
/// After a failover, thousands shake hands at once.
pub(crate) const CONNECT_TIMEOUT: Duration = Duration::from_secs(20);

/// How to reach a coordinator.
#[derive(Clone)]
pub struct Coordinator {
    address: String,
    wants_tls: bool,
    tls: Option<Tls>,
    authorization: Option<MetadataValue<Ascii>>,
}

/// What a standalone coordinator may ask for, as the agent's flags give it.
#[derive(Clone, Default)]
pub struct Credentials {
    /// The shared token.
    pub token: Option<String>,
    /// A file that holds it, which wins over `token`.
    pub token_file: Option<PathBuf>,
    /// Use TLS, trusting the certificates in this PEM file.
    pub ca_file: Option<PathBuf>,
    /// The name in the coordinator's certificate, if that is not its host.
    pub server_name: Option<String>,
}

impl Credentials {
    /// Reads the files, and returns the coordinator at `address`.
    pub fn coordinator(&self, address: &str) -> Result<Coordinator, Error> {
        let mut coordinator = Coordinator::new(address)?;
        if let Some(path) = &self.ca_file {
            coordinator = coordinator.with_tls(&read("--ca-file", path)?, self.server_name.as_deref())?;
        }
        let from_file = self.token_file.as_ref().map(|path| read("--token-file", path)).transpose()?;
        match from_file.as_ref().or(self.token.as_ref()) {
            Some(token) => coordinator.with_token(token),
            None => Ok(coordinator),
        }
    }
}

fn read(flag: &str, path: &Path) -> Result<String, Error> {
    match fs::read_to_string(path) {
        Ok(text) => Ok(text.trim_start_matches('\u{feff}').to_owned()),
        Err(error) => Err(Error::invalid(format!("cannot read {flag} {path:?}: {error}"))),
    }
}

impl Coordinator {
    /// `address` is `HOST:PORT`, with or without `http://` or `https://` before it.
    pub fn new(address: &str) -> Result<Self, Error> {
        let (scheme, authority) = address.trim().split_once("://").unwrap_or(("http", address.trim()));
        let authority = authority.trim_end_matches('/');
        let has_port = |uri: Uri| {
            uri.port().is_some() && uri.path() == "/" && uri.host().is_some_and(|host| !host.is_empty())
        };
        if !matches!(scheme, "http" | "https") || !format!("http://{authority}").parse().is_ok_and(has_port) {
            let message =
                format!("{} is not an address: write HOST:PORT, like 127.0.0.1:7600", quoted(address));
            return Err(Error::new(ErrorKind::Invalid, message));
        }
        Ok(Self {
            address: authority.to_owned(),
            wants_tls: scheme == "https",
            tls: None,
            authorization: None,
        })
    }

    /// Uses TLS, trusting only `ca_pem`. The certificate must be for `server_name`, or else the host.
    pub fn with_tls(mut self, ca_pem: &str, server_name: Option<&str>) -> Result<Self, Error> {
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(CertificateDer::pem_slice_iter(ca_pem.as_bytes()).flatten());
        if roots.is_empty() {
            return Err(Error::invalid("the CA file holds no PEM certificate"));
        }
        let host = self.address.rsplit_once(':').map_or("", |(host, _)| host.trim_matches(['[', ']']));
        let name = server_name.unwrap_or(host);
        let name = ServerName::try_from(name.to_owned()).map_err(|_| {
            Error::invalid(format!(
                "{} cannot be the name in a certificate: pass --server-name",
                quoted(name)
            ))
        })?;
        self.tls = Some(Tls { roots: roots.into(), name });
        Ok(self)
    }

    /// Presents this token with every call. Without [`Self::with_tls`], the connection is secured by the token itself.
    pub fn with_token(mut self, token: &str) -> Result<Self, Error> {
        let header = format!("Bearer {}", token.trim()).parse::<MetadataValue<Ascii>>();
        let mut header =
            header.map_err(|_| Error::new(ErrorKind::Invalid, "the token must be one line of text"))?;
        header.set_sensitive(true);
        self.authorization = Some(header);
        Ok(self)
    }

    /// Opens a connection, for a generated client.
    pub async fn connect(&self) -> Result<Channel, Error> {
        Ok(self.open(None).await?.0)
    }

    /// Opens a connection, to `leader` if a replica has named one.
    pub(crate) async fn open(&self, leader: Option<SocketAddr>) -> Result<(Channel, RawFd), Error> {
        let tls = self.tls()?;
        let origin = format!("{}://{}", if tls.is_some() { "https" } else { "http" }, self.address);
        let origin = origin.parse().map_err(Error::invalid)?;
        let dial = async {
            match leader.or(self.address.parse().ok()) {
                Some(address) => timeout(DIAL_TIMEOUT, TcpStream::connect(address)).await?,
                None => timeout(CONNECT_TIMEOUT, TcpStream::connect(&self.address)).await?,
            }
        };
        let open = async {
            let stream = dial.await?;
            stream.set_nodelay(true)?;
            let descriptor = stream.as_raw_fd();
            let channel = timeout(CONNECT_TIMEOUT, Channel::open(stream, tls, origin)).await;
            Ok((channel.map_err(|_| io::Error::other("TLS handshake timeout"))??, descriptor))
        };
        open.await.map_err(|error: io::Error| self.out_of_reach(leader, &error))
    }

    fn out_of_reach(&self, leader: Option<SocketAddr>, error: &io::Error) -> Error {
        if self.tls.is_none() && token_tls::is_mismatch(error) {
            let message = "the token is not the one that the coordinator was started with. If it has a certificate, pass --ca-file";
            return Error::new(ErrorKind::Unauthenticated, message);
        }
        let address = leader.map_or(self.address.clone(), |leader| leader.to_string());
        Error::unreachable(&format!("cannot reach the coordinator at {address}"), error)
    }

    /// Wraps `message` with the token.
    pub fn request<T>(&self, message: T) -> Request<T> {
        let mut request = Request::new(message);
        if let Some(header) = &self.authorization {
            request.metadata_mut().insert("authorization", header.clone());
        }
        request
    }

    fn tls(&self) -> Result<Option<Tls>, Error> {
        let of_token = || {
            let token = self.authorization.as_ref()?.as_bytes().strip_prefix(b"Bearer ")?;
            token_tls::config(str::from_utf8(token).ok()?)
        };
        match self.tls.clone().or_else(of_token) {
            None if self.wants_tls => {
                Err(Error::invalid("an https address needs the coordinator's CA: pass --ca-file"))
            }
            tls => Ok(tls),
        }
    }
}
