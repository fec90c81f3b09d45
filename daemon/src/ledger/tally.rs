//! Adds the ledger's lines up into a report, in one pass.

use std::collections::{BTreeMap, HashMap};
use std::ops::Range;
use std::path::PathBuf;

use indexmap::IndexMap;
use jiff::{Timestamp, civil::Date, tz::TimeZone};

use super::ReportSettings;
use super::line::{Kind, Line};
use super::report::{DayRow, LeftOut, Projection, Report, Scope, ServerRow, SessionRow, ToolRow, Totals};

const RECENT_SESSIONS: usize = 10;
/// A server that was last listed this long before the newest list is taken to be out of use.
const IN_USE_MS: i64 = 7 * 86_400_000;

impl Totals {
    pub(super) fn add(&mut self, line: &Line<'_>) {
        let (offered, sent) = (u64::from(line.offered), u64::from(line.sent));
        let (count, offered_sum, sent_sum) = match line.kind {
            Kind::Call => return self.calls += 1,
            Kind::List if line.deferred => {
                (&mut self.lists, &mut self.deferred_offered, &mut self.deferred_sent)
            }
            Kind::List => (&mut self.lists, &mut self.schemas_offered, &mut self.schemas_sent),
            Kind::Lookup => (&mut self.lookups, &mut 0, &mut self.lookup_tokens),
            Kind::Shortened => (&mut self.shortened, &mut self.results_offered, &mut self.results_sent),
            Kind::Reread => (&mut self.rereads, &mut 0, &mut self.reread_tokens),
            Kind::Gap | Kind::Foreign => return,
        };
        *count += 1;
        *offered_sum += offered;
        *sent_sum += sent;
        self.tokens_saved = self.offered() as i64 - self.spent() as i64;
    }
}

impl Scope {
    /// The time of a line that counts.
    pub(super) fn admit(&self, line: &Line<'_>) -> Option<Timestamp> {
        let time = Timestamp::from_millisecond(line.ts).ok()?;
        (self.has_server(&line.server) && self.period.contains(time)).then_some(time)
    }
}

#[derive(Default)]
struct Server {
    totals: Totals,
    mode: String,
    last_listed: i64,
    tools: HashMap<String, Totals>,
}

#[derive(Default)]
struct Session {
    began: Timestamp,
    totals: Totals,
    /// The indices of the servers that it listed.
    servers: Vec<usize>,
}

pub struct Tally<'a> {
    scope: &'a Scope,
    totals: Totals,
    servers: IndexMap<String, Server>,
    /// For each server, the `tools` of its last list that had them, which may be older than the period.
    definitions: HashMap<String, String>,
    sessions: IndexMap<String, Session>,
    days: BTreeMap<Date, Totals>,
    zone: TimeZone,
    /// The day that was last worked out.
    day: (Range<Timestamp>, Date),
    left_out: LeftOut,
}

/// The index of the value under `key`. The key is copied only when it is new.
fn index_of<T: Default>(map: &mut IndexMap<String, T>, key: &str) -> usize {
    map.get_index_of(key).unwrap_or_else(|| map.insert_full(key.to_owned(), T::default()).0)
}

impl<'a> Tally<'a> {
    pub fn new(scope: &'a Scope) -> Self {
        Self {
            scope,
            totals: Totals::default(),
            servers: IndexMap::new(),
            definitions: HashMap::new(),
            sessions: IndexMap::new(),
            days: BTreeMap::new(),
            zone: TimeZone::system(),
            day: Default::default(),
            left_out: LeftOut::default(),
        }
    }

    pub fn add(&mut self, line: Option<Line<'_>>) {
        let Some(line) = line else { return self.left_out.damaged += 1 };
        let is_later = self.scope.period.until.is_some_and(|until| line.ts >= until.as_millisecond());
        if let Some(tools) = line.tools.filter(|_| !is_later) {
            self.definitions.insert(line.server.to_string(), tools.get().to_owned());
        }
        let Some(time) = self.scope.admit(&line) else { return };
        match line.kind {
            Kind::Foreign => return self.left_out.estimates += 1,
            Kind::Gap => return self.left_out.lost = self.left_out.lost.saturating_add(line.lost),
            _ => self.totals.add(&line),
        }
        let date = self.date(time);
        self.days.entry(date).or_default().add(&line);

        let server_index = index_of(&mut self.servers, &line.server);
        let session_index = index_of(&mut self.sessions, &line.session);
        let (server, session) = (&mut self.servers[server_index], &mut self.sessions[session_index]);
        if session.totals == Totals::default() || time < session.began {
            session.began = time;
        }
        session.totals.add(&line);
        server.totals.add(&line);
        if line.kind == Kind::List {
            (server.mode, server.last_listed) = (line.mode.to_string(), line.ts);
            if !session.servers.contains(&server_index) {
                session.servers.push(server_index);
            }
        } else if let Some(tool) = server.tools.get_mut(line.tool.as_ref()) {
            tool.add(&line);
        } else {
            server.tools.entry(line.tool.to_string()).or_default().add(&line);
        }
    }

    fn date(&mut self, time: Timestamp) -> Date {
        if !self.day.0.contains(&time) {
            let local = time.to_zoned_datetime(self.zone.clone());
            let [start, end] =
                [local.start_of_day(), local.end_of_day()].map(|at| at.map_or(time, Into::into));
            self.day = (start..end, local.date());
        }
        self.day.1
    }

    fn projection(&self, settings: &ReportSettings) -> Projection {
        let mut sessions = vec![0_u64; self.servers.len()];
        self.sessions.values().flat_map(|session| &session.servers).for_each(|index| sessions[*index] += 1);
        let newest = self.servers.values().map(|server| server.last_listed).max().unwrap_or(0);
        let in_use = self
            .servers
            .values()
            .zip(sessions)
            .filter(|(server, sessions)| *sessions > 0 && newest - server.last_listed <= IN_USE_MS);
        let saving = |(Server { totals, .. }, sessions): (&Server, u64)| {
            (totals.schemas_offered as f64 - totals.schemas_sent as f64) / totals.lists as f64
                - totals.lookup_tokens as f64 / sessions as f64
        };
        let tokens_per_request = in_use.map(saving).sum::<f64>().round() as i64;
        let dollars_per_day = tokens_per_request as f64 * settings.requests_per_day * settings.price / 1e6;
        Projection {
            price: settings.price,
            requests_per_day: settings.requests_per_day,
            tokens_per_request,
            dollars_per_day,
            dollars_per_month: dollars_per_day * 30.0,
        }
    }

    pub fn finish(mut self, proof_file: PathBuf, settings: &ReportSettings) -> Report {
        let projected = self.projection(settings);
        self.sessions.sort_by_cached_key(|_, session| session.began);
        let recent = self.sessions.iter().skip(self.sessions.len().saturating_sub(RECENT_SESSIONS));
        let recent_sessions = recent.map(|(id, Session { began, totals, .. })| SessionRow {
            id: id.clone(),
            date: format!("{began:.3}"),
            calls: totals.calls,
            tokens_saved: totals.tokens_saved,
            savings_ratio: totals.savings_ratio(),
        });
        self.servers.sort_unstable_keys();
        let servers = self.servers.into_iter().map(|(name, server)| ServerRow {
            tools: tool_rows(self.definitions.get(&name).map_or("{}", String::as_str), server.tools),
            server: name,
            mode: server.mode,
            deferred: server.totals.deferred_offered > 0 && server.totals.schemas_offered == 0,
            totals: server.totals,
        });
        Report {
            total_sessions: self.sessions.len() as u64,
            total_calls: self.totals.calls,
            total_tokens_saved: self.totals.tokens_saved,
            avg_savings_ratio: self.totals.savings_ratio(),
            proof_file,
            recent_sessions: recent_sessions.collect(),
            measured: self.totals,
            projected,
            servers: servers.collect(),
            days: self
                .days
                .into_iter()
                .map(|(date, totals)| DayRow { date: date.to_string(), totals })
                .collect(),
            left_out: self.left_out,
        }
    }
}

/// Every tool that was listed or used, by name.
fn tool_rows(definitions: &str, mut used: HashMap<String, Totals>) -> Vec<ToolRow> {
    let mut definitions: BTreeMap<String, [u32; 2]> = serde_json::from_str(definitions).unwrap_or_default();
    for tool in used.keys() {
        definitions.entry(tool.clone()).or_default();
    }
    let row = |(tool, [definition_offered, definition_sent]): (String, [u32; 2])| {
        let totals = used.remove(&tool).unwrap_or_default();
        ToolRow { tool, definition_offered, definition_sent, totals }
    };
    definitions.into_iter().map(row).collect()
}
