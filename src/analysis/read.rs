//! The ways in: from paths to one judged report.

use super::conclude::{self, Piece};
use super::inputs::Inputs;
use super::options::ReadOptions;
use super::run::{self, RunRequest};
use super::{batch, explain, hunt, loose, saved_report, shards};
use crate::model::{JobState, Report};
use crate::rundir::{self, FolderKind, RosterEntry};
use crate::{judge, text, triage};
use anyhow::Result;
use std::path::{Path, PathBuf};

/// What `cutriage report PATH...` prints.
pub fn read(paths: &[PathBuf], options: &ReadOptions) -> Result<Report> {
    Inputs::gather(paths, options)?.analyse(options)
}

impl Inputs {
    pub fn analyse(&mut self, options: &ReadOptions) -> Result<Report> {
        let mut pieces = self.read_folders(options)?;
        let has_loose_input = self
            .arguments
            .iter()
            .any(|argument| !argument.holds_results);
        if has_loose_input || !self.files.is_empty() || !self.unread.is_empty() {
            pieces.push(Piece::alone(self.read_loose_files(options)?));
        }
        for report in std::mem::take(&mut self.reports) {
            pieces.push(saved_piece(report, options));
        }
        let mut report = conclude::conclude(pieces, options);
        shards::note_missing(&mut report);
        judge::stamp(&mut report);
        suggest_ticket_for_batch(&mut report, &self.shown);
        Ok(report)
    }

    fn read_folders(&self, options: &ReadOptions) -> Result<Vec<Piece>> {
        let mut pieces = Vec::new();
        let mut run_folders = Vec::new();
        for folder in &self.folders {
            let path = folder.path.as_path();
            match folder.kind {
                FolderKind::Run => run_folders.push(path),
                FolderKind::Hunt => pieces.push(Piece::of_folders(
                    hunt::read(path, &self.shown, options)?,
                    &[path],
                )),
                FolderKind::Explain => pieces.push(Piece::of_folders(
                    explain::read(path, &self.shown, options)?,
                    &[path],
                )),
                FolderKind::Batch => {
                    pieces.push(Piece::of_folders(batch::read(path, options)?, &[path]))
                }
                // Its evidence may be trimmed, and lacks the core dumps, so its report is what counts.
                FolderKind::Bundle => pieces.push(saved_piece(saved_report::read(path)?, options)),
            }
        }
        for folders in run::group_by_job(&run_folders) {
            let request = RunRequest {
                shown: &self.shown,
                ..RunRequest::whole(&folders)
            };
            pieces.push(Piece::of_folders(run::read(&request, options)?, &folders));
        }
        Ok(pieces)
    }

    fn read_loose_files(&mut self, options: &ReadOptions) -> Result<Report> {
        let mut reading = loose::LooseReading::of(&mut self.files, options)?;
        for argument in &self.arguments {
            if !argument.holds_results {
                reading.require_evidence(&argument.name, &argument.files);
            }
        }
        reading.gaps.append(&mut self.unread);
        Ok(reading.into_report(self.arguments.len(), &self.shown))
    }
}

fn saved_piece(mut report: Report, options: &ReadOptions) -> Piece {
    if let Some(rules) = &options.suppressions {
        triage::apply_rules(&mut report, rules);
    }
    Piece::alone(report)
}

fn suggest_ticket_for_batch(report: &mut Report, shown: &[String]) {
    if report.jobs.is_none() {
        return;
    }
    report.next = None;
    if report.has_new_fault() {
        report.next = Some(format!("cutriage ticket {}", text::shell_line(shown)));
    }
}

/// The report on one part's own ranks, for the cutriage that ran them.
pub fn read_part(folder: &Path, part: &str, options: &ReadOptions) -> Result<Report> {
    let request = RunRequest {
        folders: &[folder],
        only_part: Some(part),
        job: None,
        shown: &[rundir::shown(folder)],
    };
    let piece = Piece::alone(run::read(&request, options)?);
    Ok(conclude::conclude(vec![piece], options))
}

/// A batch's folder by itself. Unlike `read`, one shard is judged on its own jobs.
pub fn read_batch(folder: &Path, options: &ReadOptions) -> Result<Report> {
    let piece = Piece::of_folders(batch::read(folder, options)?, &[folder]);
    let mut report = conclude::conclude(vec![piece], options);
    suggest_ticket_for_batch(&mut report, &[rundir::shown(folder)]);
    Ok(report)
}

/// How one job of a batch went, as far as can be told before the others end.
pub fn job_state(folder: &Path, entry: &RosterEntry, options: &ReadOptions) -> Result<JobState> {
    let mut report = batch::read_job(folder, entry, options)?;
    if let Some(baseline) = &options.baseline {
        baseline.mark_known(&mut report);
    }
    batch::set_gpu_was_reachable(&mut report);
    judge::judge_jobs(&mut report);
    Ok(report
        .jobs()
        .first()
        .map(|job| job.state)
        .unwrap_or_default())
}
