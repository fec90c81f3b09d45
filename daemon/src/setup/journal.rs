//! What setup did to one file, kept so that it can be undone. It holds the file's original text, so it
//! is private.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use weir_proto::{Home, json};

use super::clients::ClientKind;
use super::document::{Document, Fields, Place};
use super::{entry, unwrap};
use crate::files;
use crate::identity::digest;

#[derive(Clone, Serialize, Deserialize)]
pub struct Journal {
    pub path: PathBuf,
    /// The text to put back, for as long as the file is exactly `written`.
    pub original: String,
    pub written: String,
    pub edits: Vec<Edit>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Edit {
    pub place: Place,
    pub before: Fields,
    pub after: Fields,
}

/// An entry, and why it cannot be restored if it cannot.
pub type Restoration = (Place, Option<String>);

fn folder(home: &Home) -> PathBuf {
    home.root().join("setup")
}

impl Journal {
    fn location(home: &Home, path: &Path) -> PathBuf {
        let path = path.canonicalize().unwrap_or_else(|_| path.to_owned());
        folder(home)
            .join(format!("{:032x}.json", u128::from_be_bytes(digest([path.as_os_str().as_encoded_bytes()]))))
    }

    pub fn of(home: &Home, path: &Path) -> Result<Option<Self>> {
        Self::read(&Self::location(home, path))
    }

    pub fn all(home: &Home) -> Result<Vec<Self>> {
        let files = std::fs::read_dir(folder(home)).into_iter().flatten().flatten().map(|file| file.path());
        let journals = files.filter(|path| path.extension().is_some_and(|extension| extension == "json"));
        journals.filter_map(|path| Self::read(&path).transpose()).collect()
    }

    fn read(location: &Path) -> Result<Option<Self>> {
        match std::fs::read(location) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            bytes => serde_json::from_slice(&bytes?)
                .with_context(|| format!("{} is damaged. Remove it", location.display())),
        }
    }

    /// Also writes the file's present text as a backup, whose path it returns. No backup replaces another.
    pub fn save(&self, home: &Home, present: &str) -> Result<PathBuf> {
        let name = self.path.file_name().unwrap_or_default().to_string_lossy();
        let backup =
            folder(home).join(format!("{name}.{:08x}.backup", u128::from_be_bytes(digest([present])) as u32));
        files::write_private_durable(&backup, present.as_bytes())?;
        files::write_private_durable(&Self::location(home, &self.path), json::encode(self).as_bytes())?;
        Ok(backup)
    }

    /// The backup stays.
    pub fn forget(&self, home: &Home) -> Result<()> {
        Ok(std::fs::remove_file(Self::location(home, &self.path))?)
    }

    /// For a file that setup changed elsewhere: in another folder, or on a teammate's machine.
    pub fn blank(path: &Path) -> Self {
        Self { path: path.to_owned(), original: String::new(), written: String::new(), edits: Vec::new() }
    }

    /// The text without setup's edits but with the user's later ones, and for each entry that setup has
    /// wrapped, why it must stay so if it must.
    pub fn undone(&self, now: &Document, client: &ClientKind) -> Result<(String, Vec<Restoration>)> {
        if now.text == self.written && !self.edits.is_empty() {
            return Ok((
                self.original.clone(),
                self.edits.iter().map(|edit| (edit.place.clone(), None)).collect(),
            ));
        }
        let original = now.sibling(&self.original).ok();
        let mut outcomes = Vec::new();
        for (place, current) in now.entries(client.tables) {
            let edit = self.edits.iter().find(|edit| edit.place == place);
            let was_wrapped =
                original.as_ref().and_then(|original| original.entry(&place)).is_some_and(entry::is_wrapped);
            let is_ours = edit.map_or_else(
                || !was_wrapped && unwrap::setups_args(&current).is_some(),
                |_| entry::is_wrapped(&current),
            );
            if is_ours {
                let exact = edit.and_then(|edit| revert(&edit.before, &edit.after, &current));
                outcomes.push((
                    place,
                    exact.map_or_else(
                        || unwrap::unwrapped(&current, edit.map(|edit| &edit.before), &client.dialect),
                        Ok,
                    ),
                ));
            }
        }
        let text = now
            .with(outcomes.iter().filter_map(|(place, fields)| Some((place, fields.as_ref().ok()?))))?
            .text;
        Ok((text, outcomes.into_iter().map(|(place, fields)| (place, fields.err())).collect()))
    }
}

/// `current` with what differs between `before` and `after` taken back. `None` where the user has changed
/// the same thing.
fn revert(before: &Fields, after: &Fields, current: &Fields) -> Option<Fields> {
    let mut reverted = current.clone();
    for key in before.keys().chain(after.keys()).filter(|key| before.get(*key) != after.get(*key)) {
        match (before.get(key), after.get(key), current.get(key)) {
            (Some(old), ours, theirs) if ours == theirs => drop(reverted.insert(key.clone(), old.clone())),
            (None, ours, theirs) if ours == theirs => drop(reverted.shift_remove(key)),
            (Some(Value::Object(old)), Some(Value::Object(ours)), Some(Value::Object(theirs))) => {
                reverted.insert(key.clone(), Value::Object(revert(old, ours, theirs)?));
            }
            _ => return None,
        }
    }
    Some(reverted)
}
