//! The options that the user gave to a check, and the one place that prints a cutriage command with them.

use crate::base::text;
use serde::{Deserialize, Serialize};

pub const KEEP_CACHE: &str = "--keep-cache";

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Blocking {
    /// On with several ranks on one node, or with one GPU; a value that you set wins
    #[default]
    Auto,
    On,
    Off,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum PythonHook {
    /// Load cutriage's small hook into each Python process of the job
    #[default]
    On,
    /// Load nothing of cutriage's into Python
    Off,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct CheckOptions {
    pub profile: Option<String>,
    pub ranks: Option<Vec<u32>>,
    pub blocking: Blocking,
    pub python_hook: PythonHook,
    pub kernels: Vec<String>,
    /// Check the kernels that the profile leaves out, too.
    pub all_kernels: bool,
    /// Leave PyTorch's cache on, whatever the profile says.
    pub keep_cache: bool,
    pub sanitizer_args: Vec<String>,
    /// For a server: the URL that answers 200 once it takes requests.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ready: Option<String>,
    /// For a server: the shell command that sends it traffic.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub client: Option<String>,
    pub files: NamedFiles,
    pub fail_fast: bool,
    /// In seconds.
    pub timeout: Option<f64>,
    pub silence_timeout: Option<f64>,
}

/// The files and tools that the user named, as typed.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct NamedFiles {
    pub config: Option<String>,
    pub suppressions: Vec<String>,
    pub baselines: Vec<String>,
    pub previous: Option<String>,
    pub sanitizer: Option<String>,
    pub cuda_gdb: Option<String>,
}

/// One option as it is typed.
pub struct TypedOption {
    pub name: &'static str,
    pub words: Vec<String>,
}

impl CheckOptions {
    /// Whether the job is to be waited for and stopped as a server.
    pub fn is_for_a_server(&self) -> bool {
        self.ready.is_some() || self.client.is_some()
    }

    /// Those that say what is checked, and so mean the same on another day and another machine.
    pub fn portable(&self) -> CheckOptions {
        CheckOptions {
            files: NamedFiles::default(),
            fail_fast: false,
            timeout: None,
            silence_timeout: None,
            ..self.clone()
        }
    }

    /// Every field is named, so that a new one cannot be left out of a command.
    pub fn typed(&self) -> Vec<TypedOption> {
        let CheckOptions {
            profile,
            ranks,
            blocking,
            python_hook,
            kernels,
            all_kernels,
            keep_cache,
            sanitizer_args,
            ready,
            client,
            files,
            fail_fast,
            timeout,
            silence_timeout,
        } = self;
        let NamedFiles {
            config,
            suppressions,
            baselines,
            previous,
            sanitizer,
            cuda_gdb,
        } = files;
        let ranks = ranks.as_ref().map(|ranks| {
            ranks
                .iter()
                .map(u32::to_string)
                .collect::<Vec<_>>()
                .join(",")
        });
        let blocking = match blocking {
            Blocking::Auto => None,
            Blocking::On => Some("on"),
            Blocking::Off => Some("off"),
        };
        let mut list = OptionList::default();
        list.values("--profile", profile);
        list.values("--ranks", ranks);
        list.values("--launch-blocking", blocking);
        list.values(
            "--python-hook",
            (*python_hook == PythonHook::Off).then_some("off"),
        );
        list.values("--kernel", kernels);
        list.switch("--all-kernels", *all_kernels);
        list.switch(KEEP_CACHE, *keep_cache);
        for flag in sanitizer_args {
            list.add("--sanitizer-arg", vec![format!("--sanitizer-arg={flag}")]);
        }
        list.values("--ready", ready);
        list.values("--client", client);
        list.values("--config", config);
        list.values("--suppressions", suppressions);
        list.values("--baseline", baselines);
        list.values("--previous", previous);
        list.values("--sanitizer", sanitizer);
        list.values("--cuda-gdb", cuda_gdb);
        list.switch("--fail-fast", *fail_fast);
        list.values("--timeout", timeout.map(text::exact_duration));
        list.values(
            "--silence-timeout",
            silence_timeout.map(text::exact_duration),
        );
        list.0
    }

    pub fn words(&self) -> Vec<String> {
        self.typed()
            .into_iter()
            .flat_map(|option| option.words)
            .collect()
    }

    /// For a saved report, and for a folder of release 0.1, which have the options only as words.
    pub fn from_words<'a>(words: impl IntoIterator<Item = &'a String>) -> CheckOptions {
        let mut check = CheckOptions::default();
        let mut words = words.into_iter().cloned();
        while let Some(word) = words.next() {
            match word.as_str() {
                "--profile" => check.profile = words.next(),
                "--ranks" => {
                    check.ranks = words
                        .next()
                        .map(|list| list.split(',').flat_map(str::parse).collect())
                }
                "--launch-blocking" if words.next().is_some_and(|when| when == "on") => {
                    check.blocking = Blocking::On
                }
                "--launch-blocking" => check.blocking = Blocking::Off,
                "--python-hook" => check.python_hook = PythonHook::Off,
                "--kernel" => check.kernels.extend(words.next()),
                "--all-kernels" => check.all_kernels = true,
                KEEP_CACHE => check.keep_cache = true,
                "--ready" => check.ready = words.next(),
                "--client" => check.client = words.next(),
                "--config" => check.files.config = words.next(),
                "--suppressions" => check.files.suppressions.extend(words.next()),
                "--baseline" => check.files.baselines.extend(words.next()),
                "--sanitizer" => check.files.sanitizer = words.next(),
                "--cuda-gdb" => check.files.cuda_gdb = words.next(),
                "--fail-fast" => check.fail_fast = true,
                other => check
                    .sanitizer_args
                    .extend(other.strip_prefix("--sanitizer-arg=").map(String::from)),
            }
        }
        check
    }
}

#[derive(Default)]
struct OptionList(Vec<TypedOption>);

impl OptionList {
    fn add(&mut self, name: &'static str, words: Vec<String>) {
        self.0.push(TypedOption { name, words });
    }

    fn values(&mut self, name: &'static str, values: impl IntoIterator<Item = impl Into<String>>) {
        for value in values {
            self.add(name, vec![name.into(), value.into()]);
        }
    }

    fn switch(&mut self, name: &'static str, is_on: bool) {
        if is_on {
            self.add(name, vec![name.into()]);
        }
    }
}

/// A program with one of these names must come after `--`.
pub const SUBCOMMANDS: [&str; 17] = [
    "run",
    "report",
    "watch",
    "hunt",
    "explain",
    "isolate",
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
            Some("watch") => &[
                "--profile",
                "--ranks",
                "--launch-blocking",
                "--kernel",
                "--all-kernels",
                KEEP_CACHE,
                "--sanitizer-arg",
                "--ready",
                "--client",
                "--fail-fast",
            ],
            Some("hunt") => &[
                "--profile",
                "--kernel",
                "--all-kernels",
                "--fail-fast",
                "--silence-timeout",
            ],
            Some("explain") => &["--ranks", "--python-hook", "--all-kernels", "--fail-fast"],
            Some("isolate") => &[
                "--profile",
                "--ranks",
                "--launch-blocking",
                "--kernel",
                "--all-kernels",
                KEEP_CACHE,
                "--sanitizer-arg",
                "--suppressions",
                "--baseline",
                "--previous",
                "--fail-fast",
            ],
            _ => &[],
        };
        !lacking.contains(&name)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_words_of_an_old_folder_give_the_same_words_again() {
        for blocking in ["on", "off"] {
            let line = format!(
                "--profile p --ranks 0,3 --launch-blocking {blocking} --python-hook off --kernel a --kernel b --all-kernels \
                --keep-cache --sanitizer-arg=--padding=64 --ready u --client 'a b' --config c --suppressions s --baseline b --sanitizer x --cuda-gdb y --fail-fast"
            );
            let words = shlex::split(&line).unwrap();
            assert_eq!(CheckOptions::from_words(&words).words(), words);
        }
    }
}
