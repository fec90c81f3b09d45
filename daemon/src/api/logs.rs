//! The traffic log, in pages and as a stream.

use std::sync::Arc;
use std::time::Duration;

use axum::Json;
use axum::extract::rejection::QueryRejection;
use axum::extract::{self, FromRef, State};
use axum::http::{HeaderMap, Method, StatusCode};
use axum::response::IntoResponse;
use axum::response::sse::{Event, Sse};
use futures_util::{StreamExt, stream};
use serde::Deserialize;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;
use weir_proto::Home;

use super::ApiError;
use super::client::Client;
use crate::ledger::ReportSettings;
use crate::log::page::{Item, Page, Paging};
use crate::log::read::FOLLOW_INTERVAL;
use crate::log::{Filter, LogReader, Query};
use crate::services::Services;

pub fn routes() -> OpenApiRouter<Arc<Services>> {
    reading().routes(routes!(flush))
}

/// The routes that need only files.
pub fn reading<S: Clone + Send + Sync + 'static>() -> OpenApiRouter<S>
where
    Records: FromRef<S>,
{
    OpenApiRouter::new().routes(routes!(logs)).routes(routes!(logs_stream))
}

/// A log and a ledger: the daemon's own, or a file that `weir ui` has opened.
#[derive(Clone)]
pub struct Records {
    pub home: Home,
    pub settings: ReportSettings,
    /// What may still have entries on their way to the files.
    pub writer: Option<Arc<Services>>,
}

impl FromRef<Arc<Services>> for Records {
    fn from_ref(services: &Arc<Services>) -> Self {
        Self {
            home: services.home.clone(),
            settings: services.settings.report.clone(),
            writer: Some(services.clone()),
        }
    }
}

impl Records {
    pub(super) async fn flush(&self, with_ledger: bool) {
        let Some(writer) = &self.writer else { return };
        writer.log.flush().await;
        if with_ledger {
            writer.ledger.flush().await;
        }
    }

    pub(super) async fn read<T: Send + 'static>(
        &self,
        read: impl FnOnce(&Home) -> anyhow::Result<T> + Send + 'static,
    ) -> Result<T, ApiError> {
        let home = self.home.clone();
        Ok(tokio::task::spawn_blocking(move || read(&home)).await.map_err(anyhow::Error::from)??)
    }

    async fn page(&self, filter: Arc<Filter>, paging: Paging) -> Result<Page, ApiError> {
        self.read(move |home| Ok(Page::read(&LogReader::new(home.logs()), &filter, &paging)?)).await
    }
}

pub(super) type Parameters<T> = Result<extract::Query<T>, QueryRejection>;

pub(super) fn bad_request(error: impl Into<anyhow::Error>) -> ApiError {
    ApiError::new(StatusCode::BAD_REQUEST, error.into().to_string())
}

fn parse(query: Parameters<Query>, paging: Parameters<Paging>) -> Result<(Arc<Filter>, Paging), ApiError> {
    let filter = Filter::new(&query.map_err(bad_request)?.0).map_err(bad_request)?;
    Ok((Arc::new(filter), paging.map_err(bad_request)?.0))
}

/// A page of the traffic log, complete up to this moment
#[utoipa::path(get, path = "/v1/logs", params(Query, Paging), responses((status = OK, body = Page), (status = BAD_REQUEST, body = ApiError)))]
async fn logs(
    State(records): State<Records>,
    query: Parameters<Query>,
    paging: Parameters<Paging>,
) -> Result<Json<Page>, ApiError> {
    let (filter, paging) = parse(query, paging)?;
    records.flush(false).await;
    Ok(Json(records.page(filter, paging).await?))
}

/// Server-sent events: each entry after `after` or `Last-Event-ID`, or else from now on
#[utoipa::path(
    get,
    path = "/v1/logs/stream",
    params(Query, Paging),
    responses((status = OK, body = Item, content_type = "text/event-stream"), (status = BAD_REQUEST, body = ApiError))
)]
async fn logs_stream(
    State(records): State<Records>,
    headers: HeaderMap,
    query: Parameters<Query>,
    paging: Parameters<Paging>,
) -> Result<impl IntoResponse, ApiError> {
    let (filter, paging) = parse(query, paging)?;
    let resumed = headers.get("last-event-id").and_then(|id| id.to_str().ok()?.parse().ok());
    records.flush(false).await;
    let start = match resumed.or(paging.after) {
        Some(cursor) => cursor,
        None => records.read(|home| Ok(LogReader::new(home.logs()).end()?)).await?,
    };
    let pages = stream::unfold((start, false), move |(after, is_caught_up)| {
        let (records, filter) = (records.clone(), filter.clone());
        let paging = Paging { after: Some(after), before: None, limit: Some(1000), ..paging };
        async move {
            if is_caught_up {
                tokio::time::sleep(FOLLOW_INTERVAL).await;
            }
            let page = records.page(filter, paging).await.ok()?;
            Some((stream::iter(page.items), (page.end, !page.more)))
        }
    });
    let events = pages.flatten().map(|item| Event::default().id(item.end.to_string()).json_data(item));
    Ok(Sse::new(stream::once(async { Ok(Event::default().comment("listening")) }).chain(events)))
}

#[derive(Deserialize, utoipa::IntoParams)]
#[into_params(parameter_in = Query)]
struct Flush {
    /// Also wait until tokens are counted and the ledger is written
    #[serde(default)]
    ledger: bool,
}

/// Write all that is queued, for a program that reads the files itself
#[utoipa::path(post, path = "/v1/flush", params(Flush), responses((status = NO_CONTENT)))]
async fn flush(State(records): State<Records>, flush: Parameters<Flush>) -> Result<StatusCode, ApiError> {
    records.flush(flush.map_err(bad_request)?.ledger).await;
    Ok(StatusCode::NO_CONTENT)
}

/// Has the daemon, if one runs, complete the files. The files matter most when the daemon is in trouble,
/// so a caller goes on to read them whatever this returns.
pub async fn ask_to_flush(home: &Home, with_ledger: bool) -> anyhow::Result<()> {
    let ask = async {
        if let Some(mut client) = Client::connect(home).await? {
            client.send(Method::POST, &format!("/v1/flush?ledger={with_ledger}"), "").await?;
        }
        Ok(())
    };
    let patience = Duration::from_secs(if with_ledger { 30 } else { 5 });
    tokio::time::timeout(patience, ask)
        .await
        .unwrap_or_else(|_| Err(anyhow::anyhow!("the daemon does not answer")))
}
