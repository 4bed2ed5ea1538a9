//! The saved copy of a job's output: masked, and capped without losing its start, its end or its errors.

use crate::privacy::Secrets;
use crate::{ingest, os, rundir, text};
use anyhow::{Context, Result};
use std::collections::HashSet;
use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

/// The start is one segment. The end is the last one or two, and the error lines between get two more.
const SEGMENT: u64 = 4 << 20;
const LONGEST_LINE: usize = 64 << 10;

pub struct SavedOutput {
    /// The file that stays, then the older and newer segments of the end.
    paths: [PathBuf; 3],
    segment: u64,
    secrets: Secrets,
    /// Each stream's unfinished line. A secret is masked only when its line is whole.
    pending: [Vec<u8>; 2],
    file: File,
    written: u64,
    left_out: u64,
    errors_kept: u64,
    shapes: HashSet<Vec<u8>>,
    failure: Option<io::Error>,
    pub fault_at: Option<f64>,
}

impl SavedOutput {
    pub fn create(folder: &Path, secrets: &Secrets) -> Result<Self> {
        let paths = rundir::OUTPUT.map(|name| folder.join(name));
        let file = rundir::append(&paths[0]).with_context(|| rundir::cannot_write(&paths[0]))?;
        let (secrets, pending, shapes) = (secrets.clone(), Default::default(), HashSet::new());
        Ok(SavedOutput {
            paths,
            segment: SEGMENT,
            secrets,
            pending,
            file,
            written: 0,
            left_out: 0,
            errors_kept: 0,
            shapes,
            failure: None,
            fault_at: None,
        })
    }

    pub fn add(&mut self, stream: usize, bytes: &[u8]) {
        let mut pending = std::mem::take(&mut self.pending[stream]);
        let line_end = memchr::memrchr2(b'\n', b'\r', bytes).map(|at| pending.len() + at + 1);
        pending.extend_from_slice(bytes);
        if line_end.is_none() && pending.len() > LONGEST_LINE + self.secrets.longest() {
            pending = self.secrets.mask(&pending).into_owned();
        }
        let overlong = Some(pending.len().saturating_sub(self.secrets.longest()))
            .filter(|ready| *ready > LONGEST_LINE);
        if let Some(ready) = line_end.or(overlong) {
            self.write(&pending[..ready]);
            pending.drain(..ready);
        }
        self.pending[stream] = pending;
    }

    fn write(&mut self, lines: &[u8]) {
        if self.fault_at.is_none() && ingest::starts_fault(lines) {
            self.fault_at = Some(os::epoch_seconds(SystemTime::now()));
        }
        if self.failure.is_none() {
            self.written += lines.len() as u64;
            let saved = self.file.write_all(&self.secrets.mask(lines));
            self.failure = saved
                .and_then(|()| {
                    if self.written >= self.segment {
                        self.rotate()
                    } else {
                        Ok(())
                    }
                })
                .err();
        }
    }

    fn rotate(&mut self) -> io::Result<()> {
        let [kept, older, newer] = self.paths.clone();
        if let Ok(dropped) = fs::read(&older) {
            let mut errors = Vec::new();
            for line in dropped
                .split_inclusive(|byte| *byte == b'\n' || *byte == b'\r')
                .filter(|line| ingest::is_error_line(line))
            {
                // One assert can print millions of lines that differ only in their numbers.
                let shape = || {
                    line.iter()
                        .filter(|byte| !byte.is_ascii_hexdigit())
                        .take(512)
                        .copied()
                        .collect()
                };
                if self.errors_kept < 2 * self.segment
                    || (self.shapes.len() < 4096 && self.shapes.insert(shape()))
                {
                    errors.extend_from_slice(line);
                    self.errors_kept += line.len() as u64;
                }
            }
            self.left_out += (dropped.len() - errors.len()) as u64;
            rundir::append(&kept)?.write_all(&errors)?;
        }
        if newer.exists() {
            fs::rename(&newer, &older)?;
        }
        (self.file, self.written) = (rundir::append(&newer)?, 0);
        Ok(())
    }

    fn join_segments(&mut self) -> io::Result<()> {
        let mut kept = rundir::append(&self.paths[0])?;
        if self.left_out > 0 {
            writeln!(
                kept,
                "\n[cutriage left out {} of output above this line, keeping the GPU errors]",
                text::count(self.left_out, "byte")
            )?;
        }
        for segment in self.paths[1..].iter().filter(|segment| segment.exists()) {
            io::copy(&mut File::open(segment)?, &mut kept)?;
            fs::remove_file(segment)?;
        }
        Ok(())
    }

    /// Returns when the output showed a fault, if that has not been asked since.
    pub fn finish(mut self) -> Result<Option<f64>> {
        for mut rest in std::mem::take(&mut self.pending)
            .into_iter()
            .filter(|rest| !rest.is_empty())
        {
            rest.push(b'\n');
            self.write(&rest);
        }
        self.failure
            .take()
            .map_or_else(|| self.join_segments(), Err)
            .with_context(|| rundir::cannot_write(&self.paths[0]))?;
        Ok(self.fault_at)
    }
}

/// Masks the files that a tool wrote into a rank's folder, while we still know the secrets.
pub fn mask_tool_logs(folder: &Path, secrets: &Secrets) -> Result<()> {
    let mut paths = Vec::new();
    for evidence in rundir::EVIDENCE_FILES {
        if evidence.masking == rundir::Masking::WhenTheRankEnds {
            paths.extend(evidence.paths_in(folder));
        }
    }
    for path in paths {
        let rewrite = || -> io::Result<()> {
            if secrets.occur_in(File::open(&path)?) {
                let (mut input, mut masked) = (
                    io::BufReader::new(File::open(&path)?),
                    io::BufWriter::new(tempfile::NamedTempFile::new_in(folder)?),
                );
                let mut line = Vec::new();
                while io::BufRead::read_until(&mut input.by_ref().take(16 << 20), b'\n', &mut line)?
                    > 0
                {
                    masked.write_all(&secrets.mask(&std::mem::take(&mut line)))?;
                }
                masked.into_inner()?.persist(&path)?;
            }
            Ok(())
        };
        if !secrets.is_empty() && path.is_file() {
            rewrite().with_context(|| rundir::cannot_write(&path))?;
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn saved(secrets: &Secrets, feed: impl FnOnce(&mut SavedOutput)) -> String {
        let folder = tempfile::tempdir().unwrap();
        let mut saved = SavedOutput {
            segment: 1000,
            ..SavedOutput::create(folder.path(), secrets).unwrap()
        };
        feed(&mut saved);
        saved.finish().unwrap();
        assert_eq!(rundir::list(folder.path()).len(), 1);
        fs::read_to_string(folder.path().join("output.log")).unwrap()
    }

    #[test]
    fn a_long_output_keeps_its_start_its_end_and_each_kind_of_error() {
        let text = saved(&Secrets::default(), |saved| {
            for step in 0..5000 {
                saved.add(
                    0,
                    format!("step {step}\nk.cu:1: k: block: [0,0,0], thread: [{step},0,0] Assertion `i` failed.\n")
                        .as_bytes(),
                );
                saved.add(
                    1,
                    if step == 3000 {
                        b"CUDA error: misaligned address\n"
                    } else {
                        b""
                    },
                );
            }
        });
        assert!(text.len() < 6500, "{}", text.len());
        assert!(
            text.starts_with("step 0\n")
                && text.contains("step 4999\n")
                && text.contains("misaligned address")
                && text.contains("left out")
        );
    }

    #[test]
    fn a_secret_is_masked_however_the_reads_split_it() {
        let secrets = Secrets::find([("HF_TOKEN".into(), "s3cr3t-value".into())], &[]);
        let output = "s3cr3t-value ".repeat(12_000);
        let text = saved(&secrets, |saved| {
            saved.segment = SEGMENT;
            output
                .as_bytes()
                .chunks(4099)
                .for_each(|chunk| saved.add(0, chunk));
        });
        assert_eq!(text, "[redacted] ".repeat(12_000) + "\n");
    }
}
