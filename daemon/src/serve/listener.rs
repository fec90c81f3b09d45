//! Accepting connections, with TLS where there is a certificate, up to a limit.

use std::convert::Infallible;
use std::net::IpAddr;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context as _, ensure};
use axum::body::Body;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpListener;
use tokio::time::timeout;
use tokio_rustls::TlsAcceptor;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::endpoint::Endpoint;
use crate::files;

const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
/// How long a connection may wait for a request's headers. It outlasts the idle time of clients' pools,
/// so that they close first and no request meets a closing connection.
const HEADERS_TIMEOUT: Duration = Duration::from_secs(100);
const MAX_HEADER_BYTES: usize = 256 << 10;

pub struct Listener {
    socket: TcpListener,
    tls: Option<TlsAcceptor>,
    max_connections: usize,
    is_behind_proxy: bool,
}

impl Listener {
    pub fn new(
        socket: TcpListener,
        tls: Option<TlsAcceptor>,
        max_connections: usize,
        is_behind_proxy: bool,
    ) -> Self {
        Self { socket, tls, max_connections, is_behind_proxy }
    }

    /// Accepts until `stop`. Returns the connections, which close once their responses have ended.
    pub async fn run(mut self, endpoint: Arc<Endpoint>, stop: impl Future) -> TaskTracker {
        let (connections, stopping) = (TaskTracker::new(), CancellationToken::new());
        let accepting = async {
            loop {
                let (stream, peer) = axum::serve::Listener::accept(&mut self.socket).await;
                if connections.len() >= self.max_connections {
                    continue;
                }
                let _ = stream.set_nodelay(true);
                let (tls, endpoint, stopping) = (self.tls.clone(), endpoint.clone(), stopping.clone());
                let address = Some(peer.ip()).filter(|_| !self.is_behind_proxy);
                connections.spawn(async move {
                    let Some(tls) = tls else { return serve(stream, &endpoint, address, &stopping).await };
                    if let Ok(Ok(stream)) = timeout(HANDSHAKE_TIMEOUT, tls.accept(stream)).await {
                        serve(stream, &endpoint, address, &stopping).await;
                    }
                });
            }
        };
        tokio::select! {
            _ = stop => {}
            () = accepting => {}
        }
        stopping.cancel();
        connections.close();
        connections
    }
}

async fn serve(
    stream: impl AsyncRead + AsyncWrite + Unpin,
    endpoint: &Endpoint,
    address: Option<IpAddr>,
    stopping: &CancellationToken,
) {
    let service = service_fn(|request: hyper::Request<_>| async move {
        Ok::<_, Infallible>(endpoint.handle(request.map(Body::new), address).await)
    });
    let mut http = http1::Builder::new();
    http.timer(TokioTimer::new()).header_read_timeout(HEADERS_TIMEOUT).max_buf_size(MAX_HEADER_BYTES);
    let mut connection = std::pin::pin!(http.serve_connection(TokioIo::new(stream), service));
    // A connection that fails concerns only its client.
    if stopping.run_until_cancelled(connection.as_mut()).await.is_none() {
        connection.as_mut().graceful_shutdown();
        let _ = connection.await;
    }
}

pub fn tls_acceptor(certificate: &Path, key: &Path) -> anyhow::Result<TlsAcceptor> {
    let read =
        |path: &Path| files::read_text(path).with_context(|| format!("cannot read {}", path.display()));
    let chain: Vec<_> = CertificateDer::pem_slice_iter(read(certificate)?.as_bytes()).flatten().collect();
    ensure!(!chain.is_empty(), "--tls-cert {} holds no PEM certificate", certificate.display());
    let key = PrivateKeyDer::from_pem_slice(read(key)?.as_bytes())
        .ok()
        .with_context(|| format!("--tls-key {} holds no unencrypted PEM private key", key.display()))?;
    let provider = rustls::crypto::CryptoProvider::get_default().context("TLS is not set up")?;
    let config = rustls::ServerConfig::builder_with_provider(provider.clone())
        .with_safe_default_protocol_versions()?;
    let config = config.with_no_client_auth().with_single_cert(chain, key);
    Ok(Arc::new(config.context("--tls-cert and --tls-key do not make a pair")?).into())
}
