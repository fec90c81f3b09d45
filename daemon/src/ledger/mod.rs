//! The ledger of tokens offered, sent and read back.

use std::sync::Arc;
use std::time::Duration;

use weir_proto::Home;

/// The `[report]` table of `config.toml`.
#[derive(Clone, Debug, Default, serde::Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ReportSettings {}

/// How the schema of a called tool was had.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SchemaSource {
    /// The client was sent the real definition.
    Eager,
    /// The client had a stub and called without a look-up.
    Cache,
    /// The model looked the schema up first.
    LazyFetched,
}

/// Something that cost or saved tokens. Texts are counted off the call path and never stored.
#[derive(Debug)]
pub enum Fact {
    /// A tool list, as whole definitions in JSON: the server's, and the client's in their place.
    Listed { mode: &'static str, offered: Vec<Arc<str>>, sent: Vec<Arc<str>> },
    /// A tool call that reached the server and was answered.
    Called { tool: Arc<str>, source: SchemaSource, latency: Duration },
    /// A call that Weir answered with a schema, a search result or a misfit: its arguments and the answer.
    LookedUp { tool: Arc<str>, asked: String, answer: String },
    /// A result that was shortened: the text that the model would have read, and the text that it got.
    Shortened { tool: Arc<str>, original: Arc<str>, sent: String },
    /// A `read_result` call: its arguments and the answer.
    Reread { tool: Arc<str>, asked: String, answer: String },
}

pub struct Ledger {}

impl Ledger {
    pub fn open(_home: &Home) -> Self {
        Self {}
    }

    /// The part of the ledger for one connection.
    pub fn session(&self, _id: &str) -> Session {
        Session {}
    }

    /// Waits until all that was recorded is counted and on disk.
    pub async fn flush(&self) {}
}

pub struct Session {}

impl Session {
    /// Notes the client's `clientInfo.name`.
    pub fn client(&mut self, _name: &str) {}

    /// Never waits or does I/O.
    pub fn record(&self, _server: &Arc<str>, _fact: Fact) {}
}

/// The o200k tokens of a text. The first call loads tables that are never freed, so the daemon does not call it.
pub fn count_tokens(text: &str) -> u64 {
    tiktoken_rs::o200k_base_singleton().encode_ordinary(text).len() as u64
}

/// What a model is shown of a tool definition: its name, description and input schema, as compact JSON.
pub fn counted_part(definition: &str) -> String {
    const KEYS: [&str; 3] = ["name", "description", "inputSchema"];
    let mut part = weir_proto::json::Object::default();
    for (key, value) in KEYS.into_iter().zip(weir_proto::json::fields(definition, KEYS)) {
        if let Some(value) = value {
            part.set(key, value);
        }
    }
    weir_proto::json::minify(&part.to_string())
}
