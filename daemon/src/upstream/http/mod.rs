//! Remote servers.

use std::sync::Arc;

use url::Url;
use weir_proto::Home;
use weir_proto::frame::Exit;

use super::{Event, Port};
use crate::launch::{Context, Launch};

/// How to reach and authenticate to a remote server: flags of the shim, and keys of a `--config` server.
#[derive(Clone, Debug, Default, PartialEq, clap::Args, serde::Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct RemoteOptions {
    /// Speak the older HTTP+SSE transport without trying Streamable HTTP first
    #[arg(long)]
    pub sse: bool,
    /// Send this header, written as "Name: value"
    #[arg(long, value_name = "HEADER")]
    pub header: Vec<String>,
    /// Send the value of this variable as a bearer token
    #[arg(long, value_name = "VAR")]
    pub bearer_env: Option<String>,
}

#[derive(Clone, Debug)]
pub struct Remote {
    pub url: Url,
    pub options: RemoteOptions,
}

impl Remote {
    /// Checks the address and the options, so that a mistake is reported before anything is sent.
    pub fn new(url: &str, options: RemoteOptions, _context: &Context) -> anyhow::Result<Self> {
        Ok(Self { url: url.parse()?, options })
    }

    /// Everything that decides who the server takes the client for, each part under a label that may be
    /// shown. The values are only ever hashed.
    pub fn identity(&self, _context: &Context) -> Vec<(&'static str, String)> {
        vec![("URL", self.url.to_string()), ("credentials", format!("{:?}", self.options))]
    }

    /// The credentials that will be sent, for masking.
    pub fn secrets(&self, _context: &Context) -> Vec<String> {
        Vec::new()
    }
}

/// The connection pools and sign-ins that all clients of this process share.
pub struct Remotes {}

impl Remotes {
    pub fn new(_home: &Home) -> Self {
        Self {}
    }

    /// Serves `port` from the remote server of `launch`, in a task of its own.
    pub fn connect(&self, _launch: Arc<Launch>, _remote: &Remote, port: Port) {
        port.events.send(Event::Error("remote servers are not built yet".to_owned()));
        port.events.send(Event::Closed(Exit::Code(1)));
    }

    /// Whether the server last asked for a sign-in that Weir does not have.
    pub fn needs_sign_in(&self, _remote: &Remote) -> bool {
        false
    }
}
