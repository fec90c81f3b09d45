//! HTTP responses: refusals, and a request's answer as JSON or as a stream of events.

use std::convert::Infallible;
use std::time::Duration;

use axum::body::Body;
use axum::http::StatusCode;
use axum::http::header::{CACHE_CONTROL, CONTENT_TYPE};
use axum::response::{IntoResponse, Response};
use bytes::Bytes;
use futures_util::{StreamExt, stream};
use tokio::time::timeout;
use weir_proto::mcp::{Era, code};
use weir_proto::{Id, Kind, Message, json};

use super::clients::Exchange;
use crate::upstream::http::body::{EVENT_STREAM, JSON};
use crate::upstream::http::mirror::{HEADER_MISMATCH, MISSING_CAPABILITY};

/// The longest silence on a response. Proxies give up on a quiet one.
const KEEP_ALIVE: Duration = Duration::from_secs(15);

/// An HTTP status with a JSON-RPC error as its body.
pub struct Refusal(pub StatusCode, pub Message);

impl Refusal {
    /// Refuses the HTTP request as such.
    pub fn new(status: StatusCode, reason: &str) -> Self {
        Self::of(None, status, code::INVALID_REQUEST, reason)
    }

    pub fn of(id: Option<Id>, status: StatusCode, code: i32, reason: &str) -> Self {
        Self(status, Message::error(&id.unwrap_or(Id::parse("null")), code, reason))
    }
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        whole(self.0, self.1.bytes().clone())
    }
}

fn whole(status: StatusCode, body: impl Into<Body>) -> Response {
    (status, [(CONTENT_TYPE, JSON), (CACHE_CONTROL, "no-store")], body.into()).into_response()
}

/// Answers one request: as JSON if its reply comes first and soon, otherwise as a stream.
pub async fn answer(mut exchange: Exchange, era: Era, can_stream: bool) -> (Response, Option<Message>) {
    let patience = if can_stream { KEEP_ALIVE } else { Duration::MAX };
    match timeout(patience, exchange.messages.recv()).await {
        Ok(Some(reply)) if reply.is_reply() => {
            (whole(status(&reply, era), reply.bytes().clone()), Some(reply))
        }
        // The request was cancelled, and gets no reply.
        Ok(None) if !can_stream => (StatusCode::ACCEPTED.into_response(), None),
        first => (events(exchange, first.ok().flatten()), None),
    }
}

/// Answers a batch with all its replies at once.
pub async fn array(mut exchange: Exchange) -> Response {
    let replies: Vec<Message> =
        stream::poll_fn(|context| exchange.messages.poll_recv(context)).collect().await;
    whole(StatusCode::OK, json::array(replies.iter().map(Message::text)))
}

pub fn events(exchange: Exchange, first: Option<Message>) -> Response {
    const COMMENT: Bytes = Bytes::from_static(b":\n\n");
    let rest = stream::unfold(exchange, |mut exchange| async {
        let chunk = match timeout(KEEP_ALIVE, exchange.messages.recv()).await {
            Ok(message) => event(&message?),
            Err(_) => COMMENT,
        };
        Some((chunk, exchange))
    });
    let chunks = stream::iter([first.as_ref().map_or(COMMENT, event)]).chain(rest).map(Ok::<_, Infallible>);
    let headers = [(CONTENT_TYPE, EVENT_STREAM), (CACHE_CONTROL, "no-store")];
    (headers, [("x-accel-buffering", "no")], Body::from_stream(chunks)).into_response()
}

fn event(message: &Message) -> Bytes {
    // JSON allows a bare CR between tokens, which would end the event's line.
    format!("event: message\ndata: {}\n\n", message.text().replace('\r', " ")).into()
}

/// The stateless revision gives some errors a status of their own.
fn status(reply: &Message, era: Era) -> StatusCode {
    let code =
        (era == Era::Modern && reply.kind() == Kind::Error).then(|| reply.get(&["code"])?.parse().ok());
    match code.flatten() {
        Some(code::METHOD_NOT_FOUND) => StatusCode::NOT_FOUND,
        Some(HEADER_MISMATCH | MISSING_CAPABILITY | code::UNSUPPORTED_VERSION) => StatusCode::BAD_REQUEST,
        _ => StatusCode::OK,
    }
}
