//! What a value looks like: a word or number that evidence could hold too, or something generated.

use super::names::{Secrecy, segments};
use super::rules::{MASK, PRIVACY};

/// The digits of a 64-bit number, in hex and in decimal.
const LONGEST_HEX: usize = 16;
const LONGEST_DECIMAL: usize = 20;

/// How odd a value must be to be taken for a secret. The less its name says, the odder.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Threshold {
    AnyValue,
    /// It is no word, number or identifier.
    Unusual,
    Generated,
}

impl Threshold {
    /// For the value of a variable or an option, which cannot be code or prose.
    pub fn for_argument(secrecy: Secrecy) -> Option<Threshold> {
        match secrecy {
            Secrecy::Certain | Secrecy::Probable => Some(Threshold::AnyValue),
            Secrecy::Possible => Some(Threshold::Generated),
            Secrecy::Ordinary => None,
        }
    }

    pub fn is_met_by(self, value: &str) -> bool {
        if is_harmless(value) {
            return false;
        }
        match self {
            Threshold::AnyValue => true,
            Threshold::Unusual => is_unusual(value),
            Threshold::Generated => looks_generated(value),
        }
    }
}

fn is_harmless(value: &str) -> bool {
    let value = value.trim();
    let is_listed = |harmless: &String| harmless.eq_ignore_ascii_case(value);
    value.is_empty() || value == MASK || PRIVACY.values.harmless.iter().any(is_listed)
}

/// The runs of letters and digits.
fn pieces(value: &str) -> impl Iterator<Item = &str> {
    value.split(|c: char| !c.is_ascii_alphanumeric())
}

pub(super) fn mixes_letters_and_digits(text: &str) -> bool {
    text.contains(|c: char| c.is_ascii_digit()) && text.contains(|c: char| c.is_ascii_alphabetic())
}

fn is_hex(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_hexdigit())
}

/// A count, an address, a part of one, or a finding's id.
fn is_number(value: &str) -> bool {
    // C writes a type after the digits, as in 0x9E37ULL.
    let digits = match value.strip_prefix("0x") {
        Some(digits) => digits.trim_end_matches(['u', 'U', 'l', 'L']),
        None => value,
    };
    let is_decimal = digits.bytes().all(|byte| byte.is_ascii_digit());
    (is_hex(digits) && digits.len() <= LONGEST_HEX)
        || (is_decimal && digits.len() <= LONGEST_DECIMAL)
}

/// Random text changes between digits, capitals and small letters far more often than names do.
fn is_random(piece: &str) -> bool {
    let segments = segments(piece);
    let is_choppy = segments.len() >= 4 && piece.len() < 3 * segments.len();
    let is_long_mix = piece.len() >= 16 && segments.len() >= 3 && has_inner_digit(piece);
    let has_endless_word = segments
        .iter()
        .any(|segment| segment.len() > LONGEST_DECIMAL);
    ((piece.len() >= 10 && is_choppy) || is_long_mix || has_endless_word) && !is_class_name(piece)
}

/// Mostly capitalised words, as in `Qwen2OmniToken2WavConfig`.
fn is_class_name(piece: &str) -> bool {
    let mut in_words = 0;
    for segment in segments(piece) {
        let is_capitalised = segment.starts_with(|c: char| c.is_ascii_uppercase());
        let has_vowel = segment
            .to_ascii_lowercase()
            .contains(['a', 'e', 'i', 'o', 'u']);
        if is_capitalised && has_vowel && (3..=12).contains(&segment.len()) {
            in_words += segment.len();
        }
    }
    4 * in_words >= 3 * piece.len()
}

fn has_inner_digit(piece: &str) -> bool {
    let is_digit = |c: char| c.is_ascii_digit();
    piece.trim_end_matches(is_digit).contains(is_digit)
}

pub(super) fn looks_generated(value: &str) -> bool {
    let is_mangled_symbol = value.starts_with("_Z");
    if value.len() < 12 || is_number(value) || is_mangled_symbol {
        return false;
    }
    let is_uuid = value.len() >= 32 && value.split('-').all(is_hex);
    is_uuid || pieces(value).any(is_random)
}

/// `layer`, `Conv2d`, `fc1`, `QKV` or `12`.
fn is_word(piece: &str) -> bool {
    let mut numbers = 0;
    let mut after_number = 0;
    for segment in segments(piece) {
        if segment.starts_with(|c: char| c.is_ascii_digit()) {
            numbers += 1;
            if segment.len() > 2 && segment != piece {
                return false;
            }
        } else if numbers > 0 {
            after_number += segment.len();
        }
    }
    piece.len() < 6 || (numbers <= 1 && after_number <= 1)
}

/// Whether code or a model's settings could hold this, as they do `layer1.weight`.
pub(super) fn is_made_of_words(value: &str) -> bool {
    !looks_generated(value) && pieces(value).all(is_word)
}

fn is_unusual(value: &str) -> bool {
    if looks_generated(value) {
        return true;
    }
    // Special tokens, patterns, templates and sentences.
    let has_markup = value.contains(['<', '[', '{', '(', '\\', ' ']);
    if value.len() < PRIVACY.values.shortest || has_markup || value.starts_with("0x") {
        return false;
    }
    let is_shouted = mixes_letters_and_digits(value)
        && value
            .bytes()
            .all(|byte| byte.is_ascii_uppercase() || byte.is_ascii_digit());
    is_shouted || !is_made_of_words(value) || PRIVACY.names.has_certain_part(value)
}

/// The runs of letters and digits that could make a value unusual.
pub(super) fn odd_pieces(text: &str) -> impl Iterator<Item = &str> {
    pieces(text).filter(|piece| !piece.starts_with("0x") && (is_unusual(piece) || is_random(piece)))
}

/// Whether a kernel's name, a file's name, an address or a tool's own words could hold `value` by chance.
pub(super) fn could_be_evidence(value: &str) -> bool {
    if is_number(value) {
        return true;
    }
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "_-./:, <>".contains(c);
    let is_long_mix = |piece: &str| piece.len() > 8 && !is_word(piece);
    value.chars().all(is_plain) && !looks_generated(value) && !pieces(value).any(is_long_mix)
}
