//! Markdown for CI summaries, and the pieces of a ticket. Text from a log stays text.

use super::facts;
use crate::model::{Finding, Job, JobState, Report};
use crate::text::{self, clip};

/// Prose in which nothing is markup, a mention or a link, except plain commands in backticks.
pub fn prose(text: &str) -> String {
    let text = clip(text, 1000);
    let is_balanced = text.matches('`').count().is_multiple_of(2) && !text.contains("``");
    let pieces: Vec<&str> = if is_balanced {
        text.split('`').collect()
    } else {
        vec![&text]
    };
    let piece = |(at, piece): (usize, &&str)| {
        let is_plain = piece
            .chars()
            .all(|c| c.is_ascii_alphanumeric() || " -_=./,".contains(c));
        if at % 2 == 1 && is_plain {
            format!("`{piece}`")
        } else {
            escape(piece)
        }
    };
    pieces.iter().enumerate().map(piece).collect()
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
    let fence = "`".repeat(
        body.split(|c| c != '`')
            .map(str::len)
            .max()
            .unwrap_or(0)
            .max(2)
            + 1,
    );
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
    let rows = rows
        .into_iter()
        .map(|row| format!("| {} |\n", row.map(|cell| prose(&cell)).join(" | ")));
    format!(
        "| {} |\n|{}\n{}\n",
        header.join(" | "),
        "---|".repeat(N),
        rows.collect::<String>()
    )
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
    let rows = [
        vec![("id", finding.id.clone())],
        facts::finding_rows(report, finding),
    ]
    .concat();
    let mut out = format!(
        "### {state}{}\n\n{}",
        prose(&finding.title()),
        fenced("text", &facts::columns(&rows))
    );
    if let Some(snippet) = &finding.snippet {
        let lines = snippet.numbered().map(|(number, code, is_it)| {
            format!("{} {number:>5} | {code}\n", if is_it { ">" } else { " " })
        });
        out += &fenced("text", &lines.collect::<String>());
    }
    out
}

pub fn summary(report: &Report, most: usize) -> String {
    let rows = facts::summary_rows(report, false).into_iter().take(most);
    let item = |(label, value): facts::Row| {
        if label.is_empty() {
            format!("  ({})\n", prose(&value))
        } else {
            format!("- **{label}:** {}\n", prose(&value))
        }
    };
    rows.map(item)
        .collect::<String>()
        .replace(" (--all shows them)", "")
        + "\n"
}

/// The jobs that need attention first.
pub fn jobs(report: &Report, most: usize) -> String {
    let mut jobs: Vec<_> = report.jobs().iter().collect();
    jobs.sort_by_key(|job| job.state as u8);
    let row = |job: &&Job| {
        let state = if job.state == JobState::Skipped {
            "skipped (no CUDA call)"
        } else {
            job.state.word()
        };
        [
            job.id.name.clone(),
            job.id.profile.clone(),
            state.into(),
            job.exit_code
                .map(|code| code.to_string())
                .unwrap_or_default(),
        ]
    };
    let more = if jobs.len() > most {
        format!("And {}.\n\n", text::count(jobs.len() - most, "more job"))
    } else {
        String::new()
    };
    table(
        ["Job", "Profile", "Result", "Exit code"],
        jobs.iter().take(most).map(row),
    ) + &more
}

pub fn render(report: &Report) -> String {
    // GitHub drops a step summary of more than 1 MiB.
    const FINDINGS: usize = 30;
    let (tag, line) = facts::verdict_line(report);
    let mut out = format!("## cutriage: {tag}\n\n{line}.\n\n");
    out.extend(
        report
            .findings
            .iter()
            .take(FINDINGS)
            .map(|found| finding(report, found)),
    );
    if report.findings.len() > FINDINGS {
        out += &format!(
            "And {}, in report.json.\n\n",
            text::count(report.findings.len() - FINDINGS, "more finding")
        );
    }
    out += &summary(report, 100);
    if report.jobs.is_some() {
        out += &jobs(report, 500);
    }
    out + &report
        .next
        .as_ref()
        .map(|next| format!("Next:\n\n{}", fenced("sh", next)))
        .unwrap_or_default()
}
