//! Taking secrets and people out of everything that goes into a ticket.
//!
//! It takes two passes. A `Survey` reads all of the text first, because a name or a secret that
//! one line gives away must also go from the lines that do not.

use super::name_finder::NameFinder;
use super::odd_words::OddWords;
use super::people::{NameKind, People};
use super::rules::MASK;
use super::secrets::{Secrets, without_secret_arguments};
use super::settings::SettingScanner;
use super::shapes;
use super::shapes::{PrivateKeyScanner, ip_addresses_in, mail_addresses_in};
use super::values::Threshold;
use crate::base::text::printable;
use crate::model::{StringRole, StringTree};
use anyhow::Result;
use indexmap::IndexSet;
use regex::{Regex, RegexBuilder};
use serde::Serialize;
use serde::de::DeserializeOwned;
use std::collections::BTreeSet;
use std::io::Read;
use std::ops::Range;

/// The kinds of things that are taken out, in the order in which they are listed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Redacted {
    SecretVariables,
    SecretSettings,
    Tokens,
    PrivateKeys,
    UrlCredentials,
    HomeFolders,
    UserNames,
    HostNames,
    MailAddresses,
    IpAddresses,
    OwnWords,
}

impl Redacted {
    fn phrase(self) -> &'static str {
        match self {
            Redacted::SecretVariables => "values of secret variables",
            Redacted::SecretSettings => "secret arguments",
            Redacted::Tokens => "tokens",
            Redacted::PrivateKeys => "private keys",
            Redacted::UrlCredentials => "credentials in URLs",
            Redacted::HomeFolders => "home folders",
            Redacted::UserNames => "user names",
            Redacted::HostNames => "host names",
            Redacted::MailAddresses => "e-mail addresses",
            Redacted::IpAddresses => "IP addresses",
            Redacted::OwnWords => "your own words",
        }
    }
}

struct Replacement {
    place: Range<usize>,
    with: String,
    kind: Redacted,
}

struct TextLine<'a> {
    line: &'a str,
    /// The carriage returns and line feeds after it.
    end: &'a str,
    /// The next line that is not empty.
    below: &'a str,
}

fn lines_of(text: &str) -> impl Iterator<Item = TextLine<'_>> {
    const LINE_ENDS: [char; 2] = ['\n', '\r'];
    fn first_line(text: &str) -> &str {
        text.split(LINE_ENDS).next().unwrap_or_default()
    }
    let mut unread = text;
    std::iter::from_fn(move || {
        if unread.is_empty() {
            return None;
        }
        let line = first_line(unread);
        let rest = &unread[line.len()..];
        unread = rest.trim_start_matches(LINE_ENDS);
        Some(TextLine {
            line,
            end: &rest[..rest.len() - unread.len()],
            below: first_line(unread),
        })
    })
}

/// Finds the secrets in the lines of one text, which it must be given in order.
#[derive(Default)]
struct SecretScanner {
    settings: SettingScanner,
    private_keys: PrivateKeyScanner,
}

impl SecretScanner {
    fn secrets_in(&mut self, line: &str, below: &str) -> Vec<Replacement> {
        let mut found = Vec::new();
        let mut add = |kind: Redacted, places: Vec<Range<usize>>| {
            for place in places {
                let with = MASK.to_owned();
                found.push(Replacement { place, with, kind });
            }
        };
        add(Redacted::PrivateKeys, self.private_keys.secrets_in(line));
        add(Redacted::Tokens, shapes::tokens_in(line));
        add(Redacted::UrlCredentials, shapes::url_credentials_in(line));
        add(Redacted::SecretSettings, shapes::unnamed_secrets_in(line));
        add(
            Redacted::SecretSettings,
            self.settings.secrets_in(line, below),
        );
        found
    }
}

/// What must go from a ticket, gathered before any of it is written.
#[derive(Default)]
pub struct Survey {
    pub people: People,
    /// Kernels' names, which stay whole even if a person's name is a part of them.
    pub kernels: Vec<String>,
    /// The user's own words to take out, from `cutriage.toml`.
    pub words: Vec<String>,
    secrets: BTreeSet<String>,
    /// Names and addresses stay.
    only_secrets: bool,
}

impl Survey {
    /// For what stays among colleagues, such as a CI job's summary.
    pub fn of_only_secrets() -> Survey {
        Survey {
            only_secrets: true,
            ..Survey::default()
        }
    }

    pub fn read(&mut self, text: &str) {
        let plain = self.read_secrets(text);
        if !self.only_secrets {
            self.people.learn(&plain);
        }
    }

    /// Returns the text's printable lines.
    fn read_secrets(&mut self, text: &str) -> String {
        let mut scanner = SecretScanner::default();
        let mut plain = String::with_capacity(text.len());
        for TextLine { line, below, .. } in lines_of(text) {
            let line = printable(line);
            for secret in scanner.secrets_in(&line, below) {
                let value = &line[secret.place];
                if Threshold::Unusual.is_met_by(value) {
                    self.secrets.insert(value.to_owned());
                }
            }
            plain += &line;
            plain.push('\n');
        }
        plain
    }

    /// A report, or one of our own JSON files. It is not changed.
    pub fn read_tree(&mut self, tree: &mut StringTree) {
        self.read(&text_of(tree));
    }

    /// Learns the secrets of `shown` that `logs` name, however far in.
    pub fn search_logs(
        &mut self,
        shown: &impl Serialize,
        logs: impl Iterator<Item = impl Read>,
    ) -> Result<()> {
        let words = OddWords::of(&text_of(&mut StringTree::of(shown)?))?;
        for log in logs {
            words.search(log, |lines| drop(self.read_secrets(lines)));
        }
        Ok(())
    }

    /// `secrets` are those that no text needs to give away, such as our own environment's.
    pub fn into_redactor(self, secrets: Secrets) -> Result<Redactor> {
        Ok(Redactor {
            given_secrets: secrets,
            learned_secrets: self.learned_secrets(),
            own_words: pattern_for(&self.words)?,
            names: NameFinder::new(&self.people, &self.kernels)?,
            mail_numbers: IndexSet::new(),
            ip_numbers: IndexSet::new(),
            taken: BTreeSet::new(),
            survey: self,
        })
    }

    /// Both passes over one value, such as a report.
    pub fn redact<T: Serialize + DeserializeOwned>(
        mut self,
        value: &T,
        secrets: Secrets,
    ) -> Result<T> {
        let mut tree = StringTree::of(value)?;
        self.read_tree(&mut tree);
        self.into_redactor(secrets)?.tree(&mut tree);
        tree.to_value()
    }

    fn learned_secrets(&self) -> Secrets {
        Secrets::with_values(&Vec::from_iter(self.secrets.iter().cloned()))
    }
}

fn text_of(tree: &mut StringTree) -> String {
    let mut all = String::new();
    tree.change(|role, texts| {
        for text in texts {
            all += text;
            // An option and its value are two strings.
            all.push(if role == StringRole::Command {
                ' '
            } else {
                '\n'
            });
        }
    });
    all
}

/// Matches each word in any case, also inside a longer name, and however its parts are joined.
fn pattern_for(words: &[String]) -> Result<Option<Regex>> {
    let mut longest_first = words.to_vec();
    longest_first.sort_by_key(|word| std::cmp::Reverse(word.len()));
    let mut patterns = Vec::new();
    for word in longest_first {
        let parts: Vec<String> = word.split_whitespace().map(regex::escape).collect();
        patterns.push(parts.join("[ _.-]?"));
    }
    if patterns.is_empty() {
        return Ok(None);
    }
    let mut builder = RegexBuilder::new(&patterns.join("|"));
    Ok(Some(builder.case_insensitive(true).build()?))
}

pub struct Redactor {
    survey: Survey,
    given_secrets: Secrets,
    learned_secrets: Secrets,
    own_words: Option<Regex>,
    names: NameFinder,
    mail_numbers: IndexSet<String>,
    ip_numbers: IndexSet<String>,
    taken: BTreeSet<Redacted>,
}

impl Redactor {
    /// Takes in a text that the survey did not read. Earlier names keep their placeholders.
    pub fn learn(&mut self, text: &str) -> Result<()> {
        self.survey.read(text);
        self.learned_secrets = self.survey.learned_secrets();
        self.names = NameFinder::new(&self.survey.people, &self.survey.kernels)?;
        Ok(())
    }

    /// A log or a file, with its line ends as they were.
    pub fn text(&mut self, text: &str) -> String {
        let mut scanner = SecretScanner::default();
        let mut redacted = String::with_capacity(text.len());
        for TextLine { line, end, below } in lines_of(text) {
            // Colour codes in the middle of a secret would hide it.
            let without_secrets = self.without_secrets(&printable(line), below, &mut scanner);
            redacted += &self.without_people("", &without_secrets);
            redacted += end;
        }
        redacted
    }

    /// A report, or one of our own JSON files.
    pub fn tree(&mut self, tree: &mut StringTree) {
        tree.change(|role, texts| {
            let mut plain: Vec<String> = texts.iter().map(|text| text.to_string()).collect();
            // An earlier version, which knew fewer forms, may have saved the command.
            if role == StringRole::Command {
                plain = without_secret_arguments(plain);
            }
            // The strings of one list, such as a snippet's lines, are read as one text.
            let mut scanner = SecretScanner::default();
            let mut lead = String::new();
            for (text, plain) in texts.iter_mut().zip(plain) {
                **text = self.string(role, &lead, &plain, &mut scanner);
                if role == StringRole::Command {
                    lead = format!("{text} ");
                }
            }
        });
    }

    /// `lead` is the word before a command's word. It says whether that is a name, as in `--master-addr trainer`.
    fn string(
        &mut self,
        role: StringRole,
        lead: &str,
        text: &str,
        scanner: &mut SecretScanner,
    ) -> String {
        let mut lines = Vec::new();
        let mut unread = text.split('\n').peekable();
        while let Some(line) = unread.next() {
            let below = unread.peek().copied().unwrap_or_default();
            let line = self.without_secrets(line, below, scanner);
            if role == StringRole::Identifier || self.survey.only_secrets {
                lines.push(line);
            } else {
                lines.push(self.without_people(lead, &line));
            }
        }
        lines.join("\n")
    }

    fn without_secrets(&mut self, line: &str, below: &str, scanner: &mut SecretScanner) -> String {
        let masked = self.given_secrets.mask_text(line);
        // The run masked these as it saved its output.
        if masked.contains(MASK) {
            self.taken.insert(Redacted::SecretVariables);
        }
        let found = scanner.secrets_in(&masked, below);
        let masked = self.replace(&masked, found);
        let masked = self.learned_secrets.mask_text(&masked);
        let found = self.own_words_in(&masked);
        self.replace(&masked, found)
    }

    fn own_words_in(&self, line: &str) -> Vec<Replacement> {
        let mut found = Vec::new();
        let Some(pattern) = &self.own_words else {
            return found;
        };
        for word in pattern.find_iter(line) {
            // A short word, such as "ada", is inside too many others.
            let is_inside_a_word = line[..word.start()].ends_with(char::is_lowercase)
                || line[word.end()..].starts_with(char::is_lowercase);
            if word.len() >= 6 || !is_inside_a_word {
                found.push(Replacement {
                    place: word.range(),
                    with: MASK.to_owned(),
                    kind: Redacted::OwnWords,
                });
            }
        }
        found
    }

    fn without_people(&mut self, lead: &str, line: &str) -> String {
        let mut found = Vec::new();
        for place in mail_addresses_in(line) {
            let with = numbered("EMAIL", &line[place.clone()], &mut self.mail_numbers);
            let kind = Redacted::MailAddresses;
            found.push(Replacement { place, with, kind });
        }
        for place in ip_addresses_in(line) {
            let with = numbered("IP", &line[place.clone()], &mut self.ip_numbers);
            let kind = Redacted::IpAddresses;
            found.push(Replacement { place, with, kind });
        }
        for name in self.names.names_in(&format!("{lead}{line}")) {
            let Some(start) = name.place.start.checked_sub(lead.len()) else {
                continue;
            };
            found.push(Replacement {
                place: start..start + name.place.len(),
                with: name.placeholder.text.clone(),
                kind: match name.placeholder.kind {
                    NameKind::Home => Redacted::HomeFolders,
                    NameKind::User | NameKind::LikelyUser => Redacted::UserNames,
                    NameKind::Host => Redacted::HostNames,
                },
            });
        }
        self.replace(line, found)
    }

    /// Of replacements that overlap, the first and longest is made, and it covers the others.
    fn replace(&mut self, line: &str, mut replacements: Vec<Replacement>) -> String {
        replacements.sort_by_key(|one| (one.place.start, std::cmp::Reverse(one.place.end)));
        let mut replaced = String::with_capacity(line.len());
        let mut copied = 0;
        for Replacement { place, with, kind } in replacements {
            if place.start >= copied {
                replaced += &line[copied..place.start];
                replaced += &with;
                self.taken.insert(kind);
            }
            copied = copied.max(place.end);
        }
        replaced + &line[copied..]
    }

    /// The kinds of things that were taken out.
    pub fn summary(&self) -> Vec<String> {
        self.taken
            .iter()
            .map(|kind| kind.phrase().to_owned())
            .collect()
    }
}

/// One address has one placeholder, so that a reader can still tell two machines apart.
fn numbered(label: &str, address: &str, numbers: &mut IndexSet<String>) -> String {
    let (index, _) = numbers.insert_full(address.to_owned());
    format!("{label}{}", index + 1)
}
