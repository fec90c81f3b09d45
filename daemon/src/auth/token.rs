//! The token endpoint: redeeming a code, refreshing and revoking.

use std::time::Duration;

use jiff::Timestamp;
use reqwest::header::ACCEPT;
use reqwest::{Client, RequestBuilder, StatusCode};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use url::Url;

use super::discovery::{Provider, TIMEOUT, read_json};
use super::registration::{ClientAuth, Registration};
use crate::mask::MASK;
use crate::upstream::http::body::JSON;
use crate::upstream::http::failure::{excerpt, unreachable};

/// A token is refreshed this many seconds before it expires, or after nine tenths of a short life.
const EARLY_SECONDS: i64 = 60;
const REVOKE_TIMEOUT: Duration = Duration::from_secs(5);

/// A sign-in, with all that a refresh needs, so that its tokens only ever go to their own issuer.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Grant {
    pub client: Registration,
    token_endpoint: Url,
    revocation_endpoint: Option<Url>,
    resource: String,
    pub scopes: Vec<String>,
    pub access_token: String,
    pub refresh_token: Option<String>,
    /// Unix time in seconds.
    refresh_at: Option<i64>,
}

pub enum Denial {
    /// The provider will not honour this code or token.
    Final { why: String, is_about_client: bool },
    /// An outage, which says nothing about the sign-in.
    Passing(String),
}

impl Grant {
    /// A grant that has no tokens yet.
    pub fn new(provider: &Provider, client: Registration, scopes: Vec<String>) -> Self {
        Self {
            client,
            token_endpoint: provider.metadata.token_endpoint.clone(),
            revocation_endpoint: provider.revocation_endpoint.clone(),
            resource: provider.resource.clone(),
            scopes,
            access_token: String::new(),
            refresh_token: None,
            refresh_at: None,
        }
    }

    pub fn is_due(&self) -> bool {
        self.refresh_token.is_some() && self.refresh_at.is_some_and(|at| at <= Timestamp::now().as_second())
    }

    fn post(&self, client: &Client, url: &Url, fields: &[(&str, &str)]) -> RequestBuilder {
        let mut request = client.post(url.clone()).header(ACCEPT, JSON).timeout(TIMEOUT);
        let mut fields = fields.to_vec();
        let id = self.client.id.as_str();
        match (self.client.auth, self.client.secret.as_deref()) {
            (ClientAuth::Basic, Some(secret)) => {
                // RFC 6749, 2.3.1: each half is form-encoded first.
                let encode =
                    |text: &str| url::form_urlencoded::byte_serialize(text.as_bytes()).collect::<String>();
                request = request.basic_auth(encode(id), Some(encode(secret)));
            }
            (ClientAuth::Post, Some(secret)) => fields.extend([("client_id", id), ("client_secret", secret)]),
            _ => fields.push(("client_id", id)),
        }
        request.form(&fields)
    }

    /// Asks for tokens in exchange for `proof`, and takes them in.
    async fn obtain(&mut self, client: &Client, proof: &str, fields: &[(&str, &str)]) -> Result<(), Denial> {
        let fields = [fields, &[("resource", &self.resource)]].concat();
        let response = self.post(client, &self.token_endpoint, &fields).send().await;
        let response = response.map_err(|error| Denial::Passing(unreachable(&error)))?;
        let status = response.status();
        let answer = read_json(response).await.map_err(|error| Denial::Passing(error.to_string()))?;
        let text = |key: &str| answer[key].as_str().filter(|text| !text.is_empty());
        let Some(access_token) = text("access_token").filter(|_| status.is_success()) else {
            let secrets = [Some(proof), self.client.secret.as_deref()];
            return Err(denial(status, &answer, secrets.into_iter().flatten()));
        };
        let final_denial = |why| Denial::Final { why, is_about_client: false };
        if let Some(kind) = text("token_type").filter(|kind| kind.eq_ignore_ascii_case("dpop")) {
            return Err(final_denial(format!("the provider issued a {kind} token, not a bearer token")));
        }
        if !access_token.bytes().all(|byte| byte.is_ascii_graphic()) {
            return Err(final_denial("the provider issued a token that no header can hold".to_owned()));
        }
        access_token.clone_into(&mut self.access_token);
        self.refresh_token = text("refresh_token").map(str::to_owned).or(self.refresh_token.take());
        if let Some(scope) = text("scope") {
            self.scopes = union(scope.split([' ', ',']));
        }
        let life = answer["expires_in"].as_f64().or_else(|| text("expires_in")?.parse().ok());
        let life = life.map(|life| life as i64).filter(|life| *life > 0);
        self.refresh_at =
            life.map(|life| Timestamp::now().as_second().saturating_add(life - EARLY_SECONDS.min(life / 10)));
        Ok(())
    }
}

fn denial<'a>(status: StatusCode, answer: &Value, secrets: impl Iterator<Item = &'a str>) -> Denial {
    let why = secrets.fold(complaint(status, answer), |why, secret| why.replace(secret, MASK));
    let why = excerpt(&why);
    match answer["error"].as_str() {
        None | Some("server_error" | "temporarily_unavailable" | "slow_down")
            if !matches!(status.as_u16(), 400 | 401) =>
        {
            Denial::Passing(why)
        }
        _ if status.is_server_error() || status == StatusCode::TOO_MANY_REQUESTS => Denial::Passing(why),
        error => Denial::Final {
            why,
            is_about_client: matches!(error, Some("invalid_client" | "unauthorized_client")),
        },
    }
}

/// What a provider's error response says.
pub fn complaint(status: StatusCode, answer: &Value) -> String {
    let details = ["error", "error_description"].into_iter().filter_map(|key| answer[key].as_str());
    details.fold(format!("the provider answered HTTP {status}"), |text, detail| format!("{text}: {detail}"))
}

pub async fn redeem(client: &Client, grant: &mut Grant, code: &str, verifier: &str) -> Result<(), Denial> {
    let redirect = grant.client.redirect.clone();
    let fields = [
        ("grant_type", "authorization_code"),
        ("code", code),
        ("code_verifier", verifier),
        ("redirect_uri", &redirect),
    ];
    grant.obtain(client, code, &fields).await
}

pub async fn refresh(client: &Client, grant: &mut Grant, token: &str) -> Result<(), Denial> {
    grant.obtain(client, token, &[("grant_type", "refresh_token"), ("refresh_token", token)]).await
}

/// Asks the provider to end the grant (RFC 7009). The tokens are deleted whatever it says.
pub async fn revoke(client: &Client, grant: &Grant) {
    if let Some(url) = &grant.revocation_endpoint {
        let token = grant.refresh_token.as_ref().unwrap_or(&grant.access_token);
        let _ = grant.post(client, url, &[("token", token)]).timeout(REVOKE_TIMEOUT).send().await;
    }
}

/// Each scope once, in the order given.
pub fn union<'a>(scopes: impl IntoIterator<Item = &'a str>) -> Vec<String> {
    let scopes: indexmap::IndexSet<&str> = scopes.into_iter().filter(|scope| !scope.is_empty()).collect();
    scopes.into_iter().map(str::to_owned).collect()
}
