//! Evidence that was deleted, emptied or damaged after the run. A fault may have gone with it.

use super::folder::{RunFolder, Start};
use super::test_results::is_pytest;
use crate::model::{Note, NoteCode};
use crate::rundir;
use crate::rundir::{Engine, Plan};
use std::path::Path;

const FIX: &str = "Put the file back as the run left it. cutriage also reads it gzipped, with .gz after its name.";

/// The starts must have their results.
pub fn gaps(run: &RunFolder) -> Vec<Note> {
    let mut problems = Vec::new();
    for part in &run.parts {
        // Only a launcher has output of its own.
        let has_ended = part.end.as_ref().is_some_and(|end| end.error.is_none());
        if has_ended && !part.plan.launchers.is_empty() {
            problems.extend(size_of(&part.folder.join(rundir::OUTPUT[0])).err());
        }
    }
    for start in &run.starts {
        let written = start.status.evidence_files.as_deref().unwrap_or_default();
        for name in written {
            let path = start.folder.join(rundir::file_name(name));
            match size_of(&path) {
                Ok(0) => problems.push(format!("{} has been emptied", rundir::shown(&path))),
                Ok(_) => {}
                Err(problem) => problems.push(problem),
            }
        }
        for name in always_written(start, run.plan_of(start)) {
            if !written.iter().any(|known| known == name) {
                problems.extend(size_of(&start.folder.join(name)).err());
            }
        }
    }
    let gap = |problem| {
        let message = format!("{problem}, so a fault that it showed may be lost");
        Note::new(NoteCode::Damaged, message).with_fix(FIX)
    };
    problems.into_iter().map(gap).collect()
}

/// What the rank must have had, even if its status does not list its files, as in release 0.1.
fn always_written(start: &Start, plan: &Plan) -> Vec<&'static str> {
    let status = &start.status;
    let mut names = Vec::new();
    // A session in the debugger has the terminal to itself.
    if status.exit_code.is_none() || status.error.is_some() || plan.engine == Engine::Gdb {
        return names;
    }
    names.push(rundir::OUTPUT[0]);
    if status.evidence_files.is_none() {
        if rundir::is_stored(&start.folder.join(rundir::SANITIZER_XML)) {
            names.push(rundir::SANITIZER_LOG);
        }
        // Without the journal, a known fault would seem to be all that went wrong.
        let ran_pytest = plan.python_hook && plan.command.iter().any(|word| is_pytest(word));
        if ran_pytest && start.result.ended_context {
            names.push(rundir::TEST_JOURNAL);
        }
    }
    names
}

/// Or else what is wrong with the file.
fn size_of(path: &Path) -> Result<u64, String> {
    rundir::unpacked_size(path).map_err(|error| match error.kind() {
        std::io::ErrorKind::NotFound => format!("{} is missing", rundir::shown(path)),
        _ => format!(
            "{} is damaged ({error})",
            rundir::shown(&rundir::as_stored(path))
        ),
    })
}
