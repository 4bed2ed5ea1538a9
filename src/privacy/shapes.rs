//! What is known by its shape: tokens, credentials in URLs, private keys, and e-mail and IP addresses.

use super::names::words_of;
use super::rules::{PRIVACY, any_of, compile};
use super::values::{Threshold, looks_generated};
use crate::base::text::regex;
use crate::ingest;
use regex::Regex;
use std::net::{Ipv4Addr, Ipv6Addr};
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

/// A key that was cut short is taken to have ended after this many lines with none of it.
const MOST_LINES_BETWEEN: usize = 1000;

/// Reads the lines of one text in order, since a private key spans many. Other ranks' lines may come between them.
#[derive(Default)]
pub(super) struct PrivateKeyScanner {
    /// Every rank may be printing one.
    open_keys: usize,
    lines_between: usize,
}

impl PrivateKeyScanner {
    pub fn secrets_in(&mut self, line: &str) -> Vec<Range<usize>> {
        static START: LazyLock<Regex> = LazyLock::new(|| compile(&PRIVACY.shapes.key_starts));
        self.open_keys += START.find_iter(line).count();
        if self.open_keys == 0 {
            return Vec::new();
        }
        let mut found = Vec::new();
        for run in regex!(r"[A-Za-z0-9+/=]+(?:(?:\\r)?\\n[A-Za-z0-9+/=]+)*").find_iter(line) {
            if is_part_of_key(line, run.range()) {
                found.push(run.range());
            }
        }
        // Another rank's line may end something else, such as a certificate.
        let ends = line.split(&PRIVACY.shapes.key_ends).skip(1);
        let ends = ends.filter(|rest| rest.contains("PRIVATE KEY")).count();
        self.open_keys = self.open_keys.saturating_sub(ends);
        self.lines_between = if found.is_empty() {
            self.lines_between + 1
        } else {
            0
        };
        if self.open_keys == 0 || self.lines_between > MOST_LINES_BETWEEN {
            *self = PrivateKeyScanner::default();
        }
        found
    }
}

fn is_part_of_key(line: &str, place: Range<usize>) -> bool {
    // Keys are written in lines of 64 or more, and only the last is shorter.
    const CERTAIN_LENGTH: usize = 60;
    let run = &line[place.clone()];
    if run.len() >= CERTAIN_LENGTH || (run.len() >= 16 && looks_generated(run)) {
        return true;
    }
    let after = line[place.end..].trim_start_matches([' ', '"', '\'', ',']);
    let stands_alone = || {
        let before = ingest::split_line(&line.as_bytes()[..place.start], 0);
        before.iter().all(|piece| piece.text().trim().is_empty())
    };
    let ends_key = after.starts_with(&PRIVACY.shapes.key_ends)
        || (after.is_empty() && (run.ends_with('=') || stands_alone()));
    ends_key && run.len().is_multiple_of(4) && !run.starts_with("==")
}

pub(super) fn mail_addresses_in(line: &str) -> Vec<Range<usize>> {
    let mut found = Vec::new();
    if !line.contains('@') {
        return found;
    }
    let pattern = regex!(
        r"([\p{L}0-9][\p{L}0-9._%+-]*)@([A-Za-z0-9][A-Za-z0-9-]+)(?:\.[A-Za-z0-9-]+)*\.([A-Za-z0-9_]+)"
    );
    for parts in pattern.captures_iter(line) {
        let whole = parts.get_match();
        let ending = parts[3].to_ascii_lowercase();
        let is_country = ending.len() == 2 && ending.bytes().all(|byte| byte.is_ascii_lowercase());
        let is_domain = is_country || PRIVACY.people.mail_endings.contains(&ending);
        let is_code = &parts[2] == "self"
            || matches!(&parts[3], "mT" | "mH")
            || line[whole.end()..].starts_with('(');
        // `me@box.example.com:~` is a login, whose two names are replaced by themselves.
        let is_login = &parts[1] == "git" || regex!("^:[~/]").is_match(&line[whole.end()..]);
        if is_domain && !is_code && !is_login {
            found.push(whole.range());
        }
    }
    found
}

/// Every address but those that mean "this machine".
pub(super) fn ip_addresses_in(line: &str) -> Vec<Range<usize>> {
    let mut found = Vec::new();
    for candidate in regex!(r"[0-9]+(?:\.[0-9]+){3,}").find_iter(line) {
        if let Ok(address) = candidate.as_str().parse::<Ipv4Addr>()
            && !address.is_loopback()
            && address.octets()[0] != 0
            && !is_version(&line[..candidate.start()], &line[candidate.end()..])
        {
            found.push(candidate.range());
        }
    }
    // Addresses in use start with 2, 3 or f, and `x[2048::2]` has too few parts to be one.
    let version_6 = regex!(
        r"(?-u:\b)(?:[23][0-9a-fA-F]{3}:[0-9a-fA-F]{1,4}|[fF][c-eC-E][0-9a-fA-F]{2})(?::{1,2}[0-9a-fA-F]{1,4})+(?-u:\b)"
    );
    for candidate in version_6.find_iter(line) {
        if candidate.as_str().parse::<Ipv6Addr>().is_ok() {
            found.push(candidate.range());
        }
    }
    found
}

/// Whether the four numbers between `before` and `after` are a version or a layer's path.
fn is_version(before: &str, after: &str) -> bool {
    let is_digit = |c: char| c.is_ascii_digit();
    let has_port = after
        .strip_prefix([':', '<'])
        .is_some_and(|rest| rest.starts_with(is_digit));
    if has_port {
        return false;
    }
    let is_word = |c: char| c.is_ascii_alphanumeric() || c == '_';
    let goes_on = after
        .strip_prefix(['.', '+'])
        .unwrap_or(after)
        .starts_with(is_word);
    let is_pinned = ["==", ">=", "<=", "~="]
        .iter()
        .any(|sign| before.ends_with(sign));
    if goes_on || is_pinned || before.ends_with(is_word) || before.ends_with(['.', '-']) {
        return true;
    }
    let label = before.trim_end_matches([' ', '\t', ':', '=', '"', '\'', '(', '/']);
    let label = label
        .rsplit(|c: char| !is_word(c) && c != '-')
        .next()
        .unwrap_or("");
    if words_of(label)
        .iter()
        .any(|word| PRIVACY.people.address_words.contains(word))
    {
        return false;
    }
    let label = label.to_ascii_lowercase();
    let mut words = PRIVACY.people.version_words.iter();
    PRIVACY.is_package(&label)
        || words.any(|word| label.starts_with(word) || label.trim_end_matches('_').ends_with(word))
}
