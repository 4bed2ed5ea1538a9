//! Finding the secrets among a command's words.

use super::names::is_name_character;
use super::rules::{MASK, PRIVACY};
use super::values::Threshold;

pub(super) struct SecretArgument {
    /// The index of the word that holds it.
    pub word: usize,
    pub value: String,
}

pub(super) fn secret_arguments(words: &[String]) -> Vec<SecretArgument> {
    let mut found = Vec::new();
    for at in 0..words.len() {
        for value in secrets_in_word(words, at) {
            found.push(SecretArgument { word: at, value });
        }
    }
    found
}

/// The command with each secret argument masked, however short it is.
pub(super) fn without_secret_arguments(mut words: Vec<String>) -> Vec<String> {
    // From the end, so that a script that gives one value twice loses both.
    for secret in secret_arguments(&words).iter().rev() {
        let word = &mut words[secret.word];
        if let Some(start) = word.rfind(&secret.value) {
            word.replace_range(start..start + secret.value.len(), MASK);
        }
    }
    words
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
        return secrets.map(|secret| secret.value).collect();
    }
    url_password(word).map(String::from).into_iter().collect()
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

pub(super) fn url_password(text: &str) -> Option<&str> {
    let (_, address) = text.split_once("://")?;
    let authority = address.split(['/', ' ']).next()?;
    let (credentials, _) = authority.rsplit_once('@')?;
    let (_, password) = credentials.split_once(':')?;
    if password.is_empty() {
        None
    } else {
        Some(password)
    }
}
