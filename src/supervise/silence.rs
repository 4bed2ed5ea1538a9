//! A job that has gone silent: asking every rank where it is, and what to say then.

use super::part::{PartFolder, StartedRank};
use super::relay::Relay;
use super::{early_report, part};
use crate::base::{console, text};
use crate::diagnose::hang::sample::{SamplePurpose, SampleRequest};
use crate::diagnose::hang::{JobContext, diagnose};
use crate::diagnose::{ReadOptions, hang};
use crate::model::{Hang, LAUNCH_BLOCKING};
use crate::{analysis, rundir};
use anyhow::Result;
use std::path::Path;
use std::time::{Duration, Instant};

/// Nothing waits on a look, so a slow file system gets its time.
const LOOK_PATIENCE: Duration = Duration::from_secs(10);

pub struct SilenceClock {
    /// No silence counts from before this.
    since: Instant,
}

impl SilenceClock {
    pub fn start() -> Self {
        SilenceClock {
            since: Instant::now(),
        }
    }

    pub fn has_reached(&mut self, limit: Duration, relay: &Relay, part: &PartFolder) -> bool {
        if relay.silence() < limit || self.since.elapsed() < limit {
            return false;
        }
        // A launcher may send its ranks' output to files, which we never see.
        match time_since_a_rank_printed(part) {
            Some(ago) if ago < limit => {
                self.since = Instant::now().checked_sub(ago).unwrap_or(self.since);
                false
            }
            _ => true,
        }
    }
}

fn time_since_a_rank_printed(part: &PartFolder) -> Option<Duration> {
    let mut ages = Vec::new();
    for rank in part.ranks() {
        for name in rundir::OUTPUT {
            if let Ok(about) = rank.folder.join(name).metadata()
                && about.len() > 0
                && let Ok(written) = about.modified()
            {
                ages.push(written.elapsed().unwrap_or_default());
            }
        }
    }
    ages.into_iter().min()
}

/// Prints where the ranks are, and lets the job go on.
pub fn explain_in_background(part: &PartFolder, options: &ReadOptions, silence: Duration) {
    let part = part.clone();
    let options = early_report::live_options(options);
    std::thread::spawn(move || {
        if let Err(error) = explain(&part, &options, silence) {
            console::warn(format!(
                "the silent job's stacks could not be taken: {error:#}"
            ));
        }
    });
}

fn explain(part: &PartFolder, options: &ReadOptions, silence: Duration) -> Result<()> {
    let report = analysis::read_part(part.run_folder(), &part.name(), None, options);
    let mut hang = None;
    if let LookResult::Seen(seen) = look(part.run_folder(), &JobContext::of(&report))? {
        hang = Some(*seen);
    }
    let mut sentences = Vec::new();
    if hang.is_some() {
        let folder = text::quote(rundir::shown(part.run_folder()));
        sentences.push(format!(
            "The job goes on, and `cutriage stacks {folder}` looks again."
        ));
    }
    if let Some(run) = &report.run
        && diagnose::blocking_could_be_the_cause(run, hang.as_ref())
    {
        sentences.push(format!(
            "cutriage set {LAUNCH_BLOCKING}=1, which can deadlock NCCL; if the job is stuck, retry with --launch-blocking off."
        ));
    }
    if sentences.is_empty() {
        return Ok(());
    }
    let silence = text::duration(silence.as_secs_f64());
    console::say(format!("no output for {silence}. {}", sentences.join(" ")));
    if let Some(hang) = &hang {
        early_report::print_hang(&report, hang)?;
    }
    Ok(())
}

/// A request whose answers are still coming.
pub struct StackWait {
    purpose: SamplePurpose,
    asked_at: Instant,
    unanswered: Vec<StartedRank>,
}

impl StackWait {
    /// Nothing if no rank is running.
    pub fn ask(run_folder: &Path, purpose: SamplePurpose) -> Result<Option<StackWait>> {
        let asked_at = Instant::now();
        // First, since a Ctrl-C is already on its way to the ranks.
        SampleRequest::make(run_folder, purpose)?;
        let mut unanswered = part::ranks_in(run_folder);
        unanswered.retain(StartedRank::may_be_running);
        tracing::debug!(?purpose, ranks = unanswered.len(), "asked for stacks");
        if unanswered.is_empty() {
            return Ok(None);
        }
        Ok(Some(StackWait {
            purpose,
            asked_at,
            unanswered,
        }))
    }

    /// The same for a look, whose earlier answers must not pass for new ones.
    pub fn ask_anew(run_folder: &Path) -> Result<Option<StackWait>> {
        let purpose = SamplePurpose::Look;
        for rank in part::ranks_in(run_folder) {
            let _ = std::fs::remove_file(rank.folder.join(purpose.answer_file()));
        }
        StackWait::ask(run_folder, purpose)
    }

    /// Whether every rank has answered or ended, or `patience` has run out.
    pub fn is_over(&mut self, patience: Duration) -> bool {
        let answer = self.purpose.answer_file();
        self.unanswered.retain(|rank| {
            // Opening the folder makes an NFS client look again for a file that it had found missing.
            let _ = std::fs::read_dir(&rank.folder);
            let is_running =
                StartedRank::read(&rank.folder).is_some_and(|now| now.may_be_running());
            is_running && !rank.folder.join(answer).exists()
        });
        self.unanswered.is_empty() || self.asked_at.elapsed() > patience
    }
}

pub enum LookResult {
    NotRunning,
    /// No rank has a Python with the hook in it.
    NoStacks,
    Seen(Box<Hang>),
}

/// Takes about a second, and leaves the job running.
pub fn look(run_folder: &Path, context: &JobContext) -> Result<LookResult> {
    let purpose = SamplePurpose::Look;
    let Some(mut wait) = StackWait::ask_anew(run_folder)? else {
        return Ok(LookResult::NotRunning);
    };
    while !wait.is_over(LOOK_PATIENCE) {
        std::thread::sleep(Duration::from_millis(100));
    }
    Ok(match hang::from_samples(&[run_folder], purpose, context) {
        Some(hang) => LookResult::Seen(Box::new(hang)),
        None => LookResult::NoStacks,
    })
}
