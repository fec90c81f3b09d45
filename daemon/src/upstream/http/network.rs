//! How a shim reaches the network: its proxies and certificate authorities. Shims that agree on them
//! share one connection pool. The daemon's own variables play no part.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Weak};
use std::time::{Duration, SystemTime};

use anyhow::{Context as _, ensure};
use reqwest::{Certificate, Client, NoProxy, Proxy};
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use url::{Host, Url};

use crate::launch::Context;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(20);
/// Under the minute after which load balancers close a connection: a call that meets that close has an
/// unknown outcome.
const IDLE_TIMEOUT: Duration = Duration::from_secs(50);
/// Variables that name a file of further authorities.
const CA_FILE_VARIABLES: [&str; 4] =
    ["SSL_CERT_FILE", "NODE_EXTRA_CA_CERTS", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"];
/// Where Linux and the BSDs keep the system's authorities.
const SYSTEM_BUNDLES: [&str; 5] = [
    "/etc/ssl/certs/ca-certificates.crt",
    "/etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem",
    "/etc/pki/tls/certs/ca-bundle.crt",
    "/etc/ssl/ca-bundle.pem",
    "/etc/ssl/cert.pem",
];

#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Network {
    http_proxy: Option<String>,
    https_proxy: Option<String>,
    no_proxy: String,
    /// Files and folders, each with its time of change, so that an edited one makes a new pool.
    authorities: Vec<(PathBuf, Option<SystemTime>)>,
}

impl Network {
    pub fn of(ca_files: &[PathBuf], context: &Context) -> anyhow::Result<Self> {
        let either_case = |name: &str| context.var(&name.to_lowercase()).or_else(|| context.var(name));
        let proxy = |name: &str| {
            let found =
                [name, "ALL_PROXY"].into_iter().find_map(|name| Some((name, either_case(name)?.trim())));
            let Some((name, address)) = found else { return Ok(None) };
            ensure!(Proxy::all(address).is_ok(), "{name} must be an address such as http://proxy:8080");
            Ok(Some(address.to_owned()))
        };
        let changed = |path: &PathBuf| path.metadata().and_then(|file| file.modified()).ok();
        let paths = ca_files.iter().cloned().chain(authorities_in_variables(context));
        Ok(Self {
            http_proxy: proxy("HTTP_PROXY")?,
            https_proxy: proxy("HTTPS_PROXY")?,
            no_proxy: either_case("NO_PROXY").unwrap_or_default().to_owned(),
            authorities: paths.map(|path| (path.clone(), changed(&path))).collect(),
        })
    }

    /// The files and folders of authorities that are trusted besides the system's.
    pub fn authorities(&self) -> Vec<PathBuf> {
        self.authorities.iter().map(|(path, _)| path.clone()).collect()
    }

    fn build(&self) -> anyhow::Result<Client> {
        crate::install_tls_provider();
        let mut builder = Client::builder()
            .user_agent(concat!("weir/", env!("CARGO_PKG_VERSION")))
            .connect_timeout(CONNECT_TIMEOUT)
            .pool_idle_timeout(IDLE_TIMEOUT)
            .redirect(reqwest::redirect::Policy::none())
            .http2_adaptive_window(true)
            .no_proxy();
        // A proxy's loopback is not ours.
        let direct = || NoProxy::from_string(&format!("localhost,127.0.0.0/8,::1,{}", self.no_proxy));
        if let Some(address) = &self.http_proxy {
            builder = builder.proxy(Proxy::http(address)?.no_proxy(direct()));
        }
        if let Some(address) = &self.https_proxy {
            builder = builder.proxy(Proxy::https(address)?.no_proxy(direct()));
        }
        let extra = self.authorities.iter().flat_map(|(path, _)| certificates(path));
        let builder = if cfg!(any(windows, target_vendor = "apple")) {
            builder.tls_certs_merge(extra)
        } else {
            // The platform's loader would follow the daemon's own SSL_CERT_FILE instead.
            let system = SYSTEM_BUNDLES.iter().map(Path::new).find(|bundle| bundle.exists());
            builder.tls_certs_only(system.into_iter().flat_map(certificates).chain(extra))
        };
        builder.build().context("cannot set up TLS")
    }
}

/// The pools in use. One closes with its last user, and its idle timer with it.
#[derive(Default)]
pub struct Pools(tokio::sync::Mutex<HashMap<Network, Weak<Client>>>);

impl Pools {
    pub async fn client(&self, network: &Network) -> anyhow::Result<Arc<Client>> {
        let mut pools = self.0.lock().await;
        if let Some(client) = pools.get(network).and_then(Weak::upgrade) {
            return Ok(client);
        }
        let settings = network.clone();
        let client = Arc::new(tokio::task::spawn_blocking(move || settings.build()).await??);
        pools.retain(|_, client| client.strong_count() > 0);
        pools.insert(network.clone(), Arc::downgrade(&client));
        Ok(client)
    }
}

pub fn is_loopback(url: &Url) -> bool {
    match url.host() {
        Some(Host::Domain(name)) => name == "localhost",
        Some(Host::Ipv4(address)) => address.is_loopback(),
        Some(Host::Ipv6(address)) => address.is_loopback(),
        None => false,
    }
}

/// Checks a file that the user named with `--ca-file`.
pub fn check_ca_file(path: &Path) -> anyhow::Result<()> {
    path.metadata().with_context(|| format!("cannot read --ca-file {}", path.display()))?;
    ensure!(!certificates(path).is_empty(), "--ca-file {} holds no PEM or DER certificate", path.display());
    Ok(())
}

fn authorities_in_variables(context: &Context) -> impl Iterator<Item = PathBuf> {
    let files = CA_FILE_VARIABLES.into_iter().filter_map(|name| context.var(name)).map(PathBuf::from);
    let folders = context.var("SSL_CERT_DIR").into_iter().flat_map(std::env::split_paths);
    files.chain(folders).map(|path| context.cwd.join(path))
}

/// The usable certificates in a file, or in the files of a folder.
fn certificates(path: &Path) -> Vec<Certificate> {
    let files = match path.read_dir() {
        Ok(entries) => entries.flatten().map(|entry| entry.path()).collect(),
        Err(_) => vec![path.to_owned()],
    };
    let contents = files.iter().filter(|file| file.is_file()).filter_map(|file| std::fs::read(file).ok());
    let found = contents.flat_map(|bytes| {
        let pem = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes);
        let blocks: Vec<_> = CertificateDer::pem_slice_iter(pem).flatten().collect();
        if blocks.is_empty() { vec![bytes.into()] } else { blocks }
    });
    // One certificate that rustls refuses would fail the whole pool.
    let usable = found.filter(|der| rustls::RootCertStore::empty().add(der.clone()).is_ok());
    usable.filter_map(|der| Certificate::from_der(&der).ok()).collect()
}
