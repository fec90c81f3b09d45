//! The headers that repeat parts of a stateless request's body, for a client to send and a server to check.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use reqwest::header::{HeaderMap, HeaderName, HeaderValue};
use serde_json::Value;
use weir_proto::mcp::{self, meta};
use weir_proto::{Message, json};

pub const HEADER_MISMATCH: i32 = -32020;
pub const MISSING_CAPABILITY: i32 = -32021;

pub const VERSION: HeaderName = HeaderName::from_static("mcp-protocol-version");
pub const METHOD: HeaderName = HeaderName::from_static("mcp-method");
pub const NAME: HeaderName = HeaderName::from_static("mcp-name");
pub const SESSION: HeaderName = HeaderName::from_static("mcp-session-id");

const ANNOTATION: &str = "x-mcp-header";
const ENCODED: (&str, &str) = ("=?base64?", "?=");

/// An argument that its tool's schema marks with `x-mcp-header`.
#[derive(Clone, Debug, PartialEq)]
pub struct Param {
    pub header: HeaderName,
    path: Vec<String>,
}

impl Param {
    fn argument<'a>(&self, call: &'a Message) -> Option<&'a str> {
        self.path.iter().try_fold(call.get(&["arguments"])?, |object, key| json::get(object, &[key]))
    }

    pub fn is_number(&self, call: &Message) -> bool {
        self.argument(call).is_some_and(|text| text.parse::<f64>().is_ok())
    }

    /// The argument as text, unless the call leaves it out.
    pub fn value(&self, call: &Message) -> Option<String> {
        let text = self.argument(call)?;
        match text.as_bytes().first()? {
            b'"' => json::string(text).map(Into::into),
            b'n' | b'[' | b'{' => None,
            // `42.0` and `4.2e1` are integers to a schema.
            b'-' | b'0'..=b'9' if text.contains(['.', 'e', 'E']) => {
                Some(text.parse::<f64>().ok()?.to_string())
            }
            _ => Some(text.to_owned()),
        }
    }
}

/// The headers that every stateless message of this kind has, each with its text.
pub fn standard(message: &Message) -> impl Iterator<Item = (HeaderName, String)> {
    let method = message.method();
    let name = match &*method {
        mcp::TOOLS_CALL | mcp::PROMPTS_GET => message.get_str(&["name"]),
        mcp::RESOURCES_READ => message.get_str(&["uri"]),
        "tasks/get" | "tasks/update" | "tasks/cancel" => message.get_str(&["taskId"]),
        _ => None,
    };
    let version = message.get_str(&["_meta", meta::VERSION]).unwrap_or(mcp::MODERN_VERSION.into());
    [(VERSION, Some(version)), (METHOD, Some(method)), (NAME, name)]
        .into_iter()
        .filter_map(|(header, text)| Some((header, text?.into_owned())))
}

pub fn headers(message: &Message, params: &[Param]) -> HeaderMap {
    let custom = params.iter().filter_map(|param| Some((param.header.clone(), param.value(message)?)));
    standard(message).chain(custom).map(|(header, text)| (header, encode(&text))).collect()
}

fn encode(text: &str) -> HeaderValue {
    let (open, close) = ENCODED;
    let is_plain = text.bytes().all(|byte| matches!(byte, b' '..=b'~'))
        && text.trim() == text
        && !(text.starts_with(open) && text.ends_with(close));
    let text = if is_plain { text } else { &format!("{open}{}{close}", BASE64_STANDARD.encode(text)) };
    HeaderValue::try_from(text).expect("printable ASCII is a header value")
}

/// The text that a header stands for, unless it is malformed.
pub fn decode(value: &HeaderValue) -> Option<String> {
    let text = value.to_str().ok()?;
    match text.strip_prefix(ENCODED.0).and_then(|rest| rest.strip_suffix(ENCODED.1)) {
        Some(encoded) => String::from_utf8(BASE64_STANDARD.decode(encoded).ok()?).ok(),
        None => Some(text.to_owned()),
    }
}

/// The marked arguments of a tool, or why its definition is invalid.
pub fn params(tool: &str) -> Result<Vec<Param>, String> {
    let mut params = Vec::new();
    let schema = json::get(tool, &["inputSchema"]).filter(|schema| schema.contains(ANNOTATION));
    if let Some(schema) = schema.and_then(|schema| serde_json::from_str(schema).ok()) {
        collect(&schema, Some(&[]), &mut params)?;
    }
    Ok(params)
}

/// `path` is `None` once the walk has left the chain of `properties`.
fn collect(schema: &Value, path: Option<&[String]>, params: &mut Vec<Param>) -> Result<(), String> {
    if let Value::Array(schemas) = schema {
        return schemas.iter().try_for_each(|schema| collect(schema, None, params));
    }
    for (keyword, value) in schema.as_object().into_iter().flatten() {
        match keyword.as_str() {
            ANNOTATION => params.push(param(schema, value, path, params)?),
            "const" | "default" | "enum" | "examples" => {}
            "properties" | "patternProperties" | "dependentSchemas" | "$defs" | "definitions" => {
                for (name, schema) in value.as_object().into_iter().flatten() {
                    let path = path.filter(|_| keyword == "properties");
                    let path = path.map(|path| [path, std::slice::from_ref(name)].concat());
                    collect(schema, path.as_deref(), params)?;
                }
            }
            _ => collect(value, None, params)?,
        }
    }
    Ok(())
}

fn param(schema: &Value, name: &Value, path: Option<&[String]>, others: &[Param]) -> Result<Param, String> {
    let invalid = |why| format!("{ANNOTATION} {name} {why}");
    let path = path.filter(|path| !path.is_empty()).ok_or_else(|| invalid("is not on a plain property"))?;
    let header = name.as_str().filter(|name| !name.is_empty());
    let header = header.and_then(|name| HeaderName::try_from(format!("mcp-param-{name}")).ok());
    let header = header.ok_or_else(|| invalid("is not a header name"))?;
    if others.iter().any(|other| other.header == header) {
        return Err(invalid("is used twice"));
    }
    let types = schema["type"].as_array().map_or(std::slice::from_ref(&schema["type"]), Vec::as_slice);
    let mut types = types.iter().filter(|kind| *kind != "null").peekable();
    if types.peek().is_none() || !types.all(|kind| kind == "string" || kind == "integer" || kind == "boolean")
    {
        return Err(invalid("is not on a string, an integer or a boolean"));
    }
    Ok(Param { header, path: path.to_vec() })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn only_annotations_count_and_only_on_plain_properties() {
        let count = |schema: &str| params(&format!(r#"{{"inputSchema":{schema}}}"#)).map(|found| found.len());
        let marked = r#"{"type":["string","null"],"x-mcp-header":"A"}"#;
        assert_eq!(count(&format!(r#"{{"properties":{{"a":{{"properties":{{"b":{marked}}}}}}}}}"#)), Ok(1));
        assert_eq!(count(&format!(r#"{{"properties":{{"x-mcp-header":{{"default":{marked}}}}}}}"#)), Ok(0));
        assert!(count(&format!(r#"{{"properties":{{"a":{{"items":{marked}}}}}}}"#)).is_err());
        assert!(count(&format!(r#"{{"anyOf":[{{"properties":{{"a":{marked}}}}}]}}"#)).is_err());
        assert!(count(&format!(r#"{{"properties":{{"a":{marked},"b":{marked}}}}}"#)).is_err());
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn any_text_survives_a_header(text in r"(=\?base64\?)?(?s:.){0,12}(\?=)?") {
            prop_assert_eq!(decode(&encode(&text)), Some(text));
        }
    }
}
