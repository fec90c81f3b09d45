//! Servers' tools: listing them with their cost, calling one, and how they have changed.

use std::path::PathBuf;
use std::sync::Arc;

use axum::extract::{DefaultBodyLimit, Path, Query, State};
use axum::http::StatusCode;
use axum::{Extension, Json};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use utoipa::{IntoParams, ToSchema};
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;
use weir_proto::{Kind, json, mcp};

use super::ApiError;
use crate::catalog::changes::{self, ToolChange};
use crate::config::ServerPlan;
use crate::daemon::{Peer, confinement};
use crate::ledger::counted_part;
use crate::protocol::{ListKind, reason_of};
use crate::script::Script;
use crate::services::Services;
use crate::view::arguments::{self, Checked, Schema};
use crate::view::signature;

pub fn routes() -> OpenApiRouter<Arc<Services>> {
    let routes =
        OpenApiRouter::new().routes(routes!(all_tools)).routes(routes!(tools)).routes(routes!(tool_changes));
    routes.routes(routes!(call)).layer(DefaultBodyLimit::max(weir_proto::MAX_MESSAGE_BYTES))
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct ToolInfo {
    pub server: String,
    pub name: String,
    /// The o200k tokens of its name, description and input schema.
    pub tokens: u64,
    /// As the server gave it.
    #[schema(value_type = Object)]
    pub definition: Box<RawValue>,
}

#[derive(Debug, Default, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct Whereabouts {
    /// Picks among servers that have one name: the one that runs in this folder, or nearest above it
    #[param(value_type = Option<String>)]
    pub directory: Option<PathBuf>,
}

#[derive(Debug, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct ChangeFilter {
    /// Only this server's changes
    server: Option<String>,
}

/// The tools of every server in the cache. No server is started
#[utoipa::path(get, path = "/v1/tools", responses((status = OK, body = Vec<ToolInfo>)))]
async fn all_tools(State(services): State<Arc<Services>>) -> Result<Json<Vec<ToolInfo>>, ApiError> {
    let mut names: Vec<String> = super::cache::settled(&services)
        .await
        .catalog
        .summary()
        .entries
        .into_iter()
        .map(|list| list.server)
        .collect();
    names.dedup();
    let mut tools = Vec::new();
    for name in names {
        tools.extend(priced(&services, &name, &services.catalog.tools_of(&name).unwrap_or_default()).await?);
    }
    Ok(Json(tools))
}

/// One server's tools, from the cache or else from the server
#[utoipa::path(
    get,
    path = "/v1/servers/{server}/tools",
    params(("server" = String, Path), Whereabouts),
    responses((status = OK, body = Vec<ToolInfo>), (status = NOT_FOUND, body = ApiError), (status = BAD_GATEWAY, body = ApiError))
)]
async fn tools(
    State(services): State<Arc<Services>>,
    peer: Option<Extension<Peer>>,
    Path(server): Path<String>,
    Query(whereabouts): Query<Whereabouts>,
) -> Result<Json<Vec<ToolInfo>>, ApiError> {
    let list = match super::cache::settled(&services).await.catalog.tools_of(&server) {
        Some(list) => list,
        None => open(&services, peer, &server, &whereabouts)
            .await?
            .result(mcp::TOOLS_LIST, "{}")
            .await
            .map_err(bad_gateway)?,
    };
    Ok(Json(priced(&services, &server, &list).await?))
}

/// The tools of a `tools/list` result, each with its cost.
pub async fn priced(services: &Services, server: &str, list: &str) -> anyhow::Result<Vec<ToolInfo>> {
    let definitions = ListKind::Tools.items(list);
    let counts =
        services.ledger.count(definitions.iter().map(|definition| counted_part(definition)).collect()).await;
    let info = |(definition, tokens): (&str, u64)| {
        let name = json::get_str(definition, &["name"]).unwrap_or_default().into_owned();
        Ok(ToolInfo {
            server: server.to_owned(),
            name,
            tokens,
            definition: RawValue::from_string(definition.to_owned())?,
        })
    };
    definitions.into_iter().zip(counts).map(info).collect()
}

/// Call a tool. Unless the server is shared, the call gets a process of its own
#[utoipa::path(
    post,
    path = "/v1/servers/{server}/tools/{tool}",
    params(("server" = String, Path), ("tool" = String, Path), Whereabouts),
    request_body(content = Object, description = "The tool's arguments"),
    responses(
        (status = OK, body = Object, description = "The tool's result, which may have `isError`"),
        (status = NOT_FOUND, body = ApiError, description = "No such server"),
        (status = UNPROCESSABLE_ENTITY, body = ApiError, description = "No such tool, or arguments that the server refused"),
        (status = BAD_GATEWAY, body = ApiError, description = "The server failed"),
    )
)]
async fn call(
    State(services): State<Arc<Services>>,
    peer: Option<Extension<Peer>>,
    Path((server, tool)): Path<(String, String)>,
    Query(whereabouts): Query<Whereabouts>,
    body: String,
) -> Result<Json<Box<RawValue>>, ApiError> {
    let arguments = Some(body.trim()).filter(|body| !body.is_empty()).unwrap_or("{}");
    if json::Object::parse(arguments).is_none() {
        return Err(ApiError::new(
            StatusCode::BAD_REQUEST,
            "the body must be a JSON object: the tool's arguments",
        ));
    }
    let mut script = open(&services, peer, &server, &whereabouts).await?;
    Ok(Json(call_tool(&mut script, &tool, arguments).await?))
}

/// `arguments` is the text of a JSON object. Its values are given the types that the tool's schema wants.
pub async fn call_tool(script: &mut Script, tool: &str, arguments: &str) -> Result<Box<RawValue>, ApiError> {
    let refuse = |reason| ApiError::new(StatusCode::UNPROCESSABLE_ENTITY, reason);
    let list = script.result(mcp::TOOLS_LIST, "{}").await.map_err(bad_gateway)?;
    let definition = ListKind::Tools
        .items(&list)
        .into_iter()
        .find(|listed| json::get_str(listed, &["name"]).is_some_and(|name| name == tool));
    let definition = definition.ok_or_else(|| {
        refuse(format!("the server has no tool {tool:?}. `weir tools SERVER` lists those it has."))
    })?;
    let schema = Schema::new(json::get(definition, &["inputSchema"]).unwrap_or("{}"));
    let arguments = match arguments::check(&schema, arguments) {
        Checked::Fits => arguments.to_owned(),
        Checked::FitsAs(mended) => mended,
        Checked::Misfit(faults) => {
            return Err(refuse(format!(
                "{}. It takes: {}",
                faults.join("; "),
                signature::of_tool(tool, &schema)
            )));
        }
    };
    let params = format!(r#"{{"name":{},"arguments":{arguments}}}"#, json::encode(tool));
    let reply = script.request(mcp::TOOLS_CALL, &params).await.map_err(bad_gateway)?;
    match (reply.kind(), reply.get(&["code"])) {
        (Kind::Error, Some("-32602")) => Err(refuse(reason_of(&reply))),
        (Kind::Error, _) => Err(ApiError::new(StatusCode::BAD_GATEWAY, reason_of(&reply))),
        _ => Ok(RawValue::from_string(reply.body().to_owned()).map_err(anyhow::Error::from)?),
    }
}

/// The recorded changes of servers' tools, oldest first
#[utoipa::path(get, path = "/v1/changes", params(ChangeFilter), responses((status = OK, body = Vec<ToolChange>)))]
async fn tool_changes(
    State(services): State<Arc<Services>>,
    Query(filter): Query<ChangeFilter>,
) -> Result<Json<Vec<ToolChange>>, ApiError> {
    let mut changes =
        changes::read(&super::cache::settled(&services).await.home).map_err(anyhow::Error::from)?;
    changes.retain(|change| filter.server.as_ref().is_none_or(|server| change.server == *server));
    Ok(Json(changes))
}

async fn open(
    services: &Arc<Services>,
    peer: Option<Extension<Peer>>,
    name: &str,
    whereabouts: &Whereabouts,
) -> Result<Script, ApiError> {
    if let Some(objection) = peer.and_then(|peer| confinement::objection(peer.pid)) {
        return Err(ApiError::new(StatusCode::FORBIDDEN, objection));
    }
    Script::open(services, &find(services, name, whereabouts)?).await.map_err(bad_gateway)
}

/// A name may stand for servers in several projects, and a call must not land in the wrong one.
fn find(services: &Services, name: &str, whereabouts: &Whereabouts) -> Result<ServerPlan, ApiError> {
    let mut named = services.registry.known_servers();
    named.retain(|server| server.launch.name == name);
    let cwd = |server: &ServerPlan| server.launch.context.cwd.clone();
    let above = named
        .iter()
        .map(cwd)
        .filter(|cwd| whereabouts.directory.as_ref().is_some_and(|here| here.starts_with(cwd)));
    if let Some(nearest) = above.max_by_key(|cwd| cwd.as_os_str().len()) {
        named.retain(|server| cwd(server) == nearest);
    }
    let first = named.first().ok_or_else(|| ApiError::unknown_server(name))?;
    match named.iter().find(|other| cwd(other) != cwd(first) || other.launch.words() != first.launch.words())
    {
        None => Ok(first.clone()),
        Some(other) => {
            let [one, two] = [first, other]
                .map(|server| format!("`{}` in {}", server.launch.display(), cwd(server).display()));
            let reason = format!(
                "{name:?} is both {one} and {two}. Call from the one's folder, or give each its own --name."
            );
            Err(ApiError::new(StatusCode::CONFLICT, reason))
        }
    }
}

fn bad_gateway(error: anyhow::Error) -> ApiError {
    ApiError::new(StatusCode::BAD_GATEWAY, format!("{error:#}"))
}
