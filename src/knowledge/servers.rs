//! The servers whose health endpoint is known.

use super::table::table;
use crate::base::text;
use serde::Deserialize;

table!(pub SERVERS: KnownServers = "servers.toml");

#[derive(Deserialize)]
pub struct KnownServers {
    server: Vec<KnownServer>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct KnownServer {
    pub name: String,
    commands: Vec<Vec<String>>,
    pub health: String,
    pub port: u16,
    pub elsewhere: Vec<String>,
}

/// A known server in a launch command.
pub struct ServerCommand<'a> {
    pub server: &'static KnownServer,
    /// The words that follow its name.
    pub arguments: &'a [String],
}

impl KnownServers {
    pub fn in_command<'a>(&'static self, command: &'a [String]) -> Option<ServerCommand<'a>> {
        let names: Vec<&str> = command.iter().map(|word| text::base_name(word)).collect();
        for server in &self.server {
            for words in &server.commands {
                if let Some(at) = names.windows(words.len()).position(|run| run == words) {
                    let arguments = &command[at + words.len()..];
                    return Some(ServerCommand { server, arguments });
                }
            }
        }
        None
    }
}

impl ServerCommand<'_> {
    /// The last value that an option is given, which is empty for a switch at the end.
    pub fn value_of(&self, option: &str) -> Option<&str> {
        let mut found = None;
        for (at, word) in self.arguments.iter().enumerate() {
            let next = self.arguments.get(at + 1).map_or("", String::as_str);
            let (name, value) = word.split_once('=').unwrap_or((word, next));
            // vLLM takes either spelling.
            if name.replace('_', "-") == option {
                found = Some(value);
            }
        }
        found
    }
}
