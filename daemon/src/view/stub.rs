//! A tool's stub: its real name and annotations, one line, and one open object for its arguments.

use std::ops::RangeInclusive;

use weir_proto::json::{self, Object};

use crate::config::Mode;
use crate::ledger::counted_part;

/// opencode closes every root schema, so an open root would tell its model that the tool takes nothing.
/// A nested open object survives in every client.
const OPEN_ARGUMENTS: &str = r#"{"type":"object","properties":{"args":{"type":"object"}}}"#;

/// The width of a stub's line. A character of Chinese or Japanese counts as three.
const LINE_BYTES: RangeInclusive<usize> = 40..=64;
/// The line and the required names together. Many names say much of a tool, so the line yields to them.
const DESCRIPTION_BYTES: usize = 80;

/// Words that say nothing at the end of a line that was cut.
const DANGLING: [&str; 20] = [
    "a", "an", "the", "and", "or", "of", "to", "in", "on", "for", "from", "with", "by", "as", "at", "that",
    "is", "its", "using", "-",
];

pub fn of(definition: &str, mode: Mode) -> Object<'_> {
    let required = json::get(definition, &["inputSchema", "required"])
        .and_then(|names| serde_json::from_str::<Vec<String>>(names).ok());
    let required = required.filter(|names| mode.explains_stubs() && !names.is_empty());
    let names = required.map(|names| format!(" ({})", names.join(","))).unwrap_or_default();
    let room = DESCRIPTION_BYTES.saturating_sub(names.len()).clamp(*LINE_BYTES.start(), *LINE_BYTES.end());
    let line = one_line(&json::get_str(definition, &["description"]).unwrap_or_default(), room) + &names;
    Object::parse(definition)
        .unwrap_or_default()
        .with("description", json::encode(line.trim_start()))
        .with("inputSchema", OPEN_ARGUMENTS)
}

/// How many bytes less the model is shown with a stub.
pub fn saving(definition: &str, mode: Mode) -> usize {
    counted_part(definition).len().saturating_sub(counted_part(&of(definition, mode).to_string()).len())
}

/// A stub is also the only way to pass arguments to a tool whose schema clients reject.
pub fn is_worthwhile(definition: &str, mode: Mode) -> bool {
    !has_object_root(definition) || saving(definition, mode) > 0
}

pub fn has_object_root(definition: &str) -> bool {
    json::get(definition, &["inputSchema", "type"]) == Some("\"object\"")
}

/// The definition, made fit for clients that drop a whole list for one schema without a type.
pub fn with_object_root(definition: &str) -> Object<'_> {
    let whole = Object::parse(definition).unwrap_or_default();
    if has_object_root(definition) {
        return whole;
    }
    whole.with(
        "inputSchema",
        json::set(json::get(definition, &["inputSchema"]).unwrap_or("{}"), &["type"], "\"object\""),
    )
}

/// The first sentence of a description, cut between words to at most `limit` bytes.
pub fn one_line(description: &str, limit: usize) -> String {
    let mut lines = description.lines().map(|line| line.trim_start_matches(['#', ' ', '\t']).trim_end());
    let first = lines.find(|line| line.contains(char::is_alphanumeric)).unwrap_or_default();
    let is_end = |(at, mark): &(usize, char)| match mark {
        '.' | '!' | '?' => {
            first[at + 1..].starts_with(' ')
                && !["e.g", "i.e", " vs", " etc"].iter().any(|short| first[..*at].ends_with(short))
        }
        _ => matches!(mark, '。' | '！' | '？'),
    };
    let sentence = first[..first.char_indices().find(is_end).map_or(first.len(), |(at, _)| at)]
        .trim_end_matches(['.', ':']);
    if sentence.len() <= limit {
        return sentence.to_owned();
    }
    let mut kept = &sentence[..sentence.floor_char_boundary(limit + 1)];
    kept =
        kept.rsplit_once(' ').filter(|(words, _)| words.len() > limit / 2).map_or(kept, |(words, _)| words);
    // Half a parenthesis reads as the list of arguments.
    kept =
        kept.rsplit_once(" (").filter(|(_, inside)| !inside.contains(')')).map_or(kept, |(before, _)| before);
    while let Some((before, _)) = kept.rsplit_once(' ').filter(|(_, last)| DANGLING.contains(last)) {
        kept = before;
    }
    format!("{}…", kept.trim_end_matches([',', ';', ':']))
}

#[cfg(test)]
mod tests {
    use super::one_line;

    #[test]
    fn a_line_is_the_first_sentence_cut_between_words() {
        for (description, line) in [
            ("\n  Reads v1.2 files, e.g. logs. Slowly.", "Reads v1.2 files, e.g. logs"),
            ("Lists all of the things in the folder that you name", "Lists all of the things…"),
            ("读取文件。很快。", "读取文件"),
            ("读取文件读取文件读取文件读取文件", "读取文件读取文件读取…"),
        ] {
            assert_eq!(one_line(description, 30), line);
        }
    }
}
