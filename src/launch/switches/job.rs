//! What is known about a job, in the words that `when` and `unless` use in `profiles/switches.toml`.

use crate::base::text;
use crate::knowledge::SWITCHES;
use crate::launch::launcher::Recognised;
use crate::launch::notebook;
use crate::launch::plan::{self, Planned, Request};
use crate::launch::toolkit::{gpu, python};
use crate::model::{Finding, Frame, ProgramFlag};
use crate::python::notes::{self, HookEvent};
use crate::rundir::{self, Place, Status};
use std::collections::BTreeSet;
use std::ffi::OsString;
use std::path::Path;

/// What any Python job may use, for all that its command shows.
const USES_OF_UNSURVEYED_PYTHON: [&str; 8] = [
    "torch",
    "torch-cuda",
    "compile",
    "inductor",
    "static-launcher",
    "sets cudnn-benchmark",
    "asks-for inductor-graphs",
    "asks-for max-autotune",
];

pub struct JobFacts {
    pub planned: Planned,
    /// The command, and the text of the scripts that it names.
    pub code: String,
    words: BTreeSet<String>,
    /// The hook has noted what the job uses. Otherwise `words` has all that it may use.
    pub is_surveyed: bool,
}

impl JobFacts {
    pub fn gather(request: &Request, planned: Planned, run_folder: Option<&Path>) -> JobFacts {
        let found = &planned.command;
        let ranks = run_folder.map(|folder| rundir::list(&folder.join(rundir::RANKS)));
        let ranks = ranks.unwrap_or_default();
        let mut words = BTreeSet::from(["always".to_owned()]);
        for note in ranks.iter().flat_map(|rank| notes::read(rank)) {
            if note.event == HookEvent::Uses {
                words.insert(note.detail);
            }
        }
        if plan::needs_cache(request, found) {
            words.insert("needs-cache".into());
        }
        let mut job = JobFacts {
            code: code_of(request, found),
            is_surveyed: words.contains("survey"),
            words,
            planned,
        };
        // A run that had the hook to hand and left no survey had no Python that a switch could reach.
        let could_be_surveyed = run_folder.is_some() && job.planned.plan.python_hook;
        if !could_be_surveyed && may_run_python(request, &job.planned.command) {
            let all = USES_OF_UNSURVEYED_PYTHON.map(String::from);
            job.words.extend(all);
        }
        job.add_command(request);
        job.add_size(&ranks);
        job
    }

    pub fn has(&self, word: &str) -> bool {
        self.words.contains(word)
    }

    fn add_if(&mut self, is_so: bool, word: &str) {
        if is_so {
            self.words.insert(word.into());
        }
    }

    /// Whether the command itself starts that server, so that an argument reaches it.
    pub fn starts(&self, server: &str) -> bool {
        let mut names = program_names(&self.planned.command);
        names.any(|name| {
            let mut patterns = SWITCHES.servers[server].iter();
            patterns.any(|pattern| text::fits(pattern, &name))
        })
    }

    /// Why an argument at the end of the command would not reach the program.
    pub fn why_no_arguments(&self) -> Option<&'static str> {
        let found = &self.planned.command;
        let words = Vec::from_iter(found.words.iter().filter_map(|word| word.as_plain()));
        let is_shell_line = |pair: &[&OsString]| {
            is_a_shell(pair[0].as_ref())
                && text::regex!("^-[a-z]*c$").is_match(&pair[1].to_string_lossy())
        };
        if words.iter().any(|word| *word == notebook::run::COMMAND) {
            Some("a notebook takes no arguments")
        } else if words.windows(2).any(is_shell_line) && !self.code.contains("$@") {
            Some("an argument would go to the shell, and not to the program in its line")
        } else {
            None
        }
    }

    /// What a rank's variable holds as the job starts, with no switch on.
    pub fn value_of(&self, name: &str) -> Option<String> {
        let inherited = self.planned.inherited(name);
        let mut variables = self.planned.plan.variables.iter();
        let changed = variables
            .find(|variable| variable.name == name)
            .and_then(|variable| plan::setting(variable, inherited.as_deref(), &Place::default()));
        changed.map(|setting| setting.value).or(inherited)
    }

    fn add_command(&mut self, request: &Request) {
        for flag in ProgramFlag::all_in(&text::lossy_words(&request.command)) {
            self.words.insert(flag.written().replace('_', "-"));
            self.words.insert(flag.name.replace('_', "-"));
        }
        for name in &SWITCHES.list_variables {
            let list = self.value_of(name).unwrap_or_default().replace(' ', "");
            let items = list.split(',').map(|item| format!("{name} has {item}"));
            self.words.extend(items);
        }
        for server in SWITCHES.servers.keys() {
            let imports = [format!("import {server}"), format!("from {server}")];
            let is_imported = imports.iter().any(|line| self.code.contains(line));
            // With a survey, the variables that this version reads are known.
            let is_unread = !self.is_surveyed || !self.has(server);
            let is_run = self.starts(server) || is_imported;
            self.add_if(is_run && is_unread, &format!("maybe-{server}"));
        }
    }

    fn add_size(&mut self, ranks: &[std::path::PathBuf]) {
        let found = &self.planned.command;
        let mut several_nodes = found.several_nodes;
        let mut several_ranks = match found.ranks_asked {
            Some(count) => count > 1,
            None => ranks.is_empty() && !found.launchers.is_empty(),
        };
        let mut hosts = BTreeSet::new();
        for rank in ranks {
            let status: Status = rundir::read_json(&rank.join(rundir::STATUS)).unwrap_or_default();
            let size = status.place.world_size.unwrap_or(1);
            several_nodes |= status.place.local_size.is_some_and(|here| here < size);
            let groups = notes::group_memberships(rank);
            several_ranks |= size > 1 || groups.values().any(|group| group.world_size > 1);
            hosts.insert(status.host);
        }
        several_nodes |= hosts.len() > 1;

        let shares_a_process = if self.is_surveyed && self.has("torch") {
            self.has("data-parallel")
        } else {
            !several_ranks
        };
        let visible = self.value_of(gpu::VISIBLE_DEVICES);
        let gpus = || visible.map_or_else(gpu::visible_count, |list| gpu::count_in(&list));
        self.add_if(shares_a_process && gpus() > 1, "gpus-in-one-process");
        let uses_gpus = self.has("torch-cuda") || !self.has("torch");
        self.add_if(uses_gpus && several_ranks, "nccl");
        self.add_if(uses_gpus && several_nodes, "nccl-between-nodes");
        self.add_if(several_nodes, "several-nodes");
        self.add_if(
            self.is_surveyed && !several_ranks && self.has("torch-cuda"),
            "one-rank",
        );
    }
}

fn program_names(found: &Recognised) -> impl Iterator<Item = String> {
    let programs = found.programs.iter();
    programs.map(|program| rundir::name_of(program.as_ref()))
}

fn is_a_shell(program: &Path) -> bool {
    SWITCHES.shells.contains(&rundir::name_of(program))
}

/// Only a compiled program is known not to.
fn may_run_python(request: &Request, found: &Recognised) -> bool {
    let is_a_script = |program: &OsString| match which::which(program) {
        Ok(path) => python::is_python(&path) || is_a_shell(&path) || rundir::has_shebang(&path),
        Err(_) => true,
    };
    let mut words = request.command.iter();
    found.programs.iter().any(is_a_script) || words.any(|word| notebook::is_notebook(word.as_ref()))
}

/// Python's code, and that of a shell script which the command runs.
fn code_of(request: &Request, found: &Recognised) -> String {
    let mut code = plan::code_of(request, found);
    let mut scripts: Vec<_> = found.programs.iter().flat_map(which::which).collect();
    scripts.retain(|path| rundir::has_shebang(path));
    for pair in request.command.windows(2) {
        if is_a_shell(pair[0].as_ref()) && Path::new(&pair[1]).is_file() {
            scripts.push(pair[1].clone().into());
        }
    }
    for script in scripts {
        code += &rundir::read_head(&script, plan::MOST_SOURCE_BYTES).unwrap_or_default();
    }
    code
}

/// All that the findings name, in lower case, for a switch's `clues` to be looked for in.
pub fn evidence_of(findings: &[Finding]) -> String {
    let mut parts: Vec<&str> = Vec::new();
    for finding in findings {
        let (record, attribution) = (&finding.record, &finding.attribution);
        parts.push(&record.message);
        parts.extend(record.kernel.as_deref());
        parts.extend(attribution.library.as_deref());
        parts.extend(attribution.library_call.as_deref());
        parts.extend(record.api.as_ref().and_then(|api| api.call.as_deref()));
        let stacks = [
            &record.device_stack,
            &record.host_stack,
            &record.nearby_stack,
        ];
        for frame in stacks.into_iter().flatten() {
            parts.extend(names_in(frame));
        }
    }
    parts.join("\n").to_lowercase()
}

/// The folders above a package are the user's, and their names mean nothing.
fn names_in(frame: &Frame) -> impl Iterator<Item = &str> {
    let file = frame.source.as_ref().map(|source| source.file.as_str());
    let installed = file.filter(|file| file.contains("-packages/"));
    let module = frame.module.as_deref().map(text::base_name);
    let names = [
        frame.function.as_deref(),
        module,
        installed.map(text::from_package),
    ];
    names.into_iter().flatten()
}
