//! The HTTP API under `/v1/`, on the daemon's socket. Each command that asks the daemon is a client of it.

mod attach;
pub mod cache;
pub mod client;
pub mod control;
mod events;
pub mod login;
pub mod logs;
pub mod metrics;
pub mod report;
pub mod status;
pub mod tools;

use std::sync::Arc;

use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use axum::{Json, Router};
use serde::{Deserialize, Serialize};
use utoipa::openapi::{Info, OpenApi};
use utoipa_axum::router::OpenApiRouter;

use crate::services::Services;

fn documented() -> OpenApiRouter<Arc<Services>> {
    let parts = [
        status::routes,
        control::routes,
        tools::routes,
        cache::routes,
        events::routes,
        logs::routes,
        report::routes,
        metrics::routes,
        login::routes,
    ];
    parts.into_iter().fold(OpenApiRouter::new(), |all, part| all.merge(part()))
}

/// The description of the API, made from its handlers.
pub fn openapi() -> OpenApi {
    let mut document = documented().into_openapi();
    document.info = Info::new("Weir", weir_proto::VERSION);
    document
}

/// The public API.
pub fn routes(services: &Arc<Services>) -> Router {
    let unknown =
        async || ApiError::new(StatusCode::NOT_FOUND, "no such route. GET /v1/openapi.json lists them.");
    let routes = Router::from(documented()).route("/v1/openapi.json", get(async || Json(openapi())));
    routes.fallback(unknown).with_state(services.clone())
}

/// The public API, and the route at which shims attach.
pub fn with_attach(services: &Arc<Services>) -> Router {
    routes(services).route(weir_proto::frame::ATTACH_PATH, get(attach::attach).with_state(services.clone()))
}

/// The body of every answer that is not a success.
#[derive(Debug, Serialize, Deserialize, utoipa::ToSchema)]
pub struct ApiError {
    #[serde(skip, default = "internal")]
    pub status: StatusCode,
    /// The cause, and what to do.
    pub error: String,
}

fn internal() -> StatusCode {
    StatusCode::INTERNAL_SERVER_ERROR
}

impl ApiError {
    pub fn new(status: StatusCode, error: impl Into<String>) -> Self {
        Self { status, error: error.into() }
    }

    fn unknown_server(name: &str) -> Self {
        Self::new(
            StatusCode::NOT_FOUND,
            format!("no server is called {name:?}. `weir status` lists those in use."),
        )
    }
}

impl std::fmt::Display for ApiError {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        out.write_str(&self.error)
    }
}

impl std::error::Error for ApiError {}

impl From<anyhow::Error> for ApiError {
    fn from(error: anyhow::Error) -> Self {
        Self::new(internal(), format!("{error:#}"))
    }
}

impl IntoResponse for ApiError {
    fn into_response(self) -> Response {
        (self.status, Json(self)).into_response()
    }
}
