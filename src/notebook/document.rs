//! The code cells of a saved notebook.

use anyhow::{Context, Result, bail};
use serde::Deserialize;
use std::path::Path;

pub fn is_notebook(path: &Path) -> bool {
    path.extension().is_some_and(|ending| ending == "ipynb")
}

#[derive(Deserialize)]
pub struct NotebookFile {
    cells: Vec<SavedCell>,
    #[serde(default)]
    metadata: serde_json::Value,
}

#[derive(Deserialize)]
pub struct SavedCell {
    cell_type: String,
    source: Option<CellSource>,
    /// The number in its brackets, if it had been run when the notebook was saved.
    pub execution_count: Option<u32>,
}

#[derive(Deserialize)]
#[serde(untagged)]
enum CellSource {
    Whole(String),
    Lines(Vec<String>),
}

impl NotebookFile {
    pub fn read(path: &Path) -> Result<NotebookFile> {
        let shown = path.display();
        let text = std::fs::read_to_string(path).with_context(|| format!("cannot read {shown}"))?;
        match serde_json::from_str(text.trim_start_matches('\u{feff}')) {
            Ok(notebook) => Ok(notebook),
            Err(error) => bail!(
                "{shown} is not a notebook of format 4 ({error}). Open it in Jupyter, and save it again"
            ),
        }
    }

    pub fn code_cells(&self) -> impl Iterator<Item = &SavedCell> {
        self.cells.iter().filter(|cell| cell.cell_type == "code")
    }

    /// The language of its kernel, if it says.
    pub fn language(&self) -> Option<&str> {
        self.metadata["kernelspec"]["language"].as_str()
    }
}

impl SavedCell {
    pub fn source(&self) -> String {
        match &self.source {
            Some(CellSource::Whole(text)) => text.clone(),
            Some(CellSource::Lines(lines)) => lines.concat(),
            None => String::new(),
        }
    }
}
