//! Leaving PyTorch's cache on for a job that would break without it.

use super::flags::tool_in;
use super::planned::Request;
use crate::base::text;
use crate::knowledge::table;
use crate::launch::launcher::Recognised;
use crate::launch::notebook;
use crate::launch::notebook::NotebookFile;
use crate::model::{KEEP_CACHE, NO_CACHE, Note};
use crate::rundir;
use crate::rundir::Plan;
use serde::Deserialize;
use std::ffi::OsString;
use std::path::Path;

table!(NEEDS_CACHE: JobsThatNeedIt = "needs-cache.toml");

/// How much of a script is searched for what it uses.
pub const MOST_SOURCE_BYTES: u64 = 1 << 20;

#[derive(Deserialize)]
struct JobsThatNeedIt {
    job: Vec<JobThatNeedsIt>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct JobThatNeedsIt {
    because: String,
    programs: Vec<String>,
    phrases: Vec<String>,
    beside: Vec<String>,
    exact: Option<String>,
}

impl JobThatNeedsIt {
    /// `code` is the command and the source of its scripts.
    fn is_this(&self, programs: &[OsString], code: &str) -> bool {
        let mentions = |phrases: &[String]| phrases.iter().any(|phrase| code.contains(phrase));
        let is_in_code =
            mentions(&self.phrases) && (self.beside.is_empty() || mentions(&self.beside));
        is_in_code
            || programs
                .iter()
                .any(|program| self.is_run_by(program.as_ref()))
    }

    fn is_run_by(&self, program: &Path) -> bool {
        let name = rundir::name_of(program);
        self.programs.iter().any(|known| text::fits(known, &name))
    }

    fn note(&self) -> Note {
        let fix = match &self.exact {
            Some(options) => format!("For an exact check, set {NO_CACHE}=1 and give it {options}."),
            None => {
                format!("If this run does not use that code, {NO_CACHE}=1 gives an exact check.")
            }
        };
        Note::pooled(&self.because).with_fix(fix)
    }
}

/// Leaves the cache on if the user or the job asks for that, and notes why it is on.
pub fn settle(plan: &mut Plan, request: &Request, found: &Recognised) {
    // The user's own value wins.
    let assigned = found.assigned(NO_CACHE).map(Into::into);
    if let Some(value) = assigned.or(std::env::var_os(NO_CACHE)) {
        if value != "1" && turns_it_off(plan) {
            plan.warnings.push(Note::pooled(&format!(
                "you set {NO_CACHE} to something other than 1"
            )));
        }
        return;
    }
    if !turns_it_off(plan) {
        // A pool hides nothing from the other tools.
        if matches!(tool_in(&plan.flags), Some("memcheck" | "initcheck")) {
            let because = format!("the {} profile leaves it on", plan.profile);
            plan.warnings.push(Note::pooled(&because));
        }
    } else if request.check.keep_cache {
        leave_on(plan, Note::pooled(&format!("the check had {KEEP_CACHE}")));
    } else if let Some(job) = known_job(request, found) {
        leave_on(plan, job.note());
    }
}

/// Whether the job is known to fail while the cache is off.
pub fn needs_cache(request: &Request, found: &Recognised) -> bool {
    known_job(request, found).is_some()
}

fn known_job(request: &Request, found: &Recognised) -> Option<&'static JobThatNeedsIt> {
    let code = code_of(request, found);
    let mut known = NEEDS_CACHE.job.iter();
    known.find(|job| job.is_this(&found.programs, &code))
}

/// Changes the plan of a job that has just failed for lack of the cache.
pub fn keep_cache(plan: &mut Plan) {
    leave_on(plan, Note::pooled("the job failed without it"));
    plan.check.keep_cache = true;
}

fn turns_it_off(plan: &Plan) -> bool {
    plan.variables
        .iter()
        .any(|variable| variable.name == NO_CACHE)
}

fn leave_on(plan: &mut Plan, why: Note) {
    plan.variables.retain(|variable| variable.name != NO_CACHE);
    plan.warnings.push(why);
}

/// The command, and the code of the Python scripts and notebooks that it names.
pub fn code_of(request: &Request, found: &Recognised) -> String {
    let mut code = text::shell_line(&request.command);
    for program in &found.programs {
        code += &python_code(program.as_ref()).unwrap_or_default();
    }
    for word in &request.command {
        code += &notebook_code(word.as_ref()).unwrap_or_default();
    }
    code
}

/// The lines of a Python script that are not comments.
fn python_code(path: &Path) -> Option<String> {
    if path.extension()? != "py" || !path.is_file() {
        return None;
    }
    let source = rundir::read_head(path, MOST_SOURCE_BYTES)?;
    Some(without_comments(&source))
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
