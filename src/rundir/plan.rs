//! `plan.json`. Every field has a default, so that older folders keep opening.

use crate::model::{Note, Suppression};
use crate::os::process::Identity;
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
    /// A sanitizer that lacks it is an error, where otherwise the flag is left out.
    pub required: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Change {
    /// Set it, unless the rank has it already.
    Default(String),
    /// The same, unless the job turns out to span several nodes.
    DefaultOnOneNode(String),
    Force(String),
    Unset,
    /// Take this item out of its comma-separated list.
    Without(String),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Variable {
    pub name: String,
    pub change: Change,
    pub why: String,
}

/// The variables in which a launcher tells a process its rank.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum RankSource {
    Torch,
    Horovod,
    Mpi,
    Slurm,
}

/// `plan.json`: what one cutriage process set out to do, and all that its rank wrappers need to know.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Plan {
    /// As typed, with secrets masked.
    pub command: Vec<String>,
    /// The options that repeat this check.
    pub options: Vec<String>,
    pub cwd: String,
    pub started: String,
    /// Who ran it and where, so that a ticket made elsewhere can take those names out.
    pub user: Option<String>,
    pub home: Option<String>,
    pub host: String,
    pub profile: String,
    pub engine: Engine,
    pub flags: Vec<Flag>,
    pub variables: Vec<Variable>,
    /// The sanitizer or cuda-gdb to use. Without one, each rank finds its own.
    pub tool: Option<PathBuf>,
    pub only_ranks: Option<Vec<u32>>,
    /// What the sanitizer's filters leave to be checked, in words.
    pub narrowed_to: Vec<String>,
    /// Outermost first. With none, one wrapper covers the whole process tree.
    pub launchers: Vec<String>,
    /// Most specific first.
    pub rank_sources: Vec<RankSource>,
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
    pub supervisor: Option<Identity>,
    pub warnings: Vec<Note>,
    pub suppressions: Vec<Suppression>,
}

impl Plan {
    pub fn selects(&self, rank: u32) -> bool {
        self.only_ranks
            .as_ref()
            .is_none_or(|only| only.contains(&rank))
    }
}
