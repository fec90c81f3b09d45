//! What the client is shown in place of the servers' own tools and results: stubs, search, filters and
//! shortened results. Everything that is not about tools passes.
//!
//! The list depends only on the servers' lists, so it is byte-stable while they are. No schema is ever
//! revealed by changing it.

pub mod arguments;
mod calls;
mod helpers;
mod mode;
pub mod results;
mod said;
pub mod search;
pub mod signature;
mod stub;
mod toolset;

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant};

use weir_proto::{Id, Kind, Message, json, mcp};

use self::results::Results;
use self::said::Said;
pub use self::stub::one_line;
pub use self::toolset::{ServerView, Toolset};
use crate::config::{Mode, Plan};
use crate::ledger::Fact;
use crate::protocol::{Introduction, ListKind, OwnIds, Pages, Paging, failure, text_block};
use crate::router::merge::{ABSENT_KEY, ORIGINS_KEY};
use crate::stage::{Output, Stage};

/// A list whose server calls it stale at once is still good for a burst of look-ups.
const SHORTEST_LIFETIME: Duration = Duration::from_secs(1);

pub struct View {
    plan: Arc<Plan>,
    results: Results,
    ids: OwnIds,
    /// Fixed at the client's first request, since the default for shortening depends on who it is.
    servers: Option<Vec<ServerView>>,
    toolset: Option<Arc<Toolset>>,
    /// Whether a server has announced a change since the toolset was fetched.
    is_outdated: bool,
    /// Whether the ledger has the first toolset already, from the connection that this one resumes.
    is_counted: bool,
    /// When the toolset goes stale, if its server said.
    expires: Option<Instant>,
    fetch: Option<Fetch>,
    /// For each call whose result may be shortened, its server and tool.
    running: HashMap<Id, VecDeque<(usize, Arc<str>)>>,
}

/// A listing of all pages, and the client's requests that wait for it.
struct Fetch {
    id: Id,
    params: String,
    pages: Pages,
    waiting: Vec<Message>,
}

impl View {
    pub fn new(plan: Arc<Plan>, results: Results, is_counted: bool) -> Self {
        Self {
            is_counted,
            plan,
            results,
            ids: OwnIds::default(),
            servers: None,
            toolset: None,
            is_outdated: false,
            expires: None,
            fetch: None,
            running: HashMap::new(),
        }
    }

    fn meet_client(&mut self, request: &Message) {
        let client = Introduction::of(request).unwrap_or_else(Introduction::weir);
        // Codex's scripts read whole results, and only what they print reaches the model.
        let reads_whole_results = client.is_codex();
        let shows_interfaces =
            json::get(&client.capabilities, &["extensions", "io.modelcontextprotocol/ui"]).is_some();
        let view = |server: &crate::config::ServerPlan| ServerView {
            name: server.launch.name.clone(),
            shortens: server
                .offer
                .compress
                .unwrap_or(server.offer.mode != Mode::Eager && !reads_whole_results),
            offer: server.offer.clone(),
            shows_interfaces,
            knows_tasks: json::get(&client.capabilities, &["tasks"]).is_some(),
        };
        self.servers = Some(self.plan.servers.iter().map(view).collect());
    }

    /// Has a request wait for a fresh toolset.
    fn await_fetch(&mut self, request: Message, out: &mut Output) {
        let fetch = self.fetch.get_or_insert_with(|| {
            let params =
                Introduction::of(&request).map_or_else(|| "{}".to_owned(), |client| client.sign("{}"));
            let id = self.ids.issue();
            out.to_server.push(Message::request(&id, mcp::TOOLS_LIST, &params));
            self.is_outdated = false;
            Fetch { id, params, pages: Pages::new(ListKind::Tools), waiting: Vec::new() }
        });
        fetch.waiting.push(request);
    }

    fn add_page(&mut self, mut fetch: Fetch, reply: Message, out: &mut Output) {
        let outcome = match reply.kind() {
            Kind::Error if let Some(result) = fetch.pages.perhaps_whole() => {
                Ok(Message::result(&fetch.id, &self.take_list(&result, out)))
            }
            Kind::Error => Err(reply),
            _ => match fetch.pages.add(reply.body()) {
                Paging::More(cursor) => {
                    fetch.id = self.ids.issue();
                    out.to_server.push(Message::request(
                        &fetch.id,
                        mcp::TOOLS_LIST,
                        &json::set(&fetch.params, &["cursor"], &cursor),
                    ));
                    self.fetch = Some(fetch);
                    return;
                }
                Paging::Done(result) => Ok(reply.with_body(&self.take_list(&result, out))),
                Paging::Failed(reason) => Err(failure(&fetch.id, reason)),
            },
        };
        self.is_outdated |= outcome.is_err();
        for (id, request) in fetch.waiting.iter().filter_map(|request| Some((request.id()?, request))) {
            match &outcome {
                Ok(reply) | Err(reply) if request.method() == mcp::TOOLS_LIST => {
                    out.to_client.push(reply.with_id(&id))
                }
                Err(error) if self.toolset.is_none() => self.call_without_list(id, request, error, out),
                _ => self.call(id, request, true, out),
            }
        }
    }

    /// Makes a server's list the toolset, and returns the `result` that the client gets for it.
    fn take_list(&mut self, result: &str, out: &mut Output) -> String {
        let mut shown = json::Object::parse(result).unwrap_or_default();
        let lifetime =
            shown.get("ttlMs").map(|ttl| Duration::from_millis(ttl.parse::<u32>().map_or(0, u64::from)));
        self.expires = lifetime.map(|lifetime| out.now + lifetime.max(SHORTEST_LIFETIME));
        let toolset = match self.toolset.take() {
            Some(known) if known.is_made_from(result) => known,
            earlier => {
                let toolset = Toolset::new(result, self.servers.clone().unwrap_or_default())
                    .answering_to(earlier.as_deref())
                    .shared();
                if !std::mem::take(&mut self.is_counted) {
                    out.facts.extend(toolset.listing_facts());
                }
                toolset.name_of(helpers::Helper::ReadResult).clone_into(&mut self.results.helper_name);
                toolset
            }
        };
        shown.set("tools", json::array(toolset.listed()));
        shown.remove(ORIGINS_KEY);
        shown.remove(ABSENT_KEY);
        self.toolset = Some(toolset);
        shown.to_string()
    }

    fn finish_call(&mut self, id: &Id, reply: Message, out: &mut Output) {
        let call = self.running.get_mut(id).and_then(VecDeque::pop_front);
        if self.running.get(id).is_some_and(VecDeque::is_empty) {
            self.running.remove(id);
        }
        let shortened = call.filter(|_| reply.kind() == Kind::Result).and_then(|(server, tool)| {
            let short = self.results.shorten(
                reply.body(),
                &self.plan.servers[server].offer.limits,
                (server, &tool),
            )?;
            out.facts
                .push((Some(server), Fact::Shortened { tool, original: short.original, sent: short.sent }));
            Some(reply.with_body(&short.result))
        });
        out.to_client.push(shortened.unwrap_or(reply));
    }
}

impl Stage for View {
    fn on_client_message(&mut self, message: Message, out: &mut Output) {
        let id = message.request_id();
        if id.is_some() && self.servers.is_none() {
            self.meet_client(&message);
        }
        match (id, &*message.method()) {
            (Some(id), mcp::TOOLS_LIST)
                if message.get_str(&["cursor"]).is_some_and(|cursor| !cursor.is_empty()) =>
            {
                let reason = "The list has one page, so there is no such cursor.";
                out.to_client.push(Message::error(&id, mcp::code::INVALID_PARAMS, reason));
            }
            (Some(_), mcp::TOOLS_LIST) => self.await_fetch(message.clone(), out),
            (Some(id), mcp::TOOLS_CALL) => self.call(id, &message, false, out),
            // Without an id nothing can be refused, so it would get past the filters.
            (None, mcp::TOOLS_CALL) => {}
            (None, mcp::CANCELLED) => {
                let id = mcp::cancelled_id(&message);
                self.fetch.iter_mut().for_each(|fetch| fetch.waiting.retain(|request| request.id() != id));
                // The server may have lost the request, and then only a new one can help.
                if let Some(unwanted) = self.fetch.take_if(|fetch| fetch.waiting.is_empty()) {
                    self.is_outdated = true;
                    out.to_server.push(mcp::cancellation(&unwanted.id, "the client has given up"));
                }
                id.iter().for_each(|id| _ = self.running.remove(id));
                out.to_server.push(message.clone());
            }
            _ => out.to_server.push(message.clone()),
        }
    }

    fn on_server_message(&mut self, message: Message, out: &mut Output) {
        match message.reply_id() {
            Some(id) if self.ids.owns(&id) => {
                if let Some(fetch) = self.fetch.take_if(|fetch| fetch.id == id) {
                    self.add_page(fetch, message, out);
                }
            }
            Some(id) => self.finish_call(&id, message, out),
            None => {
                self.is_outdated |= message.method() == mcp::TOOLS_CHANGED;
                out.to_client.push(message);
            }
        }
    }
}
