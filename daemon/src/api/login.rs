//! Signing in to remote servers, and out again.

use std::collections::BTreeMap;
use std::sync::Arc;

use axum::Json;
use axum::extract::{Path, State};
use axum::http::StatusCode;
use bytes::Bytes;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use url::Url;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::ApiError;
use super::cache::settled;
use crate::auth::{Login, SignIn, SignInOptions};
use crate::launch::{Context, Target};
use crate::mask::MASK;
use crate::services::Services;
use crate::upstream::managed::Managed;

pub fn routes() -> OpenApiRouter<Arc<Services>> {
    OpenApiRouter::new()
        .routes(routes!(sign_ins))
        .routes(routes!(start_login))
        .routes(routes!(await_login))
        .routes(routes!(complete_login))
        .routes(routes!(logout))
}

/// Which account is meant, and the caller's surroundings.
#[derive(Default, Serialize, Deserialize, utoipa::ToSchema)]
#[serde(default)]
pub struct AccountRequest {
    /// The server's URL or name. A login without it is for the one server that is waiting.
    pub server: Option<String>,
    #[serde(flatten)]
    pub options: SignInOptions,
    /// Where proxy and certificate variables, and a client's secret, are read from.
    pub env: BTreeMap<String, String>,
    /// What relative paths start from.
    pub cwd: String,
}

impl AccountRequest {
    /// A request with the surroundings of this process.
    pub fn here(server: Option<String>, options: SignInOptions) -> std::io::Result<Self> {
        let Context { cwd, env, .. } = Context::current()?;
        let env =
            env.iter().filter_map(|(name, value)| Some((name.to_str()?.into(), value.to_str()?.into())));
        Ok(Self { server, options, env: env.collect(), cwd: cwd.to_string_lossy().into_owned() })
    }

    fn context(&self) -> Context {
        let env = self.env.iter().map(|(name, value)| (name.into(), value.into())).collect();
        Context { cwd: self.cwd.clone().into(), env, ..Context::default() }
    }
}

#[derive(Serialize, Deserialize, utoipa::ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct StartedLogin {
    pub id: String,
    /// The page that the user has to open.
    pub authorization_url: String,
    pub sign_in: SignIn,
}

#[derive(Serialize, Deserialize, utoipa::ToSchema)]
pub struct Pasted {
    /// The address that the provider sent the browser to.
    pub address: String,
}

/// List the accounts that are signed in, or that a server has asked for
#[utoipa::path(get, path = "/v1/sign-ins", responses((status = OK, body = Vec<SignIn>)))]
async fn sign_ins(State(services): State<Arc<Services>>) -> Json<Vec<SignIn>> {
    Json(services.remotes.sign_ins().list())
}

/// Start a login, or join the one that is open for this account
#[utoipa::path(
    post,
    path = "/v1/logins",
    request_body = AccountRequest,
    responses((status = OK, body = StartedLogin), (status = BAD_REQUEST, body = ApiError))
)]
async fn start_login(
    State(services): State<Arc<Services>>,
    body: Bytes,
) -> Result<Json<StartedLogin>, ApiError> {
    let request: AccountRequest = parse(&body)?;
    let login = services
        .remotes
        .sign_ins()
        .login(request.server.as_deref(), &request.options, &request.context())
        .await;
    let login = login.map_err(refused)?;
    let (id, authorization_url) = (login.id.clone(), login.authorization_url.to_string());
    let started = StartedLogin { id, authorization_url, sign_in: login.sign_in.clone() };
    // The login outlives the command, so nobody else may be waiting for its end.
    tokio::spawn(async move {
        if let Ok(signed_in) = login.outcome().await {
            forget_lists(&services, &signed_in, Managed::refresh).await;
        }
    });
    Ok(Json(started))
}

/// Wait until a login has ended
#[utoipa::path(
    get,
    path = "/v1/logins/{id}",
    params(("id" = String, Path)),
    responses((status = OK, body = SignIn), (status = BAD_REQUEST, body = ApiError), (status = NOT_FOUND, body = ApiError))
)]
async fn await_login(
    State(services): State<Arc<Services>>,
    Path(id): Path<String>,
) -> Result<Json<SignIn>, ApiError> {
    find(&services, &id).await?.outcome().await.map(Json).map_err(refused)
}

/// Complete a login whose browser is on another machine
#[utoipa::path(
    post,
    path = "/v1/logins/{id}/redirect",
    params(("id" = String, Path)),
    request_body = Pasted,
    responses(
        (status = ACCEPTED, description = "The address is this login's. Wait for the login to learn how it ended"),
        (status = BAD_REQUEST, body = ApiError),
        (status = NOT_FOUND, body = ApiError)
    )
)]
async fn complete_login(
    State(services): State<Arc<Services>>,
    Path(id): Path<String>,
    body: Bytes,
) -> Result<StatusCode, ApiError> {
    let Pasted { address } = parse(&body)?;
    find(&services, &id).await?.complete(&address).map_err(refused)?;
    Ok(StatusCode::ACCEPTED)
}

/// Delete an account's tokens and ask the provider to revoke them. Returns the account as it was
#[utoipa::path(
    post,
    path = "/v1/logout",
    request_body = AccountRequest,
    responses((status = OK, body = SignIn), (status = BAD_REQUEST, body = ApiError))
)]
async fn logout(State(services): State<Arc<Services>>, body: Bytes) -> Result<Json<SignIn>, ApiError> {
    let request: AccountRequest = parse(&body)?;
    let server =
        request.server.as_deref().ok_or_else(|| refused("name the server, by its URL or its name"))?;
    let signed_out = services
        .remotes
        .sign_ins()
        .logout(server, request.options.account.as_deref(), &request.context())
        .await;
    let signed_out = signed_out.map_err(refused)?;
    forget_lists(&services, &signed_out, Managed::restart).await;
    Ok(Json(signed_out))
}

/// What a server listed for one user must not be served to the next. `renew` is done to its open pools.
async fn forget_lists(services: &Services, sign_in: &SignIn, renew: fn(&Arc<Managed>)) {
    let Ok(server) = Url::parse(&sign_in.server) else { return };
    let is_its = |url: &Url| {
        let paths = [url, &server].map(|url| url.path().trim_end_matches('/'));
        url.origin() == server.origin()
            && (paths[0] == paths[1] || paths.iter().any(|path| path.contains(MASK)))
    };
    settled(services)
        .await
        .catalog
        .invalidate_commands(|shown| Url::parse(shown).is_ok_and(|url| is_its(&url)));
    for entry in services.registry.entries() {
        for (plan, upstream) in entry.servers() {
            if let (Target::Remote(remote), Some(membership)) = (&plan.launch.target, &upstream.membership)
                && is_its(&remote.url)
                && remote.options.sign_in.account == sign_in.account
            {
                renew(&membership.pool);
            }
        }
    }
}

async fn find(services: &Services, id: &str) -> Result<Arc<Login>, ApiError> {
    let login = services.remotes.sign_ins().login_by_id(id).await;
    login.ok_or_else(|| {
        ApiError::new(StatusCode::NOT_FOUND, "this login is no longer open; run `weir login` again")
    })
}

/// Whatever the content type, since `curl -d` sends that of a form.
fn parse<T: DeserializeOwned>(body: &[u8]) -> Result<T, ApiError> {
    serde_json::from_slice(body).map_err(|error| refused(format!("the body must be a JSON object: {error}")))
}

fn refused(error: impl std::fmt::Display) -> ApiError {
    ApiError::new(StatusCode::BAD_REQUEST, format!("{error:#}"))
}
