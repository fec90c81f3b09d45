//! The servers' tools at one moment, and the form in which each is listed.

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, Mutex, OnceLock, PoisonError, Weak};

use weir_proto::json::{self, Object};

use super::arguments::Schema;
use super::helpers::Helper;
use super::search::{Document, Index};
use super::{signature, stub};
use crate::config::{Mode, Offer};
use crate::identity::{Digest, digest};
use crate::ledger::{Fact, counted_part};
use crate::protocol::ListKind;
use crate::router::merge::{ABSENT_KEY, ORIGINS_KEY};

#[derive(Clone, Debug)]
pub struct ServerView {
    pub name: String,
    pub offer: Offer,
    pub shortens: bool,
    /// Whether the client can show a tool's user interface.
    pub shows_interfaces: bool,
    /// Whether the client can call a tool as a task.
    pub knows_tasks: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Form {
    Whole,
    Stub,
    /// Reached through the search helpers.
    Unlisted,
}

pub struct Tool {
    /// The name that the client knows.
    pub name: Arc<str>,
    /// The name at its server.
    pub real: Arc<str>,
    pub server: usize,
    pub mode: Mode,
    pub form: Form,
    pub shortens: bool,
    pub definition: Arc<str>,
    schema: OnceLock<Schema>,
    listed: OnceLock<Option<Arc<str>>>,
}

pub struct Toolset {
    source: Digest,
    pub servers: Vec<ServerView>,
    pub tools: Vec<Tool>,
    by_name: HashMap<Arc<str>, usize>,
    hidden: Vec<(usize, Arc<str>, Arc<str>)>,
    /// Each helper that may be called, its name, and its definition if it is listed.
    helpers: Vec<(Helper, String, Option<Arc<str>>)>,
    /// A sentence on each server whose tools are missing.
    pub absent: Vec<String>,
    index: OnceLock<Index>,
}

impl Tool {
    pub fn schema(&self) -> &Schema {
        self.schema.get_or_init(|| Schema::new(json::get(&self.definition, &["inputSchema"]).unwrap_or("{}")))
    }

    pub fn description(&self) -> String {
        json::get_str(&self.definition, &["description"]).unwrap_or_default().into_owned()
    }

    pub fn is_read_only(&self) -> bool {
        crate::protocol::is_read_only(&self.definition)
    }

    /// All that a model would have been shown of it.
    pub fn shown_definition(&self) -> String {
        counted_part(&self.definition)
    }

    pub fn signature(&self) -> String {
        signature::of_tool(&self.name, self.schema())
    }

    fn listed(&self) -> Option<Arc<str>> {
        self.listed.get_or_init(|| self.in_its_form()).clone()
    }

    fn in_its_form(&self) -> Option<Arc<str>> {
        let mut definition = match self.form {
            Form::Unlisted => return None,
            Form::Whole if !self.shortens && self.mode == Mode::Eager => {
                return Some(self.definition.clone());
            }
            Form::Whole => stub::with_object_root(&self.definition),
            Form::Stub => stub::of(&self.definition, self.mode),
        };
        if self.shortens {
            // Clients reject a result that does not match it, and a shortened one would not.
            definition.remove("outputSchema");
        }
        Some(definition.to_string().into())
    }
}

impl Toolset {
    /// From a whole `tools/list` result.
    pub fn new(result: &str, servers: Vec<ServerView>) -> Self {
        let decoded = |key| json::get(result, &[key]).unwrap_or("[]");
        let mut origins = serde_json::from_str::<Vec<(usize, String)>>(decoded(ORIGINS_KEY))
            .unwrap_or_default()
            .into_iter();
        let (mut tools, mut hidden) = (Vec::new(), Vec::new());
        for definition in ListKind::Tools.items(result) {
            let Some(name) = json::get_str(definition, &["name"]).map(Arc::<str>::from) else { continue };
            let origin = origins.next().filter(|(server, _)| *server < servers.len() && servers.len() > 1);
            let (server, real) =
                origin.map_or_else(|| (0, name.clone()), |(server, real)| (server, real.into()));
            let ServerView { offer, shortens, shows_interfaces, knows_tasks, .. } = &servers[server];
            if offer.hides(&real) {
                hidden.push((server, name, definition.into()));
                continue;
            }
            // An interface is handed the arguments and the result as they are, and calls tools by name.
            let has_interface = json::get(definition, &["_meta"]).is_some_and(|extras| {
                json::fields(extras, ["ui", "ui/resourceUri", "openai/outputTemplate"])
                    .iter()
                    .any(Option::is_some)
            });
            let form = match offer.mode.form() {
                _ if (has_interface && *shows_interfaces) || offer.pins(&real) => Form::Whole,
                Form::Stub if !stub::is_worthwhile(definition, offer.mode) => Form::Whole,
                // A helper cannot be called as a task.
                Form::Unlisted
                    if *knows_tasks
                        && json::get(definition, &["execution", "taskSupport"]) == Some("\"required\"") =>
                {
                    Form::Whole
                }
                form => form,
            };
            let (mode, shortens, definition) = (offer.mode, *shortens && !has_interface, definition.into());
            tools.push(Tool {
                name,
                real,
                server,
                mode,
                form,
                shortens,
                definition,
                schema: OnceLock::new(),
                listed: OnceLock::new(),
            });
        }
        let mut toolset = Self {
            source: Self::source(result),
            by_name: tools.iter().enumerate().map(|(index, tool)| (tool.name.clone(), index)).collect(),
            absent: serde_json::from_str(decoded(ABSENT_KEY)).unwrap_or_default(),
            servers,
            tools,
            hidden,
            helpers: Vec::new(),
            index: OnceLock::new(),
        };
        toolset.add_helpers();
        toolset
    }

    /// Lets tools also be called by the names that they had in an earlier list, or would have in a collision.
    /// A client may not have listed again since.
    pub fn answering_to(mut self, earlier: Option<&Self>) -> Self {
        let places: HashMap<(usize, Arc<str>), usize> = self
            .tools
            .iter()
            .enumerate()
            .map(|(index, tool)| ((tool.server, tool.real.clone()), index))
            .collect();
        let shown = earlier.into_iter().flat_map(|earlier| {
            earlier.by_name.iter().map(|(name, index)| (name.clone(), &earlier.tools[*index]))
        });
        let several = self.tools.iter().filter(|_| self.servers.len() > 1);
        let qualified = several.map(|tool| {
            (ListKind::Tools.qualified(&self.servers[tool.server].name, &tool.real).into(), tool)
        });
        for (name, tool) in shown.chain(qualified) {
            if let Some(place) = places.get(&(tool.server, tool.real.clone())) {
                self.by_name.entry(name).or_insert(*place);
            }
        }
        self
    }

    /// The one copy that serves every client with these tools in these forms, with its schemas and its index.
    pub fn shared(self) -> Arc<Self> {
        static IN_USE: Mutex<Vec<Weak<Toolset>>> = Mutex::new(Vec::new());
        let mut in_use = IN_USE.lock().unwrap_or_else(PoisonError::into_inner);
        in_use.retain(|toolset| toolset.strong_count() > 0);
        in_use.iter().filter_map(Weak::upgrade).find(|known| known.is_like(&self)).unwrap_or_else(|| {
            let toolset = Arc::new(self);
            in_use.push(Arc::downgrade(&toolset));
            toolset
        })
    }

    /// With one source, only what the clients' options decided can differ.
    fn is_like(&self, other: &Self) -> bool {
        fn choices(tool: &Tool) -> (&str, Form, bool) {
            (&tool.name, tool.form, tool.shortens)
        }
        fn offer(server: &ServerView) -> (&str, Mode, bool) {
            (&server.name, server.offer.mode, server.shortens)
        }
        self.source == other.source
            && self.servers.iter().map(offer).eq(other.servers.iter().map(offer))
            && self.tools.iter().map(choices).eq(other.tools.iter().map(choices))
            && self.by_name == other.by_name
    }

    fn source(result: &str) -> Digest {
        digest(json::fields(result, ["tools", ORIGINS_KEY, ABSENT_KEY]).map(Option::unwrap_or_default))
    }

    pub fn is_made_from(&self, result: &str) -> bool {
        self.source == Self::source(result)
    }

    fn add_helpers(&mut self) {
        let taken: HashSet<&str> = self
            .by_name
            .keys()
            .chain(self.hidden.iter().map(|(_, name, _)| name))
            .map(|name| &**name)
            .collect();
        let needed =
            Helper::ALL.into_iter().filter(|helper| self.servers.iter().any(|server| helper.serves(server)));
        let helpers = needed.map(|helper| {
            let mut name = helper.name().to_owned();
            while taken.contains(&*name) {
                name.insert_str(0, "weir_");
            }
            (helper, name, None)
        });
        self.helpers = helpers.collect();
        for index in 0..self.helpers.len() {
            let definition = self.helpers[index].0.definition(self);
            let is_listed =
                self.helpers[index].0 != Helper::Describe || self.keep_stubs_if_they_pay(&definition);
            self.helpers[index].2 = is_listed.then(|| definition.into());
        }
    }

    /// A few small tools cost less in full than as stubs with a helper. Says whether lazy stubs remain.
    fn keep_stubs_if_they_pay(&mut self, helper: &str) -> bool {
        let mut stubs: Vec<&mut Tool> = self
            .tools
            .iter_mut()
            .filter(|tool| tool.form == Form::Stub && tool.mode.explains_stubs())
            .collect();
        let mut saved = 0;
        let pays = stubs.iter().any(|tool| {
            saved += stub::saving(&tool.definition, tool.mode);
            saved > counted_part(helper).len()
        });
        if !pays {
            stubs
                .iter_mut()
                .filter(|tool| stub::has_object_root(&tool.definition))
                .for_each(|tool| tool.form = Form::Whole);
        }
        stubs.iter().any(|tool| tool.form == Form::Stub)
    }

    /// The definitions that the client is sent.
    pub fn listed(&self) -> impl Iterator<Item = Arc<str>> {
        self.tools.iter().filter_map(Tool::listed).chain(self.listed_helpers())
    }

    fn listed_helpers(&self) -> impl Iterator<Item = Arc<str>> {
        self.helpers.iter().filter_map(|(_, _, definition)| definition.clone())
    }

    /// What each server offered and what the client is sent in its place. Helpers that serve several
    /// servers are the endpoint's cost.
    pub fn listing_facts(&self) -> Vec<(Option<usize>, Fact)> {
        let is_lone = self.servers.len() == 1;
        let of_server = |(index, server): (usize, &ServerView)| {
            let own = || self.tools.iter().filter(move |tool| tool.server == index);
            let hidden = self
                .hidden
                .iter()
                .filter(|(server, ..)| *server == index)
                .map(|(.., definition)| definition.clone());
            let offered = own().map(|tool| tool.definition.clone()).chain(hidden).collect();
            let sent =
                own().filter_map(Tool::listed).chain(self.listed_helpers().filter(|_| is_lone)).collect();
            (Some(index), Fact::Listed { mode: server.offer.mode.name(), offered, sent })
        };
        let helpers = Fact::Listed {
            mode: self.servers[0].offer.mode.name(),
            offered: Vec::new(),
            sent: self.listed_helpers().collect(),
        };
        self.servers.iter().enumerate().map(of_server).chain((!is_lone).then_some((None, helpers))).collect()
    }

    /// A tool that is not hidden.
    pub fn find(&self, name: &str) -> Option<&Tool> {
        self.by_name.get(name).map(|index| &self.tools[*index])
    }

    pub fn is_hidden(&self, name: &str) -> bool {
        self.hidden.iter().any(|(_, hidden, _)| **hidden == *name)
    }

    pub fn helper(&self, name: &str) -> Option<Helper> {
        self.helpers.iter().find(|(_, known, _)| known == name).map(|(helper, ..)| *helper)
    }

    pub fn name_of(&self, helper: Helper) -> &str {
        self.helpers.iter().find(|(known, ..)| *known == helper).map_or(helper.name(), |(_, name, _)| name)
    }

    /// What a client is told of a tool that does not exist, or is hidden.
    pub fn unknown(&self, name: &str) -> String {
        let name: String = name.chars().take(200).collect();
        let near: Vec<&str> = self.search(&name, 3).into_iter().map(|tool| &*tool.name).collect();
        let hint =
            if near.is_empty() { String::new() } else { format!(" The nearest are: {}.", near.join(", ")) };
        [format!("Unknown tool: {name}.{hint}")]
            .iter()
            .chain(&self.absent)
            .map(String::as_str)
            .collect::<Vec<_>>()
            .join(" ")
    }

    /// The best matches for a need or a name, best first.
    pub fn search(&self, query: &str, limit: usize) -> Vec<&Tool> {
        let document = |tool: &Tool| {
            let properties = json::get(&tool.definition, &["inputSchema", "properties"])
                .and_then(Object::parse)
                .unwrap_or_default();
            let described = properties.iter().map(|(name, schema)| {
                format!("{name} {} ", json::get_str(schema, &["description"]).unwrap_or_default())
            });
            Document {
                name: tool.name.to_string(),
                server: if self.servers.len() > 1 {
                    self.servers[tool.server].name.clone()
                } else {
                    String::new()
                },
                description: tool.description(),
                parameters: described.collect(),
            }
        };
        let index = self.index.get_or_init(|| Index::new(self.tools.iter().map(document)));
        index.search(query, limit).into_iter().map(|found| &self.tools[found]).collect()
    }
}
