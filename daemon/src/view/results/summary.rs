//! What stands in for a long text: JSON keeps its structure, and anything else its beginning.

use std::fmt::Write;

use weir_proto::json::{self, Object};

use crate::config::ShortenLimits;

const MAX_STRING_CHARS: usize = 200;
/// Deeper values are left out. It also bounds how often the text is scanned.
const MAX_DEPTH: usize = 12;

pub struct Summary {
    pub text: String,
    /// For a text that was only cut: the offset at which the rest begins.
    pub rest: Option<usize>,
}

pub fn of(original: &str, limits: &ShortenLimits) -> Summary {
    let trimmed = original.trim();
    if trimmed.starts_with(['{', '[']) && json::is_valid(trimmed) {
        let mut outline = String::new();
        write_outline(&mut outline, trimmed, limits, MAX_DEPTH);
        return Summary { text: outline, rest: None };
    }
    match original.char_indices().nth(limits.max_text_length) {
        Some((cut, _)) => {
            Summary { text: format!("{}\n{}", &original[..cut], marker(original)), rest: Some(cut) }
        }
        None => Summary { text: original.to_owned(), rest: None },
    }
}

fn marker(whole: &str) -> String {
    format!("[truncated, {} chars total]", whole.chars().count())
}

/// Writes valid JSON of about `max_text_length` at most. What it keeps has the bytes that it had.
fn write_outline(out: &mut String, value: &str, limits: &ShortenLimits, depth: usize) {
    let has_room = |out: &String| out.len() < limits.max_text_length && depth > 0;
    let separate = |out: &mut String, index: usize| out.extend((index > 0).then_some(','));
    if let Some((items, count)) = json::first_items(value, limits.max_array_items) {
        out.push('[');
        let mut shown = 0;
        while shown < items.len() && has_room(out) {
            separate(out, shown);
            write_outline(out, items[shown], limits, depth - 1);
            shown += 1;
        }
        if shown < count {
            separate(out, shown);
            let _ = write!(out, "\"... {} more items ({count} total)\"", count - shown);
        }
        out.push(']');
    } else if let Some((object, count)) = Object::parse_first(value, limits.max_text_length.saturating_add(1))
    {
        out.push('{');
        for (index, (key, member)) in object.iter().enumerate() {
            separate(out, index);
            if !has_room(out) {
                let _ = write!(out, "\"...\":\"{} more keys ({count} total)\"", count - index);
                break;
            }
            write_string(out, key);
            out.push(':');
            write_outline(out, member, limits, depth - 1);
        }
        out.push('}');
    } else if value.len() <= MAX_STRING_CHARS + 2 {
        out.push_str(value);
    } else {
        write_string(out, &json::string(value).unwrap_or(value.into()));
    }
}

fn write_string(out: &mut String, text: &str) {
    match text.char_indices().nth(MAX_STRING_CHARS) {
        Some((cut, _)) => out.push_str(&json::encode(&format!("{}... {}", &text[..cut], marker(text)))),
        None => out.push_str(&json::encode(text)),
    }
}
