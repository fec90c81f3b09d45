//! `weir tools`.

use std::process::ExitCode;

use anyhow::Result;
use weir_proto::{Home, json, mcp};

use super::call::{or_configured, tools_route, whereabouts};
use super::output::{self, BAD, BOLD, DIM, GOOD, WARNING, printable, styled};
use crate::api::client::{Client, escaped};
use crate::api::tools::{ToolInfo, priced};
use crate::catalog::changes::ToolChange;
use crate::view::one_line;

const DESCRIPTION_BYTES: usize = 70;

#[derive(clap::Args)]
pub struct Args {
    /// Only this server's. It is started if its tools are not in the cache
    server: Option<String>,
    /// Show the tools that were added, removed and changed
    #[arg(long)]
    changes: bool,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub async fn run(args: Args, home: &Home) -> Result<ExitCode> {
    let mut client = Client::connect_or_start(home).await?;
    let server = args.server.as_deref().map(escaped);
    if args.changes {
        let changes: Vec<ToolChange> = client
            .get(&format!("/v1/changes{}", server.map(|name| format!("?server={name}")).unwrap_or_default()))
            .await?;
        match &changes[..] {
            _ if args.json => output::json(&changes),
            [] => output::line("No change has been seen."),
            changes => changes.iter().for_each(show_change),
        }
        return Ok(ExitCode::SUCCESS);
    }
    let listing = async {
        let Some(name) = &args.server else { return client.get("/v1/tools").await };
        let asked = client.get(&format!("{}?{}", tools_route(name), whereabouts()?)).await;
        or_configured(asked, name, home, async |services, script| {
            priced(services, name, &script.result(mcp::TOOLS_LIST, "{}").await?).await
        })
        .await
    };
    let tools: Vec<ToolInfo> = output::with_progress("Listing the tools", listing).await?;
    match &tools[..] {
        _ if args.json => output::json(&tools),
        [] => {
            output::line("No tools are known. They appear once a client has listed them, or name a server.")
        }
        tools => show_tools(tools),
    }
    Ok(ExitCode::SUCCESS)
}

fn show_tools(tools: &[ToolInfo]) {
    let rows = tools.iter().map(|tool| {
        let description = json::get_str(tool.definition.get(), &["description"]).unwrap_or_default();
        [
            tool.server.clone(),
            tool.name.clone(),
            tool.tokens.to_string(),
            one_line(&description, DESCRIPTION_BYTES),
        ]
    });
    output::table(["SERVER", "TOOL", ">TOKENS", "DESCRIPTION"], rows);
    output::line(format!(
        "\n{} tools cost {} tokens in full.",
        tools.len(),
        tools.iter().map(|tool| tool.tokens).sum::<u64>()
    ));
}

fn show_change(change: &ToolChange) {
    let when = change.timestamp.to_zoned_datetime(jiff::tz::TimeZone::system()).strftime("%F %T");
    output::line(format!("{} {}", styled(DIM, when), styled(BOLD, printable(&change.server))));
    let difference = &change.difference;
    difference.added.iter().for_each(|name| output::line(styled(GOOD, format!("  + {}", printable(name)))));
    difference.removed.iter().for_each(|name| output::line(styled(BAD, format!("  - {}", printable(name)))));
    for tool in &difference.changed {
        output::line(styled(WARNING, format!("  ~ {}", printable(&tool.name))));
        tool.diff.lines().for_each(|line| output::line(format!("      {}", output::diff_line(line))));
    }
}
