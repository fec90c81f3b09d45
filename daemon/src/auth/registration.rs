//! Who Weir is to a provider: a preset client, a client id metadata document or a dynamic registration
//! (RFC 7591), in that order. Each is kept with its issuer and its redirect address.

use anyhow::{Context as _, anyhow, ensure};
use jiff::Timestamp;
use reqwest::Client;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::Settings;
use super::discovery::{Provider, TIMEOUT, is_same_issuer, lists, read_json};
use super::redirect::Redirect;
use super::token::complaint;
use crate::upstream::http::failure::{excerpt, unreachable};

/// A client that was registered beforehand needs an address that does not change.
const FIXED_REDIRECT: &str = "http://127.0.0.1:27823/callback";
const ANY_PORT_REDIRECT: &str = "http://127.0.0.1:0/callback";

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum ClientAuth {
    #[serde(rename = "none")]
    None,
    #[serde(rename = "client_secret_basic")]
    Basic,
    #[serde(rename = "client_secret_post")]
    Post,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Registration {
    pub issuer: String,
    pub id: String,
    pub secret: Option<String>,
    pub auth: ClientAuth,
    pub redirect: String,
    /// Set where Weir registered by itself, and so can do it again.
    dynamic: Option<Dynamic>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Dynamic {
    scopes: Vec<String>,
    /// Unix time in seconds.
    expires_at: Option<i64>,
}

impl Registration {
    /// Only such a client may be forgotten when it is refused. The record of any other ties it to its issuer.
    pub fn is_dynamic(&self) -> bool {
        self.dynamic.is_some()
    }
}

pub struct Registrar<'a> {
    pub client: &'a Client,
    pub provider: &'a Provider,
    pub settings: &'a Settings,
    pub scopes: &'a [String],
}

impl Registrar<'_> {
    /// The client to sign in as, and its redirect address, ready to be called.
    pub async fn obtain(&self, earlier: Option<&Registration>) -> anyhow::Result<(Registration, Redirect)> {
        let (metadata, settings) = (&self.provider.metadata, self.settings);
        if let Some(id) = &settings.client_id {
            let other = earlier.filter(|it| it.id == *id && !is_same_issuer(&it.issuer, &metadata.issuer));
            ensure!(
                other.is_none(),
                "the server now names another issuer, {}, than the one that this client id is for; \
                 run `weir logout`, then sign in with a client of the new one",
                excerpt(&metadata.issuer)
            );
            return self.fixed(id, settings.client_secret.clone()).await;
        }
        if let Some(document) = &settings.client_metadata
            && metadata.client_id_metadata_document_supported == Some(true)
        {
            return self.fixed(document, None).await;
        }
        if let Some(earlier) = earlier.filter(|earlier| self.still_fits(earlier))
            && let Ok(redirect) = Redirect::open(&earlier.redirect).await
        {
            return Ok((earlier.clone(), redirect));
        }
        self.register().await
    }

    async fn fixed(&self, id: &str, secret: Option<String>) -> anyhow::Result<(Registration, Redirect)> {
        let redirect = Redirect::open(self.settings.redirect.as_deref().unwrap_or(FIXED_REDIRECT)).await?;
        let auth = if secret.is_some() { self.secret_auth() } else { ClientAuth::None };
        let (issuer, id) = (self.provider.metadata.issuer.clone(), id.to_owned());
        Ok((
            Registration { issuer, id, secret, auth, redirect: redirect.address.clone(), dynamic: None },
            redirect,
        ))
    }

    fn still_fits(&self, earlier: &Registration) -> bool {
        earlier.issuer == self.provider.metadata.issuer
            && self.settings.redirect.as_ref().is_none_or(|redirect| *redirect == earlier.redirect)
            && earlier.dynamic.as_ref().is_some_and(|dynamic| {
                dynamic.expires_at.is_none_or(|at| at > Timestamp::now().as_second())
                    && self.scopes.iter().all(|scope| dynamic.scopes.contains(scope))
            })
    }

    /// How a client that has a secret presents it. A provider that does not say takes Basic.
    fn secret_auth(&self) -> ClientAuth {
        let methods = &self.provider.metadata.token_endpoint_auth_methods_supported;
        if methods.is_none() || lists(methods, "client_secret_basic") {
            ClientAuth::Basic
        } else if lists(methods, "client_secret_post") {
            ClientAuth::Post
        } else {
            ClientAuth::None
        }
    }

    async fn register(&self) -> anyhow::Result<(Registration, Redirect)> {
        let metadata = &self.provider.metadata;
        let issuer = metadata.issuer.clone();
        let by_hand = format!(
            "register an OAuth client with {}, with the redirect address {}, and pass --oauth-client-id \
             (and --oauth-client-secret-env if it has a secret)",
            excerpt(&issuer),
            self.settings.redirect.as_deref().unwrap_or(FIXED_REDIRECT)
        );
        let endpoint = self.provider.registration_endpoint.clone();
        let endpoint =
            endpoint.with_context(|| format!("the provider has no dynamic registration; {by_hand}"))?;
        let redirect = Redirect::open(self.settings.redirect.as_deref().unwrap_or(ANY_PORT_REDIRECT)).await?;
        let methods = &metadata.token_endpoint_auth_methods_supported;
        let auth =
            if methods.is_none() || lists(methods, "none") { ClientAuth::None } else { self.secret_auth() };
        let grants = &metadata.grant_types_supported;
        let can_refresh = grants.is_none() || lists(grants, "refresh_token");
        let mut request = json!({
            "client_name": "Weir",
            "application_type": "native",
            "redirect_uris": [redirect.address],
            "grant_types": if can_refresh { &["authorization_code", "refresh_token"][..] } else { &["authorization_code"] },
            "response_types": ["code"],
            "token_endpoint_auth_method": auth,
        });
        if !self.scopes.is_empty() {
            request["scope"] = self.scopes.join(" ").into();
        }
        let response = self.client.post(endpoint).json(&request).timeout(TIMEOUT).send().await;
        let response = response.map_err(|error| anyhow!("registration failed: {}", unreachable(&error)))?;
        let status = response.status();
        let answer = read_json(response).await?;
        let text = |key: &str| answer[key].as_str().filter(|text| !text.is_empty()).map(str::to_owned);
        let id = text("client_id").filter(|_| status.is_success());
        let id = id.with_context(|| {
            format!("registration failed: {}; {by_hand}", excerpt(&complaint(status, &answer)))
        })?;
        let secret = text("client_secret");
        let auth = ClientAuth::deserialize(&answer["token_endpoint_auth_method"])
            .unwrap_or(if secret.is_some() { self.secret_auth() } else { ClientAuth::None });
        let expires_at = answer["client_secret_expires_at"].as_i64().filter(|at| *at > 0);
        let dynamic = Some(Dynamic { scopes: self.scopes.to_vec(), expires_at });
        Ok((Registration { issuer, id, secret, auth, redirect: redirect.address.clone(), dynamic }, redirect))
    }
}
