//! The one redactor for everything that Weir writes down or shows.
//!
//! Nearly all text holds no secret, so it is first scanned as it stands for anything that could be one.
//! Only then is JSON walked and are its strings decoded.

mod issued;
mod known;
mod labelled;
mod literals;
mod names;
mod shapes;
#[cfg(test)]
mod tests;
mod walk;

use std::borrow::Cow;
use std::ops::Range;

use weir_proto::json;

pub use self::issued::learn_token;
use self::known::Known;
pub use self::names::is_secret_variable;
use crate::launch::{Launch, Target};

/// What stands in a secret's place.
pub const MASK: &str = "[masked]";
/// JSON that is nested in more strings than this is masked as plain text.
const MAX_NESTING: usize = 8;
const ESCAPE: char = '\u{1b}';
const NO_BREAK_SPACE: char = '\u{a0}';

/// Masks secrets by key, by well-known shape, and by the values known from some launches.
#[derive(Default)]
pub struct Masker {
    known: Known,
    /// Whether it also knows the tokens of sign-ins.
    is_remote: bool,
}

impl Masker {
    /// Also knows the values of these launches' secret-looking variables, arguments and credentials.
    pub fn for_launches<'a>(launches: impl IntoIterator<Item = &'a Launch>) -> Self {
        let mut is_remote = false;
        let launches =
            launches.into_iter().inspect(|launch| is_remote |= matches!(launch.target, Target::Remote(_)));
        Self { known: Known::of(launches), is_remote }
    }

    /// Also knows the secrets in a command line, or in an address.
    pub fn for_words(words: &[String]) -> Self {
        Self { known: Known::of_words(words), is_remote: false }
    }

    /// Masks free text, such as a command line or a line of stderr.
    pub fn text<'a>(&self, text: &'a str) -> Cow<'a, str> {
        if self.suspects(text) || text.contains(ESCAPE) { self.nested(text, 0) } else { text.into() }
    }

    /// Masks a valid JSON text. The result is valid JSON.
    pub fn json<'a>(&self, json: &'a str) -> Cow<'a, str> {
        if self.suspects(json) { walk::mask(self, json, 0) } else { json.into() }
    }

    /// Whether a text holds one of the values that the launches were given.
    pub fn knows_any(&self, text: &str) -> bool {
        let mut spans = Vec::new();
        self.find_known(text, &mut spans);
        !spans.is_empty()
    }

    fn find_known(&self, text: &str, spans: &mut Vec<Range<usize>>) {
        self.known.find(text, spans);
        if self.is_remote {
            issued::with_tokens(|tokens| tokens.find(text, spans));
        }
    }

    /// Whether `text` could hold a secret, as it stands or once its JSON escapes are decoded.
    fn suspects(&self, text: &str) -> bool {
        labelled::suspects(text)
            || shapes::suspects(text)
            || self.known.suspects(text)
            || (self.is_remote && issued::with_tokens(|tokens| tokens.suspects(text)))
    }

    /// Masks text that was found inside `depth` JSON strings, and may itself be JSON.
    fn nested<'a>(&self, text: &'a str, depth: usize) -> Cow<'a, str> {
        // Loggers put colours between a name and its value, and web pages a no-break space. A text with
        // a secret loses both.
        if (text.contains(ESCAPE) || text.contains(NO_BREAK_SPACE))
            && let Cow::Owned(masked) = self.as_it_stands(&plain(text), depth)
        {
            return masked.into();
        }
        self.as_it_stands(text, depth)
    }

    fn as_it_stands<'a>(&self, text: &'a str, depth: usize) -> Cow<'a, str> {
        let is_json =
            depth < MAX_NESTING && text.trim_start().starts_with(['{', '[']) && json::is_valid(text);
        // A known value may be a whole JSON document.
        if is_json && !self.known.holds(text.trim()) {
            return walk::mask(self, text, depth);
        }
        let mut spans = recognised(text);
        self.find_known(text, &mut spans);
        spans.sort_unstable_by_key(|span| span.start);
        let mut edited = Edited::new(text);
        for span in spans {
            edited.replace(span, MASK);
        }
        edited.finish()
    }
}

/// Follows a stream line by line, to tell which lines are the body of a PEM private key.
#[derive(Default)]
pub struct KeyBlock {
    is_open: bool,
}

impl KeyBlock {
    pub fn covers(&mut self, line: &str) -> bool {
        let covered = self.is_open && shapes::is_key_body(line);
        self.is_open =
            covered || (line.contains("-----BEGIN") && line.trim_end().ends_with("PRIVATE KEY-----"));
        covered
    }
}

/// `text` without colours, and with ordinary spaces. Any other escape stays, as it may end inside a secret.
fn plain(text: &str) -> String {
    let mut pieces = text.split(ESCAPE);
    let mut plain = pieces.next().unwrap_or_default().to_owned();
    for piece in pieces {
        let code =
            piece.strip_prefix('[').map(|code| code.trim_start_matches(|next| matches!(next, '0'..=';')));
        match code.and_then(|end| end.strip_prefix(['m', 'K'])) {
            Some(rest) => plain.push_str(rest),
            None => plain.extend([ESCAPE].into_iter().chain(piece.chars())),
        }
    }
    plain.replace(NO_BREAK_SPACE, " ")
}

/// Where `text` has secrets that can be told without knowing them.
fn recognised(text: &str) -> Vec<Range<usize>> {
    let mut spans = Vec::new();
    labelled::find(text, &mut spans);
    shapes::find(text, &mut spans);
    spans
}

/// A text with replacements, made from left to right. It is copied only if there is one.
struct Edited<'a> {
    source: &'a str,
    output: String,
    copied: usize,
}

impl<'a> Edited<'a> {
    fn new(source: &'a str) -> Self {
        Self { source, output: String::new(), copied: 0 }
    }

    /// A span that overlaps the one before it is swallowed by that replacement.
    fn replace(&mut self, span: Range<usize>, with: &str) {
        if span.start >= self.copied {
            self.output.push_str(&self.source[self.copied..span.start]);
            self.output.push_str(with);
        }
        self.copied = self.copied.max(span.end);
    }

    fn finish(self) -> Cow<'a, str> {
        if self.copied == 0 { self.source.into() } else { (self.output + &self.source[self.copied..]).into() }
    }
}
