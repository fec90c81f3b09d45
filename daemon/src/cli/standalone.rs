//! `weir standalone`: what a shim runs in place of the daemon. It serves that one shim over its own pipes.

use std::process::ExitCode;
use std::time::Duration;

use anyhow::Result;
use bytes::Bytes;
use weir_proto::Home;
use weir_proto::frame::Parting;

use crate::connection::attach::{self, Host};
use crate::daemon::os;
use crate::services::Services;

pub async fn run(home: &Home) -> Result<ExitCode> {
    let (services, (source, sink)) = (Services::standalone(home)?, os::pipes()?);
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
