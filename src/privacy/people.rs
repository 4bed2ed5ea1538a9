//! The users, machines and home folders that a ticket's files name, and their placeholders.

use super::rules::{PRIVACY, compile};
use super::secrets::is_evidence_line;
use super::shapes::{first_groups, mail_addresses_in};
use crate::base::text::regex;
use aho_corasick::AhoCorasick;
use regex::Regex;
use std::collections::{BTreeMap, HashMap, HashSet};
use std::ops::Range;
use std::sync::LazyLock;

/// Of each kind. A log with more names than this is not about people.
const MOST_NAMES: usize = 8192;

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

struct KnownName {
    text: String,
    kind: NameKind,
}

/// Names, in the order in which they were met.
#[derive(Default)]
pub struct People {
    names: Vec<KnownName>,
    seen: HashSet<String>,
    counts: HashMap<NameKind, usize>,
    /// The folders of site-packages. A checkout of one of them names no person.
    packages: HashSet<String>,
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
        let count = self.counts.entry(kind).or_default();
        let has_room = *count < MOST_NAMES;
        if name.len() > 1 && !is_common && has_room && self.seen.insert(name.to_owned()) {
            *count += 1;
            let text = name.to_owned();
            self.names.push(KnownName { text, kind });
        }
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
            if self.packages.len() < MOST_NAMES {
                self.packages.insert(text[place].to_owned());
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
    fn variants(&self) -> Vec<String> {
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

#[derive(Clone)]
pub(super) struct Placeholder {
    pub text: String,
    pub kind: NameKind,
}

pub(super) struct FoundName<'a> {
    pub place: Range<usize>,
    pub placeholder: &'a Placeholder,
}

/// Finds the known names in a text.
pub(super) struct NameFinder {
    finder: AhoCorasick,
    /// One for each of the finder's patterns.
    placeholders: Vec<Placeholder>,
    /// The kernels' full names, which stay as they are.
    kernels: Vec<String>,
}

impl NameFinder {
    pub fn new(people: People, kernels: Vec<String>) -> anyhow::Result<NameFinder> {
        let mut by_name = BTreeMap::<String, Placeholder>::new();
        let mut users = 0;
        let mut hosts = 0;
        for name in people.names {
            if name.kind == NameKind::LikelyUser && people.packages.contains(&name.text) {
                continue;
            }
            let mut spellings = name.variants();
            spellings.push(name.text);
            // `node7` and `node7.example.com` are one machine.
            let earlier = spellings.iter().find_map(|spelling| by_name.get(spelling));
            let text = match (earlier, name.kind) {
                (Some(placeholder), _) => placeholder.text.clone(),
                (None, NameKind::Home) => "/HOME".to_owned(),
                (None, NameKind::Host) => {
                    hosts += 1;
                    format!("HOST{hosts}")
                }
                (None, NameKind::User | NameKind::LikelyUser) => {
                    users += 1;
                    format!("USER{users}")
                }
            };
            let placeholder = Placeholder {
                text,
                kind: name.kind,
            };
            for spelling in spellings {
                by_name.entry(spelling).or_insert(placeholder.clone());
            }
        }
        Ok(NameFinder {
            finder: AhoCorasick::new(by_name.keys())?,
            placeholders: by_name.into_values().collect(),
            kernels,
        })
    }

    /// The places may overlap, as `/home/ann` and `ann` do.
    pub fn names_in(&self, line: &str) -> Vec<FoundName<'_>> {
        let mut found = Vec::new();
        for candidate in self.finder.find_overlapping_iter(line) {
            let place = candidate.range();
            let placeholder = &self.placeholders[candidate.pattern()];
            if self.is_name_here(line, &place, placeholder.kind) {
                found.push(FoundName { place, placeholder });
            }
        }
        found
    }

    fn is_name_here(&self, line: &str, place: &Range<usize>, kind: NameKind) -> bool {
        let before = &line[..place.start];
        let after = &line[place.end..];
        let follows_escape = before.ends_with("\\n") || before.ends_with("\\t");
        let continues_a_word = before.ends_with(char::is_alphanumeric) && !follows_escape;
        if continues_a_word || after.starts_with(char::is_alphanumeric) {
            return false;
        }
        // `torchinductor_ann/` is Ann's folder, but `scatter_rows.cu` is not the file of a user called scatter.
        let rest_of_word =
            after.trim_start_matches(|c: char| c.is_alphanumeric() || "_-.".contains(c));
        let is_in_folder_name = rest_of_word.starts_with('/');
        if before.ends_with('_') || after.starts_with('_') {
            return is_in_folder_name
                || has_digit(&line[place.clone()]) && !self.is_in_kernel(line, place);
        }
        if kind == NameKind::LikelyUser
            && has_file_ending(&after[..after.len() - rest_of_word.len()])
        {
            return false;
        }
        if kind == NameKind::Home || is_in_folder_name || before.ends_with(['/', '\\']) {
            return true;
        }
        let is_code =
            before.ends_with("::") || after.starts_with("::") || self.is_in_kernel(line, place);
        let could_be_a_word = kind == NameKind::LikelyUser && !has_digit(&line[place.clone()]);
        !is_code && !(could_be_a_word && (after.starts_with('(') || is_evidence_line(line)))
    }

    fn is_in_kernel(&self, line: &str, place: &Range<usize>) -> bool {
        for kernel in &self.kernels {
            for (start, _) in line.match_indices(kernel.as_str()) {
                if (start..start + kernel.len()).contains(&place.start) {
                    return true;
                }
            }
        }
        false
    }
}

fn has_file_ending(name: &str) -> bool {
    let endings = &PRIVACY.people.file_endings;
    name.rsplit_once('.')
        .is_some_and(|(_, ending)| endings.iter().any(|listed| listed == ending))
}

fn has_digit(name: &str) -> bool {
    name.contains(|c: char| c.is_ascii_digit())
}

#[cfg(test)]
#[test]
fn many_users_leave_room_for_a_host() {
    let mut people = People::default();
    for number in 0..=MOST_NAMES {
        people.add_user(&format!("user{number}"));
    }
    people.add_host("gpu-17");
    assert_eq!(people.names.last().unwrap().text, "gpu-17");
}
