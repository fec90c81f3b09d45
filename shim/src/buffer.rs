//! A read buffer that is small while messages are, and gives back what a large one took.

use std::io::{self, ErrorKind, Read};

use bytes::BytesMut;

/// From this size on, a message is written from where it lies rather than copied into a batch.
pub const BULK_BYTES: usize = 16 << 10;

const SMALLEST_READ: usize = 8 << 10;
const LARGEST_READ: usize = 256 << 10;
/// An allocation beyond this is not kept for the next message.
const KEPT_BYTES: usize = 2 << 20;

#[derive(Default)]
pub struct ReadBuffer {
    pub bytes: BytesMut,
    read_size: usize,
    peak: usize,
}

impl ReadBuffer {
    /// Appends one read and returns its size.
    pub fn fill(&mut self, source: &mut impl Read) -> io::Result<usize> {
        if self.bytes.is_empty() && self.peak > KEPT_BYTES {
            *self = Self::default();
        }
        let (start, wanted) = (self.bytes.len(), self.read_size.max(SMALLEST_READ));
        self.bytes.resize(start + wanted, 0);
        let outcome = loop {
            match source.read(&mut self.bytes[start..]) {
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                outcome => break outcome,
            }
        };
        let count = *outcome.as_ref().unwrap_or(&0);
        self.bytes.truncate(start + count);
        self.read_size = (if count == wanted { count * 16 } else { count * 2 }).min(LARGEST_READ);
        self.peak = self.peak.max(self.bytes.len());
        outcome
    }
}
