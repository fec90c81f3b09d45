//! Weir as a library: a proxy inside the calling process, with no daemon.

use std::ffi::OsString;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use tokio::io::{AsyncRead, AsyncWrite};
use weir_proto::Home;
use weir_proto::frame::{Exit, Parting};

use crate::config::Plan;
use crate::connection::{Client, Connection, stream};
use crate::launch::Context;
use crate::services::Services;

/// Serves any number of clients, each over its own pair of streams, with the log and the ledger of the
/// user's Weir home. It needs a tokio runtime.
///
/// ```no_run
/// # async fn example() -> anyhow::Result<()> {
/// let proxy = mcp_weir::Proxy::from_config("servers.json")?;
/// proxy.serve(tokio::io::stdin(), tokio::io::stdout()).await?;
/// proxy.close().await;
/// # Ok(())
/// # }
/// ```
pub struct Proxy {
    services: Arc<Services>,
    plan: Plan,
}

impl Proxy {
    /// From a file as `weir-shim --config` takes it.
    pub fn from_config(file: impl AsRef<Path>) -> Result<Self> {
        Self::from_args([OsString::from("--config"), file.as_ref().into()])
    }

    /// From the arguments of `weir-shim`, such as `["--mode", "lazy", "my-server"]`.
    pub fn from_args(args: impl IntoIterator<Item = impl Into<OsString>>) -> Result<Self> {
        crate::install_tls_provider();
        Ok(Self {
            plan: Plan::parse(args, Context::current()?)?,
            services: Services::standalone(&Home::from_env()?)?,
        })
    }

    /// Serves one client, a JSON-RPC message to a line, until its input ends and all is answered.
    /// Returns how the server ended.
    pub async fn serve(
        &self,
        input: impl AsyncRead + Unpin,
        output: impl AsyncWrite + Unpin,
    ) -> Result<Exit> {
        stream::serve(Connection::start(&self.services, self.plan.clone(), Client::default())?, input, output)
            .await
    }

    /// Waits until the servers have ended and the log and the ledger are complete.
    pub async fn close(self) {
        self.services.close(Parting::Stopped, Duration::ZERO).await;
    }
}
