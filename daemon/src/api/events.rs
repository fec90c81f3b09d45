//! The stream of what happens in the daemon.

use std::sync::Arc;

use axum::extract::State;
use axum::response::IntoResponse;
use axum::response::sse::{Event, Sse};
use futures_util::{StreamExt, stream};
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use crate::events::Happening;
use crate::services::Services;

pub fn routes() -> OpenApiRouter<Arc<Services>> {
    OpenApiRouter::new().routes(routes!(events))
}

/// Server-sent events, from now on: servers that start and exit, and tools that change
#[utoipa::path(get, path = "/v1/events", responses((status = OK, body = Happening, content_type = "text/event-stream")))]
async fn events(State(services): State<Arc<Services>>) -> impl IntoResponse {
    // Some clients show nothing, not even the status, until the body has begun.
    let greeting = stream::once(async { Ok(Event::default().comment("listening")) });
    Sse::new(
        greeting.chain(services.events.subscribe().map(|happening| Event::default().json_data(happening))),
    )
}
