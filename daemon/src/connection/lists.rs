//! Watches one server's tool list go by, page by page, without taking part.

use weir_proto::{Id, Kind, Message, mcp};

use crate::protocol::{Introduction, ListKind, Pages, Paging, Profile};

#[derive(Default)]
pub struct ListWatcher {
    profile: Profile,
    /// The request for the page that is awaited.
    awaited: Option<Id>,
    pages: Option<Pages>,
}

impl ListWatcher {
    pub fn on_request(&mut self, request: &Message) {
        let method = request.method();
        if method != mcp::INITIALIZE && method != mcp::TOOLS_LIST {
            return;
        }
        if let Some(client) = Introduction::of(request) {
            self.profile = client.profile();
        }
        if method == mcp::TOOLS_LIST {
            self.awaited = request.id();
            if request.get(&["cursor"]).is_none_or(|cursor| cursor == "null") {
                self.pages = Some(Pages::new(ListKind::Tools));
            }
        }
    }

    /// Returns the whole list, and whose it is, when its last page passes.
    pub fn on_reply(&mut self, reply: &Message) -> Option<(Profile, String)> {
        self.awaited.take_if(|awaited| reply.reply_id().as_ref() == Some(awaited))?;
        let mut pages = self.pages.take().filter(|_| reply.kind() == Kind::Result)?;
        match pages.add(reply.body()) {
            Paging::More(_) => return Some((self.profile, self.pages.insert(pages).perhaps_whole()?)),
            Paging::Done(result) => return Some((self.profile, result)),
            Paging::Failed(_) => {}
        }
        None
    }
}
