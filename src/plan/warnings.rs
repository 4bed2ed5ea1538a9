//! Warnings about jobs that the profile is known to break or to misjudge.

use super::flags;
use super::request::Request;
use crate::knowledge::{Circumstances, RunCondition, SANITIZER_BUGS, filters_launches, table};
use crate::launcher::Recognised;
use crate::model::{Note, NoteCode};
use crate::notebook::{self, NotebookFile};
use crate::profile::Profile;
use crate::rundir::Plan;
use crate::{rundir, text};
use serde::Deserialize;
use std::ffi::OsString;
use std::io::Read;
use std::path::Path;

table!(GRAPHS: GraphCaptures = "graphs.toml");

const NO_CACHE: &str = "PYTORCH_NO_CUDA_MEMORY_CACHING";
const MOST_SOURCE_BYTES: u64 = 1 << 20;

#[derive(Deserialize)]
struct GraphCaptures {
    capture: Vec<GraphCapture>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct GraphCapture {
    name: String,
    programs: Vec<String>,
    phrases: Vec<String>,
    unless: Vec<String>,
    /// The program's own option for running without graphs.
    turn_off: Option<String>,
}

impl GraphCapture {
    /// `words` are the command and the source of its scripts.
    fn happens_in(&self, programs: &[OsString], words: &str) -> bool {
        let mentions =
            |phrases: &[String]| phrases.iter().any(|phrase| words.contains(phrase.as_str()));
        let is_run = programs
            .iter()
            .any(|program| self.is_done_by(program.as_ref()));
        (is_run || mentions(&self.phrases)) && !mentions(&self.unless)
    }

    fn is_done_by(&self, program: &Path) -> bool {
        let name = rundir::name_of(program);
        self.programs
            .iter()
            .any(|known| match known.strip_suffix('*') {
                Some(start) => name.starts_with(start),
                None => name == *known,
            })
    }
}

/// A warning if the profile turns PyTorch's cache off under a job that captures CUDA graphs.
pub fn needs_cache(request: &Request, profile: &Profile, found: &Recognised) -> Option<Note> {
    let is_the_users_choice =
        std::env::var_os(NO_CACHE).is_some() || found.assigned(NO_CACHE).is_some();
    if profile.variable(NO_CACHE).is_none() || is_the_users_choice {
        return None;
    }
    let mut words = text::shell_line(&request.command);
    for program in &found.programs {
        words += &python_code(program.as_ref()).unwrap_or_default();
    }
    for word in &request.command {
        words += &notebook_code(word.as_ref()).unwrap_or_default();
    }
    let mut captures = GRAPHS.capture.iter();
    let capture = captures.find(|capture| capture.happens_in(&found.programs, &words))?;
    let message = format!(
        "{} captures CUDA graphs, which fails while the {} profile has PyTorch's cache off",
        capture.name, profile.name
    );
    let mut fix = "Use --profile cached".to_owned();
    if let Some(option) = &capture.turn_off {
        fix += &format!(", or give {} its {option} for a closer check", capture.name);
    }
    Some(Note::new(NoteCode::NeedsCache, message).with_fix(fix + "."))
}

/// The lines of a Python script that are not comments.
fn python_code(path: &Path) -> Option<String> {
    if path.extension()? != "py" || !path.is_file() {
        return None;
    }
    let mut bytes = Vec::new();
    let file = std::fs::File::open(path).ok()?;
    file.take(MOST_SOURCE_BYTES).read_to_end(&mut bytes).ok()?;
    Some(without_comments(&String::from_utf8_lossy(&bytes)))
}

fn notebook_code(path: &Path) -> Option<String> {
    if !notebook::is_notebook(path) {
        return None;
    }
    let file = NotebookFile::read(path).ok()?;
    Some(
        file.code_cells()
            .map(|cell| without_comments(&cell.source()))
            .collect(),
    )
}

fn without_comments(source: &str) -> String {
    let mut code = String::new();
    for line in source.lines() {
        if !line.trim_start().starts_with('#') {
            code.push('\n');
            code.push_str(line);
        }
    }
    code
}

/// Warnings about the false reports that `plan` may get from a sanitizer of this version, or of any if it is unknown.
pub fn false_reports(plan: &Plan, sanitizer: Option<&str>) -> Vec<Note> {
    let mut run = Circumstances {
        sanitizer: sanitizer.map(String::from),
        ..Circumstances::default()
    };
    if !plan.rank_sources.is_empty() && (plan.ranks_asked != Some(1) || plan.spans_nodes) {
        run.conditions.push(RunCondition::SeveralRanks);
    }
    if plan
        .flags
        .iter()
        .any(|flag| filters_launches(&flag.name, &flag.value))
    {
        run.conditions.push(RunCondition::KernelFilter);
    }
    let tool = flags::tool_in(&plan.flags).unwrap_or_default();
    let mut notes = Vec::new();
    for bug in SANITIZER_BUGS.to_warn_of(tool, &run) {
        notes.push(Note {
            fix: bug.fix.clone(),
            ..Note::new(NoteCode::FalseReports, bug.statement())
        });
    }
    notes
}
