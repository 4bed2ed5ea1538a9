//! The probe's lines in `python-notes.tsv`: whether it attached, and how processes ended.

use std::collections::{HashMap, HashSet};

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
    pub fn parse(text: &str) -> ProbeNotes {
        let mut notes = ProbeNotes::default();
        for line in text.lines() {
            let fields: Vec<&str> = line.splitn(3, '\t').collect();
            if let [pid, event, detail] = fields[..]
                && let Ok(pid) = pid.parse()
            {
                notes.add(pid, event, detail);
            }
        }
        notes
    }

    fn add(&mut self, pid: u32, event: &str, detail: &str) {
        match event {
            "loaded" => drop(self.loaded.insert(pid)),
            "failed" => self.add_failure(detail),
            "probe-waiting" => self.has_waited = true,
            "probe-attached" => self.torch = Some(detail.into()),
            "probe-old-torch" => self.old_torch = Some(detail.into()),
            "probe-failed" => self.failures.push(detail.into()),
            "probe-skipped" => self.skipped.push(detail.into()),
            "uncaught" => drop(self.uncaught.insert(pid, detail.into())),
            "uncaught-operation" => {
                let numbers = self.uncaught_operations.entry(pid).or_default();
                numbers.extend(detail.parse::<u64>());
            }
            "child-killed" => {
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
