//! Opening a ticket's bundle, or any tar file of logs, and refusing one that is damaged.

use crate::ingest::Input;
use crate::{os, rundir};
use anyhow::{Context, Result, bail};
use flate2::read::MultiGzDecoder;
use std::fs::File;
use std::io::{self, Read, Seek};
use std::path::{Component, Path};

const MOST_FILES: usize = 200_000;

/// How every bundle starts: gzip's mark and method, with no file name, time or system.
const BUNDLE_HEADER: [u8; 10] = [0x1f, 0x8b, 8, 0, 0, 0, 0, 0, 0, 0xff];

fn damaged(name: &str) -> String {
    format!("{name} is cut or damaged. Fetch it again")
}

/// Unpacks plain files into a temporary folder. Links and paths that lead out of it are refused.
pub fn unpack(input: Input) -> Result<tempfile::TempDir> {
    let name = input.name;
    let folder = os::temporary_folder()?;
    let mut archive = tar::Archive::new(input.reader);
    let entries = archive.entries().with_context(|| damaged(&name))?;
    for (count, entry) in entries.enumerate() {
        if count == MOST_FILES {
            bail!(
                "{name} holds more than the limit of {MOST_FILES} files. Unpack it yourself, and give the folder"
            );
        }
        unpack_entry(entry.with_context(|| damaged(&name))?, folder.path(), &name)?;
    }
    // gzip's checksum comes after the last file, and is checked only if it is read.
    io::copy(&mut archive.into_inner(), &mut io::sink()).with_context(|| damaged(&name))?;
    Ok(folder)
}

fn unpack_entry(mut entry: tar::Entry<impl Read>, folder: &Path, name: &str) -> Result<()> {
    let path = entry.path().with_context(|| damaged(name))?.into_owned();
    let kind = entry.header().entry_type();
    let is_plain = |part| matches!(part, Component::Normal(_) | Component::CurDir);
    if !path.components().all(is_plain) || kind.is_symlink() || kind.is_hard_link() {
        bail!(
            "{name} holds {}, which is a link or leads outside the archive. cutriage does not unpack such a file",
            path.display()
        );
    }
    if !kind.is_file() {
        return Ok(());
    }
    let target = folder.join(&path);
    rundir::make_private(target.parent().unwrap_or(folder))?;
    let mut file =
        File::create(&target).with_context(|| format!("cannot unpack {}", path.display()))?;
    let copied = io::copy(&mut entry, &mut file).with_context(|| damaged(name))?;
    if copied != entry.size() {
        bail!(damaged(name));
    }
    Ok(())
}

/// For a file that does not open as an archive. Damage near its start makes a bundle look like a log.
pub fn refuse_if_damaged(path: &Path) -> Result<()> {
    // A pipe cannot be read twice.
    if path.is_file() && is_broken_bundle(path).unwrap_or(false) {
        bail!(damaged(&rundir::shown(path)));
    }
    Ok(())
}

fn is_broken_bundle(path: &Path) -> io::Result<bool> {
    let mut file = File::open(path)?;
    let mut header = [0; BUNDLE_HEADER.len()];
    file.read_exact(&mut header)?;
    let differences = header.iter().zip(BUNDLE_HEADER).filter(|(a, b)| **a != *b);
    if differences.count() > 1 {
        return Ok(false);
    }
    file.rewind()?;
    let mut decoder = MultiGzDecoder::new(file);
    let mut start = Vec::new();
    let read = decoder.by_ref().take(4096).read_to_end(&mut start);
    // Other programs write the same header, and a log of theirs that was cut is still worth reading.
    let is_text = start.contains(&b'\n') && !start.contains(&0);
    Ok(!is_text && (read.is_err() || io::copy(&mut decoder, &mut io::sink()).is_err()))
}
