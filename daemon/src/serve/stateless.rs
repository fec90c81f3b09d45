//! Requests of revision 2026-07-28: each stands alone, and its headers must agree with its body.

use std::sync::Arc;

use axum::http::{HeaderMap, HeaderName, StatusCode};
use axum::response::{IntoResponse, Response};
use weir_proto::mcp::{self, Era, code, meta};
use weir_proto::{Id, Kind, Message, json};

use super::clients::{Client, Key};
use super::endpoint::Visit;
use super::respond::{self, Refusal};
use crate::upstream::http::mirror::{self, HEADER_MISMATCH};

/// The methods that only a session has.
const REMOVED: [&str; 5] = [mcp::INITIALIZE, mcp::PING, mcp::SET_LEVEL, mcp::SUBSCRIBE, mcp::UNSUBSCRIBE];

pub async fn post(visit: &Visit<'_>, request: Message) -> Result<Response, Refusal> {
    match request.kind() {
        Kind::Request => check(&request, visit.headers)?,
        // The revision defines none over HTTP, and an id in one could name another's request.
        Kind::Notification => return Ok(StatusCode::ACCEPTED.into_response()),
        _ => {
            return Err(Refusal::new(
                StatusCode::BAD_REQUEST,
                "the body must be one request or notification",
            ));
        }
    }
    let [info, capabilities] =
        json::fields(request.get(&["_meta"]).unwrap_or_default(), [meta::CLIENT_INFO, meta::CAPABILITIES]);
    let profile = json::minify(&json::array([info, capabilities].map(|part| part.unwrap_or("null"))));
    let client = visit
        .open(&Key::Stateless(visit.caller, visit.address, blake3::hash(profile.as_bytes())), &request)?;
    let method = request.method().into_owned();
    if method == mcp::TOOLS_CALL && check_arguments(&client, &request, visit.headers, false).await.is_err() {
        // The tool may have changed since it was last listed.
        check_arguments(&client, &request, visit.headers, true).await?;
    }
    if method == mcp::LISTEN && !visit.can_stream {
        let reason = "subscriptions/listen needs text/event-stream in Accept";
        return Err(Refusal::of(request.id(), StatusCode::NOT_ACCEPTABLE, code::INVALID_REQUEST, reason));
    }
    let exchange = client.post(vec![request], visit.can_stream).await;
    let (response, reply) = respond::answer(exchange, Era::Modern, visit.can_stream).await;
    if let Some(page) = reply.filter(|_| method == mcp::TOOLS_LIST) {
        client.marked.learn(page, drop);
    }
    Ok(response)
}

fn check(request: &Message, headers: &HeaderMap) -> Result<(), Refusal> {
    let refuse = |status, code, reason: &str| Refusal::of(request.id(), status, code, reason);
    let has_capabilities =
        request.get(&["_meta", meta::CAPABILITIES]).is_some_and(|text| text.starts_with('{'));
    let Some(version) = request.get_str(&["_meta", meta::VERSION]).filter(|_| has_capabilities) else {
        let reason = format!("_meta must hold {} and {}", meta::VERSION, meta::CAPABILITIES);
        return Err(refuse(StatusCode::BAD_REQUEST, code::INVALID_PARAMS, &reason));
    };
    if let Some((name, _)) =
        mirror::standard(request).find(|(name, text)| header(headers, name).as_ref() != Some(text))
    {
        return Err(mismatch(request, &name));
    }
    if version != mcp::MODERN_VERSION {
        let Refusal(status, error) =
            refuse(StatusCode::BAD_REQUEST, code::UNSUPPORTED_VERSION, "Unsupported protocol version");
        let data = serde_json::json!({"supported": [mcp::MODERN_VERSION], "requested": version});
        return Err(Refusal(status, error.with(&["data"], &data.to_string())));
    }
    if REMOVED.contains(&&*request.method()) {
        let reason = format!("{} is not a method of revision {version}", request.method());
        return Err(refuse(StatusCode::NOT_FOUND, code::METHOD_NOT_FOUND, &reason));
    }
    Ok(())
}

/// Checks the arguments that the listed tool marks with `x-mcp-header`.
async fn check_arguments(
    client: &Arc<Client>,
    call: &Message,
    headers: &HeaderMap,
    again: bool,
) -> Result<(), Refusal> {
    let list = |params: String| async move {
        let request = Message::request(&Id::Number(0), mcp::TOOLS_LIST, &params);
        let page = client.post(vec![request], false).await.messages.recv().await?;
        Some(client.marked.learn(page, drop))
    };
    for param in client.marked.of(call, again, list).await {
        let agrees = match (header(headers, &param.header), param.value(call)) {
            (Some(sent), Some(value)) => {
                sent == value || param.is_number(call) && sent.parse::<f64>().ok() == value.parse().ok()
            }
            (_, value) => value.is_none() && !headers.contains_key(&param.header),
        };
        if !agrees {
            return Err(mismatch(call, &param.header));
        }
    }
    Ok(())
}

/// A header's text, unless it is missing, malformed or there twice.
fn header(headers: &HeaderMap, name: &HeaderName) -> Option<String> {
    let mut values = headers.get_all(name).iter();
    values.next().filter(|_| values.next().is_none()).and_then(mirror::decode)
}

fn mismatch(request: &Message, name: &HeaderName) -> Refusal {
    let reason = format!("the header {name} is missing or does not match the body");
    Refusal::of(request.id(), StatusCode::BAD_REQUEST, HEADER_MISMATCH, &reason)
}
