//! `ticket.md`: the answers to what maintainers ask, within GitHub's limit for an issue.

use crate::model::{Finding, Frame, Report};
use crate::render::facts;
use crate::render::markdown::{self, fenced, folded, table};
use crate::text;

/// GitHub takes 65,536 characters. The rest is for the user's own words.
const ROOM: usize = 60_000;

/// A stack with each long run of framework frames cut to its ends.
fn trimmed_stack(runs: Vec<facts::FrameRun>) -> Vec<String> {
    let lines = runs.into_iter().flat_map(|run| match run.frames {
        [first, between @ .., last] if run.is_framework && between.len() > 1 => vec![
            first.to_string(),
            format!("... {} ...", text::count(between.len(), "framework frame")),
            last.to_string(),
        ],
        _ => run.frames.iter().map(Frame::to_string).collect(),
    });
    lines
        .take(30)
        .map(|line| format!("  {}\n", text::clip(&line, 300)))
        .collect()
}

fn stacks(finding: &Finding) -> String {
    let record = &finding.record;
    let kernel = record
        .kernel
        .iter()
        .map(|kernel| format!("  {kernel}\n"))
        .collect();
    let parts = [
        ("kernel", kernel),
        (
            "device stack",
            trimmed_stack(facts::device_stack_runs(&record.device_stack)),
        ),
        (
            "host stack",
            trimmed_stack(facts::host_stack_runs(&record.host_stack)),
        ),
    ];
    let body: String = parts
        .iter()
        .filter(|(_, lines)| !Vec::is_empty(lines))
        .map(|(title, lines)| format!("{title}:\n{}", lines.concat()))
        .collect();
    if body.is_empty() {
        body
    } else {
        folded("Full name and stacks", &fenced("text", &body))
    }
}

/// Adds as many of `parts` as fit in `room`, and says how many did not.
fn as_many_as_fit(parts: impl ExactSizeIterator<Item = String>, room: usize, noun: &str) -> String {
    let (all, mut out) = (parts.len(), String::new());
    for (done, part) in parts.enumerate() {
        if out.len() + part.len() > room {
            return out
                + &format!(
                    "{} did not fit here; see ticket.html.\n\n",
                    text::count(all - done, noun)
                );
        }
        out += &part;
    }
    out
}

pub fn title(report: &Report) -> String {
    text::clip(&facts::title(report), 200).into_owned()
}

pub fn render(report: &Report) -> String {
    let head = format!(
        "**Title**\n\n{}## What happened\n\n",
        fenced("text", &title(report))
    );
    let mut sections = vec![format!(
        "## What was checked, and what was not\n\n{}",
        markdown::summary(report, 24)
    )];
    if !report.ranks.is_empty() {
        sections.push(table(
            ["Ranks", "State", "Exit code", "Why not checked"],
            facts::rank_groups(report)
                .iter()
                .take(24)
                .map(facts::RankGroup::cells),
        ));
    }
    if report.jobs.is_some() {
        sections.push(folded("Jobs", &markdown::jobs(report, 40)));
    }
    sections.push(
        "## To reproduce\n\n".to_owned()
            + &match facts::commands(report) {
                Some(facts::Commands {
                    with_cutriage: ours,
                    without_cutriage: raw,
                }) => {
                    fenced("sh", &ours)
                        + &raw
                            .map(|raw| format!("Without cutriage:\n\n{}", fenced("sh", &raw)))
                            .unwrap_or_default()
                }
                None => "The log does not give the command.\n\n".into(),
            },
    );
    if let Some(run) = facts::run_of(report).filter(|run| !run.settings.is_empty()) {
        let rows = run.settings.iter().take(60).map(|setting| {
            format!(
                "{}={}  # {}\n",
                setting.name,
                text::quote(&setting.value),
                setting.why
            )
        });
        sections.push(folded(
            "Settings that cutriage changed",
            &fenced("text", &rows.collect::<String>()),
        ));
    }
    sections.push(format!(
        "## Environment\n\n{}",
        fenced("text", &facts::columns(&facts::environment_rows(report)))
    ));
    let tail = as_many_as_fit(sections.into_iter(), ROOM / 2, "section")
        + "## Minimal reproducer\n\n```python\n# The smallest program that still fails goes here.\n```\n";
    let finding = |(at, finding): (usize, &Finding)| {
        let whole = markdown::finding(report, finding) + &stacks(finding);
        if at < 3 {
            whole
        } else {
            folded(&format!("Finding {}", at + 1), &whole)
        }
    };
    let findings = match report.findings.as_slice() {
        [] => format!("{}.\n\n", facts::headline(report).sentence),
        findings => as_many_as_fit(
            findings.iter().enumerate().map(finding),
            ROOM - head.len() - tail.len(),
            "finding",
        ),
    };
    head + &findings + &tail
}
