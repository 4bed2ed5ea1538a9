//! Matching a record against the patterns of a suppression rule, ours or NVIDIA's.

use crate::base::text::{fits, regex};
use crate::model::{Frame, FramePattern, Kind, NvidiaRule, Record, symbol};
use regex::Regex;
use std::cell::RefCell;
use std::collections::HashMap;

/// Regular expressions, compiled when first needed.
#[derive(Default)]
pub struct Patterns {
    compiled: RefCell<HashMap<String, Option<Regex>>>,
}

fn compile(pattern: &str) -> Option<Regex> {
    // Some files start a pattern with a bare `*`.
    let start = if pattern.starts_with('*') { "." } else { "" };
    Regex::new(&format!("^(?:{start}{pattern})$")).ok()
}

/// Whether `text` holds `glob`, in which `*` stands for anything.
pub fn holds_glob(glob: &str, text: &str) -> bool {
    fits(&format!("*{glob}*"), text)
}

/// Like `holds_glob`, except that a line number at the end must be whole: `k.cu:3` is not in `k.cu:31`.
pub fn holds_place(glob: &str, text: &str) -> bool {
    let line = regex!(r":[0-9]+$").find(glob);
    line.is_none_or(|line| text.ends_with(line.as_str())) && holds_glob(glob, text)
}

fn is_same_kind(xml_kind: &str, record: &Record) -> bool {
    let by_host = record.device_stack.is_empty();
    match xml_kind {
        "Api" => record.api.is_some(),
        "Initcheck" => record.kind == Kind::Uninitialized && !by_host,
        "InitcheckApiError" => record.kind == Kind::Uninitialized && by_host,
        "Analysis" | "Hazard" => record.kind == Kind::Race,
        "Precise" => matches!(
            record.kind,
            Kind::OutOfBounds | Kind::Misaligned | Kind::InvalidAccess
        ),
        "Leak" => record.kind == Kind::Leak,
        "Synccheck" => record.kind == Kind::Barrier,
        _ => false,
    }
}

/// The XML's wording for a kind, where the text log has another.
fn xml_wording(xml_kind: &str) -> &'static str {
    match xml_kind {
        "InitcheckApiError" => "Host API uninitialized memory access",
        "Analysis" | "Hazard" => "Race condition",
        _ => "",
    }
}

fn numbers_match(rule: &NvidiaRule, record: &Record) -> bool {
    let agree = |wanted: Option<u64>, value: Option<u64>| wanted.is_none() || wanted == value;
    agree(rule.result, record.error_code().map(u64::from))
        && agree(rule.size, record.size)
        && agree(rule.address, record.address.map(|address| address.0))
}

/// Whether a frame, or the pattern for one, is in CUDA's own libraries.
fn is_cudas(function: Option<&str>, module: Option<&str>) -> bool {
    let function = function.unwrap_or_default();
    let is_driver_call = function
        .strip_prefix("cu")
        .is_some_and(|rest| rest.starts_with(char::is_uppercase));
    let names_library = |name: &str| name.contains("libcuda") || name.contains("(cuda|");
    is_driver_call
        || function.starts_with("cuda")
        || names_library(function)
        || module.is_some_and(names_library)
}

impl Patterns {
    pub fn rule_matches(&self, rule: &NvidiaRule, record: &Record) -> bool {
        record.origin.is_sanitizer()
            && is_same_kind(&rule.kind, record)
            && numbers_match(rule, record)
            && self.words_match(rule, record)
            && self.race_matches(rule, record)
            && self.device_stack_matches(rule, &record.device_stack)
            && self.host_stack_matches(&rule.host_stack, &record.host_stack)
    }

    /// Whether the regular expression `pattern` matches the whole of `text`.
    fn matches_whole(&self, pattern: &str, text: &str) -> bool {
        // A record that was copied unedited has brackets in its names.
        if pattern == text {
            return true;
        }
        let mut compiled = self.compiled.borrow_mut();
        match compiled
            .entry(pattern.to_owned())
            .or_insert_with(|| compile(pattern))
        {
            Some(regex) => regex.is_match(text),
            None => false,
        }
    }

    /// A pattern that is not given matches anything, and one that is given needs a value.
    fn field_matches(&self, pattern: Option<&str>, value: Option<&str>) -> bool {
        match (pattern, value) {
            (None, _) => true,
            (Some(_), None) => false,
            (Some(pattern), Some(value)) => self.matches_whole(pattern, value),
        }
    }

    fn words_match(&self, rule: &NvidiaRule, record: &Record) -> bool {
        let text = rule.text.as_deref();
        if !self.field_matches(text, Some(&record.message))
            && !self.field_matches(text, Some(xml_wording(&rule.kind)))
        {
            return false;
        }
        match &record.api {
            Some(api) => {
                self.field_matches(rule.api.as_deref(), api.call.as_deref())
                    && self.field_matches(rule.error.as_deref(), api.error.as_deref())
            }
            None => rule.api.is_none(),
        }
    }

    fn race_matches(&self, rule: &NvidiaRule, record: &Record) -> bool {
        if rule.race.len() > record.race.len() {
            return false;
        }
        for ((access, at), side) in rule.race.iter().zip(&record.race) {
            let is_other_access = access.is_some() && *access != side.access;
            if is_other_access || !self.frame_matches(at, &side.at) {
                return false;
            }
        }
        true
    }

    /// A rule gives the innermost frame apart from its callers.
    fn device_stack_matches(&self, rule: &NvidiaRule, stack: &[Frame]) -> bool {
        let Some((innermost, callers)) = stack.split_first() else {
            return rule.at.is_none() && rule.device_stack.is_empty();
        };
        rule.at
            .as_ref()
            .is_none_or(|at| self.frame_matches(at, innermost))
            && self.stack_matches(&rule.device_stack, callers)
    }

    /// Versions differ in how many of CUDA's own frames they put on top, so any of those may be skipped.
    fn host_stack_matches(&self, patterns: &[FramePattern], frames: &[Frame]) -> bool {
        let cuda_patterns = patterns
            .iter()
            .take_while(|at| is_cudas(at.function.as_deref(), at.module.as_deref()));
        let cuda_frames = frames
            .iter()
            .take_while(|at| is_cudas(at.function.as_deref(), at.module.as_deref()));
        let spare_patterns = cuda_patterns.count().min(patterns.len().saturating_sub(1));
        let spare_frames = cuda_frames.count();
        for first_pattern in 0..=spare_patterns {
            for first_frame in 0..=spare_frames {
                if self.stack_matches(&patterns[first_pattern..], &frames[first_frame..]) {
                    return true;
                }
            }
        }
        false
    }

    /// Frame by frame from the top.
    fn stack_matches(&self, patterns: &[FramePattern], frames: &[Frame]) -> bool {
        let mut pairs = patterns.iter().zip(frames);
        patterns.len() <= frames.len()
            && pairs.all(|(pattern, frame)| self.frame_matches(pattern, frame))
    }

    fn frame_matches(&self, pattern: &FramePattern, frame: &Frame) -> bool {
        let file = frame.source.as_ref().map(|source| source.file.as_str());
        let line = frame.source.as_ref().map(|source| u64::from(source.line));
        self.function_matches(pattern.function.as_deref(), frame.function.as_deref())
            && self.path_matches(pattern.module.as_deref(), frame.module.as_deref())
            && self.path_matches(pattern.path.as_deref(), file)
            && (pattern.line.is_none() || pattern.line == line)
    }

    /// Rules are made from the XML, which cuts a name's parameters or gives only its bare name.
    fn function_matches(&self, pattern: Option<&str>, name: Option<&str>) -> bool {
        if self.field_matches(pattern, name) {
            return true;
        }
        let Some(name) = name else { return false };
        if let Some((before, rest)) = name.split_once('(')
            && let Some((_, after)) = rest.rsplit_once(')')
            && self.field_matches(pattern, Some(&format!("{before}{after}")))
        {
            return true;
        }
        self.field_matches(pattern, Some(&symbol::base(name)))
    }

    /// The text log may strip a path's folders.
    fn path_matches(&self, pattern: Option<&str>, path: Option<&str>) -> bool {
        if self.field_matches(pattern, path) {
            return true;
        }
        let is_stripped = path.is_some_and(|path| !path.contains('/'));
        let last_part = pattern.and_then(|pattern| pattern.rsplit('/').next());
        is_stripped && self.field_matches(last_part, path)
    }
}
