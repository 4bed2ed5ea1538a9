//! Matching text against the patterns in suppression rules.

use crate::text::{fits, regex};
use regex::Regex;
use std::cell::RefCell;
use std::collections::HashMap;

/// Regular expressions, compiled when first needed.
#[derive(Default)]
pub struct Patterns {
    compiled: RefCell<HashMap<String, Option<Regex>>>,
}

impl Patterns {
    /// Whether the regular expression `pattern` matches the whole of `text`.
    pub fn matches_whole(&self, pattern: &str, text: &str) -> bool {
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
