//! The viewer's web server: its embedded files, and the public API behind a guard. It runs in `weir ui`,
//! so the daemon itself never opens a port.

mod assets;
mod guard;

use std::net::Ipv4Addr;
use std::sync::Arc;

use anyhow::{Context, Result};
use axum::Router;
use axum::body::Body;
use axum::extract::{Request, State};
use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::middleware::{self, Next};
use axum::response::Response;
use axum::routing::{any, get};
use tokio::net::TcpListener;
use weir_proto::Home;

use self::guard::Guard;
use crate::api::client::Client;
use crate::api::logs::Records;
use crate::api::{self, ApiError};
use crate::settings::Settings;

/// What answers `/v1/`.
pub enum Backend {
    /// The home's daemon, or its files while none runs.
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
        let (home, daemon, reason) = match self.backend {
            Backend::Daemon(home) => {
                (home.clone(), Some(home), "The daemon has stopped. It starts again with the next client.")
            }
            Backend::Files(home) => {
                (home, None, "This is a log file. Run `weir ui` without one to see servers.")
            }
        };
        let settings = Settings::load(&home).map(|settings| settings.report).unwrap_or_default();
        let routes = Router::from(api::logs::reading().merge(api::report::reading()))
            .route("/v1/{*path}", any(async move || ApiError::new(StatusCode::SERVICE_UNAVAILABLE, reason)))
            .with_state(Records { home, settings, writer: None })
            .layer(middleware::from_fn_with_state(daemon, relay))
            .fallback(get(assets::serve))
            .layer(middleware::from_fn_with_state(self.guard, guard::check));
        axum::serve(self.listener, routes).await
    }
}

/// Passes a request to the daemon, if one runs: `weir stop` means stop, so none is started again from here.
/// No header is passed on, so the token stays here and nothing can attach as a shim.
async fn relay(
    State(daemon): State<Option<Home>>,
    request: Request,
    files: Next,
) -> Result<Response, ApiError> {
    let client = match daemon {
        Some(home) => Client::connect(&home).await.ok().flatten(),
        None => None,
    };
    let Some(mut client) = client else { return Ok(files.run(request).await) };
    let (head, body) = request.into_parts();
    let body = axum::body::to_bytes(body, weir_proto::MAX_MESSAGE_BYTES).await.ok();
    let body = body.as_deref().and_then(|body| str::from_utf8(body).ok());
    let body = body
        .ok_or_else(|| ApiError::new(StatusCode::BAD_REQUEST, "the body must be JSON of 128 MiB at most"))?;
    let answer =
        client.send(head.method, head.uri.path_and_query().map_or("/", |path| path.as_str()), body).await;
    let unreachable = |error: anyhow::Error| ApiError::new(StatusCode::BAD_GATEWAY, format!("{error:#}"));
    let (head, body) = answer.map_err(|error| error.downcast().unwrap_or_else(unreachable))?.into_parts();
    let mut response = Response::new(Body::new(body));
    *response.status_mut() = head.status;
    response.headers_mut().extend(head.headers.get(CONTENT_TYPE).map(|kind| (CONTENT_TYPE, kind.clone())));
    Ok(response)
}
