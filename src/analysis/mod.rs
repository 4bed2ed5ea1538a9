//! From what is on disk to a report. A run ends by calling this, so all of it also works later and elsewhere.

mod account;
mod batch;
mod bundle;
mod expected;
mod hunt;
mod loose;
mod ranks;
mod run;

pub use hunt::guilty_kernel;
pub use run::read_part;

use crate::ingest::{self, Content, Input};
use crate::model::{Report, SCHEMA, Suppression};
use crate::rundir::{self, FolderKind, Manifest};
use crate::triage::{Tally, baseline};
use anyhow::{Context, Result, bail};
use indicatif::ProgressBar;
use std::fs::File;
use std::path::{Path, PathBuf};

#[derive(Clone)]
pub struct ReadOptions {
    /// Without any, a run folder's own are used.
    pub suppressions: Option<Vec<Suppression>>,
    pub baseline: Option<Report>,
    /// The cuda-gdb that the user named.
    pub cuda_gdb: Option<PathBuf>,
    /// The job is still running, so its core dumps may be half written.
    pub live: bool,
    /// Counts the bytes read.
    pub progress: ProgressBar,
}

impl Default for ReadOptions {
    fn default() -> Self {
        ReadOptions {
            suppressions: None,
            baseline: None,
            cuda_gdb: None,
            live: false,
            progress: ProgressBar::hidden(),
        }
    }
}

impl ReadOptions {
    fn reader(&self, path: &Path) -> Result<Box<dyn std::io::Read>> {
        let file =
            File::open(path).with_context(|| format!("cannot read {}", rundir::shown(path)))?;
        self.progress
            .inc_length(file.metadata().map_or(0, |about| about.len()));
        Ok(Box::new(self.progress.wrap_read(file)))
    }

    fn open(&self, path: &Path) -> Result<Input> {
        if path == "-" {
            return Input::new(
                "standard input",
                Box::new(self.progress.wrap_read(std::io::stdin())),
            );
        }
        Input::new(&rundir::shown(path), self.reader(path)?)
    }

    fn read_dump(&self, path: &Path, name: &str, tally: &mut Tally) -> Result<()> {
        // cuda-gdb adds only to a finding's first record, and a job may have a thousand dumps.
        let cuda_gdb = if tally.faulted_dumps() < 4 {
            crate::toolkit::cuda_gdb(self.cuda_gdb.as_deref())?
        } else {
            None
        };
        let (fault, facts) = ingest::core::read(path, name, cuda_gdb.as_deref())?;
        tally.read_dump(fault, facts);
        Ok(())
    }

    /// The last step for every kind of report.
    fn conclude(&self, mut report: Report) -> Report {
        if let Some(earlier) = &self.baseline {
            baseline::compare(&mut report, earlier);
        }
        if report.jobs.is_some() {
            batch::judge_jobs(&mut report);
        }
        let failed = report.run.as_ref().is_some_and(|run| {
            run.exit_code.is_some_and(|code| code != 0) && !run.timed_out && run.signal.is_none()
        });
        report.cut_short = failed && !report.has_new_fault() && report.fault_explains_failure();
        report.decide();
        report
    }
}

/// Reads an earlier `report.json`, or the one in a run folder.
pub fn read_report(path: &Path) -> Result<Report> {
    let path = if path.is_dir() {
        path.join(rundir::REPORT)
    } else {
        path.to_owned()
    };
    parse_report(ReadOptions::default().open(&path)?)
}

fn parse_report(input: Input) -> Result<Report> {
    let name = input.name.clone();
    if input.content != Content::Report {
        bail!(
            "{name} is not a cutriage report. Give the report.json of an earlier run, or make one with `cutriage report --format json`"
        );
    }
    let report: Report = serde_json::from_str(&input.json()?).with_context(|| {
        format!("{name} is a damaged report. Make it again with `cutriage report --format json`")
    })?;
    if report.schema > SCHEMA {
        bail!(
            "{name} was written by a newer cutriage (schema {}). Upgrade cutriage to read it",
            report.schema
        );
    }
    Ok(report)
}

/// The inputs, sorted by what they are.
#[derive(Default)]
pub struct Inputs {
    pub folders: Vec<(FolderKind, PathBuf)>,
    reports: Vec<Report>,
    files: Vec<loose::File>,
    /// Holds what was unpacked, for as long as it is needed.
    unpacked: Vec<tempfile::TempDir>,
    /// As the user would type them.
    shown: Vec<String>,
}

impl Inputs {
    pub fn gather(paths: &[PathBuf], options: &ReadOptions) -> Result<Inputs> {
        let mut inputs = Inputs {
            shown: paths
                .iter()
                .map(|path| {
                    if path == "-" {
                        "LOG_FILE".into()
                    } else {
                        rundir::shown(path)
                    }
                })
                .collect(),
            ..Inputs::default()
        };
        let mut seen = std::collections::HashSet::new();
        for path in paths
            .iter()
            .filter(|path| seen.insert(path.canonicalize().unwrap_or_else(|_| path.to_path_buf())))
        {
            inputs.add(path, 0, options)?;
        }
        Ok(inputs)
    }

    /// `depth` is how far below a path that the user gave this one is.
    fn add(&mut self, path: &Path, depth: usize, options: &ReadOptions) -> Result<()> {
        if path.join(rundir::MANIFEST).is_file() {
            self.folders
                .push((Manifest::read(path)?.kind, path.to_owned()));
        } else if path.is_dir() {
            let inside = rundir::list(path).into_iter().filter(|entry| {
                depth < 6 && !entry.is_symlink() && (entry.is_file() || entry.is_dir())
            });
            inside
                .into_iter()
                .try_for_each(|entry| self.add(&entry, depth + 1, options))?;
        } else {
            // In a folder, what is not evidence is passed over.
            let input = match options.open(path) {
                Err(_) if depth > 0 => return Ok(()),
                input => input?,
            };
            if input.content != Content::Archive {
                bundle::refuse_if_damaged(path)?;
            }
            match input.content {
                Content::Report => self.reports.push(parse_report(input)?),
                Content::Archive if depth > 0 => {}
                Content::Archive => {
                    let folder = bundle::unpack(input)?;
                    self.add(folder.path(), 1, options)?;
                    self.unpacked.push(folder);
                }
                _ => self
                    .files
                    .push(loose::File::new(path, input, depth > 0, options)),
            }
        }
        Ok(())
    }

    /// The plain files among the inputs.
    pub fn files(&self) -> impl Iterator<Item = &Path> {
        self.files.iter().map(|file| file.path.as_path())
    }

    pub fn analyse(&mut self, options: &ReadOptions) -> Result<Report> {
        let runs: Vec<&Path> = self
            .folders
            .iter()
            .filter(|(kind, _)| *kind == FolderKind::Run)
            .map(|(_, folder)| folder.as_path())
            .collect();
        let mut reports = Vec::new();
        if !runs.is_empty() {
            reports.push(run::read(&runs, None, &self.shown, options)?);
        }
        for (kind, folder) in &self.folders {
            match kind {
                FolderKind::Run => {}
                FolderKind::Hunt => reports.push(hunt::read(folder, &self.shown, options)?),
                FolderKind::Batch => reports.push(batch::read(folder, options)?),
                // Its evidence may be trimmed, and lacks the core dumps, so its report is what counts.
                FolderKind::Bundle => reports.push(read_report(folder)?),
            }
        }
        if !self.files.is_empty() || (reports.is_empty() && self.reports.is_empty()) {
            reports.push(loose::read(&mut self.files, &self.shown, options)?);
        }
        reports.append(&mut self.reports);
        let mut report = options.conclude(batch::merge(reports));
        if report.jobs.is_some() {
            batch::note_missing_shards(&mut report);
            report.next = report
                .has_new_fault()
                .then(|| format!("cutriage ticket {}", crate::text::shell_line(&self.shown)));
        }
        Ok(report)
    }
}

/// What `cutriage report PATH...` prints.
pub fn read(paths: &[PathBuf], options: &ReadOptions) -> Result<Report> {
    Inputs::gather(paths, options)?.analyse(options)
}

/// A batch's folder by itself. Unlike `read`, one shard is judged on its own jobs.
pub fn read_batch(folder: &Path, options: &ReadOptions) -> Result<Report> {
    let mut report = options.conclude(batch::read(folder, options)?);
    report.next = report.has_new_fault().then(|| {
        format!(
            "cutriage ticket {}",
            crate::text::quote(rundir::shown(folder))
        )
    });
    Ok(report)
}

/// How one job of a batch went, as far as can be told before the others end.
pub fn job_state(
    folder: &Path,
    entry: &rundir::RosterEntry,
    options: &ReadOptions,
) -> Result<crate::model::JobState> {
    let mut report = batch::read_job(folder, entry, options)?;
    options
        .baseline
        .iter()
        .for_each(|earlier| baseline::compare(&mut report, earlier));
    Ok(report
        .jobs()
        .first()
        .map(|job| batch::state_of(job, &report, true))
        .unwrap_or_default())
}
