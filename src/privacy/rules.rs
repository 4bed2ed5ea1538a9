//! The table in `profiles/privacy.toml`.

use super::names::{NameRules, Secrecy, words_of};
use crate::knowledge::table::{starts_with_any, table};
use regex::Regex;
use serde::Deserialize;

/// What stands in a secret's place.
pub const MASK: &str = "[redacted]";

table!(pub PRIVACY: Privacy = "privacy.toml");

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Privacy {
    recorded: Vec<String>,
    packages: Vec<String>,
    pub(super) names: NameRules,
    pub(super) values: ValueRules,
    pub(super) shapes: ShapeRules,
    pub(super) people: PeopleRules,
    pub config_files: ConfigFileRules,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct ValueRules {
    pub shortest: usize,
    pub harmless: Vec<String>,
    pub evidence_lines: Vec<String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct ShapeRules {
    pub tokens: Vec<String>,
    pub in_urls: Vec<String>,
    pub unnamed: Vec<String>,
    pub logins: String,
    pub key_starts: String,
    pub key_ends: String,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct PeopleRules {
    pub users: Vec<String>,
    pub likely_users: Vec<String>,
    pub hosts: Vec<String>,
    pub common: Vec<String>,
    pub ordinary: Vec<String>,
    pub user_labels: Vec<String>,
    pub host_labels: Vec<String>,
    pub source_endings: Vec<String>,
    pub file_endings: Vec<String>,
    pub mail_endings: Vec<String>,
    pub version_words: Vec<String>,
    pub address_words: Vec<String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ConfigFileRules {
    endings: Vec<String>,
    pub largest_bytes: u64,
    data_words: Vec<String>,
    config_words: Vec<String>,
}

impl Privacy {
    /// Whether a file that a command gives after `option` holds settings, and not data or keys.
    pub fn is_config_file(&self, option: &str, file_name: &str) -> bool {
        let rules = &self.config_files;
        let Some((stem, ending)) = file_name.rsplit_once('.') else {
            return false;
        };
        let words = words_of(&format!("{option} {stem}"));
        let has_any = |listed: &[String]| words.iter().any(|word| listed.contains(word));
        // With a word after it, `--token-file` is no longer taken to be harmless.
        let holds_keys = self.looks_secret(&format!("{option} {stem} x"));
        rules.endings.contains(&ending.to_ascii_lowercase())
            && !holds_keys
            && (has_any(&rules.config_words) || !has_any(&rules.data_words))
    }

    /// Whether a variable or option of this name may hold a secret.
    pub fn looks_secret(&self, name: &str) -> bool {
        self.names.secrecy(name) != Secrecy::Ordinary
    }

    pub fn is_package(&self, name: &str) -> bool {
        starts_with_any(name, &self.packages)
    }

    pub fn is_recorded(&self, name: &str) -> bool {
        starts_with_any(name, &self.recorded) && !self.looks_secret(name)
    }
}

pub(super) fn compile(pattern: &str) -> Regex {
    Regex::new(pattern).expect("the patterns in privacy.toml compile")
}

/// One pattern that matches wherever any of `patterns` does.
pub(super) fn any_of(patterns: &[String]) -> Regex {
    compile(&patterns.join("|"))
}
