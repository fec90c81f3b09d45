//! What a client was told of one list, in a form that is cheap to keep and to check against the next server.

use std::hash::{DefaultHasher, Hash, Hasher};

use serde::{Deserialize, Serialize};

use crate::{Message, json};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Listing {
    /// The client's request.
    pub request: String,
    items: u64,
}

impl Listing {
    pub fn new(request: &Message, reply: &Message) -> Self {
        Self { request: request.text().to_owned(), items: fingerprint(reply) }
    }

    /// A later page says nothing of the others, and its cursor is of no use to another server.
    pub fn can_be_checked(&self) -> bool {
        json::get(&self.request, &["params", "cursor"]).is_none_or(|cursor| cursor == "null")
    }

    pub fn is_repeated_by(&self, reply: &Message) -> bool {
        self.items == fingerprint(reply)
    }
}

/// Another release may hash differently, which costs a client one needless listing.
fn fingerprint(reply: &Message) -> u64 {
    let [lists @ .., cursor] =
        json::fields(reply.body(), ["tools", "prompts", "resources", "resourceTemplates", "nextCursor"]);
    let mut hasher = DefaultHasher::new();
    (lists, cursor.is_some()).hash(&mut hasher);
    hasher.finish()
}
