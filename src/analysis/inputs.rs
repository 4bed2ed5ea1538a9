//! Sorting the paths that the user gave by what they hold. What cannot be read is named, never passed over.

use super::archive::Unpacker;
use super::{archive, saved_report};
use crate::base::os::TemporaryFolder;
use crate::base::text::regex;
use crate::diagnose::loose::{LooseFile, Naming};
use crate::diagnose::options::ReadOptions;
use crate::ingest::{Content, Input};
use crate::model::{Note, NoteCode, ReportData};
use crate::rundir;
use crate::rundir::{FolderKind, Manifest};
use anyhow::{Context, Result, bail};
use std::collections::HashMap;
use std::path::{Path, PathBuf};

/// An archive may hold a copy of itself.
const MOST_NESTED_ARCHIVES: usize = 3;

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
    unpacked: Vec<UnpackedArchive>,
    open_archives: usize,
    /// That of the outermost open archive, whose limits also cover those inside it.
    unpacker: Unpacker,
}

struct UnpackedArchive {
    name: String,
    folder: TemporaryFolder,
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
    pub fn files(&mut self) -> &mut [LooseFile] {
        &mut self.files
    }

    /// A file from an archive is called after that, since the temporary folder means nothing to the user.
    fn name_of(&self, path: &Path) -> String {
        for archive in &self.unpacked {
            if let Ok(inside) = path.strip_prefix(archive.folder.path()) {
                return format!("{}/{}", archive.name, inside.display());
            }
        }
        rundir::shown(path)
    }

    fn add(&mut self, path: &Path, options: &ReadOptions) -> Result<Holdings> {
        let real = path.canonicalize().unwrap_or_else(|_| path.to_owned());
        if let Some(holdings) = self.seen.get(&real) {
            return Ok(holdings.clone());
        }
        // Noted before it is read, so that a link back to a folder above ends here.
        self.seen.insert(real.clone(), Holdings::default());
        let added = if rundir::is_stored(&path.join(rundir::MANIFEST)) {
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
        let name = self.name_of(path);
        let input = options.open_as(path, &name);
        if !input
            .as_ref()
            .is_ok_and(|input| input.content == Content::Tar)
        {
            archive::refuse_damaged_bundle(path, &name)?;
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
            Content::Tar | Content::Zip => self.add_archive(input, options),
            _ => {
                self.files.push(LooseFile::new(path, input, options));
                Ok(Holdings {
                    files: vec![self.files.len() - 1],
                    holds_results: false,
                })
            }
        }
    }

    fn add_archive(&mut self, input: Input, options: &ReadOptions) -> Result<Holdings> {
        let name = input.name.clone();
        match self.open_archives {
            0 => self.unpacker = Unpacker::within(input.expansion.clone()),
            MOST_NESTED_ARCHIVES => {
                bail!(
                    "{name} lies inside {MOST_NESTED_ARCHIVES} other archives. Unpack it yourself"
                )
            }
            _ => {}
        }
        let contents = self.unpacker.unpack(input)?;
        for link in contents.links_to_nothing {
            let message = format!(
                "{name}/{} is a link to a file that the archive lacks",
                link.display()
            );
            let fix = "If that is evidence, pack the file itself, as `tar -h` does. If not, leave the link out.";
            self.unread
                .push(Note::new(NoteCode::Unreadable, message).with_fix(fix));
        }
        let path = contents.folder.path().to_owned();
        self.unpacked.push(UnpackedArchive {
            name,
            folder: contents.folder,
        });
        self.open_archives += 1;
        let added = self.add(&path, options);
        self.open_archives -= 1;
        added
    }
}

/// All that a folder holds, hidden files too, but not what git or a Mac keeps there, nor a second copy of a log.
fn entries(folder: &Path) -> Result<Vec<PathBuf>> {
    let cannot_read = || format!("cannot read {}", rundir::shown(folder));
    let mut paths = rundir::list(folder);
    let mut hidden = Vec::new();
    for entry in std::fs::read_dir(folder).with_context(cannot_read)? {
        let path = entry.with_context(cannot_read)?.path();
        let name = rundir::name_of(&path);
        let is_bookkeeping =
            name.starts_with("._") || matches!(name.as_str(), ".git" | ".gitignore" | ".DS_Store");
        if name.starts_with('.') && !is_bookkeeping {
            hidden.push(path);
        }
    }
    hidden.sort();
    paths.append(&mut hidden);
    let repeated = steps_of_whole_jobs(&paths);
    paths.retain(|path| !repeated.contains(path));
    Ok(paths)
}

/// The logs of a GitHub Actions run have each job twice: whole in `0_NAME.txt`, and step by step in the folder `NAME`.
fn steps_of_whole_jobs(paths: &[PathBuf]) -> Vec<PathBuf> {
    let numbered = |path: &Path| {
        let name = path.file_name()?.to_str()?;
        Some(regex!(r"^-?[0-9]+_(.+)\.txt$").captures(name)?[1].to_owned())
    };
    let size = |path: &PathBuf| path.metadata().map_or(0, |about| about.len());
    let mut folders = Vec::new();
    for whole in paths
        .iter()
        .filter(|path| path.extension() == Some("txt".as_ref()) && path.is_file())
    {
        let Some(job) = numbered(whole) else { continue };
        let folder = whole.with_file_name(job);
        let steps = rundir::list(&folder);
        let is_part_of_whole = |step: &PathBuf| {
            step.ends_with("system.txt") || (numbered(step).is_some() && size(step) <= size(whole))
        };
        if !steps.is_empty() && steps.iter().all(is_part_of_whole) && is_from_github(whole) {
            folders.push(folder);
        }
    }
    folders
}

/// Its runners start each line with a time that has seven decimals.
fn is_from_github(log: &Path) -> bool {
    let Ok(mut input) = ReadOptions::default().open(log) else {
        return false;
    };
    let start = input.start(32);
    regex!(r"^[0-9-]{10}T[0-9:]{8}\.[0-9]{7}Z ").is_match(&String::from_utf8_lossy(&start))
}

fn unread_note(error: &anyhow::Error) -> Note {
    Note::new(NoteCode::Unreadable, format!("{error:#}"))
        .with_fix("If it is no evidence, name the other files in place of their folder.")
}
