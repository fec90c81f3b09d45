//! What a server asks for in `WWW-Authenticate: Bearer` (RFC 6750, RFC 9728).

use reqwest::header::{HeaderMap, WWW_AUTHENTICATE};
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Challenge {
    pub resource_metadata: Option<String>,
    pub scope: Option<String>,
    pub insufficient_scope: bool,
}

impl Challenge {
    pub fn find(headers: &HeaderMap) -> Option<Self> {
        let mut values = headers.get_all(WWW_AUTHENTICATE).iter();
        values.find_map(|value| Self::parse(&String::from_utf8_lossy(value.as_bytes())))
    }

    pub fn scopes(&self) -> impl Iterator<Item = &str> {
        self.scope.as_deref().unwrap_or_default().split_whitespace()
    }

    /// One header may hold several challenges: a word without `=` starts the next.
    fn parse(header: &str) -> Option<Self> {
        const SEPARATORS: [char; 3] = [' ', '\t', ','];
        let mut bearer: Option<Self> = None;
        let mut rest = header.trim_start_matches(SEPARATORS);
        while !rest.is_empty() {
            let (word, after) = rest.split_at(rest.find([' ', '\t', ',', '=']).unwrap_or(rest.len()));
            if let Some(text) = after.trim_start().strip_prefix('=') {
                let value;
                (value, rest) = parameter_value(text.trim_start());
                match (&mut bearer, word.to_ascii_lowercase().as_str()) {
                    (Some(bearer), "resource_metadata") => bearer.resource_metadata = Some(value),
                    (Some(bearer), "scope") => bearer.scope = Some(value),
                    (Some(bearer), "error") => bearer.insufficient_scope = value == "insufficient_scope",
                    _ => {}
                }
            } else if bearer.is_some() {
                break;
            } else {
                bearer = word.eq_ignore_ascii_case("bearer").then(Self::default);
                rest = after;
            }
            rest = rest.trim_start_matches(SEPARATORS);
        }
        bearer
    }
}

/// A quoted string or a bare word, and what follows it.
fn parameter_value(text: &str) -> (String, &str) {
    let Some(quoted) = text.strip_prefix('"') else {
        let (value, rest) = text.split_at(text.find([' ', ',']).unwrap_or(text.len()));
        return (value.to_owned(), rest);
    };
    let (mut value, mut characters) = (String::new(), quoted.chars());
    while let Some(character) = characters.next().filter(|character| *character != '"') {
        value.extend(if character == '\\' { characters.next() } else { Some(character) });
    }
    (value, characters.as_str())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn only_the_bearer_challenge_counts() {
        let header = r#"Basic scope="x", bearer Error=insufficient_scope,scope = "a b", DPoP scope="y""#;
        let expected =
            Challenge { scope: Some("a b".into()), insufficient_scope: true, ..Default::default() };
        assert_eq!(Challenge::parse(header), Some(expected));
        assert_eq!(Challenge::parse(r#"Basic realm="Bearer scope=x""#), None);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn a_quoted_description_never_leaks_into_the_scope(text in r#"([ ,="\\é]|scope=|Bearer){0,12}"#) {
            let quoted = text.replace('\\', r"\\").replace('"', "\\\"");
            let challenge = Challenge::parse(&format!(r#"Bearer scope="a", error_description="{quoted}""#));
            prop_assert_eq!(challenge.unwrap().scope, Some("a".to_owned()));
            prop_assert!(Challenge::parse(&text).is_none() || text.contains("Bearer"));
        }
    }
}
