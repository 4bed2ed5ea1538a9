//! Finding the launcher that a stretch of the command calls.

use super::line::{MARK, TypedCommand, WordSpan};
use super::options;
use super::options::LauncherOptions;
use crate::knowledge::{HookStyle, LAUNCHERS, Launcher};
use anyhow::{Result, bail};

/// A subcommand may follow this many other words, as in `docker compose run` or `ray job submit`.
const MOST_WORDS_BEFORE_SUBCOMMAND: usize = 2;

/// One call of a launcher.
pub struct Invocation<'a> {
    pub command: TypedCommand<'a>,
    pub launcher: &'static Launcher,
    /// From its program to the end of what it runs.
    pub span: WordSpan,
    /// Where its options start: after its name, and its subcommand if it has one.
    pub first_option: usize,
}

impl<'a> Invocation<'a> {
    /// The launcher that `span` starts with, if we know it.
    pub fn find(command: TypedCommand<'a>, span: WordSpan) -> Option<Invocation<'a>> {
        let name = command.program_name(span.start);
        let call = Invocation::of(&name, span.start + 1, command, span)?;
        if call.launcher.hook == HookStyle::Python {
            return call.python_launcher().or(Some(call));
        }
        Some(call)
    }

    /// The call of the launcher `name`, whose own words go on at `next`.
    fn of(name: &str, next: usize, command: TypedCommand<'a>, span: WordSpan) -> Option<Self> {
        let mut call = Invocation {
            command,
            launcher: LAUNCHERS.named(name)?,
            span,
            first_option: next,
        };
        let subcommands = call.launcher.subcommands_of(name);
        if subcommands.is_empty() {
            return Some(call);
        }
        for _ in 0..=MOST_WORDS_BEFORE_SUBCOMMAND {
            let at = call.options_as_far_as_known().end;
            if at >= call.span.end {
                break;
            }
            call.first_option = at + 1;
            if subcommands.contains(&command.text(at)) {
                return Some(call);
            }
        }
        None
    }

    /// For a call of Python: where its script or module is named. There is none with `-c`.
    pub fn python_target(&self) -> Option<usize> {
        let options = self.options_as_far_as_known();
        let meanings = &self.launcher.meanings;
        if options.value(&meanings.module).is_some() {
            Some(options.end - 1)
        } else if options.has(&meanings.in_process) || options.end == self.span.end {
            None
        } else {
            Some(options.end)
        }
    }

    /// The launcher in `python -m LAUNCHER` or `python /path/to/LAUNCHER`.
    fn python_launcher(&self) -> Option<Invocation<'a>> {
        let at = self.python_target()?;
        let options = self.options_as_far_as_known();
        let name = match options.value(&self.launcher.meanings.module) {
            Some(module) => module.to_owned(),
            None => self.command.program_name(at),
        };
        let inner = Invocation::of(&name, at + 1, self.command, self.span.clone())?;
        if inner.launcher.is_written_in_python() {
            Some(inner)
        } else {
            None
        }
    }

    /// Its options, up to the first that cannot be told from the program.
    pub fn options_as_far_as_known(&self) -> LauncherOptions {
        let span = self.first_option..self.span.end;
        options::read(self.launcher.syntax(), self.command, span)
    }

    pub fn options(&self) -> Result<LauncherOptions> {
        self.options_in(self.first_option..self.span.end)
    }

    /// The options at the start of `span`. Where they are ambiguous, only the user's mark decides.
    pub fn options_in(&self, span: WordSpan) -> Result<LauncherOptions> {
        let syntax = self.launcher.syntax();
        let mut options = options::read(syntax, self.command, span.clone());
        if !options.ambiguous {
            return Ok(options);
        }
        let Some(mark) = self.command.find(MARK, span.clone()) else {
            bail!(self.ambiguity(options.end, span.end));
        };
        while options.end < mark {
            let more = options::read(syntax, self.command, options.end + 1..mark);
            options.found.extend(more.found);
            options.end = more.end;
        }
        options.ambiguous = false;
        Ok(options)
    }

    /// The message for an unknown option at `option`, with the mark in each place where it could belong.
    fn ambiguity(&self, option: usize, end: usize) -> String {
        let command = self.command;
        let marked_at = |at: usize| {
            let mut words = command.words.to_vec();
            words.insert(at, MARK.into());
            command.behind_ours(&words)
        };
        let mut message = format!(
            "the command is ambiguous: cutriage does not know the option {} of {}, so `{}` may be its value or the program.\n\
             Mark where the program starts with {MARK}:\n    {}",
            command.text(option),
            self.launcher.name,
            command.text(option + 1),
            marked_at(option + 1)
        );
        let after_value = options::read(self.launcher.syntax(), command, option + 2..end).end;
        if after_value < end {
            message += &format!("\nor, if it is a value:\n    {}", marked_at(after_value));
        }
        message
    }

    /// Where the script is named, after `options`.
    pub fn script_after(&self, options: &LauncherOptions) -> Result<usize> {
        let script = self.command.past_mark(options.end);
        if script >= self.span.end {
            bail!(
                "{} is given no script to run. Give the whole launch command, as you would run it without cutriage",
                self.launcher.name
            );
        }
        Ok(script)
    }
}
