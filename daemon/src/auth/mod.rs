//! OAuth 2.1 for remote servers. One sign-in, kept in a private file, serves every client of an account.
//! Only `weir login` starts one: a refused request merely notes what the server asked for.

mod account;
mod challenge;
mod discovery;
mod login;
mod options;
mod redirect;
mod registration;
mod store;
mod token;

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, Weak};

use anyhow::{Context as _, bail};
use serde::{Deserialize, Serialize};
use url::Url;
use weir_proto::Home;

pub use self::account::Account;
pub use self::challenge::Challenge;
pub use self::login::Login;
pub use self::options::{Settings, SignInOptions};
use self::store::{Record, Store};
use crate::launch::Context;
use crate::upstream::http::network::{Network, Pools};
use crate::upstream::http::{Remote, RemoteOptions};

/// What may be shown of an account.
#[derive(Clone, Debug, Serialize, Deserialize, utoipa::ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct SignIn {
    /// The server's URL, without its query.
    pub server: String,
    /// The name that the server last ran under.
    pub name: Option<String>,
    pub account: Option<String>,
    pub signed_in: bool,
    /// Whether the server has asked for a sign-in, or for further permissions, since the last one.
    pub needs_sign_in: bool,
    pub issuer: Option<String>,
    pub scopes: Vec<String>,
}

impl From<&Record> for SignIn {
    fn from(record: &Record) -> Self {
        let server = format!("{}{}", record.url.origin().ascii_serialization(), record.url.path());
        Self {
            server: crate::mask::Masker::for_words(std::slice::from_ref(&server)).text(&server).into_owned(),
            name: record.name.clone(),
            account: record.account.clone(),
            signed_in: record.grant.is_some(),
            needs_sign_in: record.challenge.is_some(),
            issuer: record.grant.as_ref().map(|grant| grant.client.issuer.clone()),
            scopes: record.grant.as_ref().map(|grant| grant.scopes.clone()).unwrap_or_default(),
        }
    }
}

impl std::fmt::Display for SignIn {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        out.write_str(&self.server)?;
        self.account.iter().try_for_each(|account| write!(out, " (account {account})"))
    }
}

pub struct SignIns {
    folder: PathBuf,
    pools: Arc<Pools>,
    accounts: Mutex<HashMap<PathBuf, Weak<Account>>>,
    /// The latest login of each account. Locked while one starts, so that two at once become one.
    logins: tokio::sync::Mutex<HashMap<PathBuf, Arc<Login>>>,
}

impl SignIns {
    pub(crate) fn new(home: &Home, pools: Arc<Pools>) -> Self {
        Self { folder: home.auth(), pools, accounts: Mutex::default(), logins: Default::default() }
    }

    pub(crate) fn account(&self, url: &Url, name: Option<&str>) -> Arc<Account> {
        let store = Store::new(&self.folder, url, name);
        let mut accounts = self.accounts.lock().unwrap();
        accounts.get(store.path()).and_then(Weak::upgrade).unwrap_or_else(|| {
            accounts.retain(|_, account| account.strong_count() > 0);
            let account = Arc::new(Account::new(store));
            accounts.insert(account.store.path().to_owned(), Arc::downgrade(&account));
            account
        })
    }

    pub fn list(&self) -> Vec<SignIn> {
        store::all(&self.folder).iter().map(SignIn::from).collect()
    }

    /// Starts a login, or joins the one that is under way. `server` is a URL or a server's name; without
    /// it, the one server that has asked for a sign-in is meant.
    pub async fn login(
        &self,
        server: Option<&str>,
        options: &SignInOptions,
        context: &Context,
    ) -> anyhow::Result<Arc<Login>> {
        let account = self.find(server, options.account.as_deref())?;
        let settings = options.settings(context)?.or(account.store.read()?.settings);
        let mut logins = self.logins.lock().await;
        if let Some(login) = logins.get(account.store.path()) {
            if login.is_open() && login.settings == settings {
                return Ok(login.clone());
            }
            login.abandon("another login has replaced this one").await;
        }
        let client = self.pools.client(&Network::of(&settings.ca_files, context)?).await?;
        let login = Login::start(account.clone(), settings, client).await?;
        logins.insert(account.store.path().to_owned(), login.clone());
        Ok(login)
    }

    pub async fn login_by_id(&self, id: &str) -> Option<Arc<Login>> {
        self.logins.lock().await.values().find(|login| login.id == id).cloned()
    }

    /// Forgets an account, and asks its issuer to revoke the tokens. Returns it as it was.
    pub async fn logout(
        &self,
        server: &str,
        name: Option<&str>,
        context: &Context,
    ) -> anyhow::Result<SignIn> {
        let account = self.find(Some(server), name)?;
        if let Some(login) = self.logins.lock().await.remove(account.store.path()) {
            login.abandon("`weir logout` ended this login").await;
        }
        let record = account.forget().await?;
        if let Some(grant) = &record.grant
            && let Ok(network) = Network::of(&record.settings.ca_files, context)
            && let Ok(client) = self.pools.client(&network).await
        {
            token::revoke(&client, grant).await;
        }
        Ok(SignIn::from(&record))
    }

    fn find(&self, server: Option<&str>, account: Option<&str>) -> anyhow::Result<Arc<Account>> {
        if let Some(url) = server.filter(|server| server.contains("://")) {
            let remote = Remote::new(url, RemoteOptions::default(), &Context::default())?;
            return Ok(self.account(&remote.url, account));
        }
        let mut records = store::all(&self.folder);
        records.retain(|record| match server {
            Some(name) => record.name.as_deref() == Some(name),
            None => record.challenge.is_some(),
        });
        records.retain(|record| account.is_none() || record.account.as_deref() == account);
        if records.len() > 1 {
            let choices: Vec<String> =
                records.iter().map(|record| SignIn::from(record).to_string()).collect();
            bail!("give the URL, and --account if it has one, to choose among {}", choices.join(", "));
        }
        let record = records.first().with_context(|| match server {
            Some(name) => format!("no server called {name:?} has asked for a sign-in; give its URL"),
            None => "no server is waiting for a sign-in; give the URL of one".to_owned(),
        })?;
        Ok(self.account(&record.url, record.account.as_deref()))
    }
}
