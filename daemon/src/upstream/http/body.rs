//! Reading a response within a limit on its size, whole or as server-sent events.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use bytes::{Buf, Bytes, BytesMut};
use futures_util::stream::BoxStream;
use futures_util::{StreamExt, TryStreamExt};
use reqwest::Response;
use reqwest::header::{CONTENT_TYPE, HeaderMap};
use sse_stream::{Sse, SseByteStream};
use weir_proto::{Kind, MAX_MESSAGE_BYTES, Message, Origin};

use super::failure::cause;

pub const EVENT_STREAM: &str = "text/event-stream";
pub const JSON: &str = "application/json";
/// Room for an event's field names, and for the start of the next one in the same chunk.
const EVENT_SLACK_BYTES: usize = 1 << 20;

#[derive(Debug)]
pub enum Broken {
    /// The connection failed, for this reason.
    Cut(String),
    TooLarge,
    NotText,
}

impl std::fmt::Display for Broken {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Cut(cause) => write!(out, "the connection was lost ({cause})"),
            Self::TooLarge => out.write_str(
                "the answer is larger than 128 MiB, the most that Weir passes; ask for less at a time",
            ),
            Self::NotText => out.write_str("the answer is not UTF-8"),
        }
    }
}

impl std::error::Error for Broken {}

pub fn has_type(headers: &HeaderMap, media_type: &str) -> bool {
    let value = headers.get(CONTENT_TYPE).and_then(|value| value.to_str().ok()).unwrap_or_default();
    value.split(';').next().unwrap_or_default().trim().eq_ignore_ascii_case(media_type)
}

pub async fn text(mut response: Response, limit: usize) -> Result<String, Broken> {
    let mut bytes = Vec::new();
    while let Some(chunk) = response.chunk().await.map_err(|error| Broken::Cut(cause(&error)))? {
        if bytes.len() + chunk.len() > limit {
            return Err(Broken::TooLarge);
        }
        bytes.extend_from_slice(&chunk);
    }
    Ok(lossy(&bytes))
}

fn lossy(bytes: &[u8]) -> String {
    // The strict check is several times as fast.
    let text = str::from_utf8(bytes).map_or_else(|_| String::from_utf8_lossy(bytes), Into::into);
    // One more byte, for the line ending that a message gets.
    String::with_capacity(text.len() + 1) + &text
}

/// Makes one line of a body or of an event's data.
pub fn message(mut text: String) -> Message {
    text.truncate(text.trim_end().len());
    if text.starts_with('\u{feff}') {
        text.remove(0);
    }
    Message::from_json(text, Origin::Peer)
}

/// The messages of a JSON body. There should be one, but some servers stream several, a line each.
pub struct Documents {
    pub response: Response,
    buffer: BytesMut,
    /// How much of the buffer holds no line ending, or `None` where the body is one document.
    searched: Option<usize>,
}

impl Documents {
    pub fn new(response: Response) -> Self {
        Self { response, buffer: BytesMut::new(), searched: Some(0) }
    }

    pub async fn next(&mut self) -> Result<Option<Message>, Broken> {
        let parse = |bytes: &[u8]| match bytes.trim_ascii_end().len() {
            0..=MAX_MESSAGE_BYTES => Ok(message(lossy(bytes))),
            _ => Err(Broken::TooLarge),
        };
        if self.response.content_length().is_some_and(|length| length > MAX_MESSAGE_BYTES as u64) {
            return Err(Broken::TooLarge);
        }
        loop {
            if let Some(from) = self.searched
                && let Some(at) = memchr::memchr(b'\n', &self.buffer[from..])
            {
                let line = parse(&self.buffer[..from + at])?;
                let is_blank = line.text().is_empty();
                self.searched = (is_blank || line.kind() != Kind::Stray).then_some(0);
                if self.searched.is_some() {
                    self.buffer.advance(from + at + 1);
                    if !is_blank {
                        return Ok(Some(line));
                    }
                }
                continue;
            }
            if self.buffer.len() > MAX_MESSAGE_BYTES {
                return Err(Broken::TooLarge);
            }
            self.searched = self.searched.map(|_| self.buffer.len());
            match self.response.chunk().await.map_err(|error| Broken::Cut(cause(&error)))? {
                Some(chunk) => self.buffer.extend_from_slice(&chunk),
                None => {
                    self.searched = None;
                    let rest = parse(&self.buffer.split())?;
                    return Ok(Some(rest).filter(|rest| !rest.text().is_empty()));
                }
            }
        }
    }
}

pub struct Events {
    stream: SseByteStream<BoxStream<'static, io::Result<Bytes>>>,
    /// The bytes read since the last event. The decoder itself would buffer without end.
    unfinished: Arc<AtomicUsize>,
}

impl Events {
    pub fn new(response: Response) -> Self {
        let unfinished = Arc::new(AtomicUsize::new(0));
        let counter = unfinished.clone();
        let chunks = response.bytes_stream().map_err(io::Error::other).map(move |chunk| {
            let chunk = chunk?;
            let within = counter.fetch_add(chunk.len(), Relaxed) <= MAX_MESSAGE_BYTES + EVENT_SLACK_BYTES;
            if within { Ok(chunk) } else { Err(io::ErrorKind::FileTooLarge.into()) }
        });
        Self { stream: SseByteStream::new(chunks.boxed()), unfinished }
    }

    /// The next event. The end of the stream is [`Broken::Cut`] too: only the reader knows if it was due.
    pub async fn next(&mut self) -> Result<Sse, Broken> {
        let event = self.stream.next().await;
        let read = self.unfinished.swap(0, Relaxed);
        match event {
            Some(Ok(event)) if event.data.as_ref().map_or(0, String::len) <= MAX_MESSAGE_BYTES => Ok(event),
            Some(Ok(_)) => Err(Broken::TooLarge),
            Some(Err(_)) if read > MAX_MESSAGE_BYTES => Err(Broken::TooLarge),
            Some(Err(sse_stream::Error::Utf8Parse(_))) => Err(Broken::NotText),
            Some(Err(error)) => Err(Broken::Cut(cause(&error))),
            None => Err(Broken::Cut("the server closed the stream".to_owned())),
        }
    }
}

/// The message that an event carries, if it is of the default type and not empty.
pub fn event_message(event: Sse) -> Option<Message> {
    let is_message = matches!(event.event.as_deref(), None | Some("" | "message"));
    event.data.filter(|data| is_message && !data.trim().is_empty()).map(message)
}

/// The address that an `endpoint` event of the HTTP+SSE transport names.
pub fn event_endpoint(event: &Sse) -> Option<&str> {
    event.data.as_deref().filter(|_| event.event.as_deref() == Some("endpoint")).map(str::trim)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn white_space_after_a_body_is_no_message() {
        let mut documents = Documents::new(hyper::Response::new("{\"id\":1,\"result\":{}}\n \t").into());
        assert!(matches!(documents.next().await, Ok(Some(reply)) if reply.is_reply()));
        assert!(matches!(documents.next().await, Ok(None)));
    }
}
