//! torchrun names the program that it started in its banner, and that program is our wrapper.

use super::folder::RunFolder;
use crate::model::{Note, NoteCode};
use crate::rundir;

/// The banner is the last thing that torchrun prints, though it may hold a traceback for each rank.
const TAIL_BYTES: u64 = 1 << 20;

/// What the banner means, if the launcher printed it.
pub fn explanation(run: &RunFolder) -> Option<Note> {
    for part in &run.parts {
        let Some(program) = &part.plan.program else {
            continue;
        };
        let banner = format!("{} FAILED", rundir::name_of(program));
        let has_failed = part
            .end
            .as_ref()
            .is_some_and(|end| end.exit_code != Some(0));
        let shows_it = |name: &&str| {
            rundir::read_tail(&part.folder.join(name), TAIL_BYTES)
                .is_some_and(|tail| tail.contains(&banner))
        };
        if has_failed && rundir::OUTPUT.iter().any(shows_it) {
            let message = format!(
                "torchrun's \"{banner}\" means that your program failed; cutriage only started its ranks"
            );
            return Some(Note::new(NoteCode::Launcher, message));
        }
    }
    None
}
