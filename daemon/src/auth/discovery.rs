//! Finding a server's authorization server (RFC 9728, RFC 8414, OpenID Connect Discovery), and checking
//! that each document speaks for the party that it was fetched for.

use std::time::Duration;

use anyhow::{Context as _, anyhow, bail, ensure};
use reqwest::header::ACCEPT;
use reqwest::{Client, Method, Response, StatusCode};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use url::Url;

use super::{Challenge, Settings};
use crate::upstream::http::body::{self, JSON};
use crate::upstream::http::endpoint::redirection;
use crate::upstream::http::failure::{excerpt, unreachable};
use crate::upstream::http::network::is_loopback;

/// How long a provider has for each answer.
pub const TIMEOUT: Duration = Duration::from_secs(30);
const MAX_DOCUMENT_BYTES: usize = 1 << 20;
const MAX_REDIRECTS: usize = 5;

#[derive(Deserialize)]
struct ResourceMetadata {
    resource: String,
    authorization_servers: Option<Vec<String>>,
    scopes_supported: Option<Vec<String>>,
}

#[derive(Deserialize)]
pub struct Metadata {
    pub issuer: String,
    pub authorization_endpoint: Url,
    pub token_endpoint: Url,
    registration_endpoint: Option<String>,
    revocation_endpoint: Option<String>,
    code_challenge_methods_supported: Option<Vec<String>>,
    pub scopes_supported: Option<Vec<String>>,
    pub grant_types_supported: Option<Vec<String>>,
    pub token_endpoint_auth_methods_supported: Option<Vec<String>>,
    pub client_id_metadata_document_supported: Option<bool>,
    pub authorization_response_iss_parameter_supported: Option<bool>,
}

/// Where and for what to sign in.
pub struct Provider {
    pub metadata: Metadata,
    pub registration_endpoint: Option<Url>,
    pub revocation_endpoint: Option<Url>,
    pub resource: String,
    /// The scopes that the server lists for its basic use.
    pub resource_scopes: Vec<String>,
}

/// Whether an optional list of a provider's holds `wanted`.
pub fn lists(list: &Option<Vec<String>>, wanted: &str) -> bool {
    list.iter().flatten().any(|item| item == wanted)
}

/// The body, or null where that is not JSON. It is an error only for a success to be too large.
pub async fn read_json(response: Response) -> anyhow::Result<Value> {
    let (from, is_success) = (host(response.url()), response.status().is_success());
    match body::text(response, MAX_DOCUMENT_BYTES).await {
        Ok(text) => Ok(serde_json::from_str(text.trim_start_matches('\u{feff}')).unwrap_or_default()),
        Err(body::Broken::TooLarge) if is_success => {
            bail!("the answer of {from} is larger than 1 MiB, which is no OAuth document; check the address")
        }
        Err(_) => Ok(Value::Null),
    }
}

pub struct Discovery<'a> {
    pub client: &'a Client,
    pub server: &'a Url,
    pub settings: &'a Settings,
}

impl Discovery<'_> {
    /// What the server says to a stranger. One that speaks HTTP+SSE may say it only to a GET.
    pub async fn probe(&self) -> anyhow::Result<Challenge> {
        for method in [Method::POST, Method::GET] {
            if let Some(challenge) = Challenge::find(self.send(method, self.server.clone()).await?.headers())
            {
                return Ok(challenge);
            }
        }
        Ok(Challenge::default())
    }

    /// `known_issuer` is preferred if the server lists several.
    pub async fn provider(
        &self,
        challenge: &Challenge,
        known_issuer: Option<&str>,
    ) -> anyhow::Result<Provider> {
        let named = challenge.resource_metadata.as_ref().and_then(|address| self.server.join(address).ok());
        let well_known =
            [self.server.path(), ""].map(|path| inserted(self.server, "oauth-protected-resource", path));
        let described: Option<ResourceMetadata> = self.first(named.into_iter().chain(well_known)).await?;
        let resource = self.resource(described.as_ref())?;
        let (issuers, scopes) =
            described.map(|it| (it.authorization_servers, it.scopes_supported)).unwrap_or_default();
        let issuers = issuers.unwrap_or_default();
        let listed =
            issuers.iter().find(|issuer| known_issuer.is_some_and(|known| is_same_issuer(known, issuer)));
        // Revision 2025-03-26 has no resource metadata: the server is its own issuer.
        let origin = self.server.origin().ascii_serialization();
        let issuer = self.settings.issuer.as_ref().or(listed).or(issuers.first()).unwrap_or(&origin);
        let metadata = self.metadata(issuer).await?;
        let optional = |address: &Option<String>| address.as_ref().and_then(|address| address.parse().ok());
        let provider = Provider {
            registration_endpoint: optional(&metadata.registration_endpoint),
            revocation_endpoint: optional(&metadata.revocation_endpoint),
            metadata,
            resource,
            resource_scopes: scopes.unwrap_or_default(),
        };
        let required = [&provider.metadata.authorization_endpoint, &provider.metadata.token_endpoint];
        for endpoint in
            required.into_iter().chain(&provider.registration_endpoint).chain(&provider.revocation_endpoint)
        {
            self.check(endpoint)?;
        }
        Ok(provider)
    }

    fn resource(&self, described: Option<&ResourceMetadata>) -> anyhow::Result<String> {
        if let Some(resource) = &self.settings.resource {
            return Ok(resource.clone());
        }
        let Some(ResourceMetadata { resource, .. }) = described else {
            let path = if self.server.path() == "/" { "" } else { self.server.path() };
            return Ok(format!("{}{path}", self.server.origin().ascii_serialization()));
        };
        let folder = |url: &Url| format!("{}/", url.path().trim_end_matches('/'));
        let covers =
            |url: Url| url.origin() == self.server.origin() && folder(self.server).starts_with(&folder(&url));
        ensure!(
            resource.parse().is_ok_and(covers),
            "the server asks for a token for another resource, {}; if that is right, pass it as --oauth-resource",
            excerpt(resource)
        );
        Ok(resource.clone())
    }

    async fn metadata(&self, issuer: &str) -> anyhow::Result<Metadata> {
        let shown = excerpt(issuer);
        let url = Url::parse(issuer).with_context(|| format!("the issuer {shown} is not a URL"))?;
        let mut appended = url.clone();
        appended.set_path(&format!("{}/.well-known/openid-configuration", url.path().trim_end_matches('/')));
        let documents = ["oauth-authorization-server", "openid-configuration"];
        let at = |path| documents.map(|document| inserted(&url, document, path));
        // The specified places first; some providers serve an issuer with a path only at their root.
        let places = at(url.path()).into_iter().chain([appended]).chain(at(""));
        let metadata: Metadata = self.first(places).await?.with_context(|| {
            format!(
                "{shown} publishes no OAuth metadata; if the server takes a key, use --bearer-env or --header"
            )
        })?;
        ensure!(
            is_same_issuer(&metadata.issuer, issuer),
            "the metadata of {shown} is for another issuer, {}; if that is right, pass it as --oauth-issuer",
            excerpt(&metadata.issuer)
        );
        let methods = &metadata.code_challenge_methods_supported;
        ensure!(
            lists(methods, "S256") || methods.is_none() && self.settings.issuer.is_some(),
            "{shown} does not say that it supports PKCE with S256; if it does, pass it as --oauth-issuer"
        );
        Ok(metadata)
    }

    /// The first of these places that holds such a document. An outage is not taken for its absence.
    async fn first<T: DeserializeOwned>(
        &self,
        places: impl Iterator<Item = Url>,
    ) -> anyhow::Result<Option<T>> {
        let mut outage = None;
        for url in places.collect::<indexmap::IndexSet<_>>() {
            let response = self.send(Method::GET, url.clone()).await?;
            let status = response.status();
            if status.is_server_error() || status == StatusCode::TOO_MANY_REQUESTS {
                outage.get_or_insert(anyhow!("{} answered HTTP {status}; try again later", host(&url)));
            } else if status.is_success() {
                match read_json(response).await.map(T::deserialize) {
                    Ok(Ok(document)) => return Ok(Some(document)),
                    Ok(Err(_)) => {}
                    Err(too_large) => _ = outage.get_or_insert(too_large),
                }
            }
        }
        outage.map_or(Ok(None), Err)
    }

    /// Sends a request without credentials, checking each address that it is led to.
    async fn send(&self, method: Method, mut url: Url) -> anyhow::Result<Response> {
        for _ in 0..=MAX_REDIRECTS {
            self.check(&url)?;
            let accept = if url == *self.server { "application/json, text/event-stream" } else { JSON };
            let mut request = self.client.request(method.clone(), url.clone()).header(ACCEPT, accept);
            if method == Method::POST {
                request = request.json(&json!({"jsonrpc": "2.0", "id": 0, "method": weir_proto::mcp::PING}));
            }
            let response = request.timeout(TIMEOUT).send().await;
            let response = response.map_err(|error| anyhow!("{}: {}", host(&url), unreachable(&error)))?;
            match redirection(&response, &method) {
                Some(next) => url = next,
                None => return Ok(response),
            }
        }
        bail!("{} redirects more than {MAX_REDIRECTS} times", host(&url))
    }

    /// Tokens travel only over TLS or on this machine, and a server elsewhere may not point Weir at it.
    fn check(&self, url: &Url) -> anyhow::Result<()> {
        let is_local = is_loopback(self.server) || self.settings.issuer.is_some();
        ensure!(is_local || !is_loopback(url), "the server points to {}, on this machine", host(url));
        ensure!(
            url.scheme() == "https" || url.scheme() == "http" && is_loopback(url),
            "a sign-in needs https, which {} does not use",
            host(url)
        );
        Ok(())
    }
}

/// Servers and their providers often disagree about a final slash.
pub fn is_same_issuer(one: &str, other: &str) -> bool {
    one.trim_end_matches('/') == other.trim_end_matches('/')
}

fn host(url: &Url) -> String {
    if url.origin().is_tuple() { url.origin().ascii_serialization() } else { format!("{}:", url.scheme()) }
}

/// `/.well-known/DOCUMENT/PATH` at the origin of `url`.
fn inserted(url: &Url, document: &str, path: &str) -> Url {
    let mut place = url.clone();
    place.set_path(&format!("/.well-known/{document}{}", path.trim_end_matches('/')));
    place.set_query(None);
    place
}
