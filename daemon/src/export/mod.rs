use std::sync::Arc;

use crate::services::Services;

/// The `[export]` table of `config.toml`.
#[derive(Clone, Debug, Default, serde::Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ExportSettings {}

pub fn start(_services: &Arc<Services>) {}
