//! Choosing a watch's run folder. The tasks of one `srun` share theirs, and a folder that is taken never stops a job.

use super::lease::{self, LEASES, Lease, SlurmTry, WatchEnd};
use super::pruning;
use crate::base::os;
use crate::rundir::{self, FolderKind, Manifest};
use anyhow::{Context, Result, ensure};
use std::fs;
use std::path::{Path, PathBuf};

/// In a folder that `--out` has named again: the runs that were there before.
const EARLIER: &str = "earlier";
const TAKING: &str = ".taking";

pub struct WatchFolder {
    pub path: PathBuf,
    /// Why it is not the folder that `--out` named.
    pub refusal: Option<String>,
    lease: Lease,
}

/// This process among the tasks of a Slurm step that has several.
struct SlurmTask {
    /// The same for all of them, and for no other step.
    step: String,
    number: String,
}

impl SlurmTask {
    fn own() -> Option<SlurmTask> {
        os::variable("SLURM_STEP_NUM_TASKS").filter(|tasks| tasks != "1")?;
        let SlurmTry { job, restart } = SlurmTry::own()?;
        let step = os::variable("SLURM_STEP_ID")?;
        Some(SlurmTask {
            step: rundir::file_name(&format!("slurm-{job}.{step}-try-{restart}")),
            number: rundir::file_name(&os::variable("SLURM_PROCID")?),
        })
    }
}

impl WatchFolder {
    pub fn is_shared() -> bool {
        SlurmTask::own().is_some()
    }

    pub fn take(out: Option<&Path>) -> Result<WatchFolder> {
        let task = SlurmTask::own();
        let Some(out) = out else {
            return take_new(task.as_ref());
        };
        take_named(out, task.as_ref()).or_else(|error| {
            let mut folder = take_new(task.as_ref())?;
            let shown = rundir::shown(&folder.path);
            folder.refusal = Some(format!("this run is saved in {shown}, since {error:#}"));
            Ok(folder)
        })
    }

    pub fn finish(self, end: WatchEnd) {
        self.lease.end(end);
    }
}

fn claim(folder: &Path, task: Option<&SlurmTask>) -> Result<WatchFolder> {
    let id = task.map(|task| task.step.as_str());
    let path = rundir::claim(Some(folder), FolderKind::Run, id)?;
    Ok(WatchFolder {
        lease: Lease::take(&path, task.map_or("0", |task| &task.number))?,
        refusal: None,
        path,
    })
}

fn take_new(task: Option<&SlurmTask>) -> Result<WatchFolder> {
    let home = rundir::make_default_home()?;
    let path = match task {
        Some(task) => next_shared(home, task),
        None => rundir::new_folder("-watch")?,
    };
    let folder = claim(&path, task).inspect_err(|_| {
        // On a full disk, every run would otherwise leave one.
        let _ = match task {
            Some(_) => fs::remove_dir(&path),
            None => fs::remove_dir_all(&path),
        };
    })?;
    if pruning::mark(&path) {
        pruning::prune(home);
    }
    Ok(folder)
}

/// Each task may run a script with several watches in it.
fn next_shared(home: &Path, task: &SlurmTask) -> PathBuf {
    let mut path = home.join(format!("{}-watch", task.step));
    let mut count = 1;
    while Lease::is_taken(&path, &task.number) {
        count += 1;
        path = home.join(format!("{}-watch-{count}", task.step));
    }
    path
}

/// A requeued job names the same folder again, and its script then reads this run's `report.json` there.
fn take_named(out: &Path, task: Option<&SlurmTask>) -> Result<WatchFolder> {
    let mut turn = None;
    if out.join(LEASES).exists() || out.join(EARLIER).exists() {
        pruning::unmark(out);
        turn = rundir::append(&out.join(TAKING)).ok();
    }
    // The other tasks wait while the first moves the earlier run.
    let _ = turn.as_ref().map(fs::File::lock);
    if let Ok(manifest) = Manifest::read(out) {
        let is_own_steps = task.is_some_and(|task| {
            manifest.id.as_ref() == Some(&task.step) && !Lease::is_taken(out, &task.number)
        });
        if !is_own_steps {
            set_aside(out, &manifest)?;
        }
    }
    let folder = claim(out, task)?;
    rundir::remember_as_last(&folder.path);
    Ok(folder)
}

fn set_aside(out: &Path, manifest: &Manifest) -> Result<()> {
    ensure!(
        lease::ended(out).is_some(),
        "{} holds a run that is still going, or that is no watch's",
        out.display()
    );
    let started: jiff::Timestamp = manifest.created.parse()?;
    let name = started.strftime("%Y-%m-%d-%H%M%S%.f").to_string();
    let aside = out.join(EARLIER).join(name);
    rundir::make_private(&out.join(EARLIER))?;
    // Where locks do not reach other nodes, this still succeeds for only one task.
    fs::create_dir(&aside).with_context(|| rundir::cannot_write(&aside))?;
    for name in [LEASES].iter().chain(&rundir::RUN_ENTRIES) {
        for stored in [name.to_string(), format!("{name}.gz")] {
            if out.join(&stored).exists() {
                fs::rename(out.join(&stored), aside.join(&stored))
                    .with_context(|| rundir::cannot_write(&aside))?;
            }
        }
    }
    pruning::mark(&aside);
    pruning::prune(&out.join(EARLIER));
    // The ranks of this run would take it for a request to them.
    let _ = fs::remove_file(out.join(rundir::STACKS_REQUEST));
    Ok(())
}
