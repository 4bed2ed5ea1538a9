//! One pass over a command, from the outermost launcher inwards.

use super::invocation::Invocation;
use super::line::{MARK, Stretch, TypedCommand, Word, WordSpan, has_wrapper};
use super::recognised::Recognised;
use super::refuse::{self, Started};
use super::{before_program, instead_of_script, prefix, python_exec, takeover};
use crate::knowledge::{HookStyle, LAUNCHERS};
use anyhow::{Result, bail};
use std::ffi::OsString;

/// `ours` is how the user called cutriage, up to the command.
pub fn recognise(command: &[OsString], ours: &[String]) -> Result<Recognised> {
    let mut walk = CommandWalk {
        command: TypedCommand {
            words: command,
            ours,
        },
        found: Recognised::default(),
    };
    let words = walk.wrapped(0..command.len(), Started::Once)?;
    let mut found = walk.found;
    found.warnings.extend(takeover::misplaced_flag(&words));
    found.words = words;
    Ok(found)
}

struct CommandWalk<'a> {
    command: TypedCommand<'a>,
    found: Recognised,
}

impl CommandWalk<'_> {
    /// The words for `span` with the wrapper in front, unless a launcher inside offers a better place.
    fn wrapped(&mut self, span: WordSpan, started: Started) -> Result<Vec<Word>> {
        let other_environment = self.found.other_environment;
        let mut words = self.rewritten(span, started)?;
        if !has_wrapper(&words) {
            words.insert(0, Word::Wrapper);
            // What changes the environment now stands behind the wrapper.
            self.found.other_environment = other_environment;
        }
        Ok(words)
    }

    fn rewritten(&mut self, span: WordSpan, started: Started) -> Result<Vec<Word>> {
        let mut words = Vec::new();
        for stretch in self.stretches(span, started)? {
            words.extend(match stretch {
                Stretch::Words(settled) => settled,
                Stretch::EachRank(span) => self.wrapped(span, Started::ForEachRank)?,
                Stretch::Inner(span) => self.rewritten(span, started)?,
            });
        }
        Ok(words)
    }

    /// Reads the command at the start of `span`.
    fn stretches(&mut self, span: WordSpan, started: Started) -> Result<Vec<Stretch>> {
        if span.is_empty() {
            bail!(
                "the command ends before it names a program to run. Give the whole launch command, as you would run it without cutriage"
            );
        }
        if self.command.text(span.start) == MARK {
            return Ok(vec![Stretch::EachRank(span.start + 1..span.end)]);
        }
        let Some(call) = Invocation::find(self.command, span.clone()) else {
            return Ok(self.unknown_program(span));
        };
        let found = &mut self.found;
        match call.launcher.hook {
            HookStyle::BeforeProgram => before_program::hook(&call, found),
            HookStyle::PythonExec => python_exec::hook(&call, found),
            HookStyle::InsteadOfScript => instead_of_script::hook(&call, found),
            HookStyle::Sanitizer => takeover::take_over(&call, found),
            HookStyle::OutOfReach => Err(refuse::out_of_reach(&call, started)),
            HookStyle::Queue => Err(refuse::queued(&call)),
            HookStyle::Prefix => match prefix::look_behind(&call, found)? {
                Some(stretches) => Ok(stretches),
                None => Ok(self.unknown_program(span)),
            },
            HookStyle::Python => {
                if let Some(target) = call.python_target() {
                    found.programs.push(self.command.words[target].clone());
                }
                Ok(self.unknown_program(span))
            }
            HookStyle::Tree => Ok(self.unknown_program(span)),
        }
    }

    /// A program with no hook. It is a launcher only if the user marked its rank's command.
    fn unknown_program(&mut self, span: WordSpan) -> Vec<Stretch> {
        let command = self.command;
        let Some(mark) = command.find(MARK, span.clone()) else {
            self.found.programs.push(command.words[span.start].clone());
            return vec![Stretch::Words(command.copy(span))];
        };
        let name = command.program_name(span.start);
        self.found
            .add_launcher(&name, &LAUNCHERS.all_rank_variables(), None);
        self.found.spans_nodes = true;
        self.found.other_environment = true;
        vec![
            Stretch::Words(command.copy(span.start..mark)),
            Stretch::EachRank(mark + 1..span.end),
        ]
    }
}
