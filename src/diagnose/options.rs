//! How evidence is to be read, and opening it accordingly.

use super::triage::Tally;
use crate::ingest::Input;
use crate::judge::Earlier;
use crate::launch::toolkit;
use crate::model::Suppression;
use crate::{ingest, rundir};
use anyhow::{Context, Result};
use indicatif::ProgressBar;
use std::io::Read;
use std::path::{Path, PathBuf};

/// cuda-gdb adds only to a finding's first record, and a job may have a thousand dumps.
const DUMPS_FOR_CUDA_GDB: u64 = 4;

#[derive(Clone)]
pub struct ReadOptions {
    /// Without any, each input's own are used.
    pub suppressions: Option<Vec<Suppression>>,
    pub earlier: Earlier,
    /// The cuda-gdb that the user named.
    pub cuda_gdb: Option<PathBuf>,
    /// The job is still running, so its core dumps may be half written.
    pub live: bool,
    /// The next step, where the caller knows better than the advice.
    pub next_step: Option<String>,
    /// Counts the bytes read.
    pub progress: ProgressBar,
}

impl Default for ReadOptions {
    fn default() -> Self {
        ReadOptions {
            suppressions: None,
            earlier: Earlier::default(),
            cuda_gdb: None,
            live: false,
            next_step: None,
            progress: ProgressBar::hidden(),
        }
    }
}

impl ReadOptions {
    pub(super) fn reader(&self, path: &Path) -> Result<Box<dyn Read + Send>> {
        let file = std::fs::File::open(path)
            .with_context(|| format!("cannot read {}", rundir::shown(path)))?;
        self.progress
            .inc_length(file.metadata().map_or(0, |about| about.len()));
        Ok(Box::new(self.progress.wrap_read(file)))
    }

    /// Opens a file, or standard input for `-`, and tells what it holds.
    pub fn open(&self, path: &Path) -> Result<Input> {
        self.open_as(path, &rundir::shown(path))
    }

    /// The same, for a file that messages call by another name.
    pub fn open_as(&self, path: &Path, name: &str) -> Result<Input> {
        if path == "-" {
            return Input::new(
                "standard input",
                Box::new(self.progress.wrap_read(std::io::stdin())),
            );
        }
        Input::new(name, self.reader(path)?)
    }

    pub(super) fn read_dump(&self, path: &Path, name: &str, tally: &mut Tally) -> Result<()> {
        let mut cuda_gdb = None;
        if tally.faulted_dumps() < DUMPS_FOR_CUDA_GDB {
            cuda_gdb = toolkit::cuda_gdb(self.cuda_gdb.as_deref())?;
        }
        let (fault, facts) = ingest::core::read(path, name, cuda_gdb.as_deref())?;
        tally.read_dump(fault, facts);
        Ok(())
    }
}
