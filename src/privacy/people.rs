//! The users, machines and home folders that a ticket's files name.

use super::rules::{PRIVACY, compile};
use super::shapes::{first_groups, mail_addresses_in};
use crate::base::text::regex;
use regex::Regex;
use std::collections::HashSet;
use std::ops::Range;
use std::sync::LazyLock;

/// What the words NAME, FOLDER and HOST stand for in the table's patterns.
const NAME: &str = r"([\p{L}_][\p{L}\p{M}0-9_.-]*)";
const HOST: &str = r"([A-Za-z][A-Za-z0-9._-]*[A-Za-z0-9])";
/// A name with spaces counts only if a slash or a quote shows where it ends.
const FOLDER: &str = r#"(?:(\p{L}[\p{L}\p{M}.'-]*(?:(?:\\? |%20)\p{L}[\p{L}\p{M}0-9.'-]*)(?:\\? \p{Lu}[\p{L}\p{M}'-]*)?)[/\\"]|((?:\p{L}')?[\p{L}_][\p{L}\p{M}0-9_.-]*|[0-9]{5,}[A-Za-z0-9]*))"#;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum NameKind {
    Home,
    User,
    /// It may be a project's name, and so an ordinary word.
    LikelyUser,
    Host,
}

pub(super) struct KnownName {
    pub text: String,
    pub kind: NameKind,
}

/// Names, in the order in which they were met.
#[derive(Default)]
pub struct People {
    names: Vec<KnownName>,
    seen: HashSet<String>,
    /// The folders of site-packages. A checkout of one of them names no person.
    packages: HashSet<String>,
    /// The words that some text uses as code.
    code_words: HashSet<String>,
}

struct NamePattern {
    pattern: Regex,
    kind: NameKind,
}

/// Apart from each other, since one stretch of text can give both a user and a host.
static PATTERNS: LazyLock<Vec<NamePattern>> = LazyLock::new(|| {
    let rules = &PRIVACY.people;
    let mut patterns = Vec::new();
    let mut add = |kind: NameKind, sources: &[String]| {
        for source in sources {
            let source = source.replace("{NAME}", NAME).replace("{FOLDER}", FOLDER);
            let pattern = compile(&source.replace("{HOST}", HOST));
            patterns.push(NamePattern { pattern, kind });
        }
    };
    add(NameKind::User, &rules.users);
    add(NameKind::LikelyUser, &rules.likely_users);
    add(NameKind::Host, &rules.hosts);
    patterns
});

impl People {
    pub fn add_user(&mut self, name: &str) {
        self.add(name, NameKind::User);
    }

    pub fn add_host(&mut self, name: &str) {
        self.add(name, NameKind::Host);
    }

    pub fn add_home(&mut self, folder: &str) {
        let folder = folder.trim_end_matches('/');
        if folder != "/tmp" {
            self.add(folder, NameKind::Home);
            self.learn(folder);
        }
    }

    fn add(&mut self, name: &str, kind: NameKind) {
        let name = name.trim_end_matches(['.', '-']);
        let is_common = PRIVACY.people.common.contains(&name.to_lowercase());
        if name.len() > 1 && !is_common && self.seen.insert(name.to_owned()) {
            let text = name.to_owned();
            self.names.push(KnownName { text, kind });
        }
    }

    /// Without those that have turned out to be a package's.
    pub(super) fn names(&self) -> impl Iterator<Item = &KnownName> {
        let is_package = |name: &KnownName| {
            name.kind == NameKind::LikelyUser && self.packages.contains(&name.text)
        };
        self.names.iter().filter(move |name| !is_package(name))
    }

    pub(super) fn is_ordinary_word(&self, name: &str) -> bool {
        self.code_words.contains(name) || PRIVACY.people.ordinary.contains(&name.to_lowercase())
    }

    /// Adds the names that a text gives away by where they stand.
    pub(super) fn learn(&mut self, text: &str) {
        for NamePattern { pattern, kind } in PATTERNS.iter() {
            for place in first_groups(pattern, text) {
                if !has_file_ending(&text[place.clone()]) {
                    self.add(&text[place], *kind);
                }
            }
        }
        for place in first_groups(regex!(r"-packages/([A-Za-z0-9_]+)/"), text) {
            self.packages.insert(text[place].to_owned());
        }
        for word in regex!(r"(?-u:\b)[A-Za-z]{2,20}(?-u:\b)").find_iter(text) {
            if is_used_as_code(&text[..word.start()], &text[word.end()..]) {
                self.code_words.insert(word.as_str().to_owned());
            }
        }
        for place in mail_addresses_in(text) {
            if let Some((mailbox, _)) = text[place].split_once('@')
                && mailbox.len() >= PRIVACY.values.shortest
            {
                self.add(mailbox, NameKind::LikelyUser);
            }
        }
    }
}

impl KnownName {
    /// The other ways in which a log writes this name.
    pub fn variants(&self) -> Vec<String> {
        let mut variants = Vec::new();
        match self.kind {
            NameKind::Home => {}
            NameKind::Host => {
                let short = self.text.split('.').next().unwrap_or_default();
                if short.parse::<u8>().is_err() {
                    variants.push(short.to_owned());
                }
            }
            NameKind::User | NameKind::LikelyUser => {
                let plain = self.text.replace("\\ ", " ").replace("%20", " ");
                // Only the first word is sure to be a name, unless the others have capitals.
                for (at, part) in plain.split(' ').enumerate() {
                    if at == 0 || part.starts_with(char::is_uppercase) {
                        variants.push(part.to_owned());
                    }
                }
                variants.push(json_escaped(&plain));
                variants.push(plain);
            }
        }
        let common = &PRIVACY.people.common;
        variants.retain(|name| name.len() > 1 && !common.contains(&name.to_lowercase()));
        variants
    }
}

/// As Python's `json` writes a name with accents.
fn json_escaped(name: &str) -> String {
    let mut escaped = String::new();
    for unit in name.encode_utf16() {
        match u8::try_from(unit) {
            Ok(byte) if byte.is_ascii() => escaped.push(byte as char),
            _ => escaped += &format!("\\u{unit:04x}"),
        }
    }
    escaped
}

pub(super) fn has_file_ending(name: &str) -> bool {
    has_ending(name, &PRIVACY.people.file_endings)
}

fn has_ending(name: &str, endings: &[String]) -> bool {
    name.rsplit_once('.')
        .is_some_and(|(_, ending)| endings.iter().any(|listed| listed == ending))
}

/// The places in a line where a pattern of the table finds a name.
pub(super) fn given_away_in(line: &str) -> Vec<Range<usize>> {
    let patterns = PATTERNS.iter();
    patterns
        .flat_map(|known| first_groups(&known.pattern, line))
        .collect()
}

/// Whether the word between these two is that of a function, an object, a module or a source file.
pub(super) fn is_used_as_code(before: &str, after: &str) -> bool {
    // scontrol writes a user as `ann(1001)`.
    let is_called = after.starts_with('(') && !regex!(r"^\([0-9]+\)").is_match(after);
    if is_called || before.ends_with("::") || after.starts_with("::") {
        return true;
    }
    if after.starts_with('.') {
        let rest =
            after.trim_start_matches(|c: char| c.is_ascii_alphanumeric() || "_.".contains(c));
        let parts = after[..after.len() - rest.len()].trim_end_matches('.');
        let is_source_file =
            parts.rfind('.') == Some(0) && has_ending(parts, &PRIVACY.people.source_endings);
        let calls_method =
            rest.starts_with('(') && !parts.is_empty() && !regex!(r"^\([0-9]").is_match(rest);
        if is_source_file || calls_method {
            return true;
        }
    }
    if before.ends_with('/') {
        return path_at_end_of(before).contains("-packages/");
    }
    let is_in_traceback = before
        .strip_suffix(", in ")
        .is_some_and(|front| front.ends_with(|c: char| c.is_ascii_digit()));
    is_in_traceback || before.ends_with("import ") || after.starts_with(" import ")
}

pub(super) fn path_at_end_of(text: &str) -> &str {
    const LONGEST_PATH: usize = 300;
    let end = &text[text.ceil_char_boundary(text.len().saturating_sub(LONGEST_PATH))..];
    let mut words = end.rsplit(|c: char| c.is_whitespace() || "\"'=:,([".contains(c));
    words.next().unwrap_or_default()
}
