//! Reading a run folder's files, any of which the user may since have gzipped to save space.

use flate2::read::MultiGzDecoder;
use std::fs::File;
use std::io;
use std::io::Read;
use std::path::{Path, PathBuf};

const ENDING: &str = ".gz";
/// No file that is read whole comes near this, and a small gzipped one could otherwise fill the memory.
const MOST_BYTES: u64 = 1 << 30;

pub fn is_gzipped(path: &Path) -> bool {
    path.as_os_str()
        .as_encoded_bytes()
        .ends_with(ENDING.as_bytes())
}

/// The name that the file had before it was gzipped.
pub fn unzipped_name(name: &str) -> &str {
    name.strip_suffix(ENDING).unwrap_or(name)
}

/// `path`, unless only its gzipped form is there.
pub fn as_stored(path: &Path) -> PathBuf {
    let mut gzipped = path.to_owned();
    gzipped.as_mut_os_string().push(ENDING);
    if !path.exists() && gzipped.is_file() {
        gzipped
    } else {
        path.to_owned()
    }
}

pub fn is_stored(path: &Path) -> bool {
    as_stored(path).is_file()
}

/// The contents of the file at `stored`, which `file` reads.
pub fn unpacked(stored: &Path, file: impl Read + Send + 'static) -> Box<dyn Read + Send> {
    if is_gzipped(stored) {
        Box::new(MultiGzDecoder::new(file))
    } else {
        Box::new(file)
    }
}

pub fn open(path: &Path) -> io::Result<Box<dyn Read + Send>> {
    let stored = as_stored(path);
    Ok(unpacked(&stored, File::open(&stored)?))
}

pub fn read(path: &Path) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    open(path)?.take(MOST_BYTES + 1).read_to_end(&mut bytes)?;
    if bytes.len() as u64 > MOST_BYTES {
        return Err(io::Error::other("it is past the limit of 1 GiB"));
    }
    Ok(bytes)
}

/// A gzipped file is read to its end for this, so one that is cut or damaged is an error.
pub fn unpacked_size(path: &Path) -> io::Result<u64> {
    let stored = as_stored(path);
    if is_gzipped(&stored) {
        io::copy(&mut open(&stored)?, &mut io::sink())
    } else {
        Ok(stored.metadata()?.len())
    }
}
