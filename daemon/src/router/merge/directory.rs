//! Which member has which tool, prompt or resource, and what each is called at the endpoint.

use std::collections::{HashMap, HashSet};

use weir_proto::json;

use crate::protocol::ListKind;
use crate::router::MAX_REMEMBERED;

/// Where a name leads.
#[derive(Clone, Debug, PartialEq)]
pub struct Origin {
    pub member: usize,
    /// The name at the member.
    pub real: String,
}

/// A name stays in here even when it is no longer listed, as when a latecomer turns it into a collision:
/// a client that does not list again goes on reaching what it was shown.
#[derive(Default)]
pub struct Directory {
    origins: HashMap<ListKind, HashMap<String, Origin>>,
    listed: HashSet<ListKind>,
    /// Which members each resource that the client watches is watched at.
    pub watched: HashMap<String, Origin>,
}

/// One member's part of a list.
pub struct Contribution<'a> {
    pub member: usize,
    pub server: &'a str,
    pub items: Vec<&'a str>,
}

impl Directory {
    /// Joins the members' items. Only those that two members both have are renamed, and then all are, so
    /// that no name depends on who was first.
    pub fn join(&mut self, kind: ListKind, parts: &[Contribution]) -> Vec<(String, Origin)> {
        self.listed.insert(kind);
        let key = kind.names().key;
        let named = parts.iter().flat_map(|part| {
            part.items.iter().filter_map(move |item| Some((part, *item, json::get_str(item, &[key])?)))
        });
        let named: Vec<_> = named.collect();
        let mut owners: HashMap<&str, HashSet<usize>> = HashMap::new();
        named.iter().for_each(|(part, _, real)| _ = owners.entry(real).or_default().insert(part.member));
        let mut taken: HashSet<String> = owners.keys().map(ToString::to_string).collect();
        let origins = self.origins.entry(kind).or_default();
        let mut joined = Vec::new();
        for (part, item, real) in &named {
            let origin = Origin { member: part.member, real: real.to_string() };
            // What a name has once stood for, it stands for to the end.
            let is_free = origins.get(&**real).is_none_or(|earlier| *earlier == origin);
            let was_qualified = origins.get(&kind.qualified(part.server, real)) == Some(&origin);
            let (name, item) = if owners[&**real].len() == 1 && is_free && !was_qualified {
                (real.to_string(), (*item).to_owned())
            } else {
                // A number in the prefix keeps a name within its length.
                let numbered =
                    (2..10).map(|number| kind.qualified(&format!("{number}{}", part.server), real));
                let plain = kind.qualified(part.server, real);
                let padded = (1..).map(|length| plain.clone() + &"_".repeat(length));
                let mut names = [plain.clone()].into_iter().chain(numbered).chain(padded);
                let is_free = |name: &String| {
                    origins.get(name).is_none_or(|earlier| *earlier == origin) && taken.insert(name.clone())
                };
                let name = names.find(is_free).expect("the names have no end");
                let item = json::set(item, &[key], &json::encode(&name));
                (name, item)
            };
            origins.insert(name, origin.clone());
            joined.push((item, origin));
        }
        joined
    }

    /// Has the URI of a resource that nobody lists lead to its member, if there is room.
    pub fn claim(&mut self, origin: Origin) -> bool {
        let origins = self.origins.entry(ListKind::Resources).or_default();
        let has_room = origins.len() < MAX_REMEMBERED || origins.contains_key(&origin.real);
        if has_room {
            origins.entry(origin.real.clone()).or_insert(origin);
        }
        has_room
    }

    pub fn has_listed(&self, kind: ListKind) -> bool {
        self.listed.contains(&kind)
    }

    pub fn find(&self, kind: ListKind, name: &str) -> Option<Origin> {
        self.origins.get(&kind)?.get(name).cloned()
    }

    /// The members that have a resource, by their lists, or else may have it, by their templates.
    pub fn find_resource(&self, uri: &str, servers: &[&str]) -> Vec<Origin> {
        let listed =
            [ListKind::Resources, ListKind::Templates].into_iter().find_map(|kind| self.find(kind, uri));
        let by_prefix = || {
            let (member, real) = servers.iter().enumerate().find_map(|(member, server)| {
                Some((member, uri.strip_prefix(&ListKind::Resources.qualified(server, ""))?))
            })?;
            Some(Origin { member, real: real.to_owned() })
        };
        if let Some(origin) = listed.or_else(by_prefix) {
            return vec![origin];
        }
        let templates = self.origins.get(&ListKind::Templates).into_iter().flat_map(HashMap::values);
        let fitting = templates.filter_map(|origin| {
            let start = origin.real.split('{').next()?;
            uri.starts_with(start).then_some((std::cmp::Reverse(start.len()), origin.member))
        });
        let mut fitting: Vec<_> = fitting.collect();
        fitting.sort_unstable();
        let mut seen = HashSet::new();
        fitting
            .into_iter()
            .filter(|(_, member)| seen.insert(*member))
            .map(|(_, member)| Origin { member, real: uri.to_owned() })
            .collect()
    }
}
