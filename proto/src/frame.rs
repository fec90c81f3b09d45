//! The wire between a shim and the daemon, once the shim's HTTP request has been upgraded.
//!
//! A frame is a tag byte, a big-endian `u32` length and that many bytes. A message is always one frame,
//! so a reader never acts on half of one.

use std::ffi::OsString;
use std::io;

use bytes::{Buf, BufMut, Bytes, BytesMut};
use serde::{Deserialize, Serialize};

use crate::{Id, MAX_MESSAGE_BYTES, json};

/// Where a shim attaches.
pub const ATTACH_PATH: &str = "/v1/attach";
/// The `Upgrade` value. It changes whenever a peer of another build would misread the frames.
pub const PROTOCOL: &str = "weir-shim/1";

const HEADER_BYTES: usize = 5;
/// A message, its id, and room for what Weir adds to it.
const MAX_PAYLOAD_BYTES: usize = 2 * MAX_MESSAGE_BYTES + 4096;

/// What a shim says of itself, once.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Hello {
    pub version: String,
    pub pid: u32,
    pub args: Vec<OsString>,
    pub cwd: OsString,
    pub env: Vec<(OsString, OsString)>,
    pub inherited: Inherited,
    /// Set where the client was already talking through an earlier connection.
    pub resume: Option<Resume>,
}

/// What a Unix child gets from its parent besides the directory and the environment.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Inherited {
    pub umask: Option<u32>,
    /// The soft and hard limits on resources, in the order of the shim's list of them.
    pub limits: [Option<[u64; 2]>; 8],
    pub niceness: Option<i32>,
    /// On Linux, a bit for each processor that it may run on.
    pub processors: Option<[u64; 16]>,
    /// A bit for each signal that it ignores.
    pub ignored_signals: Option<u32>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Resume {
    /// The client's handshake and subscriptions, to send again out of its sight.
    pub replay: Vec<String>,
    /// The last answer that the client got for each kind of list.
    pub listings: Vec<crate::listing::Listing>,
    /// Whether the user asked for new server code, so that the client should list again.
    pub server_restarted: bool,
}

/// How a server ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Exit {
    Code(i32),
    Signal(i32),
}

impl std::fmt::Display for Exit {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Code(code) => write!(out, "exit status {code}"),
            Self::Signal(signal) => write!(out, "signal {signal}"),
        }
    }
}

/// Why the daemon lets go of a shim whose client is still there.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Parting {
    /// The shim reconnects when its client next sends something.
    Stopped,
    /// The shim reconnects at once.
    Restarting,
    /// The shim reconnects at once, for the sake of a new server process.
    ServerRestarting,
}

/// Everything but traffic, as JSON.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Control {
    /// Shim: the first frame.
    Hello(Box<Hello>),
    /// Shim: the client closed stdin.
    Eof,
    /// Shim: the client sent this signal.
    Signal(i32),
    /// Shim: the client has gone without a word.
    Gone,
    /// Shim: no request follows this frame.
    Paused,
    /// Daemon: traffic may start.
    Ready { version: String },
    /// Daemon: run without me, for this reason unless the user asked for it.
    Standalone(Option<String>),
    /// Daemon: keep new requests for the next connection.
    Pause,
    /// Daemon: nothing, sent to learn whether the shim is still there.
    Probe,
    /// Daemon: the last frame.
    Part(Parting),
    /// Daemon: the last frame; the shim exits this way.
    Exit(Exit),
}

#[derive(Clone, Debug, PartialEq)]
pub enum Frame {
    /// A line from stdin, or for stdout.
    Line(Bytes),
    /// A line for stdout that answers this id, which spares the shim from scanning it.
    Reply(Id, Bytes),
    /// A line for stdout that the shim must scan: a batch of replies, or what may begin or end a stream.
    Noteworthy(Bytes),
    /// The skeleton of a line from stdin that was too large.
    Oversize(Bytes),
    Stderr(Bytes),
    Control(Control),
}

impl Frame {
    /// Appends the frame up to its bulk, and returns the bulk for the caller to copy or write in place.
    pub fn encode_head(self, out: &mut Vec<u8>) -> Bytes {
        let start = out.len();
        out.put_bytes(0, HEADER_BYTES);
        let (tag, bulk) = match self {
            Self::Line(line) => (b'L', line),
            Self::Reply(id, line) => {
                match id {
                    Id::Number(number) => {
                        out.extend_from_slice(itoa::Buffer::new().format(number).as_bytes())
                    }
                    Id::Json(text) => out.extend_from_slice(text.as_bytes()),
                }
                out.push(b'\n');
                (b'R', line)
            }
            Self::Noteworthy(line) => (b'N', line),
            Self::Oversize(skeleton) => (b'O', skeleton),
            Self::Stderr(bytes) => (b'E', bytes),
            Self::Control(control) => (b'C', json::encode(&control).into()),
        };
        let length = (out.len() - start - HEADER_BYTES + bulk.len()) as u32;
        out[start] = tag;
        out[start + 1..start + HEADER_BYTES].copy_from_slice(&length.to_be_bytes());
        bulk
    }

    pub fn encode(self, out: &mut Vec<u8>) {
        let bulk = self.encode_head(out);
        out.extend_from_slice(&bulk);
    }

    /// Takes the next whole frame out of `buffer`, or makes room there for the rest of it.
    pub fn decode(buffer: &mut BytesMut) -> io::Result<Option<Self>> {
        let Some(&[tag, a, b, c, d]) = buffer.first_chunk() else { return Ok(None) };
        let length = u32::from_be_bytes([a, b, c, d]) as usize;
        if length > MAX_PAYLOAD_BYTES {
            return Err(malformed("is too long"));
        }
        if buffer.len() < HEADER_BYTES + length {
            buffer.reserve(HEADER_BYTES + length - buffer.len());
            return Ok(None);
        }
        buffer.advance(HEADER_BYTES);
        let mut payload = buffer.split_to(length).freeze();
        Ok(Some(match tag {
            b'L' => Self::Line(payload),
            b'R' => {
                let end = memchr::memchr(b'\n', &payload).ok_or_else(|| malformed("lacks its id"))?;
                let id =
                    Id::parse(str::from_utf8(&payload[..end]).map_err(|_| malformed("has a broken id"))?);
                payload.advance(end + 1);
                Self::Reply(id, payload)
            }
            b'N' => Self::Noteworthy(payload),
            b'O' => Self::Oversize(payload),
            b'E' => Self::Stderr(payload),
            b'C' => Self::Control(serde_json::from_slice(&payload)?),
            _ => return Err(malformed("has an unknown tag")),
        }))
    }
}

fn malformed(fault: &str) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, format!("a frame between shim and daemon {fault}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn frames_survive_arriving_a_byte_at_a_time() {
        let frames = vec![
            Frame::Control(Control::Hello(Box::new(Hello { args: vec!["é".into()], ..Hello::default() }))),
            Frame::Reply(Id::string("a\nb"), "{}\n".into()),
            Frame::Line(Bytes::new()),
            Frame::Control(Control::Exit(Exit::Signal(9))),
        ];
        let mut wire = Vec::new();
        frames.iter().for_each(|frame| frame.clone().encode(&mut wire));
        let (mut buffer, mut decoded) = (BytesMut::new(), Vec::new());
        for byte in wire {
            buffer.put_u8(byte);
            decoded.extend(Frame::decode(&mut buffer).unwrap());
        }
        assert_eq!(decoded, frames);
    }

    #[test]
    fn an_absurd_length_is_refused_before_it_is_allocated() {
        assert!(Frame::decode(&mut BytesMut::from(&b"L\xff\xff\xff\xff"[..])).is_err());
    }
}
