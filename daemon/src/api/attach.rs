//! Where a shim attaches, by an upgrade that names the version of its frames.

use std::sync::Arc;

use axum::Extension;
use axum::extract::{Request, State};
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use hyper_util::rt::TokioIo;
use weir_proto::frame::PROTOCOL;

use crate::connection::attach::{self, Host};
use crate::daemon::{Peer, confinement, os};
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
        let Some(parts) =
            upgrade.await.ok().and_then(|upgraded| upgraded.downcast::<TokioIo<os::Stream>>().ok())
        else {
            return;
        };
        let Ok((source, sink)) = os::split(parts.io.into_inner()) else { return };
        let host = Host::Daemon { objection: confinement::objection(peer.pid) };
        attach::serve(services, parts.read_buf, source, sink, host).await;
        drop(peer);
    });
    (StatusCode::SWITCHING_PROTOCOLS, headers).into_response()
}
