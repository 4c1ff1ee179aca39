//! TLS 1.3's records by hand, after a real handshake. Rustls keeps buffers for each connection, which in
//! one process with thousands are all out of the cache. TCPStore's client has none, so neither has this.

use std::{
    future::poll_fn,
    mem::MaybeUninit,
    pin::Pin,
    sync::Arc,
    task::{Poll, ready},
};

use aws_lc_rs::aead::{AES_128_GCM, Aad, LessSafeKey, Nonce, UnboundKey};
use rustls::{
    ClientConfig, ConnectionTrafficSecrets, RootCertStore,
    crypto::cipher::{self, Iv},
    pki_types::{CertificateDer, pem::PemObject},
};
use tokio::{
    io::{AsyncRead, AsyncWriteExt, ReadBuf},
    net::TcpStream,
};
use tokio_rustls::TlsConnector;

const APPLICATION_DATA: u8 = 23;
const HEADER_BYTES: usize = 5;

pub struct Records {
    stream: TcpStream,
    sending: Direction,
    receiving: Direction,
    unopened: Vec<u8>,
}

struct Direction {
    key: LessSafeKey,
    iv: Iv,
    sequence: u64,
}

pub fn connector(ca_pem: &str) -> TlsConnector {
    let mut roots = RootCertStore::empty();
    roots.add(CertificateDer::from_pem_slice(ca_pem.as_bytes()).unwrap()).unwrap();
    let builder = ClientConfig::builder_with_provider(crate::crypto().into());
    let builder = builder.with_safe_default_protocol_versions().unwrap();
    let mut config = builder.with_root_certificates(roots).with_no_client_auth();
    config.alpn_protocols = vec![b"h2".to_vec()];
    config.enable_secret_extraction = true;
    Arc::new(config).into()
}

impl Records {
    pub async fn connect(tls: &TlsConnector, stream: TcpStream) -> Self {
        let (stream, session) =
            tls.connect("localhost".try_into().unwrap(), stream).await.unwrap().into_inner();
        let secrets = session.dangerous_extract_secrets().unwrap();
        let [sending, receiving] = [secrets.tx, secrets.rx].map(Direction::new);
        Self { stream, sending, receiving, unopened: Vec::new() }
    }

    pub async fn write(&mut self, plain: &[u8]) {
        let mut body = [plain, &[APPLICATION_DATA]].concat();
        let [high, low] = ((body.len() + AES_128_GCM.tag_len()) as u16).to_be_bytes();
        let (header, nonce) = ([APPLICATION_DATA, 3, 3, high, low], self.sending.next_nonce());
        self.sending.key.seal_in_place_append_tag(nonce, Aad::from(header), &mut body).unwrap();
        self.stream.write_all(&[&header[..], &body].concat()).await.unwrap();
    }

    /// Adds the next record's contents to `plain`.
    pub async fn read(&mut self, plain: &mut Vec<u8>) {
        let mut record = loop {
            if let [_, _, _, high, low, ..] = self.unopened[..]
                && let Some(record) = take_front(
                    &mut self.unopened,
                    HEADER_BYTES + usize::from(u16::from_be_bytes([high, low])),
                )
            {
                break record;
            }
            self.fill().await;
        };
        let ((header, body), nonce) = (record.split_at_mut(HEADER_BYTES), self.receiving.next_nonce());
        let opened = self.receiving.key.open_in_place(nonce, Aad::from(header), body).unwrap();
        plain.extend(opened.strip_suffix(&[APPLICATION_DATA]).expect("the server ended the session"));
    }

    async fn fill(&mut self) {
        poll_fn(|context| {
            let mut room = [MaybeUninit::uninit(); 4096];
            let mut read = ReadBuf::uninit(&mut room);
            ready!(Pin::new(&mut self.stream).poll_read(context, &mut read)).unwrap();
            assert!(!read.filled().is_empty(), "the server hung up");
            self.unopened.extend(read.filled());
            Poll::Ready(())
        })
        .await
    }
}

impl Direction {
    fn new((sequence, secrets): (u64, ConnectionTrafficSecrets)) -> Self {
        let ConnectionTrafficSecrets::Aes128Gcm { key, iv } = secrets else { panic!("it is not AES-128") };
        Self { key: LessSafeKey::new(UnboundKey::new(&AES_128_GCM, key.as_ref()).unwrap()), iv, sequence }
    }

    fn next_nonce(&mut self) -> Nonce {
        self.sequence += 1;
        Nonce::assume_unique_for_key(cipher::Nonce::new(&self.iv, self.sequence - 1).0)
    }
}

/// The first `count` bytes, if there are as many. A buffer that this empties keeps no memory.
pub fn take_front(buffer: &mut Vec<u8>, count: usize) -> Option<Vec<u8>> {
    let rest = buffer.get(count..)?.to_vec();
    buffer.truncate(count);
    Some(std::mem::replace(buffer, rest))
}
