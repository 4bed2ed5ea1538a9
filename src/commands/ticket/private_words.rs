//! The `[redact] words` of the job that a ticket is about, which may have run in another folder or on another machine.

use super::evidence::TicketFile;
use crate::launch::profile::Config;
use crate::privacy::MASK;
use crate::report::Report;
use crate::rundir;
use crate::rundir::Plan;
use anyhow::Result;
use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

fn plans(files: &[TicketFile]) -> impl Iterator<Item = Plan> {
    let plans = files
        .iter()
        .filter(|file| file.path.ends_with(rundir::PLAN));
    plans.filter_map(|file| rundir::read_json(&file.path).ok())
}

/// As they were when the job ran.
pub fn recorded_in(files: &[TicketFile]) -> BTreeSet<String> {
    let words = plans(files).flat_map(|plan| plan.private_words);
    // A bundle's have been taken out already.
    words.filter(|word| word != MASK).collect()
}

/// As they are now, in the config of each input's folder and of each job.
pub fn near(paths: &[PathBuf], files: &[TicketFile], report: &Report) -> Result<Vec<String>> {
    let mut folders: BTreeSet<PathBuf> =
        paths.iter().flat_map(|path| path.canonicalize()).collect();
    let runs_of_jobs = report.jobs().iter().flat_map(|job| &job.run);
    for run in report.runs().chain(runs_of_jobs) {
        folders.insert(PathBuf::from(&run.cwd));
    }
    let mut named = BTreeSet::new();
    for plan in plans(files) {
        let config = plan.check_options().files.config;
        named.extend(config.map(|config| Path::new(&plan.cwd).join(config)));
    }
    let mut words = Vec::new();
    for folder in folders.iter().filter(|folder| folder.is_absolute()) {
        words.extend(Config::find(None, folder)?.private_words);
    }
    for config in named.iter().filter(|config| config.is_file()) {
        words.extend(Config::find(Some(config), config)?.private_words);
    }
    Ok(words)
}
