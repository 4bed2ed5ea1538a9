//! One installed sanitizer, as its own help describes it. No spelling of a switch works on every version.

use crate::base::{os, text};
use crate::rundir;
use crate::rundir::{Flag, FlagOrigin};
use anyhow::{Result, anyhow, bail};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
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
    options: BTreeMap<String, bool>,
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

    fn from_help(path: &Path, help: &str) -> Sanitizer {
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

    /// The words for all of `flags`.
    pub fn arguments(&self, flags: &[Flag]) -> Result<Vec<String>> {
        let mut arguments = Vec::new();
        for flag in flags {
            arguments.extend(self.words(flag)?);
        }
        Ok(arguments)
    }

    /// The words for one flag. A built-in flag that this version lacks has none.
    pub fn words(&self, flag: &Flag) -> Result<Vec<String>> {
        let mut name = flag.name.clone();
        if !self.options.contains_key(&name) {
            name = other_name(&name);
        }
        let Some(takes_value) = self.options.get(&name) else {
            if flag.origin.is_required() {
                bail!(self.lacks(flag));
            }
            return Ok(Vec::new());
        };
        match flag.value.as_str() {
            value if *takes_value => Ok(vec![format!("--{name}"), value.into()]),
            "yes" | "on" | "true" | "1" => Ok(vec![format!("--{name}")]),
            "no" | "off" | "false" | "0" => Ok(Vec::new()),
            value => bail!(
                "the sanitizer's --{name} is a switch, so it cannot be `{value}` ({}). Use yes or no",
                flag.why
            ),
        }
    }

    fn lacks(&self, flag: &Flag) -> String {
        let close = text::suggestion(&flag.name, self.options.keys().map(String::as_str));
        format!(
            "sanitizer {} has no --{} ({}).{close} `{} --help` lists its flags",
            self.version,
            flag.name,
            flag.why,
            self.path.display()
        )
    }

    /// The flags that send its text log, and its XML if it has any, to `folder`.
    pub fn output_flags(&self, folder: &Path) -> Vec<OsString> {
        let log = escape_macros(&folder.join(rundir::SANITIZER_LOG));
        let mut words = vec!["--log-file".into(), log];
        if let Some(takes_value) = self.options.get("xml")
            && self.options.contains_key("save")
        {
            words.push("--xml".into());
            if *takes_value {
                words.push("yes".into());
            }
            words.push("--save".into());
            words.push(escape_macros(&folder.join(rundir::SANITIZER_XML)));
        }
        words
    }
}

pub fn broken(path: &Path, what: &str) -> anyhow::Error {
    anyhow!(
        "the sanitizer at {} is broken: {what}.\n\
         `cutriage doctor --install` fetches one that works, or name another with --sanitizer",
        path.display()
    )
}

/// The kernel filters were called `--kernel-regex` up to CUDA 12.2.
fn other_name(name: &str) -> String {
    if name.starts_with("kernel-name") {
        name.replace("kernel-name", "kernel-regex")
    } else {
        name.replace("kernel-regex", "kernel-name")
    }
}

/// The sanitizer and the driver both expand `%` in file names.
pub fn escape_macros(path: &Path) -> OsString {
    let mut escaped = Vec::new();
    for byte in path.as_os_str().as_encoded_bytes() {
        if *byte == b'%' {
            escaped.push(b'%');
        }
        escaped.push(*byte);
    }
    OsString::from_vec(escaped)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sanitizer(help: &str) -> Sanitizer {
        Sanitizer::from_help("cs".as_ref(), help)
    }

    #[test]
    fn xml_is_spelled_for_each_generation() {
        let common = "  --log-file arg    Text\n  --save arg        File\n                    --xml is not an entry here\n";
        let flags = |xml: &str| {
            text::shell_line(sanitizer(&format!("{common}{xml}")).output_flags("/a%b".as_ref()))
        };
        assert_eq!(flags(""), "--log-file /a%%b/sanitizer.log");
        assert_eq!(
            flags("  --xml arg (=no)  Emit"),
            "--log-file /a%%b/sanitizer.log --xml yes --save /a%%b/sanitizer.xml"
        );
        assert_eq!(
            flags("  --xml            argh"),
            "--log-file /a%%b/sanitizer.log --xml --save /a%%b/sanitizer.xml"
        );
    }

    #[test]
    fn a_missing_flag_is_dropped_unless_the_user_asked_for_it() {
        let old = sanitizer("  --kernel-regex arg  x\n  -c [ --launch-count ] arg (=0)  y");
        let words = |name: &str, required: bool| {
            old.words(&Flag {
                name: name.into(),
                value: "7".into(),
                why: String::new(),
                origin: required.into(),
            })
        };
        assert_eq!(words("kernel-name", true).unwrap(), ["--kernel-regex", "7"]);
        assert_eq!(
            words("launch-count", true).unwrap(),
            ["--launch-count", "7"]
        );
        assert!(words("strip-paths", false).unwrap().is_empty());
        assert!(
            words("launch-cont", true)
                .unwrap_err()
                .to_string()
                .contains("Did you mean `launch-count`?")
        );
    }
}
