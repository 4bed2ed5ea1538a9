//! The bookkeeping files of a job's folders: who planned what, and how each rank ended.

use super::inner_ranks::InnerRanks;
use crate::model::{Note, NoteCode};
use crate::rundir::{self, CommandEnd, Place, Plan, Status, Stop};
use crate::triage::UnitResult;
use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};

/// What one cutriage process left: one per node, or one per rank if the wrapper was placed by hand.
pub struct SavedPart {
    pub name: String,
    pub folder: PathBuf,
    pub plan: Plan,
    pub end: Option<CommandEnd>,
}

/// One start of one rank.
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
                let status = run.read_status(&rank_folder, only_part);
                let is_wanted = only_part.is_none_or(|only| status.part == only);
                if is_wanted
                    && seen_starts.insert((status.part.clone(), rundir::name_of(&rank_folder)))
                {
                    let result = UnitResult::default();
                    run.starts.push(Start {
                        folder: rank_folder,
                        status,
                        rank: 0,
                        gaps: Vec::new(),
                        result,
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

    /// Why cutriage ended the job, if it did. One node's --fail-fast does not hide another's time-out.
    pub fn stop(&self) -> Option<Stop> {
        let stops = self.ends().filter_map(|end| end.stop);
        stops.min_by_key(|stop| *stop == Stop::FailFast)
    }

    pub fn world_size(&self) -> Option<u32> {
        self.statuses()
            .filter_map(|status| status.place.world_size)
            .max()
    }
}
