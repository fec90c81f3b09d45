//! The ledger's line for each tool call, with the keys that mcp-lazy-proxy writes.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use weir_proto::{Home, json};

use super::line::LedgerFile;
use super::{SchemaSource, Stamp, unix_ms};
use crate::log::spool::{Sink, Watch};
use crate::queue::Weighed;

pub struct Call {
    pub(super) stamp: Stamp,
    pub tool: Arc<str>,
    pub source: SchemaSource,
    pub latency: Duration,
}

impl Weighed for Call {
    fn weight(&self) -> usize {
        size_of::<Self>() + self.tool.len()
    }
}

impl Call {
    /// All of the line that a repeat of the call has in common with it.
    fn shared_fields(&self) -> String {
        let Stamp { session, server, .. } = &self.stamp;
        let [session, server, tool] =
            [&*session.id, server, &session.masker.text(&self.tool)].map(json::encode);
        let source = match self.source {
            SchemaSource::Eager => "eager",
            SchemaSource::Cache => "cache",
            SchemaSource::LazyFetched => "lazy-fetched",
        };
        format!(
            r#","kind":"call","session":{session},"server":{server},"tool":{tool},"schemaSource":"{source}","tokensSaved":0,"latencyMs":"#
        )
    }

    fn repeats(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.stamp.session, &other.stamp.session)
            && Arc::ptr_eq(&self.stamp.server, &other.stamp.server)
            && Arc::ptr_eq(&self.tool, &other.tool)
            && self.source == other.source
    }
}

pub struct CallWriter {
    file: LedgerFile,
}

impl CallWriter {
    pub fn new(home: &Home) -> Self {
        Self { file: LedgerFile::new(home) }
    }
}

impl Sink for CallWriter {
    type Item = Call;
    const PATIENCE: Duration = Duration::from_secs(2);

    fn write(&mut self, batch: &mut VecDeque<Call>, dropped: u64, watch: &Watch) {
        let mut lines = Vec::with_capacity(batch.len() * 192);
        let mut number = itoa::Buffer::new();
        for run in batch.make_contiguous().chunk_by(Call::repeats) {
            let shared = run[0].shared_fields();
            for burst in run.chunk_by(|a, b| a.stamp.at == b.stamp.at) {
                let start = [r#"{"ts":"#, number.format(unix_ms(burst[0].stamp.at)), &shared].concat();
                for call in burst {
                    lines.extend_from_slice(start.as_bytes());
                    lines.extend_from_slice(number.format(call.latency.as_millis() as u64).as_bytes());
                    lines.extend_from_slice(b"}\n");
                }
            }
        }
        batch.clear();
        let _ = watch.blocking(|| self.file.append(&lines, dropped));
    }
}
