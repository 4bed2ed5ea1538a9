//! The commands that repeat a run, with cutriage and without it.

use crate::model::{CheckOptions, CommandLine, Observed, Run};
use crate::toolkit::CudaTool;
use crate::{analysis, launcher};

/// Gives them to every run that a finding may be shown with.
pub fn fill_in(report: &mut Observed) {
    for run in report.every_run_mut() {
        run.options = run.check.portable().words();
        run.timeout = run.check.timeout;
        run.silence_timeout = run.check.silence_timeout;
    }
    if let Some(run) = &mut report.run {
        fill_in_run(run, report.explain.as_ref().map(|_| "explain"));
    }
    let jobs = report
        .jobs
        .iter_mut()
        .flatten()
        .filter(|job| !job.findings.is_empty());
    for run in jobs
        .flat_map(|job| &mut job.run)
        .chain(&mut report.other_runs)
    {
        fill_in_run(run, None);
    }
    for index in 0..report.findings.len() {
        report.findings[index].bisect = analysis::bisect_command(&report.findings[index], report);
    }
}

fn fill_in_run(run: &mut Run, subcommand: Option<&str>) {
    let mut check = run.check.portable();
    if run.timed_out {
        check = CheckOptions {
            timeout: run.timeout,
            silence_timeout: run.silence_timeout,
            ..check
        };
    }
    let own_words = Vec::from_iter(subcommand.map(String::from));
    run.repeat = CommandLine {
        own_words,
        check,
        command: run.command.clone(),
        dropped: Vec::new(),
    }
    .words();
    if run.sanitizer.is_some() {
        let mut sanitizer = vec![CudaTool::Sanitizer.program().to_owned()];
        sanitizer.extend(run.sanitizer_flags.iter().cloned());
        let words = launcher::with_prefix(&run.command, &sanitizer);
        run.without_cutriage = words
            .iter()
            .map(|word| word.to_string_lossy().into_owned())
            .collect();
    }
}
