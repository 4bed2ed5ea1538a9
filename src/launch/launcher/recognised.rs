//! What a command says about its job, and what a launcher's variables say about one rank.

use super::line::Word;
use crate::knowledge::{HookStyle, LAUNCHERS, RankVariables};
use crate::model::Note;
use crate::rundir::{Flag, Place};
use std::collections::BTreeMap;
use std::ffi::OsString;

/// The Python hook sets this for each worker that a running cluster starts through cutriage.
pub const WORKER_VARIABLE: &str = "CUTRIAGE_WORKER";

/// What the options of one launcher, or of one of its `:` segments, ask for.
#[derive(Clone, Copy, Debug)]
pub struct LauncherSize {
    pub launcher_hook: HookStyle,
    pub ranks: Option<u32>,
    pub ranks_per_node: Option<u32>,
    pub nodes: Option<u32>,
    pub cpus_per_rank: Option<u32>,
}

#[derive(Debug, Default)]
pub struct Recognised {
    pub words: Vec<Word>,
    /// Outermost first.
    pub launchers: Vec<String>,
    /// The sets of rank variables to believe, most specific first.
    pub rank_sources: Vec<String>,
    pub ranks_asked: Option<u32>,
    /// Outermost first. A scheduler's allocation must fit them.
    pub sizes: Vec<LauncherSize>,
    /// The command line itself asks for several nodes.
    pub several_nodes: bool,
    /// The launcher may start ranks on other machines.
    pub spans_nodes: bool,
    /// The ranks get another PATH or other libraries than ours, so only they can find their tools.
    pub other_environment: bool,
    /// The ranks start in a container, into which cutriage and its sanitizer are mounted.
    pub mounts_our_tools: bool,
    /// What `env` sets on the way. Of two values, the later is kept.
    pub assignments: BTreeMap<String, String>,
    /// The programs, Python scripts and Python modules that do the work, as they were typed.
    pub programs: Vec<OsString>,
    /// The program whose Python the ranks are to use.
    pub python_of: Option<OsString>,
    /// A `compute-sanitizer` that was in the command, and its flags.
    pub sanitizer: Option<OsString>,
    pub sanitizer_flags: Vec<Flag>,
    pub warnings: Vec<Note>,
}

impl Recognised {
    /// Notes a launcher inside those found so far, which starts `ranks` for each of theirs.
    pub(super) fn add_launcher(&mut self, name: &str, rank_sources: &[String], ranks: Option<u32>) {
        self.ranks_asked = match (self.ranks_asked, ranks) {
            _ if self.launchers.is_empty() => ranks,
            (Some(outer), Some(inner)) => Some(outer.saturating_mul(inner)),
            _ => None,
        };
        self.launchers.push(name.into());
        self.rank_sources = [rank_sources, &self.rank_sources].concat();
    }

    /// The value that the command itself gives a variable.
    pub fn assigned(&self, name: &str) -> Option<&str> {
        self.assignments.get(name).map(String::as_str)
    }
}

/// Only the sets of variables named in `sources` are believed: a shell inside a Slurm job has rank variables too.
pub fn place(sources: &[String], variable: impl Fn(&str) -> Option<String>) -> Place {
    if variable(WORKER_VARIABLE).is_some() {
        return Place {
            is_worker: true,
            ..Place::default()
        };
    }
    for source in sources {
        for names in &LAUNCHERS.rank_variables {
            if names.name == *source
                && let Some(place) = read_place(names, &variable)
            {
                return place;
            }
        }
    }
    Place::default()
}

fn read_place(names: &RankVariables, variable: &impl Fn(&str) -> Option<String>) -> Option<Place> {
    for one_of in &names.needs {
        if !one_of.iter().any(|name| variable(name).is_some()) {
            return None;
        }
    }
    let number = |names: &[String]| {
        names
            .iter()
            .find_map(|name| variable(name)?.trim().parse::<u32>().ok())
    };
    let mut place = Place {
        rank: Some(number(&names.rank)?),
        world_size: number(&names.world_size),
        local_rank: number(&names.local_rank),
        local_size: number(&names.local_size),
        restart: number(&names.restart).unwrap_or(0),
        is_worker: false,
    };
    if let (None, Some(ranks), Some(nodes)) =
        (place.local_size, place.world_size, number(&names.nodes))
    {
        place.local_size = Some(ranks.div_ceil(nodes.max(1)));
    }
    Some(place)
}
