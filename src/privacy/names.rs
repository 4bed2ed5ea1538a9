//! What the name of a variable, option or setting says about its value.

use crate::knowledge::table::mentions;
use serde::Deserialize;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Secrecy {
    /// `tokenizer`, `max_tokens`.
    Ordinary,
    /// `token_budget`, `pad_token`, and also `TOKEN_FOR_CI`.
    Possible,
    /// `token`, `MY_KEY`.
    Probable,
    /// `password`, `api_key`.
    Certain,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct NameRules {
    certain: Vec<String>,
    ambiguous: Vec<String>,
    abbreviations: Vec<String>,
    owners: Vec<String>,
    everyday: Vec<String>,
    harmless_endings: Vec<String>,
    harmless: Vec<String>,
    many_valued: Vec<String>,
    lookups: Vec<String>,
    setters: Vec<String>,
}

fn has(list: &[String], word: &str) -> bool {
    list.iter().any(|listed| listed == word)
}

fn has_last_word_of(list: &[String], name: &str) -> bool {
    words_of(name).last().is_some_and(|last| has(list, last))
}

impl NameRules {
    pub fn secrecy(&self, name: &str) -> Secrecy {
        let words = words_of(name);
        let Some(last) = words.last() else {
            return Secrecy::Ordinary;
        };
        if has(&self.harmless, name) || has(&self.harmless_endings, last) {
            return Secrecy::Ordinary;
        }
        if self.has_certain_part(&words.join("_")) {
            return Secrecy::Certain;
        }
        let mut secrecy = Secrecy::Ordinary;
        for at in 0..words.len() {
            secrecy = secrecy.max(self.secrecy_of_word(&words, at));
        }
        secrecy
    }

    fn secrecy_of_word(&self, words: &[String], at: usize) -> Secrecy {
        let word = words[at].as_str();
        let singular = word.strip_suffix('S').unwrap_or(word);
        let previous = if at == 0 { "" } else { words[at - 1].as_str() };
        if at + 1 == words.len() && has(&self.abbreviations, word) {
            return Secrecy::Possible;
        }
        for ambiguous in &self.ambiguous {
            // The word in front may be joined to it, as in APIKEY.
            let joined = word.strip_suffix(ambiguous);
            let Some(front) = joined.or(singular.strip_suffix(ambiguous)) else {
                continue;
            };
            let qualifier = if front.is_empty() { previous } else { front };
            if self.ends_with_owner(qualifier) {
                return Secrecy::Certain;
            }
            // MONKEY and BYPASS are words of their own, but nothing else ends in a long word like TOKEN.
            let is_another_word = !front.is_empty() && ambiguous.len() < 5;
            if is_another_word || joined.is_none() {
                continue;
            }
            if at + 1 == words.len() && !has(&self.everyday, qualifier) {
                return Secrecy::Probable;
            }
            return Secrecy::Possible;
        }
        Secrecy::Ordinary
    }

    /// OPENAIAPI ends with an owner. HIGH does not, although GH is one.
    fn ends_with_owner(&self, word: &str) -> bool {
        self.owners
            .iter()
            .any(|owner| match word.strip_suffix(owner) {
                Some(front) => front.is_empty() || has(&self.owners, front),
                None => false,
            })
    }

    /// Whether `text`, in any case, holds a word such as "password".
    pub fn has_certain_part(&self, text: &str) -> bool {
        mentions(&text.to_ascii_uppercase(), &self.certain)
    }

    pub fn takes_many_values(&self, option: &str) -> bool {
        self.secrecy(option) == Secrecy::Certain && has_last_word_of(&self.many_valued, option)
    }

    pub fn is_lookup(&self, name: &str) -> bool {
        has_last_word_of(&self.lookups, name)
    }

    /// Whether it ends in a word such as FILE, and so only says where a secret is.
    pub fn points_elsewhere(&self, name: &str) -> bool {
        has_last_word_of(&self.harmless_endings, name)
    }

    pub fn is_setter(&self, word: &str) -> bool {
        has(&self.setters, word)
    }

    /// Every name that is not ordinary holds one of these, in some case.
    pub fn stems(&self) -> Vec<&str> {
        let mut stems = Vec::new();
        for part in &self.certain {
            stems.extend(part.split('_').next());
        }
        for word in self.ambiguous.iter().chain(&self.abbreviations) {
            stems.push(word.as_str());
        }
        stems
    }
}

pub(super) fn is_name_character(c: char) -> bool {
    c.is_ascii_alphanumeric() || matches!(c, '_' | '-' | '.')
}

/// The words of a name, in capitals and without digits: `wandbAPIKey2` has WANDB, API and KEY.
pub(super) fn words_of(name: &str) -> Vec<String> {
    let mut words = Vec::new();
    for segment in segments(name) {
        if !segment.starts_with(|c: char| c.is_ascii_digit()) {
            words.push(segment.to_ascii_uppercase());
        }
    }
    words
}

/// The runs of digits and the words of `text`, where a capital starts a new word.
pub(super) fn segments(text: &str) -> Vec<&str> {
    let mut segments = Vec::new();
    for piece in text.split(|c: char| !c.is_ascii_alphanumeric()) {
        let bytes = piece.as_bytes();
        let mut start = 0;
        for at in 1..bytes.len() {
            if starts_segment(bytes, at) {
                segments.push(&piece[start..at]);
                start = at;
            }
        }
        if !piece.is_empty() {
            segments.push(&piece[start..]);
        }
    }
    segments
}

fn starts_segment(bytes: &[u8], at: usize) -> bool {
    let previous = bytes[at - 1];
    if previous.is_ascii_digit() != bytes[at].is_ascii_digit() {
        return true;
    }
    // In APIKey, the K belongs to the next word.
    let opens_a_word = bytes.get(at + 1).is_some_and(u8::is_ascii_lowercase);
    bytes[at].is_ascii_uppercase() && (previous.is_ascii_lowercase() || opens_a_word)
}
