//! A batch from its first job to its report.

use super::enrol::Enrolment;
use super::expand::TaskList;
use super::local::GpuPool;
use super::process::{JobSettings, KnownCulprits};
use super::progress::Progress;
use super::{local, progress, slurm};
use crate::base::{console, text};
use crate::diagnose::ReadOptions;
use crate::launch::toolkit::environment::Recorder;
use crate::model::JobRef;
use crate::privacy::Secrets;
use crate::report::Report;
use crate::rundir;
use crate::rundir::{FolderKind, Manifest, Roster};
use anyhow::{Context, Result, bail, ensure};
use std::ffi::OsString;
use std::fs::{File, TryLockError};
use std::path::{Path, PathBuf};

/// Who decides when and where each job runs.
pub enum Scheduler {
    ThisMachine { most_at_once: Option<usize> },
    Slurm { sbatch_options: Vec<String> },
}

#[derive(Clone, Copy, PartialEq)]
pub enum BatchStart {
    Afresh,
    /// Go on with an earlier try, if there is one.
    Resume,
}

pub struct Batch<'a> {
    pub list: TaskList,
    pub not_picked: Vec<JobRef>,
    /// Still without its jobs.
    pub roster: Roster,
    /// Options that every job's `cutriage run` gets.
    pub run_options: Vec<OsString>,
    pub read_options: &'a ReadOptions,
}

pub struct FinishedBatch {
    pub folder: PathBuf,
    pub report: Report,
    /// The signal that stopped it.
    pub signal: Option<i32>,
}

impl Batch<'_> {
    pub fn run(
        self,
        out: Option<&Path>,
        start: BatchStart,
        scheduler: &Scheduler,
    ) -> Result<FinishedBatch> {
        let earlier = earlier_folder(out, start);
        let folder = match &earlier {
            Some(folder) => std::path::absolute(folder)?,
            None => rundir::claim(out, FolderKind::Batch, None)?,
        };
        let _lock = lock(&folder)?;
        rundir::remember_as_last(&folder);

        let enrolment = Enrolment {
            folder: &folder,
            not_picked: &self.not_picked,
        };
        let pending = enrolment.enrol(&self.list.tasks, self.roster)?;
        let total = self.list.tasks.len();
        let done = total - pending.len();
        if earlier.is_some() {
            console::say(format!(
                "resuming {}: {done} of {} finished",
                rundir::shown(&folder),
                text::count(total, "job")
            ));
        }

        let recorder = Recorder::start(&Secrets::of_this_process::<&str>(&[], &[]), &folder);
        let mut progress = Progress::new(&folder, self.read_options, total, done);
        let settings = JobSettings {
            batch: folder.clone(),
            run_options: self.run_options,
            known_culprits: known_culprits(self.read_options),
        };
        let signal = match scheduler {
            Scheduler::ThisMachine { most_at_once } => {
                let gpus = GpuPool::of_this_machine(*most_at_once);
                local::run(&pending, &settings, gpus, Some(&mut progress))
            }
            Scheduler::Slurm { sbatch_options } => {
                slurm::run(&pending, &settings, sbatch_options, &mut progress)
            }
        };
        drop(progress);
        recorder.finish();
        // What did finish is saved even if the scheduler failed.
        let report = progress::save_all(&folder, self.read_options)?;
        Ok(FinishedBatch {
            folder,
            report,
            signal: signal?,
        })
    }
}

fn known_culprits(options: &ReadOptions) -> Vec<KnownCulprits> {
    let mut known = Vec::new();
    for finding in options
        .baseline
        .iter()
        .flat_map(|baseline| baseline.findings())
    {
        let mut tests = finding.culprits.needs_earlier_tests.clone();
        tests.extend(finding.culprits.tests.clone());
        if !tests.is_empty() {
            known.push(KnownCulprits {
                finding: finding.key(),
                tests,
            });
        }
    }
    known
}

fn earlier_folder(out: Option<&Path>, start: BatchStart) -> Option<PathBuf> {
    if start == BatchStart::Afresh {
        return None;
    }
    let folder = match out {
        Some(out) => out.to_owned(),
        None => rundir::last_run(Some(FolderKind::Batch))?,
    };
    if !folder.join(rundir::MANIFEST).exists() {
        return None;
    }
    Some(folder)
}

/// Keeps other batches out of the folder until the file is dropped.
fn lock(folder: &Path) -> Result<File> {
    ensure!(
        Manifest::read(folder)?.kind == FolderKind::Batch,
        "{} holds a run that is not a batch. Choose another folder with --out",
        folder.display()
    );
    let path = folder.join(rundir::LOCK);
    let file = rundir::append(&path).with_context(|| rundir::cannot_write(folder))?;
    // Some network file systems have no locks, which is no reason to refuse the batch.
    if let Err(TryLockError::WouldBlock) = file.try_lock() {
        bail!(
            "another batch is running in {}. Wait for it, or choose another folder with --out",
            folder.display()
        );
    }
    Ok(file)
}
