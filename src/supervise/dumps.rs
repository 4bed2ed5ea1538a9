//! Core dumps while a job runs: where they go, asking for one, and not cutting one short.

use super::part::{PartFolder, StartedRank};
use crate::base::os;
use crate::launch::toolkit::{escape_macros, gpu};
use crate::model::Setting;
use crate::{ingest, knowledge, rundir};
use std::fs::{File, OpenOptions};
use std::io::{ErrorKind, Write};
use std::os::unix::fs::{FileTypeExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant, SystemTime};

/// A dump that grew within this many seconds is still being written, whatever it looks like.
const GROWING: f64 = 1.0;
/// A dump that has not grown for this many seconds is given up on.
const STALLED: f64 = 30.0;
/// How many seconds the driver may gather state before it creates the file.
const GATHERING: f64 = 5.0;
/// The driver is reported to miss a short write to its pipe.
const REQUEST_SIZE: usize = 1 << 20;
const REQUEST_TIME: Duration = Duration::from_millis(100);
const MOST_XIDS: usize = 1000;

/// The driver has no placeholder for a rank, so each rank gets its own folder in the names.
pub fn settings(rank_folder: &Path) -> [Setting; 2] {
    let folder = escape_macros(rank_folder);
    let folder = folder.to_string_lossy();
    [
        Setting {
            name: "CUDA_COREDUMP_FILE".into(),
            value: format!("{folder}/gpu.%p{}", rundir::DUMP_ENDING),
            why: "one dump for each rank and process".into(),
        },
        Setting {
            name: "CUDA_COREDUMP_PIPE".into(),
            value: format!("{folder}/{}%p", rundir::PIPE_PREFIX),
            why: "where a time-out asks for a dump".into(),
        },
    ]
}

fn seconds_since(epoch_seconds: f64) -> f64 {
    os::epoch_seconds(SystemTime::now()) - epoch_seconds
}

fn is_unfinished(dump: &Path) -> bool {
    let Ok(written) = dump.metadata().and_then(|about| about.modified()) else {
        return false;
    };
    let age = seconds_since(os::epoch_seconds(written));
    age < GROWING || (age < STALLED && !ingest::core::is_whole(dump))
}

fn is_writing(rank: &StartedRank) -> bool {
    if !rank.may_be_running() {
        return false;
    }
    let dumps = rundir::dumps(&rank.folder);
    if dumps.is_empty() {
        let fault_at = rank.status.first_fault_at;
        return fault_at.is_some_and(|at| seconds_since(at) < GATHERING);
    }
    dumps.iter().any(|dump| is_unfinished(dump))
}

/// Whether any rank of `part` is in the middle of a dump, which a signal could abort.
pub fn in_progress(part: &PartFolder) -> bool {
    part.ranks().iter().any(is_writing)
}

fn pipes(rank_folder: &Path) -> Vec<PathBuf> {
    let mut paths = rundir::list(rank_folder);
    paths.retain(|path| {
        path.metadata()
            .is_ok_and(|about| about.file_type().is_fifo())
    });
    paths
}

/// Asks each CUDA process of a rank for a dump, and returns how many were listening. It never blocks for long.
pub fn request(rank_folder: &Path) -> usize {
    let mut listeners = 0;
    for path in pipes(rank_folder) {
        let mut options = OpenOptions::new();
        // This fails at once if nobody reads the pipe.
        if let Ok(pipe) = options
            .write(true)
            .custom_flags(libc::O_NONBLOCK)
            .open(path)
        {
            write_request(pipe);
            listeners += 1;
        }
    }
    listeners
}

fn write_request(mut pipe: File) {
    let started = Instant::now();
    let mut written = 0;
    while written < REQUEST_SIZE && started.elapsed() < REQUEST_TIME {
        match pipe.write(&[0; 4096]) {
            Ok(length) => written += length,
            Err(error) if error.kind() == ErrorKind::WouldBlock => {
                std::thread::sleep(Duration::from_millis(2));
            }
            Err(_) => return,
        }
    }
}

pub fn remove_pipes(rank_folder: &Path) {
    for pipe in pipes(rank_folder) {
        let _ = std::fs::remove_file(pipe);
    }
}

/// Whether a line of the kernel log is an Xid of one of `pids`, or a recent one about the GPU itself.
fn concerns_rank(line: &str, pids: &[u32], uptime_at_start: f64) -> bool {
    let Some(record) = ingest::parse_xid(line) else {
        return false;
    };
    let is_ours = record.pids.iter().any(|pid| pids.contains(pid));
    let Some(logged_at) = gpu::logged_at(line) else {
        return is_ours;
    };
    let is_about_the_gpu = record
        .xid
        .is_some_and(|xid| knowledge::Xid::get(xid).is_about_the_gpu());
    let is_recent = logged_at >= uptime_at_start - 1.0;
    is_recent && (is_ours || is_about_the_gpu)
}

/// Saves the Xids that concern a rank whose processes were `pids`.
pub fn save_xids(rank_folder: &Path, pids: &[u32], uptime_at_start: f64) -> anyhow::Result<()> {
    let pids = [pids, &rundir::dumped_pids(rank_folder)].concat();
    let mut lines = gpu::xid_lines().unwrap_or_default();
    lines.retain(|line| concerns_rank(line, &pids, uptime_at_start));
    lines.truncate(MOST_XIDS);
    if lines.is_empty() {
        return Ok(());
    }
    let path = rank_folder.join(rundir::KERNEL_LOG);
    rundir::write(&path, lines.join("\n") + "\n")
}
