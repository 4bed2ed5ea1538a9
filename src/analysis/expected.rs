//! Whether a job's command failed, by its exit code or by the rules that ctest has for it.

use crate::rundir::{self, Expected};
use crate::text::regex;
use regex::bytes::RegexBuilder;
use std::ops::Range;
use std::path::Path;

/// The statuses of a program that could not be started, or that a signal killed.
const CRASH_CODES: Range<i32> = 126..160;

pub fn has_failed(expected: &Expected, exit_code: i32, folder: &Path) -> bool {
    // Most jobs have no patterns, and their output is never read.
    let output = std::cell::LazyCell::new(|| output_of(folder));
    let printed = |patterns: &[String]| patterns.iter().any(|pattern| matches(pattern, &output));
    if Some(exit_code) == expected.skip_code || printed(&expected.skip_patterns) {
        return false;
    }
    // A pattern for passing stands in for the exit code, but excuses no crash.
    let ended_well = if expected.pass_patterns.is_empty() {
        exit_code == 0
    } else {
        !CRASH_CODES.contains(&exit_code) && printed(&expected.pass_patterns)
    };
    let passed = ended_well && !printed(&expected.fail_patterns);
    if expected.will_fail { passed } else { !passed }
}

/// A launcher's output holds that of its ranks. With no launcher, there is only the one rank's.
fn output_of(folder: &Path) -> Vec<u8> {
    let of_launcher = output_under(&folder.join(rundir::PARTS));
    if of_launcher.is_empty() {
        output_under(&folder.join(rundir::RANKS))
    } else {
        of_launcher
    }
}

fn output_under(parent: &Path) -> Vec<u8> {
    let mut output = Vec::new();
    for folder in rundir::list(parent) {
        output.extend(std::fs::read(folder.join(rundir::OUTPUT[0])).unwrap_or_default());
    }
    output
}

fn matches(cmake_pattern: &str, output: &[u8]) -> bool {
    // In CMake's patterns a dot matches a line's end too.
    match RegexBuilder::new(&as_our_pattern(cmake_pattern))
        .dot_matches_new_line(true)
        .build()
    {
        Ok(compiled) => compiled.is_match(output),
        Err(_) => memchr::memmem::find(output, cmake_pattern.as_bytes()).is_some(),
    }
}

/// To CMake, braces are plain characters, and so is a letter behind a backslash.
fn as_our_pattern(cmake_pattern: &str) -> String {
    let special = regex!(r"\\(?P<letter>[A-Za-z0-9<>])|\\.|(?P<brace>[{}])");
    let translate = |found: &regex::Captures| {
        if let Some(brace) = found.name("brace") {
            regex::escape(brace.as_str())
        } else if let Some(letter) = found.name("letter") {
            letter.as_str().to_owned()
        } else {
            found[0].to_owned()
        }
    };
    special.replace_all(cmake_pattern, translate).into_owned()
}
