//! The `barrier.v1` gRPC API, generated from the files in `barrier/v1`.

use std::marker::PhantomData;

use prost::Message;
use tonic::codec::{BufferSettings, Codec};
use tonic_prost::{ProstCodec, ProstDecoder, ProstEncoder};

pub mod keepalive;

pub mod v1 {
    include!(concat!(env!("OUT_DIR"), "/barrier.v1.rs"));
}

/// The metadata key under which a replica names the leader.
pub const LEADER_KEY: &str = "barrier-leader";

/// The metadata key under which a standalone coordinator names its journal of releases.
pub const JOURNAL_KEY: &str = "barrier-journal";

/// The encoded `FileDescriptorSet`, for server reflection.
pub const DESCRIPTORS: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/descriptors.bin"));

/// Prost with buffers that suit our small messages: tonic's defaults cost 16 KB for each open call.
#[derive(Default)]
pub struct SmallCodec<Sent, Received>(PhantomData<(Sent, Received)>);

impl<Sent, Received> Codec for SmallCodec<Sent, Received>
where
    Sent: Message + Send + 'static,
    Received: Message + Default + Send + 'static,
{
    type Encode = Sent;
    type Decode = Received;
    type Encoder = ProstEncoder<Sent>;
    type Decoder = ProstDecoder<Received>;

    fn encoder(&mut self) -> Self::Encoder {
        ProstCodec::<Sent, Received>::raw_encoder(buffers())
    }

    fn decoder(&mut self) -> Self::Decoder {
        ProstCodec::<Sent, Received>::raw_decoder(buffers())
    }
}

fn buffers() -> BufferSettings {
    BufferSettings::new(256, 4096)
}
