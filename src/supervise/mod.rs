//! Running a job: processes, signals, the terminal and time-outs.
//!
//! ```text
//! cutriage (job) -> launcher -> cutriage (rank) -> compute-sanitizer -> cutriage (keeper) -> the program
//! ```

pub mod debugger;
pub mod dumps;
mod ending;
pub mod events;
pub mod job;
pub mod keeper;
mod link;
pub mod rank;
mod relay;
mod saved;
mod sentry;

use crate::rundir::{self, Plan, Status};
use anyhow::Result;
use std::path::{Path, PathBuf};

/// The folder that holds one cutriage process's plan.
#[derive(Clone)]
pub struct Part {
    pub folder: PathBuf,
}

impl Part {
    pub fn create(run_folder: &Path, plan: &Plan) -> Result<Part> {
        let unique = [
            crate::os::host_name(),
            std::process::id().to_string(),
            jiff::Timestamp::now().to_string(),
        ];
        let folder = rundir::make_fresh(
            &run_folder.join(rundir::PARTS),
            &crate::text::digest(unique),
        )?;
        rundir::write_json(&folder.join(rundir::PLAN), plan)?;
        Ok(Part { folder })
    }

    pub fn name(&self) -> String {
        rundir::name_of(&self.folder)
    }

    pub fn run_folder(&self) -> &Path {
        self.folder.ancestors().nth(2).unwrap_or(&self.folder)
    }

    /// The folder and status of each rank that this part has started so far.
    fn ranks(&self) -> Vec<(PathBuf, Status)> {
        let read = |folder: PathBuf| {
            rundir::read_json::<Status>(&folder.join(rundir::STATUS))
                .ok()
                .map(|status| (folder, status))
        };
        let name = self.name();
        rundir::list(&self.run_folder().join(rundir::RANKS))
            .into_iter()
            .filter_map(read)
            .filter(|(_, status)| status.part == name)
            .collect()
    }
}
