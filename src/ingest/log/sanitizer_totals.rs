//! The sanitizer's lines about its own run: the banner, the summaries and its complaints.

use super::parser::LineClaim;
use crate::ingest::facts::Facts;
use crate::ingest::limits;
use crate::knowledge::tool_message;
use crate::model::{Note, NoteCode, extend_unique};
use crate::text::{clip, number, regex};

/// Starts of lines that add nothing.
const CHATTER: &[&str] = &[
    "Default timeout can",
    "Tracking kernels launched",
    "This tool is deprecated",
    "Generating coredump",
];

pub fn read(text: &str, rank: Option<u32>, facts: &mut Facts) -> LineClaim {
    if matches!(text, "COMPUTE-SANITIZER" | "CUDA-MEMCHECK") {
        facts.open_account(rank);
        facts.banners += 1;
        add_rank(&mut facts.started_ranks, rank);
    } else if let Some(rest) = text.strip_prefix("ERROR SUMMARY:") {
        read_summary(rest, rank, facts);
    } else if let Some(rest) = text.strip_prefix("RACECHECK SUMMARY:") {
        read_summary(rest, rank, facts);
    } else if let Some(rest) = text.strip_prefix("LEAK SUMMARY:") {
        read_leak_summary(rest, rank, facts);
    } else if text.starts_with("Target application returned") {
        facts.account(rank).program_failed = true;
    } else if let Some(note) = tool_message(text) {
        facts.account(rank).program_failed |= note.code == NoteCode::Crashed;
        facts.problem(note, rank);
    } else if !CHATTER.iter().any(|start| text.starts_with(start)) {
        return LineClaim::Passed;
    }
    LineClaim::Taken
}

fn add_rank(ranks: &mut Vec<u32>, rank: Option<u32>) {
    if ranks.len() < limits::WRITERS {
        extend_unique(ranks, rank);
    }
}

fn leading_number(text: &str) -> Option<u64> {
    number(text.split_whitespace().next()?)
}

fn read_summary(text: &str, rank: Option<u32>, facts: &mut Facts) {
    if text.contains("not printed") {
        let unprinted = leading_number(text).unwrap_or(1);
        facts.unprinted = facts.unprinted.saturating_add(unprinted);
        return;
    }
    // A summary that is cut before its count proves nothing.
    let Some(shown) = leading_number(text) else {
        return;
    };
    if !text.contains("error") && !text.contains("hazard") {
        return;
    }
    let counted = errors_and_warnings(text).unwrap_or(0).max(shown);
    let account = facts.account(rank);
    account.unfinished = account.unfinished.saturating_sub(1);
    account.counted = account.counted.saturating_add(counted);
    facts.summaries += 1;
    facts.total = Some(facts.total.unwrap_or(0).saturating_add(counted));
    add_rank(&mut facts.finished_ranks, rank);
}

/// racecheck's summary starts with how many it displayed, and then gives how many there were.
fn errors_and_warnings(text: &str) -> Option<u64> {
    let levels = regex!(r"\(([0-9][0-9,.']*) errors?, ([0-9][0-9,.']*) warning").captures(text)?;
    number(&levels[1])?.checked_add(number(&levels[2])?)
}

fn read_leak_summary(text: &str, rank: Option<u32>, facts: &mut Facts) {
    let leaked = leading_number(text).unwrap_or(0);
    if leaked > 0 && facts.text_records == 0 {
        let message = format!(
            "the log does not show the leaks that it counts:{}",
            clip(text, 100)
        );
        facts.problem(Note::new(NoteCode::PrintLimit, message), rank);
    }
}
