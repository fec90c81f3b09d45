//! What the log and the ledger say about speed, failures and waste. `weir report`, the API and the viewer
//! all show these types.

mod advice;
mod calls;
pub mod metrics;
mod unanswered;

use std::ops::ControlFlow;

use anyhow::Context;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use weir_proto::Home;

pub use self::advice::{Advice, UnusedTools};
use self::calls::Calls;
pub use self::calls::{Bucket, CallStats, LargeResult, ServerStats, ToolStats};
use self::unanswered::Pending;
pub use self::unanswered::Unanswered;
use crate::ledger::report::Scope;
use crate::ledger::{Report, ReportSettings};
use crate::log::{Cursor, Filter, LogReader, Period};

/// The options of `weir report`, and the parameters of the same names in the API.
#[derive(Clone, Debug, Default, clap::Args, Deserialize, utoipa::IntoParams)]
#[serde(default, rename_all = "camelCase")]
#[into_params(parameter_in = Query)]
pub struct ReportQuery {
    /// Only this server
    #[arg(long, short, value_name = "NAME")]
    pub server: Option<String>,
    /// From this time on: a span back from now (15m, 2h, 7d), a date, or a date and time
    #[arg(long, value_name = "TIME")]
    pub since: Option<String>,
    /// Before this time
    #[arg(long, value_name = "TIME")]
    pub until: Option<String>,
    /// Dollars for a million input tokens [default: 3]
    #[arg(long, value_name = "DOLLARS")]
    pub price: Option<f64>,
    /// Requests to the model in a day [default: 100]
    #[arg(long, alias = "rate", value_name = "COUNT")]
    pub requests_per_day: Option<f64>,
}

impl ReportQuery {
    pub fn scope(&self) -> anyhow::Result<Scope> {
        let period = Period::parse(self.since.as_deref(), self.until.as_deref())?;
        Ok(Scope { period, server: self.server.clone() })
    }

    pub fn settings(&self, defaults: &ReportSettings) -> anyhow::Result<ReportSettings> {
        let price = self.price.unwrap_or(defaults.price);
        let requests_per_day = self.requests_per_day.unwrap_or(defaults.requests_per_day);
        let is_sane = [price, requests_per_day].iter().all(|number| (0.0..1e12).contains(number));
        anyhow::ensure!(is_sane, "the price and the requests per day must be numbers from 0 to a trillion");
        Ok(ReportSettings { price, requests_per_day })
    }
}

/// The token report, with the analysis beside it.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct FullReport {
    #[serde(flatten)]
    pub tokens: Report,
    pub analysis: Analysis,
}

impl FullReport {
    pub fn read(home: &Home, scope: &Scope, settings: &ReportSettings) -> anyhow::Result<Self> {
        let tokens = Report::read(home, scope, settings)?;
        let mut analysis = Analysis::of(&LogReader::new(home.logs()), scope)
            .with_context(|| format!("cannot read {}", home.logs().display()))?;
        analysis.unused_tools = advice::unused_tools(&tokens);
        analysis.advice.extend(advice::on_lists(&tokens, &analysis.unused_tools));
        Ok(Self { tokens, analysis })
    }
}

/// Tool calls as the client saw them, as far back as the log goes.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Analysis {
    #[serde(flatten)]
    pub stats: CallStats,
    pub servers: Vec<ServerStats>,
    /// Equal spans of time, with none left out.
    pub timeline: Vec<Bucket>,
    pub bucket_seconds: i64,
    pub largest_results: Vec<LargeResult>,
    /// How many requests have no reply, and the newest of them.
    pub unanswered_count: u64,
    pub unanswered: Vec<Unanswered>,
    pub unused_tools: Vec<UnusedTools>,
    pub advice: Vec<Advice>,
    /// Entries that the log says it lost.
    pub lost_entries: u64,
}

impl Analysis {
    /// All that the log alone can tell.
    pub fn of(log: &LogReader, scope: &Scope) -> std::io::Result<Self> {
        let (mut calls, mut pending, mut lost_entries) = (Calls::default(), Pending::default(), 0_u64);
        log.forward(Cursor::START, &Filter::within(scope.period), |found| {
            lost_entries = lost_entries.saturating_add(found.entry.lost.unwrap_or(0));
            if !found.entry.is_server_side() {
                pending.add(&found, scope);
                if scope.has_server(&found.entry.server) {
                    calls.add(&found);
                }
            }
            ControlFlow::Continue(())
        })?;
        let (unanswered_count, unanswered) = pending.finish(log)?;
        let (bucket_seconds, timeline) = calls.timeline();
        let (stats, servers, largest_results) = calls.finish();
        Ok(Self {
            stats,
            servers,
            timeline,
            bucket_seconds,
            advice: advice::on_results(&largest_results),
            largest_results,
            unanswered_count,
            unanswered,
            unused_tools: Vec::new(),
            lost_entries,
        })
    }
}
