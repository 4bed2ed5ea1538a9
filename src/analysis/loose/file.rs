//! One file that is not part of a run folder.

use crate::analysis::options::ReadOptions;
use crate::ingest::{Content, Input};
use crate::os;
use crate::rundir::{self, Status};
use crate::text::regex;
use crate::triage::Tally;
use anyhow::Result;
use std::path::{Path, PathBuf};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Naming {
    OnTheCommandLine,
    /// It was in a folder or an archive, so it may be no evidence at all.
    FoundInside,
}

pub struct LooseFile {
    pub path: PathBuf,
    pub name: String,
    pub content: Content,
    pub naming: Naming,
    /// A pipe can be read only once. A file is opened again, so that thousands are not open together.
    piped: Option<Input>,
}

impl LooseFile {
    pub fn new(path: &Path, input: Input, options: &ReadOptions) -> LooseFile {
        let mut file = LooseFile {
            path: path.to_owned(),
            name: input.name.clone(),
            content: input.content,
            naming: Naming::FoundInside,
            piped: None,
        };
        if path.is_file() && path != "-" {
            // It is counted again when it is opened again.
            options
                .progress
                .dec_length(path.metadata().map_or(0, |about| about.len()));
        } else {
            file.piped = Some(input);
        }
        file
    }

    pub fn open(&mut self, options: &ReadOptions) -> Result<Input> {
        match self.piped.take() {
            Some(input) => Ok(input),
            None => options.open(&self.path),
        }
    }

    /// The rank of a file that was taken from a rank's folder.
    pub fn recorded_rank(&self) -> Option<u32> {
        let status: Status = rundir::read_json(&self.path.with_file_name(rundir::STATUS)).ok()?;
        Some(status.place.rank.unwrap_or(0))
    }

    /// The recorded rank, or else one that its path names, as in `rank3.log`.
    pub fn likely_rank(&self) -> Option<u32> {
        if let Some(rank) = self.recorded_rank() {
            return Some(rank);
        }
        let last = regex!(r"(?i-u)rank[-_.]?([0-9]+)")
            .captures_iter(self.path.to_str()?)
            .last()?;
        last[1].parse().ok()
    }

    /// A dump is read in place, so one that is piped in or compressed is unpacked first.
    pub fn read_dump(&mut self, tally: &mut Tally, options: &ReadOptions) -> Result<()> {
        let is_piped = self.piped.is_some();
        let input = self.open(options)?;
        if !is_piped && !input.unpacked {
            return options.read_dump(&self.path, &input.name, tally);
        }
        let copy = os::temporary_copy(&input.name, input.reader)?;
        options.read_dump(copy.path(), &input.name, tally)
    }
}
