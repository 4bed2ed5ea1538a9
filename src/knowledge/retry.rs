//! Whether to start a failed job again, and the lines that show a fault of the network.

use super::advice::{AdviceEntry, Situation};
use super::table::{mentions, table};
use crate::model::Retry;
use serde::Deserialize;

table!(pub RETRY: RetryTable = "retry.toml");

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct RetryTable {
    elsewhere: Vec<AdviceEntry>,
    unknown: Vec<AdviceEntry>,
    no: Vec<AdviceEntry>,
    yes: Vec<AdviceEntry>,
}

impl RetryTable {
    /// The answer, and the reason for it.
    pub fn answer(&self, situation: &Situation) -> Option<(Retry, &str)> {
        for (answer, entries) in [
            (Some(Retry::Elsewhere), &self.elsewhere),
            (None, &self.unknown),
            (Some(Retry::No), &self.no),
            (Some(Retry::Yes), &self.yes),
        ] {
            if let Some(entry) = entries.iter().find(|entry| entry.applies_to(situation)) {
                return Some((answer?, &entry.text));
            }
        }
        None
    }
}

table!(pub NETWORK: NetworkTable = "network.toml");

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct NetworkTable {
    pub broken: NetworkLine,
    pub unanswered: NetworkLine,
    pub port_down: NetworkLine,
    pub port_up: NetworkLine,
    pub ending: NetworkLine,
    pub node_failed: NetworkLine,
    pub whole_job: NetworkLine,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct NetworkLine {
    pub phrases: Vec<String>,
    #[serde(default)]
    with: Vec<String>,
}

impl NetworkLine {
    pub fn is(&self, line: &str) -> bool {
        mentions(line, &self.phrases) && (self.with.is_empty() || mentions(line, &self.with))
    }
}
