//! Turns facts that hold text into lines that hold counts. The rules of what earns a saving are here.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use indexmap::IndexMap;
use tokio::sync::oneshot;
use weir_proto::{Home, json};

use super::line::{Kind, LedgerFile, Line};
use super::tokeniser::Tokeniser;
use super::{Fact, Stamp, counted_part, unix_ms};
use crate::log::spool::{Sink, Watch};
use crate::queue::Weighed;

/// These clients keep schemas from the model until it asks, so a smaller list saves them nothing.
const DEFERRING_CLIENTS: [&str; 2] = ["claude-code", "codex-mcp-client"];

/// How many characters of one result the most generous known client shows its model.
const LARGEST_RESULT_LIMIT: usize = 50_000;

fn result_limit(client: &str) -> usize {
    if client.starts_with("gemini-cli") || client.starts_with("codex") {
        40_000
    } else {
        LARGEST_RESULT_LIMIT
    }
}

/// A result before it was shortened: its size, and only as much of it as can earn a saving.
#[derive(Debug)]
pub struct Original {
    start: String,
    bytes: usize,
}

impl Original {
    pub fn of(text: &str) -> Self {
        Self { start: first_characters(text, LARGEST_RESULT_LIMIT).to_owned(), bytes: text.len() }
    }
}

fn first_characters(text: &str, count: usize) -> &str {
    text.char_indices().nth(count).map_or(text, |(cut, _)| &text[..cut])
}

pub enum Job {
    Record(Recorded),
    Count { texts: Vec<String>, reply: oneshot::Sender<Vec<u64>> },
}

pub struct Recorded {
    stamp: Stamp,
    client: Option<Arc<str>>,
    fact: Fact,
}

impl Job {
    pub(super) fn record(stamp: Stamp, client: Option<Arc<str>>, fact: Fact) -> Self {
        Self::Record(Recorded { stamp, client, fact })
    }
}

impl Weighed for Job {
    fn weight(&self) -> usize {
        let Self::Record(recorded) = self else { return size_of::<Self>() };
        size_of::<Self>()
            + match &recorded.fact {
                Fact::Listed { offered, sent, .. } => offered.iter().chain(sent).map(|tool| tool.len()).sum(),
                Fact::LookedUp { asked, answer, .. } | Fact::Reread { asked, answer, .. } => {
                    asked.len() + answer.len()
                }
                Fact::Shortened { original, sent, .. } => original.start.len() + sent.len(),
                Fact::Called { .. } => 0,
            }
    }
}

pub struct Counter {
    file: LedgerFile,
    tokeniser: Tokeniser,
    /// For each server, a hash of the costs by tool that were last written, which need not be repeated.
    written_tools: HashMap<Arc<str>, blake3::Hash>,
}

impl Counter {
    pub fn new(home: &Home) -> Self {
        Self { file: LedgerFile::new(home), tokeniser: Tokeniser::new(home), written_tools: HashMap::new() }
    }

    fn write_line(&mut self, recorded: &Recorded, out: &mut Vec<u8>, watch: &Watch) {
        let Recorded { stamp, client, fact } = recorded;
        let client = client.as_deref().unwrap_or_default();
        let (session, server) = (stamp.session.id.as_str().into(), stamp.server.as_ref().into());
        let masker = &stamp.session.masker;
        let line = Line { ts: unix_ms(stamp.at), session, server, ..Line::default() };
        let mut count = |text: &str| self.tokeniser.count(text, watch);
        match fact {
            Fact::Listed { mode, offered, sent } => {
                let mut tools: IndexMap<String, [u32; 2]> = IndexMap::new();
                for (column, definitions) in [offered, sent].into_iter().enumerate() {
                    for definition in definitions {
                        let name = json::get_str(definition, &["name"]).unwrap_or_default();
                        let tokens = self.tokeniser.count_known(definition, counted_part, watch);
                        tools.entry(masker.text(&name).into_owned()).or_default()[column] += tokens;
                    }
                }
                let [offered, sent] = [0, 1].map(|column| tools.values().map(|costs| costs[column]).sum());
                let tools = serde_json::value::to_raw_value(&tools).expect("the keys are strings");
                let hash = blake3::hash(tools.get().as_bytes());
                let is_new = self.written_tools.insert(stamp.server.clone(), hash) != Some(hash);
                let (tools, deferred) = (is_new.then_some(&*tools), DEFERRING_CLIENTS.contains(&client));
                let (client, mode) = (client.into(), (*mode).into());
                Line { kind: Kind::List, client, mode, offered, sent, deferred, tools, ..line }.write_to(out);
            }
            Fact::LookedUp { tool, asked, answer } | Fact::Reread { tool, asked, answer } => {
                let kind = if matches!(fact, Fact::Reread { .. }) { Kind::Reread } else { Kind::Lookup };
                Line { kind, tool: masker.text(tool), sent: count(asked) + count(answer), ..line }
                    .write_to(out);
            }
            Fact::Shortened { tool, original, sent } => {
                let shown = first_characters(&original.start, result_limit(client));
                let (offered, sent) = (count(shown), count(sent));
                let beyond_limit_bytes = (original.bytes - shown.len()) as u64;
                let tool = masker.text(tool);
                Line { kind: Kind::Shortened, tool, offered, sent, beyond_limit_bytes, ..line }.write_to(out);
            }
            Fact::Called { .. } => {}
        }
    }
}

impl Sink for Counter {
    type Item = Job;
    /// The tokeniser runs at low priority and takes a while to start.
    const PATIENCE: Duration = Duration::from_secs(30);

    fn write(&mut self, batch: &mut VecDeque<Job>, dropped: u64, watch: &Watch) {
        let mut lines = Vec::new();
        while let Some(job) = batch.pop_front() {
            match job {
                Job::Record(recorded) => self.write_line(&recorded, &mut lines, watch),
                Job::Count { texts, reply } => {
                    let count = |text: &String| self.tokeniser.count_known(text, str::to_owned, watch).into();
                    let _ = reply.send(texts.iter().map(count).collect());
                }
            }
        }
        watch.blocking(|| {
            self.tokeniser.save();
            if !lines.is_empty() && self.file.append(&lines, dropped).is_err() {
                self.written_tools.clear();
            }
        });
    }

    fn rest(&mut self) {
        self.tokeniser.rest();
    }
}
