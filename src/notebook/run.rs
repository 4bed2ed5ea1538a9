//! Running a notebook as a job.

use super::document::NotebookFile;
use crate::exit::NotStarted;
use crate::{os, text};
use anyhow::{Result, bail};
use std::ffi::{OsStr, OsString};
use std::os::unix::process::CommandExt;
use std::path::Path;

/// The hidden command that becomes Python running a notebook: `cutriage __notebook PYTHON NOTEBOOK`.
pub const COMMAND: &str = "__notebook";

const RUNNER: &str = include_str!("../python/cutriage_notebook.py");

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
