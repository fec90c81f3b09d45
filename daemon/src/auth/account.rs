//! One account at one server: its token, refreshed once however many calls and processes race for it.

use std::sync::Arc;
use std::time::Duration;

use anyhow::anyhow;
use reqwest::Client;
use tokio::time::Instant;

use super::store::{Record, Store};
use super::token::{self, Denial};
use super::{Challenge, Settings};
use crate::launch::Launch;
use crate::shell;

/// After a refresh has met an outage, calls use the old token this long before they wait for another.
const OUTAGE_PAUSE: Duration = Duration::from_secs(30);

pub struct Account {
    pub(super) store: Store,
    /// Taken before the file lock, so that waiting ties up no thread. Holds when and how the last
    /// refresh ended, for the calls that waited on it.
    turn: tokio::sync::Mutex<Option<(Instant, Result<(), String>)>>,
}

impl Account {
    pub(super) fn new(store: Store) -> Self {
        Self { store, turn: Default::default() }
    }

    pub fn needs_sign_in(&self) -> bool {
        self.store.read().is_ok_and(|record| record.challenge.is_some())
    }

    /// The access token to send, refreshed first if it is about to expire.
    pub async fn token(self: &Arc<Self>, client: &Client) -> anyhow::Result<Option<String>> {
        let Some(grant) = self.store.read()?.grant else { return Ok(None) };
        let has_just_failed = || {
            let last = self.turn.try_lock();
            last.is_ok_and(|last| matches!(&*last, Some((at, Err(_))) if at.elapsed() < OUTAGE_PAUSE))
        };
        let is_due = grant.is_due() && !has_just_failed();
        let token = Some(grant.access_token);
        // Should the refresh fail, the old token may still be good. That is for the server to say.
        let newer = if is_due { self.replace(client, token.clone()).await.ok().flatten() } else { None };
        Ok(newer.or(token))
    }

    /// A newer token than `stale`, or `None` if only a sign-in will bring one.
    pub async fn replace(
        self: &Arc<Self>,
        client: &Client,
        stale: Option<String>,
    ) -> anyhow::Result<Option<String>> {
        let (this, client) = (self.clone(), client.clone());
        // A refresh token works once, so a cancelled call must not drop the answer that holds the next.
        tokio::spawn(async move { this.refresh(&client, stale).await }).await?
    }

    async fn refresh(&self, client: &Client, stale: Option<String>) -> anyhow::Result<Option<String>> {
        let asked = Instant::now();
        let mut last = self.turn.lock().await;
        let mut locked = self.store.lock().await?;
        let mut record = self.store.read()?;
        let Some(grant) = &mut record.grant else { return Ok(None) };
        let current = Some(grant.access_token.clone());
        if current != stale {
            return Ok(current);
        }
        if let Some((_, outcome)) = last.as_ref().filter(|(at, _)| *at > asked) {
            return outcome.clone().map(|()| current).map_err(|why| anyhow!(why));
        }
        let Some(refresh_token) = grant.refresh_token.clone() else { return Ok(None) };
        // The refresh token is spent by asking, so the sign-in is lost if the next one cannot be saved.
        locked.reserve()?;
        let token = match token::refresh(client, grant, &refresh_token).await {
            Ok(()) => {
                record.challenge.take_if(|challenge| !challenge.insufficient_scope);
                Some(grant.access_token.clone())
            }
            Err(Denial::Final { is_about_client, .. }) => {
                grant.refresh_token = None;
                record.registration.take_if(|client| is_about_client && client.is_dynamic());
                None
            }
            Err(Denial::Passing(why)) => {
                let why = format!("the sign-in could not be refreshed for now: {why}");
                *last = Some((Instant::now(), Err(why.clone())));
                return Err(anyhow!(why));
            }
        };
        locked.write(&record).await?;
        *last = token.is_some().then(|| (Instant::now(), Ok(())));
        Ok(token)
    }

    /// Notes what the server asked for, for `weir login` to act on. Returns false where a sign-in would
    /// only bring the permissions that have just been refused.
    pub async fn note(
        &self,
        name: &str,
        settings: &Settings,
        mut challenge: Challenge,
    ) -> anyhow::Result<bool> {
        self.update(|record| {
            let granted = |scope| record.grant.iter().flat_map(|grant| &grant.scopes).any(|had| had == scope);
            if challenge.insufficient_scope && challenge.scope.is_some() && challenge.scopes().all(granted) {
                return false;
            }
            // One login should satisfy every tool that has been refused since the last.
            if let Some(earlier) = record.challenge.take().filter(|earlier| earlier.insufficient_scope) {
                challenge.scope = Some(token::union(earlier.scopes().chain(challenge.scopes())).join(" "));
                challenge.insufficient_scope = true;
            }
            record.challenge = Some(challenge);
            record.name = Some(name.to_owned());
            record.settings = settings.clone().or(std::mem::take(&mut record.settings));
            true
        })
        .await
    }

    pub(super) async fn update<T>(&self, change: impl FnOnce(&mut Record) -> T) -> anyhow::Result<T> {
        let _turn = self.turn.lock().await;
        let locked = self.store.lock().await?;
        let before = self.store.read()?;
        let mut record = before.clone();
        let outcome = change(&mut record);
        if record != before {
            locked.write(&record).await?;
        }
        Ok(outcome)
    }

    /// Deletes the record and returns it.
    pub(super) async fn forget(&self) -> anyhow::Result<Record> {
        let _turn = self.turn.lock().await;
        let locked = self.store.lock().await?;
        let record = self.store.read().unwrap_or_else(|_| self.store.blank());
        locked.remove().map(|()| record)
    }

    /// The command that signs in. It names the server by its URL unless that may hold a key.
    pub fn login_command(&self, launch: &Launch) -> String {
        let url = &self.store.url;
        let has_long_segment = url.path().split('/').any(|segment| segment.len() > 24);
        let is_plain = url.query().is_none() && !has_long_segment && launch.display() == url.as_str();
        let mut command =
            format!("weir login {}", shell::quoted(if is_plain { url.as_str() } else { &launch.name }));
        if let Some(account) = &self.store.account {
            command += &format!(" --account {}", shell::quoted(account));
        }
        command
    }
}
