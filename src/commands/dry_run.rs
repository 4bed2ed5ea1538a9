//! `--dry-run`: every command and variable, and why.

use crate::base::console::{BOLD, DIM};
use crate::base::text::{printable, quote, shell_line};
use crate::base::{os, text};
use crate::knowledge::GPUS;
use crate::launch::plan::{Planned, ServerPlan};
use crate::launch::toolkit::{CudaTool, Sanitizer, gpu};
use crate::launch::{plan, toolkit};
use crate::model::{LAUNCH_BLOCKING, Setting};
use crate::privacy::{MASK, PRIVACY, Secrets, Survey};
use crate::rundir::{Change, Engine, Place, Plan, Variable};
use crate::supervise::debugger::DebuggerMode;
use crate::supervise::{debugger, dumps};
use crate::{python, rundir};
use anyhow::Result;
use std::path::{Path, PathBuf};

/// A longer line does not push the reasons of the others to the right.
const WIDEST_ALIGNED: usize = 48;

/// A piece of a command, or a variable, with its reason.
struct ExplainedLine {
    what: String,
    why: String,
}

fn line(what: impl Into<String>, why: impl Into<String>) -> ExplainedLine {
    ExplainedLine {
        what: what.into(),
        why: why.into(),
    }
}

fn assignment(name: &str, value: &str) -> String {
    let value = if PRIVACY.looks_secret(name) {
        MASK.to_owned()
    } else {
        Secrets::default().mask_word(value)
    };
    format!("{}={}", printable(name), quote(value))
}

fn setting_line(setting: Setting) -> ExplainedLine {
    if setting.value.is_empty() {
        line(format!("unset {}", setting.name), setting.why)
    } else {
        line(assignment(&setting.name, &setting.value), setting.why)
    }
}

fn section(title: &str, lines: &[ExplainedLine]) -> String {
    let widths = lines.iter().map(|line| line.what.chars().count());
    let width = widths
        .filter(|width| *width <= WIDEST_ALIGNED)
        .max()
        .unwrap_or(0);
    let mut text = format!("{BOLD}{}{BOLD:#}\n", printable(title));
    for ExplainedLine { what, why } in lines {
        if why.is_empty() {
            text += &format!("  {what}\n");
        } else {
            text += &format!("  {what:width$}  {DIM}# {}{DIM:#}\n", printable(why));
        }
    }
    text + "\n"
}

struct DryRun<'a> {
    planned: &'a Planned,
    plan: &'a Plan,
    folder: PathBuf,
    /// The names and values that the job gets from a batch file.
    extra: &'a [(String, String)],
}

/// `extra` are variables that the job gets from a batch file.
pub fn describe(
    planned: &Planned,
    out: Option<&Path>,
    extra: &[(String, String)],
) -> Result<String> {
    let plan = &planned.plan;
    let run = DryRun {
        planned,
        plan,
        folder: std::path::absolute(out.unwrap_or("cutriage-runs/NEW".as_ref()))?,
        extra,
    };
    let mut warnings = plan.warnings.clone();
    let mut tool = match plan.engine {
        Engine::Coredump => Vec::new(),
        Engine::Gdb => run.debugger_lines(),
        Engine::Sanitizer => match Sanitizer::choose(plan.tool.as_deref()) {
            Ok(sanitizer) => {
                warnings = planned.warnings_with(&sanitizer);
                run.sanitizer_lines(&sanitizer)
            }
            Err(error) => run.unusable(CudaTool::Sanitizer, &error),
        },
    };
    tool.push(line("PROGRAM ARGS...", "the rank's own command, unchanged"));

    let mut text = format!(
        "{BOLD}Profile {}{BOLD:#}: {}\n\n",
        printable(&plan.profile),
        printable(&planned.description)
    );
    text += &section("The command that starts", &run.command_lines()?);
    text += &section(&format!("{} runs as", run.what_is_wrapped()), &tool);
    text += &section("With these variables", &run.variable_lines());
    if let Some(server) = &planned.server {
        text += &section("Since it is a server", &run.server_lines(server));
    }
    for note in warnings {
        let fix = note.fix.unwrap_or_default();
        text += &printable(&format!("Warning: {}. {fix}", note.message));
        text += "\n";
    }
    // People paste this into a chat or a CI log.
    let variables = [extra, &planned.private_variables].concat();
    let secrets = Secrets::of_this_process::<&str>(&[], &variables);
    Survey::of_only_secrets().redact(&text, secrets)
}

impl DryRun<'_> {
    fn rank_folder(&self) -> PathBuf {
        self.folder.join(rundir::RANKS).join("N")
    }

    /// The value that a rank would inherit.
    fn inherited(&self, name: &str) -> Option<String> {
        match self.extra.iter().find(|(known, _)| known == name) {
            Some((_, value)) => Some(value.clone()),
            None => self.planned.inherited(name),
        }
    }

    fn what_is_wrapped(&self) -> String {
        let mut words = match self.plan.launchers.as_slice() {
            [] => "The whole process tree".to_owned(),
            launchers => format!("Each rank of {}", text::and_list(launchers)),
        };
        if let Some(ranks) = &self.plan.only_ranks {
            words += &format!(" (only {})", text::rank_list(ranks));
        }
        words
    }

    fn command_lines(&self) -> Result<Vec<ExplainedLine>> {
        let part = self.folder.join(rundir::PARTS).join("ID");
        let start = self.planned.launch(&os::own_path()?, &part);
        let mut lines = Vec::new();
        for (name, value) in self.extra {
            lines.push(line(assignment(name, value), "from the batch file"));
        }
        for (name, value) in &start.variables {
            let what = assignment(&name.to_string_lossy(), &value.to_string_lossy());
            let why = "for the launcher to pass on, or to start each rank through cutriage";
            lines.push(line(what, why));
        }
        let words = self.planned.secrets.mask_command(&start.words);
        lines.push(line(shell_line(words), ""));
        Ok(lines)
    }

    fn server_lines(&self, server: &ServerPlan) -> Vec<ExplainedLine> {
        let secrets = &self.planned.secrets;
        let ask = format!("GET {}", secrets.mask_word(&server.url.to_string()));
        let why = match server.known_as {
            Some(name) => format!("{name}'s health endpoint, until it answers 200"),
            None => "until it answers 200".into(),
        };
        let mut lines = vec![line(&ask, why)];
        if let Some(client) = &server.client {
            let words = ["/bin/sh", "-c", &secrets.mask_word(client)];
            let why = "the client, with no sanitizer and no hook";
            lines.push(line(shell_line(words), why));
            lines.push(line(ask, "once more, to see that the server has lasted"));
        }
        let why = "the planned stop; a worker's fault stops it sooner";
        lines.push(line("SIGTERM to the command", why));
        lines
    }

    fn sanitizer_lines(&self, sanitizer: &Sanitizer) -> Vec<ExplainedLine> {
        let release = GPUS.release_name(&sanitizer.version);
        let mut lines = vec![line(quote(&sanitizer.path), release)];
        for flag in &self.plan.flags {
            match sanitizer.words(flag) {
                Ok(words) if words.is_empty() => {}
                Ok(words) => lines.push(line(format!("  {}", shell_line(words)), &flag.why)),
                Err(error) => return self.unusable(CudaTool::Sanitizer, &error),
            }
        }
        let files = shell_line(sanitizer.output_flags(&self.rank_folder()));
        lines.push(line(
            format!("  {files}"),
            "fresh files for each rank and restart",
        ));
        lines
    }

    fn debugger_lines(&self) -> Vec<ExplainedLine> {
        let gdb = match toolkit::required_cuda_gdb(self.plan.tool.as_deref()) {
            Ok(gdb) => gdb,
            Err(error) => return self.unusable(CudaTool::Debugger, &error),
        };
        let log = rundir::shown(&self.rank_folder().join(rundir::GDB_LOG));
        let mut words = debugger::words(&gdb, &log, &["/bin/sh".into()], DebuggerMode::Batch);
        // The program has a line of its own.
        words.pop();
        let why = "runs it, and prints a backtrace where it stops";
        vec![line(shell_line(words), why)]
    }

    /// The flags as they would be on a machine where the tool works.
    fn unusable(&self, tool: CudaTool, error: &anyhow::Error) -> Vec<ExplainedLine> {
        let mut lines = vec![line(tool.program(), format!("not usable here: {error:#}"))];
        for flag in &self.plan.flags {
            let what = format!("  --{} {}", flag.name, quote(&flag.value));
            lines.push(line(what, &flag.why));
        }
        lines
    }

    fn variable_lines(&self) -> Vec<ExplainedLine> {
        let plan = self.plan;
        let mut lines = Vec::new();
        for variable in &plan.variables {
            lines.extend(self.variable_line(variable));
        }
        if plan.engine == Engine::Coredump {
            lines.extend(
                dumps::settings(&self.rank_folder())
                    .into_iter()
                    .map(setting_line),
            );
        }
        let users_path = self.inherited(python::SEARCH_PATH);
        let hook = python::shown_settings(plan, &self.folder, users_path.as_deref());
        lines.extend(hook.into_iter().map(setting_line));
        if !plan
            .variables
            .iter()
            .any(|variable| variable.name == LAUNCH_BLOCKING)
        {
            let why = match plan.engine {
                Engine::Coredump => "it could hide a timing bug",
                Engine::Sanitizer | Engine::Gdb => "it can deadlock NCCL across nodes",
            };
            lines.push(line(format!("({LAUNCH_BLOCKING} is left alone)"), why));
        }
        lines
    }

    fn variable_line(&self, variable: &Variable) -> Option<ExplainedLine> {
        let current = self.inherited(&variable.name);
        let place = Place {
            world_size: self.plan.ranks_asked,
            ..Place::default()
        };
        let gpus = || match self.inherited(gpu::VISIBLE_DEVICES) {
            Some(list) => gpu::count_in(&list),
            None => gpu::visible_count(),
        };
        if let Some(setting) = plan::setting_with_gpus(variable, current.as_deref(), &place, gpus) {
            return Some(setting_line(setting));
        }
        let ranks_are_unknown = !self.plan.launchers.is_empty() && self.plan.ranks_asked.is_none();
        match (&variable.change, current) {
            (Change::Without(_), _) => None,
            (_, Some(value)) => Some(line(
                assignment(&variable.name, &value),
                "your own value, kept",
            )),
            (Change::DefaultWithOneGpuEach { value, .. }, None) if ranks_are_unknown => {
                let why = "only if the launcher starts two or more ranks, all on one node";
                Some(line(assignment(&variable.name, value), why))
            }
            (Change::DefaultWithOneGpuEach { .. }, None) => {
                let why = "it can deadlock one process that drives several GPUs";
                Some(line(format!("({} is left alone)", variable.name), why))
            }
            (_, None) => None,
        }
    }
}
