//! A command that is only the name of a Python script or a notebook.

use crate::toolkit::python;
use crate::{notebook, rundir};
use anyhow::{Context, Result};
use std::ffi::OsString;
use std::path::Path;

/// `command` with the active Python in front, if it starts with a file that cannot be run by itself.
pub fn with_interpreter(command: &[OsString]) -> Result<Vec<OsString>> {
    let Some((first, arguments)) = command.split_first() else {
        return Ok(Vec::new());
    };
    let file = Path::new(first);
    let is_a_notebook = notebook::is_notebook(file) && file.is_file();
    if !is_a_notebook && !needs_python(file) {
        return Ok(command.to_vec());
    }
    let python = python::active().with_context(|| {
        format!(
            "{} needs Python, and neither python nor python3 is on the PATH. Activate the job's environment",
            file.display()
        )
    })?;
    if is_a_notebook {
        return notebook::run::command(&python, file, arguments);
    }
    Ok([&[python.into()], command].concat())
}

/// Whether this is a Python script that a shell could not run as it was typed.
pub fn needs_python(file: &Path) -> bool {
    if file.extension().is_none_or(|ending| ending != "py") || !file.is_file() {
        return false;
    }
    match which::which(file) {
        Ok(executable) => !rundir::has_shebang(&executable),
        Err(_) => true,
    }
}
