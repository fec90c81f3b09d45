//! Why an HTTP exchange brought no reply, and what that says about the request's fate.

use std::error::Error;
use std::sync::Arc;

use reqwest::StatusCode;
use weir_proto::mcp::code;
use weir_proto::{Kind, Message};

use super::body::Broken;
use super::mirror::{HEADER_MISMATCH, MISSING_CAPABILITY};
use crate::auth::Challenge;

/// How much of a server's own words an error repeats.
const EXCERPT_CHARS: usize = 300;

#[derive(Clone, Debug)]
pub enum Failure {
    /// The request did not reach the server.
    Unsent(String),
    /// The server may have acted on the request, so it is never sent again.
    Unknown(String),
    Refused(Arc<Refusal>),
    /// The server speaks only HTTP+SSE, and the request was not made that way.
    OnlySse,
}

impl From<Broken> for Failure {
    fn from(broken: Broken) -> Self {
        Self::Unknown(broken.to_string())
    }
}

impl From<reqwest::Error> for Failure {
    fn from(error: reqwest::Error) -> Self {
        if error.is_connect() || error.is_builder() {
            Self::Unsent(unreachable(&error))
        } else {
            Broken::Cut(cause(&error)).into()
        }
    }
}

impl Failure {
    pub fn refusal(&self) -> Option<&Refusal> {
        match self {
            Self::Refused(refusal) => Some(refusal),
            _ => None,
        }
    }

    /// Whether the same request might succeed a little later.
    pub fn is_passing(&self) -> bool {
        self.refusal().is_none_or(|refusal| {
            refusal.status.is_server_error() || refusal.status == StatusCode::TOO_MANY_REQUESTS
        })
    }

    /// Whether the server did not understand the kind of request, as one of an older revision would not.
    pub fn suggests_older_server(&self) -> bool {
        matches!(self, Self::OnlySse)
            || self.refusal().is_some_and(|refusal| {
                matches!(refusal.status.as_u16(), 400 | 404 | 405 | 406 | 415 | 422)
                    && !matches!(
                        refusal.code(),
                        Some(HEADER_MISMATCH | MISSING_CAPABILITY | code::UNSUPPORTED_VERSION)
                    )
            })
    }
}

/// A response whose status is not 2xx.
#[derive(Debug)]
pub struct Refusal {
    pub status: StatusCode,
    /// The body, if it is a JSON-RPC error.
    pub error: Option<Message>,
    /// What the body says, in a line without credentials.
    pub excerpt: String,
    pub challenge: Option<Challenge>,
    pub retry_after: Option<String>,
    /// The other origin that the request was led to, which got no credentials.
    pub elsewhere: Option<String>,
}

impl Refusal {
    pub fn code(&self) -> Option<i32> {
        self.error.as_ref()?.get(&["code"])?.parse().ok()
    }

    /// Whether a request that named a session seems refused because the server does not know it. The
    /// specification says 404; servers also say 400 and 401.
    pub fn is_about_session(&self) -> bool {
        let words = self.excerpt.to_lowercase();
        let says_so = words.contains("session") || words.contains("not initialized");
        match self.status.as_u16() {
            404 => self.code() != Some(code::METHOD_NOT_FOUND),
            400 | 410 => says_so,
            401 => says_so || self.challenge.is_none(),
            _ => false,
        }
    }
}

/// The body as a JSON-RPC error, if it is one.
pub fn as_error(body: Message) -> Option<Message> {
    (body.kind() == Kind::Error && body.get(&["code"]).is_some()).then_some(body)
}

/// The innermost cause. The outer ones say little, and reqwest's holds the URL with any key in it.
pub fn cause(error: &(dyn Error + 'static)) -> String {
    let chain = std::iter::successors(Some(error), |&error| error.source());
    match chain.last().filter(|error| !error.is::<reqwest::Error>()) {
        Some(innermost) => innermost.to_string(),
        None => "the request failed".to_owned(),
    }
}

/// Why a request could not be made, and what to do about it.
pub fn unreachable(error: &reqwest::Error) -> String {
    let cause = cause(error);
    let through = if error.proxy_url().is_some() { " through the proxy" } else { "" };
    if error.is_dns() {
        format!("the DNS lookup failed{through} ({cause})")
    } else if cause.contains("UnknownIssuer") {
        format!("TLS failed ({cause}); to trust a private authority, use --ca-file or SSL_CERT_FILE")
    } else if cause.contains("certificate") || cause.contains("corrupt message") || cause.contains("alert") {
        format!("TLS failed ({cause})")
    } else {
        format!("cannot connect{through} ({cause})")
    }
}

/// A server's words as one short line that is safe in a terminal.
pub fn excerpt(text: &str) -> String {
    let text = text.trim_start();
    if text.starts_with('<') {
        let title = text.split_once("<title>").and_then(|(_, rest)| rest.split('<').next());
        return title
            .map_or("an HTML page".to_owned(), |title| format!("an HTML page titled {:?}", line(title)));
    }
    line(text)
}

fn line(text: &str) -> String {
    let words = text.split(|character: char| character.is_whitespace() || character.is_control());
    let characters = words.filter(|word| !word.is_empty()).flat_map(|word| " ".chars().chain(word.chars()));
    characters.skip(1).take(EXCERPT_CHARS).collect()
}
