//! Sorting the paths that the user gave by what they hold. What cannot be read is named, never passed over.

use super::saved_report;
use crate::base::os;
use crate::diagnose::loose::{LooseFile, Naming};
use crate::diagnose::options::ReadOptions;
use crate::ingest::{Content, Input};
use crate::model::{Note, NoteCode, ReportData};
use crate::rundir;
use crate::rundir::{FolderKind, Manifest};
use anyhow::{Context, Result, bail};
use flate2::read::MultiGzDecoder;
use std::collections::HashMap;
use std::fs::File;
use std::io;
use std::io::{Read, Seek};
use std::path::{Component, Path, PathBuf};

/// An archive may hold a copy of itself.
const MOST_NESTED_ARCHIVES: usize = 3;
const MOST_FILES: usize = 200_000;
/// How every bundle starts: gzip's mark and method, with no file name, time or system.
const BUNDLE_HEADER: [u8; 10] = [0x1f, 0x8b, 8, 0, 0, 0, 0, 0, 0, 0xff];

/// A folder that cutriage wrote.
pub struct InputFolder {
    pub kind: FolderKind,
    pub path: PathBuf,
}

/// What one path on the command line turned out to hold.
pub(super) struct Argument {
    pub name: String,
    pub holdings: Holdings,
}

/// What a file or folder holds.
#[derive(Clone, Default)]
pub(super) struct Holdings {
    /// Its places in `Inputs::files`.
    pub files: Vec<usize>,
    /// It holds a run folder or a report, which speak for themselves.
    pub holds_results: bool,
}

#[derive(Default)]
pub struct Inputs {
    pub folders: Vec<InputFolder>,
    pub(super) reports: Vec<ReportData>,
    pub(super) files: Vec<LooseFile>,
    pub(super) arguments: Vec<Argument>,
    /// What a folder or archive holds that could not be read.
    pub(super) unread: Vec<Note>,
    /// The paths, as the user would type them.
    pub(super) shown: Vec<String>,
    /// By real path, since links and overlapping arguments lead to one file twice.
    seen: HashMap<PathBuf, Holdings>,
    /// Holds what was unpacked, for as long as it is needed.
    unpacked: Vec<tempfile::TempDir>,
    open_archives: usize,
}

impl Inputs {
    pub fn gather(paths: &[PathBuf], options: &ReadOptions) -> Result<Inputs> {
        let mut inputs = Inputs::default();
        for path in paths {
            let name = rundir::shown(path);
            inputs.shown.push(if path == "-" {
                "LOG_FILE".into()
            } else {
                name.clone()
            });
            let holdings = inputs.add(path, options)?;
            if !path.is_dir()
                && let [only] = holdings.files[..]
            {
                inputs.files[only].naming = Naming::OnTheCommandLine;
            }
            inputs.arguments.push(Argument { name, holdings });
        }
        Ok(inputs)
    }

    /// The plain files among the inputs.
    pub fn files(&self) -> impl Iterator<Item = &Path> {
        self.files.iter().map(|file| file.path.as_path())
    }

    fn add(&mut self, path: &Path, options: &ReadOptions) -> Result<Holdings> {
        let real = path.canonicalize().unwrap_or_else(|_| path.to_owned());
        if let Some(holdings) = self.seen.get(&real) {
            return Ok(holdings.clone());
        }
        // Noted before it is read, so that a link back to a folder above ends here.
        self.seen.insert(real.clone(), Holdings::default());
        let added = if path.join(rundir::MANIFEST).is_file() {
            self.add_results_folder(path)
        } else if path.is_dir() {
            self.add_folder(path, options)
        } else {
            self.add_file(path, options)
        };
        match &added {
            Ok(holdings) => self.seen.insert(real, holdings.clone()),
            Err(_) => self.seen.remove(&real),
        };
        added
    }

    fn add_results_folder(&mut self, path: &Path) -> Result<Holdings> {
        let kind = Manifest::read(path)?.kind;
        self.folders.push(InputFolder {
            kind,
            path: path.to_owned(),
        });
        Ok(Holdings {
            files: Vec::new(),
            holds_results: true,
        })
    }

    fn add_folder(&mut self, folder: &Path, options: &ReadOptions) -> Result<Holdings> {
        let mut holdings = Holdings::default();
        for path in entries(folder)? {
            // A pipe or a device would never end.
            let added = if path.exists() && !path.is_file() && !path.is_dir() {
                Err(anyhow::anyhow!(
                    "{} is not a plain file",
                    rundir::shown(&path)
                ))
            } else {
                self.add(&path, options)
            };
            match added {
                Ok(inner) => {
                    holdings.files.extend(inner.files);
                    holdings.holds_results |= inner.holds_results;
                }
                Err(error) => self.unread.push(unread_note(&error)),
            }
        }
        Ok(holdings)
    }

    fn add_file(&mut self, path: &Path, options: &ReadOptions) -> Result<Holdings> {
        let input = options.open(path);
        if !input
            .as_ref()
            .is_ok_and(|input| input.content == Content::Archive)
        {
            refuse_if_damaged(path)?;
        }
        let input = input?;
        match input.content {
            Content::Report => {
                self.reports.push(saved_report::parse(input)?);
                Ok(Holdings {
                    files: Vec::new(),
                    holds_results: true,
                })
            }
            Content::Archive => {
                if self.open_archives == MOST_NESTED_ARCHIVES {
                    bail!(
                        "{} lies inside {MOST_NESTED_ARCHIVES} other archives. Unpack it yourself",
                        input.name
                    );
                }
                let folder = unpack(input)?;
                self.open_archives += 1;
                let added = self.add(folder.path(), options);
                self.open_archives -= 1;
                self.unpacked.push(folder);
                added
            }
            _ => {
                self.files.push(LooseFile::new(path, input, options));
                Ok(Holdings {
                    files: vec![self.files.len() - 1],
                    holds_results: false,
                })
            }
        }
    }
}

/// All that a folder holds, hidden files too, but not git's own folder.
fn entries(folder: &Path) -> Result<Vec<PathBuf>> {
    let cannot_read = || format!("cannot read {}", rundir::shown(folder));
    let mut paths = rundir::list(folder);
    let mut hidden = Vec::new();
    for entry in std::fs::read_dir(folder).with_context(cannot_read)? {
        let path = entry.with_context(cannot_read)?.path();
        let name = rundir::name_of(&path);
        if name.starts_with('.') && name != ".git" && name != ".gitignore" {
            hidden.push(path);
        }
    }
    hidden.sort();
    paths.append(&mut hidden);
    Ok(paths)
}

fn unread_note(error: &anyhow::Error) -> Note {
    Note::new(NoteCode::Unreadable, format!("{error:#}"))
        .with_fix("If it is no evidence, name the other files in place of their folder.")
}

fn damaged(name: &str) -> String {
    format!("{name} is cut or damaged. Fetch it again")
}

/// Unpacks plain files into a temporary folder. Links and paths that lead out of it are refused.
fn unpack(input: Input) -> Result<tempfile::TempDir> {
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
fn refuse_if_damaged(path: &Path) -> Result<()> {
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
