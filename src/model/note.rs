//! What a report says beside its findings.

use super::json_strings::marks;
use super::lists::extend_unique;
use super::note_code::NoteCode;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// Something that the reader should know, and what to do about it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Note {
    #[serde(serialize_with = "marks::verbatim")]
    pub code: NoteCode,
    pub message: String,
    pub fix: Option<String>,
    pub ranks: Vec<u32>,
}

impl Note {
    pub fn new(code: NoteCode, message: impl Into<String>) -> Self {
        Note {
            code,
            message: message.into(),
            ..Note::default()
        }
    }

    /// Says that a pool was on, and why.
    pub fn pooled(because: &str) -> Self {
        let message = format!(
            "the memory cache was on, since {because}. An overrun that stays inside a cached block goes unseen"
        );
        Note::new(NoteCode::Pooled, message)
    }

    pub fn with_fix(self, fix: impl Into<String>) -> Self {
        Note {
            fix: Some(fix.into()),
            ..self
        }
    }

    /// Adds this to `notes`, or adds its ranks to the note there that says the same.
    pub fn add_to(mut self, notes: &mut Vec<Note>, rank: Option<u32>) {
        self.ranks.extend(rank);
        match notes
            .iter_mut()
            .find(|note| note.code == self.code && note.message == self.message)
        {
            Some(note) => extend_unique(&mut note.ranks, self.ranks),
            None => notes.push(self),
        }
    }

    /// The message, with the ranks that it is about.
    pub fn sentence(&self) -> String {
        match self.ranks.as_slice() {
            [] => self.message.clone(),
            ranks => format!("{}: {}", crate::text::rank_list(ranks), self.message),
        }
    }
}

/// Errors that are counted but are not findings.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct CountedError {
    pub summary: String,
    pub count: u64,
    pub ranks: Vec<u32>,
    /// The first one, in the tool's words.
    pub example: String,
}

impl CountedError {
    /// Adds this to `list`, or adds its count and ranks to the entry there that says the same.
    pub fn add_to(self, list: &mut Vec<CountedError>) {
        match list.iter_mut().find(|known| known.summary == self.summary) {
            Some(known) => {
                known.count = known.count.saturating_add(self.count);
                extend_unique(&mut known.ranks, self.ranks);
            }
            None => list.push(self),
        }
    }
}

/// Something that accounts for a gap. `judge::Gaps` says which gaps each accounts for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Excuse {
    /// A fault ended the CUDA context of the same process.
    DeadContext,
    /// A fault elsewhere in the job accounts for how the process ended, or its cluster ended it as it does any worker.
    EndedFromOutside,
    /// Another process of the job used the GPU, or another try did.
    GpuWasReached,
    /// The run was a step of a hunt or an `explain`, which says itself what it caught.
    StepOfASeries,
    /// cutriage could not do its job, which is a gap of its own.
    OwnError,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ExcusedGap {
    pub gap: Note,
    pub by: Excuse,
}
