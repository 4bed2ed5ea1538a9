//! Failed calls and Xids that are no fault by themselves.

use crate::ingest::limits;
use crate::knowledge::{Xid, XidRole};
use crate::model::{CountedError, Kind, Note, NoteCode, Record, Report};
use crate::text;

/// `cudaErrorMemoryAllocation`, and the driver's `CUDA_ERROR_OUT_OF_MEMORY`.
const OUT_OF_MEMORY: u32 = 2;

#[derive(Default)]
pub struct MinorErrors {
    /// A dead context makes calls fail.
    failed_calls: Vec<CountedError>,
    /// Only failing hardware explains these.
    xids: Vec<CountedError>,
    /// No fault explains a lack of memory.
    out_of_memory: Vec<CountedError>,
}

impl MinorErrors {
    pub fn is_minor(record: &Record) -> bool {
        record.kind == Kind::ApiError
            || record
                .xid
                .is_some_and(|xid| Xid::get(xid).role == XidRole::Note)
    }

    pub fn add(&mut self, record: &Record) {
        let list = if record.xid.is_some() {
            &mut self.xids
        } else if record
            .api
            .as_ref()
            .is_some_and(|api| api.code == Some(OUT_OF_MEMORY))
        {
            &mut self.out_of_memory
        } else {
            &mut self.failed_calls
        };
        let summary = if list.len() < limits::NOTES {
            summary_of(record)
        } else {
            "other API errors".into()
        };
        let ranks = Vec::from_iter(record.rank);
        CountedError {
            summary,
            count: 1,
            ranks,
            example: record.message.clone(),
        }
        .add_to(list);
    }

    /// Files each as aftermath if a finding of the report explains it, and otherwise as a note.
    pub fn file_in(self, report: &mut Report) {
        let is_dead = report
            .all_findings()
            .any(|finding| finding.record.kind.kills_context());
        let is_hardware = report
            .findings
            .iter()
            .any(|finding| finding.record.kind == Kind::GpuHardware);
        for error in self.failed_calls {
            if is_dead {
                error.add_to(&mut report.aftermath);
            } else {
                report.warnings.push(as_note(error));
            }
        }
        for error in self.xids {
            if is_hardware {
                error.add_to(&mut report.aftermath);
            } else {
                report.warnings.push(as_note(error));
            }
        }
        report
            .warnings
            .extend(self.out_of_memory.into_iter().map(as_note));
    }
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
