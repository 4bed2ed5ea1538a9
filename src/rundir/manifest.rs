//! `manifest.json`: what a folder holds, and in which format.

use super::disk::read_json;
use super::names::MANIFEST;
use anyhow::{Result, bail};
use serde::{Deserialize, Serialize};
use std::path::Path;

/// The version of the layout and of the files in it.
pub const FORMAT: u32 = 1;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum FolderKind {
    Run,
    Hunt,
    Explain,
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
