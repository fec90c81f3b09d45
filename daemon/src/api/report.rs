//! The token report and the analysis.

use std::sync::Arc;

use axum::Json;
use axum::extract::{FromRef, State};
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::ApiError;
use super::logs::{Parameters, Records, bad_request};
use crate::analysis::{FullReport, ReportQuery};
use crate::services::Services;

pub fn routes() -> OpenApiRouter<Arc<Services>> {
    reading()
}

/// The routes that need only files.
pub fn reading<S: Clone + Send + Sync + 'static>() -> OpenApiRouter<S>
where
    Records: FromRef<S>,
{
    OpenApiRouter::new().routes(routes!(report))
}

/// Tokens saved, and calls, errors and latency: what `weir report --json` prints
#[utoipa::path(get, path = "/v1/report", params(ReportQuery), responses((status = OK, body = FullReport), (status = BAD_REQUEST, body = ApiError)))]
async fn report(
    State(records): State<Records>,
    query: Parameters<ReportQuery>,
) -> Result<Json<FullReport>, ApiError> {
    let query = query.map_err(bad_request)?;
    let scope = query.scope().map_err(bad_request)?;
    let settings = query.settings(&records.settings).map_err(bad_request)?;
    records.flush(true).await;
    Ok(Json(records.read(move |home| FullReport::read(home, &scope, &settings)).await?))
}
