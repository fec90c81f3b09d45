//! Tool calls: a helper's is answered here, and any other is checked and passed on under its real name.

use std::sync::Arc;

use weir_proto::{Id, Message, json, mcp};

use super::arguments::{self, Checked};
use super::helpers::{self, Helper};
use super::toolset::{Form, Tool, Toolset};
use super::{Said, View};
use crate::config::Mode;
use crate::ledger::Fact;
use crate::router::pool::READ_ONLY_KEY;
use crate::stage::Output;

/// What to do with a call.
enum Verdict<'a> {
    /// Send it to this tool, with these arguments if they are not the client's own.
    Forward(&'a Tool, Option<String>),
    /// Answer it, as a look-up of this tool if it was about one.
    LookUp(Option<&'a Tool>, Said),
    /// The tool is not in the list. The server may know better.
    Unlisted,
    Hidden,
    Read,
}

impl View {
    /// `is_fresh` says that the toolset has just been fetched for this call's sake.
    pub(super) fn call(&mut self, id: Id, request: &Message, is_fresh: bool, out: &mut Output) {
        let is_current = is_fresh
            || (!self.is_outdated
                && self.fetch.as_ref().is_none_or(|fetch| fetch.waiting.iter().all(is_listing)));
        let Some(toolset) = self.toolset.clone().filter(|_| is_current) else {
            return self.await_fetch(request.clone(), out);
        };
        let [name, asked] = json::fields(request.body(), ["name", "arguments"]);
        let name = name.and_then(json::string).unwrap_or_default();
        let asked = asked.filter(|asked| *asked != "null").unwrap_or("{}");
        let verdict = judge(&toolset, &name, asked);
        // Before a call is turned away, the list that says so must be fresh.
        let is_doubtful = match &verdict {
            Verdict::Unlisted => true,
            Verdict::LookUp(tool, said) => {
                (tool.is_none() && said.is_error) || self.expires.is_some_and(|due| due <= out.now)
            }
            Verdict::Forward(..) | Verdict::Hidden | Verdict::Read => false,
        };
        match verdict {
            _ if is_doubtful && !is_fresh => self.await_fetch(request.clone(), out),
            Verdict::Forward(tool, arguments) => {
                let mut call = request.clone();
                if *tool.name != *name {
                    call = call.with(&["name"], &json::encode(&tool.name));
                }
                if let Some(arguments) = arguments {
                    call = call.with(&["arguments"], &arguments);
                }
                if toolset.helper(&name) == Some(Helper::CallReadOnly)
                    && self.plan.is_managed(&self.plan.servers[tool.server])
                {
                    call = call.with(&["_meta", READ_ONLY_KEY], "true");
                }
                if tool.shortens {
                    self.running.entry(id).or_default().push_back((tool.server, tool.real.clone()));
                }
                out.to_server.push(call);
            }
            Verdict::LookUp(tool, said) => {
                // Only a task or an error may answer a call that asks for a task.
                out.to_client.push(match request.get(&["task"]).filter(|_| said.is_error) {
                    Some(_) => Message::error(&id, mcp::code::INVALID_PARAMS, &said.texts.concat()),
                    None => said.reply_to(&id, request),
                });
                let (server, tool) = tool
                    .map_or_else(|| (None, Arc::from(&*name)), |tool| (Some(tool.server), tool.real.clone()));
                out.facts.push((
                    server,
                    Fact::LookedUp { tool, asked: asked.to_owned(), answer: said.texts.concat() },
                ));
            }
            Verdict::Read => {
                let (said, source) = self.results.read(asked);
                out.to_client.push(said.reply_to(&id, request));
                let (server, tool) =
                    source.map_or_else(|| (None, Arc::from(&*name)), |(server, tool)| (Some(server), tool));
                out.facts.push((
                    server,
                    Fact::Reread { tool, asked: asked.to_owned(), answer: said.texts.concat() },
                ));
            }
            Verdict::Unlisted if self.may_forward_unlisted(&name) => out.to_server.push(request.clone()),
            Verdict::Unlisted | Verdict::Hidden => {
                out.to_client.push(Message::error(&id, mcp::code::INVALID_PARAMS, &toolset.unknown(&name)));
            }
        }
    }

    /// A server that cannot list its tools may still be able to run one.
    pub(super) fn call_without_list(&self, id: Id, request: &Message, refusal: &Message, out: &mut Output) {
        let is_servers_word = refusal.origin() == weir_proto::Origin::Peer;
        if is_servers_word && self.may_forward_unlisted(&request.get_str(&["name"]).unwrap_or_default()) {
            out.to_server.push(request.clone());
        } else {
            out.to_client.push(refusal.with_id(&id));
        }
    }

    /// Among several servers there is no telling whose it would be.
    fn may_forward_unlisted(&self, name: &str) -> bool {
        matches!(&self.plan.servers[..], [only] if !name.is_empty() && !only.offer.hides(name))
    }
}

/// A call must not overtake an earlier one that waits.
fn is_listing(request: &Message) -> bool {
    request.method() == mcp::TOOLS_LIST
}

fn judge<'a>(toolset: &'a Toolset, name: &str, asked: &str) -> Verdict<'a> {
    match (toolset.helper(name), toolset.find(name)) {
        (Some(helper), _) => judge_helper(toolset, helper, asked),
        (_, Some(tool)) if tool.mode == Mode::Eager => Verdict::Forward(tool, None),
        (_, Some(tool)) => check(tool, arguments::check_listed(tool, asked)),
        (_, None) if toolset.is_hidden(name) => Verdict::Hidden,
        (_, None) => Verdict::Unlisted,
    }
}

fn judge_helper<'a>(toolset: &'a Toolset, helper: Helper, asked: &str) -> Verdict<'a> {
    let asked = &*helpers::arguments(asked);
    let name = json::get_str(asked, &["name"]);
    match (helper, name.as_deref().map(|name| toolset.find(name).ok_or(name))) {
        (Helper::ReadResult, _) => Verdict::Read,
        (Helper::Find, _) => Verdict::LookUp(None, helpers::find(toolset, asked)),
        (_, None) => Verdict::LookUp(None, Said::error("Give the tool's name as the string \"name\".")),
        (_, Some(Err(name))) => Verdict::LookUp(None, Said::error(toolset.unknown(name))),
        (Helper::Describe, Some(Ok(tool))) => {
            Verdict::LookUp(Some(tool), Said::text(tool.shown_definition()))
        }
        (Helper::CallReadOnly, Some(Ok(tool))) if !tool.is_read_only() => {
            let reason = format!(
                "{} is not marked read-only, so it was not called. Use {}.",
                tool.name,
                toolset.name_of(Helper::Call)
            );
            Verdict::LookUp(Some(tool), Said::error(reason))
        }
        // Dropping them would run the tool with its defaults.
        (Helper::Call | Helper::CallReadOnly, Some(Ok(tool))) if helpers::has_stray_arguments(asked) => {
            let fault =
                "its arguments must be inside \"arguments\", with only \"name\" beside that".to_owned();
            check(tool, Checked::Misfit(vec![fault]))
        }
        (Helper::Call | Helper::CallReadOnly, Some(Ok(tool))) => {
            let inner = arguments::decoded(
                json::get(asked, &["arguments"]).filter(|inner| *inner != "null").unwrap_or("{}"),
            );
            match check(tool, arguments::check(tool.schema(), &inner)) {
                Verdict::Forward(tool, None) => Verdict::Forward(tool, Some(inner.into_owned())),
                verdict => verdict,
            }
        }
    }
}

fn check(tool: &Tool, checked: Checked) -> Verdict<'_> {
    match checked {
        Checked::Fits => Verdict::Forward(tool, None),
        Checked::FitsAs(arguments) => Verdict::Forward(tool, Some(arguments)),
        Checked::Misfit(faults) => {
            let (faults, place) =
                (faults.join("; "), if tool.form == Form::Stub { " inside \"args\"" } else { "" });
            let guide = if tool.mode.reveals_schemas() { tool.shown_definition() } else { tool.signature() };
            Verdict::LookUp(
                Some(tool),
                Said::error(format!(
                    "{} was not called: {faults}. Call it again with these arguments{place}:\n{guide}",
                    tool.name
                )),
            )
        }
    }
}
