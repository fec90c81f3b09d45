//! What the user can say about a sign-in, to the shim and to `weir login` alike.

use std::path::PathBuf;

use anyhow::{Context as _, ensure};
use serde::{Deserialize, Serialize};
use url::Url;

use crate::launch::Context;
use crate::upstream::http::keys::required_variable;
use crate::upstream::http::network::{check_ca_file, is_loopback};

#[derive(Clone, Debug, Default, PartialEq, clap::Args, Serialize, Deserialize, utoipa::ToSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct SignInOptions {
    /// Use this one of several sign-ins for the same URL
    #[arg(long, value_name = "NAME")]
    pub account: Option<String>,
    /// Also trust the certificate authorities in this file
    #[arg(long, value_name = "FILE")]
    pub ca_file: Option<String>,
    /// Sign in as this registered OAuth client
    #[arg(long, value_name = "ID")]
    pub oauth_client_id: Option<String>,
    /// Take that client's secret from this variable
    #[arg(long, value_name = "VAR")]
    pub oauth_client_secret_env: Option<String>,
    /// Sign in with the client id metadata document at this URL, where the provider supports that
    #[arg(long, value_name = "URL")]
    pub oauth_client_metadata: Option<String>,
    /// Ask for these scopes, separated by spaces, instead of those that the server names
    #[arg(long, value_name = "SCOPES")]
    pub oauth_scope: Option<String>,
    /// Ask for tokens for this resource instead of the one that the server names
    #[arg(long, value_name = "URI")]
    pub oauth_resource: Option<String>,
    /// Sign in at this issuer instead of the one that the server names
    #[arg(long, value_name = "URL")]
    pub oauth_issuer: Option<String>,
    /// Have the browser sent back to this address; port 0 means any free port
    #[arg(long, value_name = "URL")]
    pub oauth_redirect: Option<String>,
}

/// The options with their variables and paths resolved. They are kept with the account, so that
/// `weir login` needs none of those that the client's configuration holds.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Settings {
    pub ca_files: Vec<PathBuf>,
    pub client_id: Option<String>,
    pub client_secret: Option<String>,
    pub client_metadata: Option<String>,
    pub scope: Option<String>,
    pub resource: Option<String>,
    pub issuer: Option<String>,
    pub redirect: Option<String>,
}

impl SignInOptions {
    pub fn settings(&self, context: &Context) -> anyhow::Result<Settings> {
        for (option, address) in [
            ("--oauth-client-metadata", &self.oauth_client_metadata),
            ("--oauth-issuer", &self.oauth_issuer),
            ("--oauth-redirect", &self.oauth_redirect),
        ] {
            let Some(address) = address else { continue };
            let url = Url::parse(address).with_context(|| format!("{option} takes a URL"))?;
            let is_secure = url.scheme() == "https" || url.scheme() == "http" && is_loopback(&url);
            ensure!(is_secure, "{option} takes an https URL, or an http one on loopback");
        }
        let secret = self.oauth_client_secret_env.as_deref();
        ensure!(
            secret.is_none() || self.oauth_client_id.is_some(),
            "--oauth-client-secret-env needs --oauth-client-id"
        );
        let secret = secret.map(|name| required_variable("--oauth-client-secret-env", name, context));
        let ca_files: Vec<PathBuf> = self.ca_file.iter().map(|file| context.cwd.join(file)).collect();
        ca_files.iter().try_for_each(|file| check_ca_file(file))?;
        Ok(Settings {
            ca_files,
            client_id: self.oauth_client_id.clone().filter(|id| !id.is_empty()),
            client_secret: secret.transpose()?,
            client_metadata: self.oauth_client_metadata.clone(),
            scope: self.oauth_scope.clone(),
            resource: self.oauth_resource.clone(),
            issuer: self.oauth_issuer.clone(),
            redirect: self.oauth_redirect.clone(),
        })
    }
}

impl Settings {
    /// These settings, with the gaps filled from `earlier`.
    pub fn or(self, earlier: Self) -> Self {
        let is_same_client = self.client_id.is_none() || self.client_id == earlier.client_id;
        Self {
            ca_files: if self.ca_files.is_empty() { earlier.ca_files } else { self.ca_files },
            client_id: self.client_id.or(earlier.client_id),
            client_secret: self.client_secret.or(earlier.client_secret.filter(|_| is_same_client)),
            client_metadata: self.client_metadata.or(earlier.client_metadata),
            scope: self.scope.or(earlier.scope),
            resource: self.resource.or(earlier.resource),
            issuer: self.issuer.or(earlier.issuer),
            redirect: self.redirect.or(earlier.redirect),
        }
    }
}
