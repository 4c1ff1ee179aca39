//! The least that a client can do, for each server that is measured. All run on one thread.

use std::net::SocketAddr;

use prost::Message;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
};
use tokio_rustls::TlsConnector;

use crate::records::{Records, take_front};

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
    stream: Records,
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

impl Call {
    /// Sends all but the messages.
    pub async fn open(tls: &TlsConnector, address: SocketAddr, method: &str) -> Self {
        let mut stream = Records::connect(tls, dial(address).await).await;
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
        stream.write(&opening.concat()).await;
        Self { stream, frames: Vec::new(), messages: Vec::new() }
    }

    pub async fn send(&mut self, message: &impl Message, is_last: bool) {
        let body =
            [&[0][..], &(message.encoded_len() as u32).to_be_bytes(), &message.encode_to_vec()].concat();
        self.stream.write(&frame(DATA, if is_last { END_STREAM } else { 0 }, 1, &body)).await;
    }

    pub async fn receive<M: Message + Default>(&mut self) -> M {
        loop {
            if let [_, a, b, c, d, ..] = self.messages[..]
                && let Some(message) =
                    take_front(&mut self.messages, 5 + u32::from_be_bytes([a, b, c, d]) as usize)
            {
                return M::decode(&message[5..]).unwrap();
            }
            self.read_frame().await;
        }
    }

    /// Returns once the server has accepted the call.
    pub async fn accepted(&mut self) {
        while self.read_frame().await != HEADERS {}
    }

    async fn read_frame(&mut self) -> u8 {
        let (kind, flags, bytes) = loop {
            if let [a, b, c, kind, flags, ..] = self.frames[..]
                && let Some(bytes) =
                    take_front(&mut self.frames, 9 + u32::from_be_bytes([0, a, b, c]) as usize)
            {
                break (kind, flags, bytes);
            }
            self.stream.read(&mut self.frames).await;
        };
        let payload = &bytes[9..];
        match kind {
            DATA => self.messages.extend(payload),
            HEADERS => assert!(flags & END_STREAM == 0, "the call was refused"),
            PING if flags & ACK == 0 => self.stream.write(&frame(PING, ACK, 0, payload)).await,
            SETTINGS if flags & ACK == 0 => self.stream.write(&frame(SETTINGS, ACK, 0, &[])).await,
            _ => {}
        }
        kind
    }
}

fn frame(kind: u8, flags: u8, stream: u32, payload: &[u8]) -> Vec<u8> {
    [&(payload.len() as u32).to_be_bytes()[1..], &[kind, flags], &stream.to_be_bytes(), payload].concat()
}
