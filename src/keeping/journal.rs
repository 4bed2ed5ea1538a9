//! What each path was before an attempt first touched it. `src/python/cutriage_keep/stores.py` writes it.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::time::{Duration, SystemTime};

pub const JOURNAL: &str = "journal";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum PathWas {
    Absent,
    /// A log or a cache that the attempt began.
    AbsentAndStays,
    /// A file or a link, which the store has.
    File,
    /// A file that the job could append to or empty. The store has a copy.
    Log,
    /// A folder that was removed or renamed. All that it held has an entry too.
    Folder {
        modified: SystemTime,
        mode: u32,
    },
}

/// A folder in which something changed, as it was before.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct ParentWas {
    pub modified: SystemTime,
    pub entries: usize,
}

#[derive(Debug, Default, PartialEq)]
pub struct ChangeJournal {
    /// Tells this store from another machine's at the same path.
    pub name: Option<String>,
    /// A folder comes before what is in it.
    pub paths: BTreeMap<PathBuf, PathWas>,
    pub parents: BTreeMap<PathBuf, ParentWas>,
}

impl ChangeJournal {
    /// An entry is a kind, a path and a detail, each ended by a zero byte. One that was cut short changed nothing.
    pub fn parse(bytes: &[u8]) -> ChangeJournal {
        let mut fields: Vec<&[u8]> = bytes.split(|byte| *byte == 0).collect();
        fields.pop();
        let mut journal = ChangeJournal::default();
        for entry in fields.chunks_exact(3) {
            let path = PathBuf::from(OsStr::from_bytes(entry[1]));
            journal.add(entry[0], path, &String::from_utf8_lossy(entry[2]));
        }
        journal
    }

    fn add(&mut self, kind: &[u8], path: PathBuf, detail: &str) {
        if kind == b"name" {
            self.name.get_or_insert(detail.into());
        }
        if !path.is_absolute() {
            return;
        }
        let was = match (kind, time_and_number(detail)) {
            (b"absent", _) => PathWas::Absent,
            (b"stays", _) => PathWas::AbsentAndStays,
            (b"file", _) => PathWas::File,
            (b"log", _) => PathWas::Log,
            (b"folder", Some((modified, mode))) => PathWas::Folder { modified, mode },
            (b"parent", Some((modified, entries))) => {
                let entries = entries as usize;
                let was = ParentWas { modified, entries };
                self.parents.entry(path).or_insert(was);
                return;
            }
            _ => return,
        };
        // Where there are no locks, two ranks may both write a path down. The first saw it untouched.
        let known = self.paths.entry(path).or_insert(was);
        if *known == PathWas::AbsentAndStays || (*known, was) == (PathWas::Log, PathWas::File) {
            *known = was;
        }
    }
}

fn time_and_number(detail: &str) -> Option<(SystemTime, u32)> {
    let (nanoseconds, number) = detail.split_once(' ')?;
    // A time before 1970 is not worth losing the entry for.
    let since_1970 = Duration::from_nanos(nanoseconds.parse().unwrap_or(0));
    Some((SystemTime::UNIX_EPOCH + since_1970, number.parse().ok()?))
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    const ENTRIES: &[u8] =
        b"name\0\0ab\0file\0/a\n\xff\0\0stays\0/log\0\0absent\0/log\0\0absent\0/a\n\xff\0\0folder\0/b\x005 448\0";

    #[test]
    fn the_first_entry_of_a_path_counts_unless_it_was_only_appended_to() {
        let journal = ChangeJournal::parse(ENTRIES);
        let modified = SystemTime::UNIX_EPOCH + Duration::from_nanos(5);
        let mode = 0o700;
        assert_eq!(journal.name.as_deref(), Some("ab"));
        assert_eq!(
            Vec::from_iter(journal.paths.into_values()),
            [
                PathWas::File,
                PathWas::Folder { modified, mode },
                PathWas::Absent
            ]
        );
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn a_journal_that_is_cut_anywhere_names_no_other_path(length in 0..ENTRIES.len()) {
            let whole = ChangeJournal::parse(ENTRIES);
            let cut = ChangeJournal::parse(&ENTRIES[..length]);
            prop_assert!(cut.paths.keys().all(|path| whole.paths.contains_key(path)));
        }
    }
}
