//! `weir stop`.

use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result};
use hyper::Method;
use weir_proto::Home;

use super::output;
use crate::api::client::Client;
use crate::api::control::Ending;
use crate::processes::Process;

/// Longer than any daemon takes to drain and end.
const PATIENCE: Duration = Duration::from_mins(10);
const LOOK_AGAIN: Duration = Duration::from_millis(5);

#[derive(clap::Args)]
pub struct Args {
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub async fn run(args: Args, home: &Home) -> Result<ExitCode> {
    let stopped = end_daemon(home, "/v1/stop").await?;
    match stopped {
        _ if args.json => output::json(&serde_json::json!({ "stopped": stopped })),
        Some(pid) => output::line(format!("Stopped the daemon (pid {pid}).")),
        None => output::line("The daemon is not running."),
    }
    Ok(ExitCode::SUCCESS)
}

/// Posts to a route that ends the daemon, and waits until it has. Returns its pid, if there was one.
pub async fn end_daemon(home: &Home, route: &str) -> Result<Option<u32>> {
    let Some(mut client) = Client::connect(home).await? else { return Ok(None) };
    let Ending { pid } = client.json(Method::POST, route, "").await?;
    let daemon = Process::find(pid);
    let ended = async {
        while daemon.as_ref().is_some_and(Process::is_running) {
            tokio::time::sleep(LOOK_AGAIN).await;
        }
    };
    let waited =
        output::with_progress("Waiting for the daemon to end", tokio::time::timeout(PATIENCE, ended)).await;
    waited.with_context(|| format!("the daemon does not end. Kill the process {pid}."))?;
    Ok(Some(pid))
}
