//! The log in pages, as the API serves it.

use std::ops::ControlFlow;

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use utoipa::{IntoParams, ToSchema};

use super::{Cursor, Filter, Found, LogReader};

const DEFAULT_LIMIT: usize = 100;
const MAX_LIMIT: usize = 10_000;
/// A page ends early once it holds this much.
const MAX_PAGE_BYTES: usize = 4 << 20;
const GIST_BYTES: usize = 300;

#[derive(Clone, Debug, Default, Deserialize, IntoParams)]
#[serde(default, rename_all = "camelCase")]
#[into_params(parameter_in = Query)]
pub struct Paging {
    /// Take the oldest entries after this cursor. Without it, take the newest.
    #[param(value_type = Option<String>)]
    pub after: Option<Cursor>,
    /// Take only entries before this cursor.
    #[param(value_type = Option<String>)]
    pub before: Option<Cursor>,
    /// The most entries to take: 100 unless given, and 10,000 at most.
    pub limit: Option<usize>,
    /// Leave out each `message` that is longer than this.
    pub max_bytes: Option<usize>,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Page {
    /// Oldest first.
    pub items: Vec<Item>,
    /// What to pass as `after` for the entries that follow.
    #[schema(value_type = String)]
    pub end: Cursor,
    /// Whether the page is full, so that there may be more in the direction that it was read in.
    pub more: bool,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
#[schema(as = LogItem)]
pub struct Item {
    /// The position before the entry.
    #[schema(value_type = String)]
    pub cursor: Cursor,
    /// The position after it.
    #[schema(value_type = String)]
    pub end: Cursor,
    /// The JSON text of the message's id, which no parser rounds.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub id: Option<String>,
    /// The size of the message.
    pub bytes: usize,
    /// The start of a call's arguments, a result's text or an error's reason.
    pub gist: String,
    /// The line of the log.
    #[schema(value_type = Object)]
    pub entry: Box<RawValue>,
}

impl Item {
    fn of(found: &Found<'_>, max_bytes: Option<usize>) -> Option<Self> {
        let (bytes, gist) = (found.entry.message().len(), found.entry.gist());
        let entry = match found.line.split_once(r#","message":"#) {
            Some((fields, _)) if max_bytes.is_some_and(|most| bytes > most) => {
                RawValue::from_string(format!("{fields}}}")).ok()
            }
            _ => None,
        };
        Some(Self {
            cursor: found.cursor,
            end: found.end(),
            id: found.entry.id().map(str::to_owned),
            bytes,
            gist: gist[..gist.floor_char_boundary(GIST_BYTES)].to_owned(),
            entry: entry.or_else(|| RawValue::from_string(found.line.to_owned()).ok())?,
        })
    }
}

impl Page {
    pub fn read(log: &LogReader, filter: &Filter, paging: &Paging) -> std::io::Result<Self> {
        let limit = paging.limit.unwrap_or(DEFAULT_LIMIT).clamp(1, MAX_LIMIT);
        let (mut items, mut bytes, mut more) = (Vec::new(), 0, false);
        let take = |found: Found<'_>| {
            items.extend(Item::of(&found, paging.max_bytes).inspect(|item| bytes += item.entry.get().len()));
            more = items.len() >= limit || bytes >= MAX_PAGE_BYTES;
            if more { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
        };
        let end = match paging.after {
            Some(after) => log.between(after, paging.before, filter, take)?,
            None => {
                let end = paging.before.map_or_else(|| log.end(), Ok)?;
                log.backward(Some(end), filter, take)?;
                items.reverse();
                end
            }
        };
        Ok(Self { items, end, more })
    }
}
