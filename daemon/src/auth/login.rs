//! One run of the authorization code flow with PKCE. It lives in the daemon, so it outlasts the command
//! that started it, and ends by the browser's redirect, a pasted address or its deadline.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Context as _, anyhow, bail, ensure};
use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use reqwest::Client;
use ring::digest::{SHA256, digest};
use tokio::sync::watch;
use url::Url;

use super::discovery::{Discovery, Provider, lists};
use super::registration::Registrar;
use super::store::Record;
use super::token::{self, Denial, Grant};
use super::{Account, Challenge, Settings, SignIn};
use crate::random;
use crate::upstream::http::failure::excerpt;

const LOGIN_TIMEOUT: Duration = Duration::from_secs(10 * 60);
const OFFLINE_ACCESS: &str = "offline_access";

pub struct Login {
    pub id: String,
    /// The account as it was when the login began.
    pub sign_in: SignIn,
    /// The page that the user has to open.
    pub authorization_url: Url,
    pub(super) settings: Settings,
    state: String,
    /// Taken by the first answer, so that a code is redeemed once.
    attempt: Mutex<Option<Attempt>>,
    verdict: watch::Sender<Option<Result<SignIn, String>>>,
}

struct Attempt {
    account: Arc<Account>,
    client: Arc<Client>,
    grant: Grant,
    verifier: String,
    requires_issuer: bool,
}

impl Login {
    pub(super) async fn start(
        account: Arc<Account>,
        settings: Settings,
        client: Arc<Client>,
    ) -> anyhow::Result<Arc<Self>> {
        let record = account.store.read()?;
        let discovery = Discovery { client: &client, server: &account.store.url, settings: &settings };
        let challenge = match &record.challenge {
            Some(challenge) => challenge.clone(),
            None => discovery.probe().await?,
        };
        let earlier = record.registration.as_ref();
        let provider = discovery.provider(&challenge, earlier.map(|client| client.issuer.as_str())).await?;
        let scopes = scopes(&record, &challenge, &settings, &provider);
        let registrar =
            Registrar { client: &client, provider: &provider, settings: &settings, scopes: &scopes };
        let (registration, redirect) = registrar.obtain(earlier).await?;
        account.update(|record| record.registration = Some(registration.clone())).await?;

        let (state, verifier) = (random::hex(16), random::hex(32));
        let mut authorization_url = provider.metadata.authorization_endpoint.clone();
        authorization_url
            .query_pairs_mut()
            .append_pair("response_type", "code")
            .append_pair("client_id", &registration.id)
            .append_pair("redirect_uri", &registration.redirect)
            .append_pair("state", &state)
            .append_pair(
                "code_challenge",
                &BASE64_URL_SAFE_NO_PAD.encode(digest(&SHA256, verifier.as_bytes())),
            )
            .append_pair("code_challenge_method", "S256")
            .append_pair("resource", &provider.resource)
            .extend_pairs((!scopes.is_empty()).then(|| ("scope", scopes.join(" "))))
            // OpenID Connect grants offline access only with consent.
            .extend_pairs(
                scopes.iter().any(|scope| scope == OFFLINE_ACCESS).then_some(("prompt", "consent")),
            );
        let requires_issuer = provider.metadata.authorization_response_iss_parameter_supported == Some(true);
        let grant = Grant::new(&provider, registration, scopes);
        let login = Arc::new(Self {
            id: random::hex(16),
            sign_in: SignIn::from(&record),
            authorization_url,
            settings,
            state,
            attempt: Mutex::new(Some(Attempt { account, client, grant, verifier, requires_issuer })),
            verdict: watch::Sender::new(None),
        });
        let this = login.clone();
        tokio::spawn(async move {
            tokio::select! {
                () = redirect.serve(this.clone()) => {}
                _ = this.outcome() => {}
                () = tokio::time::sleep(LOGIN_TIMEOUT) => {
                    this.abandon("nobody signed in within ten minutes; run `weir login` again").await;
                }
            }
        });
        Ok(login)
    }

    pub(super) fn is_open(&self) -> bool {
        self.verdict.borrow().is_none()
    }

    /// Waits until the login has ended.
    pub async fn outcome(&self) -> anyhow::Result<SignIn> {
        let verdict = self.verdict.subscribe().wait_for(Option::is_some).await?.clone();
        verdict.context("the login has no verdict")?.map_err(|why| anyhow!(why))
    }

    /// Ends the login and frees its port. A code that is being redeemed is waited for.
    pub(super) async fn abandon(&self, why: &str) {
        if self.attempt.lock().unwrap().take().is_some() {
            self.verdict.send_replace(Some(Err(why.to_owned())));
        }
        let _ = self.outcome().await;
        tokio::task::yield_now().await;
    }

    /// Takes the address that the browser was sent to, or just its query. One that belongs to another
    /// login is refused and leaves this one open.
    pub fn complete(self: &Arc<Self>, address: &str) -> anyhow::Result<()> {
        let address = address.trim().trim_matches(['"', '\'', '<', '>']);
        let address = address.split('#').next().unwrap_or_default();
        let has_path = address.starts_with("http") || address.starts_with(['/', '?']);
        let query = address.split_once('?').filter(|_| has_path).map_or(address, |(_, query)| query);
        let answer: HashMap<String, String> =
            url::form_urlencoded::parse(query.as_bytes()).into_owned().collect();
        ensure!(
            answer.get("state") == Some(&self.state)
                && (answer.contains_key("code") || answer.contains_key("error")),
            "this is not the address that the provider sent the browser to for this login; \
             it must be whole, with its `code` and `state`"
        );
        if let Some(attempt) = self.attempt.lock().unwrap().take() {
            let this = self.clone();
            // In a task, so that a browser that leaves does not lose the tokens.
            tokio::spawn(async move {
                let verdict = attempt.redeem(&answer, &this.settings).await;
                this.verdict.send_replace(Some(verdict.map_err(|error| format!("{error:#}"))));
            });
        }
        Ok(())
    }
}

impl Attempt {
    async fn redeem(
        mut self,
        answer: &HashMap<String, String>,
        settings: &Settings,
    ) -> anyhow::Result<SignIn> {
        // RFC 9207: the issuer is compared letter for letter, before even an error is believed.
        let is_from_issuer =
            answer.get("iss").map_or(!self.requires_issuer, |iss| *iss == self.grant.client.issuer);
        ensure!(is_from_issuer, "the answer does not name the issuer that was asked, so it was not used");
        if let Some(error) = answer.get("error") {
            let description = answer.get("error_description").map_or("", String::as_str);
            bail!("the provider refused: {}", excerpt(&format!("{error} {description}")));
        }
        let code = answer.get("code").context("the answer has no code")?;
        match token::redeem(&self.client, &mut self.grant, code, &self.verifier).await {
            Ok(()) => {}
            Err(Denial::Final { why, is_about_client: true }) => {
                self.account
                    .update(|record| record.registration.take_if(|client| client.is_dynamic()))
                    .await?;
                bail!("{why}; check the client id and secret, if you gave them, and run `weir login` again");
            }
            Err(Denial::Final { why, .. } | Denial::Passing(why)) => bail!("no token was issued: {why}"),
        }
        let keep = |record: &mut Record| {
            (record.grant, record.challenge, record.settings) = (Some(self.grant), None, settings.clone());
            SignIn::from(&*record)
        };
        self.account.update(keep).await
    }
}

/// The scopes to ask for: those of the user, or else of the server, and those granted before.
fn scopes(record: &Record, challenge: &Challenge, settings: &Settings, provider: &Provider) -> Vec<String> {
    let granted = record.grant.iter().filter(|grant| grant.client.issuer == provider.metadata.issuer);
    let granted = granted.flat_map(|grant| &grant.scopes).map(String::as_str);
    let mut scopes = match &settings.scope {
        Some(chosen) if challenge.insufficient_scope => {
            token::union(chosen.split_whitespace().chain(granted).chain(challenge.scopes()))
        }
        Some(chosen) => return token::union(chosen.split_whitespace()),
        None if challenge.scopes().next().is_some() => token::union(granted.chain(challenge.scopes())),
        None => token::union(granted.chain(provider.resource_scopes.iter().map(String::as_str))),
    };
    // Alone, it would replace the provider's default scopes.
    if !scopes.is_empty()
        && lists(&provider.metadata.scopes_supported, OFFLINE_ACCESS)
        && !scopes.iter().any(|scope| scope == OFFLINE_ACCESS)
    {
        scopes.push(OFFLINE_ACCESS.to_owned());
    }
    scopes
}
