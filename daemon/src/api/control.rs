//! Stopping and restarting the daemon, and restarting one server.

use std::collections::BTreeSet;
use std::sync::Arc;

use axum::Json;
use axum::extract::{Path, State};
use serde::{Deserialize, Serialize};
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;
use weir_proto::frame::Parting;

use super::ApiError;
use crate::services::Services;

pub fn routes() -> OpenApiRouter<Arc<Services>> {
    OpenApiRouter::new().routes(routes!(stop)).routes(routes!(restart)).routes(routes!(restart_server))
}

#[derive(Debug, Serialize, Deserialize, utoipa::ToSchema)]
pub struct Ending {
    /// The process that is about to end.
    pub pid: u32,
}

#[derive(Debug, Serialize, Deserialize, utoipa::ToSchema)]
pub struct Restarted {
    pub server: String,
    /// How many clients' connections get a new process.
    pub connections: usize,
}

/// Stop the daemon and its servers. Running calls are answered with an error
#[utoipa::path(post, path = "/v1/stop", responses((status = OK, body = Ending)))]
async fn stop(State(services): State<Arc<Services>>) -> Json<Ending> {
    end(&services, Parting::Stopped)
}

/// Hand the clients to a new daemon, each once its running calls are done
#[utoipa::path(post, path = "/v1/restart", responses((status = OK, body = Ending)))]
async fn restart(State(services): State<Arc<Services>>) -> Json<Ending> {
    end(&services, Parting::Restarting)
}

fn end(services: &Services, parting: Parting) -> Json<Ending> {
    services.shutdown.send_replace(Some(parting));
    Json(Ending { pid: std::process::id() })
}

/// Give a server's clients a new process, once their running calls are done
#[utoipa::path(
    post,
    path = "/v1/servers/{server}/restart",
    params(("server" = String, Path)),
    responses((status = OK, body = Restarted), (status = NOT_FOUND, body = ApiError))
)]
async fn restart_server(
    State(services): State<Arc<Services>>,
    Path(server): Path<String>,
) -> Result<Json<Restarted>, ApiError> {
    let (mut restarted_pools, mut connections) = (BTreeSet::new(), 0);
    let was_cached = services.catalog.invalidate(&server);
    let mut partings = Vec::new();
    for entry in services.registry.entries() {
        for (_, upstream) in entry.servers().filter(|(plan, _)| plan.launch.name == server) {
            connections += 1;
            match &upstream.membership {
                Some(membership) if restarted_pools.insert(Arc::as_ptr(&membership.pool).addr()) => {
                    membership.pool.restart()
                }
                Some(_) => {}
                None => {
                    partings.push(entry.dismiss(Parting::ServerRestarting, services.settings.daemon.drain))
                }
            }
        }
    }
    if connections == 0 && !was_cached {
        return Err(ApiError::unknown_server(&server));
    }
    // A request that is sent once this has been answered must reach the new process.
    let patience = services.settings.daemon.drain + crate::services::STOPPING_TIME;
    let _ = tokio::time::timeout(patience, futures_util::future::join_all(partings)).await;
    Ok(Json(Restarted { server, connections }))
}
