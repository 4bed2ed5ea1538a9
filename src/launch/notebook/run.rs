//! Reading a notebook, and running it as a job.

use crate::base::exit::NotStarted;
use crate::base::{os, text};
use anyhow::{Context, Result, bail};
use serde::Deserialize;
use std::ffi::{OsStr, OsString};
use std::os::unix::process::CommandExt;
use std::path::Path;

/// The hidden command that becomes Python running a notebook: `cutriage __notebook PYTHON NOTEBOOK`.
pub const COMMAND: &str = "__notebook";

const RUNNER: &str = include_str!("../../python/cutriage_notebook.py");

/// The command that runs `notebook`. Whatever is wrong with it is found now, before a sanitizer starts.
pub fn command(python: &Path, notebook: &Path, arguments: &[OsString]) -> Result<Vec<OsString>> {
    let shown = notebook.display();
    if !arguments.is_empty() {
        bail!(
            "a notebook takes no arguments, and {shown} is followed by {}. cutriage's own options go before the notebook",
            text::shell_line(arguments)
        );
    }
    if let Some(language) = NotebookFile::read(notebook)?.language()
        && !language.to_lowercase().starts_with("python")
    {
        bail!(
            "{shown} is a notebook in {language}, and cutriage runs only Python's by itself. Let Jupyter run it:\n    cutriage jupyter execute {}",
            text::quote(notebook)
        );
    }
    Ok(vec![
        os::own_path()?.into(),
        COMMAND.into(),
        python.into(),
        notebook.into(),
    ])
}

/// What `COMMAND` does. The runner is an argument, so that it needs no file and works with the hook off.
pub fn become_python(python: &OsStr, notebook: &OsStr) -> Result<i32> {
    let mut command = std::process::Command::new(python);
    let error = command.args(["-u", "-c", RUNNER]).arg(notebook).exec();
    Err(NotStarted::new(python, &error).into())
}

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
    fn language(&self) -> Option<&str> {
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
