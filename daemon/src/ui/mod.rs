//! The viewer's web server: its embedded files, and the public API behind a guard. It runs in `weir ui`,
//! so the daemon itself never opens a port.

mod assets;
mod guard;

use std::net::Ipv4Addr;
use std::sync::Arc;

use anyhow::{Context, Result};
use axum::Router;
use axum::body::Body;
use axum::extract::{DefaultBodyLimit, State};
use axum::http::header::CONTENT_TYPE;
use axum::http::{Method, StatusCode, Uri};
use axum::response::Response;
use axum::routing::{any, get};
use tokio::net::TcpListener;
use weir_proto::Home;

use self::guard::Guard;
use crate::api::client::Client;
use crate::api::logs::Records;
use crate::api::{self, ApiError};
use crate::ledger::ReportSettings;

/// What answers `/v1/`.
pub enum Backend {
    Daemon(Home),
    /// The files of a home that no daemon serves.
    Files(Home),
}

pub struct Viewer {
    listener: TcpListener,
    guard: Arc<Guard>,
    backend: Backend,
}

impl Viewer {
    pub async fn bind(port: u16, backend: Backend) -> Result<Self> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port)).await;
        let listener = listener
            .with_context(|| format!("cannot listen on port {port}; give another --port, or none"))?;
        Ok(Self { guard: Arc::new(Guard::new(listener.local_addr()?.port())), listener, backend })
    }

    pub fn token(&self) -> &str {
        self.guard.token()
    }

    /// The page, with the token.
    pub fn address(&self) -> String {
        self.guard.address()
    }

    /// An address that leads to the page once. Other users can read a browser's command line.
    pub fn one_time_address(&self) -> String {
        self.guard.one_time_address()
    }

    pub async fn serve(self) -> std::io::Result<()> {
        let api = match self.backend {
            Backend::Daemon(home) => Router::new().route("/v1/{*path}", any(relay)).with_state(home),
            Backend::Files(home) => {
                let no_daemon = async || {
                    ApiError::new(
                        StatusCode::NOT_FOUND,
                        "This is a log file. Run `weir ui` without one to see servers.",
                    )
                };
                let records = Records { home, settings: ReportSettings::default(), writer: None };
                Router::from(api::logs::reading().merge(api::report::reading()))
                    .route("/v1/{*path}", any(no_daemon))
                    .with_state(records)
            }
        };
        let routes =
            api.fallback(get(assets::serve)).layer(DefaultBodyLimit::max(weir_proto::MAX_MESSAGE_BYTES));
        axum::serve(
            self.listener,
            routes.layer(axum::middleware::from_fn_with_state(self.guard, guard::check)),
        )
        .await
    }
}

/// No header is passed on, so the token stays here and nothing can attach as a shim.
async fn relay(
    State(home): State<Home>,
    method: Method,
    uri: Uri,
    body: String,
) -> Result<Response, ApiError> {
    let unreachable = |reason: String| ApiError::new(StatusCode::BAD_GATEWAY, reason);
    // `weir stop` means stop, so a daemon is not started again from here.
    let client = Client::connect(&home).await.map_err(|error| unreachable(format!("{error:#}")))?;
    let mut client = client.ok_or_else(|| {
        unreachable("The daemon has stopped. It starts again with the next client.".to_owned())
    })?;
    let answer = client.send(method, uri.path_and_query().map_or("/", |path| path.as_str()), &body).await;
    let (head, body) = answer
        .map_err(|error| error.downcast().unwrap_or_else(|error| unreachable(format!("{error:#}"))))?
        .into_parts();
    let mut response = Response::new(Body::new(body));
    *response.status_mut() = head.status;
    response.headers_mut().extend(head.headers.get(CONTENT_TYPE).map(|kind| (CONTENT_TYPE, kind.clone())));
    Ok(response)
}
