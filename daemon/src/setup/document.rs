//! A client's config file, in JSON with comments or in TOML. Only what differs is rewritten, so comments
//! and layout stay.

use std::io::Write;
use std::path::Path;

use anyhow::{Context, Result, anyhow, bail, ensure};
use jsonc_parser::cst::{CstInputValue, CstObject, CstRootNode};
use serde_json::{Map, Value};
use toml_edit::{DocumentMut, Item, TableLike};

const BYTE_ORDER_MARK: &str = "\u{feff}";

pub type Fields = Map<String, Value>;

/// The keys that lead to one entry.
pub type Place = Vec<String>;

#[derive(Clone)]
pub struct Document {
    /// Exactly as in the file.
    pub text: String,
    is_toml: bool,
    root: Value,
}

impl Document {
    pub fn read(path: &Path) -> Result<Self> {
        let text =
            std::fs::read_to_string(path).with_context(|| format!("cannot read {}", path.display()))?;
        Self::parse(text, path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("toml")))
            .map_err(|fault| {
                anyhow!("{}:{fault}. It was left alone; correct it and run this again.", path.display())
            })
    }

    /// Another text of the same format.
    pub fn sibling(&self, text: &str) -> Result<Self> {
        Self::parse(text.to_owned(), self.is_toml)
    }

    pub fn root(&self) -> &Value {
        &self.root
    }

    /// An error starts with the line. It quotes nothing, as the file may hold secrets.
    fn parse(text: String, is_toml: bool) -> Result<Self> {
        let body = text.trim_start_matches(BYTE_ORDER_MARK);
        let root = if is_toml {
            toml_edit::de::from_str(body).map_err(|error| {
                anyhow!(
                    "{}: {}",
                    crate::files::line_at(body, error.span().map_or(0, |span| span.start)),
                    error.message().trim()
                )
            })?
        } else {
            jsonc_parser::parse_to_serde_value(body, &crate::config::JSONC)
                .map_err(|error| anyhow!("{}: {}", error.line_display(), error.kind()))?
        };
        Ok(Self { text, is_toml, root })
    }

    /// Every entry of the tables at these places.
    pub fn entries(&self, tables: &[&[&str]]) -> Vec<(Place, Fields)> {
        let mut entries = Vec::new();
        for table in tables {
            let mut found = vec![(Place::new(), &self.root)];
            for step in table.iter().chain(&["*"]) {
                let members = found.iter().flat_map(|(place, value)| {
                    value.as_object().into_iter().flatten().map(move |member| (place, member))
                });
                let wanted = members.filter(|(_, (key, _))| *step == "*" || key == step);
                found = wanted
                    .map(|(place, (key, value))| ([&place[..], std::slice::from_ref(key)].concat(), value))
                    .collect();
            }
            // One table may lie inside another, and is no entry of it.
            found.retain(|(place, _)| !tables.iter().any(|other| place == other));
            entries.extend(
                found.into_iter().filter_map(|(place, value)| Some((place, value.as_object()?.clone()))),
            );
        }
        entries
    }

    pub fn entry(&self, place: &Place) -> Option<&Fields> {
        place.iter().try_fold(&self.root, |value, key| value.get(key))?.as_object()
    }

    /// The document with other fields in some entries, and provably nothing else changed.
    pub fn with<'a>(&self, changes: impl IntoIterator<Item = (&'a Place, &'a Fields)>) -> Result<Self> {
        let body = self.text.trim_start_matches(BYTE_ORDER_MARK);
        let changes: Vec<(&Place, &Fields, &Fields)> =
            changes.into_iter().filter_map(|(place, new)| Some((place, self.entry(place)?, new))).collect();
        if changes.is_empty() {
            return Ok(self.clone());
        }
        let edited = if self.is_toml { edit_toml(body, &changes) } else { edit_json(body, &changes) };
        let edited = Self::parse(
            format!(
                "{}{}",
                &self.text[..self.text.len() - body.len()],
                edited.context("an entry cannot be found again")?
            ),
            self.is_toml,
        )?;
        let mut expected = self.root.clone();
        for (place, _, new) in changes {
            *place.iter().fold(&mut expected, |value, key| &mut value[key]) = Value::Object(new.clone());
        }
        ensure!(edited.root == expected, "it cannot be edited safely, perhaps because a key stands twice");
        Ok(edited)
    }

    /// Writes the document in place of `old`, all at once, unless the file has changed since that was read.
    pub fn replace(text: &str, old: &Self, path: &Path) -> Result<()> {
        // A link, as into a folder of dotfiles, stays a link.
        let path = path.canonicalize()?;
        let mut aside = tempfile::NamedTempFile::new_in(path.parent().unwrap_or(&path))?;
        aside.write_all(text.as_bytes())?;
        let permissions = path.metadata()?.permissions();
        ensure!(
            !permissions.readonly(),
            "it is read-only. Make it writable, or change it where it is generated"
        );
        aside.as_file().set_permissions(permissions)?;
        aside.as_file().sync_all()?;
        if std::fs::read(&path)? != old.text.as_bytes() {
            bail!("another program has just changed it. Run this again");
        }
        aside.persist(&path)?;
        Ok(())
    }
}

type Change<'a> = (&'a Place, &'a Fields, &'a Fields);

/// How to turn one array into another by touching only its start: what to put there, and how much to drop.
fn new_start<'a>(old: Option<&Value>, new: &'a Value) -> Option<(&'a [Value], usize)> {
    let (old, new) = (old?.as_array()?, new.as_array()?);
    let kept = old.iter().rev().zip(new.iter().rev()).take_while(|(old, new)| old == new).count();
    Some((&new[..new.len() - kept], old.len() - kept)).filter(|_| kept > 0 || old.is_empty())
}

fn edit_json(text: &str, changes: &[Change]) -> Option<String> {
    let root = CstRootNode::parse(text, &crate::config::JSONC).ok()?;
    for (place, old, new) in changes {
        edit_json_object(
            &place.iter().try_fold(root.object_value()?, |object, key| object.object_value(key))?,
            old,
            new,
        )?;
    }
    Some(root.to_string())
}

fn edit_json_object(object: &CstObject, old: &Fields, new: &Fields) -> Option<()> {
    let mut next = 0;
    for (key, value) in new {
        match (object.get(key), old.get(key), new_start(old.get(key), value)) {
            (None, ..) => drop(object.insert(next, key, json_input(value))),
            (_, Some(same), _) if same == value => {}
            (Some(member), _, Some((start, dropped))) => {
                let array = member.array_value()?;
                array.elements().into_iter().take(dropped).for_each(jsonc_parser::cst::CstNode::remove);
                start
                    .iter()
                    .enumerate()
                    .for_each(|(index, item)| drop(array.insert(index, json_input(item))));
            }
            (Some(member), Some(Value::Object(inner)), _) if value.is_object() => {
                edit_json_object(&member.object_value()?, inner, value.as_object()?)?
            }
            (Some(member), ..) => member.set_value(json_input(value)),
        }
        next = object.get(key)?.property_index() + 1;
    }
    old.keys()
        .filter(|key| !new.contains_key(*key))
        .filter_map(|key| object.get(key))
        .for_each(|member| member.remove());
    Some(())
}

fn json_input(value: &Value) -> CstInputValue {
    match value {
        Value::Null => CstInputValue::Null,
        Value::Bool(boolean) => CstInputValue::Bool(*boolean),
        Value::Number(number) => CstInputValue::Number(number.to_string()),
        Value::String(text) => CstInputValue::String(text.clone()),
        Value::Array(items) => CstInputValue::Array(items.iter().map(json_input).collect()),
        Value::Object(members) => CstInputValue::Object(
            members.iter().map(|(key, value)| (key.clone(), json_input(value))).collect(),
        ),
    }
}

fn edit_toml(text: &str, changes: &[Change]) -> Option<String> {
    let mut document: DocumentMut = text.parse().ok()?;
    for (place, old, new) in changes {
        edit_toml_table(
            place
                .iter()
                .try_fold(document.as_item_mut(), |item, key| item.get_mut(key))?
                .as_table_like_mut()?,
            old,
            new,
        )?;
    }
    let edited = document.to_string();
    if !text.contains("\r\n") {
        return Some(edited);
    }
    // The library ends every line with LF. Inside a string, an ending is part of the value and must stay.
    let restored = edited.replace("\r\n", "\n").replace('\n', "\r\n");
    let [meant, got] = [&edited, &restored].map(|text| toml_edit::de::from_str::<Value>(text).ok());
    Some(if got == meant { restored } else { edited })
}

fn edit_toml_table(table: &mut dyn TableLike, old: &Fields, new: &Fields) -> Option<()> {
    let convert =
        |value: &Value| serde::Serialize::serialize(value, toml_edit::ser::ValueSerializer::new()).ok();
    old.keys().filter(|key| !new.contains_key(*key)).for_each(|key| drop(table.remove(key)));
    for (key, value) in new.iter().filter(|(key, value)| old.get(*key) != Some(value)) {
        match (table.get_mut(key), old.get(key), new_start(old.get(key), value)) {
            (None, ..) => drop(table.insert(key, Item::Value(convert(value)?))),
            // An empty array may hold words that are commented out.
            (Some(Item::Value(toml_edit::Value::Array(array))), _, Some((start, _))) if array.is_empty() => {
                start.iter().try_for_each(|word| convert(word).map(|word| array.push(word)))?;
            }
            (Some(item), _, Some((start, dropped))) => {
                let array = item.as_array_mut()?;
                let lead = array
                    .get(0)?
                    .decor()
                    .prefix()
                    .and_then(|prefix| prefix.as_str())
                    .unwrap_or_default()
                    .to_owned();
                let gap = lead.rfind('\n').map_or(" ", |at| &lead[at..]);
                (0..dropped).for_each(|_| drop(array.remove(0)));
                if gap == " " {
                    array.get_mut(0)?.decor_mut().set_prefix(if start.is_empty() { &lead } else { gap });
                }
                for (index, word) in start.iter().enumerate() {
                    array.insert_formatted(
                        index,
                        convert(word)?.decorated(if index == 0 && gap == " " { &lead } else { gap }, ""),
                    );
                }
            }
            (Some(item), Some(Value::Object(inner)), _) if value.is_object() => {
                edit_toml_table(item.as_table_like_mut()?, inner, value.as_object()?)?
            }
            (Some(item), ..) => {
                let mut replacement = convert(value)?;
                *replacement.decor_mut() = item.as_value().map(|old| old.decor().clone()).unwrap_or_default();
                *item = Item::Value(replacement);
            }
        }
    }
    Some(())
}
