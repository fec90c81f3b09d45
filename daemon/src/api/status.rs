//! What the daemon is doing: its clients, its servers, and who shares what.

use std::collections::BTreeSet;
use std::sync::Arc;

use axum::Json;
use axum::extract::State;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::ApiError;
use crate::config::{ServerPlan, Share};
use crate::identity::{Digest, Identity};
use crate::launch::Target;
use crate::processes::{self, Process};
use crate::registry::{Entry, Upstream};
use crate::services::Services;

pub fn routes() -> OpenApiRouter<Arc<Services>> {
    OpenApiRouter::new().routes(routes!(status)).routes(routes!(servers))
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Status {
    pub pid: u32,
    pub version: String,
    #[schema(value_type = String)]
    pub started: Timestamp,
    pub socket: String,
    /// The daemon's own resident memory.
    pub memory_bytes: u64,
    pub connections: Vec<ConnectionStatus>,
    pub servers: Vec<ServerStatus>,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct ConnectionStatus {
    /// The `connection` of its log entries.
    pub id: String,
    /// The name that the client gave.
    pub client: Option<String>,
    /// The shim's process.
    pub pid: Option<u32>,
    pub directory: String,
    #[schema(value_type = String)]
    pub since: Timestamp,
    pub servers: Vec<String>,
}

/// One process or remote session, or a server that has clients but no process.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct ServerStatus {
    pub name: String,
    /// The command line or the URL, masked.
    pub command: String,
    pub state: ServerState,
    pub mode: String,
    pub pid: Option<u32>,
    /// The resident memory of its whole process tree.
    pub memory_bytes: Option<u64>,
    pub shared: bool,
    /// The connections that use it.
    pub connections: Vec<String>,
    /// Why it is not one with another server that has the same command.
    pub not_shared_because: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum ServerState {
    /// It starts at the next request that needs it.
    Idle,
    Starting,
    Running,
    /// Run `weir login`.
    NeedsSignIn,
}

/// The daemon, its clients and its servers
#[utoipa::path(get, path = "/v1/status", responses((status = OK, body = Status)))]
async fn status(State(services): State<Arc<Services>>) -> Result<Json<Status>, ApiError> {
    Ok(Json(tokio::task::spawn_blocking(move || describe(&services)).await.map_err(anyhow::Error::from)?))
}

/// The servers that clients are using
#[utoipa::path(get, path = "/v1/servers", responses((status = OK, body = Vec<ServerStatus>)))]
async fn servers(services: State<Arc<Services>>) -> Result<Json<Vec<ServerStatus>>, ApiError> {
    Ok(Json(status(services).await?.0.servers))
}

/// It reads the process table, so it is not for the daemon's own thread.
pub fn describe(services: &Services) -> Status {
    let entries = services.registry.entries();
    let connection = |entry: &Entry| ConnectionStatus {
        id: entry.id.clone(),
        client: entry.client.clone().filter(|name| !name.is_empty()),
        pid: entry.pid,
        directory: entry.plan.context.cwd.display().to_string(),
        since: entry.since,
        servers: entry.plan.servers.iter().map(|server| server.launch.name.clone()).collect(),
    };
    let rows = rows(&entries);
    Status {
        pid: std::process::id(),
        version: weir_proto::VERSION.to_owned(),
        started: services.started,
        socket: weir_shim::os::address(&services.home).display().to_string(),
        memory_bytes: Process::find(std::process::id()).map_or(0, |daemon| daemon.resident_bytes),
        connections: entries.iter().map(connection).collect(),
        servers: rows.iter().map(|row| row.describe(&rows, services)).collect(),
    }
}

struct Row<'a> {
    server: &'a ServerPlan,
    identity: &'a Identity,
    state: ServerState,
    pid: Option<u32>,
    connections: Vec<String>,
    /// The profile and the roots of a managed instance's clients.
    clients: Option<(Digest, Digest)>,
    unshared: Option<String>,
}

fn rows(entries: &[Entry]) -> Vec<Row<'_>> {
    let uses: Vec<(&Entry, &ServerPlan, &Upstream)> = entries
        .iter()
        .flat_map(|entry| entry.servers().map(move |(server, upstream)| (entry, server, upstream)))
        .collect();
    let (mut rows, mut seen_pools) = (Vec::new(), BTreeSet::new());
    for &(entry, server, upstream) in &uses {
        let row = |state, pid, connections| Row {
            server,
            identity: &upstream.identity,
            state,
            pid,
            connections,
            clients: None,
            unshared: None,
        };
        let Some(membership) = &upstream.membership else {
            rows.push(row(ServerState::Running, upstream.pid, vec![entry.id.clone()]));
            continue;
        };
        if !seen_pools.insert(Arc::as_ptr(&membership.pool)) {
            continue;
        }
        let members = uses.iter().filter_map(|(entry, _, other)| {
            other
                .membership
                .as_ref()
                .filter(|other| Arc::ptr_eq(&other.pool, &membership.pool))
                .map(|other| (other.seat, entry.id.clone()))
        });
        let (mut members, report): (Vec<_>, _) = (members.collect(), membership.pool.report());
        for (instance, pid) in report.instances {
            let bound =
                members.extract_if(.., |(seat, _)| instance.seats.contains(seat)).map(|(_, id)| id).collect();
            let state = if instance.is_ready { ServerState::Running } else { ServerState::Starting };
            rows.push(Row {
                clients: Some((instance.profile, instance.roots)),
                unshared: report.unshared.clone(),
                ..row(state, pid, bound)
            });
        }
        if !members.is_empty() {
            rows.push(row(ServerState::Idle, None, members.into_iter().map(|(_, id)| id).collect()));
        }
    }
    rows
}

impl Row<'_> {
    fn describe(&self, all: &[Self], services: &Services) -> ServerStatus {
        let launch = &self.server.launch;
        let is_signed_out =
            matches!(&launch.target, Target::Remote(remote) if services.remotes.needs_sign_in(remote));
        let others = all.iter().filter(|other| !std::ptr::eq(*other, self));
        let reasons: BTreeSet<String> =
            others.filter_map(|other| self.kept_apart_from(other)).chain(self.unshared.clone()).collect();
        ServerStatus {
            name: launch.name.clone(),
            command: launch.display(),
            state: if is_signed_out { ServerState::NeedsSignIn } else { self.state },
            mode: self.server.offer.mode.name().to_owned(),
            pid: self.pid,
            memory_bytes: self
                .pid
                .map(|pid| processes::tree(pid).iter().map(|process| process.resident_bytes).sum()),
            shared: self.server.share != Share::Off && self.unshared.is_none(),
            connections: self.connections.clone(),
            not_shared_because: reasons.into_iter().collect(),
        }
    }

    fn kept_apart_from(&self, other: &Self) -> Option<String> {
        if !self.identity.looks_like(other.identity) {
            return None;
        }
        if self.server.share == Share::Off || other.server.share == Share::Off {
            return Some("--share is not given for both".to_owned());
        }
        let differences = self.identity.differences(other.identity);
        match self.clients.zip(other.clients) {
            _ if !differences.is_empty() => Some(format!("they differ in: {}", differences.join(", "))),
            Some((own, theirs)) if own.0 != theirs.0 => {
                Some("the clients' protocol versions or capabilities differ".to_owned())
            }
            Some((own, theirs)) if own.1 != theirs.1 => Some("the clients' roots differ".to_owned()),
            _ => None,
        }
    }
}
