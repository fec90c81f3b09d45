//! Requests of the revisions that open with `initialize`. A session belongs to the token that opened it.

use std::sync::Arc;

use axum::http::{HeaderValue, StatusCode};
use axum::response::{IntoResponse, Response};
use weir_proto::mcp::{self, Era};
use weir_proto::{Kind, Message, json};

use super::clients::{Client, Key};
use super::endpoint::Visit;
use super::respond::{self, Refusal};
use crate::random;
use crate::upstream::http::mirror::SESSION;

const MAX_BATCH: usize = 1000;

pub async fn post(visit: &Visit<'_>, message: Message) -> Result<Response, Refusal> {
    if message.kind() == Kind::Request && message.method() == mcp::INITIALIZE {
        return initialize(visit, message).await;
    }
    let client = find(visit)?;
    let is_batch = message.kind() == Kind::Batch;
    if is_batch && json::first_items(message.text(), 0).is_some_and(|(_, count)| count > MAX_BATCH) {
        return Err(Refusal::new(
            StatusCode::PAYLOAD_TOO_LARGE,
            &format!("a batch holds at most {MAX_BATCH} messages; send several smaller ones"),
        ));
    }
    let messages = if is_batch { message.members() } else { vec![message] };
    let is_valid =
        |message: &Message| message.is_reply() || !matches!(&*message.method(), "" | mcp::INITIALIZE);
    if messages.is_empty() || !messages.iter().all(is_valid) {
        return Err(Refusal::new(
            StatusCode::BAD_REQUEST,
            "the body must be a JSON-RPC message or a batch of them",
        ));
    }
    let has_requests = messages.iter().any(|message| message.kind() == Kind::Request);
    let exchange = client.post(messages, visit.can_stream).await;
    Ok(match (has_requests, is_batch) {
        (false, _) => StatusCode::ACCEPTED.into_response(),
        (true, false) => respond::answer(exchange, Era::Legacy, visit.can_stream).await.0,
        (true, true) if visit.can_stream => respond::events(exchange, None),
        (true, true) => respond::array(exchange).await,
    })
}

async fn initialize(visit: &Visit<'_>, request: Message) -> Result<Response, Refusal> {
    let id = random::hex(16);
    let client = visit.open(&Key::Session(visit.caller, id.clone()), &request)?;
    let exchange = client.post(vec![request], visit.can_stream).await;
    let (mut response, reply) = respond::answer(exchange, Era::Legacy, visit.can_stream).await;
    if reply.is_some_and(|reply| reply.kind() == Kind::Error) {
        client.end("the handshake failed");
    } else {
        response.headers_mut().extend(HeaderValue::try_from(id).ok().map(|id| (SESSION, id)));
    }
    Ok(response)
}

pub fn get(visit: &Visit<'_>) -> Result<Response, Refusal> {
    let client = find(visit)?;
    if !visit.can_stream {
        return Err(Refusal::new(StatusCode::NOT_ACCEPTABLE, "a GET needs text/event-stream in Accept"));
    }
    Ok(respond::events(client.listen(), None))
}

pub fn delete(visit: &Visit<'_>) -> Result<Response, Refusal> {
    find(visit)?.end("the client ended the session");
    Ok(StatusCode::OK.into_response())
}

fn find(visit: &Visit<'_>) -> Result<Arc<Client>, Refusal> {
    let id = visit.headers.get(SESSION).and_then(|id| id.to_str().ok());
    let id = id.ok_or_else(|| {
        Refusal::new(StatusCode::BAD_REQUEST, "Mcp-Session-Id is missing; send initialize first")
    })?;
    if !visit.has_legacy_version() {
        return Err(Refusal::new(
            StatusCode::BAD_REQUEST,
            "this MCP-Protocol-Version is not one that has sessions",
        ));
    }
    let client = visit.clients.get(&Key::Session(visit.caller, id.to_owned()));
    client.ok_or_else(|| Refusal::new(StatusCode::NOT_FOUND, "session not found; send initialize again"))
}
