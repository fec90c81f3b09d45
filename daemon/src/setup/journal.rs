//! What setup did to one file, kept so that it can be undone. It holds the file's original text, so it
//! is the backup too, and is private.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use weir_proto::{Home, json};

use super::clients::Dialect;
use super::document::{Document, Fields, Place};
use super::entry;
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

    /// Also writes the original as a plain file, whose path it returns.
    pub fn save(&self, home: &Home) -> Result<PathBuf> {
        let location = Self::location(home, &self.path);
        files::write_private_durable(&location.with_extension("backup"), self.original.as_bytes())?;
        files::write_private_durable(&location, json::encode(self).as_bytes())?;
        Ok(location.with_extension("backup"))
    }

    /// The backup stays.
    pub fn forget(&self, home: &Home) -> Result<()> {
        Ok(std::fs::remove_file(Self::location(home, &self.path))?)
    }

    /// The text without setup's edits but with the user's later ones, and the entries that cannot be restored.
    pub fn undone(&self, now: &Document, dialect: &Dialect) -> Result<(String, Vec<Place>)> {
        if now.text == self.written {
            return Ok((self.original.clone(), Vec::new()));
        }
        let (mut restored, mut stuck) = (Vec::new(), Vec::new());
        for edit in &self.edits {
            let Some(current) = now.entry(&edit.place) else { continue };
            let is_wrapped =
                entry::words(current).is_some_and(|words| entry::shim_args(&entry::texts(&words)).is_some());
            match is_wrapped.then(|| edit.reverted(current, dialect)) {
                Some(Some(fields)) => restored.push((&edit.place, fields)),
                Some(None) => stuck.push(edit.place.clone()),
                None => {}
            }
        }
        Ok((now.with(restored.iter().map(|(place, fields)| (*place, fields)))?.text, stuck))
    }
}

impl Edit {
    fn reverted(&self, current: &Fields, dialect: &Dialect) -> Option<Fields> {
        if let Some(reverted) = revert(&self.before, &self.after, current) {
            return Some(reverted);
        }
        // The user has changed the command since. Theirs is what follows Weir's own arguments.
        let was_prefixed = entry::words(&self.after)?.ends_with(&entry::words(&self.before)?);
        let words = entry::words(current).filter(|_| was_prefixed)?;
        let own = &words[words.iter().position(|word| word == "--")? + 1..];
        let mut unwrapped = current.clone();
        (!own.is_empty()).then(|| entry::set_words(&mut unwrapped, own, dialect))?;
        Some(unwrapped)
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
