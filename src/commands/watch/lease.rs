//! Each watch keeps a file in its run folder, by which others can tell whether it still runs, even from another node.

use crate::base::os;
use crate::base::os::process::Identity;
use crate::rundir;
use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};
use std::fs::{File, TryLockError};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

pub const LEASES: &str = ".watches";
const RENEWAL: Duration = Duration::from_secs(600);
/// Not every shared file system has locks that reach other nodes, so there a watch also counts as running for this long
/// after its last renewal.
const EXPIRY: Duration = Duration::from_secs(24 * 3600);

/// From the least to the most worth keeping.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum WatchEnd {
    Healthy,
    Failed,
    /// It failed with a GPU fault.
    Faulted,
}

/// One start of a Slurm job. A requeued job keeps its id.
#[derive(Serialize, Deserialize)]
pub struct SlurmTry {
    pub job: String,
    pub restart: u32,
}

impl SlurmTry {
    pub fn own() -> Option<SlurmTry> {
        let restart = os::variable("SLURM_RESTART_COUNT").and_then(|count| count.parse().ok());
        Some(SlurmTry {
            job: os::variable("SLURM_JOB_ID")?,
            restart: restart.unwrap_or(0),
        })
    }

    fn has_been_requeued(&self) -> bool {
        SlurmTry::own().is_some_and(|own| own.job == self.job && own.restart > self.restart)
    }
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct LeaseRecord {
    holder: Option<Identity>,
    slurm: Option<SlurmTry>,
    end: Option<WatchEnd>,
}

pub struct Lease {
    path: PathBuf,
    /// Locked for as long as it is open.
    _file: Arc<File>,
}

impl Lease {
    pub fn is_taken(folder: &Path, task: &str) -> bool {
        folder.join(LEASES).join(task).exists()
    }

    pub fn take(folder: &Path, task: &str) -> Result<Lease> {
        rundir::make_private(&folder.join(LEASES))?;
        let path = folder.join(LEASES).join(task);
        let record = serde_json::to_vec(&LeaseRecord {
            holder: Identity::own(),
            slurm: SlurmTry::own(),
            end: None,
        })?;
        let create = || {
            let mut file = File::create_new(&path)?;
            let _ = file.try_lock();
            file.write_all(&record).map(|()| Arc::new(file))
        };
        let file = create().with_context(|| rundir::cannot_write(&path))?;
        let held = Arc::downgrade(&file);
        std::thread::spawn(move || {
            loop {
                std::thread::sleep(RENEWAL);
                let Some(file) = held.upgrade() else { return };
                let _ = file.set_modified(SystemTime::now());
            }
        });
        Ok(Lease { path, _file: file })
    }

    pub fn end(self, end: WatchEnd) {
        let record = LeaseRecord {
            end: Some(end),
            ..LeaseRecord::default()
        };
        // On a full disk it counts as a watch that was killed.
        let _ = rundir::write_json(&self.path, &record);
    }
}

/// A folder whose watches have all ended.
pub struct EndedWatch {
    pub end: WatchEnd,
    pub at: SystemTime,
}

/// Nothing if a watch may still be using the folder, or if none ever did.
pub fn ended(folder: &Path) -> Option<EndedWatch> {
    let leases = rundir::list(&folder.join(LEASES));
    let all: Option<Vec<EndedWatch>> = leases.iter().map(|lease| end_of(lease)).collect();
    all?.into_iter().reduce(|one, other| EndedWatch {
        end: one.end.max(other.end),
        at: one.at.max(other.at),
    })
}

fn end_of(lease: &Path) -> Option<EndedWatch> {
    let file = File::open(lease).ok()?;
    let at = file.metadata().ok()?.modified().ok()?;
    let record: LeaseRecord = serde_json::from_reader(&file).unwrap_or_default();
    if let Some(end) = record.end {
        return Some(EndedWatch { end, at });
    }
    let was_killed = match &record.holder {
        Some(holder) if holder.is_here() => !holder.is_alive(),
        _ if record
            .slurm
            .as_ref()
            .is_some_and(SlurmTry::has_been_requeued) =>
        {
            true
        }
        _ => {
            at.elapsed().is_ok_and(|age| age > EXPIRY)
                && !matches!(file.try_lock_shared(), Err(TryLockError::WouldBlock))
        }
    };
    let end = WatchEnd::Failed;
    was_killed.then_some(EndedWatch { end, at })
}
