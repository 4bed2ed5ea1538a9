//! Secrets that are known by their shape: tokens, credentials in URLs, and private keys.

use super::rules::{PRIVACY, any_of, compile};
use super::values::Threshold;
use crate::text::regex;
use regex::Regex;
use std::ops::Range;
use std::sync::LazyLock;

pub(super) fn tokens_in(line: &str) -> Vec<Range<usize>> {
    static TOKENS: LazyLock<Regex> = LazyLock::new(|| any_of(&PRIVACY.shapes.tokens));
    TOKENS.find_iter(line).map(|found| found.range()).collect()
}

pub(super) fn url_credentials_in(line: &str) -> Vec<Range<usize>> {
    static IN_URLS: LazyLock<Regex> = LazyLock::new(|| any_of(&PRIVACY.shapes.in_urls));
    first_groups(&IN_URLS, line)
}

pub(super) fn unnamed_secrets_in(line: &str) -> Vec<Range<usize>> {
    static UNNAMED: LazyLock<Regex> = LazyLock::new(|| any_of(&PRIVACY.shapes.unnamed));
    let mut found = first_groups(&UNNAMED, line);
    found.retain(|place| Threshold::AnyValue.is_met_by(&line[place.clone()]));
    found
}

/// For each match of several patterns in one, the place of the group that took part.
pub(super) fn first_groups(patterns: &Regex, text: &str) -> Vec<Range<usize>> {
    let mut found = Vec::new();
    // Nearly every line has none, and this search is the cheaper one.
    if !patterns.is_match(text) {
        return found;
    }
    for groups in patterns.captures_iter(text) {
        if let Some(group) = groups.iter().skip(1).flatten().next() {
            found.push(group.range());
        }
    }
    found
}

/// Reads the lines of one text in order, since a private key spans many.
#[derive(Default)]
pub(super) struct PrivateKeyScanner {
    is_inside: bool,
}

impl PrivateKeyScanner {
    pub fn secrets_in(&mut self, line: &str) -> Vec<Range<usize>> {
        static START: LazyLock<Regex> = LazyLock::new(|| compile(&PRIVACY.shapes.key_starts));
        let mut start = 0;
        if let Some(header) = START.find(line) {
            self.is_inside = true;
            start = header.end();
        } else if !self.is_inside {
            return Vec::new();
        }
        let mut end = line.len();
        if let Some(length) = line[start..].find(&PRIVACY.shapes.key_ends) {
            self.is_inside = false;
            end = start + length;
        }
        // The last line of a key can be short.
        let base64 = regex!(r"[A-Za-z0-9+/=]{16,}(?:\\n[A-Za-z0-9+/=]+)*|^\s*[A-Za-z0-9+/]+=*$");
        let mut found = Vec::new();
        for run in base64.find_iter(&line[start..end]) {
            found.push(start + run.start()..start + run.end());
        }
        // A key that was cut short must not take the rest of the log with it.
        let is_header =
            start > 0 || regex!(r"^\s*$|(?:Proc-Type|DEK-Info|Version|Comment):").is_match(line);
        if found.is_empty() && !is_header {
            self.is_inside = false;
        }
        found
    }
}
