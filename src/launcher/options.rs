//! Telling a launcher's options from its program, by the tables in `profiles/launchers.toml`.

use super::{MARK, Span, Walk};
use crate::knowledge::table;
use crate::text;
use anyhow::{Result, bail};
use serde::Deserialize;
use std::collections::BTreeMap;
use std::ffi::OsString;

table!(pub LAUNCHERS: Launchers = "launchers.toml");

#[derive(Deserialize)]
pub struct Launchers {
    pub escapes: Vec<String>,
    pub(super) telltale: Vec<String>,
    options: BTreeMap<String, Syntax>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct Syntax {
    switches: String,
    valued: String,
    pairs: String,
    abbreviations: bool,
    any_dashes: bool,
}

pub(super) struct Opt {
    /// As the table spells it.
    pub name: String,
    pub value: Option<String>,
    pub at: usize,
}

pub(super) struct Options {
    pub found: Vec<Opt>,
    /// The first word that is not an option.
    pub end: usize,
    /// The word at `end` is an unknown option, and the next may be its value or the program.
    pub ambiguous: bool,
}

impl Options {
    pub fn has(&self, names: &[&str]) -> bool {
        self.found
            .iter()
            .any(|option| names.contains(&option.name.as_str()))
    }

    pub fn value(&self, names: &[&str]) -> Option<&str> {
        self.found
            .iter()
            .rfind(|option| names.contains(&option.name.as_str()))?
            .value
            .as_deref()
    }

    /// The number in `4`, or the larger one in a range such as `1:4` or `2-4`.
    pub fn number(&self, names: &[&str]) -> Option<u32> {
        self.value(names)?.rsplit([':', '-']).next()?.parse().ok()
    }
}

impl Syntax {
    pub fn of(tool: &str) -> &'static Syntax {
        &LAUNCHERS.options[tool]
    }

    /// An option's full name, and how many values it takes.
    pub fn look_up(&self, typed: &str) -> Option<(String, usize)> {
        let lists = [&self.switches, &self.valued, &self.pairs]
            .into_iter()
            .enumerate();
        let known = || {
            lists
                .clone()
                .flat_map(|(values, list)| list.split_whitespace().map(move |name| (name, values)))
        };
        let exact = known().find(|(name, _)| *name == typed);
        let family = || {
            known()
                .find(|(name, _)| {
                    name.strip_suffix('*')
                        .is_some_and(|start| typed.starts_with(start))
                })
                .map(|(_, values)| (typed, values))
        };
        let abbreviated = || {
            let mut longer = known().filter(|(name, _)| {
                self.abbreviations
                    && typed.len() > 2
                    && name.starts_with(typed)
                    && !name.ends_with('*')
            });
            longer.next().filter(|_| longer.next().is_none())
        };
        exact
            .or_else(family)
            .or_else(abbreviated)
            .map(|(name, values)| (name.to_owned(), values))
    }

    /// Reads `-lu` or `-n4`, and returns how many more words it takes.
    fn cluster(
        &self,
        word: &str,
        at: usize,
        next: Option<String>,
        found: &mut Vec<Opt>,
    ) -> Option<usize> {
        for (offset, letter) in word.char_indices().skip(1) {
            let Some((name, values)) = self.look_up(&format!("-{letter}")) else {
                // After a known switch, this is its optional value, as in `-K1`.
                return (offset > 1).then_some(0);
            };
            let attached =
                Some(&word[offset + letter.len_utf8()..]).filter(|rest| !rest.is_empty());
            if values > 0 {
                found.push(Opt {
                    name,
                    value: attached.map(String::from).or(next),
                    at,
                });
                return Some(usize::from(attached.is_none()));
            }
            found.push(Opt {
                name,
                value: None,
                at,
            });
        }
        Some(0)
    }

    pub fn parse(&self, command: &[OsString], span: Span) -> Options {
        let word = |at: usize| (at < span.end).then(|| command[at].to_string_lossy().into_owned());
        let mut options = Options {
            found: Vec::new(),
            end: span.start,
            ambiguous: false,
        };
        while let Some(typed) = word(options.end).filter(|word| word.starts_with('-')) {
            let (at, next) = (options.end, word(options.end + 1));
            if typed == "--" {
                options.end += 1;
                break;
            }
            let (name, inline) = typed
                .split_once('=')
                .map_or((typed.as_str(), None), |(name, value)| {
                    (name, Some(value.to_owned()))
                });
            let name = if self.any_dashes {
                name.trim_start_matches('-')
            } else {
                name
            }
            .replace('_', "-");
            let taken = if let Some((name, mut values)) = self.look_up(&name) {
                // Intel MPI also takes a pair as one word: -genv NAME=VALUE.
                if inline.is_some()
                    || (values == 2 && next.as_ref().is_some_and(|next| next.contains('=')))
                {
                    values = values.saturating_sub(1);
                }
                options.found.push(Opt {
                    name,
                    value: inline.or(next.filter(|_| values > 0)),
                    at,
                });
                values
            } else if let Some(taken) = (!typed.starts_with("--") && !self.any_dashes)
                .then(|| self.cluster(&typed, at, next.clone(), &mut options.found))
                .flatten()
            {
                taken
            } else if inline.is_some()
                || next.is_none_or(|next| next.starts_with('-') || next == MARK)
            {
                options.found.push(Opt {
                    name,
                    value: inline,
                    at,
                });
                0
            } else {
                options.ambiguous = true;
                break;
            };
            options.end = (at + 1 + taken).min(span.end);
            // What follows Python's -m or -c is no longer Python's.
            if std::ptr::eq(self, Syntax::of("python")) && options.has(&["-m", "-c"]) {
                break;
            }
        }
        options
    }
}

impl Walk<'_> {
    /// Reads the options of `tool` in `span`. Where they are ambiguous, only the user's mark decides.
    pub(super) fn options(&self, tool: &str, span: Span) -> Result<Options> {
        let syntax = Syntax::of(tool);
        let mut options = syntax.parse(self.command, span.clone());
        if !options.ambiguous {
            return Ok(options);
        }
        let Some(mark) = span.clone().find(|at| self.text(*at) == MARK) else {
            let (option, next) = (options.end, options.end + 1);
            let marked = |at: usize| {
                let words = self.command[..at]
                    .iter()
                    .cloned()
                    .chain([MARK.into()])
                    .chain(self.command[at..].iter().cloned());
                format!(
                    "{} {}",
                    text::shell_line(self.ours),
                    text::shell_line(words)
                )
            };
            let after_value = syntax.parse(self.command, next + 1..span.end).end;
            let mut message = format!(
                "the command is ambiguous: cutriage does not know the option {} of {tool}, so `{}` may be its value or the program.\nMark where the program starts with {MARK}:\n    {}",
                self.text(option),
                self.text(next),
                marked(next)
            );
            if after_value < span.end {
                message += &format!("\nor, if it is a value:\n    {}", marked(after_value));
            }
            bail!(message);
        };
        while options.end < mark {
            let more = syntax.parse(self.command, options.end + 1..mark);
            options.found.extend(more.found);
            options.end = more.end;
        }
        Ok(Options {
            ambiguous: false,
            ..options
        })
    }
}
