//! A request and its reply as an OTLP span, named as in OpenTelemetry's conventions for MCP. A span holds
//! no arguments and no results.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use weir_proto::json;

use crate::log::Entry;

const KIND_CLIENT: u8 = 3;
const STATUS_ERROR: u8 = 2;

/// The trace that a request is part of.
#[derive(Clone, Serialize, Deserialize)]
pub struct Parent {
    trace: String,
    span: String,
    sampled: bool,
}

impl Parent {
    /// Reads the `traceparent` in a request's `_meta`, as W3C Trace Context defines it.
    pub fn of(request: &Entry<'_>) -> Option<Self> {
        memchr::memmem::find(request.message().as_bytes(), b"traceparent")?;
        let header = json::get_str(request.message(), &["params", "_meta", "traceparent"])?;
        let parts: Vec<&str> = header.split('-').collect();
        let [version, trace, span, flags, more @ ..] = parts.as_slice() else { return None };
        let is_hex = |part: &str, length| {
            part.len() == length && part.bytes().all(|byte| b"0123456789abcdef".contains(&byte))
        };
        let is_id = |part: &str, length| is_hex(part, length) && part.bytes().any(|byte| byte != b'0');
        let is_known = is_hex(version, 2) && *version != "ff" && (*version != "00" || more.is_empty());
        let sampled = u8::from_str_radix(flags, 16).ok()? & 1 == 1;
        (is_known && is_id(trace, 32) && is_id(span, 16) && is_hex(flags, 2)).then(|| Self {
            trace: (*trace).to_owned(),
            span: (*span).to_owned(),
            sampled,
        })
    }
}

/// `None` if the entry is no reply, or its trace is not being recorded. `seed` makes the ids, so that a
/// span that is sent twice is the same span.
pub fn of_reply(reply: &Entry<'_>, parent: Option<Parent>, seed: &str) -> Option<Value> {
    if parent.as_ref().is_some_and(|parent| !parent.sampled) {
        return None;
    }
    let end = reply.time()?.as_nanosecond();
    let start = end.saturating_sub((reply.duration_ms? * 1e6) as i128).max(0);
    let ids = blake3::hash(format!("{seed} {} {}", reply.connection, reply.timestamp).as_bytes()).to_hex();
    let id = reply.id()?;
    let id = json::string(id).unwrap_or(id.into());
    let code = reply.failed.then(|| json::get(reply.message(), &["error", "code"])).flatten();
    let code = code.filter(|code| code.parse::<i64>().is_ok());
    let attributes = attributes(&[
        ("mcp.method.name", &reply.method),
        ("jsonrpc.request.id", &id),
        ("gen_ai.tool.name", &reply.tool),
        ("gen_ai.operation.name", if reply.tool.is_empty() { "" } else { "execute_tool" }),
        ("error.type", if reply.failed { code.unwrap_or("tool_error") } else { "" }),
        ("rpc.response.status_code", code.unwrap_or_default()),
        ("weir.server", &reply.server),
        ("weir.connection", &reply.connection),
        ("weir.handling", &reply.weir),
    ]);
    Some(json!({
        "traceId": parent.as_ref().map_or(&ids[..32], |parent| &parent.trace),
        "spanId": ids[32..48],
        "parentSpanId": parent.as_ref().map_or("", |parent| &parent.span),
        "name": format!("{} {}", reply.method, reply.tool).trim_end(),
        "kind": KIND_CLIENT,
        "startTimeUnixNano": start.to_string(),
        "endTimeUnixNano": end.to_string(),
        "attributes": attributes,
        "status": { "code": if reply.failed { STATUS_ERROR } else { 0 } },
    }))
}

/// The body of one request to a collector.
pub fn batch(spans: Vec<Value>, host: &str) -> Value {
    let version = weir_proto::VERSION;
    let resource = attributes(&[("service.name", "weir"), ("service.version", version), ("host.name", host)]);
    json!({ "resourceSpans": [{
        "resource": { "attributes": resource },
        "scopeSpans": [{ "scope": { "name": "weir", "version": version }, "spans": spans }],
    }]})
}

/// Empty values are left out.
fn attributes(pairs: &[(&str, &str)]) -> Value {
    let set = pairs.iter().filter(|(_, value)| !value.is_empty());
    set.map(|(key, value)| json!({ "key": key, "value": { "stringValue": value } })).collect()
}
