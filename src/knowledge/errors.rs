//! What an error means: a fault, a harmless probe by a library, or a symptom that may follow a fault.

use super::table::{mentions, starts_with_any, table};
use crate::base::text::base_name;
use crate::model::{Frame, Kind, NoteCode, Record};
use serde::Deserialize;
use std::sync::LazyLock;

table!(pub ERRORS: Errors = "errors.toml");

#[derive(Deserialize)]
pub struct Errors {
    after_cuda: Vec<String>,
    context: Vec<String>,
    pub relays: Vec<String>,
    pub error: Vec<CudaError>,
}

/// The phrases that show a line to be about a CUDA call.
pub static CUDA_CONTEXT: LazyLock<Vec<String>> = LazyLock::new(|| {
    let mut phrases = ERRORS.context.clone();
    for word in &ERRORS.after_cuda {
        let capitalised = word[..1].to_uppercase() + &word[1..];
        for cuda in ["CUDA", "Cuda", "cuda"] {
            phrases.push(format!("{cuda} {word}"));
            phrases.push(format!("{cuda} {capitalised}"));
        }
        phrases.push(format!("CUDA {}", word.to_uppercase()));
    }
    phrases
});

#[derive(Deserialize)]
pub struct CudaError {
    pub code: u32,
    old_code: Option<u32>,
    pub kind: Kind,
    pub names: Vec<String>,
    pub text: String,
    #[serde(default)]
    pub needs_context: bool,
    #[serde(default)]
    pub loosely: Vec<String>,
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
        let mut errors = ERRORS.error.iter();
        errors.find(|error| error.phrases().iter().any(|phrase| text.contains(phrase)))
    }

    /// Its names, and the runtime's description of it.
    pub fn phrases(&self) -> Vec<&str> {
        let mut phrases: Vec<&str> = self.names.iter().map(String::as_str).collect();
        phrases.push(&self.text);
        phrases
    }
}

table!(HARMLESS: HarmlessRules = "harmless.toml");

#[derive(Deserialize)]
struct HarmlessRules {
    rule: Vec<Harmless>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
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
    python_frames: Vec<PythonFunction>,
    #[serde(default)]
    words: Vec<String>,
}

#[derive(Deserialize)]
struct PythonFunction {
    file: String,
    function: String,
}

impl PythonFunction {
    fn is_in(&self, frame: &Frame) -> bool {
        let (Some(source), Some(function)) = (&frame.source, &frame.function) else {
            return false;
        };
        base_name(&source.file) == self.file && function.starts_with(&self.function)
    }
}

impl Harmless {
    pub fn rule_for(record: &Record) -> Option<&'static Self> {
        if !record.origin.is_sanitizer() || record.api.is_none() {
            return None;
        }
        HARMLESS.rule.iter().find(|rule| rule.covers(record))
    }

    fn covers(&self, record: &Record) -> bool {
        let Some(api) = &record.api else {
            return false;
        };
        let (Some(call), Some(code)) = (&api.call, api.code) else {
            return mentions(&record.message, &self.words);
        };
        if !self.codes.contains(&code) || !starts_with_any(call, &self.calls) {
            return false;
        }
        let from_any_caller = self.frames.is_empty() && self.python_frames.is_empty();
        from_any_caller || record.host_stack.iter().any(|frame| self.names(frame))
    }

    fn names(&self, frame: &Frame) -> bool {
        let function = frame.function.as_deref().unwrap_or_default();
        let module = frame.module.as_deref().unwrap_or_default();
        mentions(function, &self.frames)
            || mentions(module, &self.frames)
            || self.python_frames.iter().any(|known| known.is_in(frame))
    }
}

table!(pub SYMPTOMS: Symptoms = "symptoms.toml");

#[derive(Deserialize)]
pub struct Symptoms {
    secondary_exceptions: Vec<String>,
    peer_exceptions: Vec<String>,
    pub symptom: Vec<Symptom>,
}

/// Whether an exception only says that another process failed, or that this one was told to stop.
pub fn is_secondary_exception(line: &str) -> bool {
    mentions(line, &SYMPTOMS.secondary_exceptions)
}

/// Whether an exception says only that the ranks could not talk to each other.
pub fn is_about_peers(line: &str) -> bool {
    mentions(line, &SYMPTOMS.peer_exceptions)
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
    beside: Vec<String>,
    #[serde(default)]
    pub meets_a_dead_context: bool,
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

    /// Whether this is how a library or a peer fails once a CUDA context has died.
    pub fn follows_a_dead_context(line: &str) -> bool {
        use NoteCode::{CleanUp, CollectiveTimeout, Cublas, Cudnn, Nccl, PeerLost};
        Symptom::in_line(line).is_some_and(|symptom| {
            matches!(
                symptom.code,
                CleanUp | CollectiveTimeout | Cublas | Cudnn | Nccl | PeerLost
            )
        })
    }

    pub fn in_line(line: &str) -> Option<&'static Self> {
        SYMPTOMS.symptom.iter().find(|symptom| symptom.is_in(line))
    }

    fn is_in(&self, line: &str) -> bool {
        mentions(line, &self.phrases)
            && !mentions(line, &self.except)
            && (self.beside.is_empty() || mentions(line, &self.beside))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{ApiError, Kind, Origin, Source};

    fn is_harmless(code: u32, place: &str, function: &str) -> bool {
        let mut record = Record::new(Origin::SanitizerText, Kind::LaunchFailure, "Program hit");
        record.api = Some(ApiError {
            call: Some("cuLaunchKernel".into()),
            error: None,
            code: Some(code),
        });
        record.host_stack = vec![Frame::new(function, Source::parse(place))];
        Harmless::rule_for(&record).is_some()
    }

    #[test]
    fn a_launch_that_inductors_autotuner_catches_is_harmless() {
        let full = "/env/site-packages/torch/_inductor/select_algorithm.py:5040";
        assert!(is_harmless(1, full, "benchmark_choices"));
        assert!(is_harmless(
            701,
            "select_algorithm.py:1490",
            "benchmark_in_current_process"
        ));
    }

    #[test]
    fn a_memory_fault_under_the_autotuner_is_not_harmless() {
        assert!(!is_harmless(
            700,
            "select_algorithm.py:5040",
            "benchmark_choices"
        ));
    }

    #[test]
    fn a_failed_launch_from_anywhere_else_is_not_harmless() {
        assert!(!is_harmless(1, "train.py:40", "benchmark_choices"));
        assert!(!is_harmless(1, "select_algorithm.py:90", "__call__"));
    }
}
