//! One pass over a command, from the outermost launcher inwards.

use super::invocation::Invocation;
use super::line::{MARK, Stretch, TypedCommand, Word, WordSpan, has_wrapper};
use super::recognised::Recognised;
use super::refuse::Started;
use super::{hook_styles, refuse};
use crate::knowledge::{HookStyle, LAUNCHERS, Launcher, read_sanitizer_flags};
use crate::launch::notebook;
use crate::launch::toolkit::python;
use crate::model::{Note, NoteCode};
use crate::rundir;
use crate::rundir::{Flag, FlagOrigin};
use anyhow::{Context, Result, bail};
use std::ffi::OsString;
use std::path::Path;

/// With another value of one of these, the ranks may find another sanitizer or driver than we do.
const TOOL_VARIABLES: [&str; 4] = ["PATH", "LD_LIBRARY_PATH", "CUDA_HOME", "CUDA_PATH"];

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
    found.warnings.extend(misplaced_flag(&words));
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
            HookStyle::BeforeProgram => hook_styles::before_program(&call, found),
            HookStyle::PythonExec => hook_styles::python_exec(&call, found),
            HookStyle::InsteadOfScript => hook_styles::instead_of_script(&call, found),
            HookStyle::Sanitizer => take_over_sanitizer(&call, found),
            HookStyle::OutOfReach => Err(refuse::out_of_reach(&call, started)),
            HookStyle::Queue => Err(refuse::queued(&call)),
            HookStyle::Prefix => match look_behind_prefix(&call, found)? {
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

/// Returns nothing if no command can be made out behind the prefix.
fn look_behind_prefix(call: &Invocation, found: &mut Recognised) -> Result<Option<Vec<Stretch>>> {
    let command = call.command;
    let options = match call.options() {
        Ok(options) => options,
        Err(ambiguity) if launcher_follows(call) => return Err(ambiguity),
        // One sanitizer covers it all, so the options need no reading.
        Err(_) => return Ok(None),
    };
    let mut inner = options.end + call.launcher.operands;
    if call.launcher.takes_assignments {
        let end = command.past_assignments(inner..call.span.end);
        for at in inner..end {
            note_assignment(command.text(at), found);
        }
        inner = end;
    }
    if inner >= call.span.end || options.has(&call.launcher.meanings.module) {
        return Ok(None);
    }
    found.other_environment |= call.launcher.changes_environment;
    Ok(Some(vec![
        Stretch::Words(command.copy(call.span.start..inner)),
        Stretch::Inner(inner..call.span.end),
    ]))
}

fn launcher_follows(call: &Invocation) -> bool {
    (call.first_option..call.span.end).any(|at| {
        let launcher = LAUNCHERS.named(&call.command.program_name(at));
        launcher.is_some_and(Launcher::starts_ranks)
    })
}

fn note_assignment(word: &str, found: &mut Recognised) {
    if let Some((name, value)) = word.split_once('=') {
        found.other_environment |= TOOL_VARIABLES.contains(&name);
        found.assignments.insert(name.into(), value.into());
    }
}

/// `command` with the active Python in front, if it starts with a file that cannot be run by itself.
pub fn with_interpreter(command: &[OsString]) -> Result<Vec<OsString>> {
    let Some((first, arguments)) = command.split_first() else {
        return Ok(Vec::new());
    };
    let file = Path::new(first);
    let is_a_notebook = notebook::is_notebook(file) && file.is_file();
    if !is_a_notebook && !needs_python(file) {
        return Ok(command.to_vec());
    }
    let python = python::active().with_context(|| {
        format!(
            "{} needs Python, and neither python nor python3 is on the PATH. Activate the job's environment",
            file.display()
        )
    })?;
    if is_a_notebook {
        return notebook::run::command(&python, file, arguments);
    }
    Ok([&[python.into()], command].concat())
}

/// Whether this is a Python script that a shell could not run as it was typed.
pub fn needs_python(file: &Path) -> bool {
    if file.extension().is_none_or(|ending| ending != "py") || !file.is_file() {
        return false;
    }
    match which::which(file) {
        Ok(executable) => !rundir::has_shebang(&executable),
        Err(_) => true,
    }
}

/// Sanitizers do not nest, so one that is already in the command gives us its flags and goes.
fn take_over_sanitizer(call: &Invocation, found: &mut Recognised) -> Result<Vec<Stretch>> {
    let words = call.command.words;
    let typed = read_sanitizer_flags(&words[call.first_option..call.span.end])?;
    found.sanitizer = Some(words[call.span.start].clone());
    for flag in typed.flags {
        found.sanitizer_flags.push(Flag {
            name: flag.name,
            value: flag.value,
            why: "from your compute-sanitizer command".into(),
            origin: FlagOrigin::Command,
        });
    }
    let program = call.first_option + typed.words_taken;
    Ok(vec![Stretch::Inner(program..call.span.end)])
}

/// A warning about the first sanitizer flag that stands among the script's arguments.
fn misplaced_flag(words: &[Word]) -> Option<Note> {
    let plain = words.iter().filter_map(Word::as_plain);
    let words: Vec<&str> = plain.filter_map(|word| word.to_str()).collect();
    for (at, word) in words.iter().enumerate() {
        let next = words.get(at + 1).copied().unwrap_or_default();
        let (name, value) = word.split_once('=').unwrap_or((word, next));
        let is_telltale = LAUNCHERS.telltale.iter().any(|known| known == name);
        if is_telltale || (name == "--tool" && value.ends_with("check")) {
            let message = format!(
                "{name} looks like a sanitizer flag, but stands after the script, where only the script sees it"
            );
            let fix = "cutriage sets the launch time-out and follows child processes by itself. \
                       Pass other flags before the command, as --sanitizer-arg=--FLAG=VALUE.";
            return Some(Note::new(NoteCode::MisplacedFlag, message).with_fix(fix));
        }
    }
    None
}
