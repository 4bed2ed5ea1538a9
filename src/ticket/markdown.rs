//! `ticket.md`: the answers to what maintainers ask, within GitHub's limit for an issue.

use super::attachments::Attachments;
use super::packages::TemplateHeadings;
use super::{stacks, title};
use crate::model::Finding;
use crate::render::facts;
use crate::render::markdown::{self, fenced, folded, prose, table};
use crate::report::Report;
use crate::text;

/// GitHub takes 65,536 characters. The rest is for the user's own words.
const ROOM: usize = 60_000;
/// The findings get what these four leave.
const ROOM_FOR_OUTPUT: usize = 14_000;
const ROOM_FOR_CONFIGS: usize = 17_000;
const ROOM_FOR_THE_RUN: usize = 14_000;
const ROOM_FOR_SCRIPT: usize = 8_000;

/// Later findings are folded.
const OPEN_FINDINGS: usize = 3;
const MOST_ROWS: usize = 24;

pub struct Issue<'a> {
    pub report: &'a Report,
    pub attachments: &'a Attachments,
    /// The bug template of the project that it is for, if that has one.
    pub template: Option<&'a TemplateHeadings>,
}

impl Issue<'_> {
    pub fn render(&self) -> String {
        let opening = self.opening();
        let mut rest = self.output();
        rest += &as_many_as_fit(self.run_sections(), ROOM_FOR_THE_RUN, "section");
        rest += &as_many_as_fit(self.configs(), ROOM_FOR_CONFIGS, "config file");
        rest += &self.reproducer();
        rest += &self.environment();
        let room = ROOM.saturating_sub(opening.len() + rest.len());
        opening + &self.findings(room) + &rest
    }

    fn opening(&self) -> String {
        match self.template {
            // A template's form has a field of its own for the title.
            Some(template) => format!("### {}\n\n", template.description),
            None => format!(
                "**Title**\n\n{}## What happened\n\n",
                fenced("text", &title::of(self.report))
            ),
        }
    }

    /// In a template, ours stand below its own headings.
    fn heading(&self, words: &str) -> String {
        let level = if self.template.is_some() {
            "####"
        } else {
            "##"
        };
        format!("{level} {words}\n\n")
    }

    fn findings(&self, room: usize) -> String {
        if self.report.findings.is_empty() {
            return format!("{}.\n\n", facts::headline(self.report).sentence);
        }
        let mut parts = Vec::new();
        let mut length = 0;
        for (at, finding) in self.report.findings.iter().enumerate() {
            // A report can have thousands, and those past the room are only counted.
            let mut part = if length > room {
                String::new()
            } else {
                self.finding(finding)
            };
            if at >= OPEN_FINDINGS {
                part = folded(&format!("Finding {}", at + 1), &part);
            }
            length += part.len();
            parts.push(part);
        }
        as_many_as_fit(parts, room, "finding")
    }

    fn finding(&self, finding: &Finding) -> String {
        let mut out = markdown::finding(self.report, finding);
        if self.template.is_some() {
            // That makes its heading one level deeper.
            out.insert(0, '#');
        }
        let host_stack = stacks::split_host_stack(finding);
        if !host_stack.up_to_model.is_empty() {
            out += "The host's stack, innermost call first:\n\n";
            out += &fenced("text", &stacks::in_full(host_stack.up_to_model));
        }
        let mut details = String::new();
        if let Some(kernel) = &finding.record.kernel {
            details += &format!("kernel:\n  {kernel}\n");
        }
        if !finding.record.device_stack.is_empty() {
            details += &format!(
                "device stack:\n{}",
                stacks::device(&finding.record.device_stack)
            );
        }
        if !host_stack.rest.is_empty() {
            details += &format!(
                "rest of the host stack:\n{}",
                stacks::in_short(host_stack.rest)
            );
        }
        if !details.is_empty() {
            out += &folded("Full name and stacks", &fenced("text", &details));
        }
        out
    }

    fn output(&self) -> String {
        let excerpt = &self.attachments.excerpt;
        let mut out = String::new();
        if !excerpt.output.is_empty() {
            out += &self.heading(excerpt.title_of_output());
            out += &fenced(
                "text",
                &without_middle(&excerpt.output, ROOM_FOR_OUTPUT / 4),
            );
        }
        if !excerpt.traceback.is_empty() {
            out += &self.heading("The traceback");
            out += &fenced(
                "pytb",
                &without_middle(&excerpt.traceback, ROOM_FOR_OUTPUT / 4 * 3),
            );
        }
        out
    }

    fn run_sections(&self) -> Vec<String> {
        let report = self.report;
        let checked = self.heading("What was checked, and what was not")
            + &markdown::summary(report, MOST_ROWS);
        let mut sections = vec![markdown::hang(report) + &checked];
        if !report.ranks.is_empty() {
            let groups = facts::rank_groups(report);
            let rows = groups.iter().take(MOST_ROWS).map(|group| group.cells());
            sections.push(table(
                ["Ranks", "State", "Exit code", "Why not checked"],
                rows,
            ));
        }
        if report.jobs.is_some() {
            sections.push(folded("Jobs", &markdown::jobs(report, 40)));
        }
        sections.push(self.heading("To reproduce") + &self.commands());
        sections
    }

    /// The variables that we set stand once: in the command without cutriage, if there is one.
    fn commands(&self) -> String {
        let Some(commands) = facts::commands(self.report) else {
            return "The log does not give the command.\n\n".into();
        };
        let mut out = fenced("sh", &commands.with_cutriage);
        if let Some(command) = commands.without_cutriage {
            return out + "The same without cutriage:\n\n" + &fenced("sh", &command);
        }
        let mut variables = String::new();
        for setting in facts::run_of(self.report).map_or(&[][..], |run| &run.settings) {
            variables += &format!(
                "{}={}  # {}\n",
                setting.name,
                text::quote(&setting.value),
                setting.why
            );
        }
        if !variables.is_empty() {
            out += &folded(
                "Settings that cutriage changed",
                &fenced("text", &variables),
            );
        }
        out
    }

    fn configs(&self) -> Vec<String> {
        let mut parts = Vec::new();
        for config in &self.attachments.configs {
            parts.push(format!(
                "{}:\n\n{}",
                prose(&config.title()),
                fenced("text", &config.text)
            ));
        }
        parts
    }

    fn reproducer(&self) -> String {
        let mut out = self.heading("Minimal reproducer");
        let mut findings = self.report.findings.iter();
        let Some(reproducer) = findings.find_map(|finding| finding.explanation.reproducer.as_ref())
        else {
            return out
                + &fenced(
                    "python",
                    "# The smallest program that still fails goes here.",
                );
        };
        let script = reproducer.text();
        if script.len() > ROOM_FOR_SCRIPT {
            return out
                + "The script is too long for this page. It is in the bundle's report.json.\n\n";
        }
        out += &fenced("python", &script);
        if let Some(inputs) = &reproducer.inputs {
            out += &format!(
                "It loads `{inputs}`, which holds the job's real data and is not attached.\n\n"
            );
        }
        out
    }

    fn environment(&self) -> String {
        let heading = match self.template {
            Some(template) => format!("### {}\n\n", template.versions),
            None => self.heading("Environment"),
        };
        heading
            + &fenced(
                "text",
                &facts::columns(&facts::environment_rows(self.report)),
            )
    }
}

/// As many of `parts` as fit in `room`, and how many did not.
fn as_many_as_fit(parts: Vec<String>, room: usize, noun: &str) -> String {
    let mut out = String::new();
    for (done, part) in parts.iter().enumerate() {
        if out.len() + part.len() > room {
            let missing = text::count(parts.len() - done, noun);
            return out + &format!("{missing} did not fit here; see ticket.html.\n\n");
        }
        out += part;
    }
    out
}

/// The lines, with as many left out as it takes. The end gets most of the room, since the error is there.
fn without_middle(lines: &[String], room: usize) -> String {
    let lines: Vec<String> = lines
        .iter()
        .map(|line| format!("{}\n", text::clip(line, 400)))
        .collect();
    let first = how_many_fit(lines.iter(), room / 4);
    let room_left = room - lines[..first].concat().len();
    let last = how_many_fit(lines[first..].iter().rev(), room_left);
    let left_out = lines.len() - first - last;
    if left_out == 0 {
        return lines.concat();
    }
    let note = format!(
        "... {} left out; see ticket.html ...\n",
        text::count(left_out, "line")
    );
    lines[..first].concat() + &note + &lines[lines.len() - last..].concat()
}

fn how_many_fit<'a>(lines: impl Iterator<Item = &'a String>, room: usize) -> usize {
    let mut length = 0;
    let mut count = 0;
    for line in lines {
        length += line.len();
        if length > room {
            break;
        }
        count += 1;
    }
    count
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_traceback_keeps_its_start_and_its_error() {
        let lines: Vec<String> = (1..=9).map(|number| number.to_string()).collect();
        assert_eq!(
            without_middle(&lines, 8),
            "1\n... 5 lines left out; see ticket.html ...\n7\n8\n9\n"
        );
    }
}
