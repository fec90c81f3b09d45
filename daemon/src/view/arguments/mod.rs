//! From what a client sent for a stub to what the server's tool takes. Arguments that fit are never
//! touched, and whatever is changed is spliced, so the rest keeps its bytes.

mod schema;

use std::borrow::Cow;

use serde_json::Value;
use weir_proto::json::{self, Object};

pub use self::schema::Schema;
use self::schema::kind_of;
use super::toolset::{Form, Tool};

/// Gemini CLI adds this parameter to every tool for its own use, and forwards it.
pub(super) const CLIENTS_OWN: &str = "wait_for_previous";
/// Types are restored only this deep.
const MAX_DEPTH: usize = 32;
/// A client has not rounded a whole number with this many digits or fewer.
const EXACT_DIGITS: usize = 15;

pub enum Checked {
    Fits,
    FitsAs(String),
    Misfit(Vec<String>),
}

/// Checks the arguments of a call by the tool's own name, which may be inside `args` or flat.
pub(super) fn check_listed(tool: &Tool, asked: &str) -> Checked {
    let schema = tool.schema();
    let mut outer = Object::parse(asked).unwrap_or_default();
    if !schema.declares(CLIENTS_OWN) {
        outer.remove(CLIENTS_OWN);
    }
    let wrapped = outer.remove("args").filter(|_| tool.form != Form::Unlisted);
    let inner =
        wrapped.as_deref().map(|wrapped| if wrapped == "null" { "{}".into() } else { decoded(wrapped) });
    let is_own_name = schema.declares("args");
    let Some(inner_object) = inner.as_deref().and_then(Object::parse) else {
        // An open schema would take the broken wrapper, and the tool would run with its defaults.
        let is_broken =
            inner.is_some() && tool.form == Form::Stub && !is_own_name && !schema.declares_nothing();
        return if is_broken {
            Checked::Misfit(vec!["\"args\" must be an object".to_owned()])
        } else {
            check(schema, asked)
        };
    };
    if is_own_name && (!outer.is_empty() || tool.form == Form::Whole) {
        return check(schema, asked);
    }
    if let Some((key, _)) =
        outer.iter().find(|(key, value)| inner_object.get(key).is_some_and(|other| other != *value))
    {
        return Checked::Misfit(vec![format!("{key} has one value inside \"args\" and another beside it")]);
    }
    // Only a stub invites the wrapper. Even there, a tool's own `args` may be what is meant.
    let names_parameters = inner_object.iter().any(|(key, _)| schema.declares(key));
    let prefers_flat =
        !names_parameters && (tool.form == Form::Whole || (is_own_name && !inner_object.is_empty()));
    let joined = outer.iter().fold(inner_object.clone(), |joined, (key, value)| {
        if joined.get(key).is_none() { joined.with(key, value) } else { joined }
    });
    let unwrapped =
        if outer.is_empty() { inner.as_deref().unwrap_or_default().to_owned() } else { joined.to_string() };
    let as_wrapped = match check(schema, &unwrapped) {
        Checked::Fits => Checked::FitsAs(unwrapped),
        other => other,
    };
    if !prefers_flat && (!is_own_name || !matches!(as_wrapped, Checked::Misfit(_))) {
        return as_wrapped;
    }
    match check(schema, asked) {
        Checked::Misfit(_) => as_wrapped,
        as_flat => as_flat,
    }
}

/// Checks arguments as the tool would get them, and mends what a client that lacked the schema got wrong.
pub fn check(schema: &Schema, arguments: &str) -> Checked {
    if !arguments.starts_with('{') {
        return Checked::Misfit(vec!["the arguments must be an object".to_owned()]);
    }
    if schema.faults(arguments).is_empty() {
        return Checked::Fits;
    }
    let mut mended = restore(schema, &schema.root(), arguments, MAX_DEPTH).into_owned();
    if let Some(mut object) = Object::parse(&mended).filter(|_| !schema.declares(CLIENTS_OWN))
        && object.remove(CLIENTS_OWN).is_some()
    {
        mended = object.to_string();
    }
    match schema.faults(&mended) {
        faults if faults.is_empty() => Checked::FitsAs(mended),
        faults => Checked::Misfit(faults),
    }
}

/// An object, also where a client has sent it as a string of JSON.
pub fn decoded(value: &str) -> Cow<'_, str> {
    let inner =
        json::string(value).filter(|inner| inner.trim_start().starts_with('{') && json::is_valid(inner));
    inner.map_or(value.into(), |inner| inner.trim().to_owned().into())
}

/// Gives values the types that the schema wants, where that loses nothing: `"3"` for 3, but not `"03"`.
fn restore<'a>(schema: &Schema, variants: &[&Value], value: &'a str, depth: usize) -> Cow<'a, str> {
    let wanted = Schema::kinds(variants);
    let is_wanted = |kind| wanted.contains(kind) || (kind == "integer" && wanted.contains("number"));
    match kind_of(value) {
        _ if depth == 0 || variants.is_empty() => value.into(),
        "object" => {
            let Some(mut object) = Object::parse(value) else { return value.into() };
            for (key, member) in object.iter_mut() {
                *member =
                    restore(schema, &schema.member(variants, key), member, depth - 1).into_owned().into();
            }
            object.to_string().into()
        }
        "array" => {
            let items = json::items(value).unwrap_or_default().into_iter().enumerate();
            json::array(
                items.map(|(index, item)| restore(schema, &schema.item(variants, index), item, depth - 1)),
            )
            .into()
        }
        kind if is_wanted(kind) || variants.iter().any(|variant| Schema::takes_anything(variant)) => {
            value.into()
        }
        "string" => match json::string(value)
            .filter(|inner| json::is_valid(inner) && is_wanted(kind_of(inner.trim())))
        {
            Some(inner) => restore(schema, variants, inner.trim(), depth - 1).into_owned().into(),
            None => value.into(),
        },
        "integer" if is_wanted("string") && value.len() <= EXACT_DIGITS => json::encode(value).into(),
        _ => value.into(),
    }
}
