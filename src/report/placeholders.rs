//! The values of the `{placeholders}` in `advice.toml`.

use super::situation::suspected_gpu;
use crate::base::text;
use crate::base::text::{quote, regex, shell_line};
use crate::diagnose::hang;
use crate::diagnose::triage::Clues;
use crate::knowledge::{AdviceEntry, LAUNCHERS, SERVERS, is_users_own, read_sanitizer_flags};
use crate::model::{
    CheckOptions, CommandLine, Finding, Frame, KernelOwner, Operation, ReportData, Run, Source,
    ValueOrigin, symbol,
};
use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::Path;

const UNKNOWN_COMMAND: &str = "YOUR_LAUNCH_COMMAND";
/// In seconds.
const SHORTEST_TIMEOUT: f64 = 60.0;
/// How many times as long a job that was still making progress is given.
const MORE_TIME: f64 = 4.0;
/// The sanitizer's tools that have a profile of the same name, besides the default.
const OTHER_TOOLS: &[&str] = &["racecheck", "initcheck", "synccheck"];

#[derive(Default)]
pub struct Placeholders {
    values: BTreeMap<&'static str, String>,
    check: CheckOptions,
    command: Vec<String>,
    /// The words of the cutriage command that this is the report of, sorted.
    just_run: Option<Vec<String>>,
}

impl Placeholders {
    pub fn of(report: &ReportData, clues: &Clues, paths: &[String]) -> Placeholders {
        let typed = match &report.run {
            Some(run) => CommandLine {
                check: run.check.clone(),
                command: run.command.clone(),
                ..CommandLine::default()
            },
            None => {
                typed_command(&clues.commands).unwrap_or_else(|| guessed_command(report, paths))
            }
        };
        let mut placeholders = Placeholders {
            check: typed.check.clone(),
            command: without_misplaced_flags(&typed.command),
            ..Placeholders::default()
        };
        if let Some(run) = &report.run {
            // An `explain` or a `watch` is not the check that the same options give to `run`.
            if report.explain.is_none() && !run.watched {
                placeholders.just_run = Some(sorted(typed.words()));
            }
            if hang::is_stalled(report) {
                placeholders.add_time_limits(run);
            }
        }
        placeholders.set("paths", Some(shell_line(paths)));
        placeholders.set("dump", clues.dumps.first().map(quote));
        placeholders.set("gpu", suspected_gpu(report).map(String::from));
        placeholders.set(
            "edit",
            line_to_open(report).map(|line| editor_command(line, report.run.as_ref())),
        );
        if let Some(finding) = report.findings.first() {
            let origin = finding.explanation.origin.as_ref();
            let line = origin.and_then(line_of_origin);
            placeholders.set(
                "maker",
                line.map(|line| editor_command(line, report.run.as_ref())),
            );
            placeholders.set("sample", sample_file(finding, report.run.as_ref()));
            let attribution = finding.attribution.clone();
            placeholders.set(
                "kernel",
                finding
                    .record
                    .kernel
                    .as_deref()
                    .map(symbol::base)
                    .map(quote),
            );
            placeholders.set("library", attribution.library);
            placeholders.set("call", attribution.library_call);
            placeholders.set(
                "package",
                attribution
                    .package
                    .or(Some("the package that it came in".into())),
            );
        }
        placeholders
    }

    fn add_time_limits(&mut self, run: &Run) {
        let longer = CheckOptions {
            timeout: run.check.timeout.map(|seconds| seconds * MORE_TIME),
            silence_timeout: run.check.silence_timeout.map(|seconds| seconds * MORE_TIME),
            ..CheckOptions::default()
        };
        if longer == CheckOptions::default() {
            // A rerun of a hung job must end by itself.
            self.check.timeout = Some(run.seconds.unwrap_or(0.0).max(SHORTEST_TIMEOUT).ceil());
        } else {
            self.set("longer", Some(shell_line(longer.words())));
        }
    }

    /// The entry's text, unless a placeholder in it has no value.
    pub fn fill(&self, entry: &AdviceEntry) -> Option<String> {
        let Some(template) = entry.text.strip_suffix("{command}") else {
            return self.fill_values(&entry.text);
        };
        let (before, own_words) = template.split_once("cutriage ")?;
        let check = CommandLine {
            own_words: shlex::split(&self.fill_values(own_words)?)?,
            check: self.check.clone(),
            dropped: entry.drop.clone(),
            command: self.command.clone(),
        };
        Some(self.fill_values(before)? + &check.line())
    }

    fn fill_values(&self, template: &str) -> Option<String> {
        let mut filled = String::new();
        let mut copied = 0;
        for found in regex!(r"\{[a-z]+\}").find_iter(template) {
            filled += &template[copied..found.start()];
            filled += self.values.get(found.as_str().trim_matches(['{', '}']))?;
            copied = found.end();
        }
        Some(filled + &template[copied..])
    }

    fn set(&mut self, name: &'static str, value: Option<String>) {
        if let Some(value) = value {
            self.values.insert(name, value);
        }
    }

    /// Whether `next` runs the job with no --client, and that job is a known server or is not known at all.
    pub fn lacks_a_client(&self, next: &str) -> bool {
        let may_serve =
            SERVERS.in_command(&self.command).is_some() || self.command == [UNKNOWN_COMMAND];
        may_serve && self.check.client.is_none() && next.ends_with(&shell_line(&self.command))
    }

    pub fn was_just_run(&self, command: &str) -> bool {
        self.just_run.is_some() && self.just_run == shlex::split(command).map(sorted)
    }
}

/// A notebook is its own command. For anything else the user must fill one in.
fn guessed_command(report: &ReportData, paths: &[String]) -> CommandLine {
    let stack = report
        .findings
        .first()
        .map(|finding| finding.record.stack())
        .unwrap_or_default();
    let mut sources = stack.iter().filter_map(|frame| frame.source.as_ref());
    let command = match paths.iter().find(|path| path.ends_with(".ipynb")) {
        Some(notebook) => notebook.as_str(),
        None if sources.any(is_a_cell) => "YOUR_NOTEBOOK.ipynb",
        None => UNKNOWN_COMMAND,
    };
    CommandLine {
        command: vec![command.into()],
        ..CommandLine::default()
    }
}

fn is_a_cell(source: &Source) -> bool {
    regex!(r"^Cell In|(?:^<|/)ipython-input|/ipykernel_").is_match(&source.file)
}

fn line_to_open(report: &ReportData) -> Option<&Source> {
    if let Some(finding) = report.findings.first() {
        return own_line(finding);
    }
    if hang::is_stalled(report) {
        // The suspects' group is the first.
        let group = report.hang.as_ref()?.groups.first()?;
        let mut frames = group.worker_stack().iter().chain(&group.stack);
        return frames.find_map(line_if_own);
    }
    line_if_own(report.exception.as_ref()?.caller.as_ref()?)
}

/// The line that made a bad value or, if that is a library's, the user's call that met it.
fn line_of_origin(origin: &ValueOrigin) -> Option<&Source> {
    let batch = origin.batch.as_ref();
    let lines = [
        origin.made_by.as_ref().and_then(Operation::line_at_fault),
        batch
            .and_then(|batch| batch.collator.as_ref())
            .filter(|_| origin.points_to_the_collator()),
        origin
            .caller
            .as_ref()
            .filter(|_| origin.made_by.is_some() || batch.is_none()),
    ];
    let is_own = |source: &&Source| {
        let frame = Frame {
            source: Some((*source).clone()),
            ..Frame::default()
        };
        line_if_own(&frame).is_some() && text::from_package(&source.file) == source.file
    };
    lines.into_iter().flatten().find(is_own)
}

fn sample_file(finding: &Finding, run: Option<&Run>) -> Option<String> {
    let file = finding.explanation.origin.as_ref()?.sample_file.as_ref()?;
    Some(quote(Path::new(&run?.folder).join(file)))
}

fn line_if_own(frame: &Frame) -> Option<&Source> {
    let source = frame.source.as_ref()?;
    // A notebook's cell, `<string>` and the like are no files.
    let is_file = regex!(r"^[^<]*\.\w+$").is_match(&source.file);
    if is_file && !is_a_cell(source) && is_users_own(frame) {
        Some(source)
    } else {
        None
    }
}

/// The innermost device line outside the toolkit's headers or, if the kernel is not the user's, their call.
fn own_line(finding: &Finding) -> Option<&Source> {
    let record = &finding.record;
    if finding.attribution.owner != Some(KernelOwner::User) {
        return line_if_own(finding.caller.as_ref()?);
    }
    // Only the kernel's own folder is sure to be the user's, since headers come from everywhere.
    let own_lines: Vec<&Source> = record.device_stack.iter().filter_map(line_if_own).collect();
    let kernels_file = Path::new(&own_lines.last()?.file);
    let is_beside_kernel = |source: &&Source| {
        let file = Path::new(&source.file);
        let has_folder = file.parent() != Some(Path::new(""));
        file == kernels_file || (has_folder && file.parent() == kernels_file.parent())
    };
    let line = own_lines.into_iter().find(is_beside_kernel)?;
    // The record's own line may have the whole path, or be nearer the faulting instruction.
    match &record.source {
        Some(source) if text::base_name(&source.file) == text::base_name(&line.file) => {
            Some(source)
        }
        _ => Some(line),
    }
}

fn editor_command(source: &Source, run: Option<&Run>) -> String {
    let mut file = Path::new(&source.file);
    if let Some(run) = run {
        file = file.strip_prefix(&run.cwd).unwrap_or(file);
    }
    // Julia shortens the home folder, and the shell must be left to expand that.
    if let Some(in_home) = source.file.strip_prefix("~/") {
        return format!("${{EDITOR:-vi}} +{} ~/{}", source.line, quote(in_home));
    }
    // The path comes from a log, and must not read as one of the editor's options or commands.
    let lead =
        if source.file.starts_with(['-', '+']) || file.to_string_lossy().starts_with(['-', '+']) {
            "./"
        } else {
            ""
        };
    format!("${{EDITOR:-vi}} +{} {lead}{}", source.line, quote(file))
}

fn sorted(mut words: Vec<String>) -> Vec<String> {
    words.sort();
    words
}

/// The fullest of `echoed` that is a command.
fn typed_command(echoed: &[Vec<String>]) -> Option<CommandLine> {
    let commands = echoed.iter().rev().filter_map(|words| read_command(words));
    commands.max_by_key(|typed| typed.command.len())
}

fn read_command(words: &[String]) -> Option<CommandLine> {
    let typed: Vec<OsString> = words.iter().map(OsString::from).collect();
    let flags = read_sanitizer_flags(&typed).ok()?;
    let command = &words[flags.words_taken..];
    let program = command.first()?;
    if !program.contains('/') && !LAUNCHERS.is_launch_command(program) {
        return None;
    }
    let mut check = CheckOptions::default();
    for flag in flags.flags {
        if flag.name == "tool" && OTHER_TOOLS.contains(&flag.value.as_str()) {
            check.profile = Some(flag.value);
        } else if flag.name == "leak-check" && flag.value == "full" {
            check.profile = Some("leaks".into());
        }
    }
    Some(CommandLine {
        check,
        command: command.to_vec(),
        ..CommandLine::default()
    })
}

/// A sanitizer flag after the script reaches only the script, which usually refuses it.
fn without_misplaced_flags(command: &[String]) -> Vec<String> {
    // The flags of a sanitizer in the command are where they belong.
    if command
        .iter()
        .any(|word| word.ends_with("compute-sanitizer"))
    {
        return command.to_vec();
    }
    let mut kept = Vec::new();
    let mut words = command.iter().peekable();
    while let Some(word) = words.next() {
        let name = word.split('=').next().unwrap_or_default();
        if !LAUNCHERS.telltale.iter().any(|flag| flag == name) {
            kept.push(word.clone());
        } else if name == word {
            words.next_if(|next| !next.starts_with('-'));
        }
    }
    kept
}
