//! Whether a job's command failed, by its exit code or by the rules that ctest has for it.

use crate::rundir::{self, Expected};
use regex::bytes::RegexBuilder;
use std::path::Path;

/// A launcher's output holds that of its ranks. With no launcher, there is only the one rank's.
fn output(folder: &Path) -> Vec<u8> {
    let under = |name: &str| -> Vec<u8> {
        let logs = rundir::list(&folder.join(name))
            .into_iter()
            .map(|inner| inner.join(rundir::OUTPUT[0]));
        logs.filter_map(|log| std::fs::read(log).ok())
            .flatten()
            .collect()
    };
    Some(under(rundir::PARTS))
        .filter(|output| !output.is_empty())
        .unwrap_or_else(|| under(rundir::RANKS))
}

/// In CMake's patterns a dot matches a line's end too, and braces are plain characters.
fn matches(pattern: &str, output: &[u8]) -> bool {
    let ours = crate::text::regex!(r"\\([A-Za-z0-9<>])|(\\.)|([{}])").replace_all(
        pattern,
        |found: &regex::Captures| {
            found.get(3).map_or_else(
                || {
                    found
                        .get(1)
                        .unwrap_or(found.get_match())
                        .as_str()
                        .to_owned()
                },
                |brace| regex::escape(brace.as_str()),
            )
        },
    );
    match RegexBuilder::new(&ours).dot_matches_new_line(true).build() {
        Ok(compiled) => compiled.is_match(output),
        Err(_) => memchr::memmem::find(output, pattern.as_bytes()).is_some(),
    }
}

pub(super) fn has_failed(expected: &Expected, exit_code: i32, folder: &Path) -> bool {
    let output = std::cell::LazyCell::new(|| output(folder));
    let printed = |patterns: &[String]| patterns.iter().any(|pattern| matches(pattern, &output));
    if Some(exit_code) == expected.skip_code || printed(&expected.skip_patterns) {
        return false;
    }
    // A pattern for passing stands in for the exit code, but excuses no crash.
    let passed = if expected.pass_patterns.is_empty() {
        exit_code == 0
    } else {
        !(126..160).contains(&exit_code) && printed(&expected.pass_patterns)
    };
    (passed && !printed(&expected.fail_patterns)) == expected.will_fail
}
