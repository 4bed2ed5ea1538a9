//! Matching records against the user's suppressions, ours and NVIDIA's.

use crate::model::{Finding, Frame, FramePattern, Kind, NvidiaRule, Record, Suppression, symbol};
use regex::Regex;
use std::cell::RefCell;
use std::collections::HashMap;

pub(super) struct Rules {
    active: Vec<(Suppression, bool)>,
    expired: Vec<String>,
    patterns: Patterns,
}

impl Rules {
    pub fn new(rules: &[Suppression]) -> Self {
        let is_expired = |rule: &&Suppression| {
            rule.expires
                .is_some_and(|last| last < jiff::ZonedDateTime::now().date())
        };
        let (expired, active): (Vec<_>, Vec<_>) = rules.iter().partition(is_expired);
        let expired = expired
            .iter()
            .map(|rule| {
                format!(
                    "{}, expired {}",
                    rule.label(),
                    rule.expires.unwrap_or_default()
                )
            })
            .collect();
        Rules {
            active: active
                .into_iter()
                .map(|rule| (rule.clone(), false))
                .collect(),
            expired,
            patterns: Patterns::default(),
        }
    }

    /// The first rule without an id that matches. Ids belong to findings, which do not exist yet.
    pub fn matching(&mut self, record: &Record) -> Option<usize> {
        self.first(|rule, patterns| rule.id.is_none() && patterns.rule_matches(rule, record))
    }

    pub fn matching_id(&mut self, finding: &Finding) -> Option<usize> {
        let has_id = |rule: &Suppression| {
            rule.id
                .as_ref()
                .is_some_and(|id| finding.id.starts_with(&id.to_lowercase()))
        };
        self.first(|rule, patterns| has_id(rule) && patterns.rule_matches(rule, &finding.record))
    }

    fn first(&mut self, matches: impl Fn(&Suppression, &Patterns) -> bool) -> Option<usize> {
        let at = self
            .active
            .iter()
            .position(|(rule, _)| matches(rule, &self.patterns))?;
        self.active[at].1 = true;
        Some(at)
    }

    pub fn reason(&self, at: usize) -> String {
        self.active[at].0.reason.clone()
    }

    /// The rules that matched nothing, and those that have expired.
    pub fn leftovers(self) -> (Vec<String>, Vec<String>) {
        (
            self.active
                .iter()
                .filter(|(_, used)| !used)
                .map(|(rule, _)| rule.label())
                .collect(),
            self.expired,
        )
    }
}

/// Regular expressions, compiled when first needed.
#[derive(Default)]
struct Patterns(RefCell<HashMap<String, Option<Regex>>>);

impl Patterns {
    /// Whether `pattern` matches the whole of `text`.
    fn whole(&self, pattern: &str, text: &str) -> bool {
        // A record that was copied unedited has brackets in its names, and some files start a pattern with a bare `*`.
        let compile = || {
            Regex::new(&format!(
                "^(?:{}{pattern})$",
                if pattern.starts_with('*') { "." } else { "" }
            ))
            .ok()
        };
        pattern == text
            || self
                .0
                .borrow_mut()
                .entry(pattern.to_owned())
                .or_insert_with(compile)
                .as_ref()
                .is_some_and(|compiled| compiled.is_match(text))
    }

    /// Whether `text` holds `glob`, in which `*` stands for anything.
    fn holds(&self, glob: &str, text: &str) -> bool {
        self.whole(
            &format!(
                ".*{}.*",
                glob.split('*')
                    .map(regex::escape)
                    .collect::<Vec<_>>()
                    .join(".*")
            ),
            text,
        )
    }

    fn rule_matches(&self, rule: &Suppression, record: &Record) -> bool {
        let frames = || {
            record
                .device_stack
                .iter()
                .chain(record.race.iter().map(|side| &side.at))
                .chain(&record.host_stack)
        };
        let in_frame = |glob: &str, frame: &Frame| {
            let file = frame.source.as_ref().map(ToString::to_string);
            [&frame.function, &frame.module, &file]
                .into_iter()
                .flatten()
                .any(|text| self.holds(glob, text))
        };
        let own_line = || {
            crate::knowledge::users_frame(&record.host_stack)?
                .source
                .as_ref()
        };
        rule.kind
            .as_ref()
            .is_none_or(|kind| *kind == record.kind.name())
            && rule.kernel.as_ref().is_none_or(|glob| {
                record
                    .kernel
                    .as_ref()
                    .is_some_and(|kernel| self.holds(glob, kernel))
            })
            && rule.file.as_ref().is_none_or(|glob| {
                record
                    .source
                    .as_ref()
                    .or_else(own_line)
                    .is_some_and(|source| self.holds(glob, &source.to_string()))
            })
            && rule
                .frame
                .as_ref()
                .is_none_or(|glob| frames().any(|frame| in_frame(glob, frame)))
            && rule
                .nvidia
                .as_ref()
                .is_none_or(|nvidia| self.nvidia_matches(nvidia, record))
    }

    fn nvidia_matches(&self, rule: &NvidiaRule, record: &Record) -> bool {
        let by_host = record.device_stack.is_empty();
        // The second value is the XML's wording, where the text log has another.
        let (same_kind, xml_text) = match rule.kind.as_str() {
            "Api" => (record.api.is_some(), ""),
            "Initcheck" => (record.kind == Kind::Uninitialized && !by_host, ""),
            "InitcheckApiError" => (
                record.kind == Kind::Uninitialized && by_host,
                "Host API uninitialized memory access",
            ),
            "Analysis" | "Hazard" => (record.kind == Kind::Race, "Race condition"),
            "Precise" => (
                matches!(
                    record.kind,
                    Kind::OutOfBounds | Kind::Misaligned | Kind::InvalidAccess
                ),
                "",
            ),
            "Leak" => (record.kind == Kind::Leak, ""),
            "Synccheck" => (record.kind == Kind::Barrier, ""),
            _ => (false, ""),
        };
        let api = record.api.clone().unwrap_or_default();
        let text = |pattern: &Option<String>, value: &Option<String>| {
            pattern.as_ref().is_none_or(|pattern| {
                value
                    .as_ref()
                    .is_some_and(|value| self.whole(pattern, value))
            })
        };
        let number = |wanted: Option<u64>, value: Option<u64>| wanted.is_none() || wanted == value;
        let side = |((access, at), side): (&(_, FramePattern), &crate::model::RaceSide)| {
            (Option::is_none(access) || *access == side.access) && self.frame(at, &side.at)
        };
        same_kind
            && record.origin.is_sanitizer()
            && rule.text.as_ref().is_none_or(|pattern| {
                self.whole(pattern, &record.message) || self.whole(pattern, xml_text)
            })
            && text(&rule.api, &api.call)
            && (record.api.is_none() || text(&rule.error, &api.error))
            && number(rule.result, api.code.map(u64::from))
            && number(rule.size, record.size)
            && number(rule.address, record.address.map(|address| address.0))
            && rule.at.as_ref().is_none_or(|at| {
                record
                    .device_stack
                    .first()
                    .is_some_and(|frame| self.frame(at, frame))
            })
            && rule.race.len() <= record.race.len()
            && rule.race.iter().zip(&record.race).all(side)
            && self.stack(
                &rule.device_stack,
                record.device_stack.get(1..).unwrap_or_default(),
            )
            && self.host_stack(&rule.host_stack, &record.host_stack)
    }

    fn frame(&self, pattern: &FramePattern, frame: &Frame) -> bool {
        // The XML cuts a name's parameters, and the text log may strip a path's folders.
        let function = |pattern: &String, name: &String| {
            let cut = name
                .find('(')
                .zip(name.rfind(')'))
                .filter(|(open, close)| open < close)
                .map(|(open, close)| format!("{}{}", &name[..open], &name[close + 1..]));
            self.whole(pattern, name)
                || cut.is_some_and(|cut| self.whole(pattern, &cut))
                || self.whole(pattern, &symbol::base(name))
        };
        let path = |pattern: &String, path: &String| {
            self.whole(pattern, path)
                || (!path.contains('/')
                    && self.whole(pattern.rsplit('/').next().unwrap_or(pattern), path))
        };
        pattern.function.as_ref().is_none_or(|pattern| {
            frame
                .function
                .as_ref()
                .is_some_and(|name| function(pattern, name))
        }) && pattern.module.as_ref().is_none_or(|pattern| {
            frame
                .module
                .as_ref()
                .is_some_and(|module| path(pattern, module))
        }) && pattern.path.as_ref().is_none_or(|pattern| {
            frame
                .source
                .as_ref()
                .is_some_and(|source| path(pattern, &source.file))
        }) && pattern.line.is_none_or(|line| {
            frame
                .source
                .as_ref()
                .is_some_and(|source| u64::from(source.line) == line)
        })
    }

    /// Frame by frame from the top, as the sanitizer compares them.
    fn stack(&self, patterns: &[FramePattern], frames: &[Frame]) -> bool {
        patterns.len() <= frames.len()
            && patterns
                .iter()
                .zip(frames)
                .all(|(pattern, frame)| self.frame(pattern, frame))
    }

    /// The same, except that versions differ in how many of CUDA's own frames they put on top.
    fn host_stack(&self, patterns: &[FramePattern], frames: &[Frame]) -> bool {
        let is_cudas = |function: &Option<String>, module: &Option<String>| {
            let is_call = |name: &String| {
                name.starts_with("cuda")
                    || (name.starts_with("cu") && name[2..].starts_with(char::is_uppercase))
            };
            function.as_ref().is_some_and(is_call)
                || [function, module]
                    .into_iter()
                    .flatten()
                    .any(|name| name.contains("libcuda") || name.contains("(cuda|"))
        };
        let optional = patterns
            .iter()
            .take_while(|pattern| is_cudas(&pattern.function, &pattern.module))
            .count();
        let extra = frames
            .iter()
            .take_while(|frame| is_cudas(&frame.function, &frame.module))
            .count();
        let mut skips = (0..=optional.min(patterns.len().saturating_sub(1)))
            .flat_map(|ours| (0..=extra).map(move |theirs| (ours, theirs)));
        skips.any(|(ours, theirs)| self.stack(&patterns[ours..], &frames[theirs..]))
    }
}
