//! What the ledger adds up to. All but [`Projection`] was measured on the wire, in o200k tokens.

use std::collections::BTreeMap;
use std::path::PathBuf;

use anyhow::Context;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use weir_proto::Home;

use super::tally::Tally;
use super::{ReportSettings, line};
use crate::log::Period;

/// Which lines count.
#[derive(Clone, Debug, Default)]
pub struct Scope {
    pub period: Period,
    pub server: Option<String>,
}

impl Scope {
    pub fn has_server(&self, name: &str) -> bool {
        self.server.as_deref().is_none_or(|server| server == name)
    }
}

/// Totals by server that are brought up to date without reading the whole ledger again.
#[derive(Default)]
pub struct RunningTotals {
    pub servers: BTreeMap<String, Totals>,
    read: u64,
}

impl RunningTotals {
    pub fn update(&mut self, home: &Home) -> std::io::Result<()> {
        let path = home.ledger();
        if path.metadata().map_or(0, |file| file.len()) < self.read {
            *self = Self::default();
        }
        self.read = line::read(&path, self.read, |_, line| {
            if let Some(line) =
                line.filter(|line| !matches!(line.kind, line::Kind::Foreign | line::Kind::Gap))
            {
                self.servers.entry(line.server.to_string()).or_default().add(&line);
            }
        })?;
        Ok(())
    }
}

/// The first six keys are those of mcp-lazy-proxy's report.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Report {
    pub total_sessions: u64,
    pub total_calls: u64,
    /// Net of look-ups and re-reads. A loss is negative.
    pub total_tokens_saved: i64,
    /// The tokens saved, as a share of those offered.
    pub avg_savings_ratio: f64,
    /// The ledger.
    #[schema(value_type = String)]
    pub proof_file: PathBuf,
    /// The last ten, oldest first.
    pub recent_sessions: Vec<SessionRow>,
    pub measured: Totals,
    pub projected: Projection,
    pub servers: Vec<ServerRow>,
    pub days: Vec<DayRow>,
    pub left_out: LeftOut,
}

impl Report {
    pub fn read(home: &Home, scope: &Scope, settings: &ReportSettings) -> anyhow::Result<Self> {
        let path = home.ledger();
        let mut tally = Tally::new(scope);
        line::read(&path, 0, |_, line| tally.add(line))
            .with_context(|| format!("cannot read {}", path.display()))?;
        Ok(tally.finish(path, settings))
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Totals {
    pub calls: u64,
    /// How many tool lists were sent. Each counts once, however often the client shows it to its model.
    pub lists: u64,
    pub schemas_offered: u64,
    pub schemas_sent: u64,
    /// Lists for clients that defer schemas by themselves. These are in neither figure above and save nothing.
    pub deferred_offered: u64,
    pub deferred_sent: u64,
    pub lookups: u64,
    pub lookup_tokens: u64,
    /// How many results were shortened.
    pub shortened: u64,
    /// Only as much of each as the client would have shown its model.
    pub results_offered: u64,
    pub results_sent: u64,
    pub rereads: u64,
    pub reread_tokens: u64,
    pub tokens_saved: i64,
}

impl Totals {
    /// What the model would have read without Weir.
    pub fn offered(&self) -> u64 {
        self.schemas_offered + self.results_offered
    }

    /// What it read with Weir, look-ups and re-reads included.
    pub fn spent(&self) -> u64 {
        self.schemas_sent + self.lookup_tokens + self.results_sent + self.reread_tokens
    }

    pub fn savings_ratio(&self) -> f64 {
        if self.offered() == 0 {
            0.0
        } else {
            (self.tokens_saved as f64 / self.offered() as f64 * 1e4).round() / 1e4
        }
    }
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct SessionRow {
    pub id: String,
    /// When it began.
    pub date: String,
    pub calls: u64,
    pub tokens_saved: i64,
    pub savings_ratio: f64,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct ServerRow {
    pub server: String,
    /// The mode of its last list.
    pub mode: String,
    /// Whether every client that listed it defers schemas by itself.
    pub deferred: bool,
    #[serde(flatten)]
    pub totals: Totals,
    pub tools: Vec<ToolRow>,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct ToolRow {
    pub tool: String,
    /// The tokens of its definition in the server's last list, and in the list that the client got.
    pub definition_offered: u32,
    pub definition_sent: u32,
    /// Lists are not shared out among tools.
    #[serde(flatten)]
    pub totals: Totals,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct DayRow {
    /// In local time.
    pub date: String,
    #[serde(flatten)]
    pub totals: Totals,
}

/// What smaller lists are worth if each request to the model carries those of all servers of the last week.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Projection {
    /// Dollars for a million tokens.
    pub price: f64,
    pub requests_per_day: f64,
    /// For each server, what its mean list saves less what its mean session looks up.
    pub tokens_per_request: i64,
    pub dollars_per_day: f64,
    pub dollars_per_month: f64,
}

/// Lines that are in no total.
#[derive(Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct LeftOut {
    /// mcp-lazy-proxy's estimates.
    pub estimates: u64,
    pub damaged: u64,
    /// Lines that could not be written.
    pub lost: u64,
}
