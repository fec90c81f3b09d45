//! Secrets that the text before them announces: `password=…`, `"token": "…"`, `scheme://user:…@`.

use std::num::NonZero;
use std::ops::Range;

use wide::u8x32;

use super::names;

/// No more than this is read back from a separator, so that time stays linear.
const MAX_NAME_BYTES: usize = 64;
const MAX_AUTHORITY_BYTES: usize = 512;

pub fn suspects(text: &str) -> bool {
    let text = text.as_bytes();
    separators(text).any(|at| {
        // Some encoders write `/` as `\/`.
        if matches!(text[at + 1..], [b'/', b'/', ..] | [b'\\', b'/', ..]) && text[at] == b':' {
            return text[at + 1] == b'\\' || url_password(text, at + 3).is_some();
        }
        let before = without_quotes(&text[..at]);
        names::may_matter(before) && (label(text, at).is_some() || is_value_of_secret(before))
    })
}

pub fn find(text: &str, spans: &mut Vec<Range<usize>>) {
    let text = text.as_bytes();
    let mut done = 0;
    for at in separators(text) {
        let span = match &text[at..] {
            // A masked word may hold the name of the next secret, as in `auth: token: abc`.
            _ if at + 1 < done && !matches!(text.get(done), Some(b' ' | b'\t')) => None,
            _ if at + 1 < done => label(text, at)
                .filter(|label| matches!(label, Extent::Line) || b"'`\\".contains(&text[at + 1]))
                .and_then(|label| value(text, at, label)),
            [b':', b'/', b'/', ..] => url_password(text, at + 3),
            _ => label(text, at).and_then(|label| value(text, at, label)),
        };
        if let Some(span) = span.filter(|span| !span.is_empty()) {
            done = done.max(span.end);
            spans.push(span);
        }
    }
}

/// JSON has a colon every few bytes, so a search that starts anew after each would be slow.
fn separators(text: &[u8]) -> impl Iterator<Item = usize> {
    let (blocks, rest) = text.as_chunks::<32>();
    let mut last = [0; 32];
    last[..rest.len()].copy_from_slice(rest);
    blocks.iter().copied().chain([last]).map(u8x32::from_array).enumerate().flat_map(|(index, block)| {
        let mut marks = (block.simd_eq(u8x32::splat(b':')) | block.simd_eq(u8x32::splat(b'='))).to_bitmask();
        std::iter::from_fn(move || {
            let first = NonZero::new(marks)?.trailing_zeros();
            marks &= marks - 1;
            Some(index * 32 + first as usize)
        })
    })
}

/// How far a value without quotes runs.
#[derive(Clone, Copy)]
enum Extent {
    QueryValue,
    Word,
    Line,
}

/// The extent of the value, if a secret's name stands before the separator at `at`.
fn label(text: &[u8], at: usize) -> Option<Extent> {
    let (before, name) = split_name(without_quotes(&text[..at]));
    // Go writes `&` as `\u0026`.
    if text[at] == b'=' && (matches!(before, [.., b'?' | b'&' | b'#']) || name.starts_with(br"\u0026")) {
        return names::is_secret_in_query(name).then_some(Extent::QueryValue);
    }
    if !names::is_secret(name) {
        return None;
    }
    let starts_line = matches!(before.iter().rfind(|byte| **byte != b' '), None | Some(b'\n'));
    Some(if names::is_header(name) || (starts_line && text[at] == b':') {
        Extent::Line
    } else {
        Extent::Word
    })
}

/// Whether `before` ends like `"name": "DB_PASSWORD", "value`.
fn is_value_of_secret(before: &[u8]) -> bool {
    let Some(start) = before.len().checked_sub(5).filter(|at| before[*at..].eq_ignore_ascii_case(b"value"))
    else {
        return false;
    };
    let near = &before[start.saturating_sub(MAX_NAME_BYTES * 4)..start];
    memchr::memrchr(b',', near)
        .is_some_and(|comma| names::is_secret(split_name(without_quotes(&near[..comma])).1))
}

#[inline]
fn without_quotes(mut before: &[u8]) -> &[u8] {
    while let [rest @ .., b'"' | b'\\' | b'\'' | b' ' | b'\t' | b'\r' | b'\n']
    | [rest @ .., b'\\', b't' | b'r' | b'n']
    | [rest @ .., 0xc2, 0xa0] = before
    {
        before = rest;
    }
    before
}

/// Splits off the name at the end. It keeps a backslash, so that `\n` is not taken for a letter.
fn split_name(text: &[u8]) -> (&[u8], &[u8]) {
    let in_name = |byte: &&u8| names::is_name_byte(**byte) || matches!(byte, b'.' | b' ');
    let mut start = text.len() - text.iter().rev().take(MAX_NAME_BYTES).take_while(in_name).count();
    if text[..start].ends_with(b"\\") {
        start -= 1;
    }
    text.split_at(start + text[start..].iter().take_while(|byte| **byte == b' ').count())
}

fn value(text: &[u8], separator: usize, extent: Extent) -> Option<Range<usize>> {
    let count =
        |from: usize, test: fn(&u8) -> bool| text[from..].iter().take_while(|byte| test(byte)).count();
    let start = match text[separator..] {
        [b':', b':', ..] | [b'=', b'=', ..] => return None,
        [b':', b'=', ..] | [b'=', b'>', ..] => separator + 2,
        _ => separator + 1,
    };
    let start = start + count(start, |byte| matches!(byte, b' ' | b'\t'));
    if let Some(quoted) = quoted(text, start) {
        return Some(quoted);
    }
    let length = match extent {
        _ if is_no_secret(&text[start..]) => 0,
        Extent::QueryValue => {
            count(start, |byte| !byte.is_ascii_whitespace() && !b"&#\"'<>\\".contains(byte))
        }
        Extent::Word => count(start, |byte| !byte.is_ascii_whitespace() && *byte != b'"'),
        Extent::Line => count(start, |byte| !matches!(byte, b'\n' | b'\r')),
    };
    Some(start..start + length)
}

fn is_no_secret(value: &[u8]) -> bool {
    let is_literal = |word: &&str| {
        value.split_at_checked(word.len()).is_some_and(|(start, rest)| {
            start.eq_ignore_ascii_case(word.as_bytes())
                && rest.first().is_none_or(|next| b",;} \r\n".contains(next))
        })
    };
    matches!(value.first(), Some(b'{' | b'[')) || ["true", "false", "null", "none"].iter().any(is_literal)
}

/// The inside of the quoted value at `start`, whose quotes may be escaped. An open quote ends with its line.
pub fn quoted(text: &[u8], start: usize) -> Option<Range<usize>> {
    let escapes = text[start..].iter().take_while(|byte| **byte == b'\\').count();
    let quote = *text.get(start + escapes).filter(|byte| matches!(byte, b'"' | b'\'' | b'`'))?;
    let inside = start + escapes + 1;
    for end in memchr::memchr2_iter(quote, b'\n', &text[inside..]).map(|at| inside + at) {
        if text[end] == b'\n' {
            return Some(inside..end);
        }
        // Each backslash of the value itself stands as this many.
        let per_backslash = 2 * (escapes + 1);
        if text[inside..end].iter().rev().take_while(|byte| **byte == b'\\').count() % per_backslash
            == escapes
        {
            return Some(inside..end - escapes);
        }
    }
    Some(inside..text.len())
}

/// The password of the URL whose authority starts at `start`, or a user name that is as long as a token.
fn url_password(text: &[u8], start: usize) -> Option<Range<usize>> {
    let rest = &text[start..text.len().min(start + MAX_AUTHORITY_BYTES)];
    let user = rest.iter().position(|byte| byte.is_ascii_whitespace() || b":@/?#\"[".contains(byte))?;
    match rest[user] {
        b'@' if user >= 20 => return Some(start..start + user),
        b'@' | b':' => {}
        _ => return None,
    }
    // People paste passwords and user names unescaped, so `/` and `@` may be part of them.
    let rest = rest.split(|byte| byte.is_ascii_whitespace() || *byte == b'"').next()?;
    let colon =
        user + rest[user..].iter().take_while(|byte| **byte != b'/').position(|byte| *byte == b':')?;
    let password = &rest[colon + 1..];
    let digits = password.iter().take_while(|byte| byte.is_ascii_digit()).count();
    if digits > 0 && matches!(password.get(digits), Some(b'/' | b'?' | b',')) {
        return None;
    }
    let first = memchr::memchr(b'@', password)?;
    let host = password[first..].split(|byte| matches!(byte, b'/' | b'?')).next()?;
    let length = first + memchr::memrchr(b'@', host)?;
    Some(start + colon + 1..start + colon + 1 + length)
}
