//! Markdown for CI summaries, and the pieces of a ticket. Text from a log stays text.

use super::facts::{Row, RowStyle};
use super::view::View;
use super::{facts, timeline};
use crate::base::text;
use crate::base::text::clip;
use crate::model::{Finding, Job, JobState, Snippet};
use crate::report::Report;

/// GitHub drops a step's summary that is longer.
pub const MOST_BYTES: usize = 1 << 20;
const MOST_FINDINGS: usize = 30;
const MOST_SUMMARY_ROWS: usize = 100;
const MOST_JOBS: usize = 500;
const MOST_TRIED: usize = 40;

/// Prose in which nothing is markup, a mention or a link, except plain commands in backticks.
pub fn prose(text: &str) -> String {
    let text = clip(text, 1000);
    let is_balanced = text.matches('`').count().is_multiple_of(2) && !text.contains("``");
    if !is_balanced {
        return escape(&text);
    }
    let mut out = String::new();
    for (at, piece) in text.split('`').enumerate() {
        let is_in_backticks = at % 2 == 1;
        let is_plain = piece
            .chars()
            .all(|c| c.is_ascii_alphanumeric() || " -_=./,".contains(c));
        if is_in_backticks && is_plain {
            out += &format!("`{piece}`");
        } else {
            out += &escape(piece);
        }
    }
    out
}

fn escape(text: &str) -> String {
    let mut out = String::with_capacity(text.len());
    for (at, c) in text.char_indices() {
        match c {
            // Inside a word it is never emphasis, and a kernel's name should stay searchable.
            '_' if text[..at].ends_with(char::is_alphanumeric)
                && text[at + 1..].starts_with(char::is_alphanumeric) =>
            {
                out.push(c)
            }
            '<' => out += "&lt;",
            '>' => out += "&gt;",
            '&' => out += "&amp;",
            // GitHub finds mentions and references after it has undone escapes, so they are broken with a zero-width space.
            '@' => out += "@&#8203;",
            '#' => out += "\\#&#8203;",
            '\\' | '`' | '*' | '_' | '[' | ']' | '|' | '~' | '$' => out.extend(['\\', c]),
            c => out.push(c),
        }
    }
    out.replace("://", ":&#8203;//")
        .replace("www.", "www&#8203;.")
}

/// A code block whose fence is longer than any in `text`.
pub fn fenced(language: &str, text: &str) -> String {
    let lines: Vec<_> = text.lines().map(|line| clip(line, 4000)).collect();
    let body = lines.join("\n");
    let longest_run = body.split(|c| c != '`').map(str::len).max().unwrap_or(0);
    let fence = "`".repeat(longest_run.max(2) + 1);
    format!("{fence}{language}\n{body}\n{fence}\n\n")
}

/// `title` must be our own words.
pub fn folded(title: &str, markdown: &str) -> String {
    format!("<details><summary>{title}</summary>\n\n{markdown}</details>\n\n")
}

pub fn table<const N: usize>(
    header: [&str; N],
    rows: impl IntoIterator<Item = [String; N]>,
) -> String {
    let mut out = format!("| {} |\n|{}\n", header.join(" | "), "---|".repeat(N));
    for row in rows {
        out += &format!("| {} |\n", row.map(|cell| prose(&cell)).join(" | "));
    }
    out + "\n"
}

/// A heading, the rows and the source lines.
pub fn finding(report: &Report, finding: &Finding) -> String {
    let state = if finding.known {
        "Known: "
    } else if report.jobs.is_some() {
        "New: "
    } else {
        ""
    };
    let mut rows = vec![Row::new("id", &finding.id)];
    rows.extend(facts::finding_rows(report, finding));
    let mut out = format!("### {state}{}\n\n", prose(&finding.title()));
    out += &fenced("text", &facts::columns(&rows));
    if let Some(snippet) = &finding.snippet {
        out += &source_lines(snippet);
    }
    out
}

fn source_lines(snippet: &Snippet) -> String {
    let mut lines = String::new();
    for line in snippet.numbered() {
        let mark = if line.is_the_fault { ">" } else { " " };
        lines += &format!("{mark} {:>5} | {}\n", line.number, line.code);
    }
    fenced("text", &lines)
}

/// A heading and a line for each group of ranks; nothing if no stacks were taken.
pub fn hang(report: &Report) -> String {
    match facts::hang_facts(report, View::default()) {
        Some(hang) => format!(
            "### {}\n\n{}",
            prose(&hang.sentence),
            fenced("text", &hang.columns())
        ),
        None => String::new(),
    }
}

/// What an `isolate` found, and the table of what it tried.
pub fn isolation(report: &Report) -> String {
    let Some(found) = facts::isolation_facts(report) else {
        return String::new();
    };
    let rows = fenced("text", &facts::columns(&found.rows));
    let tried = table(
        facts::TRIED_HEADER,
        found.tried.into_iter().take(MOST_TRIED),
    );
    format!("### {}\n\n{rows}{tried}", prose(&found.sentence))
}

pub fn summary(report: &Report, most: usize) -> String {
    let mut out = String::new();
    for row in facts::summary_rows(report, View::default())
        .into_iter()
        .take(most)
    {
        // A reader of a page has no command line to add that to.
        let value = prose(&row.value.replace(" (--all shows them)", ""));
        if row.style == RowStyle::Continued {
            out += &format!("  ({value})\n");
        } else {
            out += &format!("- **{}:** {value}\n", row.label);
        }
    }
    out + "\n"
}

fn job_cells(job: &Job) -> [String; 4] {
    let result = if job.state == JobState::Skipped {
        format!("skipped ({})", job.why_skipped())
    } else {
        job.result_words().into()
    };
    let exit_code = job
        .exit_code
        .map(|code| code.to_string())
        .unwrap_or_default();
    [
        job.id.name.clone(),
        job.id.profile.clone(),
        result,
        exit_code,
    ]
}

/// The jobs that need attention first.
pub fn jobs(report: &Report, most: usize) -> String {
    let mut jobs: Vec<&Job> = report.jobs().iter().collect();
    jobs.sort_by_key(|job| job.state);
    let shown = jobs.iter().take(most).map(|job| job_cells(job));
    let mut out = table(["Job", "Profile", "Result", "Exit code"], shown);
    if jobs.len() > most {
        out += &format!("And {}.\n\n", text::count(jobs.len() - most, "more job"));
    }
    out
}

pub fn render(report: &Report) -> String {
    within(report, MOST_BYTES)
}

/// Ever fewer items of each list are shown until it fits in `bytes`. At worst only the verdict is left.
pub fn within(report: &Report, bytes: usize) -> String {
    const SHORTENED: &str = "This is shortened. report.json has all of it.\n\n";
    let headline = facts::headline(report);
    let verdict = format!(
        "## cutriage: {}\n\n{}.\n\n",
        headline.tag.word(),
        headline.sentence
    );
    for divisor in [1, 3, 10, 30] {
        let remark = if divisor == 1 { "" } else { SHORTENED };
        let whole = format!("{verdict}{remark}{}", details(report, divisor));
        if whole.len() <= bytes {
            return whole;
        }
    }
    verdict + SHORTENED
}

/// Each list's limit is divided by `divisor`.
fn details(report: &Report, divisor: usize) -> String {
    let most_findings = MOST_FINDINGS / divisor;
    let most_rows = MOST_SUMMARY_ROWS / divisor;
    let mut out = String::new();
    for found in report.findings.iter().take(most_findings) {
        out += &finding(report, found);
    }
    if report.findings.len() > most_findings {
        let more = text::count(report.findings.len() - most_findings, "more finding");
        out += &format!("And {more}, in report.json.\n\n");
    }
    if let Some(timeline) = &report.timeline
        && !timeline.rows.is_empty()
    {
        out += "### Timeline\n\n";
        out += &fenced("text", &timeline::lines(timeline, most_rows).join("\n"));
    }
    out += &hang(report);
    out += &isolation(report);
    out += &summary(report, most_rows);
    if report.jobs.is_some() {
        out += &jobs(report, MOST_JOBS / divisor);
    }
    if let Some(next) = &report.next {
        out += &format!("Next:\n\n{}", fenced("sh", next));
    }
    out
}
