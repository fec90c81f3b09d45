//! The one path that `weir serve` answers: the checks that every request passes, and which era it is in.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use axum::body::{Body, HttpBody};
use axum::http::header::{self, ACCEPT, ORIGIN};
use axum::http::request::Parts;
use axum::http::{HeaderMap, HeaderValue, Method, Request, StatusCode};
use axum::response::{IntoResponse, Response};
use weir_proto::mcp::{self, Era, code};
use weir_proto::{Kind, Message};

use super::access::{Access, Caller};
use super::clients::{Client, Clients, Key};
use super::respond::Refusal;
use super::{session, stateless};
use crate::upstream::http::body::{self, EVENT_STREAM, JSON};
use crate::upstream::http::mirror::{SESSION, VERSION};

pub const PATH: &str = "/mcp";
const BODY_TIMEOUT: Duration = Duration::from_secs(120);

pub struct Endpoint {
    pub access: Access,
    pub clients: Clients,
    pub max_request_bytes: usize,
}

/// A request that has been let in.
pub struct Visit<'a> {
    pub caller: Caller,
    /// `None` behind a proxy, where it says nothing of the client.
    pub address: Option<IpAddr>,
    pub headers: &'a HeaderMap,
    pub can_stream: bool,
    pub clients: &'a Clients,
}

impl Visit<'_> {
    /// Whether the version header is absent, or names a revision with sessions.
    pub fn has_legacy_version(&self) -> bool {
        self.headers
            .get(VERSION)
            .is_none_or(|version| mcp::LEGACY_VERSIONS.iter().any(|legacy| version == legacy))
    }

    pub fn open(&self, key: &Key, request: &Message) -> Result<Arc<Client>, Refusal> {
        self.clients.get_or_open(key).map_err(|error| {
            Refusal::of(
                request.id(),
                StatusCode::SERVICE_UNAVAILABLE,
                code::INTERNAL_ERROR,
                &format!("{error:#}"),
            )
        })
    }
}

impl Endpoint {
    pub async fn handle(&self, request: Request<Body>, address: Option<IpAddr>) -> Response {
        let (parts, body) = request.into_parts();
        let mut response = self.admit(&parts, body, address).await.into_response();
        let explanation = match response.status() {
            StatusCode::UNAUTHORIZED => Some((header::WWW_AUTHENTICATE, r#"Bearer realm="weir""#)),
            StatusCode::METHOD_NOT_ALLOWED => Some((header::ALLOW, "POST")),
            StatusCode::SERVICE_UNAVAILABLE => Some((header::RETRY_AFTER, "5")),
            _ => None,
        };
        let headers = response.headers_mut();
        headers.extend(explanation.map(|(name, value)| (name, HeaderValue::from_static(value))));
        if let Some(origin) = parts.headers.get(ORIGIN).filter(|origin| self.access.allows(origin)) {
            let asked = parts.headers.get(header::ACCESS_CONTROL_REQUEST_HEADERS);
            headers.extend(asked.map(|asked| (header::ACCESS_CONTROL_ALLOW_HEADERS, asked.clone())));
            headers.insert(header::ACCESS_CONTROL_ALLOW_ORIGIN, origin.clone());
            headers
                .insert(header::ACCESS_CONTROL_ALLOW_METHODS, HeaderValue::from_static("POST, GET, DELETE"));
            headers.insert(header::ACCESS_CONTROL_EXPOSE_HEADERS, SESSION.into());
            headers.insert(header::VARY, ORIGIN.into());
        }
        response
    }

    async fn admit(&self, parts: &Parts, body: Body, address: Option<IpAddr>) -> Result<Response, Refusal> {
        let headers = &parts.headers;
        self.access.check_site(headers).map_err(|reason| Refusal::new(StatusCode::FORBIDDEN, reason))?;
        if parts.uri.path().trim_end_matches('/') != PATH {
            return Err(Refusal::new(StatusCode::NOT_FOUND, &format!("the endpoint is at {PATH}")));
        }
        // A browser asks this without the token.
        if parts.method == Method::OPTIONS {
            return Ok(StatusCode::NO_CONTENT.into_response());
        }
        let stranger =
            || Refusal::new(StatusCode::UNAUTHORIZED, "send a valid token as Authorization: Bearer");
        let mut accepted = headers.get_all(ACCEPT).iter().filter_map(|types| types.to_str().ok());
        let visit = Visit {
            caller: self.access.caller(headers).ok_or_else(stranger)?,
            address,
            headers,
            can_stream: accepted
                .any(|types| types.to_ascii_lowercase().contains(EVENT_STREAM) || types.contains("*/*")),
            clients: &self.clients,
        };
        match parts.method {
            Method::POST => {
                let message = self.read(headers, body).await?;
                let opens_session = message.method() == mcp::INITIALIZE || headers.contains_key(SESSION);
                if Era::of(&message) == Era::Modern || !opens_session && !visit.has_legacy_version() {
                    stateless::post(&visit, message).await
                } else {
                    session::post(&visit, message).await
                }
            }
            Method::GET if headers.contains_key(SESSION) => session::get(&visit),
            Method::DELETE if headers.contains_key(SESSION) => session::delete(&visit),
            _ => Err(Refusal::new(StatusCode::METHOD_NOT_ALLOWED, "without a session, only POST is allowed")),
        }
    }

    async fn read(&self, headers: &HeaderMap, body: Body) -> Result<Message, Refusal> {
        let limit = self.max_request_bytes;
        let too_large = || {
            let reason =
                format!("the request is larger than the {limit} bytes that --max-request-bytes allows");
            Refusal::new(StatusCode::PAYLOAD_TOO_LARGE, &reason)
        };
        if !body::has_type(headers, JSON) {
            return Err(Refusal::new(
                StatusCode::UNSUPPORTED_MEDIA_TYPE,
                "Content-Type must be application/json",
            ));
        }
        if body.size_hint().lower() > limit as u64 {
            return Err(too_large());
        }
        let bytes = tokio::time::timeout(BODY_TIMEOUT, axum::body::to_bytes(body, limit)).await;
        let bytes = bytes
            .map_err(|_| Refusal::new(StatusCode::REQUEST_TIMEOUT, "the body did not arrive in time"))?;
        let message = String::from_utf8(bytes.map_err(|_| too_large())?.into()).ok().map(body::message);
        let broken =
            || Refusal::of(None, StatusCode::BAD_REQUEST, code::PARSE_ERROR, "the body is not JSON in UTF-8");
        message.filter(|message| message.kind() != Kind::Stray).ok_or_else(broken)
    }
}
