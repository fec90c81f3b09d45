//! Takes the log elsewhere: as rows, as compressed segments in a bucket, or as OpenTelemetry spans.
//!
//! Everything is read back from `logs/`, so the call path does no work for it, and an outage or a crash
//! only delays it.

mod destination;
pub mod otlp;
mod progress;
pub mod rows;
mod span;
pub mod upload;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use serde::Deserialize;

pub use self::destination::Access;
use self::otlp::Tracer;
use self::upload::Uploader;
use crate::log::TrafficLog;
use crate::services::Services;

/// Spans are sent this long after a call, with those of the calls in between.
pub const SPAN_DELAY: Duration = Duration::from_secs(1);
const MAX_RETRY_DELAY: Duration = Duration::from_mins(5);

/// The `[export]` table of `config.toml`.
#[derive(Clone, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ExportSettings {
    /// Where segments go: `s3://BUCKET/PREFIX`, `gs://BUCKET/PREFIX` or an HTTP address.
    pub to: Option<String>,
    /// How long after an entry is written its segment is closed and uploaded.
    #[serde(deserialize_with = "crate::settings::duration")]
    pub every: Duration,
    /// This machine's name in the layout.
    pub host: Option<String>,
    /// `AWS_*` and `GOOGLE_*` variables. The daemon's own environment is never used.
    pub env: BTreeMap<String, String>,
    pub headers: Vec<String>,
    pub instance_credentials: bool,
    /// An OTLP/HTTP endpoint.
    pub otlp: Option<String>,
    pub otlp_headers: Vec<String>,
}

impl Default for ExportSettings {
    fn default() -> Self {
        Self {
            to: None,
            every: Duration::from_mins(15),
            host: None,
            env: BTreeMap::new(),
            headers: Vec::new(),
            instance_credentials: false,
            otlp: None,
            otlp_headers: Vec::new(),
        }
    }
}

/// Nearly every field may hold a secret.
impl std::fmt::Debug for ExportSettings {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        out.debug_struct("ExportSettings").finish_non_exhaustive()
    }
}

impl ExportSettings {
    pub fn access(&self) -> Access {
        Access {
            env: self.env.clone(),
            headers: self.headers.clone(),
            instance_credentials: self.instance_credentials,
        }
    }
}

/// Starts whatever export `config.toml` asks for.
pub fn start(services: &Arc<Services>) {
    let (home, settings) = (&services.home, &services.settings.export);
    let uploader =
        settings.to.as_ref().map(|to| Uploader::new(home, to, &settings.access(), settings.host.clone()));
    match uploader {
        Some(Ok(uploader)) => {
            let (services, uploader, every) = (services.clone(), Arc::new(uploader), settings.every);
            tokio::spawn(
                async move { after_each_write(&services.log, every, || uploader.run(|_| ())).await },
            );
        }
        Some(Err(error)) => tracing::error!("[export] to: {error:#}"),
        None => {}
    }
    let tracer = settings.otlp.as_ref().map(|endpoint| {
        let tracer = Tracer::new(home, endpoint, &settings.otlp_headers)?;
        tracer.skip_history().map(|()| tracer)
    });
    match tracer {
        Some(Ok(tracer)) => {
            let services = services.clone();
            tokio::spawn(async move { after_each_write(&services.log, SPAN_DELAY, || tracer.run()).await });
        }
        Some(Err(error)) => tracing::error!("[export] otlp: {error:#}"),
        None => {}
    }
}

/// Runs `pass` now, for what an earlier daemon left, and then `delay` after each write. No timer runs
/// while nothing is left to send.
async fn after_each_write<T, F: Future<Output = anyhow::Result<T>>>(
    log: &TrafficLog,
    delay: Duration,
    pass: impl Fn() -> F,
) {
    let mut seen = 0;
    loop {
        until_it_works(&pass).await;
        seen = log.written_since(seen).await;
        tokio::time::sleep(delay).await;
    }
}

/// Repeats `pass` through an outage, with growing pauses.
pub async fn until_it_works<T, F: Future<Output = anyhow::Result<T>>>(pass: impl Fn() -> F) -> T {
    let mut pause = Duration::from_secs(1);
    loop {
        match pass().await {
            Ok(outcome) => return outcome,
            Err(error) => {
                tracing::warn!("export: {error:#}; trying again in {}", humantime::format_duration(pause))
            }
        }
        tokio::time::sleep(pause).await;
        pause = (pause * 2).min(MAX_RETRY_DELAY);
    }
}

/// Reading and compressing would hold up the daemon's one thread.
async fn off_thread<T: Send + 'static>(
    work: impl FnOnce() -> anyhow::Result<T> + Send + 'static,
) -> anyhow::Result<T> {
    tokio::task::spawn_blocking(work).await?
}

fn host_name() -> String {
    sysinfo::System::host_name().unwrap_or_else(|_| "unknown".to_owned())
}
