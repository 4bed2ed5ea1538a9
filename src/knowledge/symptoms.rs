//! Lines of a program's output that are no GPU fault, but may follow one.

use super::table::{mentions, table};
use crate::model::NoteCode;
use serde::Deserialize;

table!(pub SYMPTOMS: Symptoms = "symptoms.toml");

#[derive(Deserialize)]
pub struct Symptoms {
    secondary_exceptions: Vec<String>,
    pub symptom: Vec<Symptom>,
}

/// Whether an exception only says that another process failed, or that this one was told to stop.
pub fn is_secondary_exception(line: &str) -> bool {
    mentions(line, &SYMPTOMS.secondary_exceptions)
}

#[derive(Debug, Deserialize)]
pub struct Symptom {
    pub code: NoteCode,
    pub summary: String,
    pub phrases: Vec<String>,
    #[serde(default)]
    except: Vec<String>,
    #[serde(default)]
    near: Vec<String>,
    #[serde(default)]
    pub never_follows: bool,
    pub alone: Option<String>,
    pub under_sanitizer: Option<String>,
    /// How it comes of our turning PyTorch's cache off.
    pub with_cache_off: Option<String>,
}

impl Symptom {
    /// Whether this line, at or just above the symptom's, shows that its phrase means what we take it to.
    pub fn is_confirmed_by(&self, line: &str) -> bool {
        self.near.is_empty() || mentions(line, &self.near)
    }

    pub fn in_line(line: &str) -> Option<&'static Self> {
        let mut symptoms = SYMPTOMS.symptom.iter();
        symptoms
            .find(|symptom| mentions(line, &symptom.phrases) && !mentions(line, &symptom.except))
    }
}
