//! How long a job has printed nothing, and what to say when that is long.

use super::part::PartFolder;
use super::relay::Relay;
use super::stacks::{self, LookResult};
use crate::analysis::{self, ReadOptions};
use crate::hang::{JobContext, advice};
use crate::model::LAUNCH_BLOCKING;
use crate::render::{self, View};
use crate::{console, rundir, text};
use anyhow::Result;
use std::time::{Duration, Instant};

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
    let options = ReadOptions {
        live: true,
        progress: indicatif::ProgressBar::hidden(),
        ..options.clone()
    };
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
    if let LookResult::Seen(seen) = stacks::look(part.run_folder(), &JobContext::of(&report))? {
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
        && advice::blocking_could_be_the_cause(run, hang.as_ref())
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
        let view = View {
            all: false,
            width: console::width(std::io::stderr()),
        };
        console::to_stderr(&render::hang_as_text(&report, hang, view)?);
    }
    Ok(())
}
