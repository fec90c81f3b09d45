//! `weir status`.

use std::process::ExitCode;

use anyhow::Result;
use weir_proto::Home;

use super::output::{self, BOLD, printable, styled};
use crate::api::client::Client;
use crate::api::status::{ServerState, ServerStatus, Status};

/// As for a service that is not running.
pub(super) const NOT_RUNNING: u8 = 3;

#[derive(clap::Args)]
#[command(after_help = "Exits with 3 where no daemon is running.")]
pub struct Args {
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub async fn run(args: Args, home: &Home) -> Result<ExitCode> {
    let Some(mut client) = Client::connect(home).await? else {
        if args.json {
            output::json(&serde_json::json!({ "running": false }));
        } else {
            output::line("The daemon is not running. The next client starts it.");
        }
        return Ok(NOT_RUNNING.into());
    };
    let status: Status = client.get("/v1/status").await?;
    if args.json {
        output::json(&status);
    } else {
        show(&status);
    }
    Ok(ExitCode::SUCCESS)
}

fn show(status: &Status) {
    let since = status.started.to_zoned_datetime(jiff::tz::TimeZone::system()).strftime("%F %T");
    let memory = output::bytes(status.memory_bytes);
    output::line(format!(
        "{} {} is running: pid {}, {memory}, since {since}",
        styled(BOLD, "Weir"),
        status.version,
        status.pid
    ));
    output::line(format!("Socket: {}\n", printable(&status.socket)));
    if status.connections.is_empty() {
        return output::line("No client is connected.");
    }
    let dash = || "-".to_owned();
    let server_row = |server: &ServerStatus| {
        let state = match server.state {
            ServerState::Idle => "idle",
            ServerState::Starting => "starting",
            ServerState::Running if server.shared => "shared",
            ServerState::Running => "running",
            ServerState::NeedsSignIn => "needs `weir login`",
        };
        let (pid, memory) = (
            server.pid.map_or_else(dash, |pid| pid.to_string()),
            server.memory_bytes.map_or_else(dash, output::bytes),
        );
        [
            server.name.clone(),
            state.to_owned(),
            server.mode.clone(),
            pid,
            memory,
            server.connections.join(" "),
            server.command.clone(),
        ]
    };
    output::table(
        ["SERVER", "STATE", "MODE", ">PID", ">MEMORY", "CONNECTIONS", "COMMAND"],
        status.servers.iter().map(server_row),
    );
    output::line("");
    let connection_rows = status.connections.iter().map(|connection| {
        let pid = connection.pid.map_or_else(dash, |pid| pid.to_string());
        [
            connection.id.clone(),
            connection.client.clone().unwrap_or_else(dash),
            pid,
            connection.directory.clone(),
        ]
    });
    output::table(["CONNECTION", "CLIENT", ">PID", "DIRECTORY"], connection_rows);
    let reasons = status.servers.iter().flat_map(|server| {
        server.not_shared_because.iter().map(|reason| format!("{} is not shared: {reason}", server.name))
    });
    for (index, reason) in reasons.collect::<std::collections::BTreeSet<_>>().iter().enumerate() {
        output::line(format!("{}{}", if index == 0 { "\n" } else { "" }, printable(reason)));
    }
}
