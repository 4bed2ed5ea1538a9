//! The bookkeeping files of a job's folders: who planned what, and how each rank ended.

use super::inner_ranks::InnerRanks;
use crate::diagnose::triage::UnitResult;
use crate::model::{MOST_RANKS, Note, NoteCode, PlannedStop};
use crate::rundir;
use crate::rundir::{CommandEnd, Place, Plan, Status, Stop};
use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::path::{Path, PathBuf};

/// What one cutriage process left: one per node, or one per rank if the wrapper was placed by hand.
pub struct SavedPart {
    pub name: String,
    pub folder: PathBuf,
    pub plan: Plan,
    pub end: Option<CommandEnd>,
}

/// One start of one rank.
#[derive(Default)]
pub struct Start {
    pub folder: PathBuf,
    pub status: Status,
    /// Its rank, or a number that we gave it if its launcher gave none.
    pub rank: u32,
    /// Why its sanitizer's output is not proof.
    pub gaps: Vec<Note>,
    /// What its evidence showed.
    pub result: UnitResult,
}

/// One or several folders of the same job.
#[derive(Default)]
pub struct RunFolder {
    pub parts: Vec<SavedPart>,
    /// In the order in which they failed.
    pub starts: Vec<Start>,
    /// Files that could not be read.
    pub damage: Vec<Note>,
    /// The ranks inside the job's one process tree, if that is all that it has.
    pub(super) inner_ranks: InnerRanks,
    part_numbers: HashMap<String, usize>,
    /// Stands in where a part's plan is lost.
    no_plan: Plan,
}

impl RunFolder {
    /// With `only_part`, it holds that cutriage's plan and ranks alone.
    pub fn open(folders: &[&Path], only_part: Option<&str>) -> RunFolder {
        let mut run = RunFolder::default();
        // Folders copied from several nodes may overlap.
        let mut seen_starts = HashSet::new();
        for folder in folders {
            for part in rundir::list(&folder.join(rundir::PARTS)) {
                if only_part.is_none_or(|only| rundir::name_of(&part) == only) {
                    run.add_part(part);
                }
            }
            for rank_folder in rundir::list(&folder.join(rundir::RANKS)) {
                // Another part's rank may have only just made its folder.
                if only_part.is_some() && rundir::list(&rank_folder).is_empty() {
                    continue;
                }
                let status = run.read_status(&rank_folder, only_part);
                let is_wanted = only_part.is_none_or(|only| status.part == only);
                if is_wanted
                    && seen_starts.insert((status.part.clone(), rundir::name_of(&rank_folder)))
                {
                    run.starts.push(Start {
                        folder: rank_folder,
                        status,
                        ..Start::default()
                    });
                }
            }
        }
        run.number_starts();
        if let [tree] = run.starts.as_slice()
            && tree.status.place.rank.is_none()
        {
            run.inner_ranks = InnerRanks::read(&tree.folder);
        }
        let fault_time = |start: &Start| start.status.first_fault_at.unwrap_or(f64::MAX);
        run.starts.sort_by(|a, b| {
            fault_time(a)
                .total_cmp(&fault_time(b))
                .then(a.rank.cmp(&b.rank))
        });
        run
    }

    fn note_damage(&mut self, error: &anyhow::Error) {
        self.damage
            .push(Note::new(NoteCode::Damaged, format!("{error:#}")));
    }

    fn add_part(&mut self, folder: PathBuf) {
        let name = rundir::name_of(&folder);
        let plan = match rundir::read_json(&folder.join(rundir::PLAN)) {
            Ok(plan) => plan,
            Err(error) => return self.note_damage(&error),
        };
        if !self.part_numbers.contains_key(&name) {
            self.part_numbers.insert(name.clone(), self.parts.len());
            let end = rundir::read_json(&folder.join(rundir::OUTCOME)).ok();
            self.parts.push(SavedPart {
                name,
                folder,
                plan,
                end,
            });
        }
    }

    /// A rank whose status is damaged still has its evidence read, under the number in its folder's name.
    fn read_status(&mut self, folder: &Path, only_part: Option<&str>) -> Status {
        match rundir::read_json(&folder.join(rundir::STATUS)) {
            Ok(status) => status,
            Err(error) => {
                self.note_damage(&error);
                let name = rundir::name_of(folder);
                let rank = name
                    .split('-')
                    .next()
                    .and_then(|number| number.parse().ok());
                Status {
                    place: Place {
                        rank,
                        ..Place::default()
                    },
                    part: only_part.unwrap_or_default().into(),
                    ..Status::default()
                }
            }
        }
    }

    /// Starts with no rank get the numbers after the last real one.
    fn number_starts(&mut self) {
        let last = self
            .starts
            .iter()
            .filter_map(|start| start.status.place.rank)
            .max();
        let mut spare = last.map_or(0, |last| last.saturating_add(1));
        for start in &mut self.starts {
            if let Some(rank) = start.status.place.rank {
                start.rank = rank;
            } else {
                start.rank = spare;
                spare = spare.saturating_add(1);
            }
        }
    }

    /// The plan that speaks for the job as a whole: the first part's.
    pub fn plan(&self) -> &Plan {
        self.parts.first().map_or(&self.no_plan, |part| &part.plan)
    }

    /// The plan that this rank was started by. Each node's cutriage has its own options and rules.
    pub fn plan_of(&self, start: &Start) -> &Plan {
        match self.part_numbers.get(&start.status.part) {
            Some(number) => &self.parts[*number].plan,
            None => self.plan(),
        }
    }

    pub fn ends(&self) -> impl Iterator<Item = &CommandEnd> {
        self.parts.iter().filter_map(|part| part.end.as_ref())
    }

    pub fn statuses(&self) -> impl Iterator<Item = &Status> {
        self.starts.iter().map(|start| &start.status)
    }

    /// Why cutriage ended the job, if it did. One node's --fail-fast or planned stop does not hide another's time-out.
    pub fn stop(&self) -> Option<Stop> {
        let stops = self.ends().filter_map(|end| end.stop);
        stops.min_by_key(|stop| !stop.is_interruption())
    }

    pub fn planned_stop(&self) -> Option<PlannedStop> {
        match self.stop() {
            Some(Stop::Planned(after)) => Some(after),
            _ => None,
        }
    }

    /// Means something only once the evidence has been read.
    pub fn has_dead_context(&self) -> bool {
        self.starts.iter().any(|start| start.result.ended_context)
    }

    pub fn world_size(&self) -> Option<u32> {
        self.statuses()
            .filter_map(|status| status.place.world_size)
            .max()
    }
}

// Telling the pieces of one launch from separate launches. Within a launch, no two cutriage
// processes start the same rank, and all have the same profile and world size.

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
