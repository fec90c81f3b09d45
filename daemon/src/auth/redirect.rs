//! The loopback address that the browser is sent back to. It listens only while a login is open.

use std::net::{IpAddr, Ipv4Addr};
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context as _;
use axum::extract::State;
use axum::http::{StatusCode, Uri, header};
use axum::response::IntoResponse;
use hyper_util::rt::TokioIo;
use hyper_util::service::TowerToHyperService;
use tokio::net::TcpListener;
use url::{Host, Url};

use super::Login;

/// A browser opens spare connections and leaves them unused.
const CONNECTION_TIMEOUT: Duration = Duration::from_secs(90);

pub struct Redirect {
    /// As the provider must be told it, letter for letter.
    pub address: String,
    /// `None` for an address on another machine, which the user has to paste back.
    listener: Option<TcpListener>,
}

impl Redirect {
    pub async fn open(address: &str) -> anyhow::Result<Self> {
        let mut url = Url::parse(address)?;
        let ip: IpAddr = match url.host() {
            _ if url.scheme() != "http" => return Ok(Self { address: address.to_owned(), listener: None }),
            Some(Host::Ipv4(ip)) => ip.into(),
            Some(Host::Ipv6(ip)) => ip.into(),
            _ => Ipv4Addr::LOCALHOST.into(),
        };
        let port = url.port().unwrap_or(80);
        let listener = TcpListener::bind((ip, port)).await.with_context(|| {
            format!(
                "cannot listen at the redirect address {address}; free port {port}, or register another \
                 address and pass it as --oauth-redirect"
            )
        })?;
        let _ = url.set_port(Some(listener.local_addr()?.port()));
        Ok(Self {
            address: if port == 0 { url.into() } else { address.to_owned() },
            listener: Some(listener),
        })
    }

    /// Hands each visit to `login`. It never returns; dropping it frees the port.
    pub async fn serve(self, login: Arc<Login>) {
        let Some(mut listener) = self.listener else { return std::future::pending().await };
        let service = TowerToHyperService::new(axum::Router::new().fallback(visit).with_state(login));
        loop {
            let (stream, _) = axum::serve::Listener::accept(&mut listener).await;
            let mut http = hyper::server::conn::http1::Builder::new();
            let connection = http.keep_alive(false).serve_connection(TokioIo::new(stream), service.clone());
            tokio::spawn(tokio::time::timeout(CONNECTION_TIMEOUT, connection));
        }
    }
}

/// The page is plain text, since it may repeat the provider's words.
async fn visit(State(login): State<Arc<Login>>, uri: Uri) -> impl IntoResponse {
    let outcome = async {
        login.complete(uri.query().unwrap_or_default())?;
        login.outcome().await
    };
    let (status, text) = match outcome.await {
        Ok(sign_in) => (StatusCode::OK, format!("Weir is signed in to {sign_in}. You can close this tab.")),
        Err(error) => (StatusCode::BAD_REQUEST, format!("Weir is not signed in: {error:#}")),
    };
    (status, [(header::X_CONTENT_TYPE_OPTIONS, "nosniff"), (header::CACHE_CONTROL, "no-store")], text)
}
