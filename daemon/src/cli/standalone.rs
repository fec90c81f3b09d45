//! `weir standalone`: what a shim runs in place of the daemon. It serves that one shim over its own pipes.

use std::process::ExitCode;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use bytes::Bytes;
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt};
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
    let served = services.connections.spawn(serve(services.clone(), source, sink));
    tokio::select! {
        _ = served => {}
        _ = signalled => {}
    }
    services.close(Parting::Stopped, Duration::ZERO).await;
    Ok(ExitCode::SUCCESS)
}

async fn serve(
    services: Arc<Services>,
    mut source: impl AsyncRead + Unpin,
    mut sink: impl AsyncWrite + Unpin,
) -> Option<()> {
    let shim = tokio::io::join(&mut source, &mut sink);
    let connection = attach::greet(&services, Bytes::new(), shim, Host::Standalone).await?;
    sink.write_all(&attach::ready()).await.and(sink.flush().await).ok()?;
    attach::relay(connection, source, sink).await;
    Some(())
}
