//! Metrics for Prometheus.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, PoisonError};

use axum::Extension;
use axum::extract::{FromRef, State};
use axum::http::header::CONTENT_TYPE;
use axum::response::IntoResponse;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::ApiError;
use super::logs::Records;
use super::status::{self, Status};
use crate::analysis::metrics::{Exposition, Metrics, label};
use crate::services::Services;

/// Empty until the first scrape.
type Counters = Arc<Mutex<Option<Metrics>>>;

pub fn routes() -> OpenApiRouter<Arc<Services>> {
    OpenApiRouter::new().routes(routes!(metrics)).layer(Extension(Counters::default()))
}

/// Calls, errors, latency, tokens and memory, in Prometheus's text format
#[utoipa::path(get, path = "/v1/metrics", responses((status = OK, body = String, content_type = "text/plain")))]
async fn metrics(
    State(services): State<Arc<Services>>,
    Extension(counters): Extension<Counters>,
) -> Result<impl IntoResponse, ApiError> {
    let records = Records::from_ref(&services);
    records.flush(true).await;
    let text = records.read(move |home| {
        let mut counters = counters.lock().unwrap_or_else(PoisonError::into_inner);
        let mut out = counters.get_or_insert_with(|| Metrics::since(services.started)).scrape(home)?;
        write_gauges(&status::describe(&services), &mut out);
        Ok(out.0)
    });
    Ok(([(CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")], text.await?))
}

fn write_gauges(status: &Status, out: &mut Exposition) {
    for (name, help, value) in [
        ("weir_connections", "Clients that are connected.", status.connections.len() as u64),
        ("process_resident_memory_bytes", "The daemon's resident memory.", status.memory_bytes),
        ("process_start_time_seconds", "When the daemon started.", status.started.as_second().unsigned_abs()),
    ] {
        out.family(name, "gauge", help);
        out.sample(name, "", value);
    }
    let mut memory: BTreeMap<&str, u64> = BTreeMap::new();
    for server in &status.servers {
        *memory.entry(&server.name).or_default() += server.memory_bytes.unwrap_or(0);
    }
    out.family("weir_server_memory_bytes", "gauge", "The resident memory of a server's processes.");
    for (server, bytes) in memory {
        out.sample("weir_server_memory_bytes", &label("server", server), bytes);
    }
}
