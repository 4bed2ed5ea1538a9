//! Which names may be recorded, and which hold secrets.

use crate::knowledge::table;
use serde::Deserialize;

table!(pub PRIVACY: Privacy = "privacy.toml");

#[derive(Deserialize)]
pub struct Privacy {
    recorded: Vec<String>,
    secret_words: Vec<String>,
    secret_parts: Vec<String>,
    harmless_endings: Vec<String>,
    pub tokens: Vec<String>,
    pub packages: Vec<String>,
}

impl Privacy {
    /// Whether a variable or option of this name probably holds a secret.
    pub fn looks_secret(&self, name: &str) -> bool {
        let name = name.to_ascii_uppercase().replace(['-', '.'], "_");
        let mut words = name
            .split('_')
            .map(|word| word.trim_end_matches(|c: char| c.is_ascii_digit()));
        let ending = name.rsplit('_').next().unwrap_or_default();
        !self
            .harmless_endings
            .iter()
            .any(|harmless| harmless == ending)
            && (self
                .secret_parts
                .iter()
                .any(|part| name.contains(part.as_str()))
                || name.ends_with("TOKEN")
                || words.any(|word| self.secret_words.iter().any(|secret| secret == word)))
    }

    pub fn is_recorded(&self, name: &str) -> bool {
        self.recorded
            .iter()
            .any(|start| name.starts_with(start.as_str()))
            && !self.looks_secret(name)
    }
}
