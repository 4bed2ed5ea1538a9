//! The registry of the evidence that a rank can leave in its folder.
//!
//! The analysis reads, the wrapper masks and a ticket packs what is listed here, so a new kind
//! of evidence is one entry, and one `Reader` if none of these can read it.

use super::disk::{list, name_of};
use super::names::{
    CELL_ERRORS, CELLS, DEBUG_LOG, DUMP_ENDING, GDB_LOG, KERNEL_LOG, OUTPUT, PROBE_OPERATORS,
    PROBE_PROCESS, PROBE_RING, PYTHON_NOTES, SANITIZER_LOG, SANITIZER_XML, STACKS,
};
use super::roster::TEST_JOURNAL;
use std::path::{Path, PathBuf};

pub struct EvidenceFile {
    pub name: FileName,
    pub reader: EvidenceReader,
    pub masking: Masking,
}

#[derive(Clone, Copy)]
pub enum FileName {
    /// Each of these that is there, in this order.
    Exactly(&'static [&'static str]),
    /// Every file whose name holds this, as when each process writes its own.
    Containing(&'static str),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum EvidenceReader {
    /// The sanitizer's text log and its XML, read side by side. Only they can prove a check.
    Sanitizer,
    /// Any text that may show a fault.
    Log,
    CoreDump,
    /// Which tests ran, and how each ended.
    TestJournal,
    /// Where a rank was when its job was ended. It means something only beside the other ranks'.
    Stacks,
    /// It shows no fault, but helps a person who looks into the run.
    None,
}

/// How secrets are kept out of a file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Masking {
    /// We write it, and mask it on the way.
    AsItIsWritten,
    /// Another program writes it, and the wrapper masks it when the rank ends.
    WhenTheRankEnds,
    /// It holds nothing from the job's arguments or environment.
    NotNeeded,
    /// It is binary and can hold the job's data, so a ticket leaves it out unless asked.
    Impossible,
}

/// In the order of reading. Dumps come after the kernel log, whose Xids give them their page.
pub const EVIDENCE_FILES: &[EvidenceFile] = &[
    EvidenceFile {
        name: FileName::Exactly(&[SANITIZER_LOG, SANITIZER_XML]),
        reader: EvidenceReader::Sanitizer,
        masking: Masking::WhenTheRankEnds,
    },
    EvidenceFile {
        name: FileName::Exactly(&[GDB_LOG]),
        reader: EvidenceReader::Log,
        masking: Masking::WhenTheRankEnds,
    },
    EvidenceFile {
        name: FileName::Exactly(&[KERNEL_LOG]),
        reader: EvidenceReader::Log,
        masking: Masking::NotNeeded,
    },
    EvidenceFile {
        name: FileName::Exactly(&OUTPUT),
        reader: EvidenceReader::Log,
        masking: Masking::AsItIsWritten,
    },
    EvidenceFile {
        name: FileName::Exactly(&[TEST_JOURNAL]),
        reader: EvidenceReader::TestJournal,
        masking: Masking::WhenTheRankEnds,
    },
    EvidenceFile {
        name: FileName::Containing(DUMP_ENDING),
        reader: EvidenceReader::CoreDump,
        masking: Masking::Impossible,
    },
    EvidenceFile {
        name: FileName::Exactly(&[CELL_ERRORS]),
        reader: EvidenceReader::Log,
        masking: Masking::WhenTheRankEnds,
    },
    EvidenceFile {
        name: FileName::Exactly(&[PYTHON_NOTES, CELLS]),
        reader: EvidenceReader::None,
        masking: Masking::WhenTheRankEnds,
    },
    EvidenceFile {
        name: FileName::Exactly(&[STACKS]),
        reader: EvidenceReader::Stacks,
        masking: Masking::AsItIsWritten,
    },
    EvidenceFile {
        name: FileName::Exactly(&[DEBUG_LOG]),
        reader: EvidenceReader::None,
        masking: Masking::AsItIsWritten,
    },
    // The probe's record can hold the job's arguments and source. `analysis::explain` reads it.
    EvidenceFile {
        name: FileName::Exactly(&[PROBE_PROCESS, PROBE_OPERATORS, PROBE_RING]),
        reader: EvidenceReader::None,
        masking: Masking::Impossible,
    },
];

impl EvidenceFile {
    /// The entry for a file of this name.
    pub fn called(name: &str) -> Option<&'static EvidenceFile> {
        EVIDENCE_FILES.iter().find(|entry| match entry.name {
            FileName::Exactly(names) => names.contains(&name),
            FileName::Containing(part) => name.contains(part),
        })
    }

    /// The files of this kind in a rank's folder.
    pub fn paths_in(&self, folder: &Path) -> Vec<PathBuf> {
        let mut paths = match self.name {
            FileName::Exactly(names) => names.iter().map(|name| folder.join(name)).collect(),
            FileName::Containing(part) => {
                let mut paths = list(folder);
                paths.retain(|path| name_of(path).contains(part));
                paths
            }
        };
        paths.retain(|path| path.is_file());
        paths
    }
}
