//! The rows that stand under the findings: what was checked, and all that is not a finding.

use super::context::{has_ranks, shown_frame};
use super::headline::CUT_SHORT;
use super::operation;
use super::retry::retry_rows;
use super::row::{Row, RowStyle, Rows};
use super::test_rows::add_test_summary;
use crate::base::text::{and_list, count, rank_list, some_of, thousands};
use crate::model::{
    CountedError, Finding, GpuEvent, GpuTimeline, Job, Note, NoteCode, Snapshot, TestState, symbol,
};
use crate::render::view::View;
use crate::report::Report;
use indexmap::IndexMap;

/// How many of one kind of row fit on a screen.
const MOST_ROWS: usize = 8;
const MOST_WHEREABOUTS: usize = 32;
const MOST_AFTERMATH: usize = 6;
const MOST_FRAMES: usize = 6;

pub fn summary_rows(report: &Report, view: View) -> Vec<Row> {
    let most = view.most(MOST_ROWS);
    let mut rows = Rows::default();
    add_exception(&mut rows, report);
    operation::add_ending(&mut rows, report);
    add_timelines(&mut rows, &report.gpus, most);
    rows.list.extend(retry_rows(report, view));
    // A watch claims no check, so it has no need to say that it made none.
    let is_news = |note: &&Note| {
        let goes_without_saying = [NoteCode::NoMemoryCheck, NoteCode::ProgramFailed];
        !(report.is_of_a_watch() && goes_without_saying.contains(&note.code))
    };
    let gaps: Vec<Note> = report.gaps.iter().filter(is_news).cloned().collect();
    let warnings: Vec<Note> = report.warnings.iter().filter(is_news).cloned().collect();
    if !report.is_of_a_watch() {
        rows.add("Checked", &report.coverage);
    }
    add_test_summary(&mut rows, report, most);
    add_notes(&mut rows, RowStyle::Doubt, "Unchecked", &gaps, most);
    add_cut_short(&mut rows, report, most);
    add_skipped_jobs(&mut rows, report, most);
    if let Some(total) = report.total_errors
        && report.unprinted_errors > 0
    {
        let unprinted = thousands(report.unprinted_errors);
        rows.add(
            "Total",
            format!(
                "{}, of which {unprinted} were past the print limit",
                count(total, "error")
            ),
        );
    }
    add_whereabouts(&mut rows, report, most.max(MOST_WHEREABOUTS));
    if view.all {
        add_counted_errors(&mut rows, report, "Aftermath", &report.aftermath);
        add_counted_errors(&mut rows, report, "Harmless", &report.harmless);
    } else {
        let first = report.aftermath.iter().take(MOST_AFTERMATH);
        rows.add(
            "Aftermath",
            first
                .map(|error| with_ranks(report, error))
                .collect::<Vec<_>>()
                .join("; "),
        );
        add_hidden(&mut rows, report);
    }
    rows.add("Gone", titles(&report.gone, most));
    if !report.not_rechecked.is_empty() {
        rows.add(
            "Not seen",
            format!(
                "{}, but not fully rechecked",
                titles(&report.not_rechecked, most)
            ),
        );
    }
    add_rules(&mut rows, "Unused", &report.unused_suppressions, most);
    add_rules(&mut rows, "Expired", &report.expired_suppressions, most);
    add_notes(&mut rows, RowStyle::Plain, "Note", &warnings, most);
    for advice in &report.advice {
        rows.add("Advice", advice);
    }
    rows.list
}

fn add_exception(rows: &mut Rows, report: &Report) {
    let Some(exception) = &report.exception else {
        return;
    };
    match exception.rank {
        Some(rank) if has_ranks(report) => {
            rows.add("Failed", format!("rank {rank}: {}", exception.message))
        }
        _ => rows.add("Failed", &exception.message),
    }
    if let Some(caller) = &exception.caller {
        rows.add_styled(
            RowStyle::Continued,
            "",
            format!("at {}", shown_frame(report, caller)),
        );
    }
}

fn add_notes(rows: &mut Rows, style: RowStyle, label: &'static str, notes: &[Note], most: usize) {
    for note in notes.iter().take(most) {
        rows.add_styled(style, label, note.sentence());
        if let Some(fix) = &note.fix {
            rows.add_styled(RowStyle::Continued, "", fix);
        }
    }
    rows.add_left_out(style, label, notes.len(), most);
}

fn add_cut_short(rows: &mut Rows, report: &Report, most: usize) {
    if !report.cut_short {
        return;
    }
    let mut jobs = Vec::new();
    for job in report.jobs().iter().filter(|job| job.cut_short) {
        // After a restart, only the test that met the fault is not checked to its end.
        let before = jobs.len();
        for test in job
            .tests()
            .iter()
            .filter(|test| test.state == TestState::CutShort)
        {
            jobs.push(test.name.clone());
        }
        if jobs.len() == before {
            jobs.push(job.id.to_string());
        }
    }
    let who = if jobs.is_empty() {
        "the program".into()
    } else {
        some_of(jobs, most)
    };
    rows.add_styled(RowStyle::Doubt, "Unchecked", format!("{who}: {CUT_SHORT}"));
}

fn add_skipped_jobs(rows: &mut Rows, report: &Report, most: usize) {
    let mut jobs: Vec<&Job> = report.jobs().iter().collect();
    jobs.retain(|job| job.skip_reason.is_some());
    for job in jobs.iter().take(most) {
        rows.add("Skipped", format!("{}: {}", job.id, job.why_skipped()));
    }
    rows.add_left_out(RowStyle::Plain, "Skipped", jobs.len(), most);
}

fn titles(findings: &[Finding], most: usize) -> String {
    some_of(
        findings
            .iter()
            .map(|finding| format!("{} [{}]", finding.title(), finding.id)),
        most,
    )
}

fn add_rules(rows: &mut Rows, label: &'static str, rules: &[String], most: usize) {
    if !rules.is_empty() {
        rows.add(
            label,
            format!(
                "{}: {}",
                count(rules.len(), "suppression"),
                some_of(rules, most)
            ),
        );
    }
}

fn with_ranks(report: &Report, error: &CountedError) -> String {
    if error.ranks.is_empty() || !has_ranks(report) {
        error.summary.clone()
    } else {
        format!("{} on {}", error.summary, rank_list(&error.ranks))
    }
}

fn add_counted_errors(
    rows: &mut Rows,
    report: &Report,
    label: &'static str,
    errors: &[CountedError],
) {
    for error in errors {
        rows.add(
            label,
            format!(
                "{} ({}): {}",
                with_ranks(report, error),
                thousands(error.count),
                error.example
            ),
        );
    }
}

fn add_hidden(rows: &mut Rows, report: &Report) {
    let mut hidden = Vec::new();
    for error in &report.harmless {
        hidden.push(count(error.count, &format!("harmless {}", error.summary)));
    }
    let suppressed = report
        .suppressed
        .iter()
        .map(|finding| finding.count)
        .fold(0, u64::saturating_add);
    if suppressed > 0 {
        hidden.push(count(suppressed, "suppressed record"));
    }
    if !hidden.is_empty() {
        rows.add(
            "Hidden",
            format!("{} (--all shows them)", and_list(&hidden)),
        );
    }
}

/// Where the ranks were when the job was ended. Those in the same place share a row.
fn add_whereabouts(rows: &mut Rows, report: &Report, most: usize) {
    let mut all: IndexMap<_, Vec<u32>> = IndexMap::new();
    let mut add = |row: Row, rank: Option<u32>| {
        all.entry((row.label, row.value)).or_default().extend(rank);
    };
    for snapshot in &report.snapshots {
        add(snapshot_row(report, snapshot), snapshot.rank);
    }
    // Beside a named suspect, what the waiting ranks last printed only misleads.
    let has_suspect = report
        .hang
        .as_ref()
        .is_some_and(|hang| !hang.suspects.is_empty());
    for rank in &report.ranks {
        if let Some(line) = &rank.last_output
            && !has_suspect
        {
            add(Row::new("Last said", line), Some(rank.rank));
        }
    }
    for ((label, words), ranks) in all.into_iter().take(most) {
        if ranks.is_empty() || !has_ranks(report) {
            rows.add(label, words);
        } else {
            rows.add(label, format!("{}: {words}", rank_list(&ranks)));
        }
    }
}

fn snapshot_row(report: &Report, snapshot: &Snapshot) -> Row {
    if let Some(signal) = &snapshot.signal {
        let frames = snapshot.stack.iter().take(MOST_FRAMES);
        let frames: Vec<String> = frames.map(|frame| shown_frame(report, frame)).collect();
        let at = if frames.is_empty() { "" } else { " at " };
        return Row::new(
            "Stopped",
            format!(
                "by {signal} in host code{at}{}",
                frames.join(", called from ")
            ),
        );
    }
    let mut words = snapshot
        .kernel
        .as_deref()
        .map_or("a kernel with no name".into(), symbol::short);
    if let Some(launch) = snapshot.launch {
        words += &format!(", grid {}, block {}", launch.grid, launch.block);
    }
    Row::new("Running", words)
}

/// `most` is how many GPUs are shown, and how many events of each.
fn add_timelines(rows: &mut Rows, timelines: &[GpuTimeline], most: usize) {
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
