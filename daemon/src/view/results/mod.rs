//! Shortened results. Nothing is thrown away: the original is stored first, and if it cannot be, the
//! result passes whole.

mod reading;
mod store;
mod summary;

use std::borrow::Cow;
use std::collections::VecDeque;
use std::io::ErrorKind;
use std::sync::Arc;

use weir_proto::json::{self, Object};

pub use self::store::ResultStore;
use super::{Said, helpers, text_block};
use crate::config::ShortenLimits;
use crate::identity::digest;
use crate::ledger::Original;
use crate::random;

const META_KEY: &str = "weir/result";
/// For how many handles the ledger can be told which tool a re-read belongs to.
const REMEMBERED_HANDLES: usize = 256;

/// The server, by its place in the plan, and the tool that a result came from.
type Source = (usize, Arc<str>);

/// One connection's access to the stored results.
pub struct Results {
    store: Arc<ResultStore>,
    /// Only a connection with the same scope can read what this one stores.
    scope: String,
    sources: VecDeque<(String, Source)>,
    /// What the notices call `read_result`, which yields its name to a server's tool.
    pub(super) helper_name: String,
}

pub struct Shortened {
    /// The `result` to send.
    pub result: String,
    /// The text that the model would have read, and the text that it reads instead.
    pub original: Original,
    pub sent: String,
}

impl Results {
    pub fn new(store: Arc<ResultStore>, scope: String) -> Self {
        Self { store, scope, sources: VecDeque::new(), helper_name: String::new() }
    }

    /// `None` leaves the result as it is.
    pub fn shorten(
        &mut self,
        result: &str,
        limits: &ShortenLimits,
        source: (usize, &Arc<str>),
    ) -> Option<Shortened> {
        if result.len() <= limits.min_compress_length {
            return None;
        }
        let [content, structured, is_error] =
            json::fields(result, ["content", "structuredContent", "isError"]);
        if is_error == Some("true") {
            return None;
        }
        let mut runs = runs(content.and_then(json::items).unwrap_or_default());
        let texts: Vec<&str> = runs.iter().filter_map(|run| run.text.as_deref()).collect();
        let all_text: Cow<str> = if let [only] = texts[..] { only.into() } else { texts.join("\n").into() };
        // Some clients show only the text and some only the structured copy, so both go into the text.
        let structured =
            structured.filter(|structured| *structured != "null" && !repeats(structured, &all_text));
        // A model is shown one copy, so no more than one is counted as saved.
        let original = Original::of(
            structured.filter(|structured| structured.len() > all_text.len()).unwrap_or(&all_text),
        );
        runs.extend(structured.map(|structured| Run { blocks: Vec::new(), text: Some(structured.into()) }));
        let (mut content, mut sent, mut first_handle) = (Vec::new(), String::new(), None);
        for Run { blocks, text } in runs {
            let text = text.unwrap_or_default();
            let Some((handle, [summary, notice])) = self.shorten_part(&text, limits).ok()? else {
                content.extend(blocks.is_empty().then(|| text_block(&text)));
                content.extend(blocks.into_iter().map(str::to_owned));
                sent += &text;
                continue;
            };
            let shell = if let [only] = blocks[..] { only } else { r#"{"type":"text"}"# };
            content.extend([json::set(shell, &["text"], &json::encode(&summary)), text_block(&notice)]);
            sent.extend([summary, notice]);
            self.sources.push_front((handle.clone(), (source.0, source.1.clone())));
            self.sources.truncate(REMEMBERED_HANDLES);
            first_handle.get_or_insert(handle);
        }
        let reference = reference(&first_handle?, Some(0));
        let mut short = Object::parse(result)?.with("content", json::array(content));
        short.remove("structuredContent");
        short.set("_meta", json::set(short.get("_meta").unwrap_or("{}"), &[META_KEY], &reference));
        Some(Shortened { result: short.to_string(), original, sent })
    }

    /// Stores a text, and returns its handle with its summary and a notice. `None` where that gains nothing.
    fn shorten_part(
        &self,
        original: &str,
        limits: &ShortenLimits,
    ) -> std::io::Result<Option<(String, [String; 2])>> {
        if original.chars().nth(limits.min_compress_length).is_none() {
            return Ok(None);
        }
        let (summary, handle, helper) = (summary::of(original, limits), random::hex(8), &self.helper_name);
        let (left_out, how) = match summary.rest {
            Some(offset) => (
                "its end is".to_owned(),
                format!(r#"{{"handle":"{handle}","offset":{offset}}}, or give "grep""#),
            ),
            None => (
                "the marked array items, keys and ends of strings are".to_owned(),
                format!(
                    r#"{{"handle":"{handle}"}} for pages, or add "pointer" (such as "/key/3") or "grep""#
                ),
            ),
        };
        let size = original.len();
        let notice = format!(
            "[Shortened from {size} bytes: {left_out} left out here. The source is intact. To read on, call {helper} {how}.]"
        );
        if summary.text.len() + notice.len() >= size {
            return Ok(None);
        }
        let saved = self.store.save(&self.file_name(&handle), original);
        saved
            .inspect_err(|error| tracing::warn!("a result passes whole, as it cannot be stored: {error}"))?;
        Ok(Some((handle, [summary.text, notice])))
    }

    /// Answers `read_result`, and says whose result it was about if that is known.
    pub(super) fn read(&self, asked: &str) -> (Said, Option<Source>) {
        let asked = helpers::arguments(asked);
        let handle = json::get_str(&asked, &["handle"]).unwrap_or_default();
        let said = match self.page(&handle, &asked) {
            Ok(page) => {
                let more =
                    page.next.map(|next| format!("[There is more: call again with \"offset\":{next}.]"));
                let texts = [page.text].into_iter().chain(more).collect();
                Said { texts, is_error: false, meta: Some((META_KEY, reference(&handle, page.next))) }
            }
            Err(reason) => Said::error(reason),
        };
        (said, self.sources.iter().find(|(known, _)| *known == handle).map(|(_, source)| source.clone()))
    }

    /// One page of a stored result, for the arguments of `read_result`.
    pub fn page(&self, handle: &str, asked: &str) -> Result<reading::Page, String> {
        let offset = helpers::number(asked, "offset")?.unwrap_or(0);
        let given = |key| json::get_str(asked, &[key]).filter(|text| !text.is_empty());
        let file = self.store.open(&self.file_name(handle)).map_err(|error| match error.kind() {
            ErrorKind::NotFound => "No result has this handle: it has expired, or the handle is mistyped. Call the tool again if that is safe.".to_owned(),
            _ => reading::unreadable(error),
        })?;
        let (pointer, pattern) = (given("pointer"), given("grep"));
        if pointer.is_none() && pattern.is_none() {
            return reading::page_of_file(file, offset);
        }
        let whole = reading::whole(file)?;
        let part = pointer.map_or(Ok(&*whole), |pointer| reading::point(&whole, &pointer))?;
        pattern.map_or_else(
            || reading::page_of_text(part, offset),
            |pattern| reading::grep(part, &pattern, offset),
        )
    }

    /// Whatever a client gives as a handle, this is a plain name inside the folder.
    fn file_name(&self, handle: &str) -> String {
        format!("{:032x}", u128::from_be_bytes(digest([&self.scope, handle])))
    }
}

fn reference(handle: &str, next: Option<usize>) -> String {
    let reference = Object::default().with("handle", json::encode(handle));
    next.into_iter()
        .fold(reference, |reference, next| reference.with("nextOffset", next.to_string()))
        .to_string()
}

/// Blocks that are shortened as one: plain text blocks in a row, or any other block alone.
struct Run<'a> {
    blocks: Vec<&'a str>,
    /// `None` for what is not text.
    text: Option<Cow<'a, str>>,
}

fn runs(blocks: Vec<&str>) -> Vec<Run<'_>> {
    let (mut runs, mut follows_plain): (Vec<Run>, bool) = (Vec::new(), false);
    for block in blocks {
        let [kind, text, annotations, extras] = json::fields(block, ["type", "text", "annotations", "_meta"]);
        let text = text.filter(|_| kind == Some("\"text\"")).and_then(json::string);
        let is_plain = text.is_some() && annotations.or(extras).is_none_or(|value| value == "null");
        match (runs.last_mut(), &text) {
            (Some(Run { blocks, text: Some(joined) }), Some(more)) if is_plain && follows_plain => {
                blocks.push(block);
                joined.to_mut().extend(["\n", more]);
            }
            _ => runs.push(Run { blocks: vec![block], text }),
        }
        follows_plain = is_plain;
    }
    runs
}

/// Whether structured content only says again what the text says, perhaps under one key.
fn repeats(structured: &str, text: &str) -> bool {
    let is_same = |value: &str| match json::string(value) {
        Some(string) => string == text,
        None => value == text || json::minify(value) == json::minify(text),
    };
    let wrapper = Object::parse(structured).filter(|object| object.len() == 1);
    wrapper.is_some_and(|wrapper| wrapper.iter().all(|(_, value)| is_same(value))) || is_same(structured)
}
