//! How a process ended, in the words of launchers and of faulthandler.

use super::table::table;
use crate::base::os;
use regex::Regex;
use serde::Deserialize;
use std::sync::OnceLock;

table!(pub ENDINGS: EndingLines = "endings.toml");

#[derive(Deserialize)]
pub struct EndingLines {
    pub ending: Vec<EndingLine>,
}

#[derive(Deserialize)]
pub struct EndingLine {
    pub phrase: String,
    pattern: String,
    /// Most logs have none of the phrases, and need not wait for the patterns to compile.
    #[serde(skip)]
    compiled: OnceLock<Regex>,
}

impl EndingLine {
    pub fn pattern(&self) -> &Regex {
        self.compiled
            .get_or_init(|| Regex::new(&self.pattern).expect("the embedded endings.toml is valid"))
    }
}

/// The signal that a number, a name such as `SIGBUS` or a description such as `Bus error` means.
pub fn signal_called(words: &str) -> Option<i32> {
    match words {
        "Aborted" => Some(libc::SIGABRT),
        "Bus error" => Some(libc::SIGBUS),
        "Floating point exception" | "Floating-point exception" => Some(libc::SIGFPE),
        "Illegal instruction" => Some(libc::SIGILL),
        "Killed" | "Out Of Memory" => Some(libc::SIGKILL),
        "Segmentation fault" => Some(libc::SIGSEGV),
        _ => {
            let by_name = || (1..=libc::SIGSYS).find(|signal| os::signal_name(*signal) == words);
            words.parse().ok().or_else(by_name)
        }
    }
}
