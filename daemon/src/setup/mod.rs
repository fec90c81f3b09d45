//! Putting Weir in front of the servers in clients' config files, and taking it out again.

pub mod clients;
mod diff;
mod document;
mod entry;
mod journal;
mod packages;
pub mod servers;
mod unwrap;
mod wrap;

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use serde::Serialize;
use weir_proto::Home;

use self::clients::{CLIENTS, ClientKind, ConfigFile};
use self::document::{Document, Fields, Place};
use self::journal::{Edit, Journal};
use self::wrap::Verdict;
pub use self::wrap::{Shim, lasting_path};

/// What would be done to one file.
#[derive(Serialize)]
pub struct Proposal {
    pub path: PathBuf,
    pub client: &'static str,
    pub entries: Vec<Outcome>,
    /// Whether teammates will need Weir too.
    pub shared: bool,
    #[serde(skip)]
    old: Document,
    #[serde(skip)]
    new: String,
    #[serde(skip)]
    journal: Option<Journal>,
}

#[derive(PartialEq, Serialize)]
pub struct Outcome {
    pub name: String,
    pub action: Action,
    /// Why it is left as it is.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Action {
    Wrap,
    AlreadyWrapped,
    Restore,
    Leave,
}

/// A file's content, and the client whose it is.
fn open(file: &ConfigFile) -> Result<(Document, &'static ClientKind)> {
    let document = Document::read(&file.path)?;
    // Where several clients write files alike, lazy stubs work in all and so are the better guess.
    let fitting = CLIENTS.iter().filter(|client| {
        let has_its_form = |(_, fields): &(Place, Fields)| {
            !client.dialect.has_one_array
                || fields.get("type").is_some_and(|kind| kind == "local" || kind == "remote")
        };
        document.entries(client.tables).iter().any(has_its_form)
    });
    let guess = || fitting.min_by_key(|client| client.defers_schemas).unwrap_or(&CLIENTS[0]);
    let client = file.client.unwrap_or_else(guess);
    Ok((document, client))
}

fn outcome(place: &Place, action: Action, reason: Option<String>) -> Outcome {
    Outcome { name: place.last().cloned().unwrap_or_default(), action, reason }
}

/// The files that setup has changed and that still exist.
pub fn changed_files(home: &Home) -> Result<Vec<PathBuf>> {
    Ok(Journal::all(home)?.into_iter().map(|journal| journal.path).filter(|path| path.is_file()).collect())
}

impl Proposal {
    pub fn to_wrap(file: &ConfigFile, home: &Home, shim: &Shim) -> Result<Self> {
        let (old, client) = open(file)?;
        let (mut entries, mut edits) = (Vec::new(), Vec::new());
        for (place, before) in old.entries(client.tables) {
            entries.push(match wrap::judge(&place[place.len() - 1], &before, client, file, shim) {
                Verdict::AlreadyWrapped => outcome(&place, Action::AlreadyWrapped, None),
                Verdict::Leave(reason) => outcome(&place, Action::Leave, Some(reason)),
                Verdict::Wrap(after) => {
                    edits.push(Edit { place: place.clone(), before, after });
                    outcome(&place, Action::Wrap, None)
                }
            });
        }
        let new = old
            .with(edits.iter().map(|edit| (&edit.place, &edit.after)))
            .with_context(|| cannot_change(&file.path))?
            .text;
        // One undo takes back every run.
        let earlier = Journal::of(home, &file.path)?;
        let original = earlier
            .as_ref()
            .map_or(Ok(old.text.clone()), |earlier| earlier.undone(&old, client).map(|(text, _)| text))?;
        let mut kept = earlier.map(|earlier| earlier.edits).unwrap_or_default();
        kept.retain(|earlier| edits.iter().all(|edit| edit.place != earlier.place));
        let journal = Journal {
            path: file.path.clone(),
            original,
            written: new.clone(),
            edits: [kept, edits].concat(),
        };
        Ok(Self {
            path: file.path.clone(),
            client: file.client.map_or("client not known", |client| client.name),
            entries,
            shared: file.is_shared,
            old,
            new,
            journal: Some(journal),
        })
    }

    pub fn to_undo(file: &ConfigFile, home: &Home) -> Result<Self> {
        let (old, client) = open(file)?;
        let journal = Journal::of(home, &file.path)?.unwrap_or_else(|| Journal::blank(&file.path));
        let (new, restorations) = journal.undone(&old, client).with_context(|| cannot_change(&file.path))?;
        let entries = restorations.into_iter().map(|(place, reason)| {
            outcome(&place, if reason.is_some() { Action::Leave } else { Action::Restore }, reason)
        });
        Ok(Self {
            path: file.path.clone(),
            client: file.client.map_or("client not known", |client| client.name),
            entries: entries.collect(),
            shared: false,
            old,
            new,
            journal: None,
        })
    }

    pub fn changes_anything(&self) -> bool {
        self.new != self.old.text
    }

    /// A unified diff, with secrets masked.
    pub fn diff(&self) -> String {
        diff::masked(&self.old, &self.new)
    }

    /// Writes the file, provided that this is what the user agreed to. Returns the backup, if one was made.
    /// A client may rewrite its file while the user reads the diff, so the two are made apart.
    pub fn apply(&self, agreed: &Self, home: &Home) -> Result<Option<PathBuf>> {
        let write = || {
            ensure!(self.entries == agreed.entries, "its servers have changed meanwhile. Run this again");
            let backup =
                self.journal.as_ref().map(|journal| journal.save(home, &self.old.text)).transpose()?;
            if self.changes_anything() {
                Document::replace(&self.new, &self.old, &self.path)?;
            }
            if backup.is_none() && self.entries.iter().all(|entry| entry.action == Action::Restore) {
                Journal::of(home, &self.path)?.map(|journal| journal.forget(home)).transpose()?;
            }
            Ok(backup)
        };
        write().with_context(|| cannot_change(&self.path))
    }
}

fn cannot_change(path: &Path) -> String {
    format!("{} was left alone", path.display())
}
