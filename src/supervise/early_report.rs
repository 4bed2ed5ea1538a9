//! The report that is written as soon as a signal comes, because a KILL may follow before the job has stopped.
//!
//! Reading the evidence can take a while, so it has a thread of its own, and a second signal need not wait.

use crate::console;
use crate::model::Observed;
use crate::render::{self, View};
use crate::report::Report;
use anyhow::Result;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::time::Duration;

/// A job that stops within this time has its stacks printed only once, in the final report.
const STOPS_AT_ONCE: Duration = Duration::from_millis(500);

/// What the supervisor tells that thread, in this order.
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
    if let Some(hang) = report.stacks() {
        let view = View {
            all: false,
            width: console::width(std::io::stderr()),
        };
        console::to_stderr(&render::hang_as_text(report, hang, view)?);
    }
    Ok(())
}
