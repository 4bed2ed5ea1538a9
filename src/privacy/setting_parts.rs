//! The parts of a setting in a text: its name, what joins that to its value, and the value however it is quoted.

use super::names::{Secrecy, is_name_character};
use super::rules::PRIVACY;
use super::values::{Threshold, is_made_of_words, mixes_letters_and_digits};
use crate::base::text::regex;
use aho_corasick::AhoCorasick;
use std::ops::Range;
use std::sync::LazyLock;

/// A longer run of name characters is data.
const LONGEST_NAME: usize = 100;

/// What stands between a name and its value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Joiner {
    /// `--name X`, `NAME=X` or `ENV NAME X`, where the value cannot be code.
    Argument,
    /// `name = X`, `name: X`, `<name>X`, a table's row, or `name: NAME, value: X`.
    Assignment,
    /// `"name", "X"` or `name("X")`.
    Neighbour,
    /// `name X`, which is usually a sentence.
    Space,
}

pub(super) struct SettingName<'a> {
    pub text: &'a str,
    pub secrecy: Secrecy,
    /// The line up to the name.
    pub before: &'a str,
    pub end: usize,
}

/// The names in a line that are not ordinary.
pub(super) fn secret_names_in(line: &str) -> Vec<SettingName<'_>> {
    let mut names = Vec::new();
    let mut done = 0;
    for stem in STEMS.find_iter(line) {
        if stem.start() < done {
            continue;
        }
        let name = name_around(line, stem.start());
        done = name.end;
        if name.secrecy != Secrecy::Ordinary {
            names.push(name);
        }
    }
    names
}

static STEMS: LazyLock<AhoCorasick> = LazyLock::new(|| {
    AhoCorasick::builder()
        .ascii_case_insensitive(true)
        .build(PRIVACY.names.stems())
        .expect("the words in privacy.toml are few")
});

fn name_around(line: &str, at: usize) -> SettingName<'_> {
    let mut start = line[..at].trim_end_matches(is_name_character).len();
    let end = line.len() - line[at..].trim_start_matches(is_name_character).len();
    // The letter of a written `\n` is no part of the name.
    if start < at && line[..start].ends_with('\\') && line[start..].starts_with(['n', 't']) {
        start += 1;
    }
    let text = line[start..end].trim_end_matches(['.', '-']);
    let before = &line[..start];
    let mut secrecy = Secrecy::Ordinary;
    if text.len() <= LONGEST_NAME {
        secrecy = PRIVACY.names.secrecy(text);
    }
    // People write "API key" as two words.
    if secrecy == Secrecy::Probable && before.ends_with(' ') {
        let owner = last_word(before);
        let is_one_word = |word: &str| word.chars().all(|c| c.is_ascii_alphabetic());
        if is_one_word(owner) && is_one_word(text) {
            secrecy = secrecy.max(PRIVACY.names.secrecy(&format!("{owner} {text}")));
        }
    }
    SettingName {
        text,
        secrecy,
        before,
        end: start + text.len(),
    }
}

pub(super) fn last_word(text: &str) -> &str {
    let mut words = text.trim_end().rsplit(|c| !is_name_character(c));
    words.next().unwrap_or("")
}

impl SettingName<'_> {
    pub fn is_option(&self) -> bool {
        // One dash may also be a hyphen, as in "a 4-token prefix".
        let starts_a_word = self.before.is_empty() || self.before.ends_with([' ', '"', '\'']);
        self.text.starts_with("--") || (self.text.starts_with('-') && starts_a_word)
    }

    /// Whether it is spelled as environment variables are.
    fn is_variable(&self) -> bool {
        !self.text.contains(|c: char| c.is_ascii_lowercase())
    }

    pub fn threshold(&self, joiner: Joiner) -> Option<Threshold> {
        let is_for_a_shell = self.is_option() || self.is_variable();
        match (self.secrecy, joiner) {
            (secrecy, Joiner::Argument) => Threshold::for_argument(secrecy),
            (Secrecy::Certain, Joiner::Assignment) => Some(Threshold::AnyValue),
            (Secrecy::Certain, Joiner::Neighbour) if is_for_a_shell => Some(Threshold::AnyValue),
            (Secrecy::Certain, _) => Some(Threshold::Unusual),
            (Secrecy::Probable, Joiner::Neighbour) if self.is_option() => Some(Threshold::AnyValue),
            (Secrecy::Probable, Joiner::Neighbour) if is_for_a_shell => Some(Threshold::Unusual),
            (Secrecy::Probable, Joiner::Assignment) => Some(Threshold::Unusual),
            (Secrecy::Probable, _) => Some(Threshold::Generated),
            (Secrecy::Possible, Joiner::Assignment) => Some(Threshold::Generated),
            (Secrecy::Possible | Secrecy::Ordinary, _) => None,
        }
    }
}

pub(super) struct FoundJoiner {
    pub joiner: Joiner,
    /// Where the value starts in the line.
    pub end: usize,
}

pub(super) fn joiner_after(name: &SettingName, line: &str) -> Option<FoundJoiner> {
    // The name may be quoted, in bold, an index, or a C array.
    let closing = regex!(r#"^(?:\\*["'`]|&quot;|\*\*)?(?:\[[0-9]*\]|\])?"#);
    let closed = closing
        .find(&line[name.end..])
        .map_or(0, |found| found.end());
    let start = name.end + closed;
    let rest = &line[start..];
    let ending_at = |joiner: Joiner, length: usize| {
        Some(FoundJoiner {
            joiner,
            end: start + length,
        })
    };
    let paired = regex!(
        r#"^(?:</\w+>\s*<value>|(?:[,\s]|\\n)*(?:"(?i-u:type)": "\w+", )?\\*["']?(?i-u:value)\\*["']?\s*[:=]\s*)"#
    );
    let typed = regex!(r"^: ?&?[A-Za-z][\w.]*(?:\[[^=]*\])?(?: ?\| ?[\w.\[\]]+)* += *");
    let assigned = regex!(
        r"^(?:\s*(?:[=!]==?|[:?]=|=>|=|:-|:\*\*|:|%3[AD]|\.{3,})\s*(?:(?:!!str|&[A-Za-z]\w*) +)?|\s+[│┃|]\s+)"
    );
    if rest.starts_with("::") {
        None
    } else if closed == 0 && rest.starts_with('=') && (name.is_option() || name.is_variable()) {
        ending_at(Joiner::Argument, 1)
    } else if let Some(found) = paired
        .find(rest)
        .or(typed.find(rest))
        .or(assigned.find(rest))
    {
        ending_at(Joiner::Assignment, found.end())
    } else if name.before.ends_with('<')
        && let Some(found) = regex!(r"^(?: [^<>]*)?>\s*(?:<!\[CDATA\[)?").find(rest)
    {
        ending_at(Joiner::Assignment, found.end())
    } else if let Some(found) = regex!(r"^(?:, *|[({])").find(rest) {
        ending_at(Joiner::Neighbour, found.end())
    } else if rest.starts_with(" is ") {
        ending_at(Joiner::Space, " is ".len())
    } else if rest.starts_with([' ', '\t']) {
        let is_argument = name.is_option() || PRIVACY.names.is_setter(last_word(name.before));
        let joiner = if is_argument {
            Joiner::Argument
        } else {
            Joiner::Space
        };
        ending_at(joiner, rest.len() - rest.trim_start().len())
    } else {
        None
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Quoting {
    Quoted,
    Bare,
}

#[derive(Debug)]
pub(super) struct Literal {
    /// Where the value is in its line, without its quotes.
    pub content: Range<usize>,
    /// Where the rest of the line starts.
    pub end: usize,
    pub quoting: Quoting,
}

/// The string that opens at `start`: `'X'`, `b"X"`, `"""X"""`, `\"X\"` or `&quot;X&quot;`.
pub(super) fn quoted(line: &str, start: usize) -> Option<Literal> {
    let opening = regex!(r#"^(?:[bBrRuUfF$]{0,2})("""|'''|\\*["'`]|&quot;|&apos;|&#3[49];)"#)
        .captures(&line[start..])?;
    let quote = &opening[1];
    let from = start + opening.get_match().end();
    for (offset, _) in line[from..].match_indices(quote) {
        let inside = &line[from..from + offset];
        let backslashes = inside.len() - inside.trim_end_matches('\\').len();
        if backslashes.is_multiple_of(2) && !(backslashes > 0 && quote.starts_with('\\')) {
            return Some(Literal {
                content: from..from + offset,
                end: from + offset + quote.len(),
                quoting: Quoting::Quoted,
            });
        }
    }
    // The line was cut, or the quote closes a string that holds the name: `print("token: " + x)`.
    if line[from..].starts_with([' ', ',', ')', '+', '.', '%']) {
        return None;
    }
    bare(line, from)
}

/// The word at `start`, without the punctuation of whatever it stands in.
pub(super) fn bare(line: &str, start: usize) -> Option<Literal> {
    let rest = &line[start..];
    // It also ends at a closing tag, and at the next setting of a URL or a connection string.
    let stop = regex!(r#"\s|\\*["'`]|\\[nr]|</|&quot;|[;&,][A-Za-z_]{2,}=[^=\s]"#).find(rest);
    let word = &rest[..stop.map_or(rest.len(), |stop| stop.start())];
    let mut value = word.trim_end_matches([',', ';']);
    while let Some(inner) = without_stray_bracket(value) {
        value = inner.trim_end_matches(',');
    }
    if value.is_empty() {
        return None;
    }
    Some(Literal {
        content: start..start + value.len(),
        end: start + value.len(),
        quoting: Quoting::Bare,
    })
}

/// The word without its last character, if that closes a bracket that the word did not open.
fn without_stray_bracket(word: &str) -> Option<&str> {
    for [open, close] in [['(', ')'], ['{', '}'], ['[', ']']] {
        if word.matches(close).count() > word.matches(open).count() && word.ends_with(close) {
            return word.strip_suffix(close);
        }
    }
    None
}

pub(super) fn quoted_or_bare(line: &str, start: usize) -> Option<Literal> {
    quoted(line, start).or_else(|| bare(line, start))
}

/// `$TOKEN`, `${TOKEN}`, `{token}`, `<your token>`, `***` or `...`.
pub(super) fn is_placeholder(value: &str) -> bool {
    regex!(
        r"^(?:\$[A-Z_]+|\$[a-z_]+|\$[({].*|\{[A-Za-z_{].*|<[A-Za-z_| -]+>?|%s|[*.x]+|\[redacted.*)$"
    )
    .is_match(value)
}

/// Whether a bare value is code that computes the secret: `args.token`, `get_token()`, `*key` or `keys[0]`.
pub(super) fn is_expression(value: &str) -> bool {
    let code = regex!(
        r"^([*&!~(\[-]*)([A-Za-z_][A-Za-z0-9_]*(?:(?:\.|::|->)[A-Za-z_][A-Za-z0-9_]*)*)([(\[<].*|:)?$"
    );
    let Some(parts) = code.captures(value) else {
        return false;
    };
    let path = &parts[2];
    let is_call = parts
        .get(3)
        .is_some_and(|rest| is_call_arguments(rest.as_str()));
    if !is_made_of_words(path) {
        return is_call;
    }
    let has_operator = !parts[1].is_empty() || parts.get(3).is_some();
    has_operator || (path.contains(['.', ':', '>']) && !mixes_letters_and_digits(path))
}

/// `(`, `()`, `(config)` or `(self.size`, but not the tail of a password such as `x9(Tq!`.
fn is_call_arguments(rest: &str) -> bool {
    regex!(r"^\([a-z_.*]*(?:$|[)=,\[(])").is_match(rest)
}
