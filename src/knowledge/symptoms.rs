//! Lines of a program's output that are no GPU fault, but may follow one.

use super::table::{mentions, table};
use crate::model::NoteCode;
use serde::Deserialize;

table!(pub SYMPTOMS: Symptoms = "symptoms.toml");

#[derive(Deserialize)]
pub struct Symptoms {
    pub symptom: Vec<Symptom>,
}

#[derive(Debug, Deserialize)]
pub struct Symptom {
    pub code: NoteCode,
    pub summary: String,
    pub phrases: Vec<String>,
    #[serde(default)]
    except: Vec<String>,
    pub alone: Option<String>,
    pub under_sanitizer: Option<String>,
    pub ours: Option<String>,
}

impl Symptom {
    pub fn in_line(line: &str) -> Option<&'static Self> {
        SYMPTOMS
            .symptom
            .iter()
            .find(|symptom| mentions(line, &symptom.phrases) && !mentions(line, &symptom.except))
    }
}
