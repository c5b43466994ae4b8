//! Frames between two replicas: `u32 size | messages | 32-byte tag`, each message a `u32 size`
//! and MessagePack. The tag covers the frame's number, so none can be forged, repeated or dropped.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use bytes::{Buf, BufMut, BytesMut};
use tminus_engine::transport::messages::Envelope;
use tokio::io::{AsyncReadExt, AsyncWriteExt, ReadHalf, WriteHalf};
use tokio::time::timeout;
use tracing::warn;

use crate::tls::Stream;

/// Each side sends a frame at least this often, so that a dead machine is noticed.
pub const PING_PERIOD: Duration = Duration::from_millis(500);
const SILENCE_LIMIT: Duration = Duration::from_secs(3);
const FRAME_BYTES: usize = 256 << 10;
/// The largest frame that a replica takes, which is larger than the largest entry.
pub const MAX_FRAME_BYTES: usize = 80 << 20;
const BUFFER_BYTES: usize = 64 << 10;

/// One direction's key, and how many frames it has sealed.
pub struct Seal {
    pub key: [u8; blake3::KEY_LEN],
    pub count: u64,
}

impl Seal {
    fn next(&mut self, messages: &[u8]) -> blake3::Hash {
        self.count += 1;
        blake3::Hasher::new_keyed(&self.key)
            .update(messages)
            .update(&self.count.to_be_bytes())
            .finalize()
    }
}

/// The sending half of a connection, which packs envelopes into sealed frames.
pub struct Writer {
    socket: WriteHalf<Stream>,
    seal: Seal,
    buffer: Vec<u8>,
}

/// The receiving half of a connection, which checks each frame's tag and unpacks its envelopes.
pub struct Reader {
    socket: ReadHalf<Stream>,
    seal: Seal,
    buffer: BytesMut,
    has_skipped: bool,
}

/// Appends whatever `write` writes, with its size in front.
fn put_sized(out: &mut Vec<u8>, write: impl FnOnce(&mut Vec<u8>)) {
    let start = out.len();
    out.put_u32(0);
    write(out);
    let size = (out.len() - start - 4) as u32;
    (&mut out[start..]).put_u32(size);
}

impl Writer {
    pub fn new(socket: WriteHalf<Stream>, seal: Seal) -> Self {
        Self { socket, seal, buffer: Vec::new() }
    }

    /// Sends one frame, taking envelopes until they run out or the frame reaches `FRAME_BYTES`.
    pub async fn send(&mut self, mut envelopes: impl Iterator<Item = Envelope>) -> Result<()> {
        self.buffer.clear();
        self.buffer.shrink_to(8 * FRAME_BYTES);
        put_sized(&mut self.buffer, |out| {
            while out.len() < FRAME_BYTES
                && let Some(envelope) = envelopes.next()
            {
                put_sized(out, |out| {
                    rmp_serde::encode::write_named(out, &envelope)
                        .expect("every message serializes");
                });
            }
        });
        let tag = self.seal.next(&self.buffer[4..]);
        self.buffer.put_slice(tag.as_bytes());
        self.socket.write_all(&self.buffer).await?;
        Ok(self.socket.flush().await?)
    }
}

impl Reader {
    pub fn new(socket: ReadHalf<Stream>, seal: Seal) -> Self {
        Self { socket, seal, buffer: BytesMut::new(), has_skipped: false }
    }

    async fn fill(&mut self, bytes: usize) -> Result<()> {
        while self.buffer.len() < bytes {
            self.buffer.reserve(BUFFER_BYTES.max(bytes - self.buffer.len()));
            let read = timeout(SILENCE_LIMIT, self.socket.read_buf(&mut self.buffer));
            ensure!(read.await.context("it fell silent")?? > 0, "it closed the connection");
        }
        Ok(())
    }

    pub async fn receive(&mut self, max_bytes: usize) -> Result<Vec<Envelope>> {
        self.fill(4).await?;
        let size = self.buffer.get_u32() as usize;
        ensure!(size <= max_bytes, "it sent a frame of {size} bytes");
        self.fill(size + blake3::OUT_LEN).await?;
        let frame = self.buffer.split_to(size + blake3::OUT_LEN);
        let (mut messages, tag) = frame.split_at(size);
        // Comparing a `blake3::Hash` takes constant time.
        ensure!(self.seal.next(messages) == *tag, "it does not have the same secret");
        let mut envelopes = Vec::new();
        while let Ok(size) = messages.try_get_u32() {
            let message = messages.split_off(..size as usize).context("a message is cut short")?;
            match rmp_serde::from_slice(message) {
                Ok(envelope) => envelopes.push(envelope),
                Err(_) if std::mem::replace(&mut self.has_skipped, true) => {}
                Err(cause) => {
                    warn!("skipping a peer's message, perhaps of a newer version: {cause}")
                }
            }
        }
        Ok(envelopes)
    }
}
