//! The notebook cells that a run's stacks may point into.

use super::folder::RunFolder;
use crate::notebook::KnownCells;
use std::path::Path;

/// Those of each notebook in the command, and those that cutriage's kernel noted as it ran them.
pub fn of_run(run: &RunFolder, cwd: &Path) -> KnownCells {
    let mut cells = KnownCells::of_notebooks_in(&run.plan().command, cwd);
    cells.count_from_the_top();
    for start in &run.starts {
        cells.add_session(&start.folder);
    }
    cells
}
