//! The schema cache.

use std::sync::Arc;

use axum::Json;
use axum::extract::{Path, State};
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::ApiError;
use crate::catalog::CacheSummary;
use crate::services::Services;

pub fn routes() -> OpenApiRouter<Arc<Services>> {
    OpenApiRouter::new().routes(routes!(cache, clear_cache)).routes(routes!(invalidate))
}

/// The cached tool lists, and the bytes saved by storing each schema once
#[utoipa::path(get, path = "/v1/cache", responses((status = OK, body = CacheSummary)))]
async fn cache(State(services): State<Arc<Services>>) -> Json<CacheSummary> {
    Json(settled(&services).await.catalog.summary())
}

/// Empty the cache. The answer is what is left
#[utoipa::path(delete, path = "/v1/cache", responses((status = OK, body = CacheSummary)))]
async fn clear_cache(State(services): State<Arc<Services>>) -> Json<CacheSummary> {
    settled(&services).await.catalog.clear();
    Json(services.catalog.summary())
}

/// Invalidate one server's cache, as after a deploy. Its clients are told of any change
#[utoipa::path(
    delete,
    path = "/v1/cache/{server}",
    params(("server" = String, Path)),
    responses((status = OK, body = CacheSummary), (status = NOT_FOUND, body = ApiError))
)]
async fn invalidate(
    State(services): State<Arc<Services>>,
    Path(server): Path<String>,
) -> Result<Json<CacheSummary>, ApiError> {
    let mut is_known = settled(&services).await.catalog.invalidate(&server);
    for entry in services.registry.entries() {
        for (_, upstream) in entry.servers().filter(|(plan, _)| plan.launch.name == server) {
            is_known = true;
            upstream.membership.iter().for_each(|membership| membership.pool.refresh());
        }
    }
    if is_known { Ok(Json(services.catalog.summary())) } else { Err(ApiError::unknown_server(&server)) }
}

/// Waits for the lists that clients have been sent but the cache has not yet taken.
pub(super) async fn settled(services: &Services) -> &Services {
    // The tracker is only ever waited for, so it may as well stay closed.
    services.chores.close();
    services.chores.wait().await;
    services
}
