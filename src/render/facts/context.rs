//! What a report's findings are shown against: its run, its ranks and their stacks.

use crate::base::text;
use crate::base::text::{quote, rank_list, shell_line};
use crate::knowledge::is_framework;
use crate::model::{CheckOptions, Finding, Frame, Rank, Run, Source};
use crate::report::Report;

/// The run that showed the first finding.
pub fn run_of(report: &Report) -> Option<&Run> {
    let Some(finding) = report
        .findings
        .first()
        .filter(|finding| !finding.jobs.is_empty())
    else {
        return report.run.as_ref();
    };
    // Over several nights a job has several runs, and only some had the finding.
    let key = finding.key();
    let mut jobs = report.jobs().iter();
    jobs.find(|job| job.id == finding.jobs[0] && job.findings.contains(&key))?
        .run
        .as_ref()
}

/// A source line without the job's working folder in front.
pub fn shown_source(report: &Report, source: &Source) -> Source {
    let cwd = run_of(report).map(|run| format!("{}/", run.cwd));
    let short = cwd.and_then(|cwd| source.file.strip_prefix(&cwd));
    Source {
        file: short.unwrap_or(&source.file).into(),
        line: source.line,
    }
}

/// An installed package's line starts at the package.
pub fn shown_line(report: &Report, source: &Source) -> String {
    let line = shown_source(report, source).to_string();
    text::from_package(&line).to_owned()
}

pub fn shown_frame(report: &Report, frame: &Frame) -> String {
    let source = frame
        .source
        .as_ref()
        .map(|source| shown_source(report, source));
    Frame {
        source,
        ..frame.clone()
    }
    .to_string()
}

/// Whether rank numbers mean anything here. A process tree gets one only so that it can be listed.
pub fn has_ranks(report: &Report) -> bool {
    if report
        .covered
        .iter()
        .any(|coverage| !coverage.has_real_ranks())
    {
        return false;
    }
    let beyond_the_first = |finding: &Finding| finding.ranks != [0];
    report.jobs.is_none() || report.findings.iter().any(beyond_the_first)
}

/// Lines of shell that repeat the run.
pub struct Commands {
    pub with_cutriage: String,
    /// The same check with only NVIDIA's tools, if a sanitizer ran.
    pub without_cutriage: Option<String>,
}

pub fn commands(report: &Report) -> Option<Commands> {
    let run = run_of(report)?;
    let mut commands = Commands {
        with_cutriage: shell_line(&run.repeat),
        without_cutriage: None,
    };
    if !run.without_cutriage.is_empty() {
        let mut line = String::from("env ");
        for setting in run
            .settings
            .iter()
            .filter(|setting| !setting.value.is_empty())
        {
            line += &quote(format!("{}={}", setting.name, setting.value));
            line += " \\\n    ";
        }
        line += &shell_line(&run.without_cutriage);
        if let Some(client) = CheckOptions::from_words(&run.options).client {
            line += &format!("\n# Once it is ready, in another shell:\n{client}");
        }
        commands.without_cutriage = Some(line);
    }
    Some(commands)
}

pub struct RankGroup<'a> {
    /// The first of them, which stands for all.
    first: &'a Rank,
    numbers: Vec<u32>,
}

impl RankGroup<'_> {
    fn fits(&self, rank: &Rank) -> bool {
        let first = self.first;
        first.state == rank.state
            && first.exit_code == rank.exit_code
            && first.reason == rank.reason
    }

    /// A table's row: which ranks, their state, their exit code, and why they were not checked.
    pub fn cells(&self) -> [String; 4] {
        let exit_code = self
            .first
            .exit_code
            .map_or("unknown".into(), |code| code.to_string());
        let reason = self.first.reason.clone().unwrap_or_default();
        [
            rank_list(&self.numbers),
            self.first.state.word().into(),
            exit_code,
            reason,
        ]
    }
}

pub fn rank_groups(report: &Report) -> Vec<RankGroup<'_>> {
    let mut groups: Vec<RankGroup> = Vec::new();
    for rank in &report.ranks {
        match groups.iter_mut().find(|group| group.fits(rank)) {
            Some(group) => group.numbers.push(rank.rank),
            None => groups.push(RankGroup {
                first: rank,
                numbers: vec![rank.rank],
            }),
        }
    }
    groups
}

/// Frames in a row that are all a framework's, or all the user's.
pub struct FrameRun<'a> {
    pub is_framework: bool,
    pub frames: &'a [Frame],
}

pub fn host_stack_runs(stack: &[Frame]) -> Vec<FrameRun<'_>> {
    let runs = stack.chunk_by(|a, b| is_framework(a) == is_framework(b));
    runs.map(|frames| FrameRun {
        is_framework: is_framework(&frames[0]),
        frames,
    })
    .collect()
}

/// Every frame on the device matters, whoever wrote it.
pub fn device_stack_runs(stack: &[Frame]) -> Vec<FrameRun<'_>> {
    if stack.is_empty() {
        return Vec::new();
    }
    vec![FrameRun {
        is_framework: false,
        frames: stack,
    }]
}
