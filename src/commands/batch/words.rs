//! Splitting a string of the batch file into words as a shell would, and refusing what only a shell could do.

use crate::base::text::regex;
use anyhow::{Context, Result, bail};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum LineUse {
    /// One command, so it has one line and none of the shell's syntax.
    Command,
    /// These may fill several lines, and a word may be a pattern such as `unit|smoke`.
    Arguments,
}

pub fn split(line: &str, usage: LineUse) -> Result<Vec<String>> {
    let line = without_continuations(&line.replace("\r\n", "\n"));
    let words = shlex::split(&line).context("a quote is not closed in this string")?;
    let bare = without_literal_text(&line);
    let syntax = match usage {
        LineUse::Command => regex!(r"([;&|<>]+|`|\$[({]|\$[A-Za-z_][A-Za-z0-9_]*)"),
        LineUse::Arguments => regex!(r"(?:^|\s)([12]?>+|[;&|<]+(?:\s|$))"),
    };
    if let Some(found) = syntax.captures(&bare) {
        bail!(
            "no shell runs this command, so `{}` would be plain text. Write command = [\"bash\", \"-c\", \"...\"], or put it in quotes if text is what you mean",
            found[1].trim()
        );
    }
    if usage == LineUse::Command && bare.trim().contains('\n') {
        bail!(
            "no shell runs this command, so its second line would be arguments of the first. End a line with \\ to continue it, or make it two jobs"
        );
    }
    Ok(words)
}

/// A backslash at the end of a line joins it to the next, except in single quotes.
fn without_continuations(line: &str) -> String {
    let kept = |piece: &regex::Captures| match &piece[0] {
        "\\\n" => String::new(),
        other => other.to_owned(),
    };
    literal_text().replace_all(line, kept).into_owned()
}

/// The line without its comments, and with a mark in place of all that is quoted or escaped.
fn without_literal_text(line: &str) -> String {
    let mark = |piece: &regex::Captures| match piece.name("before_comment") {
        Some(space) => space.as_str().to_owned(),
        None => "?".into(),
    };
    literal_text().replace_all(line, mark).into_owned()
}

/// An escaped character, text in quotes, or a comment.
fn literal_text() -> &'static regex::Regex {
    regex!(r#"(?s)\\.|'[^']*'|"(?:[^"\\]|\\.)*"|(?<before_comment>^|\s)#[^\n]*"#)
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    fn command(line: &str) -> Result<Vec<String>> {
        split(line, LineUse::Command)
    }

    #[test]
    fn what_needs_a_shell_is_refused_however_it_is_spaced() {
        for line in [
            "a; b",
            "a;b",
            "a&&b",
            "a || b",
            "a|b",
            "a &",
            "a >log",
            "a>>log",
            "a 2>&1",
            "a &>log",
            "a <in",
            "a $(b)",
            "a `b`",
            "a $HOME",
            "a ${HOME}",
            "a 'x';b",
            "a\nb",
            "a\r\nb",
            "a # it's\nb",
            "a \\ \nb",
            "a \\\\\nb",
            "'a'\n'b'",
        ] {
            let error = command(line).unwrap_err().to_string();
            assert!(error.contains("no shell runs"), "{line:?}: {error}");
        }
    }

    #[test]
    fn continued_lines_comments_and_blank_lines_add_no_word() {
        for line in [
            "a \\\n  b",
            "a \\\r\n  b\r\n",
            "\n  a\\\n b \\\n",
            "# it's; this\na b # or | that\n\n",
        ] {
            assert_eq!(command(line).unwrap(), ["a", "b"], "{line:?}");
        }
    }

    #[test]
    fn quoted_and_escaped_text_is_kept() {
        let line = "sh -c 'a | b \\\nc' \"$x;\" \\; '' ^a$ b#c";
        let words = ["sh", "-c", "a | b \\\nc", "$x;", ";", "", "^a$", "b#c"];
        assert_eq!(command(line).unwrap(), words);
    }

    #[test]
    fn arguments_may_fill_several_lines_and_hold_a_pattern_but_no_pipe() {
        let words = split("-R unit|smoke \\\n -V\n-j2", LineUse::Arguments);
        assert_eq!(words.unwrap(), ["-R", "unit|smoke", "-V", "-j2"]);
        assert!(split("-V | tee log", LineUse::Arguments).is_err());
    }

    proptest! {
        #![proptest_config(crate::seeded())]
        #[test]
        fn any_words_come_back_once_they_are_quoted(words in prop::collection::vec("[ab;&|<>$`#'\"\\\\ \n]{0,6}", 1..4)) {
            let line = shlex::try_join(words.iter().map(String::as_str)).unwrap();
            prop_assert_eq!(command(&line).unwrap(), words);
        }
    }
}
