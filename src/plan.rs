//! From a command, a profile and the user's options to what each rank gets, with a reason for every part.

use crate::launcher::{self, Recognised, Word};
use crate::model::{Note, NoteCode, Setting, Suppression, symbol};
use crate::privacy::PRIVACY;
use crate::privacy::Secrets;
use crate::profile::{Config, Profile};
use crate::python::PythonHook;
use crate::rundir::{Change, Engine, Flag, FlagOrigin, Place, Plan, Variable};
use crate::toolkit::{self, Sanitizer};
use crate::{os, text};
use anyhow::{Result, bail};
use std::ffi::OsString;
use std::path::{Path, PathBuf};

/// The hidden command that runs one rank: `cutriage __rank PART exec|python WORDS...`.
pub const RANK_COMMAND: &str = "__rank";
/// With this set to a part's folder, cutriage acts as torchrun's PYTHON_EXEC.
pub const PART_VARIABLE: &str = "CUTRIAGE_PART";
/// A program with one of these names must come after `--`.
pub const SUBCOMMANDS: [&str; 12] = [
    "run",
    "report",
    "hunt",
    "batch",
    "ticket",
    "doctor",
    "demo",
    "rank",
    "completions",
    "man",
    "schema",
    "help",
];
const START_SCRIPT: &str = ".start_rank.py";
pub const BLOCKING: &str = "CUDA_LAUNCH_BLOCKING";

#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    clap::ValueEnum,
    serde::Serialize,
    serde::Deserialize,
)]
#[serde(rename_all = "lowercase")]
pub enum Blocking {
    /// On, except across nodes and for core dumps; a value that you set wins
    #[default]
    Auto,
    On,
    Off,
}

/// What the user asked for.
#[derive(Clone, Debug, Default)]
pub struct Request {
    pub command: Vec<OsString>,
    pub profile: Option<String>,
    pub sanitizer: Option<PathBuf>,
    pub cuda_gdb: Option<PathBuf>,
    pub sanitizer_args: Vec<String>,
    pub blocking: Blocking,
    pub python_hook: PythonHook,
    pub ranks: Option<Vec<u32>>,
    pub kernels: Vec<String>,
    pub suppressions: Vec<Suppression>,
    /// Something outside us started this process as one of several ranks.
    pub is_a_rank: bool,
}

pub struct Planned {
    pub plan: Plan,
    pub description: String,
    words: Vec<Word>,
    /// Profile variables that look secret. They go through the launcher's environment, never to disk.
    private: Vec<(String, String)>,
    pub secrets: Secrets,
    /// What `env` sets in the command.
    assignments: Vec<launcher::Assignment>,
    /// The ranks run here and with our environment, so their tools can be tried before anything starts.
    pub runs_here: bool,
    /// NVIDIA suppression files named by sanitizer flags. We apply them ourselves, on every version.
    pub suppression_files: Vec<PathBuf>,
}

impl Request {
    /// The options that repeat this check.
    pub fn options(&self) -> Vec<String> {
        let ranks = self.ranks.as_ref().map(|ranks| {
            ranks
                .iter()
                .map(u32::to_string)
                .collect::<Vec<_>>()
                .join(",")
        });
        let blocking = match self.blocking {
            Blocking::Auto => None,
            Blocking::On => Some("on".to_owned()),
            Blocking::Off => Some("off".to_owned()),
        };
        let python_hook = match self.python_hook {
            PythonHook::On => None,
            PythonHook::Off => Some("off".to_owned()),
        };
        let single = [
            ("--profile", self.profile.clone()),
            ("--ranks", ranks),
            ("--launch-blocking", blocking),
            ("--python-hook", python_hook),
        ];
        let single = single
            .into_iter()
            .filter_map(|(name, value)| Some([name.to_owned(), value?]));
        let kernels = self
            .kernels
            .iter()
            .map(|kernel| ["--kernel".to_owned(), kernel.clone()]);
        single
            .chain(kernels)
            .flatten()
            .chain(
                self.sanitizer_args
                    .iter()
                    .map(|flag| format!("--sanitizer-arg={flag}")),
            )
            .collect()
    }

    fn extra_flags(&self) -> Result<Vec<Flag>> {
        let split =
            |argument: &String| shlex::split(argument).unwrap_or_else(|| vec![argument.clone()]);
        let words: Vec<OsString> = self
            .sanitizer_args
            .iter()
            .flat_map(split)
            .map(OsString::from)
            .collect();
        let typed = crate::knowledge::read_sanitizer_flags(&words)?;
        if let Some(word) = words.get(typed.words_taken) {
            bail!(
                "--sanitizer-arg got `{}`, which is not a flag. Write it like --sanitizer-arg=--padding=64",
                word.display()
            );
        }
        let from_option = |flag: crate::knowledge::TypedFlag| Flag {
            name: flag.name,
            value: flag.value,
            why: "from --sanitizer-arg".into(),
            origin: FlagOrigin::OurOption,
        };
        Ok(typed.flags.into_iter().map(from_option).collect())
    }
}

pub fn make(request: &Request, config: &Config) -> Result<Planned> {
    let ours: Vec<String> = ["cutriage".into()]
        .into_iter()
        .chain(request.options())
        .collect();
    let mut found = launcher::recognise(&request.command, &ours)?;
    let typed_flags = [
        std::mem::take(&mut found.sanitizer_flags),
        request.extra_flags()?,
    ]
    .concat();
    let typed_tool = typed_flags
        .iter()
        .rfind(|flag| flag.name == "tool")
        .map(|flag| flag.value.as_str());
    let mut profile = Profile::load(
        request
            .profile
            .as_deref()
            .or(typed_tool)
            .unwrap_or("memcheck"),
        config,
    )?;
    let engine = profile.engine;
    if engine != Engine::Sanitizer && !(typed_flags.is_empty() && request.kernels.is_empty()) {
        bail!(
            "the {} profile runs no sanitizer, so it takes no --kernel or sanitizer flags. Drop them, or use --profile memcheck",
            profile.name
        );
    }
    for flag in typed_flags {
        let is_overridden =
            flag.name == "tool" && request.profile.is_some() && flag.origin == FlagOrigin::Command;
        if !is_overridden {
            profile.set_flag(flag);
        }
    }
    for kernel in &request.kernels {
        let why = format!("--kernel {kernel}");
        profile.set_flag(Flag {
            name: "kernel-name".into(),
            value: format!("kns={}", filter_for(kernel)?),
            why,
            origin: FlagOrigin::OurOption,
        });
    }
    let suppression_files = profile
        .flags
        .extract_if(.., |flag| flag.name == "suppressions")
        .map(|flag| flag.value.into())
        .collect();
    if engine == Engine::Sanitizer {
        found.warnings.extend(drop_reserved(&mut profile.flags));
        profile.flags.extend(Sanitizer::fixed_flags());
    }
    set_blocking(&mut profile, request.blocking, &found);
    let private: Vec<(String, String)> = profile
        .variables
        .extract_if(.., |variable| PRIVACY.looks_secret(&variable.name))
        .filter_map(|variable| {
            if let Change::Default(value) = variable.change {
                Some((variable.name, value))
            } else {
                None
            }
        })
        .filter(|(name, _)| std::env::var_os(name).is_none())
        .collect();
    let secrets = Secrets::of_this_process(&request.command, &private);

    let typed_sanitizer = found
        .sanitizer
        .take()
        .map(PathBuf::from)
        .filter(|path| path.components().count() > 1);
    let tool = match engine {
        Engine::Sanitizer => request.sanitizer.clone().or(typed_sanitizer),
        Engine::Gdb => request.cuda_gdb.clone(),
        Engine::Coredump => None,
    };
    let assigned_python = found.assigned("PYTHON_EXEC").map(String::from);
    if request.is_a_rank && found.launchers.is_empty() {
        found.rank_sources = crate::knowledge::LAUNCHERS.all_rank_variables();
    }
    let narrows = |flag: &&Flag| {
        flag.value != "0"
            && [
                "kernel-",
                "launch-count",
                "launch-skip",
                "nvtx-",
                "target-processes-",
            ]
            .iter()
            .any(|start| flag.name.starts_with(start))
    };
    let describe = |flag: &Flag| match flag.why.strip_prefix("--kernel ") {
        Some(kernel) => format!("kernels matching {kernel}"),
        None => format!("what --{} {} leaves in", flag.name, flag.value),
    };
    let narrowed_to = profile.flags.iter().filter(narrows).map(describe).collect();
    let plan = Plan {
        command: secrets.mask_command(&request.command),
        options: secrets.mask_command(&request.options()),
        cwd: secrets.mask_text(
            &std::env::current_dir()
                .unwrap_or_default()
                .to_string_lossy(),
        ),
        started: jiff::Timestamp::now()
            .round(jiff::Unit::Second)?
            .to_string(),
        user: os::user_name(),
        home: os::variable("HOME"),
        host: os::host_name(),
        engine,
        tool: tool.map(|tool| {
            if tool.components().count() > 1 {
                std::path::absolute(&tool).unwrap_or(tool)
            } else {
                tool
            }
        }),
        only_ranks: request.ranks.clone(),
        narrowed_to,
        profile: profile.name,
        flags: profile.flags,
        variables: profile.variables,
        launchers: found.launchers,
        rank_sources: found.rank_sources,
        ranks_asked: found.ranks_asked,
        spans_nodes: found.spans_nodes,
        python: found.python_of.as_deref().and_then(toolkit::python::behind),
        python_exec: assigned_python.or_else(|| os::variable("PYTHON_EXEC")),
        python_hook: request.python_hook == PythonHook::On,
        supervisor: None,
        warnings: found.warnings,
        suppressions: request.suppressions.clone(),
    };
    let runs_here = !found.spans_nodes && !found.other_environment;
    Ok(Planned {
        plan,
        description: profile.description,
        words: found.words,
        private,
        secrets,
        assignments: found.assignments,
        runs_here,
        suppression_files,
    })
}

/// Filters match mangled names, in which only a function's bare name survives as it was written.
fn filter_for(kernel: &str) -> Result<String> {
    let is_bare = |name: &str| {
        !name.is_empty()
            && name
                .chars()
                .all(|c| c.is_alphanumeric() || "_$.".contains(c))
    };
    let name = if is_bare(kernel) {
        kernel.to_owned()
    } else {
        symbol::base(kernel)
    };
    if !is_bare(&name) || (kernel.contains(',') && !kernel.contains(['<', '('])) {
        bail!(
            "--kernel `{kernel}` is not part of a kernel's name. Give one name, such as scatter_rows, and repeat --kernel for more"
        );
    }
    Ok(name)
}

/// Takes out the flags that would hide ranks or evidence from us.
fn drop_reserved(flags: &mut Vec<Flag>) -> Option<Note> {
    const RESERVED: &[&str] = &[
        "log-file",
        "save",
        "xml",
        "launch-timeout",
        "target-processes",
        "error-exitcode",
        "require-cuda-init",
        "prefix",
        "quiet",
        "kill",
        "read",
        "mode",
    ];
    let fixed = Sanitizer::fixed_flags();
    let dropped = flags.extract_if(.., |flag| RESERVED.contains(&flag.name.as_str()));
    let differing = dropped.filter(|flag| {
        !fixed
            .iter()
            .any(|ours| ours.name == flag.name && ours.value == flag.value)
    });
    let names: Vec<String> = differing.map(|flag| format!("--{}", flag.name)).collect();
    let message = format!(
        "cutriage manages the sanitizer's {} itself, and did not pass yours on",
        text::and_list(&names)
    );
    (!names.is_empty()).then(|| {
        Note::new(NoteCode::ReservedFlag, message)
            .with_fix("Each rank's log and XML are in the run folder; --dry-run shows the flags.")
    })
}

fn set_blocking(profile: &mut Profile, blocking: Blocking, found: &Recognised) {
    let (change, why) = match blocking {
        Blocking::On => (Change::Force("1".into()), "--launch-blocking on"),
        Blocking::Off => (Change::Unset, "--launch-blocking off"),
        // It can deadlock NCCL across nodes, and can hide the timing bug that a core dump is after.
        Blocking::Auto if found.several_nodes || profile.engine == Engine::Coredump => return,
        Blocking::Auto
            if profile
                .variables
                .iter()
                .any(|variable| variable.name == BLOCKING) =>
        {
            return;
        }
        Blocking::Auto => (
            Change::DefaultOnOneNode("1".into()),
            "makes the traceback point at the call that failed",
        ),
    };
    profile
        .variables
        .retain(|variable| variable.name != BLOCKING);
    profile.variables.push(Variable {
        name: BLOCKING.into(),
        change,
        why: why.into(),
    });
}

/// What a plan's variable does to a rank whose environment has `current`. An empty value unsets it.
pub fn setting(variable: &Variable, current: Option<&str>, place: &Place) -> Option<Setting> {
    let several_nodes = place
        .local_size
        .zip(place.world_size)
        .is_some_and(|(local, world)| local < world);
    let value = match (&variable.change, current) {
        (Change::DefaultOnOneNode(_), _) if several_nodes => return None,
        (Change::Default(value) | Change::DefaultOnOneNode(value), None)
        | (Change::Force(value), _) => value.clone(),
        (Change::Unset, Some(_)) => String::new(),
        (Change::Without(item), Some(list)) => {
            let (dropped, kept): (Vec<&str>, Vec<&str>) = list
                .split(',')
                .partition(|part| part.replace(' ', "").eq_ignore_ascii_case(item));
            dropped.first()?;
            kept.join(",")
        }
        _ => return None,
    };
    Some(Setting {
        name: variable.name.clone(),
        value,
        why: variable.why.clone(),
    })
}

/// A command with the variables that it is started with.
pub struct Launch {
    pub words: Vec<OsString>,
    pub variables: Vec<(OsString, OsString)>,
}

impl Planned {
    /// The value that a rank would inherit.
    pub fn inherited(&self, name: &str) -> Option<String> {
        let assigned = self
            .assignments
            .iter()
            .rfind(|assignment| assignment.name == name)
            .map(|assignment| assignment.value.clone());
        assigned.or_else(|| std::env::var(name).ok())
    }

    /// The first program of the command as the user meant it.
    pub fn program(&self) -> Option<&OsString> {
        self.words.iter().find_map(|word| {
            if let Word::Plain(word) = word {
                Some(word)
            } else {
                None
            }
        })
    }

    /// The command as the user meant it, if it has no launcher.
    pub fn bare_command(&self) -> Option<Vec<OsString>> {
        let plain = self.words.iter().filter_map(|word| {
            if let Word::Plain(word) = word {
                Some(word.clone())
            } else {
                None
            }
        });
        self.plan.launchers.is_empty().then(|| plain.collect())
    }

    pub fn private_variables(&self) -> &[(String, String)] {
        &self.private
    }

    /// Finds and tries the profile's tool, if the ranks will run here, and pins it for them.
    pub fn prove_tool(&mut self) -> Result<()> {
        let plan = &mut self.plan;
        match plan.engine {
            _ if !self.runs_here => {}
            Engine::Sanitizer => {
                let sanitizer = Sanitizer::choose(plan.tool.as_deref())?;
                sanitizer.arguments(&plan.flags)?;
                plan.tool = Some(sanitizer.path);
            }
            Engine::Gdb => plan.tool = Some(toolkit::required_cuda_gdb(plan.tool.as_deref())?),
            Engine::Coredump => {}
        }
        Ok(())
    }

    /// The warnings that the user may want to stop for.
    pub fn warnings_before_launch(&self) -> impl Iterator<Item = &Note> {
        self.plan.warnings.iter()
    }

    /// Writes the files that the command of `launch` names into the folder that holds the plan.
    pub fn write_files(&self, part: &Path) -> Result<()> {
        if self.words.contains(&Word::WrapperScript) {
            crate::rundir::write(
                &part.join(START_SCRIPT),
                include_str!("python/cutriage_start_rank.py"),
            )?;
        }
        Ok(())
    }

    /// The command to start, given cutriage's own path and the folder that holds the plan.
    pub fn launch(&self, cutriage: &Path, part: &Path) -> Launch {
        let variables = self
            .private
            .iter()
            .map(|(name, value)| (name.into(), value.into()))
            .collect();
        let mut launch = Launch {
            words: Vec::new(),
            variables,
        };
        let hook = [("PYTHON_EXEC", cutriage), (PART_VARIABLE, part)]
            .map(|(name, value)| (OsString::from(name), OsString::from(value)));
        for word in &self.words {
            let wrapper = |mode: &str| {
                [
                    cutriage.into(),
                    RANK_COMMAND.into(),
                    part.into(),
                    OsString::from(mode),
                ]
            };
            match word {
                Word::Plain(word) => launch.words.push(word.clone()),
                Word::Wrapper => launch.words.extend(wrapper("exec")),
                Word::PythonWrapper => launch.words.extend(wrapper("python")),
                Word::WrapperScript => {
                    let script = part.join(START_SCRIPT);
                    launch
                        .words
                        .extend([script.into(), cutriage.into(), part.into()]);
                }
                Word::PythonExec if launch.words.is_empty() => {
                    launch.variables.extend(hook.clone())
                }
                // What stands in front may not pass our environment on, as mpirun does not to other nodes.
                Word::PythonExec => {
                    launch.words.push("/usr/bin/env".into());
                    launch.words.extend(
                        hook.clone()
                            .map(|(name, value)| [name, value].join("=".as_ref())),
                    );
                }
            }
        }
        launch
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn plan(line: &str, change: impl FnOnce(&mut Request)) -> Plan {
        let mut request = Request {
            command: line.split(' ').map(OsString::from).collect(),
            ..Request::default()
        };
        change(&mut request);
        make(&request, &Config::default()).unwrap().plan
    }

    fn blocking(plan: &Plan, current: Option<&str>, place: &Place) -> Option<String> {
        let variable = plan
            .variables
            .iter()
            .find(|variable| variable.name == BLOCKING)?;
        setting(variable, current, place).map(|setting| setting.value)
    }

    #[test]
    fn launch_blocking_is_on_only_where_it_is_safe_or_asked_for() {
        let (one_node, two_nodes) = (
            Place::default(),
            Place {
                local_size: Some(8),
                world_size: Some(16),
                ..Place::default()
            },
        );
        let auto = plan("python a.py", |_| {});
        assert_eq!(blocking(&auto, None, &one_node).unwrap(), "1");
        assert_eq!(blocking(&auto, Some("0"), &one_node), None);
        assert_eq!(blocking(&auto, None, &two_nodes), None);
        assert_eq!(
            blocking(&plan("torchrun --nnodes 2 a.py", |_| {}), None, &one_node),
            None
        );
        assert_eq!(
            blocking(
                &plan("./a", |request| request.profile = Some("coredump".into())),
                None,
                &one_node
            ),
            None
        );
        assert_eq!(
            blocking(
                &plan("./a", |request| request.blocking = Blocking::On),
                Some("0"),
                &two_nodes
            )
            .unwrap(),
            "1"
        );
        assert_eq!(
            blocking(
                &plan("./a", |request| request.blocking = Blocking::Off),
                Some("1"),
                &one_node
            )
            .unwrap(),
            ""
        );
    }

    #[test]
    fn a_typed_sanitizer_gives_its_tool_and_flags_but_not_its_time_out() {
        let plan = plan(
            "compute-sanitizer --tool racecheck --print-limit 7 --launch-timeout 20 ./a",
            |request| {
                request.sanitizer_args = vec!["--print-limit=9".into()];
                request.kernels = vec!["ns::scatter<float>".into()];
            },
        );
        let values = |name: &str| {
            plan.flags
                .iter()
                .filter(|flag| flag.name == name)
                .map(|flag| flag.value.as_str())
                .collect::<Vec<_>>()
        };
        assert_eq!(plan.profile, "racecheck");
        assert_eq!(
            [
                values("print-limit"),
                values("launch-timeout"),
                values("kernel-name")
            ],
            [["9"], ["0"], ["kns=scatter"]]
        );
        assert!(plan.warnings[0].message.contains("--launch-timeout"));
    }

    #[test]
    fn only_expandable_segments_leaves_the_allocator_settings() {
        let variable = Variable {
            name: "A".into(),
            change: Change::Without("expandable_segments:True".into()),
            why: String::new(),
        };
        let after =
            |list| setting(&variable, Some(list), &Place::default()).map(|setting| setting.value);
        assert_eq!(
            after("max_split_size_mb:64, expandable_segments:True").unwrap(),
            "max_split_size_mb:64"
        );
        assert_eq!(after("max_split_size_mb:64"), None);
    }
}
