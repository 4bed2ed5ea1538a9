//! The table of advice and next steps.

use super::circumstance::Circumstance;
use super::suspect::Suspect;
use super::table::{mentions, table};
use crate::model::{KernelOwner, Kind, NoteCode};
use serde::Deserialize;
use std::collections::BTreeMap;

table!(pub ADVICE: AdviceTable = "advice.toml");

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct AdviceTable {
    frameworks: BTreeMap<String, Vec<String>>,
    pub advice: Vec<AdviceEntry>,
    pub next: Vec<AdviceEntry>,
}

/// A piece of advice or a next step, with what must hold for it. An empty list asks nothing.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct AdviceEntry {
    kinds: Vec<Kind>,
    owners: Vec<KernelOwner>,
    libraries: Vec<String>,
    frameworks: Vec<String>,
    errors: Vec<u32>,
    xids: Vec<Suspect>,
    words: Vec<String>,
    notes: Vec<NoteCode>,
    profiles: Vec<String>,
    when: Vec<Circumstance>,
    unless: Vec<Circumstance>,
    pub topic: String,
    /// The advice, or the command.
    #[serde(alias = "command")]
    pub text: String,
    /// The user's options that the command must not have.
    pub drop: Vec<String>,
    why: String,
}

/// All that an entry can ask about a report.
#[derive(Default)]
pub struct Situation {
    pub kind: Option<Kind>,
    pub owner: Option<KernelOwner>,
    pub library: Option<String>,
    pub frameworks: Vec<String>,
    pub error: Option<u32>,
    pub xid: Option<Suspect>,
    pub message: String,
    pub notes: Vec<NoteCode>,
    pub profile: Option<String>,
    pub circumstances: Vec<Circumstance>,
}

/// Whether the list asks nothing, or has one of `present`.
fn allows<T: PartialEq>(wanted: &[T], present: &[T]) -> bool {
    wanted.is_empty() || wanted.iter().any(|item| present.contains(item))
}

impl AdviceEntry {
    pub fn applies_to(&self, situation: &Situation) -> bool {
        let holds = |circumstance: &Circumstance| situation.circumstances.contains(circumstance);
        allows(&self.kinds, situation.kind.as_slice())
            && allows(&self.owners, situation.owner.as_slice())
            && allows(&self.libraries, situation.library.as_slice())
            && allows(&self.frameworks, &situation.frameworks)
            && allows(&self.errors, situation.error.as_slice())
            && allows(&self.xids, situation.xid.as_slice())
            && allows(&self.notes, &situation.notes)
            && allows(&self.profiles, situation.profile.as_slice())
            && (self.words.is_empty() || mentions(&situation.message, &self.words))
            && self.when.iter().all(holds)
            && !self.unless.iter().any(holds)
    }
}

impl AdviceTable {
    /// The frameworks that `text` shows to be in use.
    pub fn frameworks_in(&self, text: &str) -> Vec<String> {
        let text = text.to_lowercase();
        let mut found = Vec::new();
        for (name, words) in &self.frameworks {
            if mentions(&text, words) {
                found.push(name.clone());
            }
        }
        found
    }

    /// The advice for an Xid of which nothing else is known.
    pub fn for_xid(&self, suspect: Suspect) -> &str {
        let situation = Situation {
            xid: Some(suspect),
            ..Situation::default()
        };
        let entry = self
            .advice
            .iter()
            .find(|entry| entry.applies_to(&situation));
        entry.map_or("", |entry| &entry.text)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn entries() -> impl Iterator<Item = &'static AdviceEntry> {
        ADVICE.advice.iter().chain(&ADVICE.next)
    }

    #[test]
    fn every_entry_has_its_reason() {
        for entry in entries() {
            assert!(!entry.why.is_empty(), "{}", entry.text);
        }
    }

    #[test]
    fn every_framework_and_note_that_an_entry_names_exists() {
        for entry in entries() {
            assert!(
                entry
                    .frameworks
                    .iter()
                    .all(|name| ADVICE.frameworks.contains_key(name)),
                "{}",
                entry.text
            );
            assert!(
                !entry
                    .notes
                    .iter()
                    .any(|code| matches!(code, NoteCode::Other(_))),
                "{}",
                entry.text
            );
        }
    }

    #[test]
    fn every_kind_has_advice_whoever_owns_the_kernel() {
        for name in Kind::names() {
            for owner in [
                KernelOwner::User,
                KernelOwner::Generated,
                KernelOwner::Library,
            ] {
                let situation = Situation {
                    kind: serde_json::from_value(name.clone().into()).ok(),
                    owner: Some(owner),
                    circumstances: vec![
                        Circumstance::Finding,
                        Circumstance::HasKernel,
                        Circumstance::EndedContext,
                    ],
                    ..Situation::default()
                };
                assert!(
                    ADVICE
                        .advice
                        .iter()
                        .any(|entry| entry.applies_to(&situation)),
                    "{name} {owner:?}"
                );
            }
        }
    }
}
