//! What is known of each client's config files. A new client is a new row.

use std::path::{Path, PathBuf};

pub struct ClientKind {
    pub name: &'static str,
    /// The files that hold one user's servers.
    user_files: &'static [(Base, &'static str)],
    /// The files in a project, which a team commits.
    project_files: &'static [&'static str],
    /// Where servers are listed. `*` stands for every key.
    pub tables: &'static [&'static [&'static str]],
    /// Whether it keeps schemas from its model until they are needed, so that stubs would gain nothing.
    pub defers_schemas: bool,
    pub dialect: Dialect,
}

/// How a client writes a local server.
pub struct Dialect {
    /// Whether `command` is one array that holds the arguments too.
    pub has_one_array: bool,
    pub env_key: &'static str,
    /// The `type` of a local server.
    pub local_type: &'static str,
    /// The key that names the variables passed on to a server, where a client passes on no others.
    pub forwarded_key: Option<&'static str>,
}

const USUAL: Dialect =
    Dialect { has_one_array: false, env_key: "env", local_type: "stdio", forwarded_key: None };

#[derive(Clone, Copy)]
enum Base {
    Home,
    /// The folder that this variable names, or else this one in the home.
    Variable(&'static str, &'static str),
    /// Where desktop applications keep their settings.
    Applications,
}

const XDG: Base = Base::Variable("XDG_CONFIG_HOME", ".config");

pub const CLIENTS: [ClientKind; 9] = [
    ClientKind {
        name: "Claude Code",
        user_files: &[(Base::Variable("CLAUDE_CONFIG_DIR", ""), ".claude.json")],
        project_files: &[".mcp.json"],
        tables: &[&["mcpServers"], &["projects", "*", "mcpServers"]],
        defers_schemas: true,
        dialect: USUAL,
    },
    ClientKind {
        name: "Claude Desktop",
        user_files: &[(Base::Applications, "Claude/claude_desktop_config.json")],
        project_files: &[],
        tables: &[&["mcpServers"]],
        defers_schemas: false,
        dialect: USUAL,
    },
    ClientKind {
        name: "Codex",
        user_files: &[(Base::Variable("CODEX_HOME", ".codex"), "config.toml")],
        project_files: &[".codex/config.toml"],
        tables: &[&["mcp_servers"]],
        defers_schemas: true,
        dialect: Dialect { forwarded_key: Some("env_vars"), ..USUAL },
    },
    ClientKind {
        name: "Cursor",
        user_files: &[(Base::Home, ".cursor/mcp.json")],
        project_files: &[".cursor/mcp.json"],
        tables: &[&["mcpServers"]],
        defers_schemas: false,
        dialect: USUAL,
    },
    ClientKind {
        name: "VS Code",
        user_files: &[(Base::Applications, "Code/User/mcp.json"), (Base::Home, ".copilot/mcp-config.json")],
        project_files: &[".vscode/mcp.json"],
        tables: &[&["servers"], &["mcpServers"], &["mcp", "servers"]],
        defers_schemas: false,
        dialect: USUAL,
    },
    ClientKind {
        name: "Gemini CLI",
        user_files: &[(Base::Home, ".gemini/settings.json")],
        project_files: &[".gemini/settings.json"],
        tables: &[&["mcpServers"]],
        defers_schemas: false,
        dialect: USUAL,
    },
    ClientKind {
        name: "opencode",
        user_files: &[(XDG, "opencode/opencode.json"), (XDG, "opencode/opencode.jsonc")],
        project_files: &["opencode.json", "opencode.jsonc"],
        tables: &[&["mcp"], &["mcp", "servers"]],
        defers_schemas: false,
        dialect: Dialect { has_one_array: true, env_key: "environment", local_type: "local", ..USUAL },
    },
    ClientKind {
        name: "Windsurf",
        user_files: &[(Base::Home, ".codeium/windsurf/mcp_config.json")],
        project_files: &[],
        tables: &[&["mcpServers"]],
        defers_schemas: false,
        dialect: USUAL,
    },
    ClientKind {
        name: "Zed",
        user_files: &[(XDG, "zed/settings.json"), (Base::Applications, "Zed/settings.json")],
        project_files: &[".zed/settings.json"],
        tables: &[&["context_servers"]],
        defers_schemas: false,
        dialect: USUAL,
    },
];

/// A config file that exists.
#[derive(Clone)]
pub struct ConfigFile {
    pub path: PathBuf,
    /// `None` where only its content can tell.
    pub client: Option<&'static ClientKind>,
    /// Whether other people's machines may read it too.
    pub is_shared: bool,
    /// The folder in which its servers run.
    pub project: PathBuf,
}

impl Base {
    fn folder(self) -> Option<PathBuf> {
        let named = |name| std::env::var_os(name).filter(|folder| !folder.is_empty()).map(PathBuf::from);
        match self {
            Self::Home => std::env::home_dir(),
            Self::Variable(name, default) => {
                named(name).or_else(|| Some(std::env::home_dir()?.join(default)))
            }
            Self::Applications if cfg!(windows) => Self::Variable("APPDATA", "AppData/Roaming").folder(),
            Self::Applications if cfg!(target_os = "macos") => {
                Some(std::env::home_dir()?.join("Library/Application Support"))
            }
            Self::Applications => XDG.folder(),
        }
    }
}

/// The folder of a user's own settings, by the convention of Linux.
pub fn xdg_config() -> Option<PathBuf> {
    XDG.folder()
}

/// The user's files, and those of the project in `cwd`.
pub fn discover(cwd: &Path) -> Vec<ConfigFile> {
    let own = CLIENTS.iter().flat_map(|client| {
        client
            .user_files
            .iter()
            .filter_map(move |(base, name)| Some((client, base.folder()?.join(name), false)))
    });
    let projects = CLIENTS
        .iter()
        .flat_map(|client| client.project_files.iter().map(move |name| (client, cwd.join(name), true)));
    let mut found: Vec<ConfigFile> = Vec::new();
    for (client, path, is_shared) in own.chain(projects) {
        if path.is_file() && !found.iter().any(|known| is_same(&known.path, &path)) {
            found.push(ConfigFile { path, client: Some(client), is_shared, project: cwd.to_owned() });
        }
    }
    found
}

/// A file that the user has named.
pub fn named(path: &Path, cwd: &Path) -> ConfigFile {
    let path = cwd.join(path);
    if let Some(known) = discover(cwd).into_iter().find(|known| is_same(&known.path, &path)) {
        return known;
    }
    let project_file = CLIENTS
        .iter()
        .find_map(|client| Some((client, client.project_files.iter().find(|name| path.ends_with(name))?)));
    let user_file =
        || CLIENTS.iter().find(|client| client.user_files.iter().any(|(_, name)| path.ends_with(name)));
    let project =
        project_file.and_then(|(_, name)| path.ancestors().nth(Path::new(name).components().count()));
    ConfigFile {
        client: project_file.map(|(client, _)| client).or_else(user_file),
        is_shared: project_file.is_some() || path.ancestors().any(|folder| folder.join(".git").exists()),
        project: project.unwrap_or(cwd).to_owned(),
        path,
    }
}

fn is_same(one: &Path, other: &Path) -> bool {
    one.canonicalize().is_ok_and(|one| other.canonicalize().is_ok_and(|other| one == other))
}
