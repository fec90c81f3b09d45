//! Sends the log's requests to an OpenTelemetry collector, over OTLP/HTTP in JSON.

use std::ops::ControlFlow;
use std::path::PathBuf;

use anyhow::{Result, ensure};
use indexmap::IndexMap;
use reqwest::{Method, StatusCode};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use weir_proto::{Home, Id};

use super::destination::{self, Endpoint};
use super::progress::{self, Progress};
use super::span::{self, Parent};
use super::{host_name, off_thread};
use crate::log::{Cursor, Filter, LogReader};

const SPANS_PER_BATCH: usize = 512;
/// Requests that are never answered would otherwise be remembered for good.
const MAX_PARENTS: usize = 4096;

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct State {
    cursor: Option<Cursor>,
    /// For each traced request whose reply is still to come.
    parents: IndexMap<String, Parent>,
}

pub struct Tracer {
    endpoint: Endpoint,
    log: LogReader,
    progress: PathBuf,
}

impl Tracer {
    pub fn new(home: &Home, address: &str, headers: &[String]) -> Result<Self> {
        let mut url = destination::parse_url(address)?;
        if !url.path().trim_end_matches('/').ends_with("/traces") {
            url.set_path(&format!("{}/v1/traces", url.path().trim_end_matches('/')));
        }
        let progress = progress::path(home, "otlp", &url, "");
        Ok(Self { endpoint: Endpoint::new(url, headers)?, log: LogReader::new(home.logs()), progress })
    }

    /// If nothing was ever sent to this endpoint, makes it begin with the next call.
    pub fn skip_history(&self) -> Result<()> {
        if self.progress.exists() {
            return Ok(());
        }
        let mut progress = Progress::<State>::take(self.progress.clone())?;
        progress.state.cursor.get_or_insert(self.log.end()?);
        progress.save()
    }

    /// Sends all that has not been sent, and returns how many spans that was.
    pub async fn run(&self) -> Result<usize> {
        let mut sent = 0;
        loop {
            let (path, log) = (self.progress.clone(), self.log.clone());
            let (progress, spans) = off_thread(move || {
                let mut progress = Progress::take(path)?;
                next_spans(&log, &mut progress.state).map(|spans| (progress, spans))
            })
            .await?;
            let count = spans.len();
            if count > 0 {
                let body = span::batch(spans, &host_name()).to_string().into_bytes();
                let status = self
                    .endpoint
                    .send(Method::POST, self.endpoint.url.clone(), "application/json", body)
                    .await?;
                // The protocol forbids sending these again, and they would block all that follow.
                if matches!(status, StatusCode::BAD_REQUEST | StatusCode::PAYLOAD_TOO_LARGE) {
                    tracing::warn!("export: {} refused {count} spans with {status}", self.endpoint.origin());
                } else {
                    ensure!(status.is_success(), "{} answered {status}", self.endpoint.origin());
                    sent += count;
                }
            }
            progress.save()?;
            if count < SPANS_PER_BATCH {
                return Ok(sent);
            }
        }
    }
}

fn next_spans(log: &LogReader, state: &mut State) -> Result<Vec<Value>> {
    let from = state.cursor.unwrap_or(Cursor::START);
    let mut spans = Vec::new();
    let reached = log.forward(from, &Filter::default(), |found| {
        let entry = &found.entry;
        let Some(id) = entry.id().filter(|_| !entry.is_server_side()) else {
            return ControlFlow::Continue(());
        };
        let client_asked = (entry.kind == "request") == entry.is_request();
        let key = || format!("{} {client_asked} {}", entry.connection, Id::parse(id));
        if entry.is_reply() {
            spans.extend(span::of_reply(
                entry,
                state.parents.shift_remove(&key()),
                &found.cursor.to_string(),
            ));
        } else if let Some(parent) = Parent::of(entry) {
            state.parents.insert(key(), parent);
            state.parents.drain(..state.parents.len().saturating_sub(MAX_PARENTS));
        }
        if spans.len() < SPANS_PER_BATCH { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
    })?;
    state.cursor = Some(reached);
    Ok(spans)
}
