//! The user's command, and the words that it is rewritten into.

use crate::base::text;
use crate::rundir;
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
    /// A Python script that becomes the rank wrapper, followed by arguments for the same Python.
    WrapperScript,
    /// Sets PYTHON_EXEC to the wrapper for the command that follows.
    PythonExec,
    /// The start of an option, which is completed with what cutriage needs mounted in a container.
    Mounts(String),
}

impl Word {
    pub fn plain(word: &str) -> Word {
        Word::Plain(word.into())
    }

    /// The word itself, unless it stands for something of ours.
    pub fn as_plain(&self) -> Option<&OsString> {
        match self {
            Word::Plain(word) => Some(word),
            _ => None,
        }
    }
}

pub fn has_wrapper(words: &[Word]) -> bool {
    words
        .iter()
        .any(|word| !matches!(word, Word::Plain(_) | Word::Mounts(_)))
}

/// Some of the command's words, by their positions.
pub type WordSpan = std::ops::Range<usize>;

/// What one launcher makes of its part of the command.
pub enum Stretch {
    /// Words that are settled.
    Words(Vec<Word>),
    /// A command that the launcher starts once for each rank.
    EachRank(WordSpan),
    /// A command that it only runs.
    Inner(WordSpan),
}

#[derive(Clone, Copy)]
pub struct TypedCommand<'a> {
    pub words: &'a [OsString],
    /// `cutriage` and its options, for showing a corrected command.
    pub ours: &'a [String],
}

impl TypedCommand<'_> {
    /// A word, or nothing if there is none or it is not UTF-8.
    pub fn text(&self, at: usize) -> &str {
        let word = self.words.get(at);
        word.and_then(|word| word.to_str()).unwrap_or_default()
    }

    pub fn program_name(&self, at: usize) -> String {
        rundir::name_of(Path::new(&self.words[at]))
    }

    pub fn find(&self, word: &str, mut span: WordSpan) -> Option<usize> {
        span.find(|at| self.text(*at) == word)
    }

    /// `at`, or the next position if the mark stands there.
    pub fn past_mark(&self, at: usize) -> usize {
        if self.text(at) == MARK { at + 1 } else { at }
    }

    /// The first position in `span` that holds no `NAME=VALUE`.
    pub fn past_assignments(&self, span: WordSpan) -> usize {
        let mut at = span.start;
        while at < span.end && self.text(at).contains('=') {
            at += 1;
        }
        at
    }

    /// The user's words as they are, less any mark.
    pub fn copy(&self, span: WordSpan) -> Vec<Word> {
        let mut words = Vec::new();
        for word in &self.words[span] {
            if word != MARK {
                words.push(Word::Plain(word.clone()));
            }
        }
        words
    }

    /// cutriage's command line with `words` for the command, ready to be pasted.
    pub fn behind_ours(&self, words: &[OsString]) -> String {
        let ours = text::shell_line(self.ours);
        format!("{ours} {}", text::shell_line(words))
    }
}
