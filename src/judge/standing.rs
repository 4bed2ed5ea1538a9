//! The table that turns what happened into an outcome, for a whole report and for each of its jobs.

use crate::model::Outcome;

/// Everything that bears on an outcome.
#[derive(Clone, Copy, Default)]
pub struct Standing {
    pub own_error: bool,
    /// The status of a command that could not be started.
    pub not_started: Option<i32>,
    pub new_fault: bool,
    pub timed_out: bool,
    /// The signal that stopped cutriage.
    pub signal: Option<i32>,
    /// The status of a failure that no fault accounts for.
    pub failure: Option<i32>,
    pub checks_no_memory: bool,
    pub unchecked: bool,
    pub cut_short: bool,
    pub known_fault: bool,
}

impl Standing {
    /// The first row that applies wins.
    pub fn outcome(&self) -> Outcome {
        if self.own_error {
            Outcome::OwnError
        } else if self.not_started.is_some() {
            Outcome::NotStarted
        } else if self.new_fault {
            Outcome::NewFault
        } else if self.timed_out {
            Outcome::TimedOut
        } else if self.signal.is_some() {
            Outcome::Interrupted
        } else if self.failure.is_some() {
            Outcome::Failed
        } else if self.checks_no_memory {
            Outcome::NoMemoryCheck
        } else if self.unchecked {
            Outcome::Unchecked
        } else if self.cut_short {
            Outcome::CutShort
        } else if self.known_fault {
            Outcome::KnownFaults
        } else {
            Outcome::Clean
        }
    }
}
