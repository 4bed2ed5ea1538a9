//! Core dumps while a job runs: where they go, asking for one, and not cutting one short.

use super::Part;
use crate::model::Setting;
use crate::rundir::{self, Status};
use crate::toolkit::{escape_macros, gpu};
use crate::{ingest, knowledge, os};
use std::io::Write;
use std::os::unix::fs::{FileTypeExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant, SystemTime};

/// A dump that has not grown for this long is given up on.
const STALLED: f64 = 30.0;
/// How long the driver may gather state before it creates the file.
const GATHERING: f64 = 5.0;

/// The driver has no placeholder for a rank, so each rank gets its own folder in the names.
pub fn settings(rank_folder: &Path) -> [Setting; 2] {
    let setting = |name: &str, file: &str, why: &str| Setting {
        name: name.into(),
        value: format!("{}/{file}", escape_macros(rank_folder).to_string_lossy()),
        why: why.into(),
    };
    [
        setting(
            "CUDA_COREDUMP_FILE",
            &format!("gpu.%p{}", rundir::DUMP_ENDING),
            "one dump for each rank and process",
        ),
        setting(
            "CUDA_COREDUMP_PIPE",
            "pipe.%p",
            "where a time-out asks for a dump",
        ),
    ]
}

fn age(path: &Path) -> f64 {
    path.metadata()
        .and_then(|about| about.modified())
        .map_or(f64::MAX, |written| {
            os::epoch_seconds(SystemTime::now()) - os::epoch_seconds(written)
        })
}

fn is_writing(rank_folder: &Path, status: &Status) -> bool {
    let dumps = rundir::dumps(rank_folder);
    let just_faulted = status
        .first_fault_at
        .is_some_and(|at| os::epoch_seconds(SystemTime::now()) - at < GATHERING);
    let is_alive = status.exit_code.is_none()
        && status
            .wrapper
            .as_ref()
            .is_none_or(|wrapper| !wrapper.is_here() || wrapper.is_alive());
    is_alive
        && ((dumps.is_empty() && just_faulted)
            || dumps.iter().any(|dump| {
                age(dump) < 1.0 || (age(dump) < STALLED && !ingest::core::is_whole(dump))
            }))
}

/// Whether any rank of `part` is in the middle of a dump, which a signal could abort.
pub fn in_progress(part: &Part) -> bool {
    part.ranks()
        .iter()
        .any(|(folder, status)| is_writing(folder, status))
}

fn pipes(rank_folder: &Path) -> Vec<PathBuf> {
    rundir::list(rank_folder)
        .into_iter()
        .filter(|path| {
            path.metadata()
                .is_ok_and(|about| about.file_type().is_fifo())
        })
        .collect()
}

/// Asks each CUDA process of a rank for a dump, and returns how many were listening. It never blocks for long.
pub fn request(rank_folder: &Path) -> usize {
    let ask = |pipe: &PathBuf| {
        let Ok(mut pipe) = std::fs::OpenOptions::new()
            .write(true)
            .custom_flags(libc::O_NONBLOCK)
            .open(pipe)
        else {
            return false;
        };
        // The driver is reported to miss a short write.
        let (mut left, since) = (1usize << 20, Instant::now());
        while left > 0 && since.elapsed() < Duration::from_millis(100) {
            match pipe.write(&[0; 4096]) {
                Ok(length) => left = left.saturating_sub(length),
                Err(error) if error.kind() == std::io::ErrorKind::WouldBlock => {
                    std::thread::sleep(Duration::from_millis(2))
                }
                Err(_) => break,
            }
        }
        true
    };
    pipes(rank_folder).iter().filter(|pipe| ask(pipe)).count()
}

pub fn remove_pipes(rank_folder: &Path) {
    pipes(rank_folder)
        .iter()
        .for_each(|pipe| drop(std::fs::remove_file(pipe)));
}

/// Saves the Xids since `since` that name one of `pids`, or that are about the GPU itself.
pub fn save_xids(rank_folder: &Path, pids: &[u32], since: f64) -> anyhow::Result<()> {
    let names: Vec<String> = rundir::dumps(rank_folder)
        .iter()
        .map(|dump| rundir::name_of(dump))
        .collect();
    let dumped: Vec<u32> = names
        .iter()
        .filter_map(|name| name.split('.').nth(1)?.parse().ok())
        .collect();
    let belongs = |line: &&String| {
        let Some(record) = ingest::parse_xid(line) else {
            return false;
        };
        let is_recent = gpu::logged_at(line).map(|at| at >= since - 1.0);
        let is_ours = record
            .pids
            .iter()
            .any(|pid| pids.contains(pid) || dumped.contains(pid));
        let is_the_gpus = record
            .xid
            .is_some_and(|xid| knowledge::Xid::get(xid).is_about_the_gpu());
        (is_ours && is_recent != Some(false)) || (is_the_gpus && is_recent == Some(true))
    };
    let lines: String = gpu::xid_lines()
        .unwrap_or_default()
        .iter()
        .filter(belongs)
        .take(1000)
        .map(|line| format!("{line}\n"))
        .collect();
    if lines.is_empty() {
        Ok(())
    } else {
        rundir::write(&rank_folder.join(rundir::KERNEL_LOG), lines)
    }
}
