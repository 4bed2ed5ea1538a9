//! The secrets that a job was given, and masking them without changing what the evidence means.
//!
//! A secret such as `backward` or `200000` can also be a part of a kernel's name or of an address.
//! Such a value is masked where it stands as a secret would, and stays where it is evidence.
//! Any other value is masked wherever it appears.

use super::names::{Secrecy, is_name_character};
use super::rules::{MASK, PRIVACY, any_of};
use super::values::{Threshold, could_be_evidence, looks_generated};
use crate::base::text::{base_name, lossy_words, regex, url_encoded};
use crate::ingest;
use aho_corasick::{AhoCorasick, MatchKind};
use regex::Regex;
use std::borrow::Cow;
use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::io::Read;
use std::ops::Range;
use std::sync::LazyLock;

/// How much of a line, on each side of a value, is searched for what the value is there.
const CONTEXT: usize = 4096;

#[derive(Clone, Default)]
pub struct Secrets {
    finder: Option<AhoCorasick>,
    /// For each of the finder's patterns, whether evidence could hold it by chance.
    could_be_evidence: Vec<bool>,
    values: BTreeSet<String>,
}

impl Secrets {
    /// The secrets in our own environment, in `command` and in `more` variables.
    pub fn of_this_process<S: AsRef<OsStr>>(command: &[S], more: &[(String, String)]) -> Self {
        let mut variables = more.to_vec();
        for (name, value) in std::env::vars_os() {
            variables.push((lossy(&name), lossy(&value)));
        }
        Self::find(variables, &lossy_words(command))
    }

    pub fn find(variables: impl IntoIterator<Item = (String, String)>, command: &[String]) -> Self {
        let mut values = Vec::new();
        for argument in secret_arguments(command) {
            values.push(argument.value);
        }
        for (name, value) in variables {
            values.extend(secrets_in_variable(&name, &value));
        }
        Self::with_values(&values)
    }

    pub(super) fn with_values(values: &[String]) -> Self {
        let mut lines = BTreeSet::new();
        // Output is masked line by line.
        for line in values.iter().flat_map(|value| value.lines()) {
            let line = line.trim();
            if line.len() >= PRIVACY.values.shortest && Threshold::AnyValue.is_met_by(line) {
                lines.insert(line.to_owned());
            }
        }
        let patterns: BTreeSet<String> = lines.iter().flat_map(|line| spellings(line)).collect();
        if patterns.is_empty() {
            return Secrets::default();
        }
        let mut builder = AhoCorasick::builder();
        builder.match_kind(MatchKind::LeftmostLongest);
        Secrets {
            finder: builder.build(&patterns).ok(),
            could_be_evidence: patterns
                .iter()
                .map(|text| could_be_evidence(text))
                .collect(),
            values: lines,
        }
    }

    /// Each on a line, for the probe, which must mask what it writes by itself.
    pub fn as_lines(&self) -> String {
        Vec::from_iter(self.values.iter().map(String::as_str)).join("\n")
    }

    pub fn is_empty(&self) -> bool {
        self.finder.is_none()
    }

    /// The length of the longest secret, in bytes.
    pub fn longest(&self) -> usize {
        self.finder.as_ref().map_or(0, AhoCorasick::max_pattern_len)
    }

    /// Whether masking could change anything in `input`.
    pub fn occur_in(&self, mut input: impl Read) -> bool {
        let Some(finder) = &self.finder else {
            return false;
        };
        let mut window = Vec::new();
        while let Ok(1..) = input.by_ref().take(1 << 20).read_to_end(&mut window) {
            if finder.is_match(&window) {
                return true;
            }
            window.drain(..window.len().saturating_sub(self.longest()));
        }
        false
    }

    /// Masks whole lines, since the rest of its line says what a value is.
    pub fn mask<'a>(&self, bytes: &'a [u8]) -> Cow<'a, [u8]> {
        let Some(finder) = &self.finder else {
            return Cow::Borrowed(bytes);
        };
        let mut masked = Vec::new();
        let mut copied = 0;
        for found in finder.find_iter(bytes) {
            if self.could_be_evidence[found.pattern()] && is_evidence(bytes, found.range()) {
                continue;
            }
            masked.extend_from_slice(&bytes[copied..found.start()]);
            masked.extend_from_slice(MASK.as_bytes());
            copied = found.end();
        }
        if copied == 0 {
            return Cow::Borrowed(bytes);
        }
        masked.extend_from_slice(&bytes[copied..]);
        Cow::Owned(masked)
    }

    pub fn mask_text(&self, text: &str) -> String {
        String::from_utf8_lossy(&self.mask(text.as_bytes())).into_owned()
    }

    /// A command that is safe to save. A secret argument goes however short it is.
    pub fn mask_command<S: AsRef<OsStr>>(&self, command: &[S]) -> Vec<String> {
        let words = without_secret_arguments(lossy_words(command));
        words.iter().map(|word| self.mask_text(word)).collect()
    }

    /// The same for one option or value.
    pub fn mask_word(&self, word: &str) -> String {
        self.mask_command(&[word]).concat()
    }
}

fn lossy(text: &OsStr) -> String {
    text.to_string_lossy().into_owned()
}

fn secrets_in_variable(name: &str, value: &str) -> Vec<String> {
    let mut secrets = Vec::new();
    // An exported shell function is code, in which `key=...` is no secret.
    if !name.starts_with("BASH_FUNC_") {
        secrets.extend(secrets_in_word(&[value.to_owned()], 0));
    }
    let threshold = Threshold::for_argument(PRIVACY.names.secrecy(name));
    if threshold.is_some_and(|threshold| threshold.is_met_by(value)) {
        secrets.push(value.to_owned());
        // A program prints the one key of a list that it picked.
        if name.ends_with('S') {
            secrets.extend(value.split(',').map(String::from));
        }
    }
    secrets
}

/// The value as it is, and as JSON, Python, a shell, XML and a URL escape it.
fn spellings(value: &str) -> [String; 7] {
    let doubled = value.replace('\\', r"\\");
    [
        value.to_owned(),
        doubled.replace('"', "\\\""),
        doubled.replace('\'', r"\'"),
        value.replace('\'', r"'\''"),
        quick_xml::escape::escape(value).into_owned(),
        quick_xml::escape::partial_escape(value).into_owned(),
        url_encoded(value.as_bytes(), b""),
    ]
}

/// Whether the ordinary word or number at `place` is there in its own right, and not as the secret.
fn is_evidence(bytes: &[u8], place: Range<usize>) -> bool {
    let earliest = place.start.saturating_sub(CONTEXT);
    let latest = bytes.len().min(place.end + CONTEXT);
    let start = match memchr::memrchr2(b'\n', b'\r', &bytes[earliest..place.start]) {
        Some(at) => earliest + at + 1,
        None => earliest,
    };
    let end = match memchr::memchr2(b'\n', b'\r', &bytes[place.end..latest]) {
        Some(at) => place.end + at,
        None => latest,
    };
    let before = String::from_utf8_lossy(&bytes[start..place.start]);
    let before = without_colour_at_end(&before);
    let after = String::from_utf8_lossy(&bytes[place.end..end]);
    if is_inside_a_word(before, &after) {
        return true;
    }
    if is_labelled_as_secret(before, &after) {
        return false;
    }
    is_part_of_code_or_path(before, &after)
        || is_evidence_line(&String::from_utf8_lossy(&bytes[start..end]))
}

/// A colour code or a written `\n` ends in a letter that belongs to no word.
fn without_colour_at_end(before: &str) -> &str {
    if let Some(start) = before.rfind("\x1b[")
        && let Some(numbers) = before[start + 2..].strip_suffix('m')
        && numbers.chars().all(|c| c.is_ascii_digit() || c == ';')
    {
        return &before[..start + 1];
    }
    if before.ends_with("\\n") || before.ends_with("\\t") {
        return &before[..before.len() - 1];
    }
    before
}

fn is_word_character(c: char) -> bool {
    c.is_ascii_alphanumeric() || c == '_'
}

fn is_inside_a_word(before: &str, after: &str) -> bool {
    // mysql and sshpass take their password joined to its option.
    let continues_a_word = before.ends_with(is_word_character) && !before.ends_with(" -p");
    continues_a_word || after.starts_with(is_word_character)
}

/// `--password X`, `"password": "X"`, `<password>X` or `://me:X@`.
fn is_labelled_as_secret(before: &str, after: &str) -> bool {
    if before.ends_with(':') && after.starts_with('@') {
        return true;
    }
    let label = before.trim_end_matches([' ', '=', ':', ',', '>', '"', '\'', '\\']);
    let link = &before[label.len()..];
    let name = label.rsplit(|c| !is_name_character(c)).next().unwrap_or("");
    match PRIVACY.names.secrecy(name) {
        Secrecy::Certain => !link.contains("::"),
        Secrecy::Probable => name.starts_with('-') || link == "=",
        Secrecy::Possible | Secrecy::Ordinary => false,
    }
}

/// `loss.backward()`, `attn::backward`, `backward<float>`, `src/backward.cu` or `0.200000`.
fn is_part_of_code_or_path(before: &str, after: &str) -> bool {
    let follows_a_dot = before
        .strip_suffix('.')
        .is_some_and(|front| front.ends_with(is_word_character));
    let has_an_ending = after
        .strip_prefix('.')
        .is_some_and(|rest| rest.starts_with(is_word_character));
    let opens_a_template = after.starts_with('<') && !after.starts_with("</");
    follows_a_dot
        || has_an_ending
        || opens_a_template
        || before.ends_with('/')
        || before.ends_with("::")
        || after.starts_with("::")
        || after.starts_with(['(', '/'])
}

/// Whether a line is part of a tool's account of a fault.
pub(super) fn is_evidence_line(line: &str) -> bool {
    static LISTED: LazyLock<Regex> = LazyLock::new(|| any_of(&PRIVACY.values.evidence_lines));
    ingest::is_error_line(line.as_bytes()) || LISTED.is_match(line)
}

struct SecretArgument {
    /// The index of the word that holds it.
    word: usize,
    value: String,
}

fn secret_arguments(words: &[String]) -> Vec<SecretArgument> {
    let mut found = Vec::new();
    for at in 0..words.len() {
        let of_a_request = http_credential(words, at).map(String::from);
        for value in secrets_in_word(words, at).into_iter().chain(of_a_request) {
            found.push(SecretArgument { word: at, value });
        }
    }
    found
}

/// The command with each secret argument masked, however short it is.
pub(super) fn without_secret_arguments(mut words: Vec<String>) -> Vec<String> {
    for secret in secret_arguments(&words) {
        words[secret.word] = without_value(&words[secret.word], &secret.value);
    }
    words
}

/// Masks it wherever it stands by itself, since in `pg://app:app@db/app` nothing else tells which is the password.
fn without_value(word: &str, value: &str) -> String {
    let mut masked = String::new();
    let mut copied = 0;
    for (start, _) in word.match_indices(value) {
        let (before, after) = (&word[..start], &word[start + value.len()..]);
        let is_a_name = after.starts_with('=');
        if !before.ends_with(char::is_alphanumeric)
            && !after.starts_with(char::is_alphanumeric)
            && !is_a_name
        {
            masked += &word[copied..start];
            masked += MASK;
            copied = start + value.len();
        }
    }
    masked + &word[copied..]
}

fn secrets_in_word(words: &[String], at: usize) -> Vec<String> {
    let word = &words[at];
    if is_value_of_secret_option(words, at) {
        return vec![word.clone()];
    }
    if let Some(value) = assigned_secret(word) {
        return vec![value.to_owned()];
    }
    // The script of `sh -c`.
    if word.contains(' ')
        && let Some(script) = shlex::split(word)
        && script.len() > 1
    {
        let secrets = secret_arguments(&script).into_iter();
        let values = secrets.map(|secret| secret.value);
        return values.filter(|value| !is_a_variable(value)).collect();
    }
    let mut secrets = url_credentials(word);
    // A list of settings, a URL's query or a connection string.
    for setting in word.split([',', ';', '&', '?']).skip(1) {
        secrets.extend(assigned_secret(setting).map(String::from));
    }
    secrets
}

/// A script that takes its secret from a variable can be saved, and run again, as it is.
fn is_a_variable(value: &str) -> bool {
    regex!(r"^\$(?:[A-Z_][A-Z0-9_]*|\{[A-Z_][A-Z0-9_]*\})$").is_match(value)
}

/// What an HTTP client is given to sign in with: `-H 'X-API-Key: X'`, `curl -u me:X`, or a bearer token in its code.
fn http_credential(words: &[String], at: usize) -> Option<&str> {
    let word = &words[at];
    let option = words[..at].last().map_or("", String::as_str);
    let header = regex!(r"^(-H|--header=)?([A-Za-z-]+): *(?:(?:Basic|Bearer|Token) +)?(.+)$");
    let is_curl = || words[..at].iter().any(|word| base_name(word) == "curl");
    let value = if let Some(parts) = header.captures(word)
        && (parts.get(1).is_some() || matches!(option, "-H" | "--header"))
    {
        parts
            .get(3)
            .filter(|value| is_secret(&parts[2], value.as_str()))?
            .as_str()
    } else if matches!(option, "-u" | "--user") && is_curl() {
        word.split_once(':')?.1
    } else {
        let bearer = regex!(r"(?i-u)authorization[ :=\x22\x27]+bearer +([a-z0-9._~+/=-]+)");
        bearer.captures(word)?.get(1)?.as_str()
    };
    (Threshold::AnyValue.is_met_by(value) && !is_a_variable(value)).then_some(value)
}

fn is_secret(name: &str, value: &str) -> bool {
    let is_name = name.chars().all(|c| is_name_character(c) || c == '+');
    let threshold = Threshold::for_argument(PRIVACY.names.secrecy(name));
    is_name && threshold.is_some_and(|threshold| threshold.is_met_by(value))
}

/// `--token X`, and both values of `--api-key X Y`.
fn is_value_of_secret_option(words: &[String], at: usize) -> bool {
    let Some(option_at) = words[..at].iter().rposition(|word| word.starts_with('-')) else {
        return false;
    };
    let option = &words[option_at];
    if words[at].starts_with("--") || !is_secret(option, &words[at]) {
        return false;
    }
    let further = &words[option_at + 2..at + 1];
    further.iter().all(|word| is_further_value(option, word))
}

/// Whether a word after an option's first value is one more secret, and not the script or a subcommand.
pub(super) fn is_further_value(option: &str, word: &str) -> bool {
    let is_file_or_setting = word.trim_end_matches('=').contains(['/', '.', '=']);
    if is_file_or_setting || word.starts_with('-') {
        false
    } else if PRIVACY.names.takes_many_values(option) {
        word.len() >= PRIVACY.values.shortest && Threshold::AnyValue.is_met_by(word)
    } else {
        Threshold::Generated.is_met_by(word)
    }
}

/// The value in `--token=X`, `TOKEN=X` and `--env=TOKEN=X`.
fn assigned_secret(word: &str) -> Option<&str> {
    let mut rest = word;
    while let Some((name, value)) = rest.split_once('=') {
        if is_secret(name, value) {
            return Some(value);
        }
        rest = value;
    }
    None
}

/// The password of each URL in `text`, and a token that stands in the user's place.
fn url_credentials(text: &str) -> Vec<String> {
    let mut found = Vec::new();
    for address in text.split("://").skip(1) {
        let Some(credentials) = credentials_of(address) else {
            continue;
        };
        let (user, password) = credentials.split_once(':').unwrap_or((credentials, ""));
        if looks_generated(user) {
            found.push(user.to_owned());
        }
        if !password.is_empty() {
            found.push(password.to_owned());
        }
    }
    found
}

/// What stands before the `@`, in a URL without its scheme.
fn credentials_of(address: &str) -> Option<&str> {
    // `docker://image:tag@sha256:...` has none.
    let address = address.split(' ').next()?.split("@sha256:").next()?;
    let authority = address.split('/').next()?;
    if let Some((credentials, _)) = authority.rsplit_once('@') {
        return Some(credentials);
    }
    // What follows a colon and is no port is a password with a slash in it.
    let (_, after_colon) = authority.rsplit_once(':')?;
    let is_port = after_colon.bytes().all(|byte| byte.is_ascii_digit());
    let (credentials, _) = address.split_once('@').filter(|_| !is_port)?;
    Some(credentials)
}
