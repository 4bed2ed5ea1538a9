//! Unpacking tar and zip archives into a temporary folder. Only plain files are made, and only inside it.

use crate::base::os;
use crate::base::os::TemporaryFolder;
use crate::ingest::{Content, ExpansionLimit, Input};
use anyhow::{Context, Result, anyhow, bail};
use flate2::read::MultiGzDecoder;
use std::collections::BTreeMap;
use std::fs::File;
use std::io;
use std::io::{BufReader, Read, Seek, Write};
use std::path::{Component, Path, PathBuf};

const MOST_FILES: usize = 200_000;
const LONGEST_LINK: u64 = 4096;
/// How every bundle starts: gzip's mark and method, with no file name, time or system.
const BUNDLE_HEADER: [u8; 10] = [0x1f, 0x8b, 8, 0, 0, 0, 0, 0, 0, 0xff];

/// Counts all that comes out of one archive, and out of those inside it.
#[derive(Default)]
pub struct Unpacker {
    limit: ExpansionLimit,
    bytes: u64,
    entries: usize,
}

pub struct ArchiveContents {
    pub folder: TemporaryFolder,
    /// No link is made, since what it leads to is read under its own name. These lead to nothing in the archive.
    pub links_to_nothing: Vec<PathBuf>,
}

struct OpenArchive {
    name: String,
    folder: TemporaryFolder,
    /// Each link, and where it leads from the top of the archive.
    links: BTreeMap<PathBuf, Option<PathBuf>>,
}

impl Unpacker {
    pub fn within(limit: ExpansionLimit) -> Unpacker {
        Unpacker {
            limit,
            ..Unpacker::default()
        }
    }

    pub fn unpack(&mut self, input: Input) -> Result<ArchiveContents> {
        let mut archive = OpenArchive {
            name: input.name,
            folder: os::temporary_folder()?,
            links: BTreeMap::new(),
        };
        if input.content == Content::Zip {
            self.unpack_zip(input.reader, &mut archive)?;
        } else {
            self.unpack_tar(input.reader, &mut archive)?;
        }
        Ok(ArchiveContents {
            links_to_nothing: archive.links_to_nothing(),
            folder: archive.folder,
        })
    }

    fn unpack_tar(&mut self, input: impl Read, archive: &mut OpenArchive) -> Result<()> {
        let name = archive.name.clone();
        let unreadable = |error| read_error(&name, error);
        let mut tar = tar::Archive::new(input);
        // Archives that were joined with `cat` have zeros between them.
        tar.set_ignore_zeros(true);
        for entry in tar.entries().map_err(unreadable)? {
            let entry = entry.map_err(unreadable)?;
            let path = self.admit(&entry.path().map_err(unreadable)?, archive)?;
            let kind = entry.header().entry_type();
            let target = entry.link_name().map_err(unreadable)?.unwrap_or_default();
            if kind.is_symlink() {
                archive.add_link(&path, &path.with_file_name(target.as_os_str()));
            } else if kind.is_hard_link() {
                archive.add_link(&path, &target);
            } else if kind.is_file() || kind.is_gnu_sparse() || kind.is_contiguous() {
                self.write(&path, entry.size(), entry, archive)?;
            }
        }
        // The compression's checksum comes after the last file, and is checked only if it is read.
        io::copy(&mut tar.into_inner(), &mut io::sink()).map_err(unreadable)?;
        Ok(())
    }

    fn unpack_zip(&mut self, input: impl Read, archive: &mut OpenArchive) -> Result<()> {
        let name = archive.name.clone();
        // Its list of files is at its end, and the input may be a pipe.
        let copy = os::temporary_copy(&name, input)?;
        let mut zip = zip::ZipArchive::new(BufReader::new(File::open(&copy.path)?))
            .with_context(|| damaged(&name))?;
        let declared = zip.decompressed_size().unwrap_or(0);
        self.limit
            .check(declared.try_into().unwrap_or(u64::MAX))
            .map_err(|error| read_error(&name, error))?;
        for index in 0..zip.len() {
            let mut entry = zip.by_index(index).with_context(|| {
                format!("{name} holds a file that cutriage cannot unpack. Unpack it first")
            })?;
            // Windows may write its own separator.
            let path = self.admit(entry.name().replace('\\', "/").as_ref(), archive)?;
            if entry.is_symlink() {
                let target = io::read_to_string((&mut entry).take(LONGEST_LINK));
                archive.add_link(&path, &path.with_file_name(target.unwrap_or_default()));
            } else if !entry.is_dir() {
                self.write(&path, entry.size(), entry, archive)?;
            }
        }
        Ok(())
    }

    /// Counts an entry, and returns its place in the folder.
    fn admit(&mut self, path: &Path, archive: &OpenArchive) -> Result<PathBuf> {
        let name = &archive.name;
        self.entries += 1;
        if self.entries > MOST_FILES {
            bail!(
                "{name} holds more than the limit of {MOST_FILES} files. Unpack it yourself, and give the folder"
            );
        }
        from_the_top(path).with_context(|| {
            format!(
                "{name} holds {}, which leads outside the archive. cutriage does not unpack such a file",
                path.display()
            )
        })
    }

    fn write(
        &mut self,
        path: &Path,
        size: u64,
        mut entry: impl Read,
        archive: &OpenArchive,
    ) -> Result<()> {
        let name = &archive.name;
        let cannot_write = || {
            format!(
                "cannot unpack {name}/{}. If the disk is full, point TMPDIR at another",
                path.display()
            )
        };
        // A tar that was added to may hold one name twice, and the second must not hide the first one's fault.
        let mut place = path.to_owned();
        if archive.folder.path().join(path).exists() {
            place = Path::new(&format!("again-{}", self.entries)).join(path);
        }
        let mut file = archive.folder.create(&place).with_context(cannot_write)?;
        let mut buffer = [0; 64 << 10];
        let bytes_before = self.bytes;
        while let length @ 1.. = entry
            .read(&mut buffer)
            .map_err(|error| read_error(name, error))?
        {
            self.bytes += length as u64;
            self.limit
                .check(self.bytes)
                .map_err(|error| read_error(name, error))?;
            file.write_all(&buffer[..length])
                .with_context(cannot_write)?;
        }
        if self.bytes - bytes_before != size {
            bail!(damaged(name));
        }
        Ok(())
    }
}

impl OpenArchive {
    fn add_link(&mut self, link: &Path, target: &Path) {
        self.links.insert(link.to_owned(), from_the_top(target));
    }

    fn links_to_nothing(&self) -> Vec<PathBuf> {
        // A link that leads through another link is as good as that one.
        let is_here = |target: &PathBuf| {
            self.folder.path().join(target).exists()
                || target.ancestors().any(|part| self.links.contains_key(part))
        };
        let mut links = Vec::new();
        for (link, target) in &self.links {
            if !target.as_ref().is_some_and(is_here) {
                links.push(link.clone());
            }
        }
        links
    }
}

/// The path with no `.` or `..` in it. Nothing if it leads outside the archive.
fn from_the_top(path: &Path) -> Option<PathBuf> {
    let mut plain = PathBuf::new();
    for part in path.components() {
        match part {
            Component::Normal(name) => plain.push(name),
            Component::CurDir => {}
            Component::ParentDir if plain.pop() => {}
            _ => return None,
        }
    }
    Some(plain)
}

fn damaged(name: &str) -> String {
    format!("{name} is cut or damaged. Fetch it again")
}

fn read_error(name: &str, error: io::Error) -> anyhow::Error {
    if error.kind() == io::ErrorKind::FileTooLarge {
        return anyhow!("cannot read {name}: {error}");
    }
    anyhow!(error).context(damaged(name))
}

/// For a file that does not open as an archive. Damage near its start makes a bundle look like a log.
pub fn refuse_damaged_bundle(path: &Path, name: &str) -> Result<()> {
    // A pipe cannot be read twice.
    if path.is_file() && is_broken_bundle(path).unwrap_or(false) {
        bail!(damaged(name));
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
    let read = (&mut decoder).take(4096).read_to_end(&mut start);
    // Other programs write the same header, and a log of theirs that was cut is still worth reading.
    let is_text = start.contains(&b'\n') && !start.contains(&0);
    Ok(!is_text && (read.is_err() || io::copy(&mut decoder, &mut io::sink()).is_err()))
}
