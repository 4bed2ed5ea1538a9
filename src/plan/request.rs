//! What the user asked for.

use crate::model::{KEEP_CACHE, Suppression};
use crate::python::PythonHook;
use serde::{Deserialize, Serialize};
use std::ffi::OsString;
use std::path::PathBuf;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Blocking {
    /// On with several ranks on one node, or with one GPU; a value that you set wins
    #[default]
    Auto,
    On,
    Off,
}

#[derive(Clone, Debug, Default)]
pub struct Request {
    pub command: Vec<OsString>,
    /// The words between `cutriage` and the command, if the request comes from the command line.
    pub typed_options: Option<Vec<OsString>>,
    /// Options that are no part of the check, but that the next step needs too, such as `--config FILE`.
    pub carried_options: Vec<String>,
    pub profile: Option<String>,
    pub sanitizer: Option<PathBuf>,
    pub cuda_gdb: Option<PathBuf>,
    pub sanitizer_args: Vec<String>,
    pub blocking: Blocking,
    pub python_hook: PythonHook,
    pub ranks: Option<Vec<u32>>,
    pub kernels: Vec<String>,
    /// Check the kernels that the profile leaves out, too.
    pub all_kernels: bool,
    /// Leave PyTorch's cache on, whatever the profile says.
    pub keep_cache: bool,
    pub suppressions: Vec<Suppression>,
    /// Something outside us started this process as one of several ranks.
    pub is_a_rank: bool,
}

impl Request {
    /// The options that repeat this check.
    pub fn options(&self) -> Vec<String> {
        let mut words = Vec::new();
        if let Some(profile) = &self.profile {
            words.extend(["--profile".into(), profile.clone()]);
        }
        if let Some(ranks) = &self.ranks {
            let numbers: Vec<String> = ranks.iter().map(u32::to_string).collect();
            words.extend(["--ranks".into(), numbers.join(",")]);
        }
        match self.blocking {
            Blocking::Auto => {}
            Blocking::On => words.extend(["--launch-blocking".into(), "on".into()]),
            Blocking::Off => words.extend(["--launch-blocking".into(), "off".into()]),
        }
        if self.python_hook == PythonHook::Off {
            words.extend(["--python-hook".into(), "off".into()]);
        }
        for kernel in &self.kernels {
            words.extend(["--kernel".into(), kernel.clone()]);
        }
        if self.all_kernels {
            words.push("--all-kernels".into());
        }
        if self.keep_cache {
            words.push(KEEP_CACHE.into());
        }
        for flag in &self.sanitizer_args {
            words.push(format!("--sanitizer-arg={flag}"));
        }
        words
    }

    /// `cutriage` and those options.
    pub fn our_words(&self) -> Vec<String> {
        [vec!["cutriage".to_owned()], self.options()].concat()
    }
}
