//! Reading a running job's evidence when a rank raises an alert.
//!
//! An alert knows nothing of suppressions or baselines, so the evidence is read properly, on another thread.

use super::events::{Event, Events};
use super::part::PartFolder;
use crate::analysis::{self, ReadOptions};
use crate::model::Finding;
use std::time::{Duration, Instant};

/// Time for the tool to finish the record that it has begun.
const RECORD_TIME: Duration = Duration::from_millis(200);

/// What a reading of the evidence so far has found.
pub enum LiveReading {
    NewFault(Box<Finding>),
    NothingNew,
}

pub type JobEvents = Events<LiveReading>;

#[derive(Default)]
pub struct AlertReader {
    alerts_seen: u64,
    /// A reading is under way, or has found the fault.
    is_busy: bool,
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
        let options = ReadOptions {
            live: true,
            progress: indicatif::ProgressBar::hidden(),
            ..options.clone()
        };
        std::thread::spawn(move || {
            let _ = queue.send(Event::Other(read(&part, &options)));
        });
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

fn read(part: &PartFolder, options: &ReadOptions) -> LiveReading {
    std::thread::sleep(RECORD_TIME);
    let started = Instant::now();
    let report = analysis::read_part(part.run_folder(), &part.name(), None, options);
    if let Some(fault) = report.findings.iter().find(|finding| !finding.known) {
        return LiveReading::NewFault(Box::new(fault.clone()));
    }
    // A job that keeps hitting a known fault must not keep us busy.
    std::thread::sleep(started.elapsed() * 10);
    LiveReading::NothingNew
}
