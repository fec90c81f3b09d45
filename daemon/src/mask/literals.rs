//! Searching for several literals at once.

use aho_corasick::{AhoCorasick, Match, MatchKind, Span, packed};

/// The SIMD searcher is asked for by name: left to choose, the general one may wait for a "rare" byte,
/// which is slow on base64 and on repeated text.
pub enum Literals {
    Packed(packed::Searcher),
    General(AhoCorasick),
}

impl Literals {
    pub fn new(literals: &[&str]) -> Self {
        let mut packed = packed::Config::new().match_kind(packed::MatchKind::LeftmostLongest).builder();
        packed.extend(literals).build().map(Self::Packed).unwrap_or_else(|| {
            let general = AhoCorasick::builder().match_kind(MatchKind::LeftmostLongest).build(literals);
            Self::General(general.expect("an environment is far below the automaton's limits"))
        })
    }

    /// The first match that starts at `from` or later.
    pub fn find(&self, text: &str, from: usize) -> Option<Match> {
        let span = Span::from(from..text.len());
        match self {
            Self::Packed(searcher) => searcher.find_in(text, span),
            Self::General(searcher) => searcher.find(aho_corasick::Input::new(text).span(span)),
        }
    }
}
