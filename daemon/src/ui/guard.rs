//! Who may use the viewer. Any web page and any local user can reach a loopback port, so a request must
//! name this host, come from no other page, and hold the token.

use std::sync::{Arc, Mutex, PoisonError};

use axum::extract::{Request, State};
use axum::http::StatusCode;
use axum::http::header::{self, HeaderName, HeaderValue};
use axum::middleware::Next;
use axum::response::{IntoResponse, Redirect, Response};

use super::assets;
use crate::api::ApiError;
use crate::random;

/// Even markup that slipped into the page could load nothing, run nothing and send nothing away.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; \
                      base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'";
const HEADERS: [(HeaderName, &str); 5] = [
    (header::CONTENT_SECURITY_POLICY, POLICY),
    (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
    (header::REFERRER_POLICY, "no-referrer"),
    (header::CACHE_CONTROL, "no-store"),
    (HeaderName::from_static("cross-origin-resource-policy"), "same-origin"),
];

pub struct Guard {
    port: u16,
    token: String,
    /// Traded for the token, once.
    ticket: Mutex<Option<String>>,
}

impl Guard {
    pub fn new(port: u16) -> Self {
        Self { port, token: random::hex(24), ticket: Mutex::new(None) }
    }

    pub fn token(&self) -> &str {
        &self.token
    }

    pub fn address(&self) -> String {
        format!("http://127.0.0.1:{}/?token={}", self.port, self.token)
    }

    pub fn one_time_address(&self) -> String {
        let mut ticket = self.ticket.lock().unwrap_or_else(PoisonError::into_inner);
        format!("http://127.0.0.1:{}/once/{}", self.port, ticket.insert(random::hex(24)))
    }

    /// The answer to a request that goes no further.
    fn intercept(&self, request: &Request) -> Option<Response> {
        let refuse = |status, reason: &str| Some(ApiError::new(status, reason).into_response());
        let text = |name| request.headers().get(name).map(|value| value.to_str().unwrap_or_default());
        // The port may differ behind `ssh -L`. It is the name that tells a rebound domain.
        let host = text(header::HOST).unwrap_or_default();
        let name = host
            .rsplit_once(':')
            .filter(|(_, port)| port.parse::<u16>().is_ok())
            .map_or(host, |(name, _)| name);
        if name != "127.0.0.1" && !name.eq_ignore_ascii_case("localhost") {
            return refuse(StatusCode::FORBIDDEN, "the viewer answers only as 127.0.0.1 or localhost");
        }
        if text(header::ORIGIN).is_some_and(|origin| origin.strip_prefix("http://") != Some(host)) {
            return refuse(StatusCode::FORBIDDEN, "the viewer does not answer other web pages");
        }
        let path = request.uri().path();
        if let Some(offered) = path.strip_prefix("/once/")
            && self
                .ticket
                .lock()
                .unwrap_or_else(PoisonError::into_inner)
                .take_if(|ticket| is_same(ticket, offered))
                .is_some()
        {
            return Some(Redirect::to(&format!("/?token={}", self.token)).into_response());
        }
        let bearer = text(header::AUTHORIZATION).and_then(|value| value.split_once(' '));
        let bearer =
            bearer.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer")).map(|(_, token)| token);
        let in_address =
            request.uri().query().filter(|_| path == "/").and_then(|query| query.strip_prefix("token="));
        if assets::is_part_of_page(path)
            || bearer.or(in_address).is_some_and(|token| is_same(&self.token, token))
        {
            return None;
        }
        refuse(
            StatusCode::UNAUTHORIZED,
            "open the address that `weir ui` printed, or send its token as a bearer token",
        )
    }
}

/// Hashes are compared in constant time.
fn is_same(secret: &str, offered: &str) -> bool {
    blake3::hash(secret.as_bytes()) == blake3::hash(offered.as_bytes())
}

pub async fn check(State(guard): State<Arc<Guard>>, request: Request, next: Next) -> Response {
    let mut response = match guard.intercept(&request) {
        Some(response) => response,
        None => next.run(request).await,
    };
    response.headers_mut().extend(HEADERS.map(|(name, value)| (name, HeaderValue::from_static(value))));
    response
}
