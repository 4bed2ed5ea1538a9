//! `--dry-run`: every command and variable, and why.

use crate::console::{BOLD, DIM};
use crate::knowledge::GPUS;
use crate::model::Setting;
use crate::plan::{self, BLOCKING, Planned};
use crate::python;
use crate::rundir::{self, Change, Engine, Place};
use crate::supervise::{debugger, dumps};
use crate::text::{self, printable, quote, shell_line};
use crate::toolkit::{self, Sanitizer};
use crate::{os, privacy};
use anyhow::Result;
use std::path::Path;

fn section(title: &str, rows: &[(String, String)]) -> String {
    let width = rows
        .iter()
        .map(|(what, _)| what.chars().count())
        .filter(|width| *width <= 48)
        .max()
        .unwrap_or(0);
    let row = |(what, why): &(String, String)| match why.as_str() {
        "" => format!("  {what}\n"),
        why => format!("  {what:width$}  {DIM}# {}{DIM:#}\n", printable(why)),
    };
    format!(
        "{BOLD}{}{BOLD:#}\n{}\n",
        printable(title),
        rows.iter().map(row).collect::<String>()
    )
}

fn tool_rows(planned: &Planned, rank_folder: &Path) -> Vec<(String, String)> {
    let plan = &planned.plan;
    let program = (
        "PROGRAM ARGS...".to_owned(),
        "the rank's own command, unchanged".to_owned(),
    );
    let rows = match plan.engine {
        Engine::Coredump => Ok(Vec::new()),
        Engine::Gdb => toolkit::required_cuda_gdb(plan.tool.as_deref()).map(|gdb| {
            let words = debugger::words(
                &gdb,
                &rundir::shown(&rank_folder.join(rundir::GDB_LOG)),
                &["/bin/sh".into()],
                debugger::DebuggerMode::Batch,
            );
            vec![(
                shell_line(&words[..words.len() - 1]),
                "runs it, and prints a backtrace where it stops".into(),
            )]
        }),
        Engine::Sanitizer => Sanitizer::choose(plan.tool.as_deref()).and_then(|sanitizer| {
            let flags = sanitizer
                .spell(&plan.flags)?
                .into_iter()
                .filter(|(words, _)| !words.is_empty());
            let flags =
                flags.map(|(words, flag)| (format!("  {}", shell_line(words)), flag.why.clone()));
            let files = (
                format!("  {}", shell_line(sanitizer.output_flags(rank_folder))),
                "fresh files for each rank and restart".into(),
            );
            Ok([(
                quote(&sanitizer.path),
                GPUS.release_name(&sanitizer.version),
            )]
            .into_iter()
            .chain(flags)
            .chain([files])
            .collect())
        }),
    };
    let mut rows = rows.unwrap_or_else(|error| {
        let flags = plan.flags.iter().map(|flag| {
            (
                format!("  --{} {}", flag.name, quote(&flag.value)),
                flag.why.clone(),
            )
        });
        let tool = if plan.engine == Engine::Gdb {
            toolkit::CUDA_GDB
        } else {
            toolkit::SANITIZER
        };
        [(tool.to_owned(), format!("not usable here: {error:#}"))]
            .into_iter()
            .chain(flags)
            .collect()
    });
    rows.push(program);
    rows
}

/// `extra` are variables that the job gets from a batch file.
pub fn describe(
    planned: &Planned,
    out: Option<&Path>,
    extra: &[(String, String)],
) -> Result<String> {
    let plan = &planned.plan;
    let folder = std::path::absolute(out.unwrap_or("cutriage-runs/NEW".as_ref()))?;
    let rank_folder = folder.join(rundir::RANKS).join("N");
    let launch = planned.launch(&os::own_path()?, &folder.join(rundir::PARTS).join("ID"));
    let shown = |name: &str, value: &str| {
        format!(
            "{}={}",
            printable(name),
            quote(if crate::privacy::PRIVACY.looks_secret(name) {
                privacy::MASK
            } else {
                value
            })
        )
    };
    let hooks = launch.variables.iter().map(|(name, value)| {
        (
            shown(&name.to_string_lossy(), &value.to_string_lossy()),
            "for the launcher to pass on, or to start each rank through cutriage".into(),
        )
    });
    let mut command: Vec<(String, String)> = extra
        .iter()
        .map(|(name, value)| (shown(name, value), "from the batch file".into()))
        .chain(hooks)
        .collect();
    command.push((
        shell_line(planned.secrets.mask_command(&launch.words)),
        String::new(),
    ));

    let mut variables = Vec::new();
    for variable in &plan.variables {
        let current = extra
            .iter()
            .find(|(name, _)| *name == variable.name)
            .map(|(_, value)| value.clone())
            .or_else(|| planned.inherited(&variable.name));
        variables.extend(
            match (
                plan::setting(variable, current.as_deref(), &Place::default()),
                current,
            ) {
                (Some(Setting { name, value, why }), _) if value.is_empty() => {
                    Some((format!("unset {name}"), why))
                }
                (Some(Setting { name, value, why }), _) => Some((shown(&name, &value), why)),
                (None, Some(value)) if !matches!(variable.change, Change::Without(_)) => {
                    Some((shown(&variable.name, &value), "your own value, kept".into()))
                }
                (None, _) => None,
            },
        );
    }
    let dump_files = (plan.engine == Engine::Coredump)
        .then(|| dumps::settings(&rank_folder))
        .into_iter()
        .flatten();
    variables.extend(dump_files.map(|setting| (shown(&setting.name, &setting.value), setting.why)));
    let python_path = match extra.iter().find(|(name, _)| name == python::SEARCH_PATH) {
        Some((_, value)) => Some(value.clone()),
        None => planned.inherited(python::SEARCH_PATH),
    };
    for setting in python::shown_settings(plan, &folder, python_path.as_deref()) {
        variables.push((shown(&setting.name, &setting.value), setting.why));
    }
    if !plan
        .variables
        .iter()
        .any(|variable| variable.name == BLOCKING)
    {
        let why = if plan.engine == Engine::Coredump {
            "it could hide a timing bug"
        } else {
            "it can deadlock NCCL across nodes"
        };
        variables.push((format!("({BLOCKING} is left alone)"), why.into()));
    }
    let each = if plan.launchers.is_empty() {
        "The whole process tree".into()
    } else {
        format!("Each rank of {}", text::and_list(&plan.launchers))
    };
    let only = plan
        .only_ranks
        .as_ref()
        .map(|ranks| format!(" (only {})", text::rank_list(ranks)))
        .unwrap_or_default();
    let warnings: String = plan
        .warnings
        .iter()
        .map(|note| {
            printable(&format!(
                "Warning: {}. {}",
                note.message,
                note.fix.as_deref().unwrap_or_default()
            ))
            .into_owned()
                + "\n"
        })
        .collect();
    Ok(format!(
        "{BOLD}Profile {}{BOLD:#}: {}\n\n",
        printable(&plan.profile),
        printable(&planned.description)
    ) + &section("The command that starts", &command)
        + &section(
            &format!("{each}{only} runs as"),
            &tool_rows(planned, &rank_folder),
        )
        + &section("With these variables", &variables)
        + &warnings)
}
