//! `cutriage batch`, from its file to its report.

use super::enrol::Enrolment;
use super::expand::TaskList;
use super::local::GpuPool;
use super::process::{JobSettings, KnownCulprits};
use super::progress::Progress;
use super::task::Task;
use super::{digests, expand, local, progress, slurm};
use crate::base::{console, exit, text};
use crate::commands::shared::{Known, Tools};
use crate::commands::{dry_run, runner, shared};
use crate::diagnose::ReadOptions;
use crate::judge::judge;
use crate::launch::plan::{Planned, Request};
use crate::launch::profile::Config;
use crate::launch::toolkit::environment::{Recorder, git_commit, git_top};
use crate::model::{PythonHook, Shard};
use crate::privacy::Secrets;
use crate::rundir;
use crate::rundir::{FolderKind, Manifest, Roster};
use anyhow::{Context, Result, bail, ensure};
use std::collections::HashSet;
use std::ffi::OsString;
use std::fs::{File, TryLockError};
use std::path::{Path, PathBuf};

/// A job that sets one of these may bring its own sanitizer.
const TOOL_VARIABLES: [&str; 4] = ["PATH", "LD_LIBRARY_PATH", "CUDA_HOME", "CUDA_PATH"];

#[derive(clap::Args)]
pub struct BatchArgs {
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
    if let Some((index, count)) = text.split_once('/')
        && let Ok(index) = index.parse()
        && let Ok(count) = count.parse()
        && (1..=count).contains(&index)
    {
        return Ok(Shard {
            index,
            count,
            file: None,
            batch: None,
            commit: None,
        });
    }
    Err("write it like 2/4, where the first number counts from 1".into())
}

/// `flag=path`, for a process that has another working folder.
fn path_option(flag: &str, path: &Path) -> Result<OsString> {
    let mut option = OsString::from(format!("{flag}="));
    // What is no file here may be a program's name, to be found on PATH.
    if path.exists() {
        option.push(std::path::absolute(path)?);
    } else {
        option.push(path);
    }
    Ok(option)
}

impl BatchArgs {
    /// The one nearest to the batch file, or else to the working folder.
    fn config(&self) -> Result<Config> {
        let mut folder = std::path::absolute(&self.file)?;
        folder.pop();
        let config = Config::find(self.known.config.as_deref(), &folder)?;
        if config.path.is_some() {
            return Ok(config);
        }
        self.known.config()
    }

    /// The options for each job's `cutriage run`.
    fn run_options(&self, config: &Config) -> Result<Vec<OsString>> {
        let mut options = Vec::new();
        if let Some(path) = &self.tools.sanitizer {
            options.push(path_option("--sanitizer", path)?);
        }
        if let Some(path) = &self.tools.cuda_gdb {
            options.push(path_option("--cuda-gdb", path)?);
        }
        for path in &self.known.suppressions {
            options.push(path_option("--suppressions", path)?);
        }
        // With no file named, a job would find one near its own working folder.
        let config_path = config.path.as_deref().unwrap_or("/dev/null".as_ref());
        options.push(path_option("--config", config_path)?);
        if self.python_hook == PythonHook::Off {
            options.push("--python-hook=off".into());
        }
        Ok(options)
    }

    fn sbatch_options(&self) -> Vec<String> {
        let mut options = Vec::new();
        for given in &self.sbatch_arg {
            options.extend(shlex::split(given).unwrap_or_else(|| vec![given.clone()]));
        }
        options
    }

    /// The folder of the earlier try to go on with, if there is one.
    fn folder_to_resume(&self) -> Option<PathBuf> {
        if !self.resume {
            return None;
        }
        let folder = match &self.out {
            Some(out) => out.clone(),
            None => rundir::last_run(Some(FolderKind::Batch))?,
        };
        if !folder.join(rundir::MANIFEST).exists() {
            return None;
        }
        Some(folder)
    }

    /// The working folder's, or else the batch file's.
    fn repository(&self) -> Option<PathBuf> {
        let of_file = || git_top(std::path::absolute(&self.file).ok()?.parent()?);
        git_top(".".as_ref()).or_else(of_file)
    }

    /// Each job's own digest tells whether a change to these bears on it.
    fn job_definitions(&self, config: &Config) -> Vec<PathBuf> {
        let files = [&self.file].into_iter().chain(&config.path);
        files.filter_map(|file| file.canonicalize().ok()).collect()
    }

    /// Still without its jobs.
    fn roster(&self, list: &TaskList, config: &Config) -> Result<Roster> {
        let mut shard = self.shard.clone();
        if let Some(shard) = &mut shard {
            shard.batch = Some(list.digest.clone());
        }
        let repository = self.repository();
        Ok(Roster {
            file: rundir::shown(&self.file),
            commit: repository.as_deref().and_then(git_commit),
            edits: repository
                .and_then(|top| digests::of_edits(&top, &self.job_definitions(config))),
            shard,
            suppressions: self.known.rules(config)?.unwrap_or_default(),
            jobs: Vec::new(),
        })
    }

    fn plan(&self, task: &Task, config: &Config) -> Result<Planned> {
        let mut request = Request {
            sanitizer: self.tools.sanitizer.clone(),
            cuda_gdb: self.tools.cuda_gdb.clone(),
            ..task.request()
        };
        request.check.python_hook = self.python_hook;
        runner::plan(&request, config).with_context(|| format!("job {}", task.entry.id))
    }

    /// A missing sanitizer should stop the night at once.
    fn prove_tools(&self, tasks: &[Task], config: &Config) -> Result<()> {
        let mut tried = HashSet::new();
        for task in tasks {
            let has_own_tools = TOOL_VARIABLES
                .iter()
                .any(|name| task.env.contains_key(*name));
            if !has_own_tools && tried.insert((&task.entry.id.profile, &task.sanitizer_args)) {
                self.plan(task, config)?.prove_tool()?;
            }
        }
        Ok(())
    }

    fn describe_task(&self, task: &Task, config: &Config) -> Result<String> {
        let timeout = match task.timeout {
            Some(limit) => format!("time-out {}", text::duration(limit.as_secs_f64())),
            None => "no time-out".into(),
        };
        let heading = format!(
            "== Job {}: in {}, {}, {timeout}",
            task.entry.id,
            task.cwd.display(),
            text::count(task.gpus_wanted(), "GPU")
        );
        let folder = task.folder(self.out.as_deref().unwrap_or("cutriage-runs/NEW".as_ref()));
        let planned = self.plan(task, config)?;
        let details = dry_run::describe(&planned, Some(&folder), &task.variables())?;
        Ok(format!("{}\n{details}", text::printable(&heading)))
    }

    fn describe(&self, tasks: &[Task], config: &Config) -> Result<String> {
        let mut description = String::new();
        for task in tasks {
            description += &self.describe_task(task, config)?;
        }
        if self.slurm {
            for array in slurm::plan_arrays(tasks, &self.sbatch_options()) {
                let options =
                    text::shell_line(Secrets::default().mask_command(&array.sbatch_options));
                let jobs = text::count(array.task_count(), "job");
                description += &format!("sbatch {options}  # {jobs}\n");
            }
        }
        Ok(description)
    }

    /// Returns the signal that stopped the batch.
    fn run_tasks(
        &self,
        tasks: &[Task],
        settings: &JobSettings,
        mut progress: Progress,
    ) -> Result<Option<i32>> {
        if self.slurm {
            return slurm::run(tasks, settings, &self.sbatch_options(), &mut progress);
        }
        let gpus = GpuPool::of_this_machine(self.jobs.map(usize::from));
        local::run(tasks, settings, gpus, Some(&mut progress))
    }
}

pub fn main(args: BatchArgs) -> Result<i32> {
    let config = args.config()?;
    let read_options = args.known.analysis(&args.tools, None)?;
    let mut list = expand::read_tasks(&args.file, &config)?;
    let roster = args.roster(&list, &config)?;
    let not_picked = expand::pick(&mut list.tasks, &args.names)?;
    if let Some(shard) = &args.shard {
        expand::keep_shard(&mut list.tasks, shard);
    }
    if args.dry_run {
        console::to_stdout(&args.describe(&list.tasks, &config)?)?;
        return Ok(exit::CLEAN);
    }
    if !args.slurm {
        args.prove_tools(&list.tasks, &config)?;
    }
    let run_options = args.run_options(&config)?;

    let earlier = args.folder_to_resume();
    let folder = match &earlier {
        Some(folder) => std::path::absolute(folder)?,
        None => rundir::claim(args.out.as_deref(), FolderKind::Batch, None)?,
    };
    let lock = lock(&folder)?;
    rundir::remember_as_last(&folder);
    let enrolment = Enrolment {
        folder: &folder,
        not_picked: &not_picked,
    };
    let pending = enrolment.enrol(&list.tasks, roster)?;
    let total = list.tasks.len();
    let done = total - pending.len();
    if earlier.is_some() {
        console::say(format!(
            "resuming {}: {done} of {} finished",
            rundir::shown(&folder),
            text::count(total, "job")
        ));
    }

    let recorder = Recorder::start(&Secrets::of_this_process::<&str>(&[], &[]), &folder);
    let progress = Progress::new(&folder, &read_options, total, done);
    let settings = JobSettings {
        batch: folder.clone(),
        run_options,
        known_culprits: known_culprits(&read_options),
    };
    let stopped_by = args.run_tasks(&pending, &settings, progress);
    recorder.finish();
    // What did finish is saved even if the scheduler failed.
    let report = progress::save_all(&folder, &read_options)?;
    drop(lock);
    let signal = stopped_by?;
    shared::print_report(&report, false, &folder)?;
    Ok(judge(&report, signal).exit_code)
}

fn known_culprits(options: &ReadOptions) -> Vec<KnownCulprits> {
    let mut known = Vec::new();
    for finding in options
        .earlier
        .baseline
        .iter()
        .flat_map(|baseline| baseline.findings())
    {
        let mut tests = finding.culprits.needs_earlier_tests.clone();
        tests.extend(finding.culprits.tests.clone());
        if !tests.is_empty() {
            known.push(KnownCulprits {
                finding: finding.key(),
                tests,
            });
        }
    }
    known
}

/// Keeps other batches out of the folder until the file is dropped.
fn lock(folder: &Path) -> Result<File> {
    ensure!(
        Manifest::read(folder)?.kind == FolderKind::Batch,
        "{} holds a run that is not a batch. Choose another folder with --out",
        folder.display()
    );
    let path = folder.join(rundir::LOCK);
    let file = rundir::append(&path).with_context(|| rundir::cannot_write(folder))?;
    // Some network file systems have no locks, which is no reason to refuse the batch.
    if let Err(TryLockError::WouldBlock) = file.try_lock() {
        bail!(
            "another batch is running in {}. Wait for it, or choose another folder with --out",
            folder.display()
        );
    }
    Ok(file)
}
