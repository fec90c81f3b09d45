//! `weir standalone`: what a shim runs in place of the daemon. It serves that one shim over its own pipes.

use std::process::ExitCode;
use std::time::Duration;

use anyhow::Result;
use bytes::Bytes;
use weir_proto::Home;
use weir_proto::frame::Parting;

use super::output;
use crate::connection::attach::{self, Host};
use crate::daemon::os;
use crate::services::Services;
use crate::settings::Settings;

pub async fn run(home: &Home) -> Result<ExitCode> {
    // This is the last resort, so a mistake in the settings must not cost the user the server.
    let settings = Settings::load(home).unwrap_or_else(|error| {
        output::complain(&format!("using the default settings, and keeping no log: {error:#}"));
        Settings::fallback()
    });
    let (services, (source, sink)) = (Services::with_settings(home, settings), os::pipes()?);
    let signalled = os::shutdown_signal()?;
    let served = services.connections.spawn(attach::serve(
        services.clone(),
        Bytes::new(),
        source,
        sink,
        Host::Standalone,
    ));
    tokio::select! {
        _ = served => {}
        _ = signalled => {}
    }
    services.close(Parting::Stopped, Duration::ZERO).await;
    Ok(ExitCode::SUCCESS)
}
