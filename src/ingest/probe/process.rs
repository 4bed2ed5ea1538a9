//! One probed process: its operators, its ring of recent calls, and its failures.
//!
//! The process may have died in the middle of any write, so what cannot be read is passed over.

use super::call::{CallEntry, ProbedOperator, RecordedCall};
use crate::python::notes;
use crate::python::notes::HookEvent;
use crate::rundir;
use serde::Deserialize;
use std::collections::{BTreeMap, HashMap, HashSet};
use std::path::{Path, PathBuf};

const SLOT_BYTES: usize = 2048;

/// `process.json`.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct PythonProcess {
    pub pid: u32,
    pub parent: u32,
    pub main_thread: u64,
    pub host: String,
    /// Its interpreter.
    pub python: PathBuf,
    /// The variables that chose its libraries and GPUs.
    pub variables: BTreeMap<String, String>,
    #[serde(skip)]
    pub folder: PathBuf,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum ProbeFailureKind {
    /// The GPU's context was alive before the operation, and dead after it.
    Device,
    /// The context died while no operation was running.
    BetweenOperations,
    /// A tensor on a GPU held a bad value. The operation had yet to run.
    BadValue,
    /// The operation raised an exception, and the GPU lived on.
    Raised,
    /// The operation wrote beside an argument, as `overrun.json` says.
    Overrun,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
pub struct PythonError {
    pub class: String,
    /// Its first line.
    pub message: String,
}

#[derive(Debug)]
pub struct ProbeFailure {
    pub kind: ProbeFailureKind,
    /// The number of the call that failed.
    pub number: u64,
    pub error: PythonError,
    /// The ring as it then was, oldest first.
    pub calls: Vec<RecordedCall>,
}

#[derive(Deserialize)]
struct FailureFile {
    kind: ProbeFailureKind,
    number: u64,
    /// The thread that met it. Older folders lack this.
    thread: Option<u64>,
    #[serde(default)]
    error: PythonError,
    slots: Vec<RingSlot>,
}

#[derive(Deserialize)]
struct RingSlot {
    running: bool,
    entry: CallEntry,
}

impl FailureFile {
    fn into_failure(self, operators: &HashMap<u64, ProbedOperator>) -> ProbeFailure {
        let mut failure = ProbeFailure {
            kind: self.kind,
            number: self.number,
            error: self.error,
            calls: with_operators(self.slots, operators),
        };
        // A function that launches a kernel may go on to call an operator, which then finds the context dead.
        let encloses =
            |call: &&RecordedCall| call.is_running && Some(call.entry.thread) == self.thread;
        if failure.kind == ProbeFailureKind::BetweenOperations
            && let Some(enclosing) = failure.calls.iter().rfind(encloses)
        {
            failure.kind = ProbeFailureKind::Device;
            failure.number = enclosing.entry.number;
        }
        failure
    }
}

impl PythonProcess {
    pub fn all_in(rank_folder: &Path) -> Vec<PythonProcess> {
        let mut processes = Vec::new();
        for folder in rundir::list(&rank_folder.join(rundir::PROBE)) {
            if let Ok(process) = rundir::read_json(&folder.join(rundir::PROBE_PROCESS)) {
                processes.push(PythonProcess { folder, ..process });
            }
        }
        processes
    }

    /// The last calls that it made, oldest first.
    pub fn calls(&self) -> Vec<RecordedCall> {
        let ring = rundir::read(&self.folder.join(rundir::PROBE_RING)).unwrap_or_default();
        let read_long = |slot| rundir::read(&self.folder.join(format!("long-{slot}.json"))).ok();
        with_operators(parse_ring(&ring, read_long), &self.operators())
    }

    /// Oldest first.
    pub fn failures(&self) -> Vec<ProbeFailure> {
        let mut files: Vec<FailureFile> = Vec::new();
        for path in rundir::list(&self.folder) {
            let name = rundir::name_of(&path);
            if name.starts_with("failure-") && rundir::unzipped_name(&name).ends_with(".json") {
                files.extend(rundir::read_json::<FailureFile>(&path));
            }
        }
        if files.is_empty() {
            return Vec::new();
        }
        files.sort_by_key(|file| file.number);
        let operators = self.operators();
        let mut failures = Vec::new();
        for file in files {
            failures.push(file.into_failure(&operators));
        }
        failures
    }

    /// For an entry that is no longer in the ring.
    pub fn call_of(&self, entry: CallEntry) -> Option<RecordedCall> {
        let running = false;
        with_operators(vec![RingSlot { running, entry }], &self.operators()).pop()
    }

    /// Where the real inputs of a call are, if they were asked for.
    pub fn inputs_of(&self, call: &RecordedCall) -> PathBuf {
        self.folder.join(format!("inputs-{}.pt", call.entry.number))
    }

    fn operators(&self) -> HashMap<u64, ProbedOperator> {
        let bytes = rundir::read(&self.folder.join(rundir::PROBE_OPERATORS)).unwrap_or_default();
        let mut operators = HashMap::new();
        for line in bytes.split(|byte| *byte == b'\n') {
            if let Ok(operator) = serde_json::from_slice::<ProbedOperator>(line) {
                operators.insert(operator.number, operator);
            }
        }
        operators
    }
}

/// A slot is `R` or `D`, then a line of JSON. With an empty line, the JSON is in a file of its own.
fn parse_ring(ring: &[u8], read_long: impl Fn(usize) -> Option<Vec<u8>>) -> Vec<RingSlot> {
    let mut slots = Vec::new();
    for (number, slot) in ring.chunks(SLOT_BYTES).enumerate() {
        let running = match slot[0] {
            b'R' => true,
            b'D' => false,
            _ => continue,
        };
        let json = match memchr::memchr(b'\n', slot) {
            Some(1) => read_long(number).unwrap_or_default(),
            Some(end) => slot[1..end].to_vec(),
            None => continue,
        };
        if let Ok(entry) = serde_json::from_slice(&json) {
            slots.push(RingSlot { running, entry });
        }
    }
    slots
}

fn with_operators(
    slots: Vec<RingSlot>,
    operators: &HashMap<u64, ProbedOperator>,
) -> Vec<RecordedCall> {
    let mut calls = Vec::new();
    for slot in slots {
        if let Some(operator) = operators.get(&slot.entry.operator) {
            calls.push(RecordedCall {
                operator: operator.clone(),
                entry: slot.entry,
                is_running: slot.running,
            });
        }
    }
    calls.sort_by_key(|call| call.entry.number);
    calls
}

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
    /// It slept until this many optimizer steps had finished.
    pub from_step: u64,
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
            HookEvent::ProbeAsleep => self.from_step = detail.parse().unwrap_or(0),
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

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    fn ring(slots: &[&str]) -> Vec<u8> {
        let mut ring = Vec::new();
        for slot in slots {
            ring.extend(slot.bytes());
            ring.resize(ring.len().next_multiple_of(SLOT_BYTES), 0);
        }
        ring
    }

    #[test]
    fn a_torn_slot_is_passed_over_and_a_long_one_is_read_from_its_file() {
        let bytes = ring(&["D{\"number\":4}\nold text\n", "R{\"numb", "R\n"]);
        let slots = parse_ring(&bytes, |slot| {
            Some(format!("{{\"number\":{}}}", slot + 10).into())
        });
        let read: Vec<_> = slots
            .iter()
            .map(|slot| (slot.entry.number, slot.running))
            .collect();
        assert_eq!(read, [(4, false), (12, true)]);
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn damage_to_one_slot_loses_no_other(damage in proptest::collection::vec(any::<u8>(), 0..SLOT_BYTES)) {
            let mut bytes = ring(&["D{\"number\":1}\n", "R{\"number\":2}\n"]);
            bytes[..damage.len()].copy_from_slice(&damage);
            let slots = parse_ring(&bytes, |_| None);
            prop_assert_eq!(slots.last().map(|slot| slot.entry.number), Some(2));
        }
    }
}
