//! Many jobs, one answer. Each job is a `cutriage run` of its own, so that no crash or hang reaches the others.

mod collect;
pub mod file;
mod local;
mod progress;
pub mod slurm;

use crate::model::{JobRef, Report, Shard};
use crate::plan::{Blocking, Request};
use crate::privacy::Secrets;
use crate::render::{self, Format, View};
use crate::rundir::{self, FolderKind, JobResult, Manifest, Roster, RosterEntry};
use crate::toolkit::environment::Recorder;
use crate::{analysis, console, launcher, os, text};
use anyhow::{Context, Result, bail, ensure};
use progress::Progress;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::ffi::OsString;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::time::Duration;

/// One job under one profile.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Task {
    pub entry: RosterEntry,
    pub command: Vec<String>,
    pub cwd: PathBuf,
    pub env: BTreeMap<String, String>,
    pub timeout: Option<Duration>,
    pub gpus: Option<u32>,
    pub sanitizer_args: Vec<String>,
    pub blocking: Blocking,
}

impl Task {
    pub fn request(&self) -> Request {
        let command = self.command.iter().map(OsString::from).collect();
        Request {
            command,
            profile: Some(self.entry.id.profile.clone()),
            sanitizer_args: self.sanitizer_args.clone(),
            blocking: self.blocking,
            ..Request::default()
        }
    }

    /// As the file says, or else one for each rank that the command asks for.
    pub fn gpus_wanted(&self) -> u32 {
        self.gpus
            .or_else(|| {
                launcher::recognise(&self.request().command, &["cutriage".into()])
                    .ok()?
                    .ranks_asked
            })
            .unwrap_or(1)
    }

    fn folder(&self, batch: &Path) -> PathBuf {
        batch.join(rundir::JOBS).join(&self.entry.folder)
    }
}

/// Keeps the tasks that `patterns` name, in which `*` stands for anything, and returns the others.
/// A suite's name picks all of its tests.
pub fn pick(tasks: &mut Vec<Task>, patterns: &[String]) -> Result<Vec<JobRef>> {
    let compile = |pattern: &String| {
        regex::Regex::new(&format!(
            "^{}(?:/.*)?$",
            pattern
                .split('*')
                .map(regex::escape)
                .collect::<Vec<_>>()
                .join(".*")
        ))
    };
    let compiled: Vec<regex::Regex> = patterns.iter().map(compile).collect::<Result<_, _>>()?;
    let names = || tasks.iter().map(|task| task.entry.id.name.as_str());
    if let Some((pattern, _)) = patterns
        .iter()
        .zip(&compiled)
        .find(|(_, compiled)| !names().any(|name| compiled.is_match(name)))
    {
        bail!(
            "no job is named `{pattern}`.{} --dry-run lists them",
            text::suggestion(pattern, names())
        );
    }
    let is_picked =
        |name: &str| compiled.is_empty() || compiled.iter().any(|compiled| compiled.is_match(name));
    Ok(tasks
        .extract_if(.., |task| !is_picked(&task.entry.id.name))
        .map(|task| task.entry.id)
        .collect())
}

/// A job's shard depends on its name alone, so adding a job moves no other.
pub fn is_in_shard(task: &Task, shard: &Shard) -> bool {
    u64::from_str_radix(&text::digest([&task.entry.id.name]), 16)
        .is_ok_and(|hash| hash % u64::from(shard.count) + 1 == u64::from(shard.index))
}

pub enum Place {
    /// At most this many at once, if the user said.
    Here(Option<usize>),
    /// With these options for sbatch.
    Slurm(Vec<String>),
}

pub struct Batch<'a> {
    pub tasks: Vec<Task>,
    /// Jobs of the file that were not picked. A resumed folder keeps what it has of them.
    pub not_picked: Vec<JobRef>,
    pub roster: Roster,
    /// Options that every job's `cutriage run` gets.
    pub shared: Vec<String>,
    pub options: &'a analysis::ReadOptions,
}

impl Batch<'_> {
    /// Returns its folder, its report, and the signal that stopped the batch.
    pub fn run(
        mut self,
        out: Option<&Path>,
        resume: bool,
        place: Place,
    ) -> Result<(PathBuf, Report, Option<i32>)> {
        let earlier = out
            .map(Path::to_owned)
            .or_else(|| rundir::last_run(Some(FolderKind::Batch)))
            .filter(|folder| resume && folder.join(rundir::MANIFEST).exists());
        let folder = match &earlier {
            Some(folder) => std::path::absolute(folder)?,
            None => rundir::claim(out, FolderKind::Batch, None)?,
        };
        ensure!(
            Manifest::read(&folder)?.kind == FolderKind::Batch,
            "{} holds a run that is not a batch. Choose another folder with --out",
            folder.display()
        );
        let lock = rundir::append(&folder.join(rundir::LOCK))
            .with_context(|| rundir::cannot_write(&folder))?;
        if let Err(std::fs::TryLockError::WouldBlock) = lock.try_lock() {
            bail!(
                "another batch is running in {}. Wait for it, or choose another folder with --out",
                folder.display()
            );
        }
        rundir::remember_as_last(&folder);
        let pending = self.enrol(&folder)?;
        if earlier.is_some() {
            console::say(format!(
                "resuming {}: {} of {} finished",
                rundir::shown(&folder),
                self.tasks.len() - pending.len(),
                text::count(self.tasks.len(), "job")
            ));
        }
        let recorder = Recorder::start(&Secrets::of_this_process::<&str>(&[], &[]), &folder);
        let mut progress = Progress::new(
            &folder,
            self.options,
            self.tasks.len(),
            self.tasks.len() - pending.len(),
        );
        let signal = match place {
            Place::Here(most) => local::run(
                &pending,
                &folder,
                &self.shared,
                local::Pool::of_this_machine(most),
                Some(&mut progress),
            ),
            Place::Slurm(options) => {
                slurm::run(&pending, &folder, &self.shared, &options, &mut progress)
            }
        };
        drop(progress);
        recorder.finish();
        let report = save(&folder, self.options)?;
        let summary = render::render(&report, Format::Markdown, View::default())?;
        rundir::write(
            &folder.join("report.sarif"),
            render::render(&report, Format::Sarif, View::default())?,
        )?;
        rundir::write(&folder.join("summary.md"), &summary)?;
        let append = |path: &String| rundir::append(path.as_ref())?.write_all(summary.as_bytes());
        if let Some((path, Err(error))) =
            os::variable("GITHUB_STEP_SUMMARY").map(|path| (path.clone(), append(&path)))
        {
            console::warn(format!(
                "cannot add the summary to {path} (GITHUB_STEP_SUMMARY): {error}"
            ));
        }
        Ok((folder, report, signal?))
    }

    /// Writes the roster, and returns the tasks that are still to run.
    fn enrol(&mut self, folder: &Path) -> Result<Vec<Task>> {
        let earlier: Roster = if folder.join(rundir::BATCH).exists() {
            rundir::read_json(&folder.join(rundir::BATCH))?
        } else {
            Roster::default()
        };
        let is_other_shard = !earlier.jobs.is_empty() && earlier.shard != self.roster.shard;
        ensure!(
            !is_other_shard,
            "{} holds another shard. Give the same --shard as before, or another --out",
            folder.display()
        );
        rundir::make_private(&folder.join(rundir::JOBS))?;
        let mut pending = Vec::new();
        for task in &mut self.tasks {
            let result = |entry: &RosterEntry| {
                rundir::read_json::<JobResult>(
                    &folder
                        .join(rundir::JOBS)
                        .join(&entry.folder)
                        .join(rundir::JOB_RESULT),
                )
                .ok()
            };
            let is_done = |entry: &&RosterEntry| {
                entry.id == task.entry.id
                    && result(entry).is_some_and(|result| {
                        result.digest == task.entry.digest && result.error.is_none()
                    })
            };
            if let Some(done) = earlier.jobs.iter().find(is_done) {
                task.entry.folder.clone_from(&done.folder);
                continue;
            }
            // An earlier try keeps its folder: it is evidence, and may still be being written.
            task.entry.folder = rundir::name_of(&rundir::make_fresh(
                &folder.join(rundir::JOBS),
                &task.entry.folder,
            )?);
            pending.push(task.clone());
        }
        let kept = earlier
            .jobs
            .into_iter()
            .filter(|entry| self.not_picked.contains(&entry.id));
        self.roster.jobs = kept
            .chain(self.tasks.iter().map(|task| task.entry.clone()))
            .collect();
        rundir::write_json(&folder.join(rundir::BATCH), &self.roster).map(|()| pending)
    }
}

/// Writes the results so far.
fn save(folder: &Path, options: &analysis::ReadOptions) -> Result<Report> {
    let report = analysis::read_batch(folder, options)?;
    rundir::write_json(&folder.join(rundir::REPORT), &report)?;
    rundir::write(
        &folder.join("junit.xml"),
        render::render(&report, Format::Junit, View::default())?,
    )?;
    Ok(report)
}

fn write_result(
    task: &Task,
    batch: &Path,
    error: Option<String>,
    exit_code: Option<i32>,
) -> Result<()> {
    rundir::write_json(
        &task.folder(batch).join(rundir::JOB_RESULT),
        &JobResult {
            digest: task.entry.digest.clone(),
            error,
            exit_code,
        },
    )
}
