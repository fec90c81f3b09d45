//! What a client says of itself, which may decide what a server offers it.

use weir_proto::mcp::{self, Era, meta};
use weir_proto::{Message, json};

use super::canonical;
use crate::identity::{Digest, digest};

/// A client's era, protocol version and capabilities. Clients with one profile get the same answers.
pub type Profile = Digest;

/// A client's description of itself. Each field is JSON text.
#[derive(Clone, Debug)]
pub struct Introduction {
    pub era: Era,
    pub version: String,
    pub capabilities: String,
    pub info: String,
}

impl Introduction {
    /// From `initialize`, or from any request of the stateless era.
    pub fn of(request: &Message) -> Option<Self> {
        let (era, [version, capabilities, info]) = if request.method() == mcp::INITIALIZE {
            (Era::Legacy, json::fields(request.body(), ["protocolVersion", "capabilities", "clientInfo"]))
        } else {
            let fields = json::fields(
                request.get(&["_meta"])?,
                [meta::VERSION, meta::CAPABILITIES, meta::CLIENT_INFO],
            );
            (fields[0].map(|_| Era::Modern)?, fields)
        };
        let own = Self::weir();
        Some(Self {
            era,
            version: version.map_or(own.version, str::to_owned),
            capabilities: capabilities.map_or(own.capabilities, str::to_owned),
            info: info.map_or(own.info, str::to_owned),
        })
    }

    /// Weir's own, for when it is the client.
    pub fn weir() -> Self {
        Self {
            era: Era::Legacy,
            version: json::encode(mcp::LEGACY_VERSIONS[0]),
            capabilities: "{}".to_owned(),
            info: format!(r#"{{"name":"weir","version":"{}"}}"#, weir_proto::VERSION),
        }
    }

    /// The same client, as it would introduce itself in `era`.
    #[must_use]
    pub fn in_era(&self, era: Era) -> Self {
        let version = match era {
            _ if era == self.era => self.version.clone(),
            Era::Legacy => json::encode(mcp::LEGACY_VERSIONS[0]),
            Era::Modern => json::encode(mcp::MODERN_VERSION),
        };
        Self { era, version, ..self.clone() }
    }

    pub fn profile(&self) -> Profile {
        digest([self.era.opening(), &self.version, &canonical(&self.capabilities).to_string()])
    }

    pub fn name(&self) -> String {
        json::get_str(&self.info, &["name"]).unwrap_or_default().into_owned()
    }

    pub fn is_codex(&self) -> bool {
        self.name().starts_with("codex")
    }

    pub fn has_capability(&self, name: &str) -> bool {
        json::get(&self.capabilities, &[name]).is_some_and(|capability| capability != "null")
    }

    /// The `params` of this client's opening request.
    pub fn opening_params(&self) -> String {
        let Self { version, capabilities, info, .. } = self;
        match self.era {
            Era::Legacy => format!(
                r#"{{"protocolVersion":{version},"capabilities":{capabilities},"clientInfo":{info}}}"#
            ),
            Era::Modern => self.sign("{}"),
        }
    }

    /// `params`, with what the era asks every request to carry.
    pub fn sign(&self, params: &str) -> String {
        if self.era == Era::Legacy {
            return params.to_owned();
        }
        let params = json::Object::parse(params).unwrap_or_default();
        let signed = params.get("_meta").and_then(json::Object::parse).unwrap_or_default();
        let signed = signed.with(meta::VERSION, &self.version).with(meta::CLIENT_INFO, &self.info);
        let signed = signed.with(meta::CAPABILITIES, &self.capabilities).to_string();
        params.with("_meta", signed).to_string()
    }
}
