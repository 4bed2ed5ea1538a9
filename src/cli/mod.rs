//! The command line: a file for each subcommand.

mod batch;
mod doctor;
mod dry_run;
mod hunt;
mod rank;
mod report;
mod run;
mod shared;
mod ticket;

use crate::plan::{PART_VARIABLE, RANK_COMMAND, SUBCOMMANDS};
use crate::supervise::keeper;
use crate::{console, exit, toolkit};
use anyhow::Result;
use clap::{CommandFactory, Parser, Subcommand};
use std::ffi::OsString;
use std::path::Path;

const EXAMPLES: &str = "\
Examples:
  cutriage accelerate launch train.py        check every rank; name the kernel and address
  cutriage torchrun --nproc-per-node 8 a.py  the same for torchrun, mpirun, srun, deepspeed...
  cutriage --profile racecheck ./app         look for races instead
  cutriage report slurm-1234.out             find the first real fault in a log that you have
  cutriage hunt python train.py              catch a fault that comes one run in ten
  cutriage ticket                            write a bug report from the last run
  cutriage doctor                            can this machine check a job?";

const EXIT_CODES: &str = "\
Exit codes: 0 clean, 98 inconclusive, 99 fault, 124 timed out, 125 cutriage's own error, 126 or 127 COMMAND \
cannot be run, 128+N stopped by signal N. Otherwise a failed program's own. `cutriage run --help` lists the options.";

/// Put one word in front of a GPU job, and get the kernel and address that killed it.
#[derive(Parser)]
#[command(
    version,
    before_help = EXAMPLES,
    after_help = EXIT_CODES,
    arg_required_else_help = true,
    override_usage = "cutriage [run] [OPTIONS] [--] COMMAND...\n       cutriage SUBCOMMAND [OPTIONS]"
)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Check a launch command, taken unchanged (the default)
    Run(run::Args),
    /// Analyse run folders, sanitizer XML, logs, notebooks, core dumps or bundles
    Report(report::Args),
    /// Repeat a job cheaply until it faults, then pin the fault down
    Hunt(hunt::Args),
    /// Run many jobs, and tell new findings from known ones
    Batch(batch::BatchArgs),
    /// Write what a bug ticket needs, safe to post in public
    Ticket(ticket::TicketArgs),
    /// Say whether this machine can check a job, and what to do if not
    Doctor(doctor::Args),
    /// See it work: on your GPU, or else on a sample
    Demo(doctor::DemoArgs),
    /// Check one rank, for a launcher in which you place cutriage by hand
    Rank(rank::Args),
    /// Print completions for a shell
    Completions { shell: clap_complete::Shell },
    /// Print the man page
    Man,
    /// Print the JSON schema of report.json
    Schema,
}

fn man_page() -> Result<String> {
    let (mut page, mut cli) = (Vec::new(), Cli::command());
    cli.build();
    clap_mangen::Man::new(
        cli.clone()
            .after_help(format!("{EXAMPLES}\n\n{EXIT_CODES}")),
    )
    .render(&mut page)?;
    for subcommand in cli
        .get_subcommands()
        .filter(|subcommand| subcommand.get_arguments().count() > 1)
    {
        let mut options = Vec::new();
        clap_mangen::Man::new(subcommand.clone()).render_options_section(&mut options)?;
        page.extend(
            String::from_utf8(options)?
                .replace(
                    ".SH OPTIONS",
                    &format!(
                        ".SH \"OPTIONS OF {}\"",
                        subcommand.get_name().to_uppercase()
                    ),
                )
                .bytes(),
        );
    }
    Ok(String::from_utf8(page)?)
}

fn dispatch(mut words: Vec<OsString>) -> Result<i32> {
    let first = words.get(1).map(|word| word.to_string_lossy().into_owned());
    // The commands that cutriage starts itself are read by hand: a launcher's own parser would take a `--` from them.
    match (first.as_deref(), words.get(2..).unwrap_or_default()) {
        (Some(RANK_COMMAND), [part, mode, program @ ..]) => {
            return rank::from_launcher(part.as_ref(), mode == "python", false, program);
        }
        (Some(keeper::COMMAND), rest) => return keeper::run(rest),
        (Some(toolkit::PROBE), [answer]) => {
            return toolkit::report_probe(answer.as_ref()).map(|()| 0);
        }
        (Some(crate::batch::slurm::COMMAND), [file]) => {
            return crate::batch::slurm::run_task(file.as_ref());
        }
        (Some(crate::doctor::selftest::COMMAND), []) => return crate::doctor::selftest::overrun(),
        _ => {}
    }
    if let Some(part) = std::env::var_os(PART_VARIABLE).filter(|_| first.as_deref() == Some("-u")) {
        return rank::from_launcher(Path::new(&part), true, true, &words[1..]);
    }
    if first.is_some_and(|first| {
        !SUBCOMMANDS.contains(&first.as_str())
            && !["-h", "--help", "-V", "--version"].contains(&first.as_str())
    }) {
        words.insert(1, "run".into());
    }
    let print = |text: String| console::to_stdout(&text).map(|()| exit::CLEAN);
    match Cli::try_parse_from(words).map(|cli| cli.command) {
        Ok(Command::Run(args)) => run::main(args),
        Ok(Command::Report(args)) => report::main(args),
        Ok(Command::Hunt(args)) => hunt::main(args),
        Ok(Command::Batch(args)) => batch::main(args),
        Ok(Command::Ticket(args)) => ticket::main(args),
        Ok(Command::Doctor(args)) => doctor::main(args),
        Ok(Command::Demo(args)) => doctor::demo(args),
        Ok(Command::Rank(args)) => rank::by_hand(args),
        Ok(Command::Completions { shell }) => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "cutriage", &mut script);
            print(String::from_utf8(script)?)
        }
        Ok(Command::Man) => print(man_page()?),
        Ok(Command::Schema) => {
            let generator = schemars::generate::SchemaSettings::draft2020_12()
                .for_serialize()
                .into_generator();
            print(
                serde_json::to_string_pretty(
                    &generator.into_root_schema_for::<crate::model::Report>(),
                )? + "\n",
            )
        }
        Err(usage) => {
            let _ = usage.print();
            Ok(if usage.use_stderr() {
                exit::OUR_ERROR
            } else {
                exit::CLEAN
            })
        }
    }
}

pub fn main() -> i32 {
    dispatch(std::env::args_os().collect()).unwrap_or_else(|error| {
        console::error(&error);
        error
            .downcast_ref::<exit::NotStarted>()
            .map_or(exit::OUR_ERROR, |not_started| not_started.code)
    })
}

#[cfg(test)]
#[test]
fn the_list_of_subcommands_is_whole() {
    let mut cli = Cli::command();
    cli.build();
    assert_eq!(
        cli.get_subcommands()
            .map(clap::Command::get_name)
            .collect::<Vec<_>>(),
        SUBCOMMANDS
    );
}
