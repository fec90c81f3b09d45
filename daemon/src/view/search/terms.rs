//! Cutting text into the terms that are matched: the words of identifiers, stemmed, and pairs of
//! characters for scripts that are written without spaces.

use rust_stemmers::{Algorithm, Stemmer};

/// English words that say nothing about which tool is meant.
const STOP_WORDS: &str = "a about all also am an and any are as at be been being but by can could did do does \
    for from had has have help how i if in into is it its just let like ll m may me might my need of on or our \
    please re s should so some such t than that the their them then there these they this those to tool us ve \
    want was we were what when where which while who why will with would you your";

pub struct Terms {
    stemmer: Stemmer,
    stop_words: std::collections::HashSet<&'static str>,
}

impl Default for Terms {
    fn default() -> Self {
        Self {
            stemmer: Stemmer::create(Algorithm::English),
            stop_words: STOP_WORDS.split_whitespace().collect(),
        }
    }
}

impl Terms {
    pub fn of(&self, text: &str) -> Vec<String> {
        runs(text).flat_map(|run| self.of_run(run)).collect()
    }

    /// The terms of one of [`runs`].
    pub fn of_run(&self, run: &str) -> Vec<String> {
        let (mut terms, characters) = (Vec::new(), Vec::from_iter(run.chars()));
        for piece in characters.chunk_by(|a, b| is_unspaced(*a) == is_unspaced(*b)) {
            if is_unspaced(piece[0]) {
                terms
                    .extend(piece.iter().map(char::to_string).chain(piece.windows(2).map(String::from_iter)));
                continue;
            }
            let words = split_identifier(piece);
            // Whoever writes "github" must find "GitHub".
            let whole = (words.len() > 1).then(|| String::from_iter(piece));
            let lowered = words.into_iter().chain(whole).map(|word| word.to_lowercase());
            terms.extend(
                lowered
                    .filter(|word| !self.stop_words.contains(&**word))
                    .map(|word| self.stemmer.stem(&word).into_owned()),
            );
        }
        terms
    }
}

/// The unbroken runs of letters and digits.
pub fn runs(text: &str) -> impl Iterator<Item = &str> {
    text.split(|character: char| !character.is_alphanumeric()).filter(|run| !run.is_empty())
}

/// Han, kana, Hangul and Thai.
fn is_unspaced(character: char) -> bool {
    matches!(character, '\u{0e00}'..='\u{0e7f}' | '\u{3040}'..='\u{30ff}' | '\u{3400}'..='\u{9fff}' | '\u{ac00}'..='\u{d7af}' | '\u{f900}'..='\u{faff}' | '\u{ff66}'..='\u{ff9f}' | '\u{20000}'..='\u{3134f}')
}

/// `parseHTTPHeader2` is `parse`, `HTTP`, `Header` and `2`.
fn split_identifier(identifier: &[char]) -> Vec<String> {
    let mut words = vec![String::new()];
    for (at, &character) in identifier.iter().enumerate() {
        let starts_word = at.checked_sub(1).map(|before| identifier[before]).is_some_and(|before| {
            // The `s` of `URLs` starts no word.
            let lower_follows =
                identifier[at + 1..].iter().take_while(|next| next.is_lowercase()).count() > 1;
            (character.is_uppercase() && (before.is_lowercase() || lower_follows))
                || character.is_numeric() != before.is_numeric()
        });
        match words.last_mut() {
            Some(word) if !starts_word => word.push(character),
            _ => words.push(character.into()),
        }
    }
    words
}
