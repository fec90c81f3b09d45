//! A stateless server's replies, without what a session client's revision does not have.

use weir_proto::{Kind, Message, json, mcp};

use crate::protocol::{ListKind, map_blocks, text_block};

/// Each kind of content that the first revision lacks, and the revision that brought it.
const LATER_CONTENT: [(&str, &str); 2] = [("audio", "2025-03-26"), ("resource_link", "2025-06-18")];

/// The reply to `method`, for a client of the revision `version`.
pub fn reply(reply: Message, method: &str, version: &str) -> Message {
    match (reply.kind(), method) {
        // "Resource not found" changed its number.
        (Kind::Error, mcp::RESOURCES_READ) if reply.get(&["code"]) == Some("-32602") => {
            reply.with(&["code"], "-32002")
        }
        (Kind::Result, mcp::TOOLS_LIST) => with_object_outputs(&reply),
        (Kind::Result, mcp::TOOLS_CALL | mcp::PROMPTS_GET) => {
            with_known_content(with_object_output(reply), version)
        }
        _ => reply,
    }
}

/// Structured output had to be an object, and clients reject any other. It is still there as text, which
/// the specification has servers send beside it.
fn with_object_output(reply: Message) -> Message {
    let Some(value) = reply.get(&["structuredContent"]).filter(|value| !value.starts_with('{')) else {
        return reply;
    };
    let mut result = without(reply.body(), "structuredContent");
    if json::get(&result, &["content"]).and_then(json::items).is_none_or(|blocks| blocks.is_empty()) {
        result = json::set(&result, &["content"], &json::array([text_block(value)]));
    }
    reply.with_body(&result)
}

fn with_object_outputs(list: &Message) -> Message {
    let tools = ListKind::Tools.items(list.body()).into_iter().map(|tool| {
        let is_object = |schema| json::get(schema, &["type"]) == Some("\"object\"");
        if json::get(tool, &["outputSchema"]).is_none_or(is_object) {
            tool.to_owned()
        } else {
            without(tool, "outputSchema")
        }
    });
    list.with(&["tools"], &json::array(tools))
}

/// Clients reject a whole result for one block of a kind that they do not know.
fn with_known_content(reply: Message, version: &str) -> Message {
    if LATER_CONTENT.iter().all(|(_, since)| version >= *since) {
        return reply;
    }
    map_blocks(reply, |block| {
        let kind = json::get_str(block, &["type"])?;
        LATER_CONTENT.iter().find(|(later, since)| *later == kind && version < *since)?;
        Some(text_block(&without(block, "data")))
    })
}

fn without(object: &str, key: &str) -> String {
    let mut object = json::Object::parse(object).unwrap_or_default();
    object.remove(key);
    object.to_string()
}
