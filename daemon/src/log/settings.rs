//! How the log is set up: by `config.toml` for all connections, and by variables for one.

use std::num::NonZeroU32;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{anyhow, bail};

use super::spool::Pace;
use crate::launch::Context;

/// The `[log]` table of `config.toml`.
#[derive(Clone, Debug, serde::Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct LogSettings {
    /// Whether `logs/` is written. A file that the user names always is.
    pub enabled: bool,
    pub mask: bool,
    /// The cap on all of `logs/`, in MiB.
    pub max_mb: NonZeroU32,
}

impl Default for LogSettings {
    fn default() -> Self {
        Self { enabled: true, mask: true, max_mb: const { NonZeroU32::new(1024).unwrap() } }
    }
}

impl LogSettings {
    pub(super) fn max_bytes(&self) -> u64 {
        u64::from(self.max_mb.get()) << 20
    }
}

pub struct Variables {
    /// The variable that names a file, and the file.
    pub file: Option<(String, PathBuf)>,
    pub mask: Option<bool>,
    pub pace: Pace,
}

impl Variables {
    pub fn read(context: &Context) -> anyhow::Result<Self> {
        let find = |suffix: &str| {
            ["WEIR_LOG_", "TUMIKI_LOG_"].into_iter().find_map(|prefix| {
                let name = [prefix, suffix].concat();
                context.var_os(&name).filter(|value| !value.is_empty()).map(|value| (name, value))
            })
        };
        let number = |suffix: &str, default: u32| match find(suffix) {
            Some((name, value)) => value.to_string_lossy().trim().parse().map_err(|_| {
                anyhow!("{name} is {value:?}; set it to a whole number such as {default}, or unset it")
            }),
            None => Ok(default),
        };
        let file = find("FILE").map(|(name, path)| (name, context.cwd.join(path)));
        let pace = Pace {
            capacity: number("BUFFER_SIZE", 1000)?.max(1) as usize,
            // A named file keeps tumiki-proxy's default.
            batch: number("BATCH_SIZE", if file.is_some() { 100 } else { 500 })? as usize,
            delay: Duration::from_millis(number("BATCH_TIMEOUT_MS", 100)?.into()),
        };
        let mask = match find("MASK") {
            Some((name, value)) => match value.to_string_lossy().trim().to_ascii_lowercase().as_str() {
                "1" | "true" | "on" | "yes" => Some(true),
                "0" | "false" | "off" | "no" => Some(false),
                _ => bail!("{name} is {value:?}; set it to 1 or 0"),
            },
            None => None,
        };
        Ok(Self { file, mask, pace })
    }
}
