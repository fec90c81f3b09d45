//! Reading and writing byte streams for the transports: buffers that stay small while messages are, and
//! one write for everything that is queued.

use std::io;

use bytes::{Bytes, BytesMut};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use weir_proto::lines::{Line, LineSplitter};

const FIRST_READ: usize = 256;
const SMALLEST_READ: usize = 2 << 10;
const SMALLEST_BATCH: usize = 1 << 10;
const LARGEST_READ: usize = 256 << 10;
/// From this size on, bytes are written from where they lie rather than copied into a batch.
const BULK_BYTES: usize = 16 << 10;
/// A batch is written once it is this large, even if more is queued.
const BATCH_BYTES: usize = 64 << 10;

pub struct Reader<R> {
    source: R,
    pub buffer: BytesMut,
    /// The most that the buffer has held since it was last empty, and the same for the time before.
    burst: usize,
    last_burst: usize,
}

impl<R: AsyncRead + Unpin> Reader<R> {
    pub fn new(source: R) -> Self {
        Self { source, buffer: BytesMut::new(), burst: 0, last_burst: 0 }
    }

    /// Appends one read. Returns false at the end of the stream, which an error is too. Safe to cancel.
    pub async fn fill(&mut self) -> bool {
        if self.buffer.is_empty() && self.burst > 0 {
            self.last_burst = std::mem::take(&mut self.burst);
            if self.last_burst > BULK_BYTES {
                // The rest of a large message's allocation would keep all of it alive.
                self.buffer = BytesMut::new();
            }
        }
        if self.buffer.capacity() - self.buffer.len() < SMALLEST_READ / 2 {
            let wanted = match self.buffer.len() {
                // Many a stream, such as a server's stderr, never says anything.
                0 if self.last_burst == 0 => FIRST_READ,
                0 => 2 * SMALLEST_READ,
                // A large message tends to be followed by another like it.
                held => {
                    self.last_burst.saturating_sub(held).max((held * 16).min(LARGEST_READ)) + SMALLEST_READ
                }
            };
            self.buffer.reserve(wanted);
        }
        let count = self.source.read_buf(&mut self.buffer).await.unwrap_or(0);
        self.burst = self.burst.max(self.buffer.len());
        count > 0
    }
}

pub struct LineReader<R> {
    reader: Reader<R>,
    splitter: LineSplitter,
}

impl<R: AsyncRead + Unpin> LineReader<R> {
    pub fn new(source: R) -> Self {
        Self { reader: Reader::new(source), splitter: LineSplitter::default() }
    }

    /// The next line, or `None` at the end of the stream. Safe to cancel.
    pub async fn next(&mut self) -> Option<Line> {
        loop {
            if let Some(line) = self.splitter.next(&mut self.reader.buffer) {
                return Some(line);
            }
            if !self.reader.fill().await {
                return self.rest();
            }
        }
    }

    /// What was read of a line that has no ending.
    pub fn rest(&mut self) -> Option<Line> {
        self.splitter.finish(&mut self.reader.buffer)
    }
}

pub struct Writer<W> {
    sink: W,
    pub batch: Vec<u8>,
}

impl<W: AsyncWrite + Unpin> Writer<W> {
    pub fn new(sink: W) -> Self {
        Self { sink, batch: Vec::new() }
    }

    /// Adds to the batch, or writes if that is worth it already.
    pub async fn push(&mut self, bytes: &Bytes) -> io::Result<()> {
        if bytes.len() >= BULK_BYTES {
            let mut both = bytes::Buf::chain(self.batch.as_slice(), &bytes[..]);
            self.sink.write_all_buf(&mut both).await?;
            self.batch.clear();
            return Ok(());
        }
        self.batch.extend_from_slice(bytes);
        if self.batch.len() >= BATCH_BYTES { self.flush().await } else { Ok(()) }
    }

    pub async fn flush(&mut self) -> io::Result<()> {
        self.sink.write_all(&self.batch).await?;
        // An idle connection keeps little, whatever it has carried before.
        let kept = (self.batch.len() * 2).next_power_of_two().clamp(SMALLEST_BATCH, BULK_BYTES);
        self.batch.clear();
        self.batch.shrink_to(kept);
        self.sink.flush().await
    }
}
