//! Checks JSON and finds where its values end, without decoding any. Every message passes through here,
//! and most of a message is one string, so strings are read a block at a time. Nesting has no limit.

use wide::u8x16;

const LANE: usize = 16;
const BLOCK: usize = 64;

pub(crate) enum Key<'a> {
    /// One that is known to have no escapes, without its quotes.
    Plain(&'a str),
    Quoted(&'a str),
}

/// Visits each member of the object that is the whole of `text`.
pub(crate) fn members<'a>(text: &'a str, mut visit: impl FnMut(Key<'a>, &'a str)) -> Option<()> {
    let bytes = text.as_bytes();
    sequence(bytes, b'{', b'}', |at| {
        let inside = expect(bytes, at, b'"')?;
        let (key_end, key) = match short_string(bytes, inside) {
            Some(end) => (end, Key::Plain(&text[inside..end - 1])),
            None => long_string(bytes, inside).map(|end| (end, Key::Quoted(&text[at..end])))?,
        };
        let start = colon(bytes, key_end)?;
        let end = value(bytes, start)?;
        visit(key, &text[start..end]);
        Some(end)
    })
}

/// Visits each item of the array that is the whole of `text`.
pub(crate) fn items<'a>(text: &'a str, mut visit: impl FnMut(&'a str)) -> Option<()> {
    sequence(text.as_bytes(), b'[', b']', |at| {
        value(text.as_bytes(), at).inspect(|end| visit(&text[at..*end]))
    })
}

pub(crate) fn is_one_value(text: &str) -> bool {
    let bytes = text.as_bytes();
    value(bytes, space(bytes, 0)).is_some_and(|end| space(bytes, end) == bytes.len())
}

/// `element` takes where one starts and returns where it ends, as do the functions below.
fn sequence(
    bytes: &[u8],
    open: u8,
    close: u8,
    mut element: impl FnMut(usize) -> Option<usize>,
) -> Option<()> {
    let mut at = space(bytes, expect(bytes, space(bytes, 0), open)?);
    if bytes.get(at) != Some(&close) {
        at = space(bytes, element(at)?);
        while bytes.get(at) == Some(&b',') {
            at = space(bytes, element(space(bytes, at + 1))?);
        }
    }
    (space(bytes, expect(bytes, at, close)?) == bytes.len()).then_some(())
}

fn value(bytes: &[u8], mut at: usize) -> Option<usize> {
    let mut open = Nesting::default();
    loop {
        at = match *bytes.get(at)? {
            b'"' => string(bytes, at + 1)?,
            bracket @ (b'{' | b'[') => {
                let (inner, is_object) = (space(bytes, at + 1), bracket == b'{');
                if *bytes.get(inner)? != closer(is_object) {
                    open.push(is_object);
                    at = if is_object { key(bytes, inner)? } else { inner };
                    continue;
                }
                inner + 1
            }
            b't' => word(bytes, at, b"true")?,
            b'f' => word(bytes, at, b"false")?,
            b'n' => word(bytes, at, b"null")?,
            _ => number(bytes, at)?,
        };
        // A value has ended. So may the containers around it, or else the next value starts.
        loop {
            let Some(is_object) = open.innermost() else { return Some(at) };
            at = space(bytes, at);
            if bytes.get(at) == Some(&b',') {
                at = space(bytes, at + 1);
                at = if is_object { key(bytes, at)? } else { at };
                break;
            }
            at = expect(bytes, at, closer(is_object))?;
            open.pop();
        }
    }
}

fn closer(is_object: bool) -> u8 {
    if is_object { b'}' } else { b']' }
}

/// Returns where the key's value starts, as does `colon`.
#[inline(always)]
fn key(bytes: &[u8], at: usize) -> Option<usize> {
    colon(bytes, string(bytes, expect(bytes, at, b'"')?)?)
}

#[inline(always)]
fn colon(bytes: &[u8], at: usize) -> Option<usize> {
    Some(space(bytes, expect(bytes, space(bytes, at), b':')?))
}

/// `at` is just after the opening quote, here and below.
#[inline(always)]
fn string(bytes: &[u8], at: usize) -> Option<usize> {
    short_string(bytes, at).or_else(|| long_string(bytes, at))
}

/// Most strings are keys, which have no escapes and end within one lane. `None` leaves the rest undecided.
#[inline(always)]
fn short_string(bytes: &[u8], at: usize) -> Option<usize> {
    // Near the end of the text, the lane is the last whole one.
    let start = at.min(bytes.len().checked_sub(LANE)?);
    let lane = u8x16::from_array(*bytes[start..].first_chunk()?);
    let marks = (is(lane, b'"') | is(lane, b'\\') | is_control(lane)).to_bitmask() >> (at - start);
    expect(bytes, at + std::num::NonZero::new(marks)?.trailing_zeros() as usize, b'"')
}

/// Each mask has one bit for each byte of a block, so that the usual escapes cost no branch.
fn long_string(bytes: &[u8], mut at: usize) -> Option<usize> {
    // 1 if the last block ended with the backslash of an escape.
    let mut carried = 0;
    loop {
        let block = Block::at(bytes, at);
        let (quotes, backslashes) = (block.mask(|lane| is(lane, b'"')), block.mask(|lane| is(lane, b'\\')));
        let mut openers = backslashes & !carried;
        while let doubled @ 1.. = openers & (openers << 1) {
            openers ^= 1 << doubled.trailing_zeros();
        }
        let escaped = openers << 1 | carried;
        let ends = (quotes & !escaped) | block.mask(is_control);
        let inside = ends.wrapping_sub(1) & !ends;
        let usual = quotes | backslashes | block.mask(|lane| is(lane, b'n') | is(lane, b't'));
        let mut unusual = escaped & inside & !usual;
        while unusual != 0 {
            match &bytes[at + unusual.trailing_zeros() as usize..] {
                [b'/' | b'b' | b'f' | b'r', ..] => {}
                [b'u', digits @ ..] if digits.get(..4)?.iter().all(u8::is_ascii_hexdigit) => {}
                _ => return None,
            }
            unusual &= unusual - 1;
        }
        if ends != 0 {
            return expect(bytes, at + ends.trailing_zeros() as usize, b'"');
        }
        (at, carried) = (at + BLOCK, openers >> (BLOCK - 1));
    }
}

struct Block([u8x16; BLOCK / LANE]);

impl Block {
    /// Places past the end hold a control character.
    #[inline]
    fn at(bytes: &[u8], at: usize) -> Self {
        let rest = bytes.get(at..).unwrap_or_default();
        let block: [u8; BLOCK] = rest.first_chunk().copied().unwrap_or_else(|| {
            let mut padded = [0; BLOCK];
            padded[..rest.len()].copy_from_slice(rest);
            padded
        });
        Self(std::array::from_fn(|lane| u8x16::from_array(block.as_chunks().0[lane])))
    }

    #[inline]
    fn mask(&self, test: impl Fn(u8x16) -> u8x16) -> u64 {
        self.0.iter().rfold(0, |mask, lane| mask << LANE | u64::from(test(*lane).to_bitmask()))
    }
}

fn is(lane: u8x16, byte: u8) -> u8x16 {
    lane.simd_eq(u8x16::splat(byte))
}

fn is_control(lane: u8x16) -> u8x16 {
    lane.min(u8x16::splat(0x1f)).simd_eq(lane)
}

fn number(bytes: &[u8], start: usize) -> Option<usize> {
    let digits = |at: usize| {
        Some(at + bytes.get(at..)?.iter().take_while(|byte| byte.is_ascii_digit()).count())
            .filter(|end| *end > at)
    };
    let after = |at: usize, any: &[u8]| bytes.get(at).filter(|byte| any.contains(byte)).map(|_| at + 1);
    let whole = after(start, b"-").unwrap_or(start);
    let mut at = after(whole, b"0").or_else(|| digits(whole))?;
    if let Some(fraction) = after(at, b".") {
        at = digits(fraction)?;
    }
    after(at, b"eE").map_or(Some(at), |exponent| digits(after(exponent, b"+-").unwrap_or(exponent)))
}

fn word(bytes: &[u8], at: usize, word: &[u8]) -> Option<usize> {
    bytes[at..].starts_with(word).then_some(at + word.len())
}

fn expect(bytes: &[u8], at: usize, byte: u8) -> Option<usize> {
    (bytes.get(at) == Some(&byte)).then_some(at + 1)
}

fn space(bytes: &[u8], mut at: usize) -> usize {
    while matches!(bytes.get(at), Some(b' ' | b'\t' | b'\n' | b'\r')) {
        at += 1;
    }
    at
}

/// A stack of whether each open container is an object, which allocates only beyond 64 levels.
#[derive(Default)]
struct Nesting {
    depth: usize,
    inner: u64,
    outer: Vec<u64>,
}

impl Nesting {
    fn push(&mut self, is_object: bool) {
        if self.depth > 0 && self.depth.is_multiple_of(64) {
            self.outer.push(self.inner);
        }
        (self.depth, self.inner) = (self.depth + 1, self.inner << 1 | u64::from(is_object));
    }

    fn pop(&mut self) {
        (self.depth, self.inner) = (self.depth - 1, self.inner >> 1);
        if self.depth.is_multiple_of(64) {
            self.inner = self.outer.pop().unwrap_or(0);
        }
    }

    fn innermost(&self) -> Option<bool> {
        (self.depth > 0).then_some(self.inner & 1 == 1)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;
    use serde::de::IgnoredAny;
    use serde_json::value::RawValue;

    use super::*;

    fn valid() -> impl Strategy<Value = String> {
        let string = r#""([a-z é]{0,20}|\\["\\/bfnrt]|\\u[0-9a-fA-F]{4}){0,6}""#;
        let leaves = prop_oneof![
            string,
            "-?(0|[1-9][0-9]{0,3})(\\.[0-9]{1,2})?([eE][+-]?[0-9]{1,3})?",
            "true|false|null"
        ];
        leaves.prop_recursive(4, 20, 4, move |inner| {
            let member = (string, "[ \t\r\n]?", inner.clone())
                .prop_map(|(key, gap, value)| format!("{gap}{key}{gap}:{gap}{value}{gap}"));
            prop_oneof![
                prop::collection::vec(inner, 0..4).prop_map(|items| format!("[{}]", items.join(" , "))),
                prop::collection::vec(member, 0..4).prop_map(|members| format!(" {{{}}}", members.join(","))),
            ]
        })
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 5000, rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn it_agrees_with_serde_json(mut text in valid(), at: prop::sample::Index, cut in 0..3usize, damage in "[\\[\\]{}\",:\\\\ue0.+ \x01\x1f-]?") {
            let start = text.floor_char_boundary(at.index(text.len() + 1));
            text.replace_range(start..text.ceil_char_boundary(start + cut), &damage);
            let is_valid = serde_json::from_str::<IgnoredAny>(&text).is_ok();
            prop_assert_eq!(is_one_value(&text), is_valid);
            prop_assert_eq!(members(&text, |_, _| {}).is_some(), is_valid && text.trim_start().starts_with('{'));
            let (mut ours, theirs) = (Vec::new(), serde_json::from_str::<Vec<&RawValue>>(&text).ok());
            let ours = items(&text, |item| ours.push(item)).map(|()| ours);
            prop_assert_eq!(ours, theirs.map(|items| items.into_iter().map(RawValue::get).collect()));
        }
    }

    #[test]
    fn an_escape_is_read_alike_at_every_place_in_a_block() {
        let pieces = [r"\\", r#"\""#, r"\n", r"\/", r"\u12aF", r"\u12", r"\x", r"\", "\"", "\t", "é", ""];
        for (first, second) in pieces.iter().flat_map(|first| pieces.map(|second| (first, second))) {
            for (before, after) in (0..2 * BLOCK + 2).flat_map(|before| [(before, 0), (before, BLOCK)]) {
                let text = format!("\"{}{first}{second}{}\"", "g".repeat(before), "g".repeat(after));
                assert_eq!(is_one_value(&text), serde_json::from_str::<IgnoredAny>(&text).is_ok(), "{text}");
            }
        }
    }

    #[test]
    fn deep_nesting_is_matched_all_the_way() {
        let (open, close) = (r#"[{"a":["#.repeat(100_000), "]}]".repeat(100_000));
        assert!(is_one_value(&format!("{open}{close}")));
        assert!(!is_one_value(&format!("{open}{}", close.replacen("]}]]}]", "]}]]]}", 1))));
    }
}
