use std::sync::Arc;

use utoipa_axum::router::OpenApiRouter;

use crate::services::Services;

pub fn routes() -> OpenApiRouter<Arc<Services>> {
    OpenApiRouter::new()
}
