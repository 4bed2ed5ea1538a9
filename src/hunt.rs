//! Hunting a rare fault: cheap runs until one dumps, then memcheck on the guilty kernel alone.

use crate::model::{Kind, Note, NoteCode};
use crate::plan::{Planned, Request};
use crate::profile::Config;
use crate::report::Report;
use crate::runner::{self};
use crate::series::Series;
use crate::{analysis, console, rundir, text};
use anyhow::Result;
use std::time::Instant;

pub struct Hunter<'a> {
    pub request: &'a Request,
    pub config: &'a Config,
    pub attempts: u32,
    /// By default, enough that a fault as frequent as the one caught is unlikely to be missed.
    pub reruns: Option<u32>,
}

/// The cheap run that faulted.
struct CaughtFault {
    attempt: u32,
    report: Report,
}

impl CaughtFault {
    /// No sanitizer has anything to add about those.
    fn is_hardware_or_driver(&self) -> bool {
        let kind = &self.report.findings[0].record.kind;
        matches!(kind, Kind::GpuHardware | Kind::GpuDriver)
    }
}

impl Hunter<'_> {
    pub fn plan_cheap_run(&self) -> Result<Planned> {
        let mut request = self.request.clone();
        request.check.profile = Some("coredump".into());
        request.check.sanitizer_args.clear();
        runner::plan(&request, self.config)
    }

    pub fn plan_rerun(&self, kernel: Option<String>) -> Result<Planned> {
        let mut request = self.request.clone();
        request.check.kernels = Vec::from_iter(kernel);
        runner::plan(&request, self.config)
    }

    pub fn run(&self, mut cheap: Planned, series: &mut Series) -> Result<Report> {
        console::say(format!(
            "hunting for up to {}. Each one reruns the job, and so may overwrite its checkpoints and other files.",
            text::count(self.attempts, "attempt")
        ));

        if let Some(caught) = self.catch(&mut cheap, series)?
            && !caught.is_hardware_or_driver()
            && !series.is_over()
        {
            let kernel = analysis::guilty_kernel(&caught.report);
            match self.plan_proven_rerun(kernel.clone()) {
                Ok(mut rerun) => {
                    let most = self.most_reruns(caught.attempt);
                    confirm(&mut rerun, kernel.as_deref(), most, series)?;
                }
                // The dump's finding is still worth reporting.
                Err(error) => {
                    let message = format!("the fault could not be rerun under memcheck: {error:#}");
                    series.warn(Note::new(
                        NoteCode::NotConfirmed,
                        cheap.secrets.mask_text(&message),
                    ));
                }
            }
        }
        series.save()
    }

    /// Repeats the cheap run until it faults.
    fn catch(&self, cheap: &mut Planned, series: &mut Series) -> Result<Option<CaughtFault>> {
        let started = Instant::now();
        let mut failures = 0;
        for attempt in 1..=self.attempts {
            let report = series.run(cheap, rundir::ATTEMPTS, attempt)?;
            let code = report.run.as_ref().and_then(|run| run.exit_code);
            let code = code.unwrap_or(0);
            if code != 0 || !report.findings.is_empty() {
                failures += 1;
            }
            let result = match report.findings.first() {
                Some(finding) => finding.title(),
                None => format!("no GPU fault (exit code {code})"),
            };
            let each = text::duration(started.elapsed().as_secs_f64() / f64::from(attempt));
            console::say(format!(
                "attempt {attempt} of {}: {result}. Failure rate {failures}/{attempt}, {each} each.",
                self.attempts
            ));
            if !report.findings.is_empty() {
                return Ok(Some(CaughtFault { attempt, report }));
            }
            if series.is_over() {
                break;
            }
        }
        Ok(None)
    }

    fn plan_proven_rerun(&self, kernel: Option<String>) -> Result<Planned> {
        let mut planned = self.plan_rerun(kernel)?;
        planned.prove_tool()?;
        Ok(planned)
    }

    fn most_reruns(&self, attempts_taken: u32) -> u32 {
        let at_least = self.attempts.min(10);
        self.reruns.unwrap_or(at_least.max(3 * attempts_taken))
    }
}

/// Repeats the run under memcheck until it shows the dump's fault.
fn confirm(
    rerun: &mut Planned,
    kernel: Option<&str>,
    most: u32,
    series: &mut Series,
) -> Result<()> {
    let scope = match kernel {
        Some(kernel) => format!("only {kernel}"),
        None => "every kernel, since the dump names none".into(),
    };
    for number in 1..=most {
        console::say(format!(
            "rerun {number} of {most} under memcheck, checking {scope}"
        ));
        let report = series.run(rerun, rundir::RERUNS, number)?;
        if !report.findings.is_empty()
            && series
                .save()?
                .hunt
                .as_ref()
                .is_some_and(|hunt| hunt.confirmed)
        {
            break;
        }
        if series.is_over() {
            break;
        }
    }
    Ok(())
}
