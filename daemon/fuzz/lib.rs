//! What the fuzz targets share: turning the fuzzer's bytes into likely text.

use serde_json::Value;

/// The pieces of JSON and of JSON-RPC, and a filler that moves the rest across the scanner's blocks.
pub const JSON: &str = "{\"id\":|\"id\":|\"method\":|\"params\":|\"result\":|\"error\":|\"a\":|\"\\u0069d\":|null|true|\
                        false|\"x\"|{}|[]|[[[[[[[[|]]]]]]]]|\\u00e9|\\ud83d|\\ude00|\\\"|\\\\|é|😀|-0.5e+3|\r\n|\
                        18446744073709551616|0123456789abcde|{\"a\":1}|\u{a0}|\u{feff}";

/// ASCII stands for itself, and every other byte for one of `words`, which `|` separates.
pub fn spell(bytes: &[u8], words: &str) -> String {
    let words: Vec<&str> = words.split('|').collect();
    let mut text = String::new();
    for &byte in bytes {
        match byte.checked_sub(128) {
            Some(index) => text.push_str(words[usize::from(index) % words.len()]),
            None => text.push(byte.into()),
        }
    }
    text
}

/// The text that [`spell`] gives, in `N` parts. A NUL ends each.
pub fn parts<const N: usize>(bytes: &[u8], words: &str) -> [String; N] {
    let mut parts = bytes.splitn(N, |byte| *byte == 0);
    std::array::from_fn(|_| spell(parts.next().unwrap_or_default(), words))
}

/// `bytes` in pieces whose lengths go round `sizes`.
pub fn chunks<'a>(mut bytes: &'a [u8], sizes: &[u8]) -> Vec<&'a [u8]> {
    let mut sizes = sizes.iter().cycle().map(|size| usize::from(*size) + 1);
    let next = || {
        bytes
            .split_off(..sizes.next().unwrap_or(usize::MAX).min(bytes.len()))
            .filter(|piece| !piece.is_empty())
    };
    std::iter::from_fn(next).collect()
}

/// `None` also for what is JSON but too much for serde_json: deep nesting, a huge number, half a surrogate pair.
pub fn value(text: &str) -> Option<Value> {
    serde_json::from_str(text).ok()
}

pub fn is_json(text: &str) -> bool {
    serde_json::from_str::<serde::de::IgnoredAny>(text).is_ok()
}

/// An empty folder of a target's own, among the other files that fuzzing leaves.
pub fn scratch(target: &str) -> std::path::PathBuf {
    let folder = std::path::Path::new(env!("CARGO_MANIFEST_DIR")).join("scratch").join(target);
    let _ = std::fs::remove_dir_all(&folder);
    std::fs::create_dir_all(&folder).unwrap();
    folder
}
