//! A folder's manifest, choosing a folder for a new run, and finding the last one.

use super::disk::{
    cannot_write, list, make_fresh, make_private, name_of, read_json, staged, write,
};
use super::gzipped::is_stored;
use super::names::{MANIFEST, REPORT, UNCACHED};
use crate::base::{os, text};
use anyhow::{Context, Result, bail};
use serde::{Deserialize, Serialize};
use std::fs;
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

const DEFAULT_HOME: &str = "cutriage-runs";

/// The version of the layout and of the files in it.
const FORMAT: u32 = 1;

/// Makes `cutriage-runs`, and keeps git from seeing it.
pub fn make_default_home() -> Result<&'static Path> {
    let home = Path::new(DEFAULT_HOME);
    make_private(home)?;
    let ignore_file = home.join(".gitignore");
    if !ignore_file.exists() {
        write(&ignore_file, "*\n")?;
    }
    Ok(home)
}

/// A new folder under `cutriage-runs`, named by the time and `ending`.
pub fn new_folder(ending: &str) -> Result<PathBuf> {
    make_fresh(
        make_default_home()?,
        &format!(
            "{}{ending}",
            jiff::ZonedDateTime::now().strftime("%Y-%m-%d-%H%M")
        ),
    )
}

/// `name` with only what is safe in a file name, and a hash if that changed it.
pub fn file_name(name: &str) -> String {
    let safe: String = name
        .chars()
        .map(|c| {
            if c.is_ascii_alphanumeric() || "_-.".contains(c) {
                c
            } else {
                '_'
            }
        })
        .take(100)
        .collect();
    let safe = safe.trim_start_matches(['.', '-']);
    if safe == name && !name.is_empty() {
        name.to_owned()
    } else {
        format!("{safe}_{}", &text::digest([name])[..8])
    }
}

/// Takes `out`, or a new folder under `cutriage-runs`, and returns its absolute path.
/// A folder that holds another run is refused, unless both runs give the same `id`.
pub fn claim(out: Option<&Path>, kind: FolderKind, id: Option<&str>) -> Result<PathBuf> {
    let folder = match (out, id) {
        (Some(out), _) => out.to_owned(),
        (None, Some(id)) => make_default_home()?.join(file_name(id)),
        (None, None) => new_folder("")?,
    };
    let folder = std::path::absolute(&folder).with_context(|| cannot_write(&folder))?;
    fs::create_dir_all(&folder).with_context(|| cannot_write(&folder))?;
    // A folder with other things in it is the user's; what we put there is private by itself.
    if fs::read_dir(&folder).is_ok_and(|mut entries| entries.next().is_none()) {
        let _ = fs::metadata(&folder).and_then(|now| {
            fs::set_permissions(
                &folder,
                fs::Permissions::from_mode(now.permissions().mode() & 0o700),
            )
        });
    }
    let path = folder.join(MANIFEST);
    if folder.join(REPORT).exists() && !path.exists() {
        bail!(
            "{} already has a {REPORT}, which this run would replace. Choose another folder with --out",
            folder.display()
        );
    }
    // In this order, since another node may make the manifest between the two looks.
    if is_stored(&path) && !path.exists() {
        bail!(
            "{} already holds another run, which is gzipped. Choose another folder with --out",
            folder.display()
        );
    }
    let manifest = Manifest::new(kind, id);
    let file = staged(&path, &serde_json::to_vec_pretty(&manifest)?)
        .with_context(|| cannot_write(&path))?;
    match file.persist_noclobber(&path) {
        Ok(_) if out.is_none() => write(&folder.join(".gitignore"), "*\n")?,
        Ok(_) => {}
        Err(failure) if failure.error.kind() != std::io::ErrorKind::AlreadyExists => {
            return Err(failure.error).context(cannot_write(&path));
        }
        Err(_)
            if id.is_some()
                && Manifest::read(&folder)
                    .is_ok_and(|there| there.kind == kind && there.id.as_deref() == id) => {}
        Err(_) => {
            let or = match kind {
                FolderKind::Run => ", or give every node of one job the same --run-id",
                FolderKind::Batch => ", or finish that batch with --resume",
                FolderKind::Hunt
                | FolderKind::Explain
                | FolderKind::Isolate
                | FolderKind::Bundle => "",
            };
            bail!(
                "{} already holds another run. Choose another folder with --out{or}",
                folder.display()
            );
        }
    }
    Ok(folder)
}

/// Where we note the last `--out` that was used from this working folder.
fn last_out_note() -> Option<PathBuf> {
    let here = std::env::current_dir().ok()?;
    Some(
        os::cache_folder()?
            .join("last")
            .join(text::digest([here.as_os_str().as_encoded_bytes()])),
    )
}

pub fn remember_as_last(folder: &Path) {
    // Only a convenience, so a read-only home is no error.
    if let Some(note) = last_out_note().filter(|note| {
        note.parent()
            .is_some_and(|parent| make_private(parent).is_ok())
    }) {
        let _ = write(&note, folder.as_os_str().as_encoded_bytes());
    }
}

/// The newest run made from this working folder, of `kind` if one is given.
pub fn last_run(kind: Option<FolderKind>) -> Option<PathBuf> {
    let noted = last_out_note()
        .and_then(|note| fs::read(note).ok())
        .map(|bytes| PathBuf::from(std::ffi::OsString::from_vec(bytes)));
    let dated = list(Path::new(DEFAULT_HOME))
        .into_iter()
        .chain(noted)
        .filter_map(|folder| {
            let manifest = Manifest::read(&folder)
                .ok()
                .filter(|manifest| kind.is_none_or(|kind| kind == manifest.kind))?;
            Some((manifest.created.parse::<jiff::Timestamp>().ok()?, folder))
        });
    dated.max().map(|(_, folder)| folder)
}

/// Moves a run that failed for lack of PyTorch's cache into a folder within its own, which can then be claimed again.
pub fn set_aside_uncached(run: &Path) -> Result<()> {
    let entries = list(run);
    let aside = run.join(UNCACHED);
    make_private(&aside)?;
    for entry in entries {
        fs::rename(&entry, aside.join(name_of(&entry))).with_context(|| cannot_write(&aside))?;
    }
    Ok(())
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum FolderKind {
    Run,
    Hunt,
    Explain,
    Isolate,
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
        Manifest {
            format: FORMAT,
            kind,
            id: id.map(String::from),
            cutriage: env!("CARGO_PKG_VERSION").into(),
            created: jiff::Timestamp::now().to_string(),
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
