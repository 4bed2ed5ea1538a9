//! API errors that libraries provoke on purpose.

use super::table::{mentions, starts_with_any, table};
use crate::model::{Frame, Record};
use crate::text::base_name;
use serde::Deserialize;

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
