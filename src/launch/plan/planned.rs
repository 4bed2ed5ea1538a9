//! What the user asked for, and the plan for it, with what only the process that made it needs to know.

use super::server::ServerPlan;
use super::warnings;
use crate::launch::launcher::{Mount, Recognised, Word};
use crate::launch::toolkit;
use crate::launch::toolkit::Sanitizer;
use crate::model::{CheckOptions, Note, NoteCode, Suppression};
use crate::privacy::Secrets;
use crate::rundir;
use crate::rundir::{Engine, Plan};
use anyhow::Result;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

/// The dot keeps it out of reports and tickets.
const START_SCRIPT: &str = ".start_rank.py";

/// The hidden command that runs one rank: `cutriage __rank PART exec|python WORDS...`.
pub const RANK_COMMAND: &str = "__rank";
/// With this set to a part's folder, cutriage acts as torchrun's PYTHON_EXEC.
pub const PART_VARIABLE: &str = "CUTRIAGE_PART";

pub struct Planned {
    pub plan: Plan,
    pub description: String,
    pub secrets: Secrets,
    /// The ranks run here and with our environment, so their tools can be tried before anything starts.
    pub runs_here: bool,
    /// NVIDIA suppression files named by sanitizer flags.
    pub suppression_files: Vec<PathBuf>,
    /// If the job is a server, which we wait for and then stop.
    pub server: Option<ServerPlan>,
    pub(in crate::launch) command: Recognised,
    /// The names and values of the variables that hold the profile's secrets.
    pub private_variables: Vec<(String, String)>,
}

/// A command with the variables that it is started with.
#[derive(Default)]
pub struct StartCommand {
    pub words: Vec<OsString>,
    pub variables: Vec<(OsString, OsString)>,
}

impl Planned {
    /// The value that a rank would inherit.
    pub fn inherited(&self, name: &str) -> Option<String> {
        match self.command.assigned(name) {
            Some(value) => Some(value.to_owned()),
            None => std::env::var(name).ok(),
        }
    }

    /// The first program of the command as the user meant it.
    pub fn program(&self) -> Option<&OsString> {
        self.command.words.iter().find_map(Word::as_plain)
    }

    /// The command as the user meant it, if it has no launcher.
    pub fn bare_command(&self) -> Option<Vec<OsString>> {
        if !self.plan.launchers.is_empty() {
            return None;
        }
        let plain = self.command.words.iter().filter_map(Word::as_plain);
        Some(plain.cloned().collect())
    }

    /// Finds and tries the profile's tool, if the ranks will run here, and pins it for them.
    pub fn prove_tool(&mut self) -> Result<()> {
        if !self.runs_here {
            return Ok(());
        }
        let named = self.plan.tool.as_deref();
        match self.plan.engine {
            Engine::Sanitizer => {
                let sanitizer = Sanitizer::choose(named)?;
                sanitizer.arguments(&self.plan.flags)?;
                self.plan.warnings = self.warnings_with(&sanitizer);
                self.plan.tool = Some(sanitizer.path);
            }
            Engine::Gdb => self.plan.tool = Some(toolkit::required_cuda_gdb(named)?),
            Engine::Coredump => {}
        }
        Ok(())
    }

    /// The plan's warnings, less those about bugs that this sanitizer does not have.
    pub fn warnings_with(&self, sanitizer: &Sanitizer) -> Vec<Note> {
        let mut notes = self.plan.warnings.clone();
        notes.retain(|note| note.code != NoteCode::FalseReports);
        notes.extend(warnings::false_reports(
            &self.plan,
            Some(&sanitizer.version),
        ));
        notes
    }

    /// The warnings that the user may want to stop for. The report has the rest.
    pub fn warnings_before_launch(&self) -> impl Iterator<Item = &Note> {
        let notes = self.plan.warnings.iter();
        notes.filter(|note| note.code != NoteCode::KernelsLeftOut)
    }

    /// Writes the files that the command of `launch` names into the folder that holds the plan.
    pub fn write_files(&self, part: &Path) -> Result<()> {
        if self.command.words.contains(&Word::WrapperScript) {
            let source = include_str!("../../python/cutriage_start_rank.py");
            rundir::write(&part.join(START_SCRIPT), source)?;
        }
        Ok(())
    }

    fn mounts(&self, cutriage: &Path, part: &Path) -> Vec<String> {
        let sanitizer = match self.plan.engine {
            Engine::Sanitizer => self.plan.tool.as_deref(),
            Engine::Coredump | Engine::Gdb => None,
        };
        let run_folder = part.ancestors().nth(2).unwrap_or(part);
        let mounts = Mount::all(cutriage, sanitizer, run_folder);
        mounts.iter().map(Mount::to_string).collect()
    }

    /// The command to start, given cutriage's own path and the folder that holds the plan.
    pub fn launch(&self, cutriage: &Path, part: &Path) -> StartCommand {
        let mut start = StartCommand::default();
        for (name, value) in &self.private_variables {
            start.variables.push((name.into(), value.into()));
        }
        let wrapper = |mode: &str| {
            [
                cutriage.into(),
                RANK_COMMAND.into(),
                part.into(),
                mode.into(),
            ]
        };
        for word in &self.command.words {
            match word {
                Word::Plain(word) => start.words.push(word.clone()),
                Word::Wrapper => start.words.extend(wrapper("exec")),
                Word::PythonWrapper => start.words.extend(wrapper("python")),
                Word::WrapperScript => {
                    let script = part.join(START_SCRIPT);
                    start
                        .words
                        .extend([script.into(), cutriage.into(), part.into()]);
                }
                Word::Mounts(option) => {
                    let mounts = self.mounts(cutriage, part).join(",");
                    start.words.push(format!("{option}{mounts}").into());
                }
                Word::PythonExec => {
                    start.set_for_what_follows(&[("PYTHON_EXEC", cutriage), (PART_VARIABLE, part)]);
                }
            }
        }
        start
    }
}

impl StartCommand {
    /// Sets variables for the command whose words come next.
    fn set_for_what_follows(&mut self, variables: &[(&str, &Path)]) {
        if self.words.is_empty() {
            for (name, value) in variables {
                self.variables.push((name.into(), value.into()));
            }
            return;
        }
        // What stands in front may not pass our environment on, as mpirun does not to other nodes.
        self.words.push("/usr/bin/env".into());
        for (name, value) in variables {
            let mut assignment = OsString::from(format!("{name}="));
            assignment.push(value);
            self.words.push(assignment);
        }
    }
}

#[derive(Clone, Debug, Default)]
pub struct Request {
    pub command: Vec<OsString>,
    /// The words between `cutriage` and the command, if the request comes from the command line.
    pub typed_options: Option<Vec<OsString>>,
    pub check: CheckOptions,
    /// The tools to use, whether an option or a variable names them.
    pub sanitizer: Option<PathBuf>,
    pub cuda_gdb: Option<PathBuf>,
    pub suppressions: Vec<Suppression>,
    /// Something outside us started this process as one of several ranks.
    pub is_a_rank: bool,
}

impl Request {
    /// What the user gave to be passed on: a server's URL and client, the sanitizer's arguments, and then the command.
    pub fn words(&self) -> Vec<OsString> {
        let check = &self.check;
        let for_a_server = check.ready.iter().chain(&check.client);
        let arguments = for_a_server
            .chain(&check.sanitizer_args)
            .map(OsString::from);
        arguments.chain(self.command.iter().cloned()).collect()
    }
}
