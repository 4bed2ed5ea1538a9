//! Reading a running job's evidence: when a rank raises an alert, and at a signal, because a KILL may follow.
//!
//! Reading can take a while, so it has a thread of its own, and a second signal need not wait.

use super::events::{Event, Events};
use super::part::PartFolder;
use crate::base::console;
use crate::diagnose::ReadOptions;
use crate::model::{Finding, Hang, Kind, Observed};
use crate::render::View;
use crate::report::Report;
use crate::{analysis, render};
use anyhow::Result;
use std::sync::mpsc;
use std::sync::mpsc::{Receiver, RecvTimeoutError, Sender};
use std::time::{Duration, Instant};

/// A job that stops within this time has its stacks printed only once, in the final report.
const STOPS_AT_ONCE: Duration = Duration::from_millis(500);

/// Time for the tool to finish the record that it has begun.
const RECORD_TIME: Duration = Duration::from_millis(200);

/// What the supervisor tells the thread that writes the early report, in this order.
pub enum StopNews {
    Signalled,
    StacksTaken,
}

/// Calls `supervise`, and meanwhile `save` whenever there is news. No `save` is under way once this has
/// returned, so none can overwrite the final report.
pub fn alongside<T>(
    save: impl Fn() -> Result<Report> + Send,
    supervise: impl FnOnce(Sender<StopNews>) -> T,
) -> T {
    let (sender, news) = mpsc::channel();
    std::thread::scope(|scope| {
        scope.spawn(move || {
            if let Err(error) = follow(&news, save) {
                console::warn(format!("there is no report yet: {error:#}"));
            }
        });
        supervise(sender)
    })
}

fn follow(news: &Receiver<StopNews>, save: impl Fn() -> Result<Report>) -> Result<()> {
    for item in news {
        match item {
            StopNews::Signalled => drop(save()?),
            StopNews::StacksTaken => {
                if let Err(RecvTimeoutError::Timeout) = news.recv_timeout(STOPS_AT_ONCE) {
                    let report = save()?;
                    print_stacks(&report)?;
                }
            }
        }
    }
    Ok(())
}

/// Prints where the ranks were when the signal came, if that is known.
pub fn print_stacks(report: &Observed) -> Result<()> {
    match report.stacks() {
        Some(hang) => print_hang(report, hang),
        None => Ok(()),
    }
}

pub(super) fn print_hang(report: &Observed, hang: &Hang) -> Result<()> {
    let view = View {
        all: false,
        width: console::width(std::io::stderr()),
    };
    console::to_stderr(&render::hang_as_text(report, hang, view)?);
    Ok(())
}

/// The options for reading a job that goes on, with no bar to draw over its output.
pub(super) fn live_options(options: &ReadOptions) -> ReadOptions {
    ReadOptions {
        live: true,
        progress: indicatif::ProgressBar::hidden(),
        ..options.clone()
    }
}

/// What a reading of the evidence so far has found.
pub enum LiveReading {
    NewFault(Box<Finding>),
    NothingNew,
}

pub type JobEvents = Events<LiveReading>;

/// An alert knows nothing of suppressions or baselines, so the evidence is read properly.
#[derive(Default)]
pub struct AlertReader {
    alerts_seen: u64,
    /// A reading is under way, or has found the fault.
    is_busy: bool,
    /// A lesser fault has been announced, and a server goes on after it.
    wants_only_fatal: bool,
}

impl AlertReader {
    /// Starts a reading if there is a new alert. Its result comes as an event.
    pub fn check(&mut self, part: &PartFolder, options: &ReadOptions, events: &JobEvents) {
        let alerts = part.alerts_raised();
        if self.is_busy || alerts == self.alerts_seen {
            return;
        }
        tracing::debug!("a rank raised an alert; reading the evidence so far");
        self.alerts_seen = alerts;
        self.is_busy = true;
        let part = part.clone();
        let queue = events.sender.clone();
        let options = live_options(options);
        let only_fatal = self.wants_only_fatal;
        std::thread::spawn(move || {
            let _ = queue.send(Event::Other(read(&part, &options, only_fatal)));
        });
    }

    /// Reads on after a fault, until there is one that `is_fatal`.
    pub fn go_on_until_fatal(&mut self) {
        *self = AlertReader {
            wants_only_fatal: true,
            ..AlertReader::default()
        };
    }

    /// The fault in a reading that we were waiting for. Any other is from an earlier run of a hunt.
    pub fn accept(&mut self, reading: LiveReading) -> Option<Finding> {
        match reading {
            LiveReading::NewFault(fault) if self.is_busy => Some(*fault),
            _ => {
                self.is_busy = false;
                None
            }
        }
    }
}

/// Whether its process is unlikely to go on, as it does after a race or a leak.
pub fn is_fatal(fault: &Finding) -> bool {
    fault.record.may_have_ended_context() || fault.record.kind == Kind::LaunchFailure
}

fn read(part: &PartFolder, options: &ReadOptions, only_fatal: bool) -> LiveReading {
    std::thread::sleep(RECORD_TIME);
    let started = Instant::now();
    let report = analysis::read_part(part.run_folder(), &part.name(), None, options);
    let is_wanted = |finding: &&Finding| !finding.known && (!only_fatal || is_fatal(finding));
    if let Some(fault) = report.findings.iter().find(is_wanted) {
        return LiveReading::NewFault(Box::new(fault.clone()));
    }
    // A job that keeps hitting a known fault must not keep us busy.
    std::thread::sleep(started.elapsed() * 10);
    LiveReading::NothingNew
}
