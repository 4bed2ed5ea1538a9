//! One installed sanitizer, as its own help describes it.

use crate::rundir::{Flag, FlagOrigin};
use crate::{os, text};
use anyhow::{Result, anyhow};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

/// How long a sanitizer gets to answer, which may be from a cold network disk.
pub const PATIENCE: Duration = Duration::from_secs(60);
/// An option's entry in the help is indented less than this, and its description more.
const DESCRIPTION_INDENT: usize = 8;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Sanitizer {
    pub path: PathBuf,
    /// Its own version, such as `2025.1.0.0`.
    pub version: String,
    /// Each option in its help, and whether it takes a value.
    pub(super) options: BTreeMap<String, bool>,
}

impl Sanitizer {
    pub fn read_help(path: &Path) -> Result<Sanitizer> {
        let output = match os::capture(&duct::cmd(path, ["--help"]), PATIENCE) {
            Ok(Some(output)) => output,
            Ok(None) => return Err(broken(path, "it never answered --help")),
            Err(error) => return Err(broken(path, &format!("it cannot be run ({error})"))),
        };
        let help = [output.stdout, output.stderr].concat();
        let help = String::from_utf8_lossy(&help);
        let sanitizer = Sanitizer::from_help(path, &help);
        if !sanitizer.options.contains_key("log-file") {
            let said = text::clip(help.lines().next().unwrap_or_default(), 200);
            let what = format!("its --help lists no --log-file, and says \"{said}\"");
            return Err(broken(path, &what));
        }
        Ok(sanitizer)
    }

    pub(super) fn from_help(path: &Path, help: &str) -> Sanitizer {
        let mut sanitizer = Sanitizer {
            path: path.to_owned(),
            version: "unknown".into(),
            options: BTreeMap::new(),
        };
        for line in help.lines() {
            let entry = line.trim_start();
            if let Some(version) = line.strip_prefix("Version ") {
                sanitizer.version = version.split(' ').next().unwrap_or(version).into();
            } else if entry.starts_with('-') && line.len() - entry.len() < DESCRIPTION_INDENT {
                sanitizer.add_option(entry);
            }
        }
        sanitizer
    }

    /// Reads an entry such as `--xml   Emit...` or `-c [ --launch-count ] arg (=0)`.
    fn add_option(&mut self, entry: &str) {
        let Some((_, long)) = entry.split_once("--") else {
            return;
        };
        let (name, rest) = long.split_once(' ').unwrap_or((long, ""));
        let rest = rest.strip_prefix("] ").unwrap_or(rest);
        let takes_value = rest.starts_with("arg") || rest.starts_with('<');
        self.options.insert(name.into(), takes_value);
    }

    /// A toolkit's `bin/compute-sanitizer` is a script that only starts the binary in the sanitizer's own folder.
    pub fn behind_toolkit_script(path: &Path) -> Option<PathBuf> {
        let script = path.canonicalize().ok()?;
        if script.file_name()? != "compute-sanitizer" {
            return None;
        }
        let binary = script.with_file_name("../compute-sanitizer/compute-sanitizer");
        binary.canonicalize().ok()
    }

    /// The flags that every launch gets, whatever the profile.
    pub fn fixed_flags() -> [Flag; 2] {
        let flag = |name: &str, value: &str, why: &str| Flag {
            name: name.into(),
            value: value.into(),
            why: why.into(),
            origin: FlagOrigin::BuiltIn,
        };
        [
            flag(
                "target-processes",
                "all",
                "follows child processes, which releases before CUDA 12.4 do not by default",
            ),
            flag(
                "launch-timeout",
                "0",
                "waits for the first CUDA call, however long the job takes to start",
            ),
        ]
    }
}

pub fn broken(path: &Path, what: &str) -> anyhow::Error {
    anyhow!(
        "the sanitizer at {} is broken: {what}.\n\
         `cutriage doctor --install` fetches one that works, or name another with --sanitizer",
        path.display()
    )
}
