//! Commands whose work starts out of our reach, and where cutriage belongs in them.

use super::options::Syntax;
use super::{Span, Walk};
use crate::text;
use anyhow::{Result, bail};

fn launches(command: &str) -> bool {
    [
        "srun ",
        "mpirun ",
        "torchrun ",
        "accelerate ",
        "deepspeed ",
        "python",
    ]
    .iter()
    .any(|start| command.starts_with(start))
}

/// A line of shell with `ours` in front of its launch command, or else of its last command.
fn inside_script(script: &str, ours: &str) -> String {
    let breaks = text::regex!(
        r#"'[^']*'|"[^"]*"|(^|&&|;|\n)\s*(?:[A-Za-z_][A-Za-z0-9_]*=(?:'[^']*'|"[^"]*"|[^\s;&'"])* +)*"#
    );
    let starts: Vec<usize> = breaks
        .captures_iter(script)
        .filter(|found| found.get(1).is_some())
        .map(|found| found.get_match().end())
        .filter(|start| *start < script.len())
        .collect();
    let at = *starts
        .iter()
        .rfind(|start| launches(&script[**start..]))
        .or(starts.last())
        .unwrap_or(&0);
    format!("{}{ours} {}", &script[..at], &script[at..])
}

impl Walk<'_> {
    pub(super) fn refuse_unreachable(&self, name: &str, span: Span) -> Result<()> {
        let after = |verbs: &[&str]| {
            (span.start + 1..span.end.min(span.start + 5))
                .find(|at| verbs.contains(&self.text(*at)))
                .map(|at| at + 1)
        };
        let past_options =
            |tool: &str, first: usize| Syntax::of(tool).parse(self.command, first..span.end).end;
        let past_dashes = || {
            span.clone()
                .find(|at| self.text(*at) == "--")
                .map(|at| at + 1)
        };
        let past_assignments = |first: usize| {
            (first..span.end)
                .find(|at| !self.text(*at).contains('='))
                .unwrap_or(span.end)
        };
        let inside = "Install cutriage in the container, and put it there";
        let (place, fix, program) = match name {
            "docker" | "podman" | "nerdctl" => (
                "in a container",
                inside,
                after(&["run", "exec"]).map(|first| past_options("docker", first) + 1),
            ),
            "apptainer" | "singularity" => (
                "in a container",
                inside,
                after(&["exec", "run"]).map(|first| past_options("apptainer", first) + 1),
            ),
            "kubectl" => (
                "in a pod",
                inside,
                after(&["exec", "run"]).and(past_dashes()),
            ),
            "ray" => (
                "on the Ray cluster",
                "Install cutriage there, and submit it with the job",
                after(&["submit"]).map(|first| past_options("ray", first)),
            ),
            "ssh" => (
                "on another machine",
                "Install cutriage there, and run it there",
                Some(past_options("ssh", span.start + 1) + 1),
            ),
            "sudo" => (
                "as another user",
                "Put cutriage after it",
                Some(past_assignments(past_options("sudo", span.start + 1))),
            ),
            "sbatch" => {
                bail!(
                    "sbatch only queues the job, so its ranks are out of cutriage's reach. {}",
                    self.sbatch_fix(span)
                )
            }
            _ => return Ok(()),
        };
        let Some(program) = program.map(|program| program.min(span.end)) else {
            return Ok(());
        };
        let mut ours = self.ours.to_vec();
        if self.depth > 0 {
            ours.insert(1, "rank".into());
            ours.extend(
                (!ours.iter().any(|word| word.starts_with("--out")))
                    .then_some(["--out", "cutriage-runs/job"].map(String::from))
                    .into_iter()
                    .flatten(),
            );
        }
        let (ours, script) = (text::shell_line(ours), self.text(program));
        let rest = match span.end - program {
            0 => format!("{ours} COMMAND"),
            1 if name == "ssh" && script.contains(' ') => text::quote(inside_script(script, &ours)),
            _ => format!("{ours} {}", text::shell_line(&self.command[program..])),
        };
        let corrected = format!("{} {rest}", text::shell_line(&self.command[..program]));
        bail!("{name} runs the job {place}, out of cutriage's reach. {fix}:\n    {corrected}")
    }

    fn sbatch_fix(&self, span: Span) -> String {
        let ours = text::shell_line(self.ours);
        let mut words: Vec<String> = self
            .command
            .iter()
            .map(|word| word.to_string_lossy().into_owned())
            .collect();
        if let Some(at) = span
            .clone()
            .find(|at| words[*at] == "--wrap" || words[*at].starts_with("--wrap="))
        {
            let (at, offset) = if words[at] == "--wrap" {
                (at + 1, 0)
            } else {
                (at, "--wrap=".len())
            };
            if let Some(wrapped) = words.get_mut(at) {
                *wrapped = format!(
                    "{}{}",
                    &wrapped[..offset],
                    inside_script(&wrapped[offset..], &ours)
                );
                return format!(
                    "Put cutriage inside the job:\n    {}",
                    text::shell_line(words)
                );
            }
        }
        let script = words[span.start + 1..span.end]
            .iter()
            .find(|word| std::path::Path::new(word).is_file());
        let source = script
            .and_then(|script| std::fs::read_to_string(script).ok())
            .unwrap_or_default();
        let line = source
            .lines()
            .map(str::trim)
            .rfind(|line| launches(line))
            .unwrap_or("srun COMMAND");
        let script = script.map_or("the job's script", String::as_str);
        format!(
            "In {script}, put cutriage in front of the launch line:\n    {ours} {line}\nthen submit it as before:\n    {}",
            text::shell_line(&words)
        )
    }
}
