//! A server's name where the user gives none: the package or script that runs, or the host.

use crate::identity::CODE_EXTENSIONS;
use crate::launch::{Launch, Target};
use crate::mask::{MASK, Masker};

/// Programs, and their subcommands, that only run something else.
const RUNNERS: [&str; 30] = [
    "npx", "npm", "pnpm", "pnpx", "yarn", "bun", "bunx", "deno", "node", "tsx", "uv", "uvx", "pipx",
    "python", "python3", "py", "ruby", "java", "dotnet", "docker", "podman", "env", "cmd", "sh", "bash",
    "run", "exec", "dlx", "tool", "/c",
];
/// The runners' options whose next word is not the thing that runs.
const OPTIONS_WITH_VALUE: [&str; 18] = [
    "-c",
    "-e",
    "-p",
    "-v",
    "-w",
    "--env",
    "--env-file",
    "--volume",
    "--mount",
    "--name",
    "--network",
    "--from",
    "--with",
    "--python",
    "--directory",
    "--project",
    "--package",
    "--registry",
];
/// Parts of a path that say nothing of the server.
const GENERIC: [&str; 10] = ["index", "main", "__main__", "cli", "dist", "build", "src", "bin", "lib", "out"];

pub fn default_name(launch: &Launch) -> String {
    match &launch.target {
        Target::Command { .. } => name_of_command(launch),
        Target::Remote(remote) => {
            let host = remote.url.host_str().unwrap_or("remote");
            remote.url.port().map_or_else(|| host.to_owned(), |port| format!("{host}-{port}"))
        }
    }
}

fn name_of_command(launch: &Launch) -> String {
    let masker = Masker::for_launches([launch]);
    let words: Vec<String> = launch.words().iter().map(|word| masker.text(word).into_owned()).collect();
    // A whole command line may stand in the place of the program.
    let program = words[0].split(' ').next().filter(|_| words[0].contains(MASK)).unwrap_or(&words[0]);
    let names = [subject(&words), stem(program)];
    names.into_iter().flatten().find(|name| !name.contains(MASK)).unwrap_or("server").to_owned()
}

fn subject(words: &[String]) -> Option<&str> {
    let mut words = words.iter();
    while let Some(word) = words.next() {
        if OPTIONS_WITH_VALUE.contains(&word.as_str()) {
            words.next();
        } else if !word.starts_with('-') && !word.contains("://") && !RUNNERS.contains(&word.as_str()) {
            let is_assignment = word.contains('=') && !word.contains("==");
            if let Some(name) = stem(word).filter(|name| !is_assignment && !RUNNERS.contains(name)) {
                return Some(name);
            }
        }
    }
    None
}

/// The last telling part of a path or package, without its version or extension.
fn stem(word: &str) -> Option<&str> {
    let stems = word.rsplit(['/', '\\']).map(|part| {
        let part = part.trim_start_matches('@').split(['@', ':', '=']).next().unwrap_or(part);
        part.rsplit_once('.')
            .filter(|(_, extension)| CODE_EXTENSIONS.contains(extension))
            .map_or(part, |(stem, _)| stem)
    });
    stems.into_iter().find(|stem| !GENERIC.contains(stem) && stem.contains(char::is_alphanumeric))
}

#[cfg(test)]
mod tests {
    use crate::config::Plan;
    use crate::launch::Context;

    #[test]
    fn the_name_is_that_of_the_thing_that_runs() {
        for (line, name) in [
            ("npx -y @modelcontextprotocol/server-filesystem@1.2 /tmp", "server-filesystem"),
            ("uvx --from git+https://u:p@host/x mcp-server-git==1.0", "mcp-server-git"),
            ("docker run -i -e TOKEN -v a:b ghcr.io/acme/tracker:latest", "tracker"),
            ("/usr/bin/node /opt/notes/dist/index.js", "notes"),
            (r"cmd /c C:\tools\Search.exe", "Search"),
            ("python3 -m my_server", "my_server"),
            ("sh -c anything", "sh"),
            ("--http http://localhost:8080/mcp", "localhost-8080"),
        ] {
            assert_eq!(Plan::parse(line.split(' '), Context::default()).unwrap().name, name);
        }
    }
}
