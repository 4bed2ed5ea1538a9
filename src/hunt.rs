//! Hunting a rare fault: cheap runs until one dumps, then memcheck on the guilty kernel alone.

use crate::model::{Kind, Note, NoteCode, Report};
use crate::plan::{Planned, Request};
use crate::profile::Config;
use crate::rundir::{self, FolderKind};
use crate::runner::{self, Runner};
use crate::supervise::events::{ENDING, Event};
use crate::{analysis, console, text};
use anyhow::Result;
use std::path::Path;
use std::time::{Duration, Instant};

pub struct Hunt<'a> {
    pub request: &'a Request,
    pub config: &'a Config,
    pub attempts: u32,
    /// By default, enough that a fault as frequent as the one caught is unlikely to be missed.
    pub reruns: Option<u32>,
}

impl Hunt<'_> {
    pub fn cheap_run(&self) -> Result<Planned> {
        let request = Request {
            profile: Some("coredump".into()),
            sanitizer_args: Vec::new(),
            ..self.request.clone()
        };
        runner::plan(&request, self.config)
    }

    pub fn rerun(&self, kernel: Option<String>) -> Result<Planned> {
        runner::plan(
            &Request {
                profile: None,
                kernels: kernel.into_iter().collect(),
                ..self.request.clone()
            },
            self.config,
        )
    }

    /// Returns the hunt's report, and the signal that stopped it.
    pub fn run(
        &self,
        mut cheap: Planned,
        folder: &Path,
        runner: &Runner,
    ) -> Result<(Report, Option<i32>)> {
        let most = text::count(self.attempts, "attempt");
        console::say(format!(
            "hunting for up to {most}. Each one reruns the job, and so may overwrite its checkpoints and other files."
        ));
        let mut series = Series {
            folder,
            runner,
            signal: None,
            broken: false,
        };
        let (since, mut failed) = (Instant::now(), 0);
        let mut caught = None;
        for attempt in 1..=self.attempts {
            let report = series.run(&mut cheap, rundir::ATTEMPTS, attempt)?;
            let code = report
                .run
                .as_ref()
                .and_then(|run| run.exit_code)
                .unwrap_or(0);
            failed += u32::from(code != 0 || !report.findings.is_empty());
            let result = report.findings.first().map_or_else(
                || format!("no GPU fault (exit code {code})"),
                |finding| finding.title(),
            );
            let each = text::duration(since.elapsed().as_secs_f64() / f64::from(attempt));
            console::say(format!(
                "attempt {attempt} of {}: {result}. Failure rate {failed}/{attempt}, {each} each.",
                self.attempts
            ));
            caught = Some(attempt).zip(Some(report).filter(|report| !report.findings.is_empty()));
            if caught.is_some() || series.is_over() {
                break;
            }
        }
        let mut problem = None;
        // No sanitizer has anything to add about failing hardware.
        let is_the_codes = |report: &Report| {
            !matches!(
                report.findings[0].record.kind,
                Kind::GpuHardware | Kind::GpuDriver
            )
        };
        if let Some((attempt, report)) =
            caught.filter(|(_, report)| is_the_codes(report) && !series.is_over())
        {
            let reruns = self
                .reruns
                .unwrap_or((3 * attempt).max(self.attempts.min(10)));
            problem = self
                .confirm(&mut series, analysis::guilty_kernel(&report), reruns)?
                .err();
        }
        let mut report = series.save()?;
        if let Some(error) = problem {
            report.warnings.push(Note::new(
                NoteCode::NotConfirmed,
                format!("the fault could not be rerun under memcheck: {error:#}"),
            ));
            rundir::write_json(&folder.join(rundir::REPORT), &report)?;
        }
        Ok((report, series.signal))
    }

    /// The inner error is one that still leaves the dump's finding worth reporting.
    fn confirm(
        &self,
        series: &mut Series,
        kernel: Option<String>,
        reruns: u32,
    ) -> Result<Result<()>> {
        let scope = kernel
            .as_ref()
            .map_or("every kernel, since the dump names none".into(), |kernel| {
                format!("only {kernel}")
            });
        let mut planned = match self
            .rerun(kernel)
            .and_then(|mut planned| runner::prove_tool(&mut planned).map(|()| planned))
        {
            Ok(planned) => planned,
            Err(error) => return Ok(Err(error)),
        };
        for rerun in 1..=reruns {
            console::say(format!(
                "rerun {rerun} of {reruns} under memcheck, checking {scope}"
            ));
            let found_any = !series
                .run(&mut planned, rundir::RERUNS, rerun)?
                .findings
                .is_empty();
            if (found_any && series.save()?.hunt.is_some_and(|hunt| hunt.confirmed))
                || series.is_over()
            {
                break;
            }
        }
        Ok(Ok(()))
    }
}

struct Series<'a> {
    folder: &'a Path,
    runner: &'a Runner<'a>,
    signal: Option<i32>,
    /// A run failed in a way that the next would too.
    broken: bool,
}

impl Series<'_> {
    fn run(&mut self, planned: &mut Planned, stage: &str, number: u32) -> Result<Report> {
        rundir::make_private(&self.folder.join(stage))?;
        let folder = rundir::claim(
            Some(&self.folder.join(stage).join(number.to_string())),
            FolderKind::Run,
            None,
        )?;
        let report = self.runner.run(planned, &folder)?;
        self.signal = report.run.as_ref().and_then(|run| run.signal);
        self.broken = report
            .gaps
            .iter()
            .any(|gap| matches!(gap.code, NoteCode::WrapperError | NoteCode::NotStarted));
        Ok(report)
    }

    /// Also notices a signal that came between two runs.
    fn is_over(&mut self) -> bool {
        while let Some(event) = self.runner.events.next(Duration::ZERO) {
            if let Event::Signal { number, .. } = event {
                self.signal = self
                    .signal
                    .or(Some(number).filter(|number| ENDING.contains(number)));
            }
        }
        self.signal.is_some() || self.broken
    }

    fn save(&self) -> Result<Report> {
        let report = analysis::read(&[self.folder.to_owned()], self.runner.options)?;
        rundir::write_json(&self.folder.join(rundir::REPORT), &report).map(|()| report)
    }
}
