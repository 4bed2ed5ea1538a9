//! The variables that one rank is started with.

use super::state::WrappedRank;
use crate::launch::plan;
use crate::launch::plan::PART_VARIABLE;
use crate::model::{NO_CACHE, Setting};
use crate::python;
use crate::rundir::{Engine, Plan};
use crate::supervise::{debug_log, dumps};
use anyhow::Result;
use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

/// Set for everything that runs inside a rank.
pub const FOLDER_VARIABLE: &str = "CUTRIAGE_RANK_FOLDER";
const PYTHON_EXEC: &str = "PYTHON_EXEC";

/// How a rank's environment differs from the wrapper's.
#[derive(Default)]
pub struct VariableChanges {
    /// A variable with no value is unset.
    changes: BTreeMap<OsString, Option<OsString>>,
    /// The Python hook's folder, by a name that can go in a PYTHONPATH.
    pub hook_folder: Option<PathBuf>,
}

impl VariableChanges {
    pub fn set(&mut self, name: &str, value: impl AsRef<OsStr>) {
        self.changes
            .insert(name.into(), Some(value.as_ref().to_owned()));
    }

    fn unset(&mut self, name: &str) {
        self.changes.insert(name.into(), None);
    }

    fn add_setting(&mut self, setting: &Setting) {
        if setting.value.is_empty() {
            self.unset(&setting.name);
        } else {
            self.set(&setting.name, &setting.value);
        }
    }

    /// The names that the rank inherits with an empty value.
    pub fn inherited_empty(&self) -> Vec<OsString> {
        let mut names = Vec::new();
        for (name, value) in std::env::vars_os() {
            if value.is_empty() && !self.changes.contains_key(&name) {
                names.push(name);
            }
        }
        names
    }

    pub fn apply_to(&self, command: &mut std::process::Command) {
        for (name, value) in &self.changes {
            match value {
                Some(value) => command.env(name, value),
                None => command.env_remove(name),
            };
        }
    }

    pub fn apply(&self, mut command: duct::Expression) -> duct::Expression {
        for (name, value) in &self.changes {
            command = match value {
                Some(value) => command.env(name, value),
                None => command.env_remove(name),
            };
        }
        command
    }
}

/// Only undoes what we set for the launcher. A torchrun that the rank starts must get the user's PYTHON_EXEC.
pub fn for_unwatched_rank(plan: &Plan) -> VariableChanges {
    let mut variables = VariableChanges::default();
    if std::env::var_os(PART_VARIABLE).is_some() {
        variables.unset(PART_VARIABLE);
        match &plan.python_exec {
            Some(users) => variables.set(PYTHON_EXEC, users),
            None => variables.unset(PYTHON_EXEC),
        }
    }
    variables
}

/// Also notes the profile's settings in the rank's status.
pub fn for_rank(rank: &mut WrappedRank) -> Result<VariableChanges> {
    let mut variables = for_unwatched_rank(rank.plan);
    for mut setting in profile_settings(rank) {
        variables.add_setting(&setting);
        setting.value = rank.secrets.mask_text(&setting.value);
        tracing::debug!("setting {}={}", setting.name, setting.value);
        rank.status.settings.push(setting);
    }
    if rank.runs_under(Engine::Coredump) {
        for setting in dumps::settings(&rank.folder) {
            variables.add_setting(&setting);
        }
    }
    if rank.plan.python_hook {
        add_python_hook(rank, &mut variables)?;
    }
    if debug_log::is_on() {
        variables.set(debug_log::VARIABLE, "debug");
    }
    variables.set(FOLDER_VARIABLE, &rank.folder);
    Ok(variables)
}

fn profile_settings(rank: &WrappedRank) -> Vec<Setting> {
    // A rank that --ranks leaves out still has to be patient with the slowed ones.
    if !rank.is_selected() && rank.plan.engine != Engine::Sanitizer {
        return Vec::new();
    }
    let mut settings = Vec::new();
    for variable in &rank.plan.variables {
        let current = std::env::var_os(&variable.name);
        let current = current.as_deref().map(OsStr::to_string_lossy);
        settings.extend(plan::setting(
            variable,
            current.as_deref(),
            &rank.status.place,
        ));
    }
    settings
}

fn add_python_hook(rank: &WrappedRank, variables: &mut VariableChanges) -> Result<()> {
    let mut folder = python::install(rank.part.run_folder())?;
    // A colon would split the entry in two. The descriptor is a name without one, for as long as we live.
    if folder.as_os_str().as_encoded_bytes().contains(&b':') {
        let open = Box::leak(Box::new(File::open(&folder)?));
        folder = format!("/proc/{}/fd/{}", std::process::id(), open.as_raw_fd()).into();
    }
    let users = |name: &str| match variables.changes.get(OsStr::new(name)) {
        Some(from_profile) => from_profile.clone(),
        None => std::env::var_os(name),
    };
    let (modules, programs) = (users(python::SEARCH_PATH), users("PATH"));
    variables.set(
        python::SEARCH_PATH,
        python::search_path(&folder, modules.as_deref()),
    );
    let is_a_rerun = rank.part.run_folder().join(crate::rundir::KEEPING).exists();
    if is_a_rerun && let Some(programs) = programs.filter(|path| !path.is_empty()) {
        variables.set(
            "PATH",
            python::search_path(&folder.join(python::GUARDS), Some(&programs)),
        );
    }
    variables.hook_folder = Some(folder);
    // The hook may turn the cache back on, but not against a switch or the user's own setting.
    if rank.plan.switching.is_some() {
        variables.set(python::SWITCHES_VARIABLE, "1");
    } else if variables.changes.contains_key(OsStr::new(NO_CACHE)) {
        variables.set(python::TORCH_CACHE, "off");
    }
    if variables
        .changes
        .contains_key(OsStr::new(python::PROBE_VARIABLE))
        && !rank.secrets.is_empty()
    {
        variables.set(python::SECRETS, rank.secrets.as_lines());
    }
    if let Some(setting) = python::timeout_setting(rank.plan) {
        variables.add_setting(&setting);
    } else if rank.plan.is_watch {
        variables.unset(python::TIMEOUT_FACTOR);
    }
    Ok(())
}

pub struct EnvAssignment<'a> {
    pub name: &'a OsStr,
    pub value: &'a OsStr,
}

pub fn assignment(word: &OsStr) -> Option<EnvAssignment<'_>> {
    let bytes = word.as_bytes();
    let equals = bytes.iter().position(|byte| *byte == b'=')?;
    if equals == 0 || bytes.starts_with(b"-") {
        return None;
    }
    Some(EnvAssignment {
        name: OsStr::from_bytes(&bytes[..equals]),
        value: OsStr::from_bytes(&bytes[equals + 1..]),
    })
}

/// How many of the first words are `env` and its assignments. With options to `env`, none.
pub fn env_prefix_length(words: &[OsString]) -> usize {
    if Path::new(&words[0]).file_name() != Some("env".as_ref()) {
        return 0;
    }
    let mut length = 1;
    while length < words.len() && assignment(&words[length]).is_some() {
        length += 1;
    }
    match words.get(length) {
        Some(program) if !program.as_bytes().starts_with(b"-") => length,
        _ => 0,
    }
}

#[cfg(test)]
#[test]
fn a_prefix_is_env_and_its_assignments_before_a_program() {
    for (line, expected) in [
        ("python a.py A=1", 0),
        ("/usr/bin/env A=1 B= python a.py C=2", 3),
        ("env -u A python", 0),
        ("env A=1", 0),
    ] {
        let words: Vec<OsString> = line.split(' ').map(OsString::from).collect();
        assert_eq!(env_prefix_length(&words), expected, "{line}");
    }
}
