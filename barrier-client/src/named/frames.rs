//! Messages on the Unix socket between a rank and its seat's relay.

use std::io;

use futures::{Sink, SinkExt, Stream, StreamExt, future::ready};
use prost::Message;
use tokio::net::UnixStream;
use tokio_util::{bytes::Bytes, codec::LengthDelimitedCodec};

pub const MAX_FRAME_BYTES: usize = 16 * 1024;

pub fn frames<Sent: Message, Received: Message + Default>(
    stream: UnixStream,
) -> (impl Sink<Sent, Error = io::Error>, impl Stream<Item = io::Result<Received>>) {
    let (sink, stream) =
        LengthDelimitedCodec::builder().max_frame_length(MAX_FRAME_BYTES).new_framed(stream).split();
    (
        sink.with(|message: Sent| ready(Ok(Bytes::from(message.encode_to_vec())))),
        stream.map(|frame| Received::decode(frame?).map_err(io::Error::other)),
    )
}
