//! Making the plan for a request.

use super::flags::FlagEffects;
use super::planned::{Planned, Request};
use super::{cache, container, flags, private, server, variables, warnings};
use crate::base::os;
use crate::knowledge::LAUNCHERS;
use crate::launch::launcher::{ContainerCommand, Recognised};
use crate::launch::profile::{Config, Profile};
use crate::launch::{launcher, toolkit};
use crate::model::{CommandLine, PythonHook};
use crate::privacy::Secrets;
use crate::rundir::{Engine, Flag, Plan};
use anyhow::{Result, bail};
use std::path::{Path, PathBuf};

pub fn make(request: &Request, config: &Config) -> Result<Planned> {
    private::refuse_masks(request)?;
    let mut found = recognise(request)?;
    if request.is_a_rank && found.launchers.is_empty() {
        found.rank_sources = LAUNCHERS.all_rank_variables();
    }
    refuse_ranks_that_cannot_be_told(request, &found)?;

    let mut typed_flags = found.sanitizer_flags.clone();
    typed_flags.extend(flags::from_sanitizer_args(&request.check.sanitizer_args)?);
    let mut profile = load_profile(request, &typed_flags, config)?;
    let effects = match profile.engine {
        Engine::Sanitizer => flags::settle(&mut profile, typed_flags, request)?,
        Engine::Coredump | Engine::Gdb => FlagEffects::default(),
    };
    variables::add_blocking(&mut profile, request.check.blocking, &found);
    let mut private = private::take_secrets(&mut profile);
    private.extend(private::secrets_of_traffic(&request.check));
    let secrets = Secrets::of_this_process(&request.words(), &private);

    let mut plan = plan_of(request, &profile, &found, &secrets)?;
    if found.mounts_our_tools && plan.engine == Engine::Sanitizer {
        plan.tool = container::sanitizer_to_mount(plan.tool.as_deref())?;
    }
    plan.narrowed_to = secrets.mask_command(&effects.narrowed_to);
    plan.private_words.clone_from(&config.private_words);
    cache::settle(&mut plan, request, &found);
    plan.warnings.extend(warnings::false_reports(&plan, None));
    plan.warnings.extend(effects.warnings);
    Ok(Planned {
        plan,
        description: profile.description,
        secrets,
        runs_here: !found.spans_nodes && !found.other_environment,
        suppression_files: effects.suppression_files,
        server: server::plan(&request.check, &request.command, &found)?,
        command: found,
        private_variables: private,
    })
}

fn recognise(request: &Request) -> Result<Recognised> {
    let command = launcher::with_interpreter(&request.command)?;
    let ours = CommandLine {
        check: request.check.portable(),
        ..CommandLine::default()
    };
    match launcher::recognise(&command, &ours.words()) {
        Ok(found) => Ok(found),
        Err(error) => match error.downcast_ref::<ContainerCommand>() {
            Some(container) => Err(container::refusal(container, request)?),
            None => Err(error),
        },
    }
}

/// A process tree with no rank counts as rank 0, so `--ranks` with any other number would check nothing of that rank.
fn refuse_ranks_that_cannot_be_told(request: &Request, found: &Recognised) -> Result<()> {
    let Some(ranks) = &request.check.ranks else {
        return Ok(());
    };
    let own_place = launcher::place(&found.rank_sources, os::variable);
    if !found.launchers.is_empty() || own_place.rank.is_some() || ranks == &[0] {
        return Ok(());
    }
    bail!(
        "--ranks needs a launcher that cutriage can get in front of, such as torchrun, mpirun or srun. \
         This command gets one sanitizer over all of its processes, and that cannot be kept to some of its ranks.\n\
         Drop --ranks, or put cutriage in front of the line that starts the ranks. --kernel makes a check faster here too"
    )
}

fn load_profile(request: &Request, typed_flags: &[Flag], config: &Config) -> Result<Profile> {
    let name = request
        .check
        .profile
        .as_deref()
        .or(flags::tool_in(typed_flags));
    let profile = Profile::load(name.unwrap_or("memcheck"), config)?;
    let needs_a_sanitizer = !typed_flags.is_empty() || !request.check.kernels.is_empty();
    if needs_a_sanitizer && profile.engine != Engine::Sanitizer {
        bail!(
            "the {} profile runs no sanitizer, so it takes no --kernel or sanitizer flags. Drop them, or use --profile memcheck",
            profile.name
        );
    }
    Ok(profile)
}

fn plan_of(
    request: &Request,
    profile: &Profile,
    found: &Recognised,
    secrets: &Secrets,
) -> Result<Plan> {
    let cwd = std::env::current_dir().unwrap_or_default();
    let assigned_python = found.assigned("PYTHON_EXEC").map(String::from);
    Ok(Plan {
        command: secrets.mask_command(&request.command),
        check: private::masked(&request.check, secrets)?,
        cwd: secrets.mask_text(&cwd.to_string_lossy()),
        started: jiff::Timestamp::now()
            .round(jiff::Unit::Second)?
            .to_string(),
        user: os::user_name(),
        home: os::variable("HOME"),
        host: os::host_name(),
        // JSON cannot hold a path that is not UTF-8.
        program: os::own_path().ok().filter(|path| path.to_str().is_some()),
        profile: profile.name.clone(),
        engine: profile.engine,
        flags: profile.flags.clone(),
        variables: profile.variables.clone(),
        tool: named_tool(request, profile.engine, found),
        only_ranks: request.check.ranks.clone(),
        launchers: found.launchers.clone(),
        rank_sources: found.rank_sources.clone(),
        ranks_asked: found.ranks_asked,
        spans_nodes: found.spans_nodes,
        python: found.python_of.as_deref().and_then(toolkit::python::behind),
        python_exec: assigned_python.or_else(|| os::variable("PYTHON_EXEC")),
        python_hook: request.check.python_hook == PythonHook::On,
        warnings: found.warnings.clone(),
        suppressions: request.suppressions.clone(),
        ..Plan::default()
    })
}

/// The sanitizer or debugger that the user named. A path is made absolute, since ranks may start in another folder.
fn named_tool(request: &Request, engine: Engine, found: &Recognised) -> Option<PathBuf> {
    let is_a_path = |tool: &Path| tool.components().count() > 1;
    let in_command = found.sanitizer.as_ref().map(PathBuf::from);
    let in_command = in_command.filter(|tool| is_a_path(tool));
    let tool = match engine {
        Engine::Sanitizer => request.sanitizer.clone().or(in_command)?,
        Engine::Gdb => request.cuda_gdb.clone()?,
        Engine::Coredump => return None,
    };
    if is_a_path(&tool) {
        return Some(std::path::absolute(&tool).unwrap_or(tool));
    }
    Some(tool)
}

/// Nothing unless the command starts a known server, and settles where that will listen.
pub fn known_health_url(request: &Request, config: &Config) -> Result<Option<String>> {
    let found = make(request, config)?.command;
    Ok(server::known_url(&request.command, &found).map(|url| url.to_string()))
}
