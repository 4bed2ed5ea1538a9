//! Containers, into which cutriage, the sanitizer and the run folder are mounted so that the image needs none of them.

use super::invocation::Invocation;
use super::line::Word;
use super::options::LauncherOptions;
use super::recognised::Recognised;
use crate::base::{os, text};
use anyhow::Result;
use std::ffi::OsString;
use std::fmt;
use std::path::{Path, PathBuf};

/// A file or folder that has the same path inside the container as outside.
pub enum Mount {
    ReadOnly(PathBuf),
    Writable(PathBuf),
}

impl Mount {
    /// What a check needs inside a container.
    pub fn all(cutriage: &Path, sanitizer: Option<&Path>, run_folder: &Path) -> Vec<Mount> {
        let mut mounts = vec![Mount::ReadOnly(cutriage.into())];
        // The sanitizer loads its libraries from beside itself.
        if let Some(folder) = sanitizer.and_then(Path::parent) {
            mounts.push(Mount::ReadOnly(folder.into()));
        }
        mounts.push(Mount::Writable(run_folder.into()));
        mounts
    }
}

/// As Docker, Podman, Apptainer and Pyxis all take it.
impl fmt::Display for Mount {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Mount::ReadOnly(path) => write!(f, "{0}:{0}:ro", path.display()),
            Mount::Writable(path) => write!(f, "{0}:{0}", path.display()),
        }
    }
}

/// The launcher's options that start at `first`. If they start a container, our mounts join the user's own.
pub fn with_our_mounts(
    call: &Invocation,
    first: usize,
    options: &LauncherOptions,
    found: &mut Recognised,
) -> Vec<Word> {
    let meanings = &call.launcher.meanings;
    let Some(name) = meanings.mounts.iter().next() else {
        return call.command.copy(first..options.end);
    };
    if !options.has(&meanings.container) {
        return call.command.copy(first..options.end);
    }
    found.mounts_our_tools = true;
    // Pyxis refuses the option if it is given twice.
    let mut start = format!("{name}=");
    for option in &options.found {
        if let Some(users) = &option.value
            && meanings.mounts.contains(&option.name)
        {
            start += &format!("{users},");
        }
    }
    let mut words = vec![Word::Mounts(start)];
    words.extend(options.copy_without(&[&meanings.mounts], call.command, first..options.end));
    words
}

/// A command that starts a container, where cutriage can run only on the inside.
/// It is an error so that it ends the reading of the command. The plan turns it into the command that works.
#[derive(Debug)]
pub struct ContainerCommand {
    pub runtime: String,
    pub mount_option: String,
    /// The words up to where the runtime's options start.
    pub runtime_words: Vec<OsString>,
    /// Its options, and the image.
    pub container_words: Vec<OsString>,
    /// What it runs there. There is none if that is the image's own default.
    pub job: Vec<OsString>,
    pub role: RoleInContainer,
}

/// What the cutriage inside one container has to be.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum RoleInContainer {
    WholeJob,
    /// A launcher outside starts a container for each rank.
    Rank,
    /// A launcher outside starts a container on each node, and a launcher in there starts the ranks.
    Node,
}

impl fmt::Display for ContainerCommand {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(
            f,
            "{} runs the job in a container, so cutriage has to be on the inside",
            self.runtime
        )
    }
}

impl std::error::Error for ContainerCommand {}

impl ContainerCommand {
    /// Lines of shell that run the job with cutriage inside. `options` are the user's, with any subcommand.
    pub fn with_cutriage_inside(
        &self,
        options: &[OsString],
        sanitizer: Option<&Path>,
        run_folder: &Path,
    ) -> Result<Vec<String>> {
        let cutriage = os::own_path()?;
        let mut words = self.runtime_words.clone();
        for mount in Mount::all(&cutriage, sanitizer, run_folder) {
            words.extend([self.mount_option.clone().into(), mount.to_string().into()]);
        }
        words.extend_from_slice(&self.container_words);
        words.push(cutriage.into());
        if self.role == RoleInContainer::Rank {
            words.push("rank".into());
        }
        words.extend_from_slice(options);
        if self.role == RoleInContainer::Node && !options.contains(&"--run-id".into()) {
            words.extend(["--run-id".into(), "job".into()]);
        }
        if let Some(sanitizer) = sanitizer {
            words.extend(["--sanitizer".into(), sanitizer.into()]);
        }
        words.extend(["--out".into(), run_folder.into(), "--".into()]);
        if self.job.is_empty() {
            words.push("COMMAND".into());
        }
        words.extend_from_slice(&self.job);

        let folder = text::quote(run_folder);
        let mut lines = vec![format!("mkdir -p {folder}"), text::shell_line(words)];
        if self.role != RoleInContainer::WholeJob {
            lines.push(format!("cutriage report --check {folder}"));
        }
        Ok(lines)
    }
}
