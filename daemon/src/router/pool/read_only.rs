//! Calls that may reach only a read-only tool. The list that the view judged one by may come from the cache
//! or from an earlier process, so it is judged again by the list of the process that would run it.

use std::collections::HashSet;

use weir_proto::{Id, Message, Origin, json, mcp};

use super::{Asker, Pool, SeatId};
use crate::catalog::Shelf;
use crate::protocol::{ListKind, is_read_only, without_meta};

/// The key of `_meta` by which the view marks such a call. The server never sees it.
pub const READ_ONLY_KEY: &str = "weir/readOnly";

pub(super) fn is_marked(call: &Message) -> bool {
    call.origin() != Origin::Peer && call.get(&["_meta", READ_ONLY_KEY]).is_some()
}

/// The names of the read-only tools in a list.
pub(super) fn names_in(list: &str) -> HashSet<String> {
    let tools = ListKind::Tools.items(list).into_iter().filter(|tool| is_read_only(tool));
    tools.filter_map(|tool| Some(json::get_str(tool, &["name"])?.into_owned())).collect()
}

impl<S: Shelf> Pool<S> {
    pub(super) fn call_if_read_only(&mut self, seat: SeatId, id: Id, call: &Message) {
        let (instance, name) = (self.bind(seat), call.get_str(&["name"]).unwrap_or_default());
        match &self.instances[&instance].read_only {
            None => self.fetch(instance, ListKind::Tools).askers.push(Asker {
                seat,
                id,
                call: Some(call.clone()),
            }),
            Some(names) if names.contains(&*name) => {
                self.call(seat, id, &call.with_body(&without_meta(call.body(), &[READ_ONLY_KEY])), None);
            }
            Some(_) => {
                let reason =
                    format!("{name} is no longer marked read-only, so it was not called. Look it up again.");
                self.tell(seat, Message::error(&id, mcp::code::INVALID_PARAMS, &reason));
            }
        }
    }
}
