//! Secrets that are told by how they start: vendors' tokens, JWTs, private keys and secret flags.

use std::ops::Range;
use std::sync::LazyLock;

use super::literals::Literals;
use super::{labelled, names};

const MAX_KEY_BYTES: usize = 32 << 10;

#[derive(Clone, Copy)]
enum Shape {
    /// The prefix and at least this many more letters, digits, `_` or `-`.
    Token(usize),
    /// `AKIA` and 16 capitals or digits.
    AwsKeyId,
    /// The word after the prefix, which itself stays readable.
    After,
    Jwt,
    PrivateKey,
    Flag,
    /// A JSON escape that may hide a quote, a separator, a letter or a colour code; or a no-break space.
    Escape,
}

const SHAPES: [(&str, Shape); 41] = [
    ("sk-", Shape::Token(20)),
    ("sk_live_", Shape::Token(16)),
    ("sk_test_", Shape::Token(16)),
    ("rk_live_", Shape::Token(16)),
    ("ghp_", Shape::Token(20)),
    ("gho_", Shape::Token(20)),
    ("ghs_", Shape::Token(20)),
    ("ghu_", Shape::Token(20)),
    ("ghr_", Shape::Token(20)),
    ("github_pat_", Shape::Token(20)),
    ("glpat-", Shape::Token(20)),
    ("xoxb-", Shape::Token(16)),
    ("xoxp-", Shape::Token(16)),
    ("xoxc-", Shape::Token(16)),
    ("xapp-", Shape::Token(16)),
    ("AIza", Shape::Token(35)),
    ("ya29.", Shape::Token(20)),
    ("npm_", Shape::Token(36)),
    ("pypi-", Shape::Token(50)),
    ("hf_", Shape::Token(34)),
    ("ntn_", Shape::Token(40)),
    ("lin_api_", Shape::Token(30)),
    ("figd_", Shape::Token(30)),
    ("sbp_", Shape::Token(40)),
    ("glsa_", Shape::Token(32)),
    ("dop_v1_", Shape::Token(60)),
    ("shpat_", Shape::Token(32)),
    ("gsk_", Shape::Token(48)),
    ("xai-", Shape::Token(70)),
    ("pplx-", Shape::Token(40)),
    ("AKIA", Shape::AwsKeyId),
    ("ASIA", Shape::AwsKeyId),
    ("Bearer ", Shape::After),
    ("hooks.slack.com/services/", Shape::After),
    ("eyJ", Shape::Jwt),
    ("PRIVATE KEY", Shape::PrivateKey),
    (" --", Shape::Flag),
    ("\"--", Shape::Flag),
    ("\u{a0}--", Shape::Escape),
    ("Bearer\u{a0}", Shape::Escape),
    ("\\u00", Shape::Escape),
];

static PREFIXES: LazyLock<Literals> = LazyLock::new(|| Literals::new(&SHAPES.map(|(prefix, _)| prefix)));

pub fn suspects(text: &str) -> bool {
    let mut from = 0;
    while let Some(found) = PREFIXES.find(text, from) {
        let rest = &text.as_bytes()[found.end()..];
        let is_suspect = match SHAPES[found.pattern()].1 {
            // Go writes `&`, `<` and `>` so, and they hide nothing.
            Shape::Escape
                if !text[found.range()].is_ascii() || rest.starts_with(b"a0") || rest.starts_with(b"A0") =>
            {
                true
            }
            Shape::Escape => {
                !matches!(rest, [b'2', b'6', ..] | [b'3', b'c' | b'e', ..] | [b'0' | b'8'.., ..])
            }
            Shape::Flag => names::is_secret_flag(&text.as_bytes()[flag(text.as_bytes(), found.start() + 1)]),
            Shape::PrivateKey => true,
            shape => match check(text.as_bytes(), found.range(), shape) {
                Ok(_) => true,
                Err(resume) => {
                    from = after_run(resume, found.end());
                    continue;
                }
            },
        };
        if is_suspect {
            return true;
        }
        from = found.end();
    }
    false
}

pub fn find(text: &str, spans: &mut Vec<Range<usize>>) {
    let mut from = 0;
    while let Some(found) = PREFIXES.find(text, from) {
        let shape = SHAPES[found.pattern()].1;
        let end = check(text.as_bytes(), found.range(), shape)
            .map_or_else(|end| end, |span| spans.push_mut(span).end);
        // These two take whatever follows, which may start another secret, as in `--auth Bearer abc`.
        from = if matches!(shape, Shape::Flag | Shape::PrivateKey) {
            found.end()
        } else {
            after_run(end, found.end())
        };
    }
}

/// Where to search on after a run of a token's letters. The next prefix may start in its last ones.
fn after_run(end: usize, prefix_end: usize) -> usize {
    const LONGEST_PREFIX: usize = 25;
    end.saturating_sub(LONGEST_PREFIX).max(prefix_end)
}

/// The secret that starts with `prefix`, or else where to search on.
fn check(text: &[u8], prefix: Range<usize>, shape: Shape) -> Result<Range<usize>, usize> {
    let run = |test: fn(u8) -> bool| {
        let length = text[prefix.end..].iter().take_while(|byte| test(**byte)).count();
        (&text[prefix.end..prefix.end + length], prefix.end + length)
    };
    match shape {
        Shape::Escape => Err(prefix.end),
        Shape::Flag => flag_value(text, prefix.start + 1).ok_or(prefix.end),
        Shape::PrivateKey => key_body(text, prefix.end).ok_or(prefix.end),
        _ if !names::is_boundary(&text[..prefix.start]) => Err(prefix.end),
        Shape::Token(least) => {
            let (rest, end) = run(names::is_name_byte);
            if rest.len() >= least && looks_random(rest) { Ok(prefix.start..end) } else { Err(end) }
        }
        Shape::AwsKeyId => {
            let (rest, end) = run(|byte| byte.is_ascii_uppercase() || byte.is_ascii_digit());
            if rest.len() == 16 { Ok(prefix.start..end) } else { Err(end) }
        }
        Shape::After => {
            let (rest, end) = run(|byte| names::is_name_byte(byte) || b".~+/=".contains(&byte));
            if rest.len() >= 8 && looks_random(rest) { Ok(prefix.end..end) } else { Err(end) }
        }
        Shape::Jwt => {
            let (rest, end) = run(|byte| names::is_name_byte(byte) || byte == b'.');
            let has_three_parts = memchr::memchr_iter(b'.', rest).count() >= 2;
            if rest.len() >= 20 && has_three_parts { Ok(prefix.start..end) } else { Err(end) }
        }
    }
}

/// Tells a token from words such as `sk-learn-compatible-estimators`.
fn looks_random(text: &[u8]) -> bool {
    let has_long_word = text.split(|byte| !byte.is_ascii_alphabetic()).any(|word| word.len() >= 20);
    has_long_word || text.iter().any(|byte| byte.is_ascii_digit() || byte.is_ascii_uppercase())
}

fn flag(text: &[u8], start: usize) -> Range<usize> {
    start..start + text[start..].iter().take_while(|byte| names::is_name_byte(**byte)).count()
}

/// The word after a secret flag.
fn flag_value(text: &[u8], start: usize) -> Option<Range<usize>> {
    let flag = flag(text, start);
    let start = flag.end + text[flag.end..].iter().take_while(|byte| **byte == b' ').count();
    if start == flag.end || text[start..].starts_with(b"--") || !names::is_secret_flag(&text[flag]) {
        return None;
    }
    let word = || start..start + text[start..].iter().take_while(|byte| !byte.is_ascii_whitespace()).count();
    Some(labelled::quoted(text, start).unwrap_or_else(word)).filter(|value| !value.is_empty())
}

/// What stands between the PEM line that ends near `at` and the closing one, or the end of a key that was cut.
fn key_body(text: &[u8], at: usize) -> Option<Range<usize>> {
    let line = &text[at.saturating_sub(40)..at];
    let opening = &line[memchr::memmem::rfind(line, b"-----")?..];
    let closing = [&b"-----"[..], b" BLOCK-----"].into_iter().find(|end| text[at..].starts_with(end))?;
    let start = at + closing.len();
    let near = &text[start..text.len().min(start + MAX_KEY_BYTES)];
    let unclosed = || near.iter().take_while(|byte| is_base64(**byte) || b" \r\n\\".contains(byte)).count();
    let body = || start..start + memchr::memmem::find(near, b"-----END").unwrap_or_else(unclosed);
    opening.starts_with(b"-----BEGIN").then(body).filter(|body| !body.is_empty())
}

pub fn is_key_body(line: &str) -> bool {
    line.trim().bytes().all(is_base64)
}

fn is_base64(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || b"+/=".contains(&byte)
}
