//! How far a failed job got, and whether to start it again.

use super::context::has_ranks;
use super::row::{Row, Rows};
use crate::base::text::{and_list, count, some_of};
use crate::model::{InFlight, Retry};
use crate::render::view::View;
use crate::report::Report;

const MOST_SAMPLES: usize = 64;

/// Whoever checks a job for a bug does not need telling that it would fail again, so that is said only after a `watch`.
pub fn retry_rows(report: &Report, view: View) -> Vec<Row> {
    let mut rows = Rows::default();
    if let Some(in_flight) = &report.in_flight
        && report.is_of_a_watch()
    {
        rows.add("Step", step_words(report, in_flight));
        let samples = some_of(&in_flight.samples, view.most(MOST_SAMPLES));
        if !samples.is_empty() {
            rows.add("Samples", format!("in flight, by dataset index: {samples}"));
        }
    }
    let reason = report.retry_because.as_deref().unwrap_or_default();
    let words = match report.retry {
        Some(Retry::No) if report.is_of_a_watch() => format!("no: {reason}"),
        Some(Retry::Yes) => format!("yes: {reason}"),
        Some(Retry::Elsewhere) if report.failing_hosts.is_empty() => format!("elsewhere: {reason}"),
        Some(Retry::Elsewhere) => {
            format!("elsewhere: {reason} on {}", and_list(&report.failing_hosts))
        }
        Some(Retry::No) | None => String::new(),
    };
    rows.add("Retry", words);
    rows.list
}

fn step_words(report: &Report, in_flight: &InFlight) -> String {
    let who = match in_flight.rank {
        Some(rank) if has_ranks(report) => format!("rank {rank}"),
        Some(_) => "the job".into(),
        None => "every rank".into(),
    };
    let steps = count(in_flight.step, "optimizer step");
    format!("{who} had finished {steps}")
}
