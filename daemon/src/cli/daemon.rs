//! `weir daemon`.

use std::process::ExitCode;
use std::sync::Mutex;

use anyhow::{Result, bail};
use weir_proto::Home;

use super::output;
use crate::daemon::{Daemon, os};
use crate::files;

/// A detached daemon's diagnostics start afresh once they have grown beyond this.
const MAX_DIAGNOSTICS_BYTES: u64 = 1 << 20;

#[derive(clap::Args)]
pub struct Args {
    /// Take over from a daemon that is running, whose clients carry on
    #[arg(long)]
    replace: bool,
    /// As a shim starts it: report a failure on stdout, close stdout once listening, exit when idle
    #[arg(long, hide = true)]
    detached: bool,
}

pub async fn run(args: Args, home: &Home) -> Result<ExitCode> {
    if !args.detached {
        tracing_subscriber::fmt().with_writer(std::io::stderr).with_target(false).init();
        let Some(daemon) = Daemon::start(home, args.replace)? else {
            bail!("a daemon is already running. Use `weir daemon --replace`, or `weir stop` first.");
        };
        return daemon.run(false).await.map(|()| ExitCode::SUCCESS);
    }
    log_to_file(home);
    match Daemon::start(home, false) {
        Ok(Some(daemon)) => {
            os::release_starter()?;
            daemon.run(true).await?;
        }
        Ok(None) => {}
        Err(error) => output::line(format!("the daemon cannot start: {error:#}")),
    }
    Ok(ExitCode::SUCCESS)
}

fn log_to_file(home: &Home) {
    let path = home.daemon_log();
    if path.metadata().is_ok_and(|file| file.len() > MAX_DIAGNOSTICS_BYTES) {
        let _ = std::fs::remove_file(&path);
    }
    if let Ok(file) = files::append_private(&path) {
        tracing_subscriber::fmt()
            .with_writer(Mutex::new(file))
            .with_target(false)
            .log_internal_errors(false)
            .init();
        std::panic::set_hook(Box::new(|panic| tracing::error!("{panic}")));
    }
}
