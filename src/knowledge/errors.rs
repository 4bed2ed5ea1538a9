//! What CUDA errors, sanitizer messages, log lines and Xids mean.

use super::{mentions, table};
use crate::model::{Kind, Note, NoteCode, Record};
use serde::Deserialize;
use std::collections::BTreeMap;

table!(pub ERRORS: Errors = "errors.toml");
table!(pub SYMPTOMS: Symptoms = "symptoms.toml");
table!(HARMLESS: HarmlessRules = "harmless.toml");
table!(TOOL_MESSAGES: ToolMessages = "tool-messages.toml");
table!(XIDS: Xids = "xids.toml");

#[derive(Deserialize)]
pub struct Errors {
    pub error: Vec<CudaError>,
}

#[derive(Deserialize)]
pub struct CudaError {
    pub code: u32,
    old_code: Option<u32>,
    pub kind: Kind,
    pub names: Vec<String>,
    pub text: String,
    #[serde(default)]
    pub needs_context: bool,
    pub advice: Option<String>,
}

impl CudaError {
    pub fn by_code(code: u32) -> Option<&'static Self> {
        // The low old numbers have been given to other errors since.
        ERRORS.error.iter().find(|error| {
            error.code == code || (code > 50 && code < 80 && error.old_code == Some(code))
        })
    }

    pub fn called(name: &str) -> Option<&'static Self> {
        ERRORS
            .error
            .iter()
            .find(|error| error.names.iter().any(|known| known == name))
    }

    /// The error that `text` names or spells out.
    pub fn named_in(text: &str) -> Option<&'static Self> {
        ERRORS
            .error
            .iter()
            .find(|error| text.contains(&error.text) || mentions(text, &error.names))
    }
}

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

#[derive(Deserialize)]
struct HarmlessRules {
    rule: Vec<Harmless>,
}

#[derive(Deserialize)]
pub struct Harmless {
    pub summary: String,
    pub why: String,
    #[serde(default)]
    calls: Vec<String>,
    #[serde(default)]
    codes: Vec<u32>,
    #[serde(default)]
    frames: Vec<String>,
    #[serde(default)]
    words: Vec<String>,
}

impl Harmless {
    pub fn rule_for(record: &Record) -> Option<&'static Self> {
        let api = record
            .api
            .as_ref()
            .filter(|_| record.origin.is_sanitizer())?;
        HARMLESS
            .rule
            .iter()
            .find(|rule| match (&api.call, api.code) {
                (Some(call), Some(code)) => {
                    let mut names = record
                        .host_stack
                        .iter()
                        .flat_map(|frame| [&frame.function, &frame.module])
                        .flatten();
                    rule.codes.contains(&code)
                        && rule
                            .calls
                            .iter()
                            .any(|known| call.starts_with(known.as_str()))
                        && (rule.frames.is_empty()
                            || names.any(|name| mentions(name, &rule.frames)))
                }
                _ => mentions(&record.message, &rule.words),
            })
    }
}

#[derive(Deserialize)]
struct ToolMessages {
    message: Vec<ToolMessage>,
}

#[derive(Deserialize)]
struct ToolMessage {
    code: NoteCode,
    phrases: Vec<String>,
    message: String,
    fix: String,
}

/// What it means when the sanitizer says `line` about itself.
pub fn tool_message(line: &str) -> Option<Note> {
    let known = TOOL_MESSAGES
        .message
        .iter()
        .find(|known| mentions(line, &known.phrases))?;
    Some(Note::new(known.code.clone(), &known.message).with_fix(&known.fix))
}

#[derive(Deserialize)]
struct Xids {
    advice: BTreeMap<Suspect, String>,
    xid: BTreeMap<String, Xid>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Suspect {
    Program,
    Hardware,
    Recoverable,
    Driver,
    Unclear,
}

#[derive(Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum XidRole {
    Cause,
    Effect,
    Note,
}

#[derive(Clone, Deserialize)]
pub struct Xid {
    pub meaning: String,
    pub suspect: Suspect,
    pub role: XidRole,
}

impl Xid {
    pub fn get(number: u32) -> Xid {
        let unknown = || Xid {
            meaning: "the driver reported an error".into(),
            suspect: Suspect::Unclear,
            role: XidRole::Effect,
        };
        XIDS.xid
            .get(&number.to_string())
            .cloned()
            .unwrap_or_else(unknown)
    }

    pub fn advice(&self) -> &'static str {
        XIDS.advice.get(&self.suspect).map_or("", String::as_str)
    }

    /// Whether it says something about the GPU itself, whichever program was running.
    pub fn is_about_the_gpu(&self) -> bool {
        matches!(
            self.suspect,
            Suspect::Hardware | Suspect::Recoverable | Suspect::Driver
        )
    }
}
