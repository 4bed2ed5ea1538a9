//! Reading and listing files, and writes that are whole or not there.

use super::gzipped::{as_stored, is_gzipped, read};
use super::names::DUMP_ENDING;
use anyhow::{Context, Result};
use serde::Serialize;
use serde::de::DeserializeOwned;
use std::fs;
use std::io::{Read, Seek, SeekFrom, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

pub fn cannot_write(path: &Path) -> String {
    format!(
        "cannot write {}. Free some space or fix its permissions, or choose another folder with --out",
        path.display()
    )
}

pub fn read_json<T: DeserializeOwned>(path: &Path) -> Result<T> {
    let bytes = read(path).with_context(|| format!("cannot read {}", path.display()))?;
    serde_json::from_slice(&bytes).with_context(|| {
        format!(
            "{} is damaged, or is not a file of cutriage's",
            path.display()
        )
    })
}

/// The first `length` bytes of a file, as text. Nothing if it cannot be read.
pub fn read_head(path: &Path, length: u64) -> Option<String> {
    read_text(fs::File::open(path).ok()?.take(length))
}

/// The same for its last `length` bytes.
pub fn read_tail(path: &Path, length: u64) -> Option<String> {
    if is_gzipped(&as_stored(path)) {
        let bytes = read(path).ok()?;
        return read_text(&bytes[bytes.len().saturating_sub(length as usize)..]);
    }
    let mut file = fs::File::open(path).ok()?;
    let start = file.metadata().ok()?.len().saturating_sub(length);
    file.seek(SeekFrom::Start(start)).ok()?;
    read_text(file)
}

fn read_text(mut reader: impl Read) -> Option<String> {
    let mut bytes = Vec::new();
    reader.read_to_end(&mut bytes).ok()?;
    Some(String::from_utf8_lossy(&bytes).into_owned())
}

/// Whether a file starts by naming its interpreter.
pub fn has_shebang(path: &Path) -> bool {
    read_head(path, 2).is_some_and(|start| start == "#!")
}

pub(super) fn staged(path: &Path, bytes: &[u8]) -> std::io::Result<tempfile::NamedTempFile> {
    let folder = path
        .parent()
        .filter(|folder| !folder.as_os_str().is_empty())
        .unwrap_or(Path::new("."));
    let mut file = tempfile::Builder::new()
        .prefix(".writing")
        .tempfile_in(folder)?;
    file.as_file_mut().write_all(bytes)?;
    Ok(file)
}

/// A reader sees the old file or the new one, never half of one.
pub fn write(path: &Path, bytes: impl AsRef<[u8]>) -> Result<()> {
    let persist = || {
        staged(path, bytes.as_ref())?
            .persist(path)
            .map_err(|failure| failure.error)
    };
    persist().map(drop).with_context(|| cannot_write(path))
}

pub fn write_json(path: &Path, value: &impl Serialize) -> Result<()> {
    write(path, serde_json::to_string_pretty(value)? + "\n")
}

/// Opens a file to add to, which only its owner can read.
pub fn append(path: &Path) -> std::io::Result<fs::File> {
    fs::OpenOptions::new()
        .create(true)
        .append(true)
        .mode(0o600)
        .open(path)
}

/// Makes a folder, and any above it, that only its owner can enter.
pub fn make_private(folder: &Path) -> Result<()> {
    fs::DirBuilder::new()
        .recursive(true)
        .mode(0o700)
        .create(folder)
        .with_context(|| cannot_write(folder))
}

/// Makes `name`, or `name-2` and so on if it is taken. Creation is atomic, on NFS too.
pub fn make_fresh(parent: &Path, name: &str) -> Result<PathBuf> {
    make_private(parent)?;
    let mut path = parent.join(name);
    for count in 2.. {
        match fs::DirBuilder::new().mode(0o700).create(&path) {
            Err(error) if error.kind() == std::io::ErrorKind::AlreadyExists => {
                path = parent.join(format!("{name}-{count}"))
            }
            made => {
                made.with_context(|| cannot_write(&path))?;
                break;
            }
        }
    }
    Ok(path)
}

/// The entries of a folder, numbered ones in order. A missing folder has none.
pub fn list(folder: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    let mut paths: Vec<PathBuf> = entries
        .filter(|entry| !entry.file_name().as_encoded_bytes().starts_with(b"."))
        .map(|entry| entry.path())
        .collect();
    paths.sort_by_cached_key(|path| {
        let name = name_of(path);
        (
            name.split('-')
                .map_while(|part| part.parse().ok())
                .collect::<Vec<u64>>(),
            name,
        )
    });
    paths
}

pub fn name_of(path: &Path) -> String {
    path.file_name()
        .unwrap_or_default()
        .to_string_lossy()
        .into_owned()
}

/// The core dumps in a rank's folder.
pub fn dumps(rank_folder: &Path) -> Vec<PathBuf> {
    list(rank_folder)
        .into_iter()
        .filter(|path| name_of(path).contains(DUMP_ENDING))
        .collect()
}

/// The pid in the name of each dump, which is `gpu.PID.nvcudmp`.
pub fn dumped_pids(rank_folder: &Path) -> Vec<u32> {
    let mut pids = Vec::new();
    for dump in dumps(rank_folder) {
        if let Some(pid) = name_of(&dump).split('.').nth(1)
            && let Ok(pid) = pid.parse()
        {
            pids.push(pid);
        }
    }
    pids
}

/// A path as the user would type it from here.
pub fn shown(path: &Path) -> String {
    let here = std::env::current_dir().unwrap_or_default();
    let short = path
        .strip_prefix(&here)
        .ok()
        .filter(|short| !short.as_os_str().is_empty() && here.parent().is_some());
    let short = short.unwrap_or(path).to_string_lossy();
    if short.starts_with('-') {
        format!("./{short}")
    } else {
        short.into_owned()
    }
}
