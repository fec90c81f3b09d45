//! Where and to whom the endpoint is open. A combination that would expose it is refused.

use std::net::{Ipv4Addr, SocketAddr};
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context as _, Result, ensure};
use clap::value_parser;
use tokio_rustls::TlsAcceptor;
use url::Url;
use weir_proto::{Home, MAX_MESSAGE_BYTES};

use super::access::{Access, Tokens};
use super::listener;

/// Holds tokens where a file is awkward, as in a container.
pub const TOKEN_VARIABLE: &str = "WEIR_SERVE_TOKEN";

#[derive(clap::Args)]
pub struct ServeOptions {
    /// The IP address and port, or only a port on loopback
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:8808")]
    listen: String,
    /// Accept these bearer tokens, one a line [default: $WEIR_SERVE_TOKEN, or a generated one]
    #[arg(long, value_name = "FILE")]
    token_file: Option<PathBuf>,
    /// Let every program and user of this machine in without a token. Only on loopback
    #[arg(long, conflicts_with_all = ["token_file", "behind_proxy"])]
    no_auth: bool,
    /// Serve TLS with this PEM certificate chain
    #[arg(long, value_name = "FILE", requires = "tls_key")]
    tls_cert: Option<PathBuf>,
    /// The certificate's PEM private key
    #[arg(long, value_name = "FILE", requires = "tls_cert")]
    tls_key: Option<PathBuf>,
    /// A proxy in front provides TLS
    #[arg(long)]
    pub(super) behind_proxy: bool,
    /// Let pages of this origin call the endpoint, such as https://app.example.com
    #[arg(long, value_name = "ORIGIN")]
    allow_origin: Vec<String>,
    /// Answer only to this host name and to loopback's [default: on loopback no other, elsewhere any]
    #[arg(long, value_name = "NAME")]
    allow_host: Vec<String>,
    /// The most sessions and stateless clients, each of which has its own servers
    #[arg(long, value_name = "N", default_value_t = 100, value_parser = value_parser!(u32).range(1..))]
    pub(super) max_clients: u32,
    /// The most open connections
    #[arg(long, value_name = "N", default_value_t = 512, value_parser = value_parser!(u32).range(1..=1 << 20))]
    pub(super) max_connections: u32,
    /// The largest request
    #[arg(long, value_name = "BYTES", default_value_t = 16 << 20)]
    #[arg(value_parser = value_parser!(u32).range(1..=MAX_MESSAGE_BYTES as i64))]
    pub(super) max_request_bytes: u32,
    /// End a client that has had no request or stream open for this long
    #[arg(long, value_name = "TIME", default_value = "30m", value_parser = humantime::parse_duration)]
    pub(super) idle_timeout: Duration,
}

impl ServeOptions {
    pub(super) fn address(&self) -> Result<SocketAddr> {
        let listen = self.listen.trim().to_ascii_lowercase();
        let address = match listen.strip_prefix("localhost:").unwrap_or(&listen).parse() {
            Ok(port) => SocketAddr::from((Ipv4Addr::LOCALHOST, port)),
            Err(_) => {
                listen.parse().ok().context("--listen takes a port, or an address such as 127.0.0.1:8808")?
            }
        };
        if !address.ip().is_loopback() {
            ensure!(!self.no_auth, "--no-auth is only for loopback, and {address} is open to other machines");
            ensure!(
                self.tls_cert.is_some() || self.behind_proxy,
                "{address} is open to other machines, so it needs TLS: give --tls-cert and --tls-key, or \
                 --behind-proxy if a proxy provides it"
            );
        }
        Ok(address)
    }

    pub(super) fn tls(&self) -> Result<Option<TlsAcceptor>> {
        let files = self.tls_cert.as_ref().zip(self.tls_key.as_ref());
        files.map(|(certificate, key)| listener::tls_acceptor(certificate, key)).transpose()
    }

    /// Who is let in, and where their tokens come from.
    pub(super) fn access(&self, variable: Option<&str>, home: &Home) -> Result<(Access, Option<String>)> {
        let origin = |text: &String| {
            let origin = Url::parse(text).map(|url| url.origin()).ok().filter(url::Origin::is_tuple);
            origin.with_context(|| {
                format!("--allow-origin takes an origin such as https://app.example.com, not {text:?}")
            })
        };
        let host = |text: &String| {
            let url = Url::parse(&format!("http://{text}")).ok().filter(|url| url.path() == "/");
            let name = url.and_then(|url| url.host_str().map(str::to_owned));
            name.with_context(|| format!("--allow-host takes a name such as mcp.example.com, not {text:?}"))
        };
        let origins = self.allow_origin.iter().map(origin).collect::<Result<_>>()?;
        let hosts: Vec<String> = self.allow_host.iter().map(host).collect::<Result<_>>()?;
        let is_local = self.address()?.ip().is_loopback() && !self.behind_proxy;
        let hosts = (is_local || !hosts.is_empty()).then_some(hosts);
        let (tokens, source) = match (&self.token_file, variable) {
            _ if self.no_auth => None,
            (Some(file), _) => Some((Tokens::read(file)?, file.display().to_string())),
            (None, Some(text)) => Some((Tokens::parse(text, TOKEN_VARIABLE)?, TOKEN_VARIABLE.to_owned())),
            (None, None) => {
                let file = home.auth().join("serve-token");
                Some((Tokens::read_or_create(&file)?, file.display().to_string()))
            }
        }
        .unzip();
        Ok((Access { tokens, hosts, origins }, source))
    }
}
