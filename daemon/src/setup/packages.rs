//! Telling a published server from the user's own code, and which published servers may be shared.

use std::path::Path;

use super::entry::{is_in_project, program_name};

/// Commands that fetch a package and run it.
const RUNNERS: [&[&str]; 10] = [
    &["npx"],
    &["bunx"],
    &["pnpx"],
    &["uvx"],
    &["npm", "exec"],
    &["pnpm", "dlx"],
    &["yarn", "dlx"],
    &["bun", "x"],
    &["pipx", "run"],
    &["uv", "tool", "run"],
];
/// Packages that only run a file.
const INTERPRETERS: [&str; 8] =
    ["tsx", "ts-node", "vite-node", "nodemon", "dotenv", "dotenv-cli", "fastmcp", "mcp"];

/// The servers whose source has been read and found to keep nothing from one call to the next, and the
/// flag that shares each. The filesystem server keeps its roots, which Weir never mixes.
const STATELESS: [(&str, &str); 4] = [
    ("mcp-server-time", "--share=global"),
    ("mcp-server-fetch", "--share=global"),
    ("mcp-server-git", "--share"),
    ("@modelcontextprotocol/server-filesystem", "--share"),
];

/// The package that a runner starts, without its version, and the words after it. Where an option might
/// pick another source, there is no telling.
pub fn launched(words: &[String]) -> Option<(String, &[String])> {
    let words = if program_name(words.first()?) == "cmd" { words.get(2..)? } else { words };
    let (program, rest) = words.split_first()?;
    let runner = RUNNERS.iter().find(|runner| {
        runner[0] == program_name(program)
            && rest.get(..runner.len() - 1).is_some_and(|verbs| verbs == &runner[1..])
    })?;
    let mut rest = &rest[runner.len() - 1..];
    while ["-y", "--yes", "-q", "--quiet", "--silent", "--"].contains(&rest.first()?.as_str()) {
        rest = &rest[1..];
    }
    if rest[0] == "--python" {
        rest = rest.get(2..)?;
    }
    let (package, rest) = rest.split_first().filter(|(package, _)| !package.starts_with('-'))?;
    let version = package.char_indices().skip(1).find(|(_, character)| matches!(character, '@' | '=' | '['));
    Some((package[..version.map_or(package.len(), |(at, _)| at)].to_owned(), rest))
}

/// Whether a command runs published code, whose tools change only with a release.
pub fn is_packaged(words: &[String], project: &Path) -> bool {
    let is_local =
        |word: &str| is_in_project(word, project) || (word.contains(['/', '\\']) && !word.starts_with('@'));
    if let Some((package, _)) = launched(words) {
        return !is_local(&package) && !INTERPRETERS.contains(&&*package);
    }
    let runs_a_file =
        |word: &String| word.split(['/', '\\']).any(|part| part != "mcp" && INTERPRETERS.contains(&part));
    if words.iter().any(runs_a_file) {
        return false;
    }
    let name = program_name(&words[0]);
    let from = words.iter().skip_while(|word| !matches!(word.as_str(), "--from" | "--package" | "-p")).nth(1);
    match &*name {
        "docker" | "podman" => words.get(1).is_some_and(|verb| verb == "run"),
        "uvx" | "npx" => from.is_some_and(|source| source.contains("://") || !is_local(source)),
        "node" => words.get(1).is_some_and(|script| script.contains("node_modules")),
        _ => {
            words[0].contains("node_modules")
                || (name.starts_with("mcp-server-") && !is_in_project(&words[0], project))
        }
    }
}

/// The flag that shares a command's server, where that is known to be safe.
pub fn share_flag(words: &[String]) -> Option<&'static str> {
    let package = launched(words).map_or_else(|| program_name(&words[0]), |(package, _)| package);
    STATELESS.iter().find(|(known, _)| *known == package).map(|(_, flag)| *flag)
}
