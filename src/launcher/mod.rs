//! Recognising a launch command, and getting in front of each of its ranks.

mod cluster;
mod options;
mod place;
mod prefix;
mod python;
mod refuse;
mod takeover;

pub use options::LAUNCHERS;
pub use place::{ANY as ANY_RANK_SOURCE, place};
pub use takeover::parse_flags;

use crate::model::Note;
use crate::rundir::{self, Flag, RankSource};
use crate::toolkit;
use anyhow::{Result, bail};
use std::ffi::OsString;
use std::path::Path;

/// The word with which a user marks where the program starts.
pub const MARK: &str = "@cutriage";
/// An argument that the wrapper completes with the rank's number on its node.
pub const LOCAL_RANK_ARGUMENT: &str = "--local_rank=@cutriage";

/// A word of the rewritten command.
#[derive(Clone, Debug, PartialEq)]
pub enum Word {
    Plain(OsString),
    /// The rank wrapper, followed by a program.
    Wrapper,
    /// The rank wrapper, followed by arguments for the launcher's own Python.
    PythonWrapper,
    /// Sets PYTHON_EXEC to the wrapper for the command that follows.
    PythonExec,
}

#[derive(Debug, Default)]
pub struct Recognised {
    pub words: Vec<Word>,
    /// Outermost first.
    pub launchers: Vec<String>,
    /// Most specific first.
    pub rank_sources: Vec<RankSource>,
    pub ranks_asked: Option<u32>,
    /// The command line itself asks for several nodes.
    pub several_nodes: bool,
    /// The launcher may start ranks on other machines.
    pub spans_nodes: bool,
    /// The ranks get another PATH or other libraries than ours, so only they can find their tools.
    pub other_environment: bool,
    /// What `env` sets on the way.
    pub assignments: Vec<(String, String)>,
    /// The program whose Python the ranks are to use.
    pub python_of: Option<OsString>,
    /// A `compute-sanitizer` that was in the command, and its flags.
    pub sanitizer: Option<OsString>,
    pub sanitizer_flags: Vec<Flag>,
    pub warnings: Vec<Note>,
}

/// One pass over a command, from the outermost launcher inwards.
struct Walk<'a> {
    command: &'a [OsString],
    /// `cutriage` and its options, for showing a corrected command.
    ours: &'a [String],
    found: Recognised,
    /// How many launchers enclose the words being read.
    depth: usize,
}

type Span = std::ops::Range<usize>;

/// `ours` is how the user called cutriage, up to the command.
pub fn recognise(command: &[OsString], ours: &[String]) -> Result<Recognised> {
    let mut walk = Walk {
        command,
        ours,
        found: Recognised::default(),
        depth: 0,
    };
    let words = walk.rank(0..command.len())?;
    let mut found = walk.found;
    found.warnings.extend(takeover::misplaced_flags(&words));
    found.words = words;
    Ok(found)
}

/// `command` with `prefix` wherever a sanitizer must stand to reach its ranks without our wrapper.
pub fn with_prefix(command: &[String], prefix: &[String]) -> Vec<OsString> {
    let typed: Vec<OsString> = command.iter().map(OsString::from).collect();
    let prefix = || prefix.iter().map(OsString::from);
    let Ok(found) = recognise(&typed, &["cutriage".into()]) else {
        return prefix().chain(typed).collect();
    };
    if found.words.contains(&Word::PythonWrapper) {
        // One sanitizer in front of the Python launcher follows all of its ranks on that node.
        let at = typed
            .iter()
            .position(|word| Some(word) == found.python_of.as_ref())
            .unwrap_or(0);
        let before = typed[..at]
            .iter()
            .take_while(|word| Some(*word) != found.sanitizer.as_ref());
        return before
            .cloned()
            .chain(prefix())
            .chain(typed[at..].iter().cloned())
            .filter(|word| word != MARK)
            .collect();
    }
    let words = found
        .words
        .into_iter()
        .filter(|word| *word != plain(LOCAL_RANK_ARGUMENT));
    words
        .flat_map(|word| {
            if let Word::Plain(word) = word {
                vec![word]
            } else {
                prefix().collect()
            }
        })
        .collect()
}

fn is_hooked(words: &[Word]) -> bool {
    words.iter().any(|word| !matches!(word, Word::Plain(_)))
}

fn plain(word: &str) -> Word {
    Word::Plain(word.into())
}

impl Walk<'_> {
    fn text(&self, at: usize) -> &str {
        self.command
            .get(at)
            .and_then(|word| word.to_str())
            .unwrap_or_default()
    }

    fn program_name(&self, at: usize) -> String {
        rundir::name_of(Path::new(&self.command[at]))
    }

    /// The user's words as they are, less any mark.
    fn copy(&self, span: Span) -> Vec<Word> {
        self.command[span]
            .iter()
            .filter(|word| *word != MARK)
            .cloned()
            .map(Word::Plain)
            .collect()
    }

    fn note_launcher(&mut self, name: &str, sources: &[RankSource], ranks: Option<u32>) {
        let found = &mut self.found;
        found.ranks_asked = if found.launchers.is_empty() {
            ranks
        } else {
            found
                .ranks_asked
                .zip(ranks)
                .map(|(outer, inner)| outer.saturating_mul(inner))
        };
        found.launchers.push(name.into());
        found.rank_sources.splice(0..0, sources.iter().copied());
    }

    /// The words for a span that is started once per rank, or once in all: the wrapper goes in front,
    /// unless a launcher inside offers a better place.
    fn rank(&mut self, span: Span) -> Result<Vec<Word>> {
        let other_environment = self.found.other_environment;
        let mut words = self.program(span)?;
        if !is_hooked(&words) {
            words.insert(0, Word::Wrapper);
            self.found.other_environment = other_environment;
        }
        Ok(words)
    }

    /// The same for the program of a launcher.
    fn launched(&mut self, span: Span) -> Result<Vec<Word>> {
        self.depth += 1;
        let words = self.rank(span.start + usize::from(self.text(span.start) == MARK)..span.end);
        self.depth -= 1;
        words
    }

    fn program(&mut self, span: Span) -> Result<Vec<Word>> {
        if span.is_empty() {
            bail!(
                "the command ends before it names a program to run. Give the whole launch command, as you would run it without cutriage"
            );
        }
        let (at, name) = (span.start, self.program_name(span.start));
        self.refuse_unreachable(&name, span.clone())?;
        match name.as_str() {
            MARK => self.launched(span),
            toolkit::SANITIZER => self.take_over(span),
            "mpirun" | "mpiexec" | "orterun" | "prterun" => self.mpi(span),
            _ if name.starts_with("mpirun.") || name.starts_with("mpiexec.") => self.mpi(span),
            "srun" => self.srun(span),
            "horovodrun" => self.horovod(span),
            _ if toolkit::python::is_python(&name) => self.python(span),
            _ => match self.python_launcher(&name, at, span.clone()) {
                Some(words) => words,
                None => self.behind_prefix(&name, span),
            },
        }
    }

    /// A program that we do not know. It is a launcher only if the user marked its rank's command.
    fn opaque(&mut self, span: Span) -> Result<Vec<Word>> {
        let Some(mark) = span.clone().find(|at| self.text(*at) == MARK) else {
            return Ok(self.copy(span));
        };
        self.note_launcher(&self.program_name(span.start), &place::ANY, None);
        (self.found.spans_nodes, self.found.other_environment) = (true, true);
        Ok([self.copy(span.start..mark), self.launched(mark..span.end)?].concat())
    }
}

#[cfg(test)]
mod tests;
