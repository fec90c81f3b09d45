//! The ledger of tokens offered, sent and read back. It holds counts and names, never arguments or results.

mod calls;
mod counting;
mod line;
pub mod report;
mod tally;
mod tokeniser;
mod tokens;
pub mod verify;

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use weir_proto::Home;

use self::calls::{Call, CallWriter};
pub use self::counting::Original;
use self::counting::{Counter, Job};
pub use self::report::Report;
pub use self::tokeniser::serve_counts;
pub use self::tokens::{count_tokens, counted_part};
use crate::log::spool::{Pace, Spool};
use crate::mask::Masker;

/// Nothing waits for the ledger, so its batches are large. Counting starts once a connection has settled.
const PACE: Pace = Pace { capacity: 1 << 20, batch: 2000, delay: Duration::from_millis(250) };

/// The `[report]` table of `config.toml`.
#[derive(Clone, Debug, serde::Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ReportSettings {
    /// Dollars for a million input tokens.
    pub price: f64,
    /// Requests to the model in a day, each of which carries the tool lists.
    pub requests_per_day: f64,
}

impl Default for ReportSettings {
    fn default() -> Self {
        Self { price: 3.0, requests_per_day: 100.0 }
    }
}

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
    Shortened { tool: Arc<str>, original: Original, sent: String },
    /// A `read_result` call: its arguments and the answer.
    Reread { tool: Arc<str>, asked: String, answer: String },
}

/// Calls have a queue of their own, so that they never wait for the tokeniser.
#[derive(Clone)]
pub struct Ledger {
    calls: Arc<Spool<CallWriter>>,
    counting: Arc<Spool<Counter>>,
}

impl Ledger {
    pub fn open(home: &Home) -> Self {
        Self { calls: Spool::new(CallWriter::new(home)), counting: Spool::new(Counter::new(home)) }
    }

    /// The part of the ledger for one connection.
    pub fn session(&self, id: &str, masker: Arc<Masker>) -> Session {
        Session { ledger: self.clone(), author: Arc::new(Author { id: id.into(), masker }), client: None }
    }

    /// The o200k tokens of each text. For a tool, pass its [`counted_part`].
    pub async fn count(&self, texts: Vec<String>) -> Vec<u64> {
        let (reply, counts) = tokio::sync::oneshot::channel();
        self.counting.push(Job::Count { texts, reply }, &Pace { batch: 1, ..PACE });
        counts.await.unwrap_or_default()
    }

    /// Waits until all that was recorded is counted and on disk.
    pub async fn flush(&self) {
        tokio::join!(self.calls.flush(), self.counting.flush());
    }
}

pub struct Session {
    ledger: Ledger,
    author: Arc<Author>,
    client: Option<Arc<str>>,
}

impl Session {
    /// Notes the client's `clientInfo.name`.
    pub fn client(&mut self, name: &str) {
        const MAX_NAME_BYTES: usize = 100;
        self.client = Some(name[..name.floor_char_boundary(MAX_NAME_BYTES)].into());
    }

    /// Never waits or does I/O.
    pub fn record(&self, server: &Arc<str>, fact: Fact, at: SystemTime) {
        let stamp = Stamp { at, session: self.author.clone(), server: server.clone() };
        match fact {
            Fact::Called { tool, source, latency } => {
                self.ledger.calls.push(Call { stamp, tool, source, latency }, &PACE);
            }
            fact => self.ledger.counting.push(Job::record(stamp, self.client.clone(), fact), &PACE),
        }
    }
}

/// When and where a fact arose.
struct Stamp {
    at: SystemTime,
    session: Arc<Author>,
    server: Arc<str>,
}

/// The connection that a fact comes from.
struct Author {
    id: String,
    /// A model can put anything where a tool's name belongs.
    masker: Arc<Masker>,
}

/// A ledger line's `ts`.
fn unix_ms(time: SystemTime) -> i64 {
    time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_millis() as i64
}
