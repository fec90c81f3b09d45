//! What is counted, and how.

/// The tokeniser's time grows with the square of an unbroken run, so it gets no more than this at once.
const MAX_CHUNK_BYTES: usize = 4 << 10;

/// The o200k tokens of a text. The first call loads tables that are never freed, so the daemon does not call it.
pub fn count_tokens(mut text: &str) -> u64 {
    let mut tokens = 0;
    while !text.is_empty() {
        let (chunk, rest) = text.split_at(chunk_end(text));
        tokens += tiktoken_rs::o200k_base_singleton().encode_ordinary(chunk).len() as u64;
        text = rest;
    }
    tokens
}

/// No token spans the end of a word, so a cut there leaves the count exact.
fn chunk_end(text: &str) -> usize {
    if text.len() <= MAX_CHUNK_BYTES {
        return text.len();
    }
    let limit = text.floor_char_boundary(MAX_CHUNK_BYTES);
    let mut stops = text[..limit].rmatch_indices([' ', '\n', '"', ',', '.', '。', '，']).map(|(at, _)| at);
    stops.find(|at| text[..*at].ends_with(char::is_alphanumeric)).unwrap_or(limit)
}

/// What a model is shown of a tool definition: its name, description and input schema, as compact JSON.
pub fn counted_part(definition: &str) -> String {
    const KEYS: [&str; 3] = ["name", "description", "inputSchema"];
    let mut part = weir_proto::json::Object::default();
    for (key, value) in KEYS.into_iter().zip(weir_proto::json::fields(definition, KEYS)) {
        if let Some(value) = value {
            part.set(key, value);
        }
    }
    weir_proto::json::minify(&part.to_string())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn chunks_count_as_the_whole_does() {
        let text = r#"{"name":"read_file","n":12345} It's a file.\n\n  读取文件，然后返回。 "#.repeat(400);
        let whole = tiktoken_rs::o200k_base_singleton().encode_ordinary(&text).len() as u64;
        assert_eq!((count_tokens(&text), count_tokens("hello world")), (whole, 2));
    }

    #[test]
    fn a_million_spaces_are_counted() {
        assert!((7000..9000).contains(&count_tokens(&" ".repeat(1_000_000))));
    }
}
