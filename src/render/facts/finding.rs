//! The rows of one finding.

use super::context::{has_ranks, shown_frame, shown_source};
use super::operation;
use super::row::{Row, Rows, some_of};
use super::test_rows::{add_culprits, add_past_and_commands};
use crate::model::{Access, Finding, Kind, RaceSide, Record, Report, symbol};
use crate::text::{and_list, count, rank_list, thousands};

const MOST_CALLERS: usize = 3;
const MOST_RACE_SIDES: usize = 4;
const MOST_DETAILS: usize = 2;
const MOST_LISTED: usize = 6;

pub fn finding_rows(report: &Report, finding: &Finding) -> Vec<Row> {
    let record = &finding.record;
    let ranks: &[u32] = if has_ranks(report) {
        &finding.ranks
    } else {
        &[]
    };
    let mut rows = Rows::default();
    rows.add("kernel", kernel_and_line(report, record));
    // Without it, two findings would look the same.
    if finding.shares_id && record.kernel.is_some() {
        rows.add_some("variant", finding.variant.clone());
    }
    rows.add("called", device_callers(report, record));
    rows.add("address", address(finding));
    rows.add_some("likely", finding.hint.clone());
    operation::add_explanation(&mut rows, report, &finding.explanation);
    for (at, side) in record.race.iter().take(MOST_RACE_SIDES).enumerate() {
        rows.add(
            if at == 0 { "between" } else { "and" },
            race_side(report, side),
        );
    }
    rows.add("first", first_seen_by(finding, ranks));
    rows.add_some("worker", finding.worker.clone());
    if let Some(launch) = record.launch {
        rows.add(
            "launch",
            format!("grid {}, block {}", launch.grid, launch.block),
        );
    }
    rows.add_some("opcode", record.instruction.clone());
    rows.add_some("call", record.api.as_ref().and_then(|api| api.call.clone()));
    let operations_line = finding
        .explanation
        .operation
        .as_ref()
        .and_then(|operation| operation.source.as_ref());
    if let Some(caller) = &finding.caller
        && (operations_line.is_none() || caller.source.as_ref() != operations_line)
    {
        rows.add("from", shown_frame(report, caller));
    }
    rows.add_some("code", finding.cell_code.clone());
    rows.add("detail", details(record));
    if finding.sites.len() > 1 {
        rows.add("sites", sites(report, finding));
    }
    add_culprits(&mut rows, finding);
    rows.add(
        "jobs",
        some_of(finding.jobs.iter().map(ToString::to_string), MOST_LISTED),
    );
    rows.add("seen", how_often(finding, ranks));
    for caveat in &finding.caveats {
        rows.add("caution", caveat);
    }
    rows.add_some("because", finding.suppressed_by.clone());
    add_past_and_commands(&mut rows, finding);
    rows.list
}

fn kernel_and_line(report: &Report, record: &Record) -> String {
    let killed_a_kernel =
        record.kind.kills_context() && record.allocation.is_none() && record.xid.is_none();
    let mut parts = Vec::new();
    if let Some(kernel) = &record.kernel {
        parts.push(symbol::short(kernel));
    } else if record.thread.is_some() || killed_a_kernel {
        parts.push("not named by the evidence".into());
    }
    if let Some(source) = &record.source {
        parts.push(shown_source(report, source).to_string());
    }
    parts.join("   ")
}

/// The outermost of the lines that the faulting one was called or inlined from.
fn device_callers(report: &Report, record: &Record) -> String {
    let mut calls = Vec::new();
    for frame in record.device_stack.iter().skip(1) {
        if let Some(call) = &frame.source
            && frame.source != record.source
        {
            calls.push(format!("from {}", shown_source(report, call)));
        }
    }
    calls[calls.len().saturating_sub(MOST_CALLERS)..].join(", ")
}

fn address(finding: &Finding) -> String {
    let record = &finding.record;
    let mut parts = Vec::new();
    if let Some(address) = record.address {
        parts.push(address.to_string());
    } else if record.pc.is_some() && record.kind == Kind::IllegalAddress {
        parts.push("a core dump does not hold it".into());
    }
    parts.extend(finding.position.clone());
    parts.join(", ")
}

fn race_side(report: &Report, side: &RaceSide) -> String {
    let mut words = Access::word(side.access).to_owned();
    if let Some(thread) = side.thread {
        words += &format!(" by thread {thread}");
    }
    words += &format!(" at {}", shown_frame(report, &side.at));
    if let Some(hazards) = side.hazards {
        words += &format!(" ({})", count(hazards, "hazard"));
    }
    words
}

fn first_seen_by(finding: &Finding, ranks: &[u32]) -> String {
    let mut parts = Vec::new();
    if let Some(rank) = ranks.first() {
        parts.push(match &finding.host {
            Some(host) => format!("rank {rank} on {host}"),
            None => format!("rank {rank}"),
        });
    }
    if let Some(block) = finding.record.block {
        parts.push(format!("block {block}"));
    }
    if let Some(thread) = finding.record.thread {
        parts.push(format!("thread {thread}"));
    }
    parts.join(", ")
}

/// The tool's other words, less those that only repeat the summary.
fn details(record: &Record) -> String {
    let mut details = record.details.clone();
    if matches!(record.kind, Kind::OutOfBounds | Kind::Misaligned) {
        details
            .retain(|detail| !detail.ends_with("out of bounds") && !detail.ends_with("misaligned"));
    }
    details.truncate(MOST_DETAILS);
    details.join(" ")
}

fn sites(report: &Report, finding: &Finding) -> String {
    let sites = finding.sites.iter();
    let sites = sites.map(|site| {
        format!(
            "{} ({})",
            shown_source(report, &site.source),
            thousands(site.count)
        )
    });
    some_of(sites, MOST_LISTED)
}

fn how_often(finding: &Finding, ranks: &[u32]) -> String {
    let mut words = String::new();
    if finding.count_is_lower_bound {
        words += "at least ";
    }
    if finding.count == 1 {
        words += "once";
    } else {
        words += &count(finding.count, "time");
        if !ranks.is_empty() {
            words += &format!(" on {}", rank_list(ranks));
        }
    }
    let tools: Vec<String> = finding
        .evidence
        .iter()
        .map(|origin| origin.phrase().to_owned())
        .collect();
    format!("{words} ({})", and_list(&tools))
}
