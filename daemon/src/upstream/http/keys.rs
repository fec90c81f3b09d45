//! The fixed credentials of a remote server: `--header`, `--bearer-env` and three well-known variables.
//! A key that was exported for one service never reaches another unless the user names it.

use anyhow::{Context as _, ensure};
use reqwest::header::{AUTHORIZATION, HeaderMap, HeaderName, HeaderValue};
use url::Url;

use super::Remote;
use super::network::is_loopback;
use crate::config::expand;
use crate::launch::Context;

/// The variables that are sent unasked, in order of preference.
const VARIABLES: [&str; 3] = ["CONTEXT7_API_KEY", "MCP_API_KEY", "API_KEY"];
const CONTEXT7_HEADER: HeaderName = HeaderName::from_static("x-context7-api-key");
/// Headers that frame the request or the session. A fixed value would break every call.
const RESERVED: [&str; 5] =
    ["content-length", "transfer-encoding", "mcp-session-id", "mcp-method", "mcp-name"];
/// A shorter value of an ordinary header is a setting, and masking it would garble the log.
const MIN_SECRET_CHARS: usize = 12;

#[derive(Default)]
pub struct Keys {
    pub headers: HeaderMap,
    pub secrets: Vec<String>,
    /// The variable whose value is the bearer token.
    pub variable: Option<String>,
    /// A variable that is set, but not meant for this host.
    pub held_back: Option<&'static str>,
}

impl Keys {
    pub fn of(remote: &Remote, context: &Context) -> anyhow::Result<Self> {
        let mut keys = Self::default();
        for header in &remote.options.header {
            keys.add_header(header, context)?;
        }
        if let Some(name) = &remote.options.bearer_env {
            ensure!(
                !keys.headers.contains_key(AUTHORIZATION),
                "--bearer-env and an Authorization header exclude each other; keep one"
            );
            keys.add_bearer(name, &required_variable("--bearer-env", name, context)?)?;
        } else if !has_own_authorization(remote) && !remote.options.only_given_keys {
            for (name, key) in VARIABLES.into_iter().filter_map(|name| Some((name, context.var(name)?))) {
                if is_meant_for(name, &remote.url) {
                    keys.add_bearer(name, key)?;
                    break;
                }
                keys.held_back.get_or_insert(name);
            }
        }
        Ok(keys)
    }

    fn add_header(&mut self, header: &str, context: &Context) -> anyhow::Result<()> {
        const FORM: &str = r#"a header must be written as "Name: value""#;
        let (name, value) = header.split_once(':').context(FORM)?;
        let name = HeaderName::try_from(name.trim()).ok().context(FORM)?;
        ensure!(!RESERVED.contains(&name.as_str()), "Weir sets the header {name} itself; remove it");
        let value =
            expand(value.trim(), context).with_context(|| format!("the header {name} cannot be made"))?;
        let value = value.trim();
        // What follows a scheme such as `Bearer` may also be echoed alone.
        let token = value.rsplit(' ').next().unwrap_or_default();
        let is_credential = ["auth", "key", "token", "secret", "cookie", "pass"]
            .iter()
            .any(|word| name.as_str().contains(word));
        if !token.is_empty() && (is_credential || token.len() >= MIN_SECRET_CHARS) {
            self.secrets.push(token.to_owned());
        }
        let value =
            sensitive(value).with_context(|| format!("the header {name} holds a control character"))?;
        self.headers.append(name, value);
        Ok(())
    }

    fn add_bearer(&mut self, variable: &str, key: &str) -> anyhow::Result<()> {
        let key = key.trim();
        let key = key.strip_prefix("Bearer ").unwrap_or(key);
        let header =
            |value| sensitive(value).with_context(|| format!("{variable} holds a control character"));
        let bearer = format!("Bearer {key}");
        self.headers.insert(AUTHORIZATION, header(&bearer)?);
        if VARIABLES.contains(&variable) {
            self.headers.entry(CONTEXT7_HEADER).or_insert(header(key)?);
        }
        self.secrets.push(key.to_owned());
        self.variable = Some(variable.to_owned());
        Ok(())
    }
}

/// Whether the user chose what the `Authorization` header holds, which rules out a sign-in.
pub fn has_own_authorization(remote: &Remote) -> bool {
    let mut names = remote.options.header.iter().filter_map(|header| Some(header.split_once(':')?.0.trim()));
    remote.options.bearer_env.is_some()
        || !remote.url.username().is_empty()
        || remote.url.password().is_some()
        || names.any(|name| name.eq_ignore_ascii_case("authorization"))
}

/// The value of the variable that `option` names.
pub fn required_variable(option: &str, name: &str, context: &Context) -> anyhow::Result<String> {
    if let Some(value) = context.var(name) {
        return Ok(value.trim().to_owned());
    }
    // A key given in place of its variable's name must not be repeated.
    let is_name = name.bytes().all(|byte| byte.is_ascii_uppercase() || byte.is_ascii_digit() || byte == b'_');
    let name = if is_name { name } else { "the variable" };
    anyhow::bail!(
        "{option} takes the name of a variable, and {name} is not set; add it to the server's `env`"
    )
}

/// A header value that is kept out of debug output and of HTTP/2's compression tables.
pub fn sensitive(value: &str) -> Option<HeaderValue> {
    let mut value = HeaderValue::try_from(value).ok()?;
    value.set_sensitive(true);
    Some(value)
}

fn is_meant_for(variable: &str, url: &Url) -> bool {
    let is_context7 =
        url.domain().is_some_and(|host| host == "context7.com" || host.ends_with(".context7.com"));
    match variable {
        "MCP_API_KEY" => true,
        "CONTEXT7_API_KEY" => is_context7 || is_loopback(url),
        _ => is_loopback(url),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_variable_goes_only_to_its_own_hosts() {
        for (url, expected) in [
            ("https://mcp.context7.com/mcp", [true, true, false]),
            ("https://notcontext7.com/", [false, true, false]),
            ("https://context7.com.example/", [false, true, false]),
            ("http://localhost.example/", [false, true, false]),
            ("http://LOCALHOST:1/", [true; 3]),
            ("http://[::1]:1/", [true; 3]),
        ] {
            assert_eq!(VARIABLES.map(|name| is_meant_for(name, &url.parse().unwrap())), expected, "{url}");
        }
    }
}
