//! The runs of an `isolate`: starting each, showing how it went, and writing that down.

use super::failure::{self, JudgedRun, KnownFailure, RunSummary};
use super::search::{Search, SwitchedJob};
use crate::base::{console, text};
use crate::commands::series::Series;
use crate::ingest::{printed_steps, steps};
use crate::launch::plan::{Planned, Request};
use crate::launch::profile::Config;
use crate::launch::switches;
use crate::model::{
    Isolation, RunResult, SearchEnding, Switch, SwitchDescription, TriedRun, extend_unique,
};
use crate::report::Report;
use crate::rundir;
use crate::supervise::job::Limits;
use anyhow::Result;
use std::path::Path;
use std::time::{Duration, Instant};

/// A switch can hang the job. A run is given up on once it has been silent for this many times as long as the job took
/// to fail, and for no less than the shortest silence, since compiling without a cache is slow.
const SILENCE_FACTOR: u32 = 10;
const SHORTEST_SILENCE: Duration = Duration::from_secs(600);
/// A job's first fault gets this long to be printed whole. Its other ranks might wait for ever.
const TIME_AFTER_FAULT: Duration = Duration::from_secs(5);
/// A progress line names this many switches, and counts the rest.
const SWITCHES_NAMED: usize = 3;

pub struct Isolator<'a> {
    request: &'a Request,
    config: &'a Config,
    series: &'a mut Series,
    /// The user gave `--ready` or `--client`.
    must_serve: bool,
    deadline: Option<Instant>,
    /// For the next run, less its time-out.
    limits: Limits,
    switches: Vec<Switch>,
    known: KnownFailure,
    record: Isolation,
    /// What ended the search, if that was an error of ours.
    error: Option<anyhow::Error>,
}

struct FinishedRun {
    report: Report,
    result: RunResult,
    progress: RunProgress,
    took: Duration,
}

#[derive(Clone, Copy)]
struct RunProgress {
    steps: u64,
    counts_printed: bool,
}

impl<'a> Isolator<'a> {
    /// `failed_at` is the step at which an earlier run of the same command failed.
    pub fn new(
        request: &'a Request,
        config: &'a Config,
        series: &'a mut Series,
        failed_at: Option<u64>,
        must_serve: bool,
    ) -> Self {
        Isolator {
            request,
            config,
            must_serve,
            deadline: series.limits.timeout.map(|limit| Instant::now() + limit),
            limits: Limits {
                stop_after_step: failed_at.map(failure::step_well_past),
                time_after_fault: Some(TIME_AFTER_FAULT),
                ..series.limits
            },
            series,
            switches: Vec::new(),
            known: KnownFailure::default(),
            record: Isolation::default(),
            error: None,
        }
    }

    /// `attempts` is how many times the job may pass before it first fails.
    pub fn isolate(mut self, attempts: u32) -> Result<Report> {
        self.save_record()?;
        self.record.ending = match self.search(attempts) {
            Ok(()) => SearchEnding::Cured,
            Err(ending) => ending,
        };
        self.save_record()?;
        let report = self.series.save();
        self.error.map_or(report, Err)
    }

    fn search(&mut self, attempts: u32) -> Result<(), SearchEnding> {
        let mut failed = self.run_until_it_fails(attempts)?;
        let mut failed_run = self.record.runs;
        self.limit_runs_by(&failed);
        // A port that was in use, say, is not what the user came about.
        if failed.report.findings.is_empty() {
            let again = self.run(&[])?;
            if !again.report.findings.is_empty() {
                self.look_into_instead(&again);
                (failed, failed_run) = (again, self.record.runs);
            }
        }
        let root_cause = failed.report.findings.first();
        if root_cause.is_some_and(|finding| finding.record.is_the_machines_fault()) {
            return Err(SearchEnding::MachinesFault);
        }
        let chosen = self.choose_switches(&failed.report, failed_run);
        self.or_end(chosen)?;

        // A narrower switch can stand among those that the evidence points to.
        let last_pointed_to = self.switches.iter().rposition(|it| it.is_pointed_to);
        let pointed_to = last_pointed_to.map_or(0, |at| at + 1);
        let switches = self.switches.len();
        let so_far = Vec::from_iter(self.record.history.iter().map(|run| run.result));
        let cure = Search::new(self, switches, pointed_to, &so_far).find_cure()?;
        self.record.cure = self.names_of(&cure.switches);
        self.record.chance = Some(cure.chance);
        // Switches that cure only together have each let the fault come.
        let cure = &self.record.cure;
        self.record.ruled_out.retain(|name| !cure.contains(name));
        Ok(())
    }

    fn run_until_it_fails(&mut self, attempts: u32) -> Result<FinishedRun, SearchEnding> {
        for _ in 0..attempts {
            let run = self.run(&[])?;
            if run.result == RunResult::Fault {
                return Ok(run);
            }
        }
        Err(SearchEnding::NoFailure)
    }

    /// Makes the last run's GPU fault the one to cure, in place of the failure before it.
    fn look_into_instead(&mut self, failed: &FinishedRun) {
        self.known = KnownFailure::default();
        self.known.learn_from(&RunSummary::of(
            &failed.report,
            failed.progress.steps,
            self.must_serve,
        ));
        if let [.., before, last] = &mut self.record.history[..] {
            (before.result, last.result) = (RunResult::Broke, RunResult::Fault);
        }
        self.limit_runs_by(failed);
    }

    /// Runs with and without switches get the same limits, or the comparison would be unfair.
    fn limit_runs_by(&mut self, failed: &FinishedRun) {
        let last_step = Some(failure::step_well_past(failed.progress.steps));
        self.limits.counts_printed_steps = failed.progress.counts_printed;
        self.limits.stop_after_step = self.limits.stop_after_step.max(last_step);
        let silence = SHORTEST_SILENCE.max(failed.took * SILENCE_FACTOR);
        self.limits.silence.get_or_insert(silence);
        // The first failure has been seen whole. Of the later ones, only that they came is wanted.
        self.limits.fail_fast = true;
        self.limits.quiet = true;
    }

    fn choose_switches(&mut self, failed: &Report, number: u32) -> Result<()> {
        let folder = self.series.folder_of(rundir::ATTEMPTS, number);
        self.switches = switches::candidates(self.request, self.config, Some((&folder, failed)))?;
        for switch in &self.switches {
            // A switch of the user's own may set a secret.
            let secrets = switches::plan(self.request, self.config, &[switch])?.secrets;
            self.record.switches.push(SwitchDescription {
                name: switch.name.clone(),
                change: secrets.mask_text(&switch.change),
                usage: secrets.mask_text(&switch.usage),
                cost: switch.cost.clone(),
                component: switch.component.clone(),
            });
        }
        let names = self.names_of(&Vec::from_iter(0..self.switches.len()));
        if !names.is_empty() {
            console::say(format!(
                "trying {}. From here on, the job's output is only saved",
                text::and_list(&names)
            ));
        }
        self.save_record()
    }

    fn switches_at(&self, on: &[usize]) -> Vec<&Switch> {
        on.iter().map(|at| &self.switches[*at]).collect()
    }

    fn names_of(&self, on: &[usize]) -> Vec<String> {
        on.iter()
            .map(|at| self.switches[*at].name.clone())
            .collect()
    }

    fn save_record(&self) -> Result<()> {
        rundir::write_json(&self.series.folder.join(rundir::ISOLATION), &self.record)
    }

    fn or_end<T>(&mut self, result: Result<T>) -> Result<T, SearchEnding> {
        result.map_err(|error| {
            self.error = Some(error);
            SearchEnding::Unfinished
        })
    }

    fn time_left(&self) -> Option<Duration> {
        self.deadline
            .map(|at| at.saturating_duration_since(Instant::now()))
    }

    fn reason_to_end(&mut self) -> Option<SearchEnding> {
        if self.time_left() == Some(Duration::ZERO) {
            return Some(SearchEnding::OutOfTime);
        }
        self.series.is_over().then_some(SearchEnding::Unfinished)
    }

    fn run(&mut self, on: &[usize]) -> Result<FinishedRun, SearchEnding> {
        if self.record.runs > 0
            && let Some(ending) = self.reason_to_end()
        {
            return Err(ending);
        }
        let run = self.run_and_record(on);
        let run = self.or_end(run)?;
        if run.result == RunResult::CutOff {
            return Err(self.reason_to_end().unwrap_or(SearchEnding::Unfinished));
        }
        Ok(run)
    }

    fn run_and_record(&mut self, on: &[usize]) -> Result<FinishedRun> {
        let mut planned = switches::plan(self.request, self.config, &self.switches_at(on))?;
        self.record.runs += 1;
        // Counted before it starts, since a signal writes the report from this record.
        self.save_record()?;
        let names = self.names_of(on);
        let title = match &names[..] {
            [] => format!("run {}, as it is", self.record.runs),
            names => format!(
                "run {}, with {}",
                self.record.runs,
                text::some_of(names, SWITCHES_NAMED)
            ),
        };

        let started = Instant::now();
        let report = self.start(&mut planned, &title)?;
        let folder = self.series.folder_of(rundir::ATTEMPTS, self.record.runs);
        let progress = self.progress_in(&folder);
        let unpinned = switches::not_in_effect(&folder, &self.switches_at(on));
        let JudgedRun { result, detail } = self.judge(&report, progress.steps, on, &unpinned);
        let took = started.elapsed();
        let word = match result {
            RunResult::Fault => "fails",
            RunResult::Passed => "passes",
            RunResult::Broke => "goes otherwise",
            RunResult::CutOff => "is cut off",
        };
        let time = text::duration(took.as_secs_f64());
        console::say(format!("{title}, {word} after {time}: {detail}"));

        if result == RunResult::Fault {
            extend_unique(&mut self.record.ruled_out, names.iter().cloned());
        }
        if failure::was_stopped_at_its_step(&report) {
            self.record.last_step = self.limits.stop_after_step;
        }
        self.record.history.push(TriedRun {
            switches: names,
            result,
            detail,
        });
        self.save_record()?;
        Ok(FinishedRun {
            report,
            result,
            progress,
            took,
        })
    }

    /// The steps that a job prints count only if it fails before any optimizer step. A server has no steps to print.
    fn progress_in(&self, folder: &Path) -> RunProgress {
        let mut steps = steps::finished_by_every_rank(folder).unwrap_or(0);
        // The first failure settles it for all later runs.
        let counts_printed = if self.known.has_been_seen() {
            self.limits.counts_printed_steps
        } else {
            steps == 0 && !self.request.check.is_for_a_server()
        };
        if counts_printed {
            steps = steps.max(printed_steps::highest(folder));
        }
        RunProgress {
            steps,
            counts_printed,
        }
    }

    fn start(&mut self, planned: &mut Planned, title: &str) -> Result<Report> {
        let limits = Limits {
            timeout: self.time_left(),
            ..self.limits
        };
        let spinner = console::bar("{spinner} {msg} ({elapsed})", 0);
        if limits.quiet {
            spinner.set_message(text::printable(title).into_owned());
            spinner.enable_steady_tick(Duration::from_millis(200));
        }
        let report = self
            .series
            .run_once(planned, limits, rundir::ATTEMPTS, self.record.runs);
        spinner.finish_and_clear();
        report
    }

    fn judge(
        &mut self,
        report: &Report,
        steps: u64,
        on: &[usize],
        unpinned: &[String],
    ) -> JudgedRun {
        let summary = RunSummary::of(report, steps, self.must_serve);
        let is_out_of_time = self.time_left() == Some(Duration::ZERO);
        let was_cut_off = report.runs().any(|run| {
            run.signal.is_some() || run.error.is_some() || (run.timed_out && is_out_of_time)
        });
        if was_cut_off && !summary.has_gpu_fault() {
            return JudgedRun {
                result: RunResult::CutOff,
                detail: "it shows nothing".into(),
            };
        }
        // Such a run says nothing of that switch, whatever came of it.
        if !unpinned.is_empty() {
            return JudgedRun {
                result: RunResult::Broke,
                detail: format!("the hook could not apply {}", text::and_list(unpinned)),
            };
        }
        if on.is_empty() {
            self.known.learn_from(&summary);
        }
        self.known.judge(&summary)
    }
}

impl SwitchedJob for Isolator<'_> {
    fn run_with(&mut self, on: &[usize]) -> Result<RunResult, SearchEnding> {
        Ok(self.run(on)?.result)
    }

    fn conflict(&self, one: usize, other: usize) -> bool {
        self.switches[one].conflicts_with(&self.switches[other])
    }
}
