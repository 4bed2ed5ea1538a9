//! What a container needs from this machine.

use super::planned::Request;
use crate::launch::launcher::ContainerCommand;
use crate::launch::toolkit::{CudaTool, Sanitizer};
use anyhow::{Error, Result, anyhow};
use std::ffi::OsString;
use std::path::{Path, PathBuf};

/// The sanitizer's own binary, whose folder is all that it needs. Without one here, the image's own is used.
pub fn sanitizer_to_mount(named: Option<&Path>) -> Result<Option<PathBuf>> {
    let path = match named {
        Some(named) => CudaTool::Sanitizer.named(named)?,
        // A login node has no driver, so no sanitizer can be tried there.
        None => match Sanitizer::choose(None) {
            Ok(sanitizer) => sanitizer.path,
            Err(_) => match CudaTool::Sanitizer.candidates().into_iter().next() {
                Some(path) => path,
                None => return Ok(None),
            },
        },
    };
    Ok(Some(
        Sanitizer::behind_toolkit_script(&path).unwrap_or(path.canonicalize()?),
    ))
}

/// The error for a command that starts a container, with the command that has cutriage inside it.
pub fn refusal(command: &ContainerCommand, request: &Request) -> Result<Error> {
    let mut options = match &request.typed_options {
        Some(typed) => typed.clone(),
        None => request
            .check
            .words()
            .into_iter()
            .map(OsString::from)
            .collect(),
    };
    options.retain(|word| word != "--" && word != "--dry-run");
    if options.first().is_some_and(|word| word == "run") {
        options.remove(0);
    }
    take_option("--sanitizer", &mut options);
    let run_folder = match take_option("--out", &mut options) {
        Some(out) => PathBuf::from(out),
        None => Path::new("cutriage-runs").join(
            jiff::ZonedDateTime::now()
                .strftime("%Y-%m-%d-%H%M%S")
                .to_string(),
        ),
    };
    let sanitizer = sanitizer_to_mount(request.sanitizer.as_deref())?;
    let lines = command.with_cutriage_inside(
        &options,
        sanitizer.as_deref(),
        &std::path::absolute(run_folder)?,
    )?;
    let needs = match sanitizer {
        Some(_) => "This mounts all that it needs, so nothing has to be installed in the image",
        None => {
            "This mounts it there. No sanitizer was found here, so the image needs one; `cutriage doctor --install` fetches one to mount"
        }
    };
    Ok(anyhow!("{command}. {needs}:\n    {}", lines.join("\n    ")))
}

/// Removes `NAME VALUE` or `NAME=VALUE` from `words`, and returns the value.
fn take_option(name: &str, words: &mut Vec<OsString>) -> Option<OsString> {
    let attached = format!("{name}=");
    for at in 0..words.len() {
        if words[at] == name && at + 1 < words.len() {
            words.remove(at);
            return Some(words.remove(at));
        }
        if let Some(value) = words[at].to_string_lossy().strip_prefix(&attached) {
            let value = OsString::from(value);
            words.remove(at);
            return Some(value);
        }
    }
    None
}
