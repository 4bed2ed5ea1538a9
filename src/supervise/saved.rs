//! The saved copy of a job's output: masked, and capped without losing its start, its end or its errors.

use crate::base::{os, text};
use crate::privacy::Secrets;
use crate::{ingest, rundir};
use anyhow::{Context, Result};
use std::collections::HashSet;
use std::fs::File;
use std::io::{BufRead, Read, Write};
use std::path::{Path, PathBuf};
use std::time::SystemTime;
use std::{fs, io};

/// The start is one segment. The end is the last one or two, and the error lines between get two more.
const SEGMENT: u64 = 4 << 20;
const LONGEST_LINE: usize = 64 << 10;
const LONGEST_LOG_LINE: u64 = 16 << 20;
const MOST_SHAPES: usize = 4096;
const LONGEST_SHAPE: usize = 512;

#[derive(Clone, Copy, Debug)]
pub enum OutputStream {
    Stdout,
    Stderr,
}

pub struct SavedOutput {
    /// The file that stays.
    kept_path: PathBuf,
    /// The two segments of the end, while the output is still growing.
    older_path: PathBuf,
    newer_path: PathBuf,
    segment: u64,
    secrets: Secrets,
    /// Each stream's unfinished line. A secret is masked only when its line is whole.
    pending: [Vec<u8>; 2],
    file: File,
    bytes_in_segment: u64,
    bytes_left_out: u64,
    error_bytes_kept: u64,
    /// Error lines without their numbers.
    shapes: HashSet<Vec<u8>>,
    failure: Option<io::Error>,
    pub fault_at: Option<f64>,
    pub lost_error_lines: bool,
}

impl SavedOutput {
    pub fn create(folder: &Path, secrets: &Secrets) -> Result<Self> {
        SavedOutput::create_as(folder, rundir::OUTPUT, secrets)
    }

    pub fn create_as(folder: &Path, names: [&str; 3], secrets: &Secrets) -> Result<Self> {
        let [kept_path, older_path, newer_path] = names.map(|name| folder.join(name));
        let file = rundir::append(&kept_path).with_context(|| rundir::cannot_write(&kept_path))?;
        Ok(SavedOutput {
            kept_path,
            older_path,
            newer_path,
            segment: SEGMENT,
            secrets: secrets.clone(),
            pending: Default::default(),
            file,
            bytes_in_segment: 0,
            bytes_left_out: 0,
            error_bytes_kept: 0,
            shapes: HashSet::new(),
            failure: None,
            fault_at: None,
            lost_error_lines: false,
        })
    }

    pub fn add(&mut self, stream: OutputStream, bytes: &[u8]) {
        let mut pending = std::mem::take(&mut self.pending[stream as usize]);
        let earlier = pending.len();
        pending.extend_from_slice(bytes);
        let mut ready = 0;
        if let Some(line_end) = memchr::memrchr2(b'\n', b'\r', bytes) {
            ready = earlier + line_end + 1;
        } else if pending.len() > LONGEST_LINE + self.secrets.longest() {
            // Only the end of an endless line can hold the start of a secret.
            pending = self.secrets.mask(&pending).into_owned();
            ready = pending.len().saturating_sub(self.secrets.longest());
        }
        if ready > 0 {
            self.write(&pending[..ready]);
            pending.drain(..ready);
        }
        self.pending[stream as usize] = pending;
    }

    fn write(&mut self, lines: &[u8]) {
        if self.fault_at.is_none() && ingest::starts_fault(lines) {
            self.fault_at = Some(os::epoch_seconds(SystemTime::now()));
        }
        if self.failure.is_none() {
            self.failure = self.write_to_segment(lines).err();
        }
    }

    fn write_to_segment(&mut self, lines: &[u8]) -> io::Result<()> {
        self.file.write_all(&self.secrets.mask(lines))?;
        self.bytes_in_segment += lines.len() as u64;
        if self.bytes_in_segment >= self.segment {
            self.start_next_segment()?;
        }
        Ok(())
    }

    fn start_next_segment(&mut self) -> io::Result<()> {
        if let Ok(dropped) = fs::read(&self.older_path) {
            let errors = self.errors_to_keep(&dropped);
            self.bytes_left_out += (dropped.len() - errors.len()) as u64;
            rundir::append(&self.kept_path)?.write_all(&errors)?;
        }
        if self.newer_path.exists() {
            fs::rename(&self.newer_path, &self.older_path)?;
        }
        self.file = rundir::append(&self.newer_path)?;
        self.bytes_in_segment = 0;
        Ok(())
    }

    fn errors_to_keep(&mut self, dropped: &[u8]) -> Vec<u8> {
        let mut errors = Vec::new();
        for line in dropped.split_inclusive(|byte| matches!(byte, b'\n' | b'\r')) {
            if !ingest::is_error_line(line) {
                continue;
            }
            if self.error_bytes_kept < 2 * self.segment || self.has_new_shape(line) {
                errors.extend_from_slice(line);
                self.error_bytes_kept += line.len() as u64;
            } else {
                self.lost_error_lines = true;
            }
        }
        errors
    }

    /// One assert can print millions of lines that differ only in their numbers.
    fn has_new_shape(&mut self, line: &[u8]) -> bool {
        // Weeks of warnings must leave room for the fault.
        let count = self.shapes.len();
        if count >= 2 * MOST_SHAPES || (count >= MOST_SHAPES && !ingest::starts_fault(line)) {
            return false;
        }
        let mut shape = line.to_vec();
        shape.retain(|byte| !byte.is_ascii_hexdigit());
        shape.truncate(LONGEST_SHAPE);
        self.shapes.insert(shape)
    }

    fn join_segments(&self) -> io::Result<()> {
        let mut kept = rundir::append(&self.kept_path)?;
        if self.bytes_left_out > 0 {
            let amount = text::count(self.bytes_left_out, "byte");
            let errors = if self.lost_error_lines {
                "each kind of GPU error"
            } else {
                "the GPU errors"
            };
            writeln!(
                kept,
                "\n[cutriage left out {amount} of output above this line, keeping {errors}]"
            )?;
        }
        for segment in [&self.older_path, &self.newer_path] {
            if segment.exists() {
                io::copy(&mut File::open(segment)?, &mut kept)?;
                fs::remove_file(segment)?;
            }
        }
        Ok(())
    }

    /// Writes the unfinished lines, and joins the segments into one file.
    pub fn finish(&mut self) -> Result<()> {
        for mut rest in std::mem::take(&mut self.pending) {
            if !rest.is_empty() {
                rest.push(b'\n');
                self.write(&rest);
            }
        }
        let result = match self.failure.take() {
            Some(failure) => Err(failure),
            None => self.join_segments(),
        };
        result.with_context(|| rundir::cannot_write(&self.kept_path))
    }
}

/// Masks the files that a tool wrote into a rank's folder, while we still know the secrets.
pub fn mask_tool_logs(folder: &Path, secrets: &Secrets) -> Result<()> {
    if secrets.is_empty() {
        return Ok(());
    }
    let listed = rundir::list(folder);
    for evidence in rundir::EVIDENCE_FILES {
        if evidence.masking == rundir::Masking::WhenTheRankEnds {
            for path in evidence.paths_among(&listed) {
                mask_file(&path, folder, secrets).with_context(|| rundir::cannot_write(&path))?;
            }
        }
    }
    Ok(())
}

fn mask_file(path: &Path, folder: &Path, secrets: &Secrets) -> io::Result<()> {
    if !secrets.occur_in(File::open(path)?) {
        return Ok(());
    }
    let mut input = io::BufReader::new(File::open(path)?);
    let mut masked = io::BufWriter::new(tempfile::NamedTempFile::new_in(folder)?);
    loop {
        let mut line = Vec::new();
        let mut limited = input.by_ref().take(LONGEST_LOG_LINE);
        if limited.read_until(b'\n', &mut line)? == 0 {
            break;
        }
        masked.write_all(&secrets.mask(&line))?;
    }
    masked.into_inner()?.persist(path)?;
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    struct SavedCopy {
        text: String,
        lost_error_lines: bool,
    }

    fn save(secrets: &Secrets, feed: impl FnOnce(&mut SavedOutput)) -> SavedCopy {
        let folder = tempfile::tempdir().unwrap();
        let mut saved = SavedOutput::create(folder.path(), secrets).unwrap();
        saved.segment = 1000;
        feed(&mut saved);
        saved.finish().unwrap();
        assert_eq!(rundir::list(folder.path()).len(), 1);
        SavedCopy {
            text: fs::read_to_string(folder.path().join("output.log")).unwrap(),
            lost_error_lines: saved.lost_error_lines,
        }
    }

    /// 5,000 steps, with an assert in every `interval`th and one other error in the middle.
    fn save_long_output(interval: usize) -> SavedCopy {
        save(&Secrets::default(), |saved| {
            for step in 0..5000 {
                let mut lines = format!("step {step}\n");
                if step % interval == 0 {
                    lines += &format!(
                        "k.cu:1: k: block: [0,0,0], thread: [{step},0,0] Assertion `i` failed.\n"
                    );
                }
                saved.add(OutputStream::Stdout, lines.as_bytes());
                if step == 3000 {
                    saved.add(OutputStream::Stderr, b"CUDA error: misaligned address\n");
                }
            }
        })
    }

    #[test]
    fn a_long_output_keeps_its_start_its_end_and_each_kind_of_error() {
        let text = save_long_output(1).text;
        assert!(text.len() < 6500, "{}", text.len());
        assert!(text.starts_with("step 0\n"));
        assert!(text.contains("step 4999\n"));
        assert!(text.contains("misaligned address"));
        assert!(text.contains("left out"));
    }

    #[test]
    fn a_count_is_too_low_only_when_error_lines_were_left_out() {
        assert!(save_long_output(1).lost_error_lines);
        assert!(!save_long_output(1000).lost_error_lines);
    }

    #[test]
    fn a_secret_is_masked_however_the_reads_split_it() {
        let secrets = Secrets::find([("HF_TOKEN".into(), "s3cr3t-value".into())], &[]);
        let output = "s3cr3t-value ".repeat(12_000);
        let copy = save(&secrets, |saved| {
            saved.segment = SEGMENT;
            for chunk in output.as_bytes().chunks(4099) {
                saved.add(OutputStream::Stdout, chunk);
            }
        });
        assert_eq!(copy.text, "[redacted] ".repeat(12_000) + "\n");
    }
}
