//! Which arguments of each tool travel in headers too, learnt from the tool lists that pass by.

use std::collections::{HashMap, HashSet};
use std::sync::Mutex;

use weir_proto::mcp::{self, meta};
use weir_proto::{Message, json};

use super::mirror::{self, Param};

/// As many as a list may have.
const MAX_PAGES: usize = 10_000;

#[derive(Default)]
pub struct MarkedArguments {
    by_tool: Mutex<HashMap<String, Vec<Param>>>,
    /// Whether Weir has fetched the list itself. Held while it does, so that calls share one fetch.
    fetched: tokio::sync::Mutex<bool>,
}

impl MarkedArguments {
    /// Learns from a page of the list. Returns the page without the tools that the specification has a
    /// client reject, and reports each of those.
    pub fn learn(&self, page: Message, mut report: impl FnMut(String)) -> Message {
        let tools = page.get(&["tools"]).and_then(json::items).unwrap_or_default();
        let mut by_tool = self.by_tool.lock().unwrap();
        let mut valid = tools.clone();
        valid.retain(|tool| {
            let name = json::get_str(tool, &["name"]).unwrap_or_default().into_owned();
            let params = mirror::params(tool);
            let params = params.inspect_err(|why| report(format!("the tool {name:?} is left out: {why}")));
            let is_valid = params.is_ok();
            by_tool.insert(name, params.unwrap_or_default());
            is_valid
        });
        if valid.len() == tools.len() { page } else { page.with(&["tools"], &json::array(valid)) }
    }

    /// The marked arguments of the tool that `call` names. `list` fetches a page, given its `params`; it
    /// is used if the tool has not been seen yet, or to look `again`.
    pub async fn of<F>(&self, call: &Message, again: bool, list: impl Fn(String) -> F) -> Vec<Param>
    where
        F: Future<Output = Option<Message>>,
    {
        let name = call.get_str(&["name"]).unwrap_or_default();
        let known = || self.by_tool.lock().unwrap().get(&*name).cloned();
        if !again && let Some(params) = known() {
            return params;
        }
        let mut fetched = self.fetched.lock().await;
        if again || !*fetched {
            let mut params = "{}".to_owned();
            for key in [meta::VERSION, meta::CLIENT_INFO, meta::CAPABILITIES] {
                if let Some(value) = call.get(&["_meta", key]) {
                    params = json::set(&params, &["_meta", key], value);
                }
            }
            let mut cursors = HashSet::new();
            while let Some(page) = list(params.clone()).await
                && let Some(cursor) = page.get(&["nextCursor"]).filter(|cursor| *cursor != "null")
                && cursors.insert(cursor.to_owned())
                && cursors.len() < MAX_PAGES
            {
                params = json::set(&params, &["cursor"], cursor);
            }
            *fetched = true;
        }
        known().unwrap_or_default()
    }
}

/// Whether the reply to `request` is one to learn from.
pub fn is_stateless_list(request: &Message) -> bool {
    request.method() == mcp::TOOLS_LIST && mcp::Era::of(request) == mcp::Era::Modern
}
