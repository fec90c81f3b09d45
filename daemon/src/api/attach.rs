//! Where a shim attaches, by an upgrade that names the version of its frames.

use std::sync::Arc;

use axum::Extension;
use axum::extract::{Request, State};
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use hyper::upgrade::OnUpgrade;
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncRead, AsyncWrite};
use weir_proto::frame::PROTOCOL;

use crate::connection::Connection;
use crate::connection::attach::{self, Host};
use crate::daemon::{Peer, confinement, os, traffic};
use crate::services::Services;

pub async fn attach(
    State(services): State<Arc<Services>>,
    Extension(peer): Extension<Peer>,
    request: Request,
) -> Response {
    let headers = [(header::CONNECTION, "upgrade"), (header::UPGRADE, PROTOCOL)];
    if request.headers().get(header::UPGRADE).is_none_or(|wanted| wanted != PROTOCOL) {
        return (StatusCode::UPGRADE_REQUIRED, headers).into_response();
    }
    let upgrade = hyper::upgrade::on(request);
    services.clone().connections.spawn(async move {
        let host = Host::Daemon { objection: lack_of_files().or_else(|| confinement::objection(peer.pid)) };
        // Boxed, so that what the opening needs is not kept for the life of the connection.
        let Some((connection, (source, sink))) = Box::pin(open(&services, upgrade, host)).await else {
            return;
        };
        attach::relay(connection, source, sink).await;
        drop(peer);
    });
    (StatusCode::SWITCHING_PROTOCOLS, headers).into_response()
}

/// A shim that is turned away still gets its server, which one that is let in without descriptors does not.
fn lack_of_files() -> Option<String> {
    #[cfg(unix)]
    {
        /// What a server's start takes, and some for the log and the API.
        const SPARE: usize = 24;
        let spare = (0..SPARE).map(|_| std::os::fd::AsFd::as_fd(&std::io::stderr()).try_clone_to_owned());
        if spare.collect::<Result<Vec<_>, _>>().is_err() {
            return Some("the daemon has too many open files for another client".to_owned());
        }
    }
    None
}

async fn open(
    services: &Arc<Services>,
    upgrade: OnUpgrade,
    host: Host,
) -> Option<(Connection, (impl AsyncRead + Unpin + use<>, impl AsyncWrite + Unpin + use<>))> {
    let parts = upgrade.await.ok()?.downcast::<TokioIo<os::Stream>>().ok()?;
    let mut stream = parts.io.into_inner();
    let connection = attach::greet(services, parts.read_buf, &mut stream, host).await?;
    Some((connection, traffic::open(stream, &attach::ready()).await.ok()?))
}
