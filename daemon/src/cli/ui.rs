//! `weir ui`: serves the viewer on loopback for as long as it runs.

use std::path::PathBuf;
use std::process::{Command, ExitCode, Stdio};

use anyhow::Result;
use weir_proto::Home;

use super::logs::note;
use super::output;
use crate::api::client::Client;
use crate::log::Import;
use crate::ui::{Backend, Viewer};

#[derive(clap::Args)]
pub struct Args {
    /// Show this log file instead: Weir's or tumiki-proxy's, or an exported .gz
    file: Option<PathBuf>,
    /// Only print the address
    #[arg(long)]
    no_open: bool,
    /// The port on 127.0.0.1 [default: any free one]
    #[arg(long, default_value_t = 0, hide_default_value = true)]
    port: u16,
    /// Print the address and the token as JSON
    #[arg(long)]
    json: bool,
}

pub async fn run(args: Args, home: &Home) -> Result<ExitCode> {
    let stopped = crate::daemon::os::shutdown_signal()?;
    let copy = args.file.as_deref().map(Import::into_home).transpose()?;
    let backend = match &copy {
        Some(copy) => Backend::Files(Home::at(copy)),
        None => Client::connect_or_start(home).await.map(|_| Backend::Daemon(home.clone()))?,
    };
    let viewer = Viewer::bind(args.port, backend).await?;
    if args.json {
        output::line(serde_json::json!({ "url": viewer.address(), "token": viewer.token() }));
    } else {
        output::line(viewer.address());
        note("Whoever has this address can read your traffic and call your tools. Ctrl-C ends it.");
    }
    if !args.no_open {
        open_browser(&viewer.one_time_address());
    }
    tokio::select! {
        served = viewer.serve() => served?,
        _ = stopped => {}
    }
    Ok(ExitCode::SUCCESS)
}

/// The address has been printed, so a browser that does not start is no error.
pub(super) fn open_browser(address: &str) {
    let chosen = std::env::var("BROWSER").ok().filter(|program| !program.is_empty());
    let words: &[&str] = match &chosen {
        Some(program) => &[program],
        None if std::env::var_os("SSH_CONNECTION").is_some() => return,
        None if cfg!(windows) => &["rundll32", "url.dll,FileProtocolHandler"],
        None if cfg!(target_os = "macos") => &["open"],
        None => &["xdg-open"],
    };
    let mut command = Command::new(words[0]);
    let _ = command
        .args(&words[1..])
        .arg(address)
        .stdin(Stdio::null())
        .stdout(Stdio::null())
        .stderr(Stdio::null())
        .spawn();
}
