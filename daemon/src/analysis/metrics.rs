//! Prometheus metrics. Each scrape reads what the log and the ledger have gained since the last, so the
//! call path counts nothing.

use std::collections::BTreeMap;
use std::fmt::{Display, Write};
use std::io;
use std::ops::ControlFlow;

use jiff::Timestamp;
use weir_proto::Home;

use crate::ledger::report::{RunningTotals, Totals};
use crate::log::{Cursor, Entry, Filter, LogReader, Period};

const BOUNDS_SECONDS: [f64; 12] = [0.001, 0.005, 0.025, 0.1, 0.25, 0.5, 1.0, 2.5, 10.0, 30.0, 60.0, 300.0];
/// Clients choose tool names, so past this many series the rest share one.
const MAX_SERIES: usize = 2000;

#[derive(Default)]
struct Series {
    calls: u64,
    errors: u64,
    result_bytes: u64,
    seconds: f64,
    /// How many calls took no longer than each bound.
    within: [u64; BOUNDS_SECONDS.len()],
}

pub struct Metrics {
    filter: Filter,
    cursor: Cursor,
    /// By their labels, as written.
    series: BTreeMap<String, Series>,
    lost_entries: u64,
    tokens: RunningTotals,
}

impl Metrics {
    /// Calls count from `start` on. Tokens count from the ledger's first line.
    pub fn since(start: Timestamp) -> Self {
        Self {
            filter: Filter::within(Period { since: Some(start), until: None }),
            cursor: Cursor::START,
            series: BTreeMap::new(),
            lost_entries: 0,
            tokens: RunningTotals::default(),
        }
    }

    pub fn scrape(&mut self, home: &Home) -> io::Result<Exposition> {
        LogReader::new(home.logs()).forward(self.cursor, &self.filter, |found| {
            self.cursor = found.end();
            self.lost_entries = self.lost_entries.saturating_add(found.entry.lost.unwrap_or(0));
            count(&mut self.series, &found.entry);
            ControlFlow::Continue(())
        })?;
        self.tokens.update(home)?;
        let mut out = Exposition::default();
        self.write_calls(&mut out);
        self.write_tokens(&mut out);
        out.family("weir_log_lost_entries_total", "counter", "Log entries that could not be written.");
        out.sample("weir_log_lost_entries_total", "", self.lost_entries);
        Ok(out)
    }

    fn write_calls(&self, out: &mut Exposition) {
        let mut counter = |name, help, value: fn(&Series) -> u64| {
            out.family(name, "counter", help);
            self.series.iter().for_each(|(labels, series)| out.sample(name, labels, value(series)));
        };
        counter("weir_tool_calls_total", "Tool calls that were answered.", |series| series.calls);
        counter("weir_tool_errors_total", "Tool calls that failed.", |series| series.errors);
        counter("weir_tool_result_bytes_total", "Bytes of the replies to tool calls.", |series| {
            series.result_bytes
        });
        out.family("weir_tool_call_seconds", "histogram", "The time from a tool call to its reply.");
        for (labels, series) in &self.series {
            let bounds = BOUNDS_SECONDS.iter().map(f64::to_string).chain(["+Inf".to_owned()]);
            for (bound, calls) in bounds.zip(series.within.into_iter().chain([series.calls])) {
                out.sample(
                    "weir_tool_call_seconds_bucket",
                    &format!("{labels},{}", label("le", &bound)),
                    calls,
                );
            }
            out.sample("weir_tool_call_seconds_sum", labels, series.seconds);
            out.sample("weir_tool_call_seconds_count", labels, series.calls);
        }
    }

    fn write_tokens(&self, out: &mut Exposition) {
        let mut counter = |name, help, value: fn(&Totals) -> u64| {
            out.family(name, "counter", help);
            for (server, totals) in &self.tokens.servers {
                out.sample(name, &label("server", server), value(totals));
            }
        };
        counter(
            "weir_tokens_offered_total",
            "Tokens that the model would have read without Weir.",
            Totals::offered,
        );
        counter(
            "weir_tokens_spent_total",
            "Tokens that it read, look-ups and re-reads included.",
            Totals::spent,
        );
    }
}

fn count(all: &mut BTreeMap<String, Series>, entry: &Entry<'_>) {
    let Some(seconds) = entry.answered_call().map(|milliseconds| milliseconds / 1000.0) else { return };
    let labels = |tool: &str| format!("{},{}", label("server", &entry.server), label("tool", tool));
    let own = labels(&entry.tool);
    let series =
        all.entry(if all.len() < MAX_SERIES || all.contains_key(&own) { own } else { labels("(other)") });
    let series = series.or_default();
    series.calls += 1;
    series.errors += u64::from(entry.failed);
    series.result_bytes += entry.message().len() as u64;
    series.seconds += seconds;
    for (within, bound) in series.within.iter_mut().zip(BOUNDS_SECONDS) {
        *within += u64::from(seconds <= bound);
    }
}

pub fn label(name: &str, value: &str) -> String {
    format!("{name}=\"{}\"", value.replace('\\', r"\\").replace('"', "\\\"").replace('\n', r"\n"))
}

/// Prometheus's text format.
#[derive(Default)]
pub struct Exposition(pub String);

impl Exposition {
    pub fn family(&mut self, name: &str, kind: &str, help: &str) {
        let _ = writeln!(self.0, "# HELP {name} {help}\n# TYPE {name} {kind}");
    }

    /// `labels` are [`label`]s with commas between them.
    pub fn sample(&mut self, name: &str, labels: &str, value: impl Display) {
        let (open, close) = if labels.is_empty() { ("", "") } else { ("{", "}") };
        let _ = writeln!(self.0, "{name}{open}{labels}{close} {value}");
    }
}
