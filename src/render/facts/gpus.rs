//! The rows of each GPU's timeline.

use super::row::{RowStyle, Rows};
use crate::model::{GpuEvent, GpuTimeline};
use crate::text::{and_list, count};

/// `most` is how many GPUs are shown, and how many events of each.
pub fn add_timelines(rows: &mut Rows, timelines: &[GpuTimeline], most: usize) {
    for timeline in timelines.iter().take(most) {
        let mut heading = format!(
            "{} had {}",
            timeline.gpu,
            count(timeline.events.len(), "event")
        );
        let left_out = timeline.events.len().saturating_sub(most);
        if left_out > 0 {
            heading += &format!(", of which these are the last {most}");
        }
        if let Some(suspicion) = &timeline.suspicion {
            heading += &format!("; {suspicion}");
        }
        rows.add("GPU", heading);
        for event in &timeline.events[left_out..] {
            rows.add_styled(RowStyle::Continued, "", event_words(event));
        }
    }
    rows.add_left_out(RowStyle::Plain, "GPU", timelines.len(), most);
}

fn event_words(event: &GpuEvent) -> String {
    let mut words = String::new();
    if let Some(time) = &event.time {
        words += &format!("{time}: ");
    }
    let numbers: Vec<String> = event.xids.iter().map(u32::to_string).collect();
    words += &format!("Xid {}", and_list(&numbers));
    match (&event.process, event.pid) {
        (Some(process), Some(pid)) => words + &format!(" in {process} (pid {pid})"),
        (Some(process), None) => words + &format!(" in {process}"),
        (None, Some(pid)) => words + &format!(" in pid {pid}"),
        (None, None) => words,
    }
}
