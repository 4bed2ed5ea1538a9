//! The one registry of what a run folder holds: its folders, our own records, and each rank's evidence.
//!
//! The analysis reads, the wrapper masks and a ticket packs what is listed here, so a new kind
//! of file is one entry, and for evidence one `EvidenceReader` if none of these can read it.

use super::claim::Manifest;
use super::disk::{list, name_of, read_json};
use super::gzipped::{as_stored, is_stored, unzipped_name};
use super::names::*;
use super::plan::Plan;
use super::roster::{JOB_RETRIES, JobResult, JobRetries, RESTARTS, Roster, TEST_JOURNAL};
use super::status::{CommandEnd, SeriesNotes, Status, Trial};
use crate::diagnose::hang::RankSample;
use crate::model::{Environment, Isolation, StringTree};
use anyhow::Result;
use serde::Serialize;
use serde::de::DeserializeOwned;
use std::path::{Path, PathBuf};

/// Beside a manifest there may also be folders of the user's own, so only these are entered.
const FOLDERS: &[&str] = &[
    PARTS, RANKS, JOBS, ATTEMPTS, RERUNS, TRIALS, RESTARTS, EVIDENCE,
];

/// The files that quote the user's code.
pub const SOURCE_FILES: &[&str] = &[CELLS, TRIAL];

/// Reads a JSON file as its own type, which says how each of its strings is redacted.
pub type JsonReader = fn(&Path) -> Result<StringTree>;

/// The JSON files that cutriage itself writes.
fn reader_of_record(name: &str) -> Option<JsonReader> {
    Some(match name {
        MANIFEST => read_as::<Manifest>,
        PLAN => read_as::<Plan>,
        SERIES => read_as::<SeriesNotes>,
        ISOLATION => read_as::<Isolation>,
        OUTCOME => read_as::<CommandEnd>,
        ENVIRONMENT => read_as::<Environment>,
        STATUS => read_as::<Status>,
        STACKS => read_as::<RankSample>,
        TRIAL => read_as::<Trial>,
        BATCH => read_as::<Roster>,
        JOB_RESULT => read_as::<JobResult>,
        JOB_RETRIES => read_as::<JobRetries>,
        _ => return None,
    })
}

fn read_as<T: Serialize + DeserializeOwned>(path: &Path) -> Result<StringTree> {
    StringTree::of(&read_json::<T>(path)?)
}

/// A file of a run folder that the registry knows.
pub struct StoredFile {
    pub path: PathBuf,
    pub contents: FileContents,
}

#[derive(Clone, Copy)]
pub enum FileContents {
    Json(JsonReader),
    Text,
    CoreDump,
    /// The job's own data, such as the values that the probe saw.
    JobData,
}

/// Every registered file in and below `folder`. Links are not followed.
pub fn stored_files(folder: &Path) -> Vec<StoredFile> {
    let is_shared_with_user = is_stored(&folder.join(MANIFEST));
    let mut files = Vec::new();
    for path in list(folder) {
        let name = unzipped_name(&name_of(&path)).to_owned();
        let is_a_second_copy = as_stored(&folder.join(&name)) != path && !path.is_dir();
        if path.is_symlink() || is_a_second_copy {
            continue;
        }
        if path.is_dir() {
            if !is_shared_with_user || FOLDERS.contains(&name.as_str()) {
                files.extend(stored_files(&path));
            }
        } else if let Some(reader) = reader_of_record(&name) {
            let contents = FileContents::Json(reader);
            files.push(StoredFile { path, contents });
        } else if !is_shared_with_user && let Some(contents) = contents_of_evidence(&name) {
            files.push(StoredFile { path, contents });
        }
    }
    files
}

/// The names of the files in a rank's folder that can change its verdict, less the empty ones.
pub fn evidence_files_in(rank_folder: &Path) -> Vec<String> {
    let mut paths = vec![rank_folder.join(PYTHON_NOTES)];
    let listed = list(rank_folder);
    for evidence in EVIDENCE_FILES {
        if !matches!(
            evidence.reader,
            EvidenceReader::None | EvidenceReader::Stacks
        ) {
            paths.extend(evidence.paths_among(&listed));
        }
    }
    paths.retain(|path| path.metadata().is_ok_and(|about| about.len() > 0));
    paths.iter().map(|path| name_of(path)).collect()
}

fn contents_of_evidence(name: &str) -> Option<FileContents> {
    let Some(evidence) = EvidenceFile::called(name) else {
        return name.starts_with(LOOSE_PREFIX).then_some(FileContents::Text);
    };
    Some(match evidence.masking {
        Masking::Impossible if evidence.reader == EvidenceReader::CoreDump => {
            FileContents::CoreDump
        }
        Masking::Impossible => FileContents::JobData,
        Masking::AsItIsWritten | Masking::WhenTheRankEnds | Masking::NotNeeded => {
            FileContents::Text
        }
    })
}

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
    // `ingest::steps` reads these.
    EvidenceFile {
        name: FileName::Containing(STEPS_PREFIX),
        reader: EvidenceReader::None,
        masking: Masking::Impossible,
    },
    // The probe's record can hold the job's arguments and source. `ingest::probe` reads it.
    EvidenceFile {
        name: FileName::Exactly(&[PROBE_PROCESS, PROBE_OPERATORS, PROBE_RING]),
        reader: EvidenceReader::None,
        masking: Masking::Impossible,
    },
];

impl EvidenceFile {
    /// The entry for a file of this name.
    fn called(name: &str) -> Option<&'static EvidenceFile> {
        EVIDENCE_FILES.iter().find(|entry| match entry.name {
            FileName::Exactly(names) => names.contains(&name),
            FileName::Containing(part) => name.contains(part),
        })
    }

    /// The files of this kind, gzipped or not, among all those of a rank's folder. A job may have a thousand such
    /// folders, so each is listed once, and not searched for each name.
    pub fn paths_among(&self, listed: &[PathBuf]) -> Vec<PathBuf> {
        let called = |name: &str| listed.iter().find(|path| path.ends_with(name));
        let mut paths: Vec<PathBuf> = match self.name {
            FileName::Exactly(names) => {
                let stored = |name: &&str| called(name).or_else(|| called(&format!("{name}.gz")));
                names.iter().filter_map(stored).cloned().collect()
            }
            FileName::Containing(part) => {
                let has_part = |path: &&PathBuf| name_of(path).contains(part);
                listed.iter().filter(has_part).cloned().collect()
            }
        };
        paths.retain(|path| path.is_file());
        paths
    }
}
