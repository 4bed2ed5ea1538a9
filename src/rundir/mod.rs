//! The run folder: its layout, its versioned manifest, and writes that are whole or not there.

mod claim;
mod files;

pub use claim::*;
pub use files::*;

use anyhow::{Context, Result, bail};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use std::fs;
use std::io::Write;
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

/// The version of the layout and of the files in it.
pub const FORMAT: u32 = 1;

pub const MANIFEST: &str = "manifest.json";
pub const REPORT: &str = "report.json";
pub const PARTS: &str = "parts";
pub const RANKS: &str = "ranks";
/// In a part's folder while it runs: ranks add a byte to one when they see a fault, and read the other.
pub const ALERTS: &str = "alerts";
pub const REQUEST: &str = "request.json";
pub const LOCK: &str = ".lock";
pub const PLAN: &str = "plan.json";
pub const OUTCOME: &str = "outcome.json";
pub const ENVIRONMENT: &str = "environment.json";
pub const STATUS: &str = "status.json";
pub const SANITIZER_LOG: &str = "sanitizer.log";
pub const SANITIZER_XML: &str = "sanitizer.xml";
pub const GDB_LOG: &str = "gdb.log";
pub const KERNEL_LOG: &str = "kernel.log";
/// Saved output, oldest first. The last two exist only while a long output is being written.
pub const OUTPUT: [&str; 3] = ["output.log", "output.older.log", "output.newer.log"];
pub const DUMP_ENDING: &str = ".nvcudmp";
pub const JOBS: &str = "jobs";
pub const BATCH: &str = "batch.json";
pub const JOB_RESULT: &str = "result.json";
pub const ATTEMPTS: &str = "attempts";
pub const RERUNS: &str = "reruns";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum FolderKind {
    Run,
    Hunt,
    Batch,
    Bundle,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Manifest {
    pub format: u32,
    pub kind: FolderKind,
    /// Processes that give the same id may share the folder.
    pub id: Option<String>,
    pub cutriage: String,
    pub created: String,
}

impl Manifest {
    pub fn new(kind: FolderKind, id: Option<&str>) -> Self {
        let (cutriage, created) = (
            env!("CARGO_PKG_VERSION").into(),
            jiff::Timestamp::now().to_string(),
        );
        Manifest {
            format: FORMAT,
            kind,
            id: id.map(String::from),
            cutriage,
            created,
        }
    }

    pub fn read(folder: &Path) -> Result<Self> {
        #[derive(Deserialize)]
        struct Version {
            format: u32,
        }
        let path = folder.join(MANIFEST);
        let Version { format } = read_json(&path)?;
        if format > FORMAT {
            bail!(
                "{} was written by a newer cutriage (format {format}; this one reads up to {FORMAT}). Upgrade cutriage to read it",
                folder.display()
            );
        }
        read_json(&path)
    }
}

pub fn cannot_write(path: &Path) -> String {
    format!(
        "cannot write {}. Free some space or fix its permissions, or choose another folder with --out",
        path.display()
    )
}

pub fn read_json<T: DeserializeOwned>(path: &Path) -> Result<T> {
    let bytes = fs::read(path).with_context(|| format!("cannot read {}", path.display()))?;
    serde_json::from_slice(&bytes).with_context(|| {
        format!(
            "{} is damaged, or is not a file of cutriage's",
            path.display()
        )
    })
}

fn staged(path: &Path, bytes: &[u8]) -> std::io::Result<tempfile::NamedTempFile> {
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
