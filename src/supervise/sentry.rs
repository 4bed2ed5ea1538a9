//! Watching a rank's processes for GPU work that its sanitizer cannot see.

use super::link::News;
use crate::knowledge::LAUNCHERS;
use crate::os::process::{self, Process};
use crate::toolkit::{gpu, python};
use std::collections::HashSet;
use std::path::PathBuf;

const MOST_PROCESSES: usize = 4096;

pub struct Sentry {
    program: u32,
    /// There is a sanitizer, and so something to escape from.
    sanitized: bool,
    known: HashSet<u32>,
    escaped: HashSet<u32>,
    python: Option<PathBuf>,
    /// How many looks in a row found the program without the sanitizer's library; nothing once it has it.
    bare_looks: Option<u32>,
}

impl Sentry {
    pub fn new(program: u32, sanitized: bool) -> Self {
        Sentry {
            program,
            sanitized,
            known: HashSet::from([program]),
            escaped: HashSet::new(),
            python: None,
            bare_looks: sanitized.then_some(0),
        }
    }

    /// What is new among `living`, which has parents before their children.
    pub fn look(&mut self, living: &[Process]) -> Vec<News> {
        let mut news = Vec::new();
        for found in living {
            if self.known.len() < MOST_PROCESSES && self.known.insert(found.pid) {
                news.push(News::Process(found.pid));
            }
            if self.sanitized && !self.escaped.contains(&found.pid) && escapes(found) {
                self.escaped.insert(found.pid);
                news.push(News::Escaped(found.label()));
            }
        }
        // conda is Python too, but it is not the job's.
        let pythons = living
            .iter()
            .filter(|found| !matches!(found.name.as_str(), "conda" | "mamba" | "poetry"));
        if let Some(path) = pythons
            .take_while(|_| self.python.is_none())
            .find_map(|found| python::of_process(found.pid))
        {
            news.push(News::Python(self.python.insert(path).clone()));
        }
        // A program that has only just started has no libraries yet, so one look is not enough.
        if let Some((looks, injected)) = self.bare_looks.zip(
            self.bare_looks
                .and_then(|_| process::is_injected(self.program)),
        ) {
            self.bare_looks = (!injected).then_some(looks + 1);
            news.extend((injected || looks == 2).then_some(News::Injected(injected)));
        }
        news
    }
}

fn escapes(found: &Process) -> bool {
    let holds_gpu = || {
        !found.name.starts_with("nvidia-") && found.open_files().any(|file| gpu::is_device(&file))
    };
    LAUNCHERS.escapes.contains(&found.name)
        || (holds_gpu() && process::is_injected(found.pid) == Some(false))
}
