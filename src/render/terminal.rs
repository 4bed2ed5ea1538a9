//! The report as one screen of a terminal.

use super::facts::{HangStanding, Row, RowStyle, Tag};
use super::view::View;
use super::{facts, timeline};
use crate::base::console::{BAD, BOLD, DIM, DOUBT, GOOD};
use crate::base::text;
use crate::model::{Finding, Frame, Job, JobState, Outcome, Snippet, Timeline};
use crate::report::Report;
use anstyle::Style;

/// Further findings get a line each, so that the first stays on the screen.
const FINDINGS_IN_FULL: usize = 3;
const FINDINGS_LISTED: usize = 20;
/// With more jobs than this, only those that need attention are listed.
const JOBS_LISTED: usize = 40;

/// Text that is wrapped to the terminal's width.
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
        self.text += line.as_ref();
        self.text.push('\n');
    }

    /// A labelled row whose value wraps under itself.
    pub fn row(&mut self, indent: usize, column: usize, style: Style, label: &str, value: &str) {
        let margin = indent + column;
        let mut line = format!("{:indent$}{style}{label:column$}{style:#}", "");
        let mut used = margin;
        for word in value.split_inclusive(' ') {
            if used > margin && used + word.trim_end().chars().count() > self.width {
                self.line(line.trim_end());
                line = " ".repeat(margin);
                used = margin;
            }
            line += word;
            used += word.chars().count();
        }
        self.line(line);
    }

    fn finding_row(&mut self, label: &str, value: &str) {
        self.row(2, 9, DIM, label, value);
    }

    fn finding_rows(&mut self, rows: &[Row]) {
        for row in rows {
            if row.style == RowStyle::Command {
                self.line(format!("  {DIM}{:9}{DIM:#}{}", row.label, row.value));
            } else {
                self.finding_row(row.label, &row.value);
            }
        }
    }

    /// A finding's first line, with its id at the right.
    fn heading(&mut self, finding: &Finding, title: &str) {
        let tag = Tag::of(finding);
        let style = style_of(tag);
        let (word, id) = (tag.word(), &finding.id);
        let used = word.len() + title.chars().count() + id.len() + 4;
        let gap = self.width.min(80).saturating_sub(used).max(2);
        self.line(format!(
            "{style}{word}{style:#}  {BOLD}{title}{BOLD:#}{:gap$}{DIM}[{id}]{DIM:#}",
            ""
        ));
    }

    fn finding(&mut self, report: &Report, finding: &Finding, view: View) {
        self.heading(finding, &finding.summary);
        self.finding_rows(&facts::finding_rows(report, finding));
        if let Some(snippet) = &finding.snippet {
            self.snippet(snippet);
        }
        if view.all {
            if let Some(kernel) = &finding.record.kernel {
                self.finding_row("in full", kernel);
            }
            self.stack("device", &finding.record.device_stack);
            self.stack("host", &finding.record.host_stack);
        }
        self.line("");
    }

    fn snippet(&mut self, snippet: &Snippet) {
        self.line("");
        for line in snippet.numbered() {
            let mark = if line.is_the_fault { ">" } else { " " };
            let style = if line.is_the_fault { BOLD } else { DIM };
            let code = text::clip(line.code, self.width.saturating_sub(13));
            self.line(format!(
                "  {style}{mark} {:>5} | {code}{style:#}",
                line.number
            ));
        }
    }

    fn stack(&mut self, label: &str, frames: &[Frame]) {
        for (at, frame) in frames.iter().enumerate() {
            self.finding_row(if at == 0 { label } else { "" }, &frame.to_string());
        }
    }

    fn findings(&mut self, report: &Report, view: View) {
        let in_full = view.most(FINDINGS_IN_FULL);
        for finding in report.findings.iter().take(in_full) {
            self.finding(report, finding, view);
        }
        if report.findings.len() <= in_full {
            return;
        }
        for finding in report.findings.iter().skip(in_full).take(FINDINGS_LISTED) {
            let mut title = finding.title();
            if let Some(source) = finding.location() {
                title += &format!(" at {}:{}", text::base_name(&source.file), source.line);
            }
            if let Some(test) = finding.culprits.tests.first() {
                title += &format!(", from {test}");
            }
            self.heading(finding, &title);
        }
        let count = text::count(report.findings.len(), "finding");
        self.line(format!(
            "{DIM}{count} in all (--all shows each in full){DIM:#}\n"
        ));
    }

    fn timeline(&mut self, timeline: &Timeline, view: View) {
        let most = view.most(FINDINGS_LISTED);
        if let [heading, rows @ ..] = &timeline::lines(timeline, most)[..] {
            self.row(0, 11, BOLD, "Timeline", heading);
            self.line(rows.join("\n") + "\n");
        }
    }

    pub fn hang(&mut self, report: &Report, view: View) {
        let Some(hang) = facts::hang_facts(report, view) else {
            return;
        };
        self.row(0, hang.word.len() + 2, DOUBT, hang.word, &hang.sentence);
        let column = hang.label_width() + 3;
        for row in &hang.rows {
            let style = match row.standing {
                HangStanding::Suspect => BAD,
                HangStanding::OddOneOut => DOUBT,
                HangStanding::Ordinary | HangStanding::Unknown => DIM,
            };
            self.row(2, column, style, &row.label, &row.value);
            if view.all {
                for frame in row.stack {
                    self.line(format!("    {DIM}{frame}{DIM:#}"));
                }
            }
        }
        self.line("");
    }

    fn isolation(&mut self, report: &Report, view: View) {
        let Some(found) = facts::isolation_facts(report) else {
            return;
        };
        let style = if found.is_cured { GOOD } else { DOUBT };
        self.row(0, found.word.len() + 2, style, found.word, &found.sentence);
        self.finding_rows(&found.rows);
        if view.all {
            for [switches, result] in &found.tried {
                self.finding_row("tried", &format!("{switches}: {result}"));
            }
        }
        self.line("");
    }

    fn jobs(&mut self, jobs: &[Job], view: View) {
        let mut shown: Vec<&Job> = jobs.iter().collect();
        if !view.all && jobs.len() > JOBS_LISTED {
            shown.retain(|job| !matches!(job.state, JobState::Passed | JobState::Skipped));
        }
        let names = shown
            .iter()
            .map(|job| job.id.name.chars().count())
            .max()
            .unwrap_or(0)
            .clamp(3, 60);
        let results = shown
            .iter()
            .map(|job| job.result_words().len())
            .max()
            .unwrap_or(0)
            .max(11);
        self.line(format!(
            "{DIM}{:names$}  {:10}  {:results$}  {:>4}  TIME{DIM:#}",
            "JOB", "PROFILE", "RESULT", "EXIT"
        ));
        for job in &shown {
            let style = job_style(job.state);
            let code = job.exit_code.map_or("-".into(), |code| code.to_string());
            let time = job
                .run
                .as_ref()
                .and_then(|run| run.seconds)
                .map_or("-".into(), text::duration);
            let (name, profile, result) = (&job.id.name, &job.id.profile, job.result_words());
            self.line(format!(
                "{name:names$}  {profile:10}  {style}{result:results$}{style:#}  {code:>4}  {time}"
            ));
        }
        if shown.len() < jobs.len() {
            let rest = text::count(jobs.len() - shown.len(), "job");
            self.line(format!(
                "{DIM}and {rest} that passed or were skipped{DIM:#}"
            ));
        }
        self.line("");
    }
}

fn style_of(tag: Tag) -> Style {
    match tag {
        Tag::Fault | Tag::New => BAD,
        Tag::Known | Tag::Suppressed | Tag::Failed | Tag::Inconclusive => DOUBT,
        Tag::Clean => GOOD,
    }
}

fn job_style(state: JobState) -> Style {
    match state {
        JobState::Passed => GOOD,
        JobState::Skipped => DIM,
        JobState::KnownFault | JobState::Unchecked => DOUBT,
        JobState::NewFault | JobState::Failed | JobState::TimedOut => BAD,
    }
}

pub fn render(report: &Report, view: View) -> String {
    let mut page = Page::new(view.width);
    if let Some(jobs) = &report.jobs {
        page.jobs(jobs, view);
    }
    page.isolation(report, view);
    // The cause comes first: a fault if there is one, and else the hang.
    if report.findings.is_empty() {
        page.hang(report, view);
    }
    // Where the first finding's own heading tells the outcome, it needs no other.
    if !report.has_new_fault() && report.outcome != Outcome::KnownFaults {
        let headline = facts::headline(report);
        let style = style_of(headline.tag);
        page.line(format!(
            "{style}{}{style:#}  {}\n",
            headline.tag.word(),
            headline.sentence
        ));
    }
    page.findings(report, view);
    if !report.findings.is_empty() {
        page.hang(report, view);
    }
    if view.all {
        for finding in &report.suppressed {
            page.finding(report, finding, view);
        }
    }
    if let Some(timeline) = &report.timeline {
        page.timeline(timeline, view);
    }
    for row in facts::summary_rows(report, view) {
        let style = if row.style == RowStyle::Doubt {
            DOUBT
        } else {
            BOLD
        };
        page.row(0, 11, style, row.label, &row.value);
    }
    if let Some(next) = &report.next {
        // Never wrapped, so that it can be pasted.
        page.line(format!("{BOLD}Next{BOLD:#}       {next}"));
    }
    page.text
}
