//! `read_result`: pages, matching lines and JSON pointers. An offset counts bytes of UTF-8.

use std::fmt::Write;
use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};

use regex::RegexBuilder;
use weir_proto::json;

/// Well below what any client passes on whole: 40,000 characters, or 2,000 lines.
const PAGE_BYTES: usize = 20_000;
const PAGE_LINES: usize = 1500;
/// How much of a long line is shown on each side of a match.
const CONTEXT_BYTES: usize = 200;
const MAX_MATCHES: usize = 100;

pub struct Page {
    pub text: String,
    pub next: Option<usize>,
}

/// Reads no more of the file than the page.
pub fn page_of_file(mut file: File, offset: usize) -> Result<Page, String> {
    let mut read = || {
        let (size, mut bytes) = (file.metadata()?.len(), Vec::new());
        file.seek(SeekFrom::Start((offset as u64).min(size)))?;
        (&file).take(PAGE_BYTES as u64).read_to_end(&mut bytes)?;
        io::Result::Ok((size as usize, bytes))
    };
    let (size, bytes) = read().map_err(unreadable)?;
    page(&bytes, offset, size)
}

pub fn page_of_text(text: &str, offset: usize) -> Result<Page, String> {
    let rest = text.as_bytes().get(offset..).unwrap_or_default();
    page(&rest[..rest.len().min(PAGE_BYTES)], offset, text.len())
}

/// `bytes` lie at `offset` of a text of `size`, and may begin and end inside a character.
fn page(bytes: &[u8], offset: usize, size: usize) -> Result<Page, String> {
    if offset > size {
        return Err(format!("The offset {offset} is past the end, which is at {size}."));
    }
    let skipped = bytes.iter().take_while(|byte| *byte & 0xc0 == 0x80).count();
    let text = bytes[skipped..].utf8_chunks().next().map_or("", |chunk| chunk.valid());
    let text = &text[..text.match_indices('\n').nth(PAGE_LINES - 1).map_or(text.len(), |(at, _)| at + 1)];
    Ok(Page { text: text.to_owned(), next: Some(offset + skipped + text.len()).filter(|next| *next < size) })
}

pub fn whole(file: File) -> Result<String, String> {
    io::read_to_string(file).map_err(unreadable)
}

pub fn unreadable(error: io::Error) -> String {
    format!("The stored result cannot be read: {error}. Call the tool again if that is safe.")
}

/// The value that a JSON pointer leads to, with the bytes that it has in `text`.
pub fn point<'a>(text: &'a str, pointer: &str) -> Result<&'a str, String> {
    let mut value = text.trim();
    if !value.starts_with(['{', '[']) {
        return Err("This result is not JSON, so it has no pointers. Use offset or grep.".to_owned());
    }
    for step in pointer.strip_prefix('/').unwrap_or(pointer).split('/') {
        let key = step.replace("~1", "/").replace("~0", "~");
        let item = || json::item(value, key.parse().ok()?);
        value = json::get(value, &[&key])
            .or_else(item)
            .ok_or_else(|| format!("The pointer {pointer} leads nowhere: there is no {key:?}."))?;
    }
    Ok(value)
}

/// The lines from `offset` on that hold `pattern`, as a regular expression or as it is, in any letter case.
pub fn grep(text: &str, pattern: &str, offset: usize) -> Result<Page, String> {
    let compile =
        |source: &str| RegexBuilder::new(source).case_insensitive(true).multi_line(true).crlf(true).build();
    let literal = regex::escape(pattern);
    let regex = compile(pattern)
        .and_then(|_| compile(&format!("{literal}|{pattern}")))
        .or_else(|_| compile(&literal));
    let regex = regex.map_err(|_| "The grep pattern is too large.".to_owned())?;
    let (mut out, mut from, mut counted, mut line) = (String::new(), text.ceil_char_boundary(offset), 0, 1);
    for _ in 0..MAX_MATCHES {
        let Some(found) = (from < text.len()).then(|| regex.find_at(text, from)).flatten() else {
            return Ok(Page { text: if out.is_empty() { "No match.".to_owned() } else { out }, next: None });
        };
        let earliest = text.floor_char_boundary(found.start().saturating_sub(CONTEXT_BYTES));
        let latest = text.ceil_char_boundary(found.end().min(found.start() + CONTEXT_BYTES) + CONTEXT_BYTES);
        let start = text[earliest..found.start()].rfind('\n').map_or(earliest, |at| earliest + at + 1);
        let end = text[found.start()..latest].find('\n').map_or(latest, |at| found.start() + at);
        line += memchr::memchr_iter(b'\n', &text.as_bytes()[counted..found.start()]).count();
        counted = found.start();
        let _ = writeln!(out, "line {line}, offset {start}: {}", &text[start..end]);
        // A match that the end of the excerpt cuts in two must still be found.
        let cut = regex
            .find_iter(&text[found.start()..text.ceil_char_boundary(end + CONTEXT_BYTES)])
            .find(|next| found.start() + next.end() > end);
        from = cut
            .map(|next| found.start() + next.start())
            .filter(|at| *at > found.start() && *at < end)
            .unwrap_or(end);
        from = from.max(text.ceil_char_boundary(found.start() + 1));
        if out.len() >= PAGE_BYTES {
            break;
        }
    }
    Ok(Page {
        text: out,
        next: Some(from).filter(|from| *from < text.len() && regex.find_at(text, *from).is_some()),
    })
}
