//! Failed calls and Xids that are no fault by themselves, and the failed copies that are one unless a fault is beside them.

use super::cause::as_aftermath;
use crate::base::text;
use crate::ingest::limits;
use crate::knowledge::{Xid, XidRole, caller_in, user_made_the_call};
use crate::model::{
    CountedError, Explained, Finding, Kind, Note, NoteCode, Observed, Record, Relation,
};
use std::collections::{BTreeMap, BTreeSet};

/// `cudaErrorMemoryAllocation`, and the driver's `CUDA_ERROR_OUT_OF_MEMORY`.
const OUT_OF_MEMORY: u32 = 2;

/// A library may try a copy and do without it, but the user's own code goes on with data that never arrived.
pub fn is_users_failed_copy(record: &Record) -> bool {
    let call = record.failed_call().unwrap_or_default();
    record.kind == Kind::ApiError
        && (call.contains("Memcpy") || call.contains("Memset"))
        && user_made_the_call(&record.host_stack)
}

#[derive(Default)]
pub struct MinorErrors {
    /// The ranks of this unit that have had a fault.
    faulted: BTreeSet<Option<u32>>,
    /// The failed calls of this unit's other ranks, which may yet have one.
    undecided: BTreeMap<Option<u32>, Vec<CountedError>>,
    /// These may be what caused a fault.
    before_fault: Vec<CountedError>,
    /// A dead context makes calls fail.
    after_fault: Vec<CountedError>,
    without_fault: Vec<CountedError>,
    /// Only failing hardware explains these.
    xids: Vec<CountedError>,
}

impl MinorErrors {
    pub fn is_minor(record: &Record) -> bool {
        record.kind == Kind::ApiError
            || (record.xid.is_some() && Xid::of(record).role == XidRole::Note)
    }

    pub fn add(&mut self, record: &Record) {
        let mut error = CountedError {
            summary: summary_of(record),
            count: 1,
            ranks: Vec::from_iter(record.rank),
            example: record.message.clone(),
        };
        // No fault explains a lack of memory.
        let lacks_memory = record.error_code() == Some(OUT_OF_MEMORY);
        if record.xid.is_some() {
            add_within_limit(error, &mut self.xids);
        } else if !self.faulted.contains(&record.rank) {
            add_caller(&mut error, record);
            if self.undecided.len() >= limits::WRITERS {
                self.settle_undecided();
            }
            add_within_limit(error, self.undecided.entry(record.rank).or_default());
        } else if lacks_memory {
            add_within_limit(error, &mut self.without_fault);
        } else {
            add_within_limit(error, &mut self.after_fault);
        }
    }

    pub fn note_fault(&mut self, rank: Option<u32>) {
        if self.faulted.len() < limits::WRITERS {
            self.faulted.insert(rank);
        }
        for error in self.undecided.remove(&rank).unwrap_or_default() {
            add_within_limit(error, &mut self.before_fault);
        }
    }

    /// In a process with a new fault, a failed copy is only a clue to that, or its aftermath. This lends such copies
    /// to their faults. A unit's `findings` are in the order in which they happened.
    pub fn take_copies_beside_a_fault(&mut self, findings: &mut Vec<Finding>) {
        for at in (0..findings.len()).rev() {
            let copy = &findings[at];
            if copy.record.kind != Kind::FailedCopy || copy.suppressed_by.is_some() {
                continue;
            }
            let Some(fault) = fault_in_its_process(copy, findings) else {
                continue;
            };
            let mut error = as_aftermath(copy);
            if fault_in_its_process(copy, &findings[..at]).is_some() {
                add_within_limit(error, &mut self.after_fault);
            } else {
                error.summary = summary_of(&copy.record);
                add_caller(&mut error, &copy.record);
                add_within_limit(error, &mut self.before_fault);
            }
            let explained = Explained {
                relation: Relation::Aftermath,
                finding: copy.clone(),
            };
            findings[fault].explains.push(explained);
            findings.remove(at);
        }
    }

    pub fn end_unit(&mut self) {
        self.faulted.clear();
        self.settle_undecided();
    }

    fn settle_undecided(&mut self) {
        for error in std::mem::take(&mut self.undecided).into_values().flatten() {
            add_within_limit(error, &mut self.without_fault);
        }
    }

    /// Files each as aftermath if a finding of the report explains it, and otherwise as a note.
    pub fn file_in(self, observed: &mut Observed) {
        for error in self.before_fault {
            let clue = "That came before the fault, and may be its cause.";
            observed.warnings.push(as_note(error).with_fix(clue));
        }
        for error in self.after_fault {
            error.add_to(&mut observed.aftermath);
        }
        let is_hardware = observed
            .findings
            .first()
            .is_some_and(|finding| finding.record.kind == Kind::GpuHardware);
        for error in self.xids {
            if is_hardware {
                error.add_to(&mut observed.aftermath);
            } else {
                observed.warnings.push(as_note(error));
            }
        }
        observed
            .warnings
            .extend(self.without_fault.into_iter().map(as_note));
    }
}

/// Where the first fault of its process is among `others`, if each rank that had `copy` had one.
fn fault_in_its_process(copy: &Finding, others: &[Finding]) -> Option<usize> {
    let is_fault = |other: &Finding| {
        other.record.may_have_ended_context()
            && other.record.sanitizer_run == copy.record.sanitizer_run
    };
    let of_rank = |rank: &u32| {
        others
            .iter()
            .position(|other| is_fault(other) && other.ranks.contains(rank))
    };
    let faults: Vec<usize> = copy.ranks.iter().map(of_rank).collect::<Option<_>>()?;
    faults
        .first()
        .copied()
        .or_else(|| others.iter().position(is_fault))
}

fn add_caller(error: &mut CountedError, record: &Record) {
    if let Some(caller) = caller_in(&record.host_stack) {
        error.summary += &format!(", from {caller}");
    }
}

fn add_within_limit(mut error: CountedError, list: &mut Vec<CountedError>) {
    if list.len() >= limits::NOTES && !list.iter().any(|known| known.summary == error.summary) {
        error.summary = "other API errors".into();
    }
    error.add_to(list);
}

fn summary_of(record: &Record) -> String {
    let api = record.api.clone().unwrap_or_default();
    match (api.call, api.error, api.code) {
        (Some(call), Some(error), _) => format!("{call} returned {error}"),
        (Some(call), None, Some(code)) => format!("{call} returned error {code}"),
        _ => record.headline(),
    }
}

fn as_note(error: CountedError) -> Note {
    let mut message = error.summary;
    if error.count > 1 {
        message += &format!(" ({})", text::count(error.count, "time"));
    }
    Note {
        ranks: error.ranks,
        ..Note::new(NoteCode::MinorError, message)
    }
}
