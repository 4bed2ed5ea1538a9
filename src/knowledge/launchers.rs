//! The launchers in `profiles/launchers.toml`.

use super::table::table;
use crate::base::text::fits;
use serde::Deserialize;
use std::collections::BTreeMap;

table!(pub LAUNCHERS: Launchers = "launchers.toml");

#[derive(Deserialize)]
#[serde(from = "LaunchersFile")]
pub struct Launchers {
    entries: Vec<Launcher>,
    /// The programs that start work where no wrapper or sanitizer of ours can follow.
    pub escapes: Vec<String>,
    /// Sanitizer flags that are a mistake among a script's arguments.
    pub telltale: Vec<String>,
    pub rank_variables: Vec<RankVariables>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct LaunchersFile {
    telltale: Vec<String>,
    rank_variables: Vec<RankVariables>,
    launcher: BTreeMap<String, Launcher>,
}

/// The variables in which one family of launchers tells a process its place.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct RankVariables {
    pub name: String,
    /// One variable of each list must be set.
    pub needs: Vec<Vec<String>>,
    pub rank: Vec<String>,
    pub world_size: Vec<String>,
    pub local_rank: Vec<String>,
    pub local_size: Vec<String>,
    /// The number of nodes, from which the local size follows where no variable gives it.
    pub nodes: Vec<String>,
    pub restart: Vec<String>,
}

/// How cutriage gets in front of a launcher's ranks. The table's header describes each.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum HookStyle {
    BeforeProgram,
    PythonExec,
    InsteadOfScript,
    Prefix,
    Python,
    Sanitizer,
    #[default]
    Tree,
    OutOfReach,
    Queue,
}

/// The machines on which a launcher starts its ranks.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum NodeReach {
    #[default]
    ThisNode,
    /// Those that its options name, or else those of the Slurm allocation around it.
    ListedHosts,
    /// Whichever the scheduler gives it.
    Allocation,
}

/// The options of a launcher that mean something to us.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct OptionMeanings {
    /// How many ranks this command starts.
    pub ranks: OptionNames,
    pub ranks_per_node: OptionNames,
    pub nodes: OptionNames,
    pub cpus_per_rank: OptionNames,
    pub hosts: OptionNames,
    pub host_file: OptionNames,
    /// With one of these, ranks may start on other machines.
    pub remote: OptionNames,
    /// These give the ranks other variables than ours.
    pub environment: OptionNames,
    /// With one of these, the programs are in a file and not on the command line.
    pub program_file: OptionNames,
    /// With one of these, the ranks start in a container.
    pub container: OptionNames,
    /// The option that mounts a folder into the container.
    pub mounts: OptionNames,
    /// The script is a Python module.
    pub module: OptionNames,
    /// The script is a program.
    pub no_python: OptionNames,
    /// The code runs inside the launcher's own process.
    pub in_process: OptionNames,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Launcher {
    #[serde(skip)]
    pub name: String,
    aliases: Vec<Alias>,
    pub hook: HookStyle,
    pub rank_variables: Vec<String>,
    escapes: bool,
    pub options: OptionSyntax,
    /// It has the options of this other launcher.
    options_of: Option<String>,
    pub meanings: OptionMeanings,

    pub reach: NodeReach,
    pub default_host_file: Option<String>,
    /// How many ranks it starts when no option says.
    pub default_ranks: Option<u32>,
    /// A job of several nodes can run one copy of it on each, which starts that node's ranks.
    pub one_per_node: bool,
    /// It may start fewer ranks than it was asked for.
    pub may_start_fewer: bool,
    /// It must not be signalled. Its ranks are asked to end through the run folder.
    pub signals_by_request: bool,
    /// It looks in the working folder for a program that is not on the PATH.
    pub looks_in_working_folder: bool,

    /// `before-program`: a `:` separates several programs, each with its own options.
    pub has_segments: bool,
    /// `instead-of-script`: the switches that make it run its script as a program.
    pub hook_switches: Vec<String>,
    /// `instead-of-script`: with one of these options those switches do not work, so it is given a real script.
    pub needs_script_with: Vec<String>,
    /// `instead-of-script`: it passes `--local_rank` to the script, unless it has one of these options.
    pub local_rank_unless: Option<Vec<String>>,

    /// How many words stand between its options and the command.
    pub operands: usize,
    /// `NAME=VALUE` words may stand before the command.
    pub takes_assignments: bool,
    /// The command gets another PATH and other libraries.
    pub changes_environment: bool,
    /// The command starts after a `--`, wherever that is.
    pub program_follows_dashes: bool,
    /// The command may be one word that holds a line of shell.
    pub runs_a_shell: bool,
    /// `out-of-reach`: the subcommands that start a new container, into which cutriage can be mounted.
    pub mounts_with: Vec<String>,
    /// `out-of-reach`: where, in words.
    pub runs_the_job: String,
    /// `out-of-reach`: what to do, in words.
    pub fix: String,
}

/// One way to call a launcher, such as `uv run`.
#[derive(Deserialize)]
#[serde(from = "String")]
struct Alias {
    program: String,
    subcommand: Option<String>,
}

impl From<String> for Alias {
    fn from(typed: String) -> Alias {
        match typed.split_once(' ') {
            Some((program, subcommand)) => Alias {
                program: program.into(),
                subcommand: Some(subcommand.into()),
            },
            None => Alias {
                program: typed,
                subcommand: None,
            },
        }
    }
}

impl From<LaunchersFile> for Launchers {
    fn from(file: LaunchersFile) -> Launchers {
        let mut entries = Vec::new();
        let mut escapes = Vec::new();
        for (name, mut launcher) in file.launcher {
            if launcher.aliases.is_empty() {
                launcher.aliases.push(Alias::from(name.clone()));
            }
            for alias in &launcher.aliases {
                if launcher.escapes && !escapes.contains(&alias.program) {
                    escapes.push(alias.program.clone());
                }
            }
            launcher.name = name;
            entries.push(launcher);
        }
        Launchers {
            entries,
            escapes,
            telltale: file.telltale,
            rank_variables: file.rank_variables,
        }
    }
}

/// Whether a file name is Python's, such as `python3.12` or `python3.13t`.
pub fn is_python_name(name: &str) -> bool {
    let Some(version) = name.strip_prefix("python") else {
        return false;
    };
    let digits = version.trim_end_matches(['t', 'm']);
    digits.chars().all(|c| c.is_ascii_digit() || c == '.')
}

impl Launchers {
    /// The launcher that a program or a Python module of this name belongs to.
    pub fn named(&self, program: &str) -> Option<&Launcher> {
        let program = if is_python_name(program) {
            "python"
        } else {
            program
        };
        self.entries.iter().find(|launcher| {
            launcher
                .aliases
                .iter()
                .any(|alias| fits(&alias.program, program))
        })
    }

    /// Whether a line of text that starts with this word is a launch command, and not prose about `time` or `env`.
    pub fn is_launch_command(&self, program: &str) -> bool {
        let Some(launcher) = self.named(program) else {
            return false;
        };
        launcher.starts_ranks()
            || launcher.changes_environment
            || matches!(launcher.hook, HookStyle::Python | HookStyle::Tree)
    }

    /// The name of each set of rank variables, innermost launcher first.
    pub fn all_rank_variables(&self) -> Vec<String> {
        let mut names: Vec<String> = Vec::new();
        for variables in &self.rank_variables {
            if !names.contains(&variables.name) {
                names.push(variables.name.clone());
            }
        }
        names
    }
}

impl Launcher {
    pub fn starts_ranks(&self) -> bool {
        !self.rank_variables.is_empty()
    }

    /// It is a Python module too, so it may stand behind `python -m`.
    pub fn is_written_in_python(&self) -> bool {
        matches!(
            self.hook,
            HookStyle::PythonExec | HookStyle::InsteadOfScript
        )
    }

    pub fn syntax(&self) -> &OptionSyntax {
        let other = self.options_of.as_deref();
        match other.and_then(|name| LAUNCHERS.named(name)) {
            Some(other) => &other.options,
            None => &self.options,
        }
    }

    /// The subcommands with which `program` is this launcher. There are none if it needs none.
    pub fn subcommands_of(&self, program: &str) -> Vec<&str> {
        self.aliases
            .iter()
            .filter(|alias| fits(&alias.program, program))
            .filter_map(|alias| alias.subcommand.as_deref())
            .collect()
    }
}

/// Names of options, separated by white space. A `*` stands for anything.
#[derive(Default, Deserialize)]
#[serde(transparent)]
pub struct OptionNames(String);

impl OptionNames {
    pub fn iter(&self) -> impl Iterator<Item = &str> {
        self.0.split_whitespace()
    }

    pub fn contains(&self, name: &str) -> bool {
        self.iter().any(|listed| listed == name)
    }
}

/// What follows an option.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Arity {
    Switch,
    Valued,
    Pair,
    /// A value in some implementations, and nothing in others.
    Varying,
}

pub struct KnownOption {
    /// In full, even if it was abbreviated.
    pub name: String,
    pub arity: Arity,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct OptionSyntax {
    switches: OptionNames,
    valued: OptionNames,
    pairs: OptionNames,
    varying: OptionNames,
    /// What follows one of these is no longer the command's own.
    pub last: OptionNames,
    /// The start of a name will do, if only one option starts so.
    abbreviations: bool,
    /// Options take one dash or two, and are listed with none.
    pub any_dashes: bool,
}

impl OptionSyntax {
    /// Tries the exact name, then the families such as `--fsdp-*`, then an abbreviation.
    pub fn look_up(&self, typed: &str) -> Option<KnownOption> {
        let mut family = None;
        let mut abbreviated = Vec::new();
        for (names, arity) in [
            (&self.switches, Arity::Switch),
            (&self.valued, Arity::Valued),
            (&self.pairs, Arity::Pair),
            (&self.varying, Arity::Varying),
        ] {
            let known = |name: &str| KnownOption {
                name: name.into(),
                arity,
            };
            for name in names.iter() {
                if name == typed {
                    return Some(known(name));
                } else if name.contains('*') {
                    if family.is_none() && fits(name, typed) {
                        family = Some(known(typed));
                    }
                } else if self.abbreviations && typed.len() > 2 && name.starts_with(typed) {
                    abbreviated.push(known(name));
                }
            }
        }
        if family.is_none() && abbreviated.len() == 1 {
            return abbreviated.pop();
        }
        family
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_alias_finds_its_launcher() {
        for (alias, name) in [
            ("mpiexec.hydra", "mpirun"),
            ("torch.distributed.run", "torchrun"),
            ("python3.13t", "python"),
            ("singularity", "apptainer"),
        ] {
            assert_eq!(LAUNCHERS.named(alias).unwrap().name, name);
        }
        assert!(LAUNCHERS.named("pythonic").is_none());
    }

    #[test]
    fn every_way_off_the_machine_is_an_escape() {
        let names = "srun sbatch pdsh docker podman ssh apptainer singularity kubectl";
        for name in names.split(' ') {
            assert!(LAUNCHERS.escapes.contains(&name.to_owned()), "{name}");
        }
    }

    #[test]
    fn every_name_that_an_entry_refers_to_exists() {
        for launcher in &LAUNCHERS.entries {
            for name in &launcher.rank_variables {
                assert!(LAUNCHERS.all_rank_variables().contains(name), "{name}");
            }
            let meanings = &launcher.meanings;
            for names in [
                &meanings.ranks,
                &meanings.ranks_per_node,
                &meanings.nodes,
                &meanings.cpus_per_rank,
                &meanings.hosts,
                &meanings.host_file,
                &meanings.remote,
                &meanings.environment,
                &meanings.program_file,
                &meanings.container,
                &meanings.mounts,
                &meanings.module,
                &meanings.no_python,
                &meanings.in_process,
            ] {
                for name in names.iter() {
                    assert!(launcher.syntax().look_up(name).is_some(), "{name}");
                }
            }
        }
    }
}
