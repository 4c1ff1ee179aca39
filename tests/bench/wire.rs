//! The least that a client can do, for each server that is measured. All run on one thread.

use std::{net::SocketAddr, sync::Arc};

use prost::Message;
use rustls::pki_types::{CertificateDer, pem::PemObject};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
};
use tokio_rustls::{TlsConnector, client::TlsStream};

pub const TOKEN: &str = "benchmark";

pub async fn dial(address: SocketAddr) -> TcpStream {
    let stream = TcpStream::connect(address).await.unwrap();
    stream.set_nodelay(true).unwrap();
    // Or the next round would find no free port.
    stream.set_zero_linger().unwrap();
    stream
}

/// A client of PyTorch's TCPStore.
pub struct Store(pub TcpStream);

impl Store {
    const VALIDATE: [u8; 5] = [0, 0xce, 0xf7, 0x85, 0x3c];
    const SET: u8 = 1;
    const ADD: u8 = 4;
    const WAIT: u8 = 6;

    /// Returns once the server has read the wait, if there is one.
    pub async fn connect(address: SocketAddr, awaited: Option<&str>) -> Self {
        let mut request = Self::VALIDATE.to_vec();
        if let Some(key) = awaited {
            request.extend([&[Self::WAIT][..], &1_u64.to_le_bytes(), &sized(key)].concat());
        }
        request.extend([&[Self::ADD][..], &sized("arrived"), &1_u64.to_le_bytes()].concat());
        let mut stream = dial(address).await;
        stream.write_all(&request).await.unwrap();
        stream.read_exact(&mut [0; 8]).await.unwrap();
        Self(stream)
    }

    pub async fn set(&mut self, key: &str) {
        self.0.write_all(&[&[Self::SET][..], &sized(key), &sized("1")].concat()).await.unwrap();
    }
}

fn sized(text: &str) -> Vec<u8> {
    [&(text.len() as u64).to_le_bytes(), text.as_bytes()].concat()
}

/// One gRPC call on a connection of its own: HTTP/2's frames by hand, over real TLS.
pub struct Call {
    stream: TlsStream<TcpStream>,
    frames: Vec<u8>,
    messages: Vec<u8>,
}

const DATA: u8 = 0;
const HEADERS: u8 = 1;
const SETTINGS: u8 = 4;
const PING: u8 = 6;
const END_STREAM: u8 = 1;
const ACK: u8 = 1;
const END_HEADERS: u8 = 4;

pub fn connector(ca_pem: &str) -> TlsConnector {
    let mut roots = rustls::RootCertStore::empty();
    roots.add(CertificateDer::from_pem_slice(ca_pem.as_bytes()).unwrap()).unwrap();
    let builder =
        rustls::ClientConfig::builder_with_provider(rustls::crypto::aws_lc_rs::default_provider().into());
    let mut config = builder
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_root_certificates(roots)
        .with_no_client_auth();
    config.alpn_protocols = vec![b"h2".to_vec()];
    Arc::new(config).into()
}

impl Call {
    /// Sends all but the messages.
    pub async fn open(tls: &TlsConnector, address: SocketAddr, method: &str) -> Self {
        let mut stream = tls.connect("localhost".try_into().unwrap(), dial(address).await).await.unwrap();
        let (path, token) = (format!("/barrier.v1.BarrierService/{method}"), format!("Bearer {TOKEN}"));
        let fields = [
            (":method", "POST"),
            (":scheme", "https"),
            (":path", &path),
            (":authority", "localhost"),
            ("content-type", "application/grpc"),
            ("te", "trailers"),
            ("authorization", &token),
        ];
        let literal = |(name, value): (&str, &str)| {
            [&[0, name.len() as u8], name.as_bytes(), &[value.len() as u8], value.as_bytes()].concat()
        };
        let preface = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n".to_vec();
        let opening = [
            preface,
            frame(SETTINGS, 0, 0, &[]),
            frame(HEADERS, END_HEADERS, 1, &fields.map(literal).concat()),
        ];
        write(&mut stream, &opening.concat()).await;
        Self { stream, frames: Vec::with_capacity(512), messages: Vec::new() }
    }

    pub async fn send(&mut self, message: &impl Message, is_last: bool) {
        let body =
            [&[0][..], &(message.encoded_len() as u32).to_be_bytes(), &message.encode_to_vec()].concat();
        write(&mut self.stream, &frame(DATA, if is_last { END_STREAM } else { 0 }, 1, &body)).await;
    }

    pub async fn receive<M: Message + Default>(&mut self) -> M {
        loop {
            if let [_, a, b, c, d, ref rest @ ..] = self.messages[..]
                && let Some(bytes) = rest.get(..u32::from_be_bytes([a, b, c, d]) as usize)
            {
                let (message, length) = (M::decode(bytes).unwrap(), bytes.len());
                self.messages.drain(..5 + length);
                return message;
            }
            self.read_frame().await;
        }
    }

    /// Returns once the server has accepted the call.
    pub async fn accepted(&mut self) {
        while self.read_frame().await != HEADERS {}
    }

    async fn read_frame(&mut self) -> u8 {
        let (kind, flags, end) = loop {
            if let [a, b, c, kind, flags, ..] = self.frames[..]
                && let end = 9 + u32::from_be_bytes([0, a, b, c]) as usize
                && end <= self.frames.len()
            {
                break (kind, flags, end);
            }
            assert!(self.stream.read_buf(&mut self.frames).await.unwrap() > 0, "the server hung up");
        };
        let payload = &self.frames[9..end];
        match kind {
            DATA => self.messages.extend(payload),
            HEADERS => assert!(flags & END_STREAM == 0, "the call was refused"),
            PING if flags & ACK == 0 => write(&mut self.stream, &frame(PING, ACK, 0, payload)).await,
            SETTINGS if flags & ACK == 0 => write(&mut self.stream, &frame(SETTINGS, ACK, 0, &[])).await,
            _ => {}
        }
        self.frames.drain(..end);
        kind
    }
}

async fn write(stream: &mut TlsStream<TcpStream>, bytes: &[u8]) {
    stream.write_all(bytes).await.unwrap();
    stream.flush().await.unwrap();
}

fn frame(kind: u8, flags: u8, stream: u32, payload: &[u8]) -> Vec<u8> {
    [&(payload.len() as u32).to_be_bytes()[1..], &[kind, flags], &stream.to_be_bytes(), payload].concat()
}
