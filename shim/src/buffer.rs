//! A read buffer that is small while messages are, and gives back what a large one took.

use std::io::{self, ErrorKind, Read};
use std::ops::RangeInclusive;

use bytes::BytesMut;

/// From this size on, a message is written from where it lies rather than copied into a batch.
pub const BULK_BYTES: usize = 16 << 10;

const SMALLEST_READ: usize = 8 << 10;
const LARGEST_READ: usize = 256 << 10;
/// An allocation in this range is kept only while large messages follow each other, and a larger one never.
const LARGE: RangeInclusive<usize> = 128 << 10..=2 << 20;

#[derive(Default)]
pub struct ReadBuffer {
    pub bytes: BytesMut,
    read_size: usize,
    /// What has been read since a read last came short. The room for a read is zeroed, so it follows this.
    burst: usize,
    /// The most that it has held since it was last empty, and the same for the time before.
    peak: usize,
    last_peak: usize,
}

impl ReadBuffer {
    /// Appends one read and returns its size.
    pub fn fill(&mut self, source: &mut impl Read) -> io::Result<usize> {
        if self.bytes.is_empty() {
            let is_run = LARGE.contains(&self.peak) && LARGE.contains(&self.last_peak);
            if self.peak.max(self.last_peak) >= *LARGE.start() && !is_run {
                (self.bytes, self.read_size) = (BytesMut::new(), 0);
            }
            self.last_peak = std::mem::take(&mut self.peak);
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
        self.read_size = ((self.burst + count) * 2).min(LARGEST_READ);
        self.burst = if count == wanted { self.read_size / 2 } else { 0 };
        self.peak = self.peak.max(self.bytes.len());
        outcome
    }
}

/// glibc stops returning large allocations to the system once one has been freed, unless it is given a size.
/// It also maps an arena for each thread, which delays the first message.
pub fn tune_allocator() {
    // SAFETY: the calls have no preconditions.
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    unsafe {
        libc::mallopt(libc::M_MMAP_THRESHOLD, *LARGE.start() as i32);
        libc::mallopt(libc::M_ARENA_MAX, 1);
    }
}
