//! `weir report`: tokens saved from the ledger, and calls, errors and latency from the log.

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use indicatif::HumanCount;
use weir_proto::Home;

use super::logs::complete_files;
use super::output::{self, BOLD, DIM, GOOD, printable, styled};
use crate::analysis::{Analysis, CallStats, FullReport, ReportQuery};
use crate::ledger::Report;
use crate::ledger::report::{Scope, Totals};
use crate::ledger::verify::Verification;
use crate::log::{Import, render::milliseconds};
use crate::settings::Settings;
use crate::shell;

/// Without `--all`, a table shows this many rows.
const ROWS: usize = 10;

#[derive(clap::Args)]
pub struct Args {
    /// Analyse this log file instead: Weir's or tumiki-proxy's
    #[arg(conflicts_with = "verify")]
    file: Option<PathBuf>,
    #[command(flatten)]
    query: ReportQuery,
    /// Show every row of each table
    #[arg(long)]
    all: bool,
    /// Recompute the totals from the ledger's lines, and fail if they differ
    #[arg(long)]
    verify: bool,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub async fn run(args: Args, home: &Home) -> Result<ExitCode> {
    let scope = args.query.scope()?;
    let settings = args.query.settings(&Settings::load(home)?.report)?;
    let copy = args.file.as_deref().map(Import::into_home).transpose()?;
    if copy.is_none() {
        complete_files(home, true).await;
    }
    if args.verify {
        return verify(home, &scope, args.json);
    }
    let report = FullReport::read(&copy.as_ref().map_or(home.clone(), Home::at), &scope, &settings)?;
    let rows = if args.all { usize::MAX } else { ROWS };
    match (&copy, args.json) {
        (None, true) => output::json(&report),
        (Some(_), true) => output::json(&serde_json::json!({ "analysis": report.analysis })),
        (None, false) => {
            print_tokens(&report.tokens, rows);
            print_analysis(&report.analysis, rows);
        }
        (Some(_), false) => print_analysis(&report.analysis, rows),
    }
    Ok(ExitCode::SUCCESS)
}

fn verify(home: &Home, scope: &Scope, as_json: bool) -> Result<ExitCode> {
    let outcome = Verification::run(home, scope)?;
    let Verification { lines, total_calls, total_tokens_saved, .. } = outcome;
    if as_json {
        output::json(&outcome);
    } else if outcome.verified {
        let totals =
            format!("Lines: {lines}. Calls: {total_calls}. Tokens saved: {}.", signed(total_tokens_saved));
        output::line(format!(
            "{} {} adds up to the report. {totals}",
            styled(GOOD, "Verified:"),
            home.ledger().display()
        ));
    } else {
        outcome
            .faults
            .iter()
            .for_each(|fault| output::complain(&format!("{}: {fault}", home.ledger().display())));
    }
    Ok(if outcome.verified { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn count(number: u64) -> String {
    HumanCount(number).to_string()
}

fn signed(number: i64) -> String {
    format!("{}{}", if number < 0 { "-" } else { "" }, count(number.unsigned_abs()))
}

fn heading(title: &str, remark: &str) {
    output::line(format!("\n{} {}", styled(BOLD, title), styled(DIM, remark)));
}

/// Prints the first `limit` rows, if there are any, and says how many more there are.
fn table<const N: usize>(
    title: &str,
    headings: [&str; N],
    rows: impl Iterator<Item = [String; N]>,
    limit: usize,
) {
    let rows: Vec<_> = rows.collect();
    if rows.is_empty() {
        return;
    }
    let remark = if rows.len() > limit {
        format!("({limit} of {}; --all shows the rest)", rows.len())
    } else {
        String::new()
    };
    heading(title, &remark);
    output::table(headings, rows.into_iter().take(limit));
}

fn token_table<'a>(title: &str, first: &str, rows: impl Iterator<Item = (String, &'a Totals)>, limit: usize) {
    let row = |(name, totals): (String, &Totals)| {
        let pair = |offered, sent| {
            if offered + sent == 0 {
                "-".to_owned()
            } else {
                format!("{} → {}", count(offered), count(sent))
            }
        };
        let is_deferred = totals.deferred_offered > 0 && totals.schemas_offered == 0;
        [
            name,
            count(totals.calls),
            if is_deferred {
                "deferred".to_owned()
            } else {
                pair(totals.schemas_offered, totals.schemas_sent)
            },
            count(totals.lookup_tokens),
            pair(totals.results_offered, totals.results_sent),
            count(totals.reread_tokens),
            signed(totals.tokens_saved) + if totals.tokens_saved < 0 { " (loss)" } else { "" },
        ]
    };
    table(
        title,
        [first, ">CALLS", ">SCHEMAS", ">LOOK-UPS", ">RESULTS", ">RE-READS", ">SAVED"],
        rows.map(row),
        limit,
    );
}

fn print_tokens(report: &Report, limit: usize) {
    let Report { measured, projected, left_out, .. } = report;
    let (saved, share) = (report.total_tokens_saved, report.avg_savings_ratio.abs() * 100.0);
    let outcome =
        format!("{} tokens {}", count(saved.unsigned_abs()), if saved < 0 { "lost" } else { "saved" });
    output::line(format!(
        "{} {outcome}, {share:.1}% of {} offered. Sessions: {}. Calls: {}.",
        styled(BOLD, "Measured:"),
        count(measured.offered()),
        count(report.total_sessions),
        count(report.total_calls),
    ));
    output::line(format!(
        "{} {} tokens a request × {} requests a day × ${} a million = {}${:.2} a month.",
        styled(BOLD, "Projected:"),
        signed(projected.tokens_per_request),
        projected.requests_per_day,
        projected.price,
        if projected.dollars_per_month < 0.0 { "a loss of " } else { "" },
        projected.dollars_per_month.abs(),
    ));
    let remarks = [
        (
            1,
            "Counts are o200k tokens, offered → sent, and an estimate for models with another tokeniser."
                .to_owned(),
        ),
        (
            measured.deferred_offered,
            "Claude Code and Codex defer schemas themselves, so their lists earn no saving.".to_owned(),
        ),
        (
            left_out.estimates,
            format!("Left out: {} estimates that mcp-lazy-proxy wrote.", left_out.estimates),
        ),
        (left_out.damaged, format!("Left out: {} damaged lines, which --verify names.", left_out.damaged)),
        (left_out.lost, format!("Left out: {} lines that could not be written.", left_out.lost)),
    ];
    remarks.iter().filter(|(count, _)| *count > 0).for_each(|(_, remark)| output::line(styled(DIM, remark)));

    let servers = report.servers.iter().map(|row| (row.server.clone(), &row.totals));
    token_table("Tokens by server", "SERVER", servers, usize::MAX);
    let tools = report.servers.iter().flat_map(|server| {
        server.tools.iter().map(|row| (format!("{} {}", server.server, row.tool), &row.totals))
    });
    let mut tools: Vec<_> = tools.filter(|(_, totals)| **totals != Totals::default()).collect();
    tools.sort_by_key(|(_, totals)| std::cmp::Reverse((totals.tokens_saved.abs(), totals.calls)));
    token_table("Tokens by tool", "TOOL", tools.into_iter(), limit);
    token_table(
        "Tokens by day",
        "DAY",
        report.days.iter().rev().map(|row| (row.date.clone(), &row.totals)),
        limit,
    );
}

fn stats_table<'a>(
    title: &str,
    first: &str,
    rows: impl Iterator<Item = (String, &'a CallStats)>,
    limit: usize,
) {
    let row = |(name, stats): (String, &CallStats)| {
        let [p50, p95, p99] =
            [stats.p50_ms, stats.p95_ms, stats.p99_ms].map(|time| milliseconds(time.into()));
        [
            name,
            count(stats.calls),
            format!("{} ({:.1}%)", count(stats.errors), stats.error_rate * 100.0),
            p50,
            p95,
            p99,
        ]
    };
    table(title, [first, ">CALLS", ">ERRORS", ">P50", ">P95", ">P99"], rows.map(row), limit);
}

fn print_analysis(analysis: &Analysis, limit: usize) {
    if analysis.stats.calls == 0 {
        output::line("\nThe log has no answered tool calls.");
    }
    if analysis.lost_entries > 0 {
        output::line(format!(
            "\nThe log lost {} entries, so some calls may be missing below.",
            count(analysis.lost_entries)
        ));
    }
    stats_table(
        "Calls by server",
        "SERVER",
        analysis.servers.iter().map(|row| (row.server.clone(), &row.stats)),
        usize::MAX,
    );
    let tools = analysis.servers.iter().flat_map(|server| {
        server.tools.iter().map(|row| (format!("{} {}", server.server, row.tool), &row.stats))
    });
    let mut tools: Vec<_> = tools.collect();
    tools.sort_by_key(|(_, stats)| std::cmp::Reverse(stats.calls));
    stats_table("Calls by tool", "TOOL", tools.into_iter(), limit);

    let largest = analysis.largest_results.iter().map(|result| {
        [
            format!("{} {}", result.server, result.tool),
            output::bytes(result.bytes as u64),
            result.timestamp.clone(),
        ]
    });
    table("Largest results", ["TOOL", ">SIZE", "TIME"], largest, limit);
    let unanswered = analysis.unanswered.iter().map(|request| {
        let name = if request.tool.is_empty() { &request.method } else { &request.tool };
        [
            format!("{} {name}", request.server),
            request.timestamp.clone(),
            if request.cancelled { "yes" } else { "no" }.to_owned(),
        ]
    });
    let title = format!("Never answered, or still running: {}", count(analysis.unanswered_count));
    table(&title, ["REQUEST", "TIME", "CANCELLED"], unanswered, limit);
    let unused = analysis.unused_tools.iter().map(|unused| {
        let named = if limit == ROWS { 3 } else { limit }.min(unused.tools.len());
        let names = unused.tools[..named].join(", ") + if named < unused.tools.len() { ", …" } else { "" };
        [
            unused.server.clone(),
            format!("{} of {}", unused.tools.len(), unused.of),
            count(unused.tokens_per_request),
            names,
        ]
    });
    table("Tools never called", ["SERVER", ">TOOLS", ">TOKENS A REQUEST", "DEAREST"], unused, limit);

    if !analysis.advice.is_empty() {
        heading("What would help", "(options for the server's weir-shim command)");
    }
    for advice in &analysis.advice {
        let flags: Vec<_> = advice.flags.iter().map(|word| shell::quoted(word)).collect();
        let [server, flags, reason] =
            [&advice.server, &flags.join(" "), &advice.reason].map(|text| printable(text).into_owned());
        output::line(format!("{server}: {}, since {reason}.", styled(BOLD, flags)));
    }
}
