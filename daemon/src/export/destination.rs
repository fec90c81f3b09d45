//! Where objects are put: an S3 or GCS bucket, or any HTTP server that takes `PUT`.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use object_store::aws::{AmazonS3Builder, AmazonS3ConfigKey};
use object_store::gcp::{GoogleCloudStorageBuilder, GoogleConfigKey};
use object_store::path::Path;
use object_store::{ClientConfigKey, ObjectStore, ObjectStoreExt, RetryConfig};
use reqwest::header::{CONTENT_TYPE, HeaderMap, HeaderName, HeaderValue};
use url::Url;

use crate::mask::Masker;
use crate::upstream::http::network::is_loopback;

const UPLOAD_TIMEOUT: Duration = Duration::from_mins(10);
const CONNECT_TIMEOUT: Duration = Duration::from_secs(20);

/// The credentials for a destination.
#[derive(Clone, Default)]
pub struct Access {
    pub env: BTreeMap<String, String>,
    /// For HTTP, each as `Name: value`.
    pub headers: Vec<String>,
    /// Whether a cloud machine's metadata service may be asked. Weir contacts nothing that was not configured.
    pub instance_credentials: bool,
}

impl Access {
    /// The variables that start with `prefix` and that the store knows.
    fn options<K: std::str::FromStr>(&self, prefix: &str) -> impl Iterator<Item = (K, &String)> {
        let set = self
            .env
            .iter()
            .filter(move |(name, value)| name.to_ascii_uppercase().starts_with(prefix) && !value.is_empty());
        set.filter_map(|(name, value)| Some((name.to_ascii_lowercase().parse().ok()?, value)))
    }
}

pub enum Destination {
    Bucket { store: Box<dyn ObjectStore>, prefix: Path },
    Http(Endpoint),
}

impl Destination {
    /// The destination, and the address of its service where `url` does not say.
    pub fn open(url: &Url, access: &Access) -> Result<(Self, String)> {
        let bucket = url.host_str().context("the address names no bucket or host")?;
        let (store, service): (Box<dyn ObjectStore>, _) = match url.scheme() {
            "http" | "https" => {
                return Ok((Self::Http(Endpoint::new(url.clone(), &access.headers)?), String::new()));
            }
            "s3" => {
                let (builder, service) = s3(access)?;
                (Box::new(builder.with_bucket_name(bucket).with_retry(retry()).build()?), service)
            }
            "gs" => {
                let (builder, service) = gcs(access)?;
                (Box::new(builder.with_bucket_name(bucket).with_retry(retry()).build()?), service)
            }
            other => bail!("cannot upload to {other}://; use s3://, gs://, https:// or http://"),
        };
        Ok((Self::Bucket { store, prefix: Path::from_url_path(url.path())? }, service))
    }

    /// Putting a key again replaces the object, which is what makes a repeat harmless.
    pub async fn put(&self, key: &str, body: Vec<u8>) -> Result<()> {
        match self {
            Self::Bucket { store, prefix } => {
                let path: Path = prefix.parts().chain(Path::parse(key)?.parts()).collect();
                let put = store.put(&path, body.into()).await;
                put.map(drop).map_err(|error| anyhow!("{}", Masker::default().text(&error.to_string())))
            }
            Self::Http(endpoint) => {
                let mut url = endpoint.url.clone();
                url.set_path(&format!("{}/{key}", endpoint.url.path().trim_end_matches('/')));
                let status = endpoint.send(reqwest::Method::PUT, url, "application/gzip", body).await?;
                ensure!(status.is_success(), "{} answered {status}", endpoint.origin());
                Ok(())
            }
        }
    }
}

/// A longer outage is left to the caller, which can say so.
fn retry() -> RetryConfig {
    RetryConfig { max_retries: 2, ..RetryConfig::default() }
}

fn timeout() -> String {
    humantime::format_duration(UPLOAD_TIMEOUT).to_string()
}

fn s3(access: &Access) -> Result<(AmazonS3Builder, String)> {
    use AmazonS3ConfigKey as Key;
    let builder = AmazonS3Builder::new().with_config(Key::Client(ClientConfigKey::Timeout), timeout());
    let builder =
        access.options("AWS_").fold(builder, |builder, (key, value)| builder.with_config(key, value));
    let has = |keys: &[Key]| keys.iter().all(|key| builder.get_config_value(key).is_some());
    ensure!(
        access.instance_credentials
            || has(&[Key::AccessKeyId])
            || has(&[Key::WebIdentityTokenFile, Key::RoleArn])
            || has(&[Key::ContainerCredentialsRelativeUri])
            || has(&[Key::ContainerCredentialsFullUri, Key::ContainerAuthorizationTokenFile]),
        "no S3 credentials; set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or on a cloud machine allow its own \
         with --instance-credentials"
    );
    let service = [Key::S3Endpoint, Key::Endpoint].iter().find_map(|key| builder.get_config_value(key));
    let service = service.unwrap_or_default();
    Ok((builder.with_allow_http(service.starts_with("http://")), service))
}

fn gcs(access: &Access) -> Result<(GoogleCloudStorageBuilder, String)> {
    use GoogleConfigKey as Key;
    let builder =
        GoogleCloudStorageBuilder::new().with_config(Key::Client(ClientConfigKey::Timeout), timeout());
    let builder =
        access.options("GOOGLE_").fold(builder, |builder, (key, value)| builder.with_config(key, value));
    let keys = [Key::ServiceAccount, Key::ServiceAccountKey, Key::ApplicationCredentials, Key::BearerToken];
    let (variable, folder) = if cfg!(windows) { ("APPDATA", "gcloud") } else { ("HOME", ".config/gcloud") };
    let signed_in =
        |root| PathBuf::from(root).join(folder).join("application_default_credentials.json").exists();
    ensure!(
        access.instance_credentials
            || keys.iter().any(|key| builder.get_config_value(key).is_some())
            || std::env::var_os(variable).is_some_and(signed_in),
        "no GCS credentials; set GOOGLE_APPLICATION_CREDENTIALS, run `gcloud auth application-default login`, or \
         on a cloud machine allow its own with --instance-credentials"
    );
    let service = builder.get_config_value(&Key::BaseUrl).unwrap_or_default();
    Ok((builder, service))
}

/// The parser's error says what is wrong without quoting the address, which may hold a secret.
pub fn parse_url(text: &str) -> Result<Url> {
    text.trim()
        .parse()
        .context("the destination is not an address such as s3://bucket/prefix or https://host/path")
}

/// An HTTP server, with the headers that the user gave for it.
pub struct Endpoint {
    pub url: Url,
    client: reqwest::Client,
}

impl Endpoint {
    pub fn new(url: Url, headers: &[String]) -> Result<Self> {
        ensure!(matches!(url.scheme(), "http" | "https"), "the address must start with https:// or http://");
        let parse = |header: &String| {
            let (name, value) = header.split_once(':')?;
            let mut value: HeaderValue = value.trim().parse().ok()?;
            value.set_sensitive(true);
            Some((name.trim().parse::<HeaderName>().ok()?, value))
        };
        let headers: Option<HeaderMap> = headers.iter().map(parse).collect();
        let builder = reqwest::Client::builder()
            .user_agent(concat!("weir/", env!("CARGO_PKG_VERSION")))
            .default_headers(headers.context("write each header as \"Name: value\"")?)
            // A redirect would take the log and the headers to a place that the user did not name.
            .redirect(reqwest::redirect::Policy::none())
            .pool_max_idle_per_host(0)
            .connect_timeout(CONNECT_TIMEOUT)
            .timeout(UPLOAD_TIMEOUT);
        let builder = if is_loopback(&url) { builder.no_proxy() } else { builder };
        Ok(Self { client: builder.build().context("cannot set up TLS")?, url })
    }

    /// The part of the address that is fit to be shown.
    pub fn origin(&self) -> String {
        self.url.origin().ascii_serialization()
    }

    pub async fn send(
        &self,
        method: reqwest::Method,
        url: Url,
        kind: &str,
        body: Vec<u8>,
    ) -> Result<reqwest::StatusCode> {
        let sent = self.client.request(method, url).header(CONTENT_TYPE, kind).body(body).send().await;
        Ok(sent
            .map_err(reqwest::Error::without_url)
            .with_context(|| format!("cannot reach {}", self.origin()))?
            .status())
    }
}
