//! The secrets that a server was started with, which are masked wherever they turn up.

use std::ops::Range;
use std::sync::OnceLock;

use memchr::memmem;

use super::literals::Literals;
use super::names;
use crate::launch::Launch;

/// A shorter value would be found all over harmless text. It is still masked beside its name.
const MIN_VALUE_BYTES: usize = 6;
/// A line or word of a longer value is a secret of its own from this length on.
const MIN_PART_BYTES: usize = 16;
const MIN_PATH_KEY_BYTES: usize = 24;

#[derive(Default)]
pub struct Known {
    /// Sorted.
    values: Vec<String>,
    /// For each value, its longest piece that no JSON encoder escapes. `None` if one has no such piece.
    pieces: OnceLock<Option<Box<Literals>>>,
}

impl Known {
    pub fn of<'a>(launches: impl IntoIterator<Item = &'a Launch>) -> Self {
        let mut known = Self::default();
        for launch in launches {
            for (name, value) in &launch.context.env {
                known.learn_variable(&name.to_string_lossy(), &value.to_string_lossy());
            }
            known.learn_words(&launch.words());
            launch.secrets().iter().for_each(|secret| known.learn(secret));
        }
        known.sorted()
    }

    pub fn of_words(words: &[String]) -> Self {
        let mut known = Self::default();
        known.learn_words(words);
        known.sorted()
    }

    pub fn of_values<'a>(values: impl IntoIterator<Item = &'a str>) -> Self {
        let mut known = Self::default();
        values.into_iter().for_each(|value| known.learn(value));
        known.sorted()
    }

    fn sorted(mut self) -> Self {
        self.values.sort_unstable();
        self.values.dedup();
        self.values.shrink_to_fit();
        self
    }

    fn learn_words(&mut self, words: &[String]) {
        let mut after_secret_flag = false;
        for word in words {
            if after_secret_flag && !word.starts_with("--") {
                self.learn_unless_path(word);
            }
            match word.split_once('=') {
                Some((name, value)) if name.bytes().all(names::is_name_byte) => {
                    self.learn_variable(&name.replace('-', "_"), value);
                }
                _ => self.learn_from(word),
            }
            keys_in_address(word).for_each(|key| self.learn(key));
            after_secret_flag = names::is_secret_flag(word.as_bytes());
        }
    }

    fn learn_variable(&mut self, name: &str, value: &str) {
        if names::is_secret_variable(name) {
            self.learn_unless_path(value);
        }
        self.learn_from(value);
    }

    /// Learns the secrets inside a URL, a header or a JSON document.
    fn learn_from(&mut self, text: &str) {
        for span in super::recognised(text) {
            let value = &text[span];
            self.learn_unless_path(value);
            // In a connection string it ends at the next `;`.
            value.split_once(';').inspect(|(first, _)| self.learn_unless_path(first));
        }
    }

    /// `GOOGLE_APPLICATION_CREDENTIALS` names a file. Base64 may start with `/` too, but has no dot.
    fn learn_unless_path(&mut self, value: &str) {
        let is_path = value.starts_with(['/', '~', '.']) && value.contains('/') && value.contains('.');
        if !is_path {
            self.learn(value);
        }
    }

    fn learn(&mut self, value: &str) {
        let value = value.trim();
        if value.len() < MIN_VALUE_BYTES {
            return;
        }
        let credential = value.split_once(' ').filter(|(scheme, _)| {
            ["bearer", "basic", "token"].iter().any(|known| scheme.eq_ignore_ascii_case(known))
        });
        // A server's stderr is logged by lines.
        let lines = value.lines().map(str::trim).filter(|line| line.len() >= MIN_PART_BYTES);
        self.values.extend(lines.chain([value]).map(str::to_owned));
        self.values.push(url::form_urlencoded::byte_serialize(value.as_bytes()).collect());
        self.values.extend(Some(super::plain(value)).filter(|plain| plain.len() >= MIN_VALUE_BYTES));
        if value.contains('%') {
            let decoded = url::form_urlencoded::parse(value.as_bytes()).map(|(text, _)| text.into_owned());
            self.values.extend(decoded.filter(|text| text.len() >= MIN_VALUE_BYTES));
        }
        if let Some((_, credential)) = credential.filter(|(_, credential)| !credential.contains(' ')) {
            self.learn(credential);
        }
    }

    pub fn holds(&self, text: &str) -> bool {
        self.values.binary_search_by(|value| value.as_str().cmp(text)).is_ok()
    }

    pub fn suspects(&self, text: &str) -> bool {
        if self.values.is_empty() {
            return false;
        }
        let pieces = self.pieces.get_or_init(|| {
            let pieces: Option<Vec<&str>> = self.values.iter().map(|value| plain_piece(value)).collect();
            pieces.map(|pieces| Box::new(Literals::new(&pieces)))
        });
        pieces.as_ref().is_none_or(|pieces| pieces.find(text, 0).is_some())
    }

    pub fn find(&self, text: &str, spans: &mut Vec<Range<usize>>) {
        for value in &self.values {
            spans.extend(memmem::find_iter(text.as_bytes(), value).map(|start| start..start + value.len()));
        }
    }
}

/// Hosted servers give each user an address with a key in its path, or in the place of a user's name.
fn keys_in_address(word: &str) -> impl Iterator<Item = &str> {
    // The long part of `git+https://…` is a commit.
    let is_web = |scheme: &str| matches!(scheme.rsplit(['=', ' ', '"']).next(), Some("http" | "https"));
    let address = word.split_once("://").filter(|(scheme, _)| is_web(scheme)).map_or("", |(_, rest)| rest);
    let mut parts = address.split(['?', '#', ' ', '"']).next().unwrap_or_default().split('/');
    let user = parts.next().and_then(|authority| Some(authority.rsplit_once('@')?.0));
    let is_key = |part: &&str| {
        part.len() >= MIN_PATH_KEY_BYTES
            && !part.contains('.')
            && part.bytes().any(|byte| byte.is_ascii_digit())
    };
    parts.filter(is_key).chain(user.filter(|user| !user.contains(':')))
}

fn plain_piece(value: &str) -> Option<&str> {
    let pieces = value.split(|character: char| !u8::try_from(character).is_ok_and(names::is_name_byte));
    pieces.max_by_key(|piece| piece.len()).filter(|piece| !piece.is_empty())
}
