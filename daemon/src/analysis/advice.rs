//! Where tokens are wasted, and the flag that would help.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::LargeResult;
use crate::ledger::Report;
use crate::ledger::report::{ServerRow, ToolRow};
use crate::mask::MASK;

/// Less than this is not worth a change of configuration.
const WORTHWHILE_TOKENS: u64 = 500;
const WORTHWHILE_RESULT_BYTES: usize = 20_000;
/// Until a server has had this many calls, a tool that was not among them may just not have been needed yet.
const TELLING_CALLS: u64 = 20;

#[derive(Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct UnusedTools {
    pub server: String,
    /// The dearest first.
    pub tools: Vec<String>,
    /// How many tools the server has.
    pub of: usize,
    /// What they cost in each request to the model. Nothing, if the client defers schemas.
    pub tokens_per_request: u64,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Advice {
    pub server: String,
    /// Options for its `weir-shim` command.
    pub flags: Vec<String>,
    pub reason: String,
}

/// The server's own tools, without Weir's helpers.
fn own_tools(server: &ServerRow) -> impl Iterator<Item = &ToolRow> {
    server.tools.iter().filter(|tool| tool.definition_offered > 0)
}

pub fn unused_tools(report: &Report) -> Vec<UnusedTools> {
    let of_server = |server: &ServerRow| {
        let mut unused: Vec<_> = own_tools(server).filter(|tool| tool.totals.calls == 0).collect();
        unused.sort_by_key(|tool| std::cmp::Reverse(tool.definition_sent));
        let tokens = unused.iter().map(|tool| u64::from(tool.definition_sent)).sum();
        (!unused.is_empty()).then(|| UnusedTools {
            server: server.server.clone(),
            tools: unused.iter().map(|tool| tool.tool.clone()).collect(),
            of: own_tools(server).count(),
            tokens_per_request: if server.deferred { 0 } else { tokens },
        })
    };
    let mut unused: Vec<_> = report.servers.iter().filter_map(of_server).collect();
    unused.sort_by_key(|server| std::cmp::Reverse(server.tokens_per_request));
    unused
}

pub fn on_lists(report: &Report, unused: &[UnusedTools]) -> Vec<Advice> {
    let mut all = Vec::new();
    for server in &report.servers {
        let totals = &server.totals;
        let mut advise = |flags: &[&str], reason: String| {
            let flags = flags.iter().map(ToString::to_string).collect();
            all.push(Advice { server: server.server.clone(), flags, reason });
        };
        let unused = unused.iter().find(|unused| unused.server == server.server);
        let wasted = unused.map_or(0, |unused| unused.tokens_per_request);
        let reason = format!("tools that were never called cost {wasted} tokens in each request");
        if server.deferred && server.mode != "eager" && totals.lookup_tokens > 0 {
            advise(
                &["--mode", "eager"],
                "its clients defer schemas by themselves, so look-ups only cost".into(),
            );
        } else if wasted >= WORTHWHILE_TOKENS && server.mode == "eager" {
            advise(&["--mode", "lazy"], reason);
        } else if wasted >= WORTHWHILE_TOKENS && totals.calls >= TELLING_CALLS {
            let used = own_tools(server).filter(|tool| tool.totals.calls > 0);
            // A name that has a masked part must still be matched.
            let globs: Vec<String> = used.map(|tool| tool.tool.replace(MASK, "*")).collect();
            advise(&globs.iter().flat_map(|glob| ["--include", glob]).collect::<Vec<_>>(), reason);
        }
        let lost = (totals.results_sent + totals.reread_tokens).saturating_sub(totals.results_offered);
        if lost >= WORTHWHILE_TOKENS {
            advise(
                &["--no-compress"],
                format!("reading shortened results back cost {lost} tokens more than was saved"),
            );
        }
    }
    all
}

pub fn on_results(largest: &[LargeResult]) -> Vec<Advice> {
    let whole = largest.iter().filter(|result| !result.changed && result.bytes >= WORTHWHILE_RESULT_BYTES);
    let by_server: BTreeMap<_, _> = whole.rev().map(|result| (&result.server, result)).collect();
    let advise = |result: &LargeResult| Advice {
        server: result.server.clone(),
        flags: vec!["--compress".into()],
        reason: format!("{} returned {} kB, which passed whole", result.tool, result.bytes / 1000),
    };
    by_server.into_values().map(advise).collect()
}
