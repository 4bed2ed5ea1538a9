//! Spelling flags the way one sanitizer's own help does. No spelling of a switch works on every version.

use super::Sanitizer;
use crate::rundir::{self, Flag};
use crate::text;
use anyhow::{Result, bail};
use std::collections::BTreeMap;
use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::path::Path;

/// Each long option in a help text, and whether it takes a value.
pub(super) fn options_in(help: &str) -> BTreeMap<String, bool> {
    let entries = help.lines().filter(|line| {
        line.trim_start().starts_with('-') && line.len() - line.trim_start().len() < 8
    });
    let parse = |line: &str| {
        let (name, rest) = line
            .split_once("--")
            .map(|(_, rest)| rest.split_once(' ').unwrap_or((rest, "")))?;
        let rest = rest.strip_prefix("] ").unwrap_or(rest);
        Some((
            name.to_owned(),
            rest.starts_with("arg") || rest.starts_with('<'),
        ))
    };
    entries.filter_map(parse).collect()
}

impl Sanitizer {
    /// The words for each flag. A flag that this version lacks has none.
    pub fn spell<'a>(&self, flags: &'a [Flag]) -> Result<Vec<(Vec<String>, &'a Flag)>> {
        flags
            .iter()
            .map(|flag| Ok((self.words(flag)?, flag)))
            .collect()
    }

    /// All of those words in a row.
    pub fn arguments(&self, flags: &[Flag]) -> Result<Vec<String>> {
        let mut arguments = Vec::new();
        for flag in flags {
            arguments.extend(self.words(flag)?);
        }
        Ok(arguments)
    }

    fn words(&self, flag: &Flag) -> Result<Vec<String>> {
        let renamed = match flag.name.strip_prefix("kernel-name") {
            Some(rest) => format!("kernel-regex{rest}"),
            None => flag.name.replace("kernel-regex", "kernel-name"),
        };
        let found = self
            .options
            .get_key_value(&flag.name)
            .or(self.options.get_key_value(&renamed));
        Ok(match (found, flag.value.as_str()) {
            (Some((name, true)), value) => vec![format!("--{name}"), value.into()],
            (Some((name, false)), "yes" | "on" | "true" | "1") => vec![format!("--{name}")],
            (Some((_, false)), "no" | "off" | "false" | "0") => Vec::new(),
            (Some((name, false)), value) => {
                bail!(
                    "the sanitizer's --{name} is a switch, so it cannot be `{value}` ({}). Use yes or no",
                    flag.why
                )
            }
            (None, _) if flag.origin.is_required() => {
                let close = text::suggestion(&flag.name, self.options.keys().map(String::as_str));
                bail!(
                    "sanitizer {} has no --{} ({}).{close} `{} --help` lists its flags",
                    self.version,
                    flag.name,
                    flag.why,
                    self.path.display()
                )
            }
            (None, _) => Vec::new(),
        })
    }

    /// The flags that send its text log, and its XML if it has any, to `folder`.
    pub fn output_flags(&self, folder: &Path) -> Vec<OsString> {
        let mut words = vec![
            "--log-file".into(),
            escape_macros(&folder.join(rundir::SANITIZER_LOG)),
        ];
        if let (Some(takes_value), true) =
            (self.options.get("xml"), self.options.contains_key("save"))
        {
            words.push("--xml".into());
            words.extend(takes_value.then(|| "yes".into()));
            words.extend([
                "--save".into(),
                escape_macros(&folder.join(rundir::SANITIZER_XML)),
            ]);
        }
        words
    }
}

/// The sanitizer and the driver both expand `%` in file names.
pub fn escape_macros(path: &Path) -> OsString {
    let bytes = path.as_os_str().as_encoded_bytes().iter();
    OsString::from_vec(
        bytes
            .flat_map(|byte| std::iter::repeat_n(*byte, if *byte == b'%' { 2 } else { 1 }))
            .collect(),
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sanitizer(help: &str) -> Sanitizer {
        Sanitizer {
            path: "cs".into(),
            version: "1".into(),
            options: options_in(help),
        }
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
