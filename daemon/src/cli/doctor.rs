//! `weir doctor`: checks the installation and tries each configured server.

use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context as _, Result, anyhow, ensure};
use futures_util::{StreamExt, stream};
use serde::Serialize;
use weir_proto::frame::Parting;
use weir_proto::{Home, VERSION, mcp};

use super::output::{self, BAD, GOOD, printable, printable_lines, styled};
use crate::api::client::Client;
use crate::api::status::Status;
use crate::daemon::confinement;
use crate::launch::Context;
use crate::protocol::ListKind;
use crate::script::Script;
use crate::services::Services;
use crate::settings::Settings;
use crate::setup::clients;
use crate::setup::servers::{self, Configured, Untried};
use crate::upstream::stdio;

/// Clients give up on a server after about as long.
const SERVER_PATIENCE: Duration = Duration::from_secs(30);
const SERVERS_AT_ONCE: usize = 4;

#[derive(clap::Args)]
#[command(
    after_help = "It starts every server in the configs, those of this folder too. Exits with 1 if a check fails."
)]
pub struct Args {
    /// The config files whose servers to try [default: your clients' own, and this folder's]
    files: Vec<PathBuf>,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

#[derive(Serialize)]
struct Check {
    name: String,
    ok: bool,
    /// What was found. For a failure, also the fix.
    detail: String,
}

impl Check {
    fn new(name: impl Into<String>, outcome: Result<String>) -> Self {
        Self {
            name: name.into(),
            ok: outcome.is_ok(),
            detail: outcome.unwrap_or_else(|error| format!("{error:#}")),
        }
    }
}

pub async fn run(args: Args, home: &Home) -> Result<ExitCode> {
    let (context, settings) = (Context::current()?, Settings::load(home));
    let services = Services::with_settings(
        home,
        settings.as_ref().map_or_else(|_| Settings::fallback(), Settings::clone),
    );
    let mut checks = vec![
        Check::new("shim", shim()),
        Check::new("permissions", permissions(home)),
        Check::new("settings", settings.map(|_| format!("{} is valid or absent", home.settings().display()))),
        Check::new("daemon", daemon(home).await),
    ];
    let named = args.files.iter().map(|path| clients::named(path, &context.cwd));
    let files = if args.files.is_empty() { clients::discover(&context.cwd) } else { named.collect() };
    let mut configured = Vec::new();
    for file in &files {
        match servers::in_file(file, &context) {
            Ok(found) => configured.extend(found),
            Err(error) => checks.push(Check::new("config", Err(error))),
        }
    }
    let tried = stream::iter(configured).map(|server| try_entry(&services, server)).buffered(SERVERS_AT_ONCE);
    checks.extend(output::with_progress("Trying the servers", tried.collect::<Vec<_>>()).await);
    services.close(Parting::Stopped, Duration::ZERO).await;
    if args.json {
        output::json(&checks);
    } else {
        for Check { name, ok, detail } in &checks {
            let mark = if *ok { styled(GOOD, "ok  ") } else { styled(BAD, "FAIL") };
            output::line(format!(
                "{mark} {}: {}",
                printable(name),
                printable_lines(detail).replace('\n', "\n       ")
            ));
        }
    }
    Ok(if checks.iter().all(|check| check.ok) { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn shim() -> Result<String> {
    let shim = crate::setup::Shim::find()?;
    version_of(shim.path()).map(|()| format!("{} is version {VERSION}", shim.path().display()))
}

fn version_of(program: &std::path::Path) -> Result<()> {
    let said = std::process::Command::new(program)
        .arg("--version")
        .output()
        .with_context(|| format!("{} does not run. Install Weir again", program.display()))?;
    let said = String::from_utf8_lossy(&said.stdout);
    ensure!(
        said.split_whitespace().last() == Some(VERSION),
        "{} is not version {VERSION}. Install both binaries from one release.",
        program.display()
    );
    Ok(())
}

#[cfg(unix)]
fn permissions(home: &Home) -> Result<String> {
    use std::os::unix::fs::MetadataExt;

    for path in [
        home.root().to_owned(),
        weir_shim::os::address(home),
        home.auth(),
        home.logs(),
        home.results(),
        home.cache(),
    ] {
        let Ok(found) = path.metadata() else { continue };
        let shown = path.display();
        ensure!(
            found.uid() == weir_shim::os::user_id(),
            "{shown} belongs to another user. Run: sudo chown -R \"$USER\" {shown}"
        );
        ensure!(
            found.mode() & 0o077 == 0,
            "others can use {shown}. Run: chmod {} {shown}",
            if found.is_dir() { 700 } else { 600 }
        );
    }
    Ok(format!("{} is yours alone", home.root().display()))
}

#[cfg(windows)]
fn permissions(home: &Home) -> Result<String> {
    let is_in_profile = std::env::home_dir().is_some_and(|profile| home.root().starts_with(profile));
    ensure!(
        is_in_profile,
        "{} is outside your profile, so others may be able to read it. Unset WEIR_HOME.",
        home.root().display()
    );
    Ok(format!("{} is inside your profile", home.root().display()))
}

async fn daemon(home: &Home) -> Result<String> {
    let status: Status = Client::connect_or_start(home).await?.get("/v1/status").await?;
    ensure!(
        status.version == VERSION,
        "it is version {}, not {VERSION}. Run `weir restart`.",
        status.version
    );
    if let Some(objection) = confinement::objection(Some(status.pid)) {
        anyhow::bail!(
            "{objection}, so clients started from here run standalone. Run `weir stop`, unless that is what you want."
        );
    }
    Ok(format!("version {VERSION} (pid {}) listens on {}", status.pid, status.socket))
}

async fn try_entry(services: &Arc<Services>, entry: Configured) -> Check {
    let Configured { name, client, file, shim, plan } = entry;
    let outcome = async {
        let plan = match plan {
            Err(error) if error.is::<Untried>() => return Ok(format!("not tried, as {error}")),
            plan => plan?,
        };
        if let Some(shim) = &shim {
            let found = stdio::resolve(shim.as_ref(), &plan.context);
            found.with_context(|| {
                format!("{shim} cannot be started. Run `weir setup --undo`, then `weir setup`")
            })?;
        }
        ensure!(plan.problems.is_empty(), plan.problems.join("\n"));
        let mut tools = 0;
        for server in &plan.servers {
            let list = async { Script::open(services, server).await?.result(mcp::TOOLS_LIST, "{}").await };
            let slow = || {
                anyhow!(
                    "no tool list came within 30 s. Run `{}` yourself to see what it waits for.",
                    server.launch.display()
                )
            };
            tools += ListKind::Tools
                .items(&tokio::time::timeout(SERVER_PATIENCE, list).await.map_err(|_| slow())??)
                .len();
        }
        Ok(format!(
            "{tools} tools{}",
            if shim.is_some() { "" } else { ", not yet through Weir (`weir setup`)" }
        ))
    };
    let outcome = outcome.await.map_err(|error| anyhow!("{error:#}\nIts entry is in {}.", file.display()));
    Check::new(format!("{name} ({client})"), outcome)
}
