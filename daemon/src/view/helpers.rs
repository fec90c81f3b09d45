//! Weir's own tools. Every word of their definitions is paid for on every request.

use std::borrow::Cow;

use weir_proto::json;

use super::toolset::{Form, ServerView, Tool, Toolset};
use super::{Said, arguments, stub};

const DEFAULT_MATCHES: usize = 5;
const MAX_MATCHES: usize = 100;
/// A longer query is cut.
const MAX_QUERY_BYTES: usize = 4096;
/// How much of the description of `find_tools` may be names.
const NAMES_BYTES: usize = 4000;
const MATCH_LINE_BYTES: usize = 120;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Helper {
    Describe,
    Find,
    CallReadOnly,
    Call,
    ReadResult,
}

impl Helper {
    pub const ALL: [Self; 5] = [Self::Describe, Self::Find, Self::CallReadOnly, Self::Call, Self::ReadResult];

    pub fn name(self) -> &'static str {
        match self {
            Self::Describe => "describe_tool",
            Self::Find => "find_tools",
            Self::CallReadOnly => "call_read_tool",
            Self::Call => "call_tool",
            Self::ReadResult => "read_result",
        }
    }

    pub fn serves(self, server: &ServerView) -> bool {
        match self {
            Self::Describe => server.offer.mode.explains_stubs(),
            Self::Find | Self::CallReadOnly | Self::Call => server.offer.mode.form() == Form::Unlisted,
            Self::ReadResult => server.shortens,
        }
    }

    pub fn definition(self, toolset: &Toolset) -> String {
        const CALL: &str = r#""name":{"type":"string"},"arguments":{"type":"object"}"#;
        let (description, properties, required): (Cow<str>, _, _) = match self {
            Self::Describe => {
                ("Get a tool's full schema, to fill its args".into(), r#""name":{"type":"string"}"#, "name")
            }
            Self::Find => (
                format!("Get tools' arguments, by name or need. {}", names(toolset)).into(),
                r#""query":{"type":"string"},"limit":{"type":"integer"}"#,
                "query",
            ),
            Self::CallReadOnly => ("Call a read-only tool".into(), CALL, "name"),
            Self::Call => ("Call any tool".into(), CALL, "name"),
            Self::ReadResult => (
                "Read on in a shortened result: from offset, lines matching grep, or a JSON pointer".into(),
                r#""handle":{"type":"string"},"offset":{"type":"integer"},"grep":{"type":"string"},"pointer":{"type":"string"}"#,
                "handle",
            ),
        };
        let annotations = match self {
            Self::Call => r#"{"readOnlyHint":false,"destructiveHint":true,"openWorldHint":true}"#,
            Self::CallReadOnly => r#"{"readOnlyHint":true,"openWorldHint":true}"#,
            _ => r#"{"readOnlyHint":true,"openWorldHint":false}"#,
        };
        format!(
            r#"{{"name":"{}","description":{},"inputSchema":{{"type":"object","properties":{{{properties}}},"required":["{required}"]}},"annotations":{annotations}}}"#,
            toolset.name_of(self),
            json::encode(&description),
        )
    }
}

/// What there is to find: one server's tools, or several servers.
fn names(toolset: &Toolset) -> String {
    let (label, names): (_, Vec<&str>) = if toolset.servers.len() == 1 {
        (
            "Tools",
            toolset.tools.iter().filter(|tool| tool.form == Form::Unlisted).map(|tool| &*tool.name).collect(),
        )
    } else {
        (
            "Servers",
            toolset
                .servers
                .iter()
                .filter(|server| server.offer.mode.form() == Form::Unlisted)
                .map(|server| &*server.name)
                .collect(),
        )
    };
    let mut bytes = 0;
    let fitting = names.iter().take_while(|name| {
        bytes += name.len() + 1;
        bytes <= NAMES_BYTES
    });
    match fitting.count() {
        all if all == names.len() => format!("{label}: {}", names.join(" ")),
        shown => format!("{label}: {} and {} more", names[..shown].join(" "), names.len() - shown),
    }
}

/// A helper's arguments. A model that has learnt to put a stub's inside `args` does so here too.
pub fn arguments(asked: &str) -> Cow<'_, str> {
    let [name, wrapped] = json::fields(asked, ["name", "args"]);
    match (name, wrapped) {
        (None, Some(wrapped)) => arguments::decoded(wrapped),
        (Some(_), Some(inner)) if json::get(asked, &["arguments"]).is_none() => {
            let mut renamed = json::Object::parse(asked).unwrap_or_default().with("arguments", inner);
            renamed.remove("args");
            renamed.to_string().into()
        }
        _ => asked.into(),
    }
}

/// Whether a call through a helper has members that would not reach the tool.
pub fn has_stray_arguments(asked: &str) -> bool {
    let members = json::Object::parse(asked).unwrap_or_default();
    members.iter().any(|(key, _)| !["name", "arguments", arguments::CLIENTS_OWN].contains(&key))
}

/// A whole number, also where a client has made a string of it.
pub fn number(asked: &str, key: &str) -> Result<Option<usize>, String> {
    let Some(text) = json::get(asked, &[key]).filter(|text| *text != "null") else { return Ok(None) };
    text.trim_matches('"')
        .parse()
        .map(Some)
        .map_err(|_| format!("\"{key}\" must be a whole number, 0 or more."))
}

/// `find_tools`: whole definitions for exact names, every name for no query or a server's name, and
/// otherwise signatures.
pub fn find(toolset: &Toolset, asked: &str) -> Said {
    let limit = match number(asked, "limit") {
        Ok(limit) => limit.map(|limit| limit.clamp(1, MAX_MATCHES)),
        Err(reason) => return Said::error(reason),
    };
    let query = json::get_str(asked, &["query"]).unwrap_or_default();
    let query = query[..query.floor_char_boundary(MAX_QUERY_BYTES)].trim();
    let server = toolset
        .servers
        .iter()
        .position(|server| server.name.eq_ignore_ascii_case(query) && toolset.servers.len() > 1);
    let words = query.split([' ', ',']).filter(|word| !word.is_empty());
    let named =
        toolset.find(query).map(|tool| vec![tool]).or_else(|| words.map(|word| toolset.find(word)).collect());
    let (found, mut lines): (Vec<&Tool>, Vec<String>) = match named.filter(|named| !named.is_empty()) {
        Some(named) => named
            .into_iter()
            .take(MAX_MATCHES)
            .map(|tool| (tool, marked(tool, tool.shown_definition())))
            .unzip(),
        None if server.is_some() || matches!(query, "" | "*") => {
            let all: Vec<&Tool> = toolset
                .tools
                .iter()
                .filter(|tool| server.is_none_or(|server| tool.server == server))
                .collect();
            let names: Vec<&str> = all.iter().map(|tool| &*tool.name).collect();
            (all, vec![names.join(" ")])
        }
        None => {
            let line = |tool: &Tool| {
                format!(
                    "{} - {}",
                    marked(tool, tool.signature()),
                    stub::one_line(&tool.description(), MATCH_LINE_BYTES)
                )
            };
            toolset
                .search(query, limit.unwrap_or(DEFAULT_MATCHES))
                .into_iter()
                .map(|tool| (tool, line(tool)))
                .unzip()
        }
    };
    if found.is_empty() {
        lines = vec!["No tool matches. Try other words, or an empty query for all names.".to_owned()];
    }
    lines.extend(toolset.absent.iter().cloned());
    let matches = json::array(found.iter().map(|tool| json::encode(&tool.name)));
    Said { meta: Some(("weir/matches", matches)), ..Said::text(lines.join("\n")) }
}

fn marked(tool: &Tool, text: String) -> String {
    if !tool.is_read_only() {
        text
    } else if text.starts_with('{') {
        json::set(&text, &["annotations", "readOnlyHint"], "true")
    } else {
        text + " [read-only]"
    }
}
