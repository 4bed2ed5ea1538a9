//! The one place that prints a cutriage command for checking a job, so that each keeps the user's options.

use super::check_options::CheckOptions;
use crate::text;

/// A program with one of these names must come after `--`.
pub const SUBCOMMANDS: [&str; 15] = [
    "run",
    "report",
    "hunt",
    "explain",
    "batch",
    "ticket",
    "stacks",
    "doctor",
    "install-kernel",
    "demo",
    "rank",
    "completions",
    "man",
    "schema",
    "help",
];

#[derive(Default)]
pub struct CommandLine {
    /// A subcommand, if it is not `run`, and options that take the place of the user's of the same name.
    pub own_words: Vec<String>,
    pub check: CheckOptions,
    /// The names of more of the user's options to leave out.
    pub dropped: Vec<String>,
    /// The launch command.
    pub command: Vec<String>,
}

impl CommandLine {
    pub fn words(&self) -> Vec<String> {
        let mut words = vec!["cutriage".to_owned()];
        words.extend(self.own_words.iter().cloned());
        for option in self.check.typed() {
            // The sanitizer takes any number of flags, so only the very same one is replaced.
            let is_replaced = self.own_words.contains(&option.words[0]);
            if !is_replaced
                && self.takes(option.name)
                && !self.dropped.iter().any(|name| name == option.name)
            {
                words.extend(option.words);
            }
        }
        if self
            .command
            .first()
            .is_some_and(|program| SUBCOMMANDS.contains(&program.as_str()))
        {
            words.push("--".into());
        }
        words.extend(self.command.iter().cloned());
        words
    }

    /// To be pasted into a shell.
    pub fn line(&self) -> String {
        text::shell_line(self.words())
    }

    /// Whether the subcommand has this option of `run`.
    fn takes(&self, name: &str) -> bool {
        let lacking: &[&str] = match self.own_words.first().map(String::as_str) {
            Some("hunt") => &[
                "--profile",
                "--kernel",
                "--all-kernels",
                "--fail-fast",
                "--silence-timeout",
            ],
            Some("explain") => &["--ranks", "--python-hook", "--all-kernels", "--fail-fast"],
            _ => &[],
        };
        !lacking.contains(&name)
    }
}
