//! Spelling flags the way one sanitizer's own help does. No spelling of a switch works on every version.

use super::sanitizer::Sanitizer;
use crate::rundir::{self, Flag};
use crate::text;
use anyhow::{Result, bail};
use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::path::Path;

impl Sanitizer {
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
