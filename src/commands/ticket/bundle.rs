//! `bundle.tar.gz`: the report and its evidence, redacted and small enough to attach.

use super::evidence::{SEARCHED_BYTES, TicketFile};
use crate::base::{os, text};
use crate::ingest::limits;
use crate::privacy::Redactor;
use crate::report::Report;
use crate::rundir::{FileContents, FolderKind, Manifest};
use crate::{ingest, rundir};
use anyhow::{Context, Result};
use flate2::write::GzEncoder;
use std::collections::{HashMap, VecDeque};
use std::fs::File;
use std::hash::{DefaultHasher, Hasher};
use std::io;
use std::io::{BufRead, BufReader, Read, Write};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

/// GitHub's limit for an attachment is 25 MB.
const LIMIT: u64 = 24_000_000;
const TOP_FOLDER: &str = "cutriage-bundle";

/// Text smaller than this is first tried whole, since logs compress well.
const MOST_BYTES_UNTRIMMED: usize = 64 << 20;
/// Then ever less is kept until the bundle fits. Here `bytes` is for all of the files together.
const TRIMMING_STEPS: [Allowance; 3] = [
    Allowance {
        repeats: 100,
        bytes: 48 << 20,
    },
    Allowance {
        repeats: 10,
        bytes: 20_000_000,
    },
    Allowance {
        repeats: 2,
        bytes: 4 << 20,
    },
];

const MOST_SHAPES: usize = 1 << 20;
const LONGEST_TAIL: usize = 64 << 10;

/// What the bundle lacks, in words.
#[derive(Default)]
pub struct Omissions {
    pub trimmed: Vec<String>,
    pub unreadable: Vec<String>,
}

pub struct Bundle<'a> {
    /// Redacted already.
    pub report: &'a Report,
    pub files: &'a [TicketFile],
    pub include_cores: bool,
}

impl Bundle<'_> {
    pub fn write(&self, path: &Path, redactor: &mut Redactor) -> Result<Omissions> {
        let mut omissions = Omissions::default();
        for allowance in self.allowances() {
            let attempt = self.write_within(allowance, path, redactor);
            let attempt = attempt.with_context(|| rundir::cannot_write(path))?;
            omissions = attempt.omissions;
            if attempt.fits {
                break;
            }
        }
        Ok(omissions)
    }

    /// What one file may keep at each attempt.
    fn allowances(&self) -> Vec<Allowance> {
        let mut sizes = Vec::new();
        for file in self.files.iter().filter(|file| file.is_text()) {
            sizes.push(file.path.metadata().map_or(0, |about| about.len() as usize));
        }
        let mut allowances = Vec::new();
        if sizes.iter().sum::<usize>() < MOST_BYTES_UNTRIMMED {
            allowances.push(Allowance {
                repeats: u32::MAX,
                bytes: 4 * MOST_BYTES_UNTRIMMED,
            });
        }
        for step in TRIMMING_STEPS {
            let bytes = largest_share(&sizes, step.bytes);
            allowances.push(Allowance { bytes, ..step });
        }
        allowances
    }

    fn write_within(
        &self,
        allowance: Allowance,
        path: &Path,
        redactor: &mut Redactor,
    ) -> Result<WrittenBundle> {
        let mut packer = Packer::create(path, redactor)?;
        packer.add_bytes(
            rundir::REPORT.as_ref(),
            &serde_json::to_vec_pretty(self.report)?,
        )?;
        for file in self.files.iter().filter(|file| file.is_text()) {
            packer.add_text(file, allowance)?;
        }
        packer.omissions.trimmed.extend(self.left_out());
        // Core dumps come on top of the limit.
        let fits = packer.size()? <= LIMIT;
        if fits && self.include_cores {
            for dump in self.files.iter().filter(|file| file.is_core_dump()) {
                packer.add_unredacted(dump)?;
            }
        }
        let omissions = packer.finish()?;
        Ok(WrittenBundle { fits, omissions })
    }

    fn left_out(&self) -> Vec<String> {
        let mut notes = Vec::new();
        let dumps = self.files.iter().filter(|file| file.is_core_dump()).count();
        if dumps > 0 && !self.include_cores {
            let dumps = text::count(dumps, "core dump");
            notes.push(format!(
                "{dumps}, which can hold model data (--include-cores adds them)"
            ));
        }
        let is_data = |file: &&TicketFile| matches!(file.contents, FileContents::JobData);
        let data = self.files.iter().filter(is_data).count();
        if data > 0 {
            let files = text::count(data, "file");
            notes.push(format!(
                "{files} of the job's own data, which a ticket never holds"
            ));
        }
        notes
    }
}

struct WrittenBundle {
    fits: bool,
    omissions: Omissions,
}

/// The most that any one file may have, if the small ones stay whole and all together have `total`.
fn largest_share(sizes: &[usize], total: usize) -> usize {
    const SMALLEST: usize = 1024;
    let mut share = total;
    while share > SMALLEST && sizes.iter().map(|size| share.min(*size)).sum::<usize>() > total {
        share = share / 8 * 7;
    }
    share.max(SMALLEST)
}

struct Packer<'a> {
    archive: tar::Builder<GzEncoder<File>>,
    redactor: &'a mut Redactor,
    omissions: Omissions,
}

impl<'a> Packer<'a> {
    fn create(path: &Path, redactor: &'a mut Redactor) -> Result<Self> {
        let compressed = GzEncoder::new(File::create(path)?, flate2::Compression::default());
        Ok(Packer {
            archive: tar::Builder::new(compressed),
            redactor,
            omissions: Omissions::default(),
        })
    }

    /// A batch's folders are named after its jobs, whose names are redacted in its records.
    fn name_for(&mut self, file: &TicketFile) -> PathBuf {
        let mut name = PathBuf::from(rundir::EVIDENCE);
        for part in &file.name {
            if name.ends_with(rundir::JOBS) {
                name.push(self.redactor.text(&part.to_string_lossy()));
            } else {
                name.push(part);
            }
        }
        name
    }

    fn add_text(&mut self, file: &TicketFile, allowance: Allowance) -> Result<()> {
        let name = self.name_for(file);
        if let Some(mut tree) = file.json() {
            self.redactor.tree(&mut tree);
            let document: serde_json::Value = tree.to_value()?;
            return self.add_bytes(&name, &serde_json::to_vec_pretty(&document)?);
        }
        let trimmed = match file.open() {
            Ok(reader) => trim(reader, allowance),
            Err(error) => {
                self.note_unreadable(&name, "is left out", &format!("{error:#}"));
                return Ok(());
            }
        };
        if let Some(error) = trimmed.failure {
            if trimmed.kept.is_empty() {
                self.note_unreadable(&name, "is left out", &error.to_string());
                return Ok(());
            }
            self.note_unreadable(&name, "lacks its end", &error.to_string());
        }
        if trimmed.dropped_bytes > 0 {
            let bytes = text::count(trimmed.dropped_bytes, "byte");
            let note = format!("{}: {bytes} of repeats or middle", name.display());
            self.omissions.trimmed.push(note);
        }
        if trimmed.kept.len() + trimmed.dropped_bytes as usize > SEARCHED_BYTES {
            let unsearched = &trimmed.kept[trimmed.searched..];
            self.redactor.learn(&String::from_utf8_lossy(unsearched))?;
        }
        let redacted = self.redactor.text(&String::from_utf8_lossy(&trimmed.kept));
        self.add_bytes(&name, redacted.as_bytes())
    }

    fn add_unredacted(&mut self, file: &TicketFile) -> Result<()> {
        let name = self.name_for(file);
        match File::open(&file.path) {
            Ok(opened) => self.add(&name, opened.metadata()?.len(), opened),
            Err(error) => {
                self.note_unreadable(&name, "is left out", &error.to_string());
                Ok(())
            }
        }
    }

    fn note_unreadable(&mut self, name: &Path, outcome: &str, error: &str) {
        let error = self.redactor.text(error);
        let note = format!(
            "{} {outcome}, because it could not be read: {error}",
            name.display()
        );
        self.omissions.unreadable.push(note);
    }

    fn add_bytes(&mut self, name: &Path, bytes: &[u8]) -> Result<()> {
        self.add(name, bytes.len() as u64, bytes)
    }

    fn add(&mut self, name: &Path, size: u64, data: impl Read) -> Result<()> {
        let mut header = tar::Header::new_gnu();
        header.set_size(size);
        header.set_mode(0o600);
        header.set_mtime(os::epoch_seconds(SystemTime::now()) as u64);
        let path = Path::new(TOP_FOLDER).join(name);
        Ok(self.archive.append_data(&mut header, path, data)?)
    }

    /// Of the file so far.
    fn size(&mut self) -> Result<u64> {
        let compressed = self.archive.get_mut();
        compressed.flush()?;
        Ok(compressed.get_ref().metadata()?.len())
    }

    /// Adds the manifest, which lists what is missing.
    fn finish(mut self) -> Result<Omissions> {
        let mut manifest = serde_json::to_value(Manifest::new(FolderKind::Bundle, None))?;
        manifest["trimmed"] = self.omissions.trimmed.clone().into();
        manifest["unreadable"] = self.omissions.unreadable.clone().into();
        self.add_bytes(
            rundir::MANIFEST.as_ref(),
            &serde_json::to_vec_pretty(&manifest)?,
        )?;
        self.archive.into_inner()?.finish()?;
        Ok(self.omissions)
    }
}

/// How much of one file to keep.
#[derive(Clone, Copy)]
struct Allowance {
    /// Of records or lines that differ only in their numbers.
    repeats: u32,
    bytes: usize,
}

struct Trimmed {
    kept: Vec<u8>,
    /// How much of that is from the part of the file that was searched for names.
    searched: usize,
    dropped_bytes: u64,
    /// Why the file could not be read to its end.
    failure: Option<io::Error>,
}

/// A record is kept or dropped whole.
fn trim(input: impl Read, allowance: Allowance) -> Trimmed {
    let mut trimmer = Trimmer::new(allowance);
    let mut input = BufReader::new(input);
    let mut block = Vec::new();
    let mut line = Vec::new();
    let mut in_xml_record = false;
    let mut read = 0;
    let mut searched = 0;
    let failure = loop {
        let mut limited = input.by_ref().take(limits::XML_RECORD as u64);
        match limited.read_until(b'\n', &mut line) {
            Ok(0) => break None,
            Ok(length) => read += length,
            Err(error) => break Some(error),
        }
        if read <= SEARCHED_BYTES {
            searched = trimmer.head.len();
        }
        let continues_block = in_xml_record || continues_text_record(&line);
        if !block.is_empty() && (!continues_block || block.len() > limits::XML_RECORD) {
            trimmer.add(std::mem::take(&mut block));
        }
        match line.trim_ascii() {
            b"<record>" => in_xml_record = true,
            b"</record>" => in_xml_record = false,
            _ => {}
        }
        block.append(&mut line);
    };
    trimmer.add(block);
    let mut kept = trimmer.head;
    kept.extend(trimmer.tail.into_iter().flatten());
    Trimmed {
        kept,
        searched,
        dropped_bytes: trimmer.dropped_bytes,
        failure,
    }
}

fn continues_text_record(line: &[u8]) -> bool {
    line.starts_with(b"=========  ") || line.trim_ascii() == b"========="
}

/// The same for two blocks that differ only in their numbers.
pub fn shape_of(block: &[u8]) -> u64 {
    let mut without_numbers = block.to_vec();
    without_numbers.retain(|byte| !byte.is_ascii_hexdigit());
    let mut hasher = DefaultHasher::new();
    hasher.write(&without_numbers);
    hasher.finish()
}

struct Trimmer {
    allowance: Allowance,
    head: Vec<u8>,
    /// The latest blocks that had no room in the head. They stay if they turn out to be the end.
    tail: VecDeque<Vec<u8>>,
    tail_bytes: usize,
    times_seen: HashMap<u64, u32>,
    dropped_bytes: u64,
}

impl Trimmer {
    fn new(allowance: Allowance) -> Self {
        Trimmer {
            allowance,
            head: Vec::new(),
            tail: VecDeque::new(),
            tail_bytes: 0,
            times_seen: HashMap::new(),
            dropped_bytes: 0,
        }
    }

    /// Half of the room is for the start, a quarter for errors of a new shape, and a quarter for the end.
    fn add(&mut self, block: Vec<u8>) {
        let times = self.count(&block);
        let Allowance { repeats, bytes } = self.allowance;
        let size_with_it = self.head.len() + block.len();
        let fits_at_start = times <= repeats && size_with_it <= bytes / 2;
        if fits_at_start || (times == 1 && size_with_it <= bytes / 4 * 3 && is_error(&block)) {
            // Everything held back came before this, and would now be out of order.
            self.shorten_tail_to(0);
            self.head.extend(block);
        } else {
            self.tail_bytes += block.len();
            self.tail.push_back(block);
            self.shorten_tail_to(LONGEST_TAIL.min(bytes / 4));
        }
    }

    /// How many blocks of this one's shape there have been, with it.
    fn count(&mut self, block: &[u8]) -> u32 {
        let shape = shape_of(block);
        if self.times_seen.len() >= MOST_SHAPES && !self.times_seen.contains_key(&shape) {
            return 1;
        }
        let times = self.times_seen.entry(shape).or_default();
        *times = times.saturating_add(1);
        *times
    }

    fn shorten_tail_to(&mut self, bytes: usize) {
        while self.tail_bytes > bytes
            && let Some(oldest) = self.tail.pop_front()
        {
            self.tail_bytes -= oldest.len();
            self.dropped_bytes += oldest.len() as u64;
        }
    }
}

fn is_error(block: &[u8]) -> bool {
    block.trim_ascii_start().starts_with(b"<record") || ingest::is_error_line(block)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_log_keeps_its_start_its_end_and_an_error_in_its_middle() {
        let steps = |numbers: std::ops::Range<u32>| -> String {
            numbers.map(|step| format!("step {step}\n")).collect()
        };
        let log = steps(0..500) + "CUDA error: misaligned address\n" + &steps(500..1000);
        let allowance = Allowance {
            repeats: 2,
            bytes: 100,
        };
        let trimmed = trim(log.as_bytes(), allowance);
        let kept = "step 0\nstep 1\nCUDA error: misaligned address\nstep 998\nstep 999\n";
        assert_eq!(String::from_utf8(trimmed.kept).unwrap(), kept);
        assert_eq!(trimmed.dropped_bytes as usize, log.len() - kept.len());
    }
}
