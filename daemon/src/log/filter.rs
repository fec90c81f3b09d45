//! Which entries a reader wants. A filter rules most lines out by their bytes, before they are parsed.

use anyhow::{Context, Result, anyhow};
use globset::{GlobBuilder, GlobMatcher};
use jiff::{Timestamp, civil, tz::TimeZone};
use regex::bytes::Regex;
use weir_proto::json;

use super::Entry;

/// The filters of `weir logs` and `weir export`, and the parameters of the same names in the API.
#[derive(Clone, Debug, Default, clap::Args, serde::Deserialize, utoipa::IntoParams)]
#[serde(default)]
#[into_params(parameter_in = Query)]
pub struct Query {
    /// Only this server; `*` matches any text
    #[arg(long, short, value_name = "NAME")]
    pub server: Option<String>,
    /// Only calls of this tool and their replies; `*` matches any text
    #[arg(long, short, value_name = "NAME")]
    pub tool: Option<String>,
    /// Only this method and its replies; `*` matches any text
    #[arg(long, short, value_name = "NAME")]
    pub method: Option<String>,
    /// Only this connection
    #[arg(long, value_name = "ID")]
    pub connection: Option<String>,
    /// Only messages with this JSON-RPC id
    #[arg(long, value_name = "ID")]
    pub id: Option<String>,
    /// Only entries of this type
    #[arg(long = "type", value_name = "TYPE", value_parser = ["request", "response", "stderr", "info", "error"])]
    #[serde(rename = "type")]
    pub kind: Option<String>,
    /// Only what the client saw, or only what the server saw instead
    #[arg(long, value_name = "SIDE", value_parser = ["client", "server"])]
    pub side: Option<String>,
    /// Only error replies, failed tool calls and Weir's own errors
    #[arg(long, short, alias = "error")]
    pub errors: bool,
    /// Only entries that contain this text, in any letter case
    #[arg(long, short, value_name = "TEXT")]
    pub grep: Option<String>,
    /// From this time on: a span back from now (15m, 2h, 7d), a date, or a date and time
    #[arg(long, value_name = "TIME")]
    pub since: Option<String>,
    /// Before this time
    #[arg(long, value_name = "TIME")]
    pub until: Option<String>,
}

/// A span of time, from `since` up to but without `until`.
#[derive(Clone, Copy, Debug, Default)]
pub struct Period {
    pub since: Option<Timestamp>,
    pub until: Option<Timestamp>,
}

impl Period {
    pub fn parse(since: Option<&str>, until: Option<&str>) -> Result<Self> {
        Ok(Self { since: since.map(parse_time).transpose()?, until: until.map(parse_time).transpose()? })
    }

    pub fn contains(&self, time: Timestamp) -> bool {
        self.since.is_none_or(|since| since <= time) && self.until.is_none_or(|until| time < until)
    }
}

/// A time without an offset is local.
fn parse_time(text: &str) -> Result<Timestamp> {
    let text = text.trim();
    let zone = TimeZone::system();
    let today = Timestamp::now().to_zoned_datetime(zone.clone()).date();
    let local = match text.to_ascii_lowercase().as_str() {
        "today" => Some(today.into()),
        "yesterday" => today.yesterday().ok().map(civil::DateTime::from),
        _ => text
            .parse()
            .ok()
            .or_else(|| Some(today.to_datetime(text.parse().ok().filter(|_| text.contains(':'))?))),
    };
    let back =
        || Timestamp::now().checked_sub(humantime::parse_duration(text.trim_end_matches(" ago")).ok()?).ok();
    (text.parse().ok()).or_else(|| zone.to_timestamp(local?).ok()).or_else(back).ok_or_else(|| {
        anyhow!("{text:?} is not a time; write a span such as 15m or 7d, or 2026-03-31, 14:30 or 2026-03-31T14:30:00Z")
    })
}

enum Name {
    Any,
    Exact(String),
    Pattern(GlobMatcher),
}

impl Name {
    fn matches(&self, name: &str) -> bool {
        match self {
            Self::Any => true,
            Self::Exact(wanted) => wanted == name,
            Self::Pattern(pattern) => !name.is_empty() && pattern.is_match(name),
        }
    }
}

pub struct Filter {
    /// Each is found in every line that passes. The first is likely the rarest.
    needles: Vec<Regex>,
    /// For each of [`Self::NAMES`].
    names: [Name; 5],
    id: Option<String>,
    is_server_side: Option<bool>,
    errors: bool,
    pub period: Period,
}

impl Default for Filter {
    fn default() -> Self {
        Self::within(Period::default())
    }
}

impl Filter {
    pub fn within(period: Period) -> Self {
        Self {
            needles: Vec::new(),
            names: [const { Name::Any }; 5],
            id: None,
            is_server_side: None,
            errors: false,
            period,
        }
    }

    pub fn new(query: &Query) -> Result<Self> {
        let mut filter = Self::within(Period::parse(query.since.as_deref(), query.until.as_deref())?);
        let mut needles = Vec::new();
        if let Some(text) = query.grep.as_deref().filter(|text| !text.is_empty()) {
            // The text may stand in the JSON itself, in one of its strings, or in JSON inside a string.
            let escape =
                |text: &str| json::encode(text)[1..].strip_suffix('"').unwrap_or_default().to_owned();
            let spellings =
                [text.to_owned(), escape(text), escape(&escape(text)), escape_non_ascii(&escape(text))];
            needles.push(format!("(?i){}", spellings.map(|spelling| regex::escape(&spelling)).join("|")));
        }
        if let Some(id) = &query.id {
            let id = if json::is_valid(id) { id.clone() } else { json::encode(id) };
            needles.push(regex::escape(&format!(r#""id":{id},"#)));
            filter.id = Some(id);
        }
        if query.errors {
            // Without the opening quotes, which a search would stop at all the time.
            needles.push(r#"failed":true|error","#.to_owned());
            filter.errors = true;
        }
        filter.is_server_side = query.side.as_ref().map(|side| side == "server");
        if filter.is_server_side == Some(true) {
            needles.push(r#""side":"server""#.to_owned());
        }
        let wanted = [&query.tool, &query.connection, &query.server, &query.method, &query.kind];
        for ((key, wanted), name) in Self::NAMES.into_iter().zip(wanted).zip(&mut filter.names) {
            let Some(wanted) = wanted else { continue };
            *name = if wanted.contains('*') {
                let glob = GlobBuilder::new(wanted)
                    .build()
                    .with_context(|| format!("the {key} is not a pattern"))?;
                Name::Pattern(glob.compile_matcher())
            } else {
                needles.push(regex::escape(&format!(r#""{key}":{}"#, json::encode(wanted))));
                Name::Exact(wanted.clone())
            };
        }
        let needles = needles.iter().map(|needle| Regex::new(needle)).collect::<Result<_, _>>();
        filter.needles = needles.context("the text to search for is too long")?;
        Ok(filter)
    }

    const NAMES: [&str; 5] = ["tool", "connection", "server", "method", "type"];

    /// The position of some byte of the first line in `lines` that may pass.
    pub(super) fn next_candidate(&self, lines: &[u8]) -> Option<usize> {
        match self.needles.first() {
            Some(needle) => needle.find(lines).map(|found| found.start()),
            None => (!lines.is_empty()).then_some(0),
        }
    }

    /// The text and the entry of a line that [`Self::next_candidate`] pointed at, if it passes.
    pub(super) fn pass<'a>(&self, line: &'a [u8]) -> Option<(&'a str, Entry<'a>)> {
        if !self.needles.iter().skip(1).all(|needle| needle.is_match(line)) || !self.is_in_period(line) {
            return None;
        }
        let text = str::from_utf8(line).ok()?;
        let entry = Entry::parse(text)?;
        let names = [&entry.tool, &entry.connection, &entry.server, &entry.method, &entry.kind];
        let passes = self.names.iter().zip(names).all(|(wanted, name)| wanted.matches(name))
            && self.id.as_deref().is_none_or(|id| entry.id() == Some(id))
            && self.is_server_side.is_none_or(|wanted| wanted == entry.is_server_side())
            && (!self.errors || entry.failed || entry.kind == "error");
        passes.then_some((text, entry))
    }

    fn is_in_period(&self, line: &[u8]) -> bool {
        let time = || {
            let rest = line.strip_prefix(br#"{"timestamp":""#)?;
            jiff::fmt::temporal::DateTimeParser::new()
                .parse_timestamp(&rest[..memchr::memchr(b'"', rest)?])
                .ok()
        };
        let Period { since: None, until: None } = self.period else {
            return time().is_some_and(|time| self.period.contains(time));
        };
        true
    }
}

/// As Python's encoder writes it.
fn escape_non_ascii(text: &str) -> String {
    let escape = |unit: u16| match u8::try_from(unit) {
        Ok(byte) if byte.is_ascii() => char::from(byte).to_string(),
        _ => format!("\\u{unit:04x}"),
    };
    text.encode_utf16().map(escape).collect()
}
