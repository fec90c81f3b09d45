//! Who may use the endpoint: bearer tokens, and the Host and Origin checks that keep web pages out.

use std::path::Path;

use anyhow::{Context as _, ensure};
use axum::http::header::{AUTHORIZATION, HOST, ORIGIN};
use axum::http::uri::Authority;
use axum::http::{HeaderMap, HeaderValue};
use url::Url;

use crate::upstream::http::network::is_loopback;
use crate::{files, random};

const MIN_TOKEN_CHARS: usize = 16;

/// Which token a request came with. Callers with different tokens share nothing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Caller(usize);

/// The hashes of the valid tokens. They compare in constant time.
pub struct Tokens(Vec<blake3::Hash>);

impl Tokens {
    /// One token on each line; `#` starts a comment. `source` names the text in errors.
    pub fn parse(text: &str, source: &str) -> anyhow::Result<Self> {
        let mut tokens = Vec::new();
        for (number, line) in (1..).zip(text.lines().flat_map(|line| line.split('\r'))) {
            let mut words = line.split_whitespace().take_while(|word| !word.starts_with('#'));
            let Some(token) = words.next() else { continue };
            let is_token = token.len() >= MIN_TOKEN_CHARS
                && token.bytes().all(|byte| byte.is_ascii_graphic() && !b"\"'".contains(&byte));
            ensure!(
                is_token && words.next().is_none(),
                "line {number} of {source} must be one token of at least {MIN_TOKEN_CHARS} ASCII characters, \
                 without quotes; `openssl rand -hex 32` makes one"
            );
            tokens.push(blake3::hash(token.as_bytes()));
        }
        ensure!(!tokens.is_empty(), "{source} holds no token");
        Ok(Self(tokens))
    }

    pub fn read(path: &Path) -> anyhow::Result<Self> {
        let text = files::read_text(path)
            .with_context(|| format!("cannot read the tokens in {}", path.display()))?;
        Self::parse(&text, &path.display().to_string())
    }

    /// Reads the file, after filling it with a new token if there is none.
    pub fn read_or_create(path: &Path) -> anyhow::Result<Self> {
        if !path.exists() {
            files::write_private(path, format!("{}\n", random::hex(32)).as_bytes())
                .with_context(|| format!("cannot save a token in {}", path.display()))?;
        }
        Self::read(path)
    }
}

pub struct Access {
    /// `None` lets everyone on this machine in, as one caller.
    pub tokens: Option<Tokens>,
    /// The names besides loopback's that the endpoint answers to, or `None` for any.
    pub hosts: Option<Vec<String>>,
    pub origins: Vec<url::Origin>,
}

impl Access {
    pub fn caller(&self, headers: &HeaderMap) -> Option<Caller> {
        let Some(Tokens(tokens)) = &self.tokens else { return Some(Caller(0)) };
        let (scheme, token) = headers.get(AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
        let hash = blake3::hash(token.trim().as_bytes());
        tokens.iter().position(|known| *known == hash && scheme.eq_ignore_ascii_case("bearer")).map(Caller)
    }

    /// Refuses a request that a foreign page made, or that reached this address under a foreign name.
    pub fn check_site(&self, headers: &HeaderMap) -> Result<(), &'static str> {
        let host = headers.get(HOST).and_then(|host| Authority::try_from(host.as_bytes()).ok());
        let own = host.and_then(|host| Url::parse(&format!("http://{host}")).ok());
        let is_local = own.as_ref().is_some_and(is_loopback);
        let name = own.as_ref().and_then(Url::host_str).unwrap_or_default();
        if !is_local
            && self
                .hosts
                .as_ref()
                .is_some_and(|hosts| !hosts.iter().any(|host| host.eq_ignore_ascii_case(name)))
        {
            return Err("this Host is not allowed; add it with --allow-host");
        }
        let Some(origin) = headers.get(ORIGIN) else { return Ok(()) };
        let is_own = is_local && parse_origin(origin) == own.as_ref().map(Url::origin);
        if is_own || self.allows(origin) {
            Ok(())
        } else {
            Err("this Origin is not allowed; add it with --allow-origin")
        }
    }

    /// Whether the user named this origin.
    pub fn allows(&self, origin: &HeaderValue) -> bool {
        parse_origin(origin).is_some_and(|origin| self.origins.contains(&origin))
    }
}

fn parse_origin(header: &HeaderValue) -> Option<url::Origin> {
    Some(Url::parse(header.to_str().ok()?).ok()?.origin())
}
