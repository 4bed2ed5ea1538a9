//! Reading a `report.json` that was written earlier.

use super::options::ReadOptions;
use super::upgrade;
use crate::ingest::{Content, Input};
use crate::judge::Baseline;
use crate::model::{CheckOptions, Finding, ReportData, SCHEMA};
use crate::rundir;
use anyhow::{Context, Result, bail};
use serde::Deserialize;
use serde::de::IgnoredAny;
use std::path::Path;
use std::sync::Arc;

/// The field whose absence marks a report of the first release.
#[derive(Deserialize)]
struct ReportAge {
    outcome: Option<IgnoredAny>,
}

pub fn parse(input: Input) -> Result<ReportData> {
    let name = input.name.clone();
    if input.content != Content::Report {
        bail!(
            "{name} is not a cutriage report. Give the report.json of an earlier run, or make one with `cutriage report --format json`"
        );
    }
    let json = input.json()?;
    let damaged = || {
        format!("{name} is a damaged report. Make it again with `cutriage report --format json`")
    };
    let mut report: ReportData = serde_json::from_str(&json).with_context(damaged)?;
    if report.schema > SCHEMA {
        bail!(
            "{name} was written by a newer cutriage (schema {}). Upgrade cutriage to read it",
            report.schema
        );
    }
    for finding in report.finding_lists().into_iter().flatten() {
        finding.change_family(&mut restore_origin);
    }
    for run in report.observed.every_run_mut() {
        run.check = CheckOptions {
            timeout: run.timeout,
            silence_timeout: run.silence_timeout,
            ..CheckOptions::from_words(&run.options)
        };
    }
    let age: ReportAge = serde_json::from_str(&json).with_context(damaged)?;
    if age.outcome.is_none() {
        upgrade::from_first_release(&mut report);
    }
    Ok(report)
}

/// A record's origin is not saved, but the most direct of the finding's tools comes first.
fn restore_origin(finding: &mut Finding) {
    finding.record.origin = finding.evidence.iter().min().copied().unwrap_or_default();
}

/// Reads an earlier `report.json`, or the one in a folder.
pub fn read(path: &Path) -> Result<ReportData> {
    let mut path = path.to_owned();
    if path.is_dir() {
        path.push(rundir::REPORT);
    }
    parse(ReadOptions::default().open(&path)?)
}

pub fn read_baseline(path: &Path) -> Result<Arc<Baseline>> {
    Ok(Arc::new(Baseline::of(read(path)?)))
}
