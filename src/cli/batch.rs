//! `cutriage batch`.

use super::dry_run;
use super::shared::{self, Known, Tools};
use crate::batch::{self, Batch, Place, Task, slurm};
use crate::model::Shard;
use crate::plan::{Planned, Request};
use crate::profile::Config;
use crate::python::PythonHook;
use crate::rundir::{self, Roster};
use crate::{console, exit, runner, text};
use anyhow::{Context, Result};
use std::path::{Path, PathBuf};

#[derive(clap::Args)]
pub struct Args {
    /// The batch file
    file: PathBuf,
    /// Run only the jobs with these names, in which * stands for anything
    #[arg(value_name = "JOB")]
    names: Vec<String>,
    /// Where results go [default: a new folder under ./cutriage-runs]
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    /// The most jobs to run at once [default: as many as there are GPUs for, or 1]
    #[arg(long, short, value_name = "N", conflicts_with = "slurm")]
    jobs: Option<std::num::NonZeroUsize>,
    /// Run only the K-th of N stable parts; K counts from 1
    #[arg(long, value_name = "K/N", value_parser = parse_shard)]
    shard: Option<Shard>,
    /// Go on with the batch in --out, or with the last one, repeating no finished job
    #[arg(long)]
    resume: bool,
    /// Submit the jobs as Slurm job arrays, and wait for them
    #[arg(long)]
    slurm: bool,
    /// Pass an option to sbatch, as in --sbatch-arg=--partition=gpu; may be repeated
    #[arg(
        long,
        value_name = "OPTION",
        allow_hyphen_values = true,
        requires = "slurm"
    )]
    sbatch_arg: Vec<String>,
    /// Whether to load cutriage's hook into the job's Python
    #[arg(long, value_enum, default_value_t, value_name = "WHEN")]
    python_hook: PythonHook,
    /// Print each command and variable with its reason, and start no job
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    known: Known,
    #[command(flatten)]
    tools: Tools,
}

fn parse_shard(text: &str) -> Result<Shard, String> {
    let shard = text.split_once('/').and_then(|(index, count)| {
        Some(Shard {
            index: index.parse().ok()?,
            count: count.parse().ok()?,
            file: None,
            batch: None,
        })
    });
    shard
        .filter(|shard| (1..=shard.count).contains(&shard.index))
        .ok_or_else(|| "write it like 2/4, where the first number counts from 1".into())
}

impl Args {
    /// The options for each job's `cutriage run`, which has another working folder.
    fn shared(&self, config: &Config) -> Result<Vec<String>> {
        let no_config = PathBuf::from("/dev/null");
        let tools = [
            ("--sanitizer", &self.tools.sanitizer),
            ("--cuda-gdb", &self.tools.cuda_gdb),
        ]
        .into_iter()
        .filter_map(|(flag, path)| Some((flag, path.as_ref()?)));
        let files = self
            .known
            .suppressions
            .iter()
            .map(|file| ("--suppressions", file))
            .chain([("--config", config.path.as_ref().unwrap_or(&no_config))]);
        let option = |(flag, path): (&str, &PathBuf)| {
            Ok(format!(
                "{flag}={}",
                if path.exists() {
                    std::path::absolute(path)?
                } else {
                    path.clone()
                }
                .display()
            ))
        };
        let mut options = tools.chain(files).map(option).collect::<Result<Vec<_>>>()?;
        if self.python_hook == PythonHook::Off {
            options.push("--python-hook=off".into());
        }
        Ok(options)
    }

    fn plan(&self, task: &Task, config: &Config) -> Result<Planned> {
        let request = Request {
            sanitizer: self.tools.sanitizer.clone(),
            cuda_gdb: self.tools.cuda_gdb.clone(),
            python_hook: self.python_hook,
            ..task.request()
        };
        runner::plan(&request, config).with_context(|| format!("job {}", task.entry.id))
    }

    fn dry_run(&self, tasks: &[Task], config: &Config, sbatch: &[String]) -> Result<String> {
        let mut out = String::new();
        for task in tasks {
            let timeout = task.timeout.map_or("no time-out".into(), |limit| {
                format!("time-out {}", text::duration(limit.as_secs_f64()))
            });
            let folder = self
                .out
                .as_deref()
                .unwrap_or("cutriage-runs/NEW".as_ref())
                .join(rundir::JOBS)
                .join(&task.entry.folder);
            out += &format!(
                "{}\n",
                text::printable(&format!(
                    "== Job {}: in {}, {}, {timeout}",
                    task.entry.id,
                    task.cwd.display(),
                    text::count(task.gpus_wanted(), "GPU")
                ))
            );
            out += &dry_run::describe(
                &self.plan(task, config)?,
                Some(&folder),
                &task.env.clone().into_iter().collect::<Vec<_>>(),
            )?;
        }
        let arrays = slurm::arrays(tasks, sbatch)
            .into_iter()
            .filter(|_| self.slurm);
        Ok(out
            + &arrays
                .map(|(options, tasks)| {
                    format!(
                        "sbatch {}  # {}\n",
                        text::shell_line(options),
                        text::count(tasks.len(), "job")
                    )
                })
                .collect::<String>())
    }
}

pub fn main(args: Args) -> Result<i32> {
    let beside = std::path::absolute(&args.file)?
        .parent()
        .map(Path::to_owned)
        .unwrap_or_default();
    let config = Config::find(args.known.config.as_deref(), &beside)?;
    let config = if config.path.is_some() {
        config
    } else {
        args.known.config()?
    };
    let suppressions = args.known.rules(&config)?.unwrap_or_default();
    let options = args.known.analysis(&args.tools, None)?;
    let mut tasks = batch::file::read(&args.file, &config)?;
    let not_picked = batch::pick(&mut tasks, &args.names)?;
    tasks.retain(|task| {
        args.shard
            .as_ref()
            .is_none_or(|shard| batch::is_in_shard(task, shard))
    });
    let sbatch: Vec<String> = args
        .sbatch_arg
        .iter()
        .flat_map(|option| shlex::split(option).unwrap_or_else(|| vec![option.clone()]))
        .collect();
    if args.dry_run {
        return console::to_stdout(&args.dry_run(&tasks, &config, &sbatch)?).map(|()| exit::CLEAN);
    }
    // A missing sanitizer should stop the night at once. A job with a PATH of its own may bring one.
    let mut tried = std::collections::HashSet::new();
    let is_plain = |task: &&Task| {
        !args.slurm
            && !["PATH", "LD_LIBRARY_PATH", "CUDA_HOME"]
                .iter()
                .any(|name| task.env.contains_key(*name))
    };
    for task in tasks
        .iter()
        .filter(is_plain)
        .filter(|task| tried.insert((&task.entry.id.profile, &task.sanitizer_args)))
    {
        runner::prove_tool(&mut args.plan(task, &config)?)?;
    }
    let roster = Roster {
        file: rundir::shown(&args.file),
        shard: args.shard.clone(),
        suppressions,
        jobs: Vec::new(),
    };
    let place = if args.slurm {
        Place::Slurm(sbatch)
    } else {
        Place::Here(args.jobs.map(usize::from))
    };
    let (folder, report, signal) = Batch {
        tasks,
        not_picked,
        roster,
        shared: args.shared(&config)?,
        options: &options,
    }
    .run(args.out.as_deref(), args.resume, place)?;
    shared::print_report(&report, false, &folder)?;
    Ok(exit::after_running(&report, signal))
}
