//! Cuts a byte stream into messages. The outcome does not depend on how the bytes were chunked.

use bytes::{Buf, BytesMut};

use crate::salvage::Salvage;
use crate::{MAX_MESSAGE_BYTES, Message};

#[derive(Debug)]
pub enum Line {
    Whole(Message),
    /// A line above the limit. Only its [skeleton](Message::skeleton) was kept.
    Oversize(Message),
}

/// Holds the state between reads; the caller owns the buffer and appends to it.
pub struct LineSplitter {
    limit: usize,
    /// How much of the buffer is known to hold no line ending.
    searched: usize,
    discarding: Option<Salvage>,
}

impl Default for LineSplitter {
    fn default() -> Self {
        Self::with_limit(MAX_MESSAGE_BYTES)
    }
}

impl LineSplitter {
    pub fn with_limit(limit: usize) -> Self {
        Self { limit, searched: 0, discarding: None }
    }

    /// Takes the next complete line out of `buffer`.
    pub fn next(&mut self, buffer: &mut BytesMut) -> Option<Line> {
        if let Some(at) = memchr::memchr(b'\n', &buffer[self.searched..]) {
            return Some(self.take(buffer, self.searched + at + 1));
        }
        // One more byte is allowed for, as it may be the CR of a line ending.
        if self.discarding.is_some() || buffer.len() > self.limit + 1 {
            self.discarding.get_or_insert_default().feed(buffer);
            buffer.advance(buffer.len());
        }
        self.searched = buffer.len();
        None
    }

    /// At the end of the stream, takes the last line if it has no ending.
    pub fn finish(&mut self, buffer: &mut BytesMut) -> Option<Line> {
        (!buffer.is_empty() || self.discarding.is_some()).then(|| self.take(buffer, buffer.len()))
    }

    fn take(&mut self, buffer: &mut BytesMut, length: usize) -> Line {
        self.searched = 0;
        let line = buffer.split_to(length).freeze();
        let content = line.strip_suffix(b"\n").unwrap_or(&line);
        let content = content.strip_suffix(b"\r").unwrap_or(content);
        if self.discarding.is_none() && content.len() <= self.limit {
            return Line::Whole(Message::parse(line));
        }
        let mut salvage = self.discarding.take().unwrap_or_default();
        salvage.feed(&line);
        Line::Oversize(salvage.finish())
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn split(stream: &[u8], chunk: usize, limit: usize) -> Vec<(bool, Vec<u8>)> {
        let (mut splitter, mut buffer, mut lines) =
            (LineSplitter::with_limit(limit), BytesMut::new(), vec![]);
        for piece in stream.chunks(chunk) {
            buffer.extend_from_slice(piece);
            lines.extend(std::iter::from_fn(|| splitter.next(&mut buffer)));
        }
        lines.extend(splitter.finish(&mut buffer));
        let describe = |line| match line {
            Line::Whole(message) => (true, message.bytes().to_vec()),
            Line::Oversize(skeleton) => (false, skeleton.text().into()),
        };
        lines.into_iter().map(describe).collect()
    }

    #[test]
    fn an_oversize_line_keeps_its_own_id_wherever_it_stands() {
        let stream = br#"{"result":{"id":1,"text":"\"},\"id\":2"},"id":"last"}
{}"#;
        assert_eq!(
            split(stream, 5, 10),
            [(false, br#"{"result":{},"id":"last"}"#.to_vec()), (true, b"{}".to_vec())]
        );
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn chunking_never_matters(stream in "([{}\\[\\]\",:\\\\é\r\n1]|\"id\":){0,80}", chunk in 1..9usize, limit in 0..30usize) {
            prop_assert_eq!(split(stream.as_bytes(), chunk, limit), split(stream.as_bytes(), 1000, limit));
        }

        #[test]
        fn lines_join_to_the_stream(stream: Vec<u8>, chunk in 1..9usize) {
            let joined: Vec<u8> = split(&stream, chunk, 1000).into_iter().flat_map(|(_, line)| line).collect();
            prop_assert_eq!(joined, stream);
        }
    }
}
