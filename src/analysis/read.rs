//! The ways in: from paths to evidence, from there to the judge, and from there to the report.

use super::inputs::{Argument, Inputs};
use super::saved_report;
use crate::diagnose::options::ReadOptions;
use crate::diagnose::run::RunRequest;
use crate::diagnose::triage::Evidence;
use crate::diagnose::{batch, explain, hunt, isolate, loose, run};
use crate::judge::Piece;
use crate::model::JobState;
use crate::report::Report;
use crate::rundir::{FolderKind, RosterEntry};
use crate::{judge, rundir};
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
            .any(|argument| !argument.holdings.holds_results);
        if has_loose_input || !self.files.is_empty() || !self.unread.is_empty() {
            pieces.push(Piece::new(self.read_loose_files(options)?, Vec::new()));
        }
        for report in std::mem::take(&mut self.reports) {
            pieces.push(Piece::saved(report, options.suppressions.as_deref()));
        }
        let judged = judge::conclude(pieces, &options.earlier).wanting_every_shard();
        Ok(Report::of(judged, &self.shown, options.next_step.clone()))
    }

    fn read_folders(&self, options: &ReadOptions) -> Result<Vec<Piece>> {
        let mut pieces = Vec::new();
        let mut run_folders = Vec::new();
        for folder in &self.folders {
            let path = folder.path.as_path();
            let piece = |evidence| piece_of(evidence, &[path]);
            match folder.kind {
                FolderKind::Run => run_folders.push(path),
                FolderKind::Hunt => pieces.push(piece(hunt::read(path, options))),
                FolderKind::Explain => pieces.push(piece(explain::read(path, options)?)),
                FolderKind::Isolate => pieces.push(piece(isolate::read(path, options)?)),
                FolderKind::Batch => pieces.push(piece(batch::read(path, options)?)),
                // Its evidence may be trimmed, and lacks the core dumps, so its report is what counts.
                FolderKind::Bundle => pieces.push(Piece::saved(
                    saved_report::read(path)?,
                    options.suppressions.as_deref(),
                )),
            }
        }
        for folders in run::group_by_job(&run_folders) {
            pieces.push(piece_of(
                run::read(&RunRequest::whole(&folders), options),
                &folders,
            ));
        }
        Ok(pieces)
    }

    fn read_loose_files(&mut self, options: &ReadOptions) -> Result<Evidence> {
        let mut reading = loose::LooseReading::of(&mut self.files, options)?;
        for Argument { name, holdings } in &self.arguments {
            if !holdings.holds_results {
                reading.require_evidence(name, &holdings.files);
            }
        }
        for gap in self.unread.drain(..) {
            reading.gaps.push(gap);
        }
        Ok(reading.into_evidence(self.arguments.len()))
    }
}

/// The folders' own reports tell what baseline and history they had. Each must have one, or one node's baseline
/// would excuse another's fault.
fn piece_of(evidence: Evidence, folders: &[&Path]) -> Piece {
    let saved = folders.iter().map(|folder| saved_report::read(folder));
    Piece::new(evidence, saved.collect::<Result<_>>().unwrap_or_default())
}

fn report_on(piece: Piece, folder: &Path, options: &ReadOptions) -> Report {
    let judged = judge::conclude(vec![piece], &options.earlier);
    Report::of(judged, &[rundir::shown(folder)], options.next_step.clone())
}

/// The report on one part's own ranks, for the cutriage that ran them. `own_error` is one that the folder could not take.
pub fn read_part(
    folder: &Path,
    part: &str,
    own_error: Option<String>,
    options: &ReadOptions,
) -> Report {
    let request = RunRequest {
        folders: &[folder],
        only_part: Some(part),
        job: None,
        own_error,
    };
    report_on(
        Piece::new(run::read(&request, options), Vec::new()),
        folder,
        options,
    )
}

/// A batch's folder by itself. Unlike `read`, one shard is judged on its own jobs.
pub fn read_batch(folder: &Path, options: &ReadOptions) -> Result<Report> {
    Ok(report_on(
        piece_of(batch::read(folder, options)?, &[folder]),
        folder,
        options,
    ))
}

/// How one job of a batch went, as far as can be told before the others end.
pub fn job_state(folder: &Path, entry: &RosterEntry, options: &ReadOptions) -> JobState {
    judge::job_state(batch::read_job(folder, entry, options), &options.earlier)
}
