//! Opening a ticket's bundle, or any tar file of logs.

use crate::ingest::Input;
use crate::rundir;
use anyhow::{Context, Result, bail};
use std::path::{Component, Path};

const MOST_FILES: usize = 200_000;

/// Unpacks plain files into a temporary folder. Links and paths that lead out of it are refused.
pub fn unpack(input: Input) -> Result<tempfile::TempDir> {
    let name = input.name;
    let folder = tempfile::tempdir()
        .context("cannot make a temporary folder to unpack into. Point TMPDIR at a writable one")?;
    let damaged = || format!("{name} is cut or damaged. Fetch it again");
    for (count, entry) in tar::Archive::new(input.reader)
        .entries()
        .with_context(damaged)?
        .enumerate()
    {
        let mut entry = entry.with_context(damaged)?;
        let (path, kind) = (
            entry.path().with_context(damaged)?.into_owned(),
            entry.header().entry_type(),
        );
        let stays_inside = path
            .components()
            .all(|part| matches!(part, Component::Normal(_) | Component::CurDir));
        if !stays_inside || kind.is_symlink() || kind.is_hard_link() {
            bail!(
                "{name} holds {}, which is a link or leads outside the archive. cutriage does not unpack such a file",
                path.display()
            );
        } else if count == MOST_FILES {
            bail!(
                "{name} holds more than the limit of {MOST_FILES} files. Unpack it yourself, and give the folder"
            );
        } else if kind.is_file() {
            let target = folder.path().join(&path);
            rundir::make_private(target.parent().unwrap_or(Path::new(".")))?;
            let mut file = std::fs::File::create(&target)
                .with_context(|| format!("cannot unpack {}", path.display()))?;
            let copied = std::io::copy(&mut entry, &mut file).with_context(damaged)?;
            anyhow::ensure!(copied == entry.size(), damaged());
        }
    }
    Ok(folder)
}
