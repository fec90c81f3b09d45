//! The endpoint's own opening: members are opened in parallel, and described as one server.

use std::time::Duration;

use weir_proto::json::{self, Object};
use weir_proto::mcp::{self, Era, meta};
use weir_proto::{Id, Message};

use super::{Action, Member, Merge, Pending};
use crate::protocol::{Introduction, announcing_changes, failure};
use crate::router::bridge::{Bridge, Crossing, Description};

/// How long the other members are waited for after each one that becomes ready. Those that come later
/// are announced as a change of the lists, and are in the cache the next time.
const PATIENCE: Duration = Duration::from_millis(2500);
/// With no member ready there is nothing to hurry for, short of clients' own time-outs.
const FIRST_PATIENCE: Duration = Duration::from_secs(20);
/// Claude Code takes a server that leaves its probe unanswered for 3 s to be of the older era.
const PROBE_PATIENCE: Duration = Duration::from_millis(2700);

/// What a member that is not yet ready may turn out to have.
const POSSIBLE: &str =
    r#"{"tools":{},"prompts":{},"resources":{"subscribe":true},"completions":{},"logging":{}}"#;

impl Merge {
    /// Opens the members at a client's first request, and takes its openings. Says whether the request
    /// remains to be served.
    pub(super) fn admit(&mut self, id: &Id, request: &Message) -> bool {
        let method = request.method();
        let is_opening = method == mcp::INITIALIZE || method == mcp::DISCOVER;
        if !is_opening && self.client.as_ref().is_some_and(|client| client.era == Era::Legacy) {
            return true;
        }
        let client = Introduction::of(request);
        if let Some(refusal) = self.refusal(id, &method, client.as_ref()) {
            self.tell(refusal);
            return false;
        }
        let mut client = client.unwrap_or_else(Introduction::weir);
        if client.era == Era::Legacy
            && !mcp::LEGACY_VERSIONS.iter().any(|known| json::encode(known) == client.version)
        {
            client.version = Introduction::weir().version;
        }
        if self.client.as_ref().is_none_or(|known| is_opening && known.era != client.era) {
            self.open_members(client, method == mcp::INITIALIZE);
        }
        if is_opening {
            let latest =
                (method == mcp::DISCOVER && self.members.len() > 1).then(|| self.turn.now + PROBE_PATIENCE);
            self.greeters.push((id.clone(), latest));
            self.retry_failed();
            self.answer_greeters();
        }
        !is_opening
    }

    fn refusal(&self, id: &Id, method: &str, client: Option<&Introduction>) -> Option<Message> {
        match client {
            Some(Introduction { era: Era::Modern, version, .. })
                if *version != json::encode(mcp::MODERN_VERSION) =>
            {
                let supported = json::encode(&[&[mcp::MODERN_VERSION][..], &mcp::LEGACY_VERSIONS].concat());
                let error =
                    Message::error(id, mcp::code::UNSUPPORTED_VERSION, "Unsupported protocol version");
                Some(error.with(&["data"], &format!(r#"{{"supported":{supported},"requested":{version}}}"#)))
            }
            None if method == mcp::DISCOVER || self.era() == Era::Modern => Some(Message::error(
                id,
                mcp::code::INVALID_PARAMS,
                &format!("The request's _meta lacks {}.", meta::VERSION),
            )),
            _ => None,
        }
    }

    /// Starts afresh, which happens a second time when a client gives up on its probe.
    fn open_members(&mut self, client: Introduction, awaits_session: bool) {
        self.streams.extend(self.opening_streams.drain(..).map(|stream| stream.request));
        let probes = self.greeters.drain(..).map(|(id, _)| id);
        let calls = self
            .pending
            .drain()
            .filter_map(|(_, pending)| if let Pending::Call(call) = pending { Some(call.id) } else { None });
        let lists =
            std::mem::take(&mut self.gatherings).into_values().flat_map(|gathering| gathering.waiting);
        let superseded: Vec<Id> = probes
            .chain(calls)
            .chain(lists.chain(self.streams.drain(..)).filter_map(|request| request.id()))
            .collect();
        superseded
            .iter()
            .for_each(|id| self.tell(failure(id, "The client has opened again in another era.")));
        (self.unspoken, self.has_gone_on) = (awaits_session.then(Vec::new), false);
        self.patience = Some(self.turn.now + FIRST_PATIENCE);
        for (index, member) in self.members.iter_mut().enumerate() {
            let mut out = Crossing::at(self.turn.now);
            (member.bridge, member.is_settled) = (Some(Bridge::open(client.clone(), &mut out)), false);
            member.lists.clear();
            self.turn
                .actions
                .extend(out.to_server.into_iter().map(|message| Action::ToServer(index, message)));
        }
        self.client = Some(client);
    }

    pub(super) fn retry_failed(&mut self) {
        (0..self.members.len()).for_each(|member| self.cross(member, Bridge::retry));
    }

    pub(super) fn on_settled(&mut self, member: usize) {
        if let Some(reason) = self.members[member].failure() {
            self.turn.actions.push(Action::Failed(member, reason));
        } else {
            // Codex carries on while it waits, but would never hear of a latecomer.
            if !self.client.as_ref().is_some_and(Introduction::is_codex) {
                self.patience = self.patience.map(|_| self.turn.now + PATIENCE);
            }
            if let Some(level) = self.level.clone().filter(|_| self.members[member].can(&["logging"])) {
                self.request(member, Pending::Upkeep, mcp::SET_LEVEL, level.body());
            }
            self.watch_at_latecomer(member);
            self.list_latecomer(member);
        }
        if self.members.iter().all(|member| member.is_settled) {
            self.patience = None;
        }
        self.advance();
    }

    /// Whether answers should wait for members that are still opening. A lone member delays nobody else.
    pub(super) fn awaits_members(&self) -> bool {
        let lone = self.members.len() == 1;
        self.members.iter().any(|member| {
            !member.is_settled && (lone || (self.patience.is_some() && member.failure().is_none()))
        })
    }

    pub(super) fn answer_greeters(&mut self) {
        let (now, awaits) = (self.turn.now, self.awaits_members());
        let due: Vec<_> = self
            .greeters
            .extract_if(.., |(_, latest)| !awaits || latest.is_some_and(|latest| latest <= now))
            .collect();
        for (id, _) in due {
            match self.total_failure() {
                Some(reason) => self.tell(failure(&id, &reason)),
                None => self.answer(&id, &self.describe()),
            }
        }
    }

    /// Why nothing can be served, if that is so.
    pub(super) fn total_failure(&self) -> Option<String> {
        let failures: Option<Vec<String>> = self.members.iter().map(Member::failure).collect();
        Some(failures?.join("\n"))
    }

    fn describe(&self) -> String {
        let described: Vec<(&str, &Description)> = self
            .members
            .iter()
            .filter_map(|member| Some((&*member.name, member.bridge.as_ref()?.description()?)))
            .collect();
        let is_incomplete = described.len() < self.members.len();
        let own = described.iter().map(|(_, description)| self.offered_capabilities(description));
        let capabilities = own
            .chain(is_incomplete.then(|| POSSIBLE.to_owned()))
            .fold(r#"{"tools":{}}"#.to_owned(), |all, one| union(&all, &one));
        let info = format!(r#"{{"name":{},"version":"{}"}}"#, json::encode(&self.name), weir_proto::VERSION);
        let mut result = match &self.client {
            Some(Introduction { era: Era::Legacy, version, .. }) => {
                Object::default().with("protocolVersion", version).with("serverInfo", info)
            }
            _ => Object::default()
                .with("supportedVersions", json::encode(&[mcp::MODERN_VERSION]))
                .with("_meta", json::set("{}", &[meta::SERVER_INFO], &info))
                .with("ttlMs", "0")
                .with("cacheScope", "\"private\""),
        };
        result.set("capabilities", announcing_changes(&capabilities));
        let instructions = described.iter().filter_map(|(name, description)| {
            let text =
                json::string(description.instructions.as_ref()?).filter(|text| !text.trim().is_empty())?;
            Some(if self.members.len() == 1 { text.into_owned() } else { format!("# {name}\n{text}") })
        });
        let instructions = instructions.collect::<Vec<_>>().join("\n\n");
        if !instructions.is_empty() {
            result.set("instructions", json::encode(&instructions));
        }
        result.to_string()
    }

    /// Tasks differ between the eras and are not translated, and no one member can list everybody's.
    fn offered_capabilities(&self, member: &Description) -> String {
        let mut capabilities = Object::parse(&member.capabilities).unwrap_or_default();
        let mut drop_inner = |outer: &str, inner: &str| {
            if let Some(mut object) = json::get(&member.capabilities, &[outer]).and_then(Object::parse) {
                object.remove(inner);
                capabilities.set(outer, object.to_string());
            }
        };
        if self.members.len() > 1 {
            drop_inner("tasks", "list");
        }
        if member.era != self.era() {
            drop_inner("extensions", "io.modelcontextprotocol/tasks");
            capabilities.remove("tasks");
        }
        capabilities.to_string()
    }
}

/// All that either of two capability trees declares.
fn union(one: &str, other: &str) -> String {
    /// No capability nests deeper, and a server's text must not decide how deep we recurse.
    fn within(depth: usize, one: &str, other: &str) -> String {
        let (Some(mut all), Some(more), 1..) = (Object::parse(one), Object::parse(other), depth) else {
            return if matches!(one, "false" | "null") { other } else { one }.to_owned();
        };
        for (key, value) in more.iter() {
            all.set(
                key,
                all.get(key).map_or_else(|| value.to_owned(), |known| within(depth - 1, known, value)),
            );
        }
        all.to_string()
    }
    within(8, one, other)
}
