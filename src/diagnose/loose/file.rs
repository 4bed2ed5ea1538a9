//! Files that are not part of a run folder, and their units: a file by itself, or an XML file with its text log.

use crate::base::os;
use crate::base::text::regex;
use crate::diagnose::options::ReadOptions;
use crate::diagnose::triage::Tally;
use crate::ingest::{Content, Input};
use crate::rundir;
use crate::rundir::Status;
use anyhow::Result;
use std::fs::File;
use std::io;
use std::io::{Read, Write};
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
    copy_of_pipe: Option<os::TemporaryCopy>,
}

impl LooseFile {
    pub fn new(path: &Path, input: Input, options: &ReadOptions) -> LooseFile {
        let mut file = LooseFile {
            path: path.to_owned(),
            name: input.name.clone(),
            content: input.content,
            naming: Naming::FoundInside,
            piped: None,
            copy_of_pipe: None,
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
            None => options.open_as(&self.path, &self.name),
        }
    }

    /// Has a pipe copied to a temporary file as it is read.
    pub fn copy_if_piped(&mut self) -> Result<()> {
        let Some(mut input) = self.piped.take() else {
            return Ok(());
        };
        let copy = os::temporary_copy(&self.name, io::empty())?;
        input.reader = Box::new(CopiedPipe {
            pipe: input.reader,
            copy: rundir::append(&copy.path)?,
        });
        self.piped = Some(input);
        self.copy_of_pipe = Some(copy);
        Ok(())
    }

    pub fn path_to_read_again(&self) -> &Path {
        let copy = self.copy_of_pipe.as_ref();
        copy.map_or(&self.path, |copy| &copy.path)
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
        options.read_dump(&copy.path, &input.name, tally)
    }
}

struct CopiedPipe {
    pipe: Box<dyn Read + Send>,
    copy: File,
}

impl Read for CopiedPipe {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.pipe.read(buffer)?;
        self.copy.write_all(&buffer[..length])?;
        Ok(length)
    }
}

/// Its files, by their places in the list of all.
#[derive(Clone, Copy)]
pub struct LooseUnit {
    pub file: usize,
    /// The XML that the sanitizer wrote beside `file`.
    pub xml: Option<usize>,
}

/// The units in the order of their files, but with dumps last, when any Xid that gives their page has been read.
pub fn units_of(files: &[LooseFile]) -> Vec<LooseUnit> {
    let mut units = pairs(files);
    let mut is_paired = vec![false; files.len()];
    for unit in &units {
        is_paired[unit.file] = true;
        if let Some(xml) = unit.xml {
            is_paired[xml] = true;
        }
    }
    for (file, is_paired) in is_paired.into_iter().enumerate() {
        if !is_paired {
            units.push(LooseUnit { file, xml: None });
        }
    }
    units.sort_by_key(|unit| (files[unit.file].content == Content::CoreDump, unit.file));
    units
}

/// The files of one content, by path, so that the order of the arguments makes no difference.
fn sorted(files: &[LooseFile], content: Content) -> Vec<usize> {
    let mut found: Vec<usize> = (0..files.len())
        .filter(|at| files[*at].content == content)
        .collect();
    found.sort_by_key(|at| &files[*at].path);
    found
}

/// Each XML file with the text log of the same name or, where that leaves equally many of each, the next in order.
fn pairs(files: &[LooseFile]) -> Vec<LooseUnit> {
    let mut logs = sorted(files, Content::SanitizerLog);
    let mut pairs = Vec::new();
    let mut unpaired = Vec::new();
    for xml in sorted(files, Content::Xml) {
        let stem = files[xml].path.with_extension("");
        match logs
            .iter()
            .position(|log| files[*log].path.with_extension("") == stem)
        {
            Some(at) => pairs.push(LooseUnit {
                file: logs.remove(at),
                xml: Some(xml),
            }),
            None => unpaired.push(xml),
        }
    }
    if unpaired.len() != logs.len() {
        return pairs;
    }
    for (xml, log) in unpaired.into_iter().zip(logs) {
        let are_other_ranks = match (files[xml].likely_rank(), files[log].likely_rank()) {
            (Some(one), Some(other)) => one != other,
            _ => false,
        };
        if !are_other_ranks {
            pairs.push(LooseUnit {
                file: log,
                xml: Some(xml),
            });
        }
    }
    pairs
}
