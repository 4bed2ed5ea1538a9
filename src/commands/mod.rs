//! The command line: a file or folder for each subcommand.

mod batch;
mod consent;
mod doctor;
mod dry_run;
mod explain;
mod hidden;
mod hunt;
mod isolate;
mod kernel;
mod last_run;
mod report;
mod run;
mod runner;
mod series;
mod shared;
mod stacks;
mod step_summary;
mod ticket;
mod watch;

use crate::base::{console, exit};
use crate::model::SUBCOMMANDS;
use crate::supervise::debug_log;
use crate::supervise::debug_log::ProcessRole;
use anyhow::Result;
use clap::{CommandFactory, Parser, Subcommand};
use std::ffi::OsString;

const EXAMPLES: &str = "\
Examples:
  cutriage accelerate launch train.py        check every rank; name the kernel and address
  cutriage torchrun --nproc-per-node 8 a.py  the same for torchrun, mpirun, srun, deepspeed...
  cutriage train.py                          or a script by itself, or a notebook
  cutriage --profile racecheck ./app         look for races instead
  cutriage report slurm-1234.out             find the first real fault in a log that you have
  cutriage hunt python train.py              catch a fault that comes one run in ten
  cutriage watch python train.py             run at full speed; speak only if the job fails
  cutriage explain                           name the last run's PyTorch operator; write a reproducer
  cutriage isolate                           find the setting that makes the last run's fault go away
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
    Run(run::RunArgs),
    /// Analyse run folders, sanitizer XML, logs, notebooks, core dumps or bundles
    Report(report::ReportArgs),
    /// Run a production job at full speed; if it fails, say why and whether to start it again
    Watch(watch::command::WatchArgs),
    /// Repeat a job cheaply until it faults, then pin the fault down
    Hunt(hunt::HuntArgs),
    /// Rerun a PyTorch job to find the operator, tensor and bad value, and write a reproducer
    Explain(explain::command::ExplainArgs),
    /// Rerun a failing job with settings changed, to find the one that makes the fault go away
    Isolate(isolate::command::IsolateArgs),
    /// Run many jobs, and tell new findings from known ones
    Batch(batch::command::BatchArgs),
    /// Write what a bug ticket needs, safe to post in public
    Ticket(ticket::command::TicketArgs),
    /// Show where each rank of a running job is, and which one the others wait for
    Stacks(stacks::StacksArgs),
    /// Say whether this machine can check a job, and what to do if not
    Doctor(doctor::command::DoctorArgs),
    /// Add a Jupyter kernel that shows the report under the cell that faulted
    InstallKernel(kernel::InstallKernelArgs),
    /// See it work: on your GPU, or else on a sample
    Demo(doctor::command::DemoArgs),
    /// Check one rank, for a launcher in which you place cutriage by hand
    Rank(hidden::RankArgs),
    /// Print completions for a shell
    Completions { shell: clap_complete::Shell },
    /// Print the man page
    Man,
    /// Print the JSON schema of report.json
    Schema,
}

fn man_page() -> Result<String> {
    let mut cli = Cli::command();
    cli.build();
    let with_examples = cli
        .clone()
        .after_help(format!("{EXAMPLES}\n\n{EXIT_CODES}"));
    let mut page = Vec::new();
    clap_mangen::Man::new(with_examples).render(&mut page)?;
    let mut page = String::from_utf8(page)?;
    for subcommand in cli.get_subcommands() {
        // Every subcommand has --help.
        if subcommand.get_arguments().count() > 1 {
            page += &options_section(subcommand)?;
        }
    }
    Ok(page)
}

fn options_section(subcommand: &clap::Command) -> Result<String> {
    let mut section = Vec::new();
    clap_mangen::Man::new(subcommand.clone()).render_options_section(&mut section)?;
    let name = subcommand.get_name().to_uppercase();
    let heading = format!(".SH \"OPTIONS OF {name}\"");
    Ok(String::from_utf8(section)?.replace(".SH OPTIONS", &heading))
}

fn completions(shell: clap_complete::Shell) -> Result<String> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "cutriage", &mut script);
    Ok(String::from_utf8(script)?)
}

fn report_schema() -> Result<String> {
    let settings = schemars::generate::SchemaSettings::draft2020_12().for_serialize();
    let schema = settings
        .into_generator()
        .into_root_schema_for::<crate::model::ReportData>();
    Ok(serde_json::to_string_pretty(&schema)? + "\n")
}

fn print(text: &str) -> Result<i32> {
    console::to_stdout(text)?;
    Ok(exit::CLEAN)
}

/// Whether the first word starts a launch command or one of `run`'s options, with `run` left out.
fn implies_run(first: &OsString) -> bool {
    let first = first.to_string_lossy();
    let is_own_flag = ["-h", "--help", "-V", "--version"].contains(&&*first);
    !is_own_flag && !SUBCOMMANDS.contains(&&*first)
}

fn run_command(command: Command) -> Result<i32> {
    debug_log::start(match command {
        Command::Rank(_) => ProcessRole::Wrapper,
        _ => ProcessRole::Supervisor,
    });
    let only_prints = matches!(
        command,
        Command::Completions { .. } | Command::Man | Command::Schema
    );
    if !only_prints && !matches!(command, Command::Rank(_)) {
        crate::keeping::finish_earlier_attempts();
    }
    match command {
        Command::Run(args) => run::main(args),
        Command::Report(args) => report::main(args),
        Command::Watch(args) => watch::command::main(args),
        Command::Hunt(args) => hunt::main(args),
        Command::Explain(args) => explain::command::main(args),
        Command::Isolate(args) => isolate::command::main(args),
        Command::Batch(args) => batch::command::main(args),
        Command::Ticket(args) => ticket::command::main(args),
        Command::Stacks(args) => stacks::main(args),
        Command::Doctor(args) => doctor::command::main(args),
        Command::InstallKernel(args) => kernel::install(args),
        Command::Demo(args) => doctor::command::demo(args),
        Command::Rank(args) => hidden::by_hand(args),
        Command::Completions { shell } => print(&completions(shell)?),
        Command::Man => print(&man_page()?),
        Command::Schema => print(&report_schema()?),
    }
}

fn dispatch(mut words: Vec<OsString>) -> Result<i32> {
    if let Some(result) = hidden::run(words.get(1..).unwrap_or_default()) {
        return result;
    }
    if words.get(1).is_some_and(implies_run) {
        words.insert(1, "run".into());
    }
    match Cli::try_parse_from(words) {
        Ok(cli) => run_command(cli.command),
        Err(usage) => {
            let _ = usage.print();
            // clap also gives help and the version as an error, though for stdout.
            if usage.use_stderr() {
                Ok(exit::OUR_ERROR)
            } else {
                Ok(exit::CLEAN)
            }
        }
    }
}

pub fn main() -> i32 {
    match dispatch(std::env::args_os().collect()) {
        Ok(code) => code,
        Err(error) => {
            console::error(&error);
            match error.downcast_ref::<exit::NotStarted>() {
                Some(not_started) => not_started.code,
                None => exit::OUR_ERROR,
            }
        }
    }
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

#[cfg(test)]
#[test]
fn a_printed_command_has_each_option_that_its_subcommand_takes_and_no_other() {
    use crate::model::{CheckOptions, CommandLine};
    let line = "--profile p --ranks 0 --launch-blocking on --python-hook off --kernel k --all-kernels --keep-cache \
        --sanitizer-arg=-x --ready http://a --client c --config c --suppressions s --baseline b --sanitizer x --cuda-gdb y --fail-fast";
    let check = CheckOptions {
        timeout: Some(1.0),
        silence_timeout: Some(1.0),
        ..CheckOptions::from_words(&shlex::split(line).unwrap())
    };
    for name in ["run", "watch", "hunt", "explain", "isolate"] {
        let printed = CommandLine {
            own_words: vec![name.into()],
            check: check.clone(),
            dropped: Vec::new(),
            command: vec!["job".into()],
        };
        let cli = Cli::command();
        let taken: Vec<&str> = cli
            .find_subcommand(name)
            .unwrap()
            .get_arguments()
            .filter_map(clap::Arg::get_long)
            .collect();
        for option in check.typed() {
            assert_eq!(
                printed.words().contains(&option.words[0]),
                taken.contains(&&option.name[2..]),
                "{name} {}",
                option.name
            );
        }
        assert!(Cli::try_parse_from(printed.words()).is_ok());
    }
}
