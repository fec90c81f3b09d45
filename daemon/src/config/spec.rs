//! `--server ID:stdio:COMMAND:ARG:ARG`. Colons inside URLs and after drive letters do not separate, and
//! `\:` writes any other.

use anyhow::{Result, bail};

use super::Entry;
use crate::mask::Masker;

pub(super) fn parse(text: &str) -> Result<Entry> {
    let mut parts = text.splitn(3, ':');
    let (id, transport) = (parts.next().unwrap_or_default(), parts.next().unwrap_or_default());
    let rest = parts.next().unwrap_or_default();
    let mut entry = Entry::default();
    match transport.to_ascii_lowercase().as_str() {
        "stdio" if !id.is_empty() && !rest.is_empty() => {
            entry.command = split_words(rest).into_iter().map(Into::into).collect();
        }
        kind @ ("http" | "sse") if !id.is_empty() && !rest.is_empty() => {
            entry.url = Some(rest.to_owned());
            entry.options.remote.sse = kind == "sse";
        }
        // The rest is not quoted, as it may hold a secret.
        _ => {
            let id = Masker::default().text(id);
            bail!("--server {id}:... is not of the form ID:stdio:COMMAND:ARG:ARG, ID:http:URL or ID:sse:URL")
        }
    }
    entry.options.name = Some(id.to_owned());
    Ok(entry)
}

fn split_words(text: &str) -> Vec<String> {
    let mut words: Vec<String> = Vec::new();
    for piece in text.split(':') {
        match words.last_mut() {
            Some(word) if word.ends_with('\\') && !is_windows_path(word) => {
                word.pop();
                word.extend([":", piece]);
            }
            Some(word) if continues(word, piece) => word.extend([":", piece]),
            _ => words.push(piece.to_owned()),
        }
    }
    words
}

/// A Windows folder may end in a backslash, which then escapes nothing.
fn is_windows_path(word: &str) -> bool {
    word.starts_with(|letter: char| letter.is_ascii_alphabetic()) && word.get(1..3) == Some(":\\")
}

/// Whether the colon between `word` and `piece` belongs to a URL or a Windows path.
fn continues(word: &str, piece: &str) -> bool {
    if let Some((_, authority)) = word.split_once("://") {
        let head = piece.split(['/', '?', '#']).next().unwrap_or_default();
        let host = authority.rsplit(['@', ']']).next().unwrap_or_default();
        let in_brackets = authority.contains('[') && !authority.contains(']');
        let is_own_word = head.starts_with('@') || head.starts_with("--");
        let is_password = head.contains('@') && !is_own_word && !authority.contains(['@', ':']);
        let is_port =
            !head.is_empty() && head.bytes().all(|byte| byte.is_ascii_digit()) && !host.contains(':');
        return !authority.contains(['/', '?', '#']) && (in_brackets || is_password || is_port);
    }
    let value = word.rsplit('=').next().unwrap_or_default();
    let is_scheme = value.starts_with(|first: char| first.is_ascii_alphabetic())
        && value.chars().all(|character| character.is_ascii_alphanumeric() || "+.-".contains(character));
    is_scheme && (piece.starts_with("//") || (value.len() == 1 && piece.starts_with(['\\', '/'])))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn urls_and_drive_letters_survive() {
        for words in [
            vec!["npx", "-y", "@scope/pkg", "/tmp"],
            vec!["proxy", "https://x", "--flag", "http://h:8080/a", "9"],
            vec!["db", "--url=postgres://user:pass@host:5432/db", "next"],
            vec!["get", "http://[::1]:80", "80"],
            vec!["tracker", "https://host", "--user=me@host", "https://host", "@scope/pkg"],
            vec![r"C:\bin\s.exe", r"--root=D:/data", r"E:\", "last"],
        ] {
            assert_eq!(split_words(&words.join(":")), words);
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn any_colon_can_be_escaped(words in prop::collection::vec("-[a-c0-9:é =]{0,8}", 1..5)) {
            let escaped: Vec<String> = words.iter().map(|word| word.replace(':', "\\:")).collect();
            prop_assert_eq!(split_words(&escaped.join(":")), words);
        }
    }
}
