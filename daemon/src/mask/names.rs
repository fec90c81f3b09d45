//! Which names of keys, headers, flags and variables announce a secret.

/// A name that ends in one of these is a secret's, whatever its case and punctuation.
const ENDINGS: [&str; 27] = [
    "token",
    "secret",
    "secrets",
    "password",
    "passwords",
    "passwd",
    "passphrase",
    "apikey",
    "apikeys",
    "accesskey",
    "accountkey",
    "authkey",
    "clientkey",
    "encryptionkey",
    "licensekey",
    "masterkey",
    "privatekey",
    "secretkey",
    "signingkey",
    "subscriptionkey",
    "authorization",
    "authorizationcode",
    "codeverifier",
    "cookie",
    "cookies",
    "credential",
    "credentials",
];
/// These count only as a whole last word: `db_pass`, but not `bypass`.
const LAST_WORDS: [&str; 5] = ["pass", "pwd", "auth", "jwt", "pat"];
/// Tokens that mark a position and grant nothing.
const CURSORS: [&str; 6] =
    ["progresstoken", "pagetoken", "nexttoken", "continuationtoken", "paginationtoken", "synctoken"];
/// In a URL's query these are secrets too: an OAuth code, a bare key, a signature.
const IN_QUERIES: [&str; 4] = ["code", "key", "sig", "signature"];
/// A variable with one of these as its last word says where or how, and is not the secret itself.
const ABOUT_A_SECRET: [&str; 24] = [
    "dir", "domain", "email", "enabled", "endpoint", "file", "host", "id", "issuer", "limit", "method",
    "mode", "name", "path", "provider", "scopes", "sock", "timeout", "ttl", "type", "uri", "url", "user",
    "username",
];

/// A quick test of a name's last three bytes, which every name that matters here passes.
#[inline]
pub fn may_matter(name: &[u8]) -> bool {
    /// One bit for each hash of three letters.
    static TAILS: [u64; 64] = tails([&ENDINGS, &LAST_WORDS, &IN_QUERIES, &["value"]]);
    name.last_chunk().is_some_and(|tail| {
        let hash = tail_hash(*tail);
        TAILS[hash / 64] >> (hash % 64) & 1 == 1
    })
}

const fn tail_hash([a, b, c]: [u8; 3]) -> usize {
    (u32::from_le_bytes([a | 0x20, b | 0x20, c | 0x20, 0]).wrapping_mul(0x9e37_79b1) >> 20) as usize
}

const fn tails(lists: [&[&str]; 4]) -> [u64; 64] {
    let (mut bits, mut list) = ([0; 64], 0);
    while list < lists.len() {
        let mut word = 0;
        while word < lists[list].len() {
            let hash = tail_hash(*lists[list][word].as_bytes().last_chunk().expect("three letters"));
            bits[hash / 64] |= 1 << (hash % 64);
            word += 1;
        }
        list += 1;
    }
    bits
}

pub fn is_secret(name: &[u8]) -> bool {
    let is_working_folder = name == b"PWD" || name.ends_with(b" PWD");
    if !may_matter(name) || is_working_folder || CURSORS.iter().any(|cursor| ends_in(name, cursor)) {
        return false;
    }
    ENDINGS.iter().any(|ending| ends_in(name, ending))
        || LAST_WORDS.iter().any(|word| last_word_is(name, word))
        || (name.ends_with(b"_KEY") && !name.ends_with(b"PUBLIC_KEY"))
}

pub fn is_secret_in_query(name: &[u8]) -> bool {
    is_secret(name) || IN_QUERIES.iter().any(|word| last_word_is(name, word))
}

/// Whether the value runs to the end of the line, spaces included.
pub fn is_header(name: &[u8]) -> bool {
    ends_in(name, "authorization") || ends_in(name, "cookie")
}

/// `--api-key`, but not `--no-auth`, which takes no value.
pub fn is_secret_flag(word: &[u8]) -> bool {
    word.starts_with(b"--")
        && !word.starts_with(b"--no-")
        && word.iter().all(|byte| is_name_byte(*byte))
        && (word == b"--key" || is_secret(word))
}

/// A variable may have the telling word anywhere, as in `GITHUB_TOKEN_WORK`.
pub fn is_secret_variable(name: &str) -> bool {
    let name = name.to_ascii_uppercase().into_bytes();
    let mut word_ends = memchr::memchr_iter(b'_', &name).chain([name.len()]);
    word_ends.any(|end| is_secret(&name[..end]))
        && !ABOUT_A_SECRET.iter().any(|word| last_word_is(&name, word))
}

pub fn is_name_byte(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'-')
}

/// Whether a word may start after `before`, which may end in an escape such as `\n` or `%20`.
pub fn is_boundary(before: &[u8]) -> bool {
    match before {
        [.., b'\\', _] | [.., b'%', _, _] | [.., b'\\', b'u', _, _, _, _] | [] => true,
        [.., last] => !last.is_ascii_alphanumeric(),
    }
}

fn ends_in(name: &[u8], ending: &str) -> bool {
    let mut letters = name.iter().rev().filter(|byte| !matches!(byte, b'_' | b'-' | b'.' | b' '));
    ending.bytes().rev().all(|wanted| letters.next().is_some_and(|byte| byte | 0x20 == wanted))
}

fn last_word_is(name: &[u8], word: &str) -> bool {
    let Some(start) = name.len().checked_sub(word.len()) else { return false };
    let (before, last) = name.split_at(start);
    let is_hump = last[0].is_ascii_uppercase() && before.last().is_some_and(u8::is_ascii_lowercase);
    last.eq_ignore_ascii_case(word.as_bytes()) && (is_hump || is_boundary(before))
}
