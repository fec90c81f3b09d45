//! The hosted option: the configured servers as one Streamable HTTP endpoint, in both eras.
//!
//! The `listener` hands each request to the `endpoint`, which checks its `access` and passes it on as part
//! of a `session` or as `stateless`. Either way it reaches one of the `clients`, each with a connection of
//! its own, whose messages `routes` sorts back onto responses. The control API is not mounted here.

mod access;
mod clients;
mod endpoint;
mod listener;
mod options;
mod respond;
mod routes;
mod session;
mod stateless;

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context as _, Result};
use tokio::net::TcpListener;
use weir_proto::Home;
use weir_proto::frame::Parting;

use self::clients::Clients;
use self::endpoint::{Endpoint, PATH};
use self::listener::Listener;
pub use self::options::{ServeOptions, TOKEN_VARIABLE};
use crate::config::Plan;
use crate::connection;
use crate::services::Services;

/// How long the last responses have to get out.
const FLUSH_TIME: Duration = Duration::from_secs(2);

/// An endpoint whose address is bound.
pub struct Hosted {
    /// What clients connect to.
    pub url: String,
    /// Where the tokens come from, or `None` if there are none.
    pub token_source: Option<String>,
    listener: Listener,
    endpoint: Arc<Endpoint>,
    services: Arc<Services>,
}

impl Hosted {
    /// Checks everything before it binds. `token` is the value of [`TOKEN_VARIABLE`].
    pub async fn bind(options: &ServeOptions, token: Option<&str>, plan: Plan, home: &Home) -> Result<Self> {
        let (address, tls) = (options.address()?, options.tls()?);
        let (access, token_source) = options.access(token, home)?;
        let services = Services::standalone(home)?;
        let socket = TcpListener::bind(address)
            .await
            .with_context(|| format!("cannot listen on {address}; choose another address with --listen"))?;
        let url =
            format!("{}://{}{PATH}", if tls.is_some() { "https" } else { "http" }, socket.local_addr()?);
        let shared = services.clone();
        let open_link = move || connection::open(&shared, plan.clone());
        let clients = Clients::new(open_link, options.max_clients as usize, options.idle_timeout);
        let endpoint =
            Arc::new(Endpoint { access, clients, max_request_bytes: options.max_request_bytes as usize });
        let listener = Listener::new(socket, tls, options.max_connections as usize, options.behind_proxy);
        Ok(Self { url, token_source, listener, endpoint, services })
    }

    /// Serves until `stop`, then lets the running calls finish, stops the servers and completes the log.
    pub async fn run(self, stop: impl Future) {
        let Self { listener, endpoint, services, .. } = self;
        let connections = listener.run(endpoint.clone(), stop).await;
        endpoint.clients.admit_no_more();
        services.close(Parting::Stopped, services.settings.daemon.drain).await;
        let _ = tokio::time::timeout(FLUSH_TIME, connections.wait()).await;
    }
}
