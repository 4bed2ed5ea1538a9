//! `ticket.md`: the answers to what maintainers ask, within GitHub's limit for an issue.

use super::attachments::Attachments;
use super::packages::BugTemplate;
use crate::base::text;
use crate::knowledge::is_framework;
use crate::model::{Finding, Frame};
use crate::render::markdown::{fenced, folded, prose, table};
use crate::render::{facts, markdown};
use crate::report::Report;

/// GitHub takes 65,536 characters. The rest is for the user's own words.
const ROOM: usize = 60_000;
/// The findings get what these leave.
const ROOM_FOR_STACKS: usize = 12_000;
const ROOM_FOR_OUTPUT: usize = 14_000;
const ROOM_FOR_CONFIGS: usize = 17_000;
const ROOM_FOR_THE_RUN: usize = 14_000;
const ROOM_FOR_SCRIPT: usize = 8_000;

/// Later findings are folded, and so are the stacks of later groups of ranks.
const OPEN_FINDINGS: usize = 3;
const MOST_ROWS: usize = 24;

/// GitHub takes 256 characters in a title.
const LONGEST_TITLE: usize = 200;
const MOST_OPEN_FRAMES: usize = 80;
const MOST_FOLDED_LINES: usize = 30;

pub struct Issue<'a> {
    pub report: &'a Report,
    pub attachments: &'a Attachments,
    /// The bug template of the project that it is for, if that has one.
    pub template: Option<&'a BugTemplate>,
}

impl Issue<'_> {
    pub fn render(&self) -> String {
        let mut opening = self.opening();
        let mut rest = String::new();
        // With a fault, the hang is what came of it.
        if self.report.findings.is_empty() {
            opening += &self.hang();
        } else {
            rest += &markdown::hang(self.report);
        }
        rest += &markdown::isolation(self.report);
        let logs_heading = self.template.and_then(|template| template.logs.as_ref());
        if logs_heading.is_none() {
            rest += &self.output();
        }
        rest += &as_many_as_fit(self.run_sections(), ROOM_FOR_THE_RUN, "section");
        rest += &as_many_as_fit(self.configs(), ROOM_FOR_CONFIGS, "config file");
        rest += &self.reproducer();
        if let Some(heading) = logs_heading {
            rest += &format!("### {heading}\n\n{}", self.output());
        }
        if !self
            .template
            .is_some_and(|template| template.environment_comes_first)
        {
            rest += &self.environment();
        }
        let room = ROOM.saturating_sub(opening.len() + rest.len());
        opening + &self.findings(room) + &rest
    }

    pub fn title(&self) -> String {
        let start = self.template.map_or("", |template| &template.title_start);
        format!("{start}{}", title(self.report))
    }

    fn opening(&self) -> String {
        match self.template {
            // A template's form has a field of its own for the title.
            Some(template) if template.environment_comes_first => {
                format!("{}### {}\n\n", self.environment(), template.description)
            }
            Some(template) => format!("### {}\n\n", template.description),
            None => format!(
                "**Title**\n\n{}## What happened\n\n",
                fenced("text", &self.title())
            ),
        }
    }

    /// Where the ranks are, and then the whole stack of each group of them. The suspects come first.
    fn hang(&self) -> String {
        let Some(hang) = self.report.stacks() else {
            return String::new();
        };
        let mut stacks = Vec::new();
        for group in hang.groups.iter().filter(|group| !group.stack.is_empty()) {
            let label = format!("The stack of {}", text::rank_list(&group.ranks));
            let frames = fenced("text", &stack_in_full(&group.stack));
            stacks.push(if stacks.len() < OPEN_FINDINGS {
                format!("{label}, innermost call first:\n\n{frames}")
            } else {
                folded(&label, &frames)
            });
        }
        markdown::hang(self.report) + &as_many_as_fit(stacks, ROOM_FOR_STACKS, "stack")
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
        let host_stack = split_host_stack(finding);
        if !host_stack.up_to_model.is_empty() {
            out += "The host's stack, innermost call first:\n\n";
            out += &fenced("text", &stack_in_full(host_stack.up_to_model));
        }
        let mut details = String::new();
        if let Some(kernel) = &finding.record.kernel {
            details += &format!("kernel:\n  {kernel}\n");
        }
        if !finding.record.device_stack.is_empty() {
            details += &format!(
                "device stack:\n{}",
                device_stack(&finding.record.device_stack)
            );
        }
        if !host_stack.rest.is_empty() {
            details += &format!(
                "rest of the host stack:\n{}",
                stack_in_short(host_stack.rest)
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
            out += &self.heading("The error");
            let error_at = excerpt
                .traceback
                .len()
                .saturating_sub(excerpt.error_lines.max(1));
            let error = without_middle(&excerpt.traceback[error_at..], ROOM_FOR_OUTPUT / 8);
            out += &fenced("text", &error);
            let whole = without_middle(&excerpt.traceback, ROOM_FOR_OUTPUT / 8 * 5);
            out += &folded("The whole traceback", &fenced("pytb", &whole));
        }
        out
    }

    fn run_sections(&self) -> Vec<String> {
        let report = self.report;
        let checked = self.heading("What was checked, and what was not")
            + &markdown::summary(report, MOST_ROWS);
        let mut sections = vec![checked];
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
        let heading = match self
            .template
            .and_then(|template| template.reproduction.as_ref())
        {
            Some(heading) => format!("### {heading}\n\n"),
            None => self.heading("To reproduce"),
        };
        sections.push(heading + &self.commands());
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
        let recorded = fenced(
            "text",
            &facts::columns(&facts::environment_rows(self.report)),
        );
        let Some(template) = self.template else {
            return self.heading("Environment") + &recorded;
        };
        let asked_for = format!(
            "The output of `{}` goes here.",
            template.environment_command
        );
        format!(
            "### {}\n\n{recorded}{}",
            template.environment,
            fenced("text", &asked_for)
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

fn title(report: &Report) -> String {
    let mut title = facts::title(report);
    if let Some(operator) = report.findings.first().and_then(operator_of)
        && !title.contains(&operator)
    {
        // In front, since a kernel's name can fill the whole title.
        title = format!("{operator}: {title}");
    }
    if let Some(place) = place_of_hang(report) {
        title = place;
    }
    text::clip(&title, LONGEST_TITLE).into_owned()
}

fn operator_of(finding: &Finding) -> Option<String> {
    match &finding.explanation.operation {
        Some(operation) => Some(operation.name.clone()),
        None => finding.attribution.library_call.clone(),
    }
}

/// A job in which no rank waits for another has no hang in its headline, but that is what its ticket is about.
fn place_of_hang(report: &Report) -> Option<String> {
    let hang = report.hang.as_ref()?;
    if hang.shows_waiting() || !report.findings.is_empty() {
        return None;
    }
    let innermost = hang.groups.first()?.stack.first()?;
    let function = innermost.function.as_deref()?;
    let source = innermost.source.as_ref()?;
    let file = text::from_package(&source.file);
    Some(format!("Hang in {function} ({file}:{})", source.line))
}

struct SplitStack<'a> {
    /// From the launch up to the line of the model that made it.
    up_to_model: &'a [Frame],
    rest: &'a [Frame],
}

fn split_host_stack(finding: &Finding) -> SplitStack<'_> {
    let stack = finding.record.host_stack.as_slice();
    let callers_at = stack
        .iter()
        .position(|frame| Some(frame) == finding.caller.as_ref());
    // With no such line, as in a backward pass, the whole stack is the way to the launch.
    let length = callers_at.map_or(stack.len(), |at| at + 1);
    let (up_to_model, rest) = stack.split_at(length);
    SplitStack { up_to_model, rest }
}

/// A function keeps its namespace, since `at::_ops::embedding::call` says nothing without it.
fn frame_line(frame: &Frame) -> String {
    let function = frame.function.as_deref().map_or("?", without_parameters);
    let function = text::clip(function, 140);
    match (&frame.source, &frame.module) {
        (Some(source), _) => {
            // Where the environment is installed matters to no maintainer.
            let file = text::from_package(&source.file);
            format!(
                "  {}:{} in {function}\n",
                text::clip(file, 200),
                source.line
            )
        }
        (None, Some(module)) => format!("  {function} ({})\n", text::base_name(module)),
        (None, None) => format!("  {function}\n"),
    }
}

fn without_parameters(function: &str) -> &str {
    if !function.trim_end_matches(" const").ends_with(')') {
        return function;
    }
    let mut depth = 0;
    for (at, character) in function.char_indices().rev() {
        match character {
            ')' => depth += 1,
            '(' if depth == 1 => return &function[..at],
            '(' => depth -= 1,
            _ => {}
        }
    }
    function
}

/// Every frame, unless there are so many that the middle must go.
fn stack_in_full(frames: &[Frame]) -> String {
    let mut lines: Vec<String> = frames.iter().map(frame_line).collect();
    if lines.len() > MOST_OPEN_FRAMES {
        let middle = MOST_OPEN_FRAMES / 2..lines.len() - MOST_OPEN_FRAMES / 2;
        let note = format!("  ... {} ...\n", text::count(middle.len(), "frame"));
        lines.splice(middle, [note]);
    }
    lines.concat()
}

fn device_stack(frames: &[Frame]) -> String {
    frames
        .iter()
        .take(MOST_FOLDED_LINES)
        .map(frame_line)
        .collect()
}

/// With each long run of framework frames cut to its ends.
fn stack_in_short(frames: &[Frame]) -> String {
    let mut lines = Vec::new();
    for run in frames.chunk_by(|a, b| is_framework(a) == is_framework(b)) {
        match run {
            [first, between @ .., last] if between.len() > 1 && is_framework(first) => {
                let frames = text::count(between.len(), "framework frame");
                lines.extend([
                    frame_line(first),
                    format!("  ... {frames} ...\n"),
                    frame_line(last),
                ]);
            }
            _ => lines.extend(run.iter().map(frame_line)),
        }
    }
    lines.truncate(MOST_FOLDED_LINES);
    lines.concat()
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

    #[test]
    fn a_native_frame_keeps_its_namespace_and_loses_its_parameters() {
        let frame = Frame::new(
            "at::(anonymous namespace)::f(void (*)(int), long) const",
            None,
        );
        assert_eq!(frame_line(&frame), "  at::(anonymous namespace)::f\n");
    }
}
