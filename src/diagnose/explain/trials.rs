//! The reproducers that were tried, and the one that the report shows.

use super::probed_run::ProbedRun;
use crate::base::{os, text};
use crate::diagnose::blame;
use crate::diagnose::blame::{Likeness, OperationEnd};
use crate::diagnose::options::ReadOptions;
use crate::model::{Reproducer, Run};
use crate::rundir;
use crate::rundir::{ScriptValues, Trial};
use anyhow::Result;
use std::path::Path;

pub struct JudgedTrial {
    trial: Trial,
    /// None if the script was not run.
    pub run: Option<ProbedRun>,
    likeness: Likeness,
}

pub fn read_all(folder: &Path, job: &ProbedRun, options: &ReadOptions) -> Result<Vec<JudgedTrial>> {
    let mut trials = Vec::new();
    for path in rundir::list(&folder.join(rundir::TRIALS)) {
        // A bundle lacks the scripts if it leaves out source code, or is from release 0.1.
        if !rundir::is_stored(&path.join(rundir::TRIAL)) {
            continue;
        }
        let mut judged = JudgedTrial {
            trial: rundir::read_json(&path.join(rundir::TRIAL))?,
            run: None,
            likeness: Likeness::NoFailure,
        };
        if rundir::is_stored(&path.join(rundir::MANIFEST)) {
            let run = ProbedRun::read(&path, options);
            judged.likeness = blame::compare(job.failure(), run.failure());
            judged.run = Some(run);
        }
        trials.push(judged);
    }
    Ok(trials)
}

pub fn confirming(trials: &[JudgedTrial]) -> Option<&JudgedTrial> {
    trials.iter().find(|trial| trial.likeness.confirms())
}

/// The script that was confirmed, or else the last that could be run. `also_tried` are further attempts, in words.
pub fn reproducer(trials: &[JudgedTrial], also_tried: Vec<String>) -> Option<Reproducer> {
    let last_whole = trials.iter().rfind(|trial| trial.trial.missing.is_empty());
    let shown = confirming(trials).or(last_whole).or(trials.first())?;
    let mut tried: Vec<String> = trials
        .iter()
        .map(|trial| trial.words(&trials[0].trial.operator))
        .collect();
    tried.extend(also_tried);
    let confirmed = shown.likeness.confirms();
    let mut header = String::new();
    if confirmed {
        header += &format!(
            "# Confirmed by cutriage explain: {}.\n",
            shown.result_words()
        );
    } else {
        header +=
            "# UNCONFIRMED: cutriage explain did not see this fail as the job did. It tried:\n";
        for attempt in &tried {
            header += &format!("#   {}\n", text::printable(attempt));
        }
    }
    let mut inputs = None;
    if shown.trial.values == ScriptValues::Real {
        inputs = Some(rundir::SAVED_INPUTS.into());
    }
    Some(Reproducer {
        file: rundir::REPRODUCER.into(),
        confirmed,
        tried,
        inputs,
        gave_the_address: false,
        script: (header + &shown.trial.script)
            .lines()
            .map(String::from)
            .collect(),
    })
}

/// What came of the first script that had a fault, in words.
pub fn first_fault(trials: &[JudgedTrial]) -> Option<String> {
    let has_fault = |trial: &&JudgedTrial| trial.run.as_ref().is_some_and(ProbedRun::has_fault);
    let trial = trials.iter().find(has_fault)?;
    Some(trial.words(&trials[0].trial.operator))
}

/// Whether the job's real inputs are still left to try.
pub fn could_use_real_inputs(trials: &[JudgedTrial]) -> bool {
    let has_run = trials.iter().any(|trial| trial.run.is_some());
    let has_had_them = trials
        .iter()
        .any(|trial| trial.trial.values == ScriptValues::Real);
    has_run && !has_had_them && confirming(trials).is_none()
}

impl JudgedTrial {
    fn words(&self, first_operator: &str) -> String {
        let mut words = format!("with {}", self.trial.values.words());
        if self.trial.operator != first_operator {
            words += &format!(" for {}", self.trial.operator);
        }
        format!("{words}, {}", self.result_words())
    }

    fn result_words(&self) -> String {
        let Some(run) = &self.run else {
            return match self.trial.missing.as_slice() {
                [] => "it was not run".into(),
                missing => format!("it was not run, since it lacks {}", text::and_list(missing)),
            };
        };
        let result = match self.likeness {
            Likeness::SameKernel => "it faults in the same kernel".into(),
            Likeness::SameOperatorAndError => "the same operator fails in the same way".into(),
            Likeness::Different | Likeness::NoFailure => other_ending(run),
        };
        if run.had_a_sanitizer() {
            return result;
        }
        format!("{result} (with no sanitizer)")
    }
}

fn other_ending(run: &ProbedRun) -> String {
    if let Some(finding) = run.evidence.findings.first() {
        return format!("it had another fault: {}", finding.title());
    }
    if run.evidence.runs().any(Run::was_ended) {
        return "it was ended before it finished".into();
    }
    if let Some(suspect) = &run.suspect {
        let name = &suspect.call.operator.name;
        match &suspect.end {
            OperationEnd::DeviceError(error) | OperationEnd::Raised(error) => {
                return format!(
                    "{name} failed in another way: {}: {}",
                    error.class, error.message
                );
            }
            OperationEnd::Signal(signal) => {
                return format!("it died of {} in {name}", os::signal_name(*signal));
            }
            OperationEnd::Overran(_) => return format!("{name} wrote outside an argument"),
            OperationEnd::SilentBadValue | OperationEnd::Unfinished | OperationEnd::Finished => {}
        }
    }
    let uncaught = run
        .ranks
        .iter()
        .find_map(|rank| rank.notes.uncaught.values().min());
    match (uncaught, run.exit_code()) {
        (_, Some(0)) => "it ran without a fault".into(),
        (Some(error), _) => format!("it failed with {}", text::clip(error, 200)),
        (None, Some(code)) => format!("it failed with exit code {code}"),
        (None, None) => "its end is not recorded".into(),
    }
}
