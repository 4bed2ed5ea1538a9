//! `plan.json`. Every field has a default, so that older folders keep opening.

use crate::base::os::process::Identity;
use crate::knowledge::{LAUNCHERS, Launcher};
use crate::model::{CheckOptions, Note, Suppression, marks};
use serde::{Deserialize, Serialize};
use std::path::PathBuf;

/// What watches a rank.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Engine {
    #[default]
    Sanitizer,
    Coredump,
    Gdb,
}

/// A sanitizer flag, before it is spelled for one version.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Flag {
    pub name: String,
    /// `yes` or `no` for a switch.
    pub value: String,
    pub why: String,
    #[serde(rename = "required")]
    pub origin: FlagOrigin,
}

/// Who asked for a flag. On disk it is only whether the user did, as `required`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(from = "bool", into = "bool")]
pub enum FlagOrigin {
    #[default]
    BuiltIn,
    /// The user's own profile, or any flag of the user's that was read back from disk.
    User,
    /// A `compute-sanitizer` in the command.
    Command,
    /// `--sanitizer-arg` or `--kernel`.
    OurOption,
}

impl FlagOrigin {
    /// A sanitizer that lacks such a flag is an error, where otherwise the flag is left out.
    pub fn is_required(self) -> bool {
        self != FlagOrigin::BuiltIn
    }
}

impl From<bool> for FlagOrigin {
    fn from(required: bool) -> FlagOrigin {
        if required {
            FlagOrigin::User
        } else {
            FlagOrigin::BuiltIn
        }
    }
}

impl From<FlagOrigin> for bool {
    fn from(origin: FlagOrigin) -> bool {
        origin.is_required()
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Change {
    /// Set it, unless the rank has it already.
    Default(String),
    /// Only older run folders have it. It is read, and never applied.
    DefaultOnOneNode(String),
    /// Like `Default`, if the job is on one node and no process of it drives several GPUs.
    DefaultWithOneGpuEach {
        value: String,
        /// How many GPUs the command itself makes visible, which the rank's wrapper may not see.
        assigned_gpus: Option<usize>,
    },
    Force(String),
    Unset,
    /// Add this to the end of its value, which may be empty.
    Append(String),
    /// Take this item out of its comma-separated list.
    Without(String),
    /// Put these `key:value` items in its comma-separated list, in place of any with the same keys.
    With(String),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Variable {
    pub name: String,
    pub change: Change,
    pub why: String,
}

/// What the Python hook is to do in a run of `isolate`.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Switching {
    /// It notes whether the job touches these.
    pub watched_variables: Vec<String>,
    /// It notes whether the job's parser takes these, each written with its value.
    pub watched_flags: Vec<String>,
    /// It keeps the job from undoing these.
    pub held_variables: Vec<Variable>,
    pub pins: Vec<String>,
}

/// `plan.json`: what one cutriage process set out to do, and all that its rank wrappers need to know.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Plan {
    /// As typed, with secrets masked.
    #[serde(serialize_with = "marks::command")]
    pub command: Vec<String>,
    pub check: CheckOptions,
    #[serde(flatten)]
    pub released: ReleasedOptions,
    pub cwd: String,
    pub started: String,
    /// Who ran it and where, so that a ticket made elsewhere can take those names out.
    pub user: Option<String>,
    pub home: Option<String>,
    pub host: String,
    /// cutriage's own path, for the Python hook.
    pub program: Option<PathBuf>,
    pub profile: String,
    pub engine: Engine,
    /// It is a `cutriage watch`, so the job matters more than the evidence.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_watch: bool,
    pub flags: Vec<Flag>,
    pub variables: Vec<Variable>,
    /// The sanitizer or cuda-gdb to use. Without one, each rank finds its own.
    pub tool: Option<PathBuf>,
    pub only_ranks: Option<Vec<u32>>,
    /// What the sanitizer's filters leave to be checked, in words.
    pub narrowed_to: Vec<String>,
    /// Outermost first. With none, one wrapper covers the whole process tree.
    pub launchers: Vec<String>,
    /// The sets of rank variables in `profiles/launchers.toml` to believe, most specific first.
    pub rank_sources: Vec<String>,
    /// How many ranks the command line asks for.
    pub ranks_asked: Option<u32>,
    /// The launcher may start ranks on other machines.
    pub spans_nodes: bool,
    /// The launcher's Python, for a rank that cannot tell.
    pub python: Option<PathBuf>,
    /// The PYTHON_EXEC that the user had set.
    pub python_exec: Option<String>,
    /// Whether our hook is loaded into the job's Python.
    pub python_hook: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub switching: Option<Switching>,
    pub supervisor: Option<Identity>,
    pub warnings: Vec<Note>,
    pub suppressions: Vec<Suppression>,
    /// The user's own words to keep out of a ticket, wherever that is made.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub private_words: Vec<String>,
}

/// How release 0.1 stored the user's options.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct ReleasedOptions {
    #[serde(
        skip_serializing_if = "Vec::is_empty",
        serialize_with = "marks::command"
    )]
    options: Vec<String>,
    #[serde(
        skip_serializing_if = "Vec::is_empty",
        serialize_with = "marks::command"
    )]
    carried_options: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    timeout: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    silence_timeout: Option<f64>,
}

impl Plan {
    /// The user's options, whichever release wrote the plan.
    pub fn check_options(&self) -> CheckOptions {
        if self.check != CheckOptions::default() {
            return self.check.clone();
        }
        let ReleasedOptions {
            options,
            carried_options,
            timeout,
            silence_timeout,
        } = &self.released;
        CheckOptions {
            timeout: *timeout,
            silence_timeout: *silence_timeout,
            ..CheckOptions::from_words(options.iter().chain(carried_options))
        }
    }

    /// Whether one of the job's launchers passes `test`.
    pub fn any_launcher(&self, test: impl Fn(&Launcher) -> bool) -> bool {
        let mut known = self
            .launchers
            .iter()
            .filter_map(|name| LAUNCHERS.named(name));
        known.any(test)
    }

    pub fn selects(&self, rank: u32) -> bool {
        self.only_ranks
            .as_ref()
            .is_none_or(|only| only.contains(&rank))
    }
}
