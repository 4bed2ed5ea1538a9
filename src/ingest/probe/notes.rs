//! The probe's lines in `python-notes.tsv`: whether it attached, and how processes ended.

use crate::python::notes::{self, HookEvent};
use std::collections::{HashMap, HashSet};
use std::path::Path;

/// A part of the hook or the probe that raised an exception.
#[derive(Debug)]
pub struct LostPart {
    pub name: String,
    pub error: String,
}

#[derive(Debug, Default)]
pub struct ProbeNotes {
    /// The Python processes that loaded the hook.
    pub loaded: HashSet<u32>,
    /// The probe started in some process, and waited for PyTorch to be imported.
    pub has_waited: bool,
    /// The version of PyTorch that the probe attached to.
    pub torch: Option<String>,
    /// The version of a PyTorch that is too old for it.
    pub old_torch: Option<String>,
    /// Why the probe as a whole could not start.
    pub failures: Vec<String>,
    /// The first failure of each part.
    pub lost_parts: Vec<LostPart>,
    /// Operations that it could not record or check.
    pub skipped: Vec<String>,
    /// The signal that killed each process whose Python parent saw it die.
    pub killed: HashMap<u32, i32>,
    /// The text of the exception that ended each process.
    pub uncaught: HashMap<u32, String>,
    /// For each process, the operations whose errors led to that exception.
    pub uncaught_operations: HashMap<u32, Vec<u64>>,
}

impl ProbeNotes {
    pub fn read(rank_folder: &Path) -> ProbeNotes {
        let mut all = ProbeNotes::default();
        for note in notes::read(rank_folder) {
            all.add(note.pid, note.event, &note.detail);
        }
        all
    }

    fn add(&mut self, pid: u32, event: HookEvent, detail: &str) {
        match event {
            HookEvent::Loaded => drop(self.loaded.insert(pid)),
            HookEvent::Failed => self.add_failure(detail),
            HookEvent::ProbeWaiting => self.has_waited = true,
            HookEvent::ProbeAttached => self.torch = Some(detail.into()),
            HookEvent::ProbeOldTorch => self.old_torch = Some(detail.into()),
            HookEvent::ProbeFailed => self.failures.push(detail.into()),
            HookEvent::ProbeSkipped => self.skipped.push(detail.into()),
            HookEvent::Uncaught => drop(self.uncaught.insert(pid, detail.into())),
            HookEvent::UncaughtOperation => {
                let numbers = self.uncaught_operations.entry(pid).or_default();
                numbers.extend(detail.parse::<u64>());
            }
            HookEvent::ChildKilled => {
                if let Some((child, signal)) = detail.split_once(' ')
                    && let (Ok(child), Ok(signal)) = (child.parse(), signal.parse())
                {
                    self.killed.insert(child, signal);
                }
            }
            _ => {}
        }
    }

    /// The detail is `PART: ERROR`. To the hook, the whole probe is one part.
    fn add_failure(&mut self, detail: &str) {
        let (name, error) = detail.split_once(": ").unwrap_or((detail, ""));
        if name == "probe" {
            self.failures.push(error.into());
        } else if self.lost_parts.iter().all(|part| part.name != name) {
            self.lost_parts.push(LostPart {
                name: name.into(),
                error: error.into(),
            });
        }
    }
}
