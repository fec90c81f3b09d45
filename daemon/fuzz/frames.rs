//! Frames between shim and daemon come out as they went in, however the bytes are cut.
#![no_main]

use bytes::{Bytes, BytesMut};
use weir_fuzz::{JSON, chunks, spell};
use weir_proto::Id;
use weir_proto::frame::{Control, Frame, Hello};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let Some((sizes, bytes)) = bytes.split_at_checked(3) else { return };
    let (frames, is_sound) = decode(&[bytes]);
    assert_eq!(decode(&chunks(bytes, sizes)), (frames, is_sound));

    let frames: Vec<Frame> = bytes.split(|byte| *byte == 0).filter_map(frame).collect();
    let mut wire = Vec::new();
    frames.iter().for_each(|frame| frame.clone().encode(&mut wire));
    assert_eq!(decode(&chunks(&wire, sizes)), (frames, true));
});

fn frame(bytes: &[u8]) -> Option<Frame> {
    let (kind, rest) = bytes.split_first()?;
    let (line, text) = (Bytes::copy_from_slice(rest), spell(rest, JSON));
    Some(match kind % 7 {
        0 => Frame::Line(line),
        1 => Frame::Reply(Id::string(&text), line),
        // The id of a message as it is scanned.
        2 => Frame::Reply(weir_proto::Message::parse(text.replace('\n', "").into()).id()?, line),
        3 => Frame::Noteworthy(line),
        4 => Frame::Oversize(line),
        5 => Frame::Stderr(line),
        _ => Frame::Control(Control::Hello(Box::new(Hello { args: vec![text.into()], ..Hello::default() }))),
    })
}

/// The frames, and whether the stream made sense to its end.
fn decode(pieces: &[&[u8]]) -> (Vec<Frame>, bool) {
    let (mut buffer, mut frames) = (BytesMut::new(), Vec::new());
    for piece in pieces {
        buffer.extend_from_slice(piece);
        loop {
            match Frame::decode(&mut buffer) {
                Ok(Some(frame)) => frames.push(frame),
                Ok(None) => break,
                Err(_) => return (frames, false),
            }
        }
    }
    (frames, true)
}
