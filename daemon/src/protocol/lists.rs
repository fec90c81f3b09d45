//! The four lists that a server offers, and joining their pages.

use std::collections::HashSet;

use weir_proto::json::{self, Object};
use weir_proto::{Message, mcp};

use crate::identity::{Digest, digest};

/// A list that is longer than either of these is taken to have no end.
const MAX_PAGES: usize = 10_000;
const MAX_LIST_BYTES: usize = weir_proto::MAX_MESSAGE_BYTES - 4096;

/// Pages may repeat items, but a server that has nothing new for this many in a row ignores its cursors.
const MAX_REPEATED_PAGES: usize = 8;

/// Starts the URI of a resource that two servers both have. The server's name and the real URI follow.
const QUALIFIED_URI: &str = "weir://";
/// Providers reject a longer name.
const MAX_NAME_CHARS: usize = 64;
/// Clients add a prefix of their own too.
const MAX_PREFIX_CHARS: usize = 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum ListKind {
    Tools,
    Prompts,
    Resources,
    Templates,
}

/// What the protocol calls the parts of one kind of list.
pub struct ListNames {
    pub method: &'static str,
    /// The member of the result that holds the items.
    pub field: &'static str,
    /// The member of an item that names it.
    pub key: &'static str,
    pub capability: &'static str,
    pub changed: &'static str,
    /// The member of a `subscriptions/listen` filter that asks for `changed`.
    pub filter: &'static str,
}

impl ListKind {
    pub const ALL: [Self; 4] = [Self::Tools, Self::Prompts, Self::Resources, Self::Templates];

    pub const fn names(self) -> ListNames {
        const RESOURCES: ListNames = ListNames {
            method: "resources/list",
            field: "resources",
            key: "uri",
            capability: "resources",
            changed: "notifications/resources/list_changed",
            filter: "resourcesListChanged",
        };
        match self {
            Self::Tools => ListNames {
                method: mcp::TOOLS_LIST,
                field: "tools",
                key: "name",
                capability: "tools",
                changed: mcp::TOOLS_CHANGED,
                filter: "toolsListChanged",
            },
            Self::Prompts => ListNames {
                method: "prompts/list",
                field: "prompts",
                key: "name",
                capability: "prompts",
                changed: "notifications/prompts/list_changed",
                filter: "promptsListChanged",
            },
            Self::Resources => RESOURCES,
            Self::Templates => ListNames {
                method: "resources/templates/list",
                field: "resourceTemplates",
                key: "uriTemplate",
                ..RESOURCES
            },
        }
    }

    pub fn listed_by(method: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|kind| kind.names().method == method)
    }

    /// The lists that a notification says have changed.
    pub fn changed_by(method: &str) -> impl Iterator<Item = Self> {
        Self::ALL.into_iter().filter(move |kind| kind.names().changed == method)
    }

    /// The items of a result.
    pub fn items(self, result: &str) -> Vec<&str> {
        json::get(result, &[self.names().field]).and_then(json::items).unwrap_or_default()
    }

    /// The name that an item goes by behind an endpoint where its own is not enough.
    pub fn qualified(self, server: &str, real: &str) -> String {
        let safe = |character: char| {
            if character.is_ascii_alphanumeric() || character == '-' { character } else { '_' }
        };
        let server: String = server.chars().map(safe).collect();
        match self {
            Self::Tools | Self::Prompts => prefixed(&server, real),
            Self::Resources | Self::Templates => format!("{QUALIFIED_URI}{server}/{real}"),
        }
    }

    /// Whether a `subscriptions/listen` request asks to hear of this list's changes.
    pub fn is_wanted_by(self, listen: &Message) -> bool {
        listen.get(&["notifications", self.names().filter]) == Some("true")
    }
}

/// `server_real`, no longer than providers take unless `real` already is.
fn prefixed(server: &str, real: &str) -> String {
    let room = (MAX_NAME_CHARS - 1).saturating_sub(real.len()).clamp(1, MAX_PREFIX_CHARS);
    let name = format!("{server:.room$}_{real}");
    if name.len() <= MAX_NAME_CHARS || real.len() > MAX_NAME_CHARS {
        return name;
    }
    // The digest stands for what is cut, so that names which differ only there stay apart.
    let end = format!("_{:08x}", u128::from_be_bytes(digest([server, real])) as u32);
    format!("{}{end}", &name[..name.floor_char_boundary(MAX_NAME_CHARS - end.len())])
}

/// `capabilities`, promising word of every change to a list, which Weir can give even if the server cannot.
pub fn announcing_changes(capabilities: &str) -> String {
    ListKind::ALL.iter().map(|kind| kind.names().capability).fold(capabilities.to_owned(), |all, name| {
        if json::get(&all, &[name]).is_some() { json::set(&all, &[name, "listChanged"], "true") } else { all }
    })
}

pub fn is_read_only(tool: &str) -> bool {
    json::get(tool, &["annotations", "readOnlyHint"]) == Some("true")
}

pub enum Paging {
    /// Ask again with this cursor, which is JSON text.
    More(String),
    /// One result that holds every item.
    Done(String),
    Failed(&'static str),
}

/// Joins the pages of one listing.
pub struct Pages {
    kind: ListKind,
    first: Option<String>,
    items: Vec<String>,
    seen: HashSet<Digest>,
    cursors: HashSet<String>,
    is_cursor_empty: bool,
    repeated_pages: usize,
    /// The shortest `ttlMs` of any page.
    lifetime: Option<u64>,
    bytes: usize,
}

impl Pages {
    pub fn new(kind: ListKind) -> Self {
        let (first, items, seen, cursors) = Default::default();
        Self {
            kind,
            first,
            items,
            seen,
            cursors,
            is_cursor_empty: false,
            repeated_pages: 0,
            lifetime: None,
            bytes: 0,
        }
    }

    pub fn add(&mut self, result: &str) -> Paging {
        let [items, cursor, lifetime] =
            json::fields(result, [self.kind.names().field, "nextCursor", "ttlMs"]);
        // Go servers write an empty list as `null`.
        let Some(items) = items.filter(|items| items.starts_with('[') || *items == "null") else {
            return Paging::Failed("the server's answer holds no list");
        };
        let cursor = cursor.filter(|cursor| *cursor != "null");
        if cursor.is_none() && self.first.is_none() {
            return Paging::Done(result.to_owned());
        }
        self.bytes += result.len();
        if self.bytes > MAX_LIST_BYTES || self.cursors.len() >= MAX_PAGES {
            return Paging::Failed("the server's list has more than 10,000 pages or 128 MiB");
        }
        self.first.get_or_insert_with(|| result.to_owned());
        self.lifetime = self.lifetime.into_iter().chain(lifetime.and_then(|ttl| ttl.parse().ok())).min();
        self.is_cursor_empty = cursor == Some("\"\"");
        let (items, before) = (json::items(items).unwrap_or_default(), self.items.len());
        let fresh = items.iter().filter(|item| self.seen.insert(digest([item])));
        self.items.extend(fresh.map(|item| (*item).to_owned()));
        let is_repeat = self.items.len() == before && !items.is_empty();
        self.repeated_pages = if is_repeat { self.repeated_pages + 1 } else { 0 };
        match cursor {
            Some(cursor)
                if self.repeated_pages < MAX_REPEATED_PAGES && self.cursors.insert(cursor.to_owned()) =>
            {
                Paging::More(cursor.to_owned())
            }
            _ => Paging::Done(self.joined()),
        }
    }

    /// The list so far, if its last cursor is empty. That is a cursor like any other, but some servers mean
    /// the end by it, and refuse it.
    pub fn perhaps_whole(&self) -> Option<String> {
        self.is_cursor_empty.then(|| self.joined())
    }

    fn joined(&self) -> String {
        let first = self.first.as_deref().and_then(Object::parse).unwrap_or_default();
        let mut whole = first.with(self.kind.names().field, json::array(&self.items));
        whole.remove("nextCursor");
        self.lifetime.iter().for_each(|lifetime| whole.set("ttlMs", lifetime.to_string()));
        whole.to_string()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn neither_an_empty_cursor_nor_a_page_of_repeats_ends_a_list() {
        let mut pages = Pages::new(ListKind::Tools);
        assert!(matches!(pages.add(r#"{"tools":[1],"nextCursor":"","ttlMs":9}"#), Paging::More(_)));
        assert_eq!(pages.perhaps_whole().unwrap(), r#"{"tools":[1],"ttlMs":9}"#);
        assert!(matches!(pages.add(r#"{"tools":[1],"nextCursor":"b","ttlMs":0}"#), Paging::More(_)));
        assert_eq!(pages.perhaps_whole(), None);
        assert!(
            matches!(pages.add(r#"{"tools":[2]}"#), Paging::Done(whole) if whole == r#"{"tools":[1,2],"ttlMs":0}"#)
        );
    }

    #[test]
    fn a_server_that_ignores_its_cursors_is_not_followed_for_long() {
        let mut pages = Pages::new(ListKind::Tools);
        let mut paging = (0..20).map(|n| pages.add(&format!(r#"{{"tools":[1],"nextCursor":"{n}"}}"#)));
        assert_eq!(paging.position(|paging| matches!(paging, Paging::Done(_))), Some(MAX_REPEATED_PAGES));
    }
}
