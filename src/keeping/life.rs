//! When an attempt was last alive. After a KILL, that tells its files from those that the user has written since.

use crate::base::os::process::Identity;
use crate::rundir;
use crate::rundir::Status;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant, SystemTime};

/// In a rank's folder. Only its time matters.
const SIGN: &str = ".alive";
const BETWEEN_SIGNS: Duration = Duration::from_millis(300);
/// How long after its last sign a rank that was killed may have written.
const AFTER_THE_LAST_SIGN: Duration = Duration::from_secs(1);
/// A rank on another machine is dead once it has given no sign for this long.
const DEAD_AFTER: Duration = Duration::from_secs(10);

/// A wrapper's. It outlives a supervisor that is killed, as the job does for a moment.
pub struct LifeSigns {
    /// Nothing in a run that keeps no files.
    file: Option<PathBuf>,
    next: Instant,
}

impl LifeSigns {
    pub fn new(run_folder: &Path, rank_folder: &Path) -> LifeSigns {
        let keeps_files = run_folder.join(rundir::KEEPING).exists();
        LifeSigns {
            file: keeps_files.then(|| rank_folder.join(SIGN)),
            next: Instant::now(),
        }
    }

    pub fn tick(&mut self) {
        if Instant::now() >= self.next {
            self.give();
        }
    }

    pub fn give(&mut self) {
        self.next = Instant::now() + BETWEEN_SIGNS;
        // The journal's own time stands in for a sign that is missing.
        if let Some(file) = &self.file {
            let _ = std::fs::File::create(file);
        }
    }
}

pub struct AttemptLife {
    pub may_be_running: bool,
    /// The attempt wrote nothing after this.
    pub ended: SystemTime,
}

impl AttemptLife {
    /// `last_entry` is the time of the newest entry in its journals.
    pub fn read(run_folder: &Path, last_entry: Option<SystemTime>) -> AttemptLife {
        let mut life = AttemptLife {
            may_be_running: false,
            ended: SystemTime::UNIX_EPOCH,
        };
        for rank in rundir::list(&run_folder.join(rundir::RANKS)) {
            let status: Status = rundir::read_json(&rank.join(rundir::STATUS)).unwrap_or_default();
            let is_alive_here = status
                .wrapper
                .filter(Identity::is_here)
                .map(|wrapper| wrapper.is_alive());
            // Read after that, so that the sign of a dead wrapper is its last. A wrapper saves its status before it
            // starts the job, and gives its first sign only later.
            let time_of = |name| rank.join(name).metadata().and_then(|it| it.modified());
            let Ok(sign) = time_of(SIGN).or_else(|_| time_of(rundir::STATUS)) else {
                continue;
            };
            if status.finished {
                life.ended = life.ended.max(sign);
                continue;
            }
            let last_seen = sign.max(last_entry.unwrap_or(sign));
            life.ended = life.ended.max(last_seen + AFTER_THE_LAST_SIGN);
            life.may_be_running |=
                is_alive_here.unwrap_or_else(|| sign.elapsed().unwrap_or_default() < DEAD_AFTER);
        }
        if let Some(entry) = last_entry.filter(|entry| *entry > life.ended) {
            life.ended = entry + AFTER_THE_LAST_SIGN;
        }
        life
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn run_with_a_rank_that_gave_no_sign() -> tempfile::TempDir {
        let run = tempfile::tempdir().unwrap();
        let rank = rundir::make_fresh(&run.path().join(rundir::RANKS), "tree").unwrap();
        let status = Status {
            wrapper: Identity::own(),
            ..Status::default()
        };
        rundir::write_json(&rank.join(rundir::STATUS), &status).unwrap();
        run
    }

    #[test]
    fn a_living_wrapper_counts_before_its_first_sign() {
        let run = run_with_a_rank_that_gave_no_sign();
        assert!(AttemptLife::read(run.path(), None).may_be_running);
    }

    #[test]
    fn a_journals_entry_is_a_sign_of_life_too() {
        let run = run_with_a_rank_that_gave_no_sign();
        let entry = AttemptLife::read(run.path(), None).ended;
        let life = AttemptLife::read(run.path(), Some(entry));
        assert_eq!(life.ended, entry + AFTER_THE_LAST_SIGN);
    }
}
