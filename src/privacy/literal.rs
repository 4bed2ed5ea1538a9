//! Reading one value off a line, however a shell, Python, JSON, YAML or XML quoted it.

use super::values::{is_made_of_words, mixes_letters_and_digits};
use crate::text::regex;
use std::ops::Range;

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
