//! What a report says of the run itself, and of the machine.

use super::failure::Failures;
use super::folder::RunFolder;
use crate::model::{Environment, Run, extend_unique};
use crate::rundir::{self, Stop};
use std::path::Path;

/// Ranks get the same settings, so a few of them show all that there are.
const RANKS_SAMPLED: usize = 64;

pub fn run_of(run: &RunFolder, folder: &Path) -> Run {
    let plan = run.plan();
    let checker = run.statuses().find(|status| status.sanitizer.is_some());
    let mut settings = Vec::new();
    for status in run.statuses().take(RANKS_SAMPLED) {
        extend_unique(&mut settings, status.settings.iter().cloned());
    }
    let signal = match run.stop() {
        Some(Stop::Signal(signal)) => Some(signal),
        _ => None,
    };
    let not_started = run.statuses().find(|status| status.not_started.is_some());
    Run {
        folder: rundir::shown(folder),
        command: plan.command.clone(),

        cwd: plan.cwd.clone(),
        profile: plan.profile.clone(),
        started: if plan.started.is_empty() {
            None
        } else {
            Some(plan.started.clone())
        },
        seconds: run.ends().map(|end| end.seconds).reduce(f64::max),
        exit_code: exit_code(run),
        failed_after_fault: Failures::among(&run.starts).all_follow_from_a_fault(&run.starts),

        not_started: not_started.and_then(|status| status.exit_code),
        check: plan.check_options(),
        timed_out: run.stop().is_some_and(Stop::is_timeout),
        signal,
        error: own_error(run),
        sanitizer: checker.and_then(|status| status.sanitizer.clone()),
        sanitizer_flags: checker
            .map(|status| status.sanitizer_flags.clone())
            .unwrap_or_default(),
        settings,
        ..Run::default()
    }
}

/// The first failure among the commands, or among the ranks whose wrappers were placed by hand.
fn exit_code(run: &RunFolder) -> Option<i32> {
    let mut codes: Vec<i32> = run.ends().filter_map(|end| end.exit_code).collect();
    for start in &run.starts {
        if run.plan_of(start).supervisor.is_none() && codes.iter().all(|code| *code == 0) {
            codes.extend(start.status.exit_code);
        }
    }
    let failure = codes.iter().find(|code| **code != 0);
    failure.or(codes.first()).copied()
}

fn own_error(run: &RunFolder) -> Option<String> {
    let of_supervisor = run.ends().find_map(|end| end.error.clone());
    of_supervisor.or_else(|| run.statuses().find_map(|status| status.error.clone()))
}

fn recorded_in(folder: &Path) -> Option<Environment> {
    rundir::read_json(&folder.join(rundir::ENVIRONMENT)).ok()
}

pub fn environment_of(run: &RunFolder) -> Option<Environment> {
    let of_supervisor = run.parts.iter().find_map(|part| recorded_in(&part.folder));
    let of_a_rank = run
        .starts
        .iter()
        .find_map(|start| recorded_in(&start.folder));
    let mut environment = match of_a_rank {
        // A login node has no GPU, so a rank's own record counts for more.
        Some(machine) if !machine.gpus.is_empty() || of_supervisor.is_none() => Some(machine),
        _ => of_supervisor,
    };
    if let Some(python) = run.statuses().find_map(|status| status.python.clone()) {
        environment.get_or_insert_default().python = Some(python);
    }
    environment
}
