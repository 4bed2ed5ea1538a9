//! Telling the pieces of one launch from separate launches. Within a launch, no two cutriage
//! processes start the same rank, and all have the same profile and world size.

use super::folder::{RunFolder, SavedPart};
use crate::rundir::Status;
use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

/// A world size past this comes from a damaged file.
pub const MOST_RANKS: u32 = 1 << 20;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct RankAndRestart {
    rank: u32,
    restart: u32,
}

/// The ranks that some cutriage processes started between them.
struct LaunchPiece {
    profile: String,
    world_size: Option<u32>,
    started: BTreeSet<RankAndRestart>,
}

impl LaunchPiece {
    fn new<'a>(profile: &str, statuses: impl Iterator<Item = &'a Status>) -> LaunchPiece {
        let mut piece = LaunchPiece {
            profile: profile.into(),
            world_size: None,
            started: BTreeSet::new(),
        };
        for Status { place, .. } in statuses {
            piece.world_size = piece.world_size.max(place.world_size);
            if let Some(rank) = place.rank {
                piece.started.insert(RankAndRestart {
                    rank,
                    restart: place.restart,
                });
            }
        }
        piece
    }

    fn fits_with(&self, other: &LaunchPiece) -> bool {
        self.profile == other.profile
            && self.world_size == other.world_size
            && self.started.is_disjoint(&other.started)
    }

    fn missing_ranks(&self) -> Vec<u32> {
        let present: BTreeSet<u32> = self.started.iter().map(|started| started.rank).collect();
        let world_size = self.world_size.unwrap_or(0).min(MOST_RANKS);
        (0..world_size)
            .filter(|rank| !present.contains(rank))
            .collect()
    }
}

/// Where a folder was used for several launches: the ranks that one of them lacks.
pub fn missing_from_a_launch(run: &RunFolder) -> BTreeSet<u32> {
    let mut by_part: BTreeMap<&str, Vec<&Status>> = BTreeMap::new();
    for status in run.statuses() {
        by_part.entry(&status.part).or_default().push(status);
    }
    let mut parts: Vec<&SavedPart> = run.parts.iter().collect();
    parts.sort_by_key(|part| &part.plan.started);
    let mut launches: Vec<LaunchPiece> = Vec::new();
    for part in parts {
        let Some(statuses) = by_part.get(part.name.as_str()) else {
            continue;
        };
        let piece = LaunchPiece::new(&part.plan.profile, statuses.iter().copied());
        match launches.iter_mut().rfind(|launch| launch.fits_with(&piece)) {
            Some(launch) => launch.started.extend(piece.started),
            None => launches.push(piece),
        }
    }
    if launches.len() < 2 {
        return BTreeSet::new();
    }
    launches
        .iter()
        .flat_map(LaunchPiece::missing_ranks)
        .collect()
}

/// Folders that hold one job between them.
struct JobFolders<'a> {
    folders: Vec<&'a Path>,
    started: String,
    parts: BTreeSet<String>,
    ranks: LaunchPiece,
}

impl JobFolders<'_> {
    /// Whether `other` is another copy of these folders, or has ranks that they lack.
    fn belongs_with(&self, other: &JobFolders) -> bool {
        let completes = self.ranks.fits_with(&other.ranks)
            && !self.ranks.missing_ranks().is_empty()
            && !other.ranks.missing_ranks().is_empty();
        completes || !self.parts.is_disjoint(&other.parts)
    }
}

/// Sorts run folders into jobs: each node may have had its own folder. The order given makes no difference.
pub fn group_by_job<'a>(folders: &[&'a Path]) -> Vec<Vec<&'a Path>> {
    if let [only] = folders {
        return vec![vec![only]];
    }
    let mut singles = Vec::new();
    for folder in folders {
        let run = RunFolder::open(&[folder], None);
        singles.push(JobFolders {
            folders: vec![*folder],
            started: run.plan().started.clone(),
            parts: run.parts.iter().map(|part| part.name.clone()).collect(),
            ranks: LaunchPiece::new(&run.plan().profile, run.statuses()),
        });
    }
    singles.sort_by(|a, b| a.started.cmp(&b.started).then(a.folders.cmp(&b.folders)));
    let mut jobs: Vec<JobFolders> = Vec::new();
    for single in singles {
        match jobs.iter_mut().rfind(|job| job.belongs_with(&single)) {
            Some(job) => {
                job.folders.extend(single.folders);
                job.parts.extend(single.parts);
                job.ranks.started.extend(single.ranks.started);
            }
            None => jobs.push(single),
        }
    }
    jobs.into_iter().map(|job| job.folders).collect()
}
