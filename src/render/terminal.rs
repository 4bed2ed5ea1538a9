//! The report as one screen of a terminal.

use super::{View, facts};
use crate::console::{BAD, BOLD, DIM, DOUBT, GOOD};
use crate::model::{Finding, JobState, Report};
use crate::text;
use anstyle::Style;

/// Further findings get a line each, so that the first stays on the screen.
const IN_FULL: usize = 3;
const LISTED: usize = 20;

pub struct Page {
    pub text: String,
    width: usize,
}

impl Page {
    pub fn new(width: Option<usize>) -> Self {
        Page {
            text: String::new(),
            width: width.unwrap_or(usize::MAX),
        }
    }

    pub fn line(&mut self, line: impl AsRef<str>) {
        self.text.extend([line.as_ref(), "\n"]);
    }

    /// A labelled row whose value wraps under itself.
    pub fn row(&mut self, indent: usize, column: usize, style: Style, label: &str, value: &str) {
        let mut line = format!("{:indent$}{style}{label:column$}{style:#}", "");
        let mut used = indent + column;
        for word in value.split_inclusive(' ') {
            if used > indent + column && used + word.trim_end().chars().count() > self.width {
                self.line(line.trim_end());
                (line, used) = (" ".repeat(indent + column), indent + column);
            }
            line += word;
            used += word.chars().count();
        }
        self.line(line);
    }

    fn heading(&mut self, tag: &str, style: Style, title: &str, id: &str) {
        let gap = self
            .width
            .min(80)
            .saturating_sub(tag.len() + title.chars().count() + id.len() + 4)
            .max(2);
        self.line(format!(
            "{style}{tag}{style:#}  {BOLD}{title}{BOLD:#}{:gap$}{DIM}[{id}]{DIM:#}",
            ""
        ));
    }

    fn finding(&mut self, report: &Report, finding: &Finding, tag: &str, all: bool) {
        self.heading(
            tag,
            if tag == "FAULT" { BAD } else { DOUBT },
            &finding.summary,
            &finding.id,
        );
        for (label, value) in facts::finding_rows(report, finding) {
            self.row(2, 9, DIM, label, &value);
        }
        if let Some(snippet) = &finding.snippet {
            self.line("");
            for (number, code, is_it) in snippet.numbered() {
                let (mark, style) = if is_it { (">", BOLD) } else { (" ", DIM) };
                self.line(format!(
                    "  {style}{mark} {number:>5} | {}{style:#}",
                    text::clip(code, self.width.saturating_sub(13))
                ));
            }
        }
        if all {
            let record = &finding.record;
            record
                .kernel
                .iter()
                .for_each(|kernel| self.row(2, 9, DIM, "in full", kernel));
            for (label, stack) in [
                ("device", &record.device_stack),
                ("host", &record.host_stack),
            ] {
                stack.iter().enumerate().for_each(|(at, frame)| {
                    self.row(
                        2,
                        9,
                        DIM,
                        if at == 0 { label } else { "" },
                        &frame.to_string(),
                    )
                });
            }
        }
        self.line("");
    }

    fn jobs(&mut self, report: &Report, all: bool) {
        let is_fine = |state: JobState| matches!(state, JobState::Passed | JobState::Skipped);
        let everything = all || report.jobs().len() <= 40;
        let shown: Vec<_> = report
            .jobs()
            .iter()
            .filter(|job| everything || !is_fine(job.state))
            .collect();
        let width = shown
            .iter()
            .map(|job| job.id.name.chars().count())
            .max()
            .unwrap_or(0)
            .clamp(3, 60);
        self.line(format!(
            "{DIM}{:width$}  {:10}  {:11}  {:>4}  TIME{DIM:#}",
            "JOB", "PROFILE", "RESULT", "EXIT"
        ));
        for job in &shown {
            let style = match job.state {
                JobState::Passed => GOOD,
                JobState::Skipped => DIM,
                JobState::KnownFault | JobState::Unchecked => DOUBT,
                _ => BAD,
            };
            let code = job.exit_code.map_or("-".into(), |code| code.to_string());
            let time = job
                .run
                .as_ref()
                .and_then(|run| run.seconds)
                .map_or("-".into(), text::duration);
            self.line(format!(
                "{:width$}  {:10}  {style}{:11}{style:#}  {code:>4}  {time}",
                job.id.name,
                job.id.profile,
                job.state.word()
            ));
        }
        if !everything {
            self.line(format!(
                "{DIM}and {} that passed or were skipped{DIM:#}",
                text::count(report.jobs().len() - shown.len(), "job")
            ));
        }
        self.line("");
    }
}

pub fn render(report: &Report, view: View) -> String {
    let mut page = Page::new(view.width);
    if report.jobs.is_some() {
        page.jobs(report, view.all);
    }
    if report.findings.is_empty() {
        let (tag, line) = facts::verdict_line(report);
        let style = if tag == "CLEAN" { GOOD } else { DOUBT };
        page.line(format!("{style}{tag}{style:#}  {line}\n"));
    }
    let (in_full, brief) = report.findings.split_at(if view.all {
        report.findings.len()
    } else {
        report.findings.len().min(IN_FULL)
    });
    in_full
        .iter()
        .for_each(|finding| page.finding(report, finding, facts::tag(finding), view.all));
    for finding in brief.iter().take(LISTED) {
        let place = finding
            .location()
            .map(|source| format!(" at {}:{}", text::base_name(&source.file), source.line))
            .unwrap_or_default();
        page.heading(
            facts::tag(finding),
            if finding.known { DOUBT } else { BAD },
            &(finding.title() + &place),
            &finding.id,
        );
    }
    if !brief.is_empty() {
        page.line(format!(
            "{DIM}{} in all (--all shows each in full){DIM:#}\n",
            text::count(report.findings.len(), "finding")
        ));
    }
    report
        .suppressed
        .iter()
        .filter(|_| view.all)
        .for_each(|finding| page.finding(report, finding, "SUPPRESSED", true));
    for (label, value) in facts::summary_rows(report, view.all) {
        page.row(
            0,
            11,
            if label == "Unchecked" { DOUBT } else { BOLD },
            label,
            &value,
        );
    }
    // Never wrapped, so that it can be pasted.
    report
        .next
        .iter()
        .for_each(|next| page.line(format!("{BOLD}Next{BOLD:#}       {next}")));
    page.text
}
