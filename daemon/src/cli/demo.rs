//! `weir demo`: a short session through a real shim and daemon, in a home that is thrown away.

use std::ffi::OsString;
use std::process::{ExitCode, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, bail};
use indicatif::HumanCount;
use serde_json::json;
use tokio::io::AsyncWriteExt;
use tokio::process::{ChildStdin, ChildStdout, Command};
use weir_proto::home::HOME_VARIABLE;
use weir_proto::lines::Line;
use weir_proto::mcp::{self, Era};
use weir_proto::{Home, Id, Kind, Message};

use super::output::{self, BOLD, GOOD, styled};
use super::stop;
use crate::analysis::{FullReport, ReportQuery};
use crate::config::Mode;
use crate::files;
use crate::ledger::{Report, ReportSettings};
use crate::mask::Masker;
use crate::protocol::{Introduction, reason_of};
use crate::wire::LineReader;

/// A server that a package runner must first download may take this long.
const PATIENCE: Duration = Duration::from_mins(3);

#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  weir demo\n  weir demo -- npx -y @modelcontextprotocol/server-filesystem ."
)]
pub struct Args {
    /// How the tools are offered
    #[arg(long, default_value = "lazy", ignore_case = true)]
    mode: Mode,
    /// Print the report as JSON
    #[arg(long)]
    json: bool,
    /// A server to measure instead of the sample. None of its tools is called
    #[arg(trailing_var_arg = true)]
    command: Vec<OsString>,
}

pub async fn run(args: Args, _users_home: &Home) -> Result<ExitCode> {
    let folder = tempfile::Builder::new().prefix("weir-demo-").tempdir()?;
    let home = Home::at(folder.path());
    // Should we be killed, the daemon does not linger.
    files::write_private(&home.settings(), b"[daemon]\nidle_exit = \"10s\"\n")?;
    let outcome = tokio::select! {
        outcome = output::with_progress("Talking to the server", tokio::time::timeout(PATIENCE, converse(&args, &home))) => {
            outcome.context("the server did not answer within three minutes").flatten()
        }
        _ = tokio::signal::ctrl_c() => Err(anyhow::anyhow!("interrupted")),
    };
    stop::end_daemon(&home, "/v1/stop").await?;
    outcome?;
    let report = FullReport::read(&home, &ReportQuery::default().scope()?, &ReportSettings::default())?;
    if args.json {
        output::json(&report);
        return Ok(ExitCode::SUCCESS);
    }
    output::line(styled(BOLD, "The traffic, as `weir logs` shows it"));
    weir(&home)?.args(["logs", "--all"]).status().await?;
    summarise(&report.tokens, args.mode);
    Ok(ExitCode::SUCCESS)
}

fn weir(home: &Home) -> Result<Command> {
    let mut command = Command::new(std::env::current_exe()?);
    command
        .env(HOME_VARIABLE, home.root())
        .env_remove("WEIR_LOG_FILE")
        .env_remove("TUMIKI_LOG_FILE")
        .kill_on_drop(true);
    Ok(command)
}

async fn converse(args: &Args, home: &Home) -> Result<()> {
    let mut shim = weir(home)?;
    shim.args(["run", "--mode", args.mode.name()]).stdin(Stdio::piped()).stdout(Stdio::piped());
    if args.command.is_empty() {
        shim.args(["--name", "tracker", "--"]).arg(std::env::current_exe()?).arg("sample-server");
    } else {
        shim.arg("--").args(&args.command);
    }
    let mut shim = shim.spawn()?;
    let (stdin, stdout) = shim.stdin.take().zip(shim.stdout.take()).expect("both are piped");
    let plan = crate::config::Plan::parse(
        std::iter::once("--".into()).chain(args.command.clone()),
        crate::launch::Context::current()?,
    );
    let masker =
        Masker::for_launches(plan.iter().flat_map(|plan| &plan.servers).map(|server| &*server.launch));
    let mut client = Client {
        stdin,
        lines: LineReader::new(stdout),
        introduction: Introduction::weir(),
        last_id: 0,
        masker,
    };
    client.open().await?;
    client.result(mcp::TOOLS_LIST, "{}").await?;
    if args.command.is_empty() {
        client.work_on_the_sample(args.mode).await?;
    }
    drop(client.stdin);
    shim.wait().await?;
    Ok(())
}

struct Client {
    stdin: ChildStdin,
    lines: LineReader<ChildStdout>,
    introduction: Introduction,
    last_id: u64,
    masker: Masker,
}

impl Client {
    async fn open(&mut self) -> Result<()> {
        if self.request(mcp::INITIALIZE, &self.introduction.opening_params()).await?.kind() == Kind::Result {
            return Ok(self.stdin.write_all(Message::notification(mcp::INITIALIZED, "{}").bytes()).await?);
        }
        self.introduction = self.introduction.in_era(Era::Modern);
        self.result(mcp::DISCOVER, "{}").await.map(drop)
    }

    /// What a model might do: look a tool up, get a type wrong, and read on in a long result.
    async fn work_on_the_sample(&mut self, mode: Mode) -> Result<()> {
        let call = |name: &str, arguments| match mode {
            Mode::Search if name.contains("issue") => {
                json!({"name": "call_tool", "arguments": {"name": name, "arguments": arguments}})
            }
            Mode::Lazy | Mode::StubOnly if name.contains("issue") => {
                json!({"name": name, "arguments": {"args": arguments}})
            }
            _ => json!({"name": name, "arguments": arguments}),
        };
        let look_up = match mode {
            Mode::Lazy => Some(call("describe_tool", json!({"name": "list_issues"}))),
            Mode::Search => Some(call("find_tools", json!({"query": "list the open issues", "limit": 2}))),
            Mode::Eager | Mode::StubOnly => None,
        };
        for params in look_up.into_iter().chain([call("get_issue", json!({"number": "7"}))]) {
            self.result(mcp::TOOLS_CALL, &params.to_string()).await?;
        }
        let long =
            self.result(mcp::TOOLS_CALL, &call("list_issues", json!({"state": "open"})).to_string()).await?;
        if let Some(handle) = long.get_str(&["_meta", "weir/result", "handle"]) {
            self.result(
                mcp::TOOLS_CALL,
                &call("read_result", json!({"handle": handle, "pointer": "/41/title"})).to_string(),
            )
            .await?;
        }
        Ok(())
    }

    async fn request(&mut self, method: &str, params: &str) -> Result<Message> {
        const ENDED: &str =
            "the server ended without answering. Check that the command starts an MCP server on stdio.";
        self.last_id += 1;
        let id = Id::Number(self.last_id);
        self.stdin
            .write_all(Message::request(&id, method, &self.introduction.sign(params)).bytes())
            .await
            .context(ENDED)?;
        loop {
            match self.lines.next().await.context(ENDED)? {
                Line::Whole(message) if message.reply_id().as_ref() == Some(&id) => return Ok(message),
                _ => {}
            }
        }
    }

    async fn result(&mut self, method: &str, params: &str) -> Result<Message> {
        let reply = self.request(method, params).await?;
        if reply.kind() == Kind::Error {
            bail!("the server refused {method}: {}", self.masker.text(&reason_of(&reply)));
        }
        Ok(reply)
    }
}

fn summarise(report: &Report, mode: Mode) {
    let totals = report.measured;
    output::line(format!("\n{}", styled(BOLD, format!("Tokens (o200k), with --mode {}", mode.name()))));
    let rows = [
        ("Tool list, paid on every request", totals.schemas_offered, totals.schemas_sent),
        ("Schema look-ups", 0, totals.lookup_tokens),
        ("Long results", totals.results_offered, totals.results_sent),
        ("Reading on in them", 0, totals.reread_tokens),
        ("Total", totals.offered(), totals.spent()),
    ];
    let cells = rows.into_iter().filter(|(_, without, with)| without + with > 0);
    output::table(
        ["", ">WITHOUT WEIR", ">WITH WEIR"],
        cells.map(|(what, without, with)| {
            [what.to_owned(), HumanCount(without).to_string(), HumanCount(with).to_string()]
        }),
    );
    output::line(match u64::try_from(totals.tokens_saved) {
        Ok(saved @ 1..) => styled(
            GOOD,
            format!("\nSaved {} tokens ({:.0}%).", HumanCount(saved), 100.0 * totals.savings_ratio()),
        ),
        _ => "\nNothing is saved here. With so little to list, wrap this server without --mode.".to_owned(),
    });
    output::line("Your own log and ledger were not touched. To use Weir for real, run `weir setup`.");
}
