//! `config.toml`: the optional settings of the daemon itself.

use std::io::ErrorKind;
use std::time::Duration;

use anyhow::{Context, Result};
use serde::{Deserialize, Deserializer};
use weir_proto::Home;

use crate::export::ExportSettings;
use crate::files;
use crate::ledger::ReportSettings;
use crate::log::LogSettings;
use crate::mask::MASK;

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    pub daemon: DaemonSettings,
    pub cache: CacheSettings,
    pub results: ResultSettings,
    pub webhook: Option<WebhookSettings>,
    pub log: LogSettings,
    pub report: ReportSettings,
    pub export: ExportSettings,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct DaemonSettings {
    /// How long a daemon that a shim started lives without clients.
    #[serde(deserialize_with = "duration")]
    pub idle_exit: Duration,
    /// How long a shared server lives without calls.
    #[serde(deserialize_with = "duration")]
    pub shared_idle: Duration,
    /// How long a managed server may take to answer its opening.
    #[serde(deserialize_with = "duration")]
    pub start_deadline: Duration,
    /// How long `weir restart` waits for calls that are running.
    #[serde(deserialize_with = "duration")]
    pub drain: Duration,
}

impl Default for DaemonSettings {
    fn default() -> Self {
        Self {
            idle_exit: Duration::from_mins(30),
            shared_idle: Duration::from_mins(10),
            start_deadline: Duration::from_mins(5),
            drain: Duration::from_secs(30),
        }
    }
}

#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct CacheSettings {
    #[serde(deserialize_with = "duration")]
    pub lifetime: Duration,
}

impl Default for CacheSettings {
    fn default() -> Self {
        Self { lifetime: Duration::from_hours(24) }
    }
}

/// How long, and up to what total size, the originals of shortened results are kept.
#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ResultSettings {
    #[serde(deserialize_with = "duration")]
    pub lifetime: Duration,
    pub max_bytes: u64,
}

impl Default for ResultSettings {
    fn default() -> Self {
        Self { lifetime: Duration::from_hours(7 * 24), max_bytes: 1 << 30 }
    }
}

/// Where changes of servers' tools are posted.
#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct WebhookSettings {
    pub url: url::Url,
    /// The key of each delivery's signature.
    pub secret: String,
}

impl std::fmt::Debug for WebhookSettings {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        out.debug_struct("WebhookSettings").finish_non_exhaustive()
    }
}

impl Settings {
    /// In place of settings that cannot be read, which may be those that turn the log off.
    pub fn fallback() -> Self {
        Self { log: LogSettings { enabled: false, ..LogSettings::default() }, ..Self::default() }
    }

    pub fn load(home: &Home) -> Result<Self> {
        let path = home.settings();
        let text = match files::read_text(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Self::default()),
            outcome => outcome.with_context(|| format!("cannot read {}", path.display()))?,
        };
        // The parser's own rendering quotes the line, which may hold a secret.
        toml_edit::de::from_str(&text).map_err(|error| {
            let span = error.span().unwrap_or_default();
            let line = files::line_at(&text, span.start);
            // So does its message, of a value that is of the wrong kind.
            let is_value =
                text.get(..span.start).is_some_and(|before| before.trim_end().ends_with(['=', '[', ',']));
            let value = text.get(span).filter(|_| is_value && !error.message().starts_with("unknown"));
            let value = value.map(|value| value.trim_matches(['"', '\''])).filter(|value| value.len() > 5);
            let message = value.map_or(error.message().into(), |value| error.message().replace(value, MASK));
            anyhow::anyhow!("{}:{line}: {}. Correct or remove that line.", path.display(), message.trim())
        })
    }
}

/// Reads a span such as `"30m"` or `"1h 30s"`.
pub fn duration<'de, D: Deserializer<'de>>(parser: D) -> Result<Duration, D::Error> {
    /// Keeps sums with the clock from overflowing.
    const LONGEST: Duration = Duration::from_hours(100 * 365 * 24);
    let span = String::deserialize(parser).ok().and_then(|text| humantime::parse_duration(&text).ok());
    let span = span.ok_or_else(|| serde::de::Error::custom("expected a span of time, such as \"30m\""))?;
    Ok(span.min(LONGEST))
}
