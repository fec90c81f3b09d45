//! A stream gives the same lines however it is cut, and a line above the limit keeps whom to answer.
#![no_main]

use bytes::BytesMut;
use weir_fuzz::{JSON, chunks, spell};
use weir_proto::lines::{Line, LineSplitter};
use weir_proto::{Kind, Message};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let Some(([limit, sizes @ ..], bytes)) = bytes.split_first_chunk::<4>() else { return };
    let (stream, limit) = (spell(bytes, JSON), usize::from(*limit));
    let (mut splitter, mut buffer, mut lines) =
        (LineSplitter::with_limit(limit), BytesMut::new(), Vec::new());
    for piece in chunks(stream.as_bytes(), sizes) {
        buffer.extend_from_slice(piece);
        lines.extend(std::iter::from_fn(|| splitter.next(&mut buffer)));
        assert!(buffer.len() <= limit + 1);
    }
    lines.extend(splitter.finish(&mut buffer));
    assert_eq!(lines.len(), stream.split_inclusive('\n').count());
    for (line, text) in lines.iter().zip(stream.split_inclusive('\n')) {
        let content = text.strip_suffix('\n').unwrap_or(text);
        let is_within = content.strip_suffix('\r').unwrap_or(content).len() <= limit;
        let whole = Message::parse(text.to_owned().into());
        match line {
            Line::Whole(message) => assert!(is_within && message.bytes() == text.as_bytes()),
            Line::Oversize(skeleton) => {
                assert!(!is_within && skeleton.text() == whole.skeleton().text());
                // No member that is longer than this is looked at.
                if text.len() < 1024 && matches!(whole.kind(), Kind::Request | Kind::Result | Kind::Error) {
                    assert_eq!(
                        (skeleton.request_id(), skeleton.reply_id()),
                        (whole.request_id(), whole.reply_id())
                    );
                }
            }
        }
    }
});
