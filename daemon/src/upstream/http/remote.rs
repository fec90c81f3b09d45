//! A remote server as the user described it.

use anyhow::{Context as _, ensure};
use base64::Engine;
use base64::prelude::BASE64_STANDARD_NO_PAD;
use url::Url;

use super::keys::Keys;
use super::network::Network;
use crate::auth::SignInOptions;
use crate::launch::Context;

/// How to reach and authenticate to a remote server: flags of the shim, and keys of a `--config` server.
#[derive(Clone, Debug, Default, PartialEq, clap::Args, serde::Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct RemoteOptions {
    /// Speak the older HTTP+SSE transport without trying Streamable HTTP first
    #[arg(long)]
    pub sse: bool,
    /// Send this header, written as "Name: value"; ${VAR} in the value is read from the environment
    #[arg(long, value_name = "HEADER")]
    pub header: Vec<String>,
    /// Send the value of this variable as a bearer token
    #[arg(long, value_name = "VAR")]
    pub bearer_env: Option<String>,
    /// Whether `MCP_API_KEY` and its kin are left alone even if no `Authorization` header is given.
    #[arg(skip)]
    pub only_given_keys: bool,
    #[command(flatten)]
    #[serde(flatten)]
    pub sign_in: SignInOptions,
}

#[derive(Clone, Debug)]
pub struct Remote {
    pub url: Url,
    pub options: RemoteOptions,
}

impl Remote {
    /// Checks the address and the options, so that a mistake is reported before anything is sent.
    pub fn new(url: &str, options: RemoteOptions, context: &Context) -> anyhow::Result<Self> {
        // The address may hold a key, so no error repeats it.
        const EXPECTED: &str = "the server's address must be a URL such as https://example.com/mcp";
        let mut url = Url::parse(url).context(EXPECTED)?;
        ensure!(matches!(url.scheme(), "http" | "https"), EXPECTED);
        url.set_fragment(None);
        let remote = Self { url, options };
        Keys::of(&remote, context)?;
        Network::of(&remote.options.sign_in.settings(context)?.ca_files, context)?;
        Ok(remote)
    }

    /// Everything that decides who the server takes the client for, each part under a label that may be
    /// shown. The values are only ever hashed.
    pub fn identity(&self, context: &Context) -> Vec<(&'static str, String)> {
        let keys = Keys::of(self, context).unwrap_or_default();
        let headers =
            keys.headers.iter().map(|(name, value)| format!("{name}: {}\n", value.as_bytes().escape_ascii()));
        vec![
            ("URL", self.url.to_string()),
            ("credentials", headers.collect()),
            ("account", self.options.sign_in.account.clone().unwrap_or_default()),
        ]
    }

    /// The credentials that will be sent, for masking.
    pub fn secrets(&self, context: &Context) -> Vec<String> {
        let mut secrets = Keys::of(self, context).unwrap_or_default().secrets;
        let client_secret = self.options.sign_in.oauth_client_secret_env.as_ref();
        secrets.extend(client_secret.and_then(|name| context.var(name)).map(str::to_owned));
        let proxies =
            context.env.iter().filter(|(name, _)| name.to_string_lossy().to_uppercase().ends_with("_PROXY"));
        let proxies = proxies.filter_map(|(_, address)| {
            let address = address.to_str()?.trim();
            Url::parse(&if address.contains("://") {
                address.to_owned()
            } else {
                format!("http://{address}")
            })
            .ok()
        });
        secrets.extend(proxies.chain([self.url.clone()]).filter_map(|url| userinfo_secrets(&url)).flatten());
        secrets
    }
}

/// An address's password, or a user name that stands alone as a key does, and the two as HTTP sends them.
fn userinfo_secrets(url: &Url) -> Option<[String; 2]> {
    let secret = url.password().or(Some(url.username())).filter(|secret| !secret.is_empty())?;
    let both = format!("{}:{}", url.username(), url.password().unwrap_or_default());
    let sent = BASE64_STANDARD_NO_PAD.encode(Vec::from_iter(percent_encoding::percent_decode_str(&both)));
    Some([secret.to_owned(), sent])
}
