//! The probe's lines in `python-notes.tsv`: whether it attached, and how processes ended.

use std::collections::{HashMap, HashSet};

#[derive(Debug, Default)]
pub struct ProbeNotes {
    /// The Python processes that loaded the hook.
    pub loaded: HashSet<u32>,
    /// The version of PyTorch that the probe attached to.
    pub torch: Option<String>,
    /// The version of a PyTorch that is too old for it.
    pub old_torch: Option<String>,
    /// Why the probe, or a part of it, could not start.
    pub failures: Vec<String>,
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
}
