//! The steps of an `explain`. The sanitizer is the slow part, so it gets only the reproducer where it can.

use super::plans::{Capture, ExplainPlans, ProbeSettings, Replay, SanitizerUse};
use super::script::write_trial;
use super::{fast_forward, plans};
use crate::base::{console, os};
use crate::commands::series::Series;
use crate::diagnose::blame::SuspectCall;
use crate::diagnose::{ProbedRun, blame};
use crate::ingest::probe::{RecordedCall, TensorLayout};
use crate::launch::plan::Planned;
use crate::report::Report;
use crate::rundir;
use crate::rundir::ScriptValues;
use anyhow::{Context, Result};
use std::path::PathBuf;
use std::time::Duration;

/// A kernel can spin for ever on made-up values.
const SCRIPT_TIME_LIMIT: Duration = Duration::from_secs(600);

pub struct Explainer<'a> {
    plans: &'a ExplainPlans<'a>,
    /// Save the real inputs, if neither made-up values nor ranges reproduce the fault.
    save_inputs: bool,
    series: &'a mut Series,
    job_runs: u32,
    trials: u32,
}

/// The run that failed, and the plan that repeats it.
struct FailedJob {
    run: ProbedRun,
    planned: Planned,
}

impl<'a> Explainer<'a> {
    pub fn new(plans: &'a ExplainPlans, save_inputs: bool, series: &'a mut Series) -> Self {
        Explainer {
            plans,
            save_inputs,
            series,
            job_runs: 0,
            trials: 0,
        }
    }

    pub fn run(mut self, first: Planned) -> Result<Report> {
        let mut job = self.find_failure(first)?;
        if let Some(suspect) = job.run.suspect_to_reproduce().cloned() {
            // A report is there even if a later step is killed.
            self.series.save()?;
            self.reproduce(&mut job, &suspect)?;
        }
        let report = self.series.save()?;
        self.write_labelled_script(&report)?;
        Ok(report)
    }

    fn find_failure(&mut self, mut planned: Planned) -> Result<FailedJob> {
        let run = self.run_back_to_the_cause(&mut planned, self.plans.from_step)?;
        let is_settled = run.has_fault() || run.suspect_to_reproduce().is_some();
        let was_probed = run.ranks.iter().any(|rank| rank.notes.torch.is_some());
        let timed_out = run.evidence.runs().any(|run| run.timed_out);
        let may_go_on =
            self.plans.sanitizer_use == SanitizerUse::IfNothingFails && was_probed && !timed_out;
        if is_settled || !may_go_on || self.series.is_over() {
            return Ok(FailedJob { run, planned });
        }
        let mut sanitized = self.plans.job_under_sanitizer()?;
        if sanitized.prove_tool().is_err() {
            return Ok(FailedJob { run, planned });
        }
        console::say(
            "the job had no fault by itself, so it now runs under the sanitizer too, which saw the last one",
        );
        let run = self.run_back_to_the_cause(&mut sanitized, run.waking_step())?;
        Ok(FailedJob {
            run,
            planned: sanitized,
        })
    }

    /// Runs the job, and again with the probe waking sooner for as long as it may have slept through the cause.
    fn run_back_to_the_cause(
        &mut self,
        planned: &mut Planned,
        from_step: u64,
    ) -> Result<ProbedRun> {
        if from_step > 0 {
            console::say(format!("the job runs at full speed until step {from_step}"));
        }
        let mut best = self.run_job(planned, from_step, None)?;
        while let Some(step) = fast_forward::earlier_step(&best, self.job_runs)
            && !self.series.is_over()
        {
            self.series.save()?;
            console::say(format!(
                "the cause may lie before step {}, so the job runs again with the probe awake from step {step}",
                best.waking_step()
            ));
            let run = self.run_job(planned, step, None)?;
            if !run.tells_more_than(&best) {
                break;
            }
            best = run;
        }
        Ok(best)
    }

    fn reproduce(&mut self, job: &mut FailedJob, suspect: &SuspectCall) -> Result<()> {
        for call in calls_to_try(suspect) {
            if self.try_script(job, suspect, call, ScriptValues::MadeUp)? {
                return Ok(());
            }
        }
        if self.try_ranges(job, suspect)? {
            return Ok(());
        }
        let call = &suspect.call;
        let lacks_ranges =
            call.entry.ranges.is_none() && call.entry.bad_value.is_none() && has_integers(call);
        // A kill from outside is not worth another run of the job.
        if !has_whole_script(call)
            || !job.run.has_fault()
            || !(lacks_ranges || self.save_inputs)
            || self.series.is_over()
        {
            return Ok(());
        }
        let Some(again) = self.capture(job, suspect)? else {
            return Ok(());
        };
        if lacks_ranges && self.try_ranges(job, &again)? {
            return Ok(());
        }
        let saved = again.process.inputs_of(&again.call);
        if saved.is_file() {
            let kept = self.series.folder.join(rundir::SAVED_INPUTS);
            std::fs::rename(&saved, &kept).with_context(|| rundir::cannot_write(&kept))?;
            self.try_script(job, &again, &again.call, ScriptValues::Real)?;
        }
        Ok(())
    }

    fn try_ranges(&mut self, job: &FailedJob, suspect: &SuspectCall) -> Result<bool> {
        for call in calls_to_try(suspect) {
            let ranges = call.entry.ranges.as_deref().unwrap_or_default();
            let differs_from_zeros = ranges.iter().any(|range| !range.is_all_zero());
            if differs_from_zeros && self.try_script(job, suspect, call, ScriptValues::Ranges)? {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Runs the job again, and returns its suspect if it failed in the same operator.
    fn capture(
        &mut self,
        job: &mut FailedJob,
        suspect: &SuspectCall,
    ) -> Result<Option<SuspectCall>> {
        let operator = suspect.call.operator.name.clone();
        let save_inputs = self.save_inputs;
        let wanted = if save_inputs {
            "inputs"
        } else {
            "integer ranges"
        };
        console::say(format!(
            "running the job again, for the real {wanted} of {operator}"
        ));
        let run = self.run_job(
            &mut job.planned,
            job.run.waking_step(),
            Some(Capture {
                operator,
                save_inputs,
            }),
        )?;
        Ok(run.suspect.filter(|again| again.has_operator_of(suspect)))
    }

    fn run_job(
        &mut self,
        planned: &mut Planned,
        from_step: u64,
        capture: Option<Capture>,
    ) -> Result<ProbedRun> {
        let mut settings = ProbeSettings::default();
        settings.from_step = from_step;
        settings.lineage = capture.is_none() && plans::allows_lineage(planned);
        settings.capture = capture;
        self.job_runs += 1;
        settings.write(&self.series.folder)?;
        plans::add_probe(planned, &self.series.folder);
        self.series.run(planned, rundir::ATTEMPTS, self.job_runs)?;
        Ok(ProbedRun::read(
            &self.series.folder_of(rundir::ATTEMPTS, self.job_runs),
            &self.series.options,
        ))
    }

    /// Writes a script and runs it. Returns whether it failed as the job did.
    fn try_script(
        &mut self,
        job: &FailedJob,
        suspect: &SuspectCall,
        call: &RecordedCall,
        values: ScriptValues,
    ) -> Result<bool> {
        let mut trial = write_trial(call, values);
        if values != ScriptValues::MadeUp && !trial.missing.is_empty() {
            return Ok(false);
        }
        trial.script = job.planned.secrets.mask_text(&trial.script);
        self.trials += 1;
        let trial_folder = self.series.folder_of(rundir::TRIALS, self.trials);
        rundir::make_private(&trial_folder)?;
        rundir::write_json(&trial_folder.join(rundir::TRIAL), &trial)?;
        if !trial.missing.is_empty() || self.series.is_over() {
            return Ok(false);
        }
        let path = self.series.folder.join(rundir::REPRODUCER);
        rundir::write(&path, &trial.script)?;
        console::say(format!(
            "trying a reproducer of {} with {}",
            trial.operator,
            values.words()
        ));

        let run = self.run_script(job, suspect, path)?;
        Ok(blame::compare(job.run.failure(), run.failure()).confirms())
    }

    fn run_script(
        &mut self,
        job: &FailedJob,
        suspect: &SuspectCall,
        path: PathBuf,
    ) -> Result<ProbedRun> {
        let mut settings = ProbeSettings::default();
        let mut limits = self.series.limits;
        // Our stdout is the job's alone.
        limits.quiet = true;
        // A script prints nothing even when it is well.
        limits.silence = None;
        let mut planned;
        if job.planned.runs_here && suspect.process.host == os::host_name() {
            planned = self
                .plans
                .script(vec![suspect.process.python.clone().into(), path.into()])?;
            // Under a sanitizer, some of the job's variables were the sanitizer's own.
            if !job.run.had_a_sanitizer() {
                plans::copy_variables(&suspect.process, &mut planned);
            }
            limits.timeout.get_or_insert(SCRIPT_TIME_LIMIT);
        } else {
            // Only the job's launcher can reach its machine, its container and its GPUs.
            planned = self.plans.script(self.plans.request.command.clone())?;
            settings.replay = Some(Replay {
                script: path,
                rank: rundir::name_of(&suspect.rank_folder),
            });
        }
        settings.write(&self.series.folder)?;
        plans::add_probe(&mut planned, &self.series.folder);
        self.series
            .run_once(&mut planned, limits, rundir::TRIALS, self.trials)?;
        Ok(ProbedRun::read(
            &self.series.folder_of(rundir::TRIALS, self.trials),
            &self.series.options,
        ))
    }

    /// Leaves the script that the report shows, and none if it shows none.
    fn write_labelled_script(&self, report: &Report) -> Result<()> {
        let path = self.series.folder.join(rundir::REPRODUCER);
        match report
            .all_findings()
            .find_map(|finding| finding.explanation.reproducer.as_ref())
        {
            Some(reproducer) => rundir::write(&path, reproducer.text()),
            None if self.trials > 0 && path.exists() => {
                std::fs::remove_file(&path).with_context(|| rundir::cannot_write(&path))
            }
            None => Ok(()),
        }
    }
}

/// The function inside a custom operator gets a script of its own only if that could end differently.
fn calls_to_try(suspect: &SuspectCall) -> Vec<&RecordedCall> {
    let mut calls = vec![&suspect.call];
    if let Some(function) = &suspect.function
        && (!has_whole_script(&suspect.call) || layouts(function) != layouts(&suspect.call))
    {
        calls.push(function);
    }
    calls
}

fn has_whole_script(call: &RecordedCall) -> bool {
    write_trial(call, ScriptValues::MadeUp).missing.is_empty()
}

fn layouts(call: &RecordedCall) -> Vec<&TensorLayout> {
    call.tensors().iter().map(|tensor| tensor.layout).collect()
}

fn has_integers(call: &RecordedCall) -> bool {
    let is_integer = |dtype: &str| dtype.starts_with("int") || dtype == "uint8" || dtype == "bool";
    call.tensors()
        .iter()
        .any(|tensor| is_integer(&tensor.layout.dtype) && tensor.layout.elements() > 0)
}
