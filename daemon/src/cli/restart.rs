//! `weir restart`.

use std::process::ExitCode;

use anyhow::{Context, Result};
use hyper::Method;
use weir_proto::Home;

use super::{output, stop};
use crate::api::client::{Client, escaped};
use crate::api::control::Restarted;
use crate::api::status::Status;

#[derive(clap::Args)]
pub struct Args {
    /// Restart only this server, as after a change to its code
    server: Option<String>,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub async fn run(args: Args, home: &Home) -> Result<ExitCode> {
    let Some(server) = args.server else {
        // The next daemon would not start.
        crate::settings::Settings::load(home)?;
        stop::end_daemon(home, "/v1/restart").await?;
        let status: Status = Client::connect_or_start(home).await?.get("/v1/status").await?;
        if args.json {
            output::json(&status);
        } else {
            output::line(format!("The daemon is now version {} (pid {}).", status.version, status.pid));
        }
        return Ok(ExitCode::SUCCESS);
    };
    let mut client =
        Client::connect(home).await?.context("the daemon is not running, so neither is that server")?;
    let route = format!("/v1/servers/{}/restart", escaped(&server));
    let restarted: Restarted =
        output::with_progress("Waiting for running calls", client.json(Method::POST, &route, "")).await?;
    if args.json {
        output::json(&restarted);
    } else {
        output::line(format!(
            "Restarted {} for {} connection(s).",
            output::printable(&server),
            restarted.connections
        ));
    }
    Ok(ExitCode::SUCCESS)
}
