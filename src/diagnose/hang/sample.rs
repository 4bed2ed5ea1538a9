//! Asking a running job where its ranks are, through the run folder, and what each wrapper answers.

use super::collectives::CollectiveHistory;
use crate::base::text::regex;
use crate::model::{Frame, Source};
use crate::rundir;
use anyhow::Result;
use serde::{Deserialize, Serialize};
use std::path::Path;

const OUR_HOOK: &str = "/cutriage_hook/";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum SamplePurpose {
    /// The job is about to be ended, and the answers are evidence for its report.
    Ending,
    /// The job goes on.
    Look,
}

impl SamplePurpose {
    /// The file in a rank's folder that holds the answer.
    pub fn answer_file(self) -> &'static str {
        match self {
            SamplePurpose::Ending => rundir::STACKS,
            SamplePurpose::Look => rundir::STACKS_NOW,
        }
    }
}

/// It lies at the top of the run folder, so that the ranks of every node's cutriage answer it together.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SampleRequest {
    pub purpose: SamplePurpose,
    /// Tells one request from the next.
    made: String,
}

impl SampleRequest {
    pub fn make(run_folder: &Path, purpose: SamplePurpose) -> Result<()> {
        let made = jiff::Timestamp::now().to_string();
        let path = run_folder.join(rundir::STACKS_REQUEST);
        rundir::write_json(&path, &SampleRequest { purpose, made })
    }

    pub fn latest(run_folder: &Path) -> Option<SampleRequest> {
        // Opening the folder makes an NFS client look again for a file that it had found missing.
        std::fs::read_dir(run_folder).ok()?;
        let bytes = std::fs::read(run_folder.join(rundir::STACKS_REQUEST)).ok()?;
        serde_json::from_slice(&bytes).ok()
    }
}

/// `stacks.json`: two looks at one wrapper's processes, a second apart.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct RankSample {
    /// One for a rank; in a process tree, one for each rank that could be told. Empty without the hook.
    pub processes: Vec<ProcessSample>,
    /// A process had a GPU open.
    pub uses_gpu: bool,
    /// There was output between the two looks, and not only from a background thread.
    pub printed: bool,
    /// How much the main threads of its processes have written, to anywhere. Linux does not always count that.
    pub main_thread_bytes: Option<u64>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct ProcessSample {
    /// Set where the process's rank is not simply its wrapper's.
    pub rank: Option<u32>,
    pub world_size: Option<u32>,
    /// The main thread at the second look, innermost first. Empty if it did not answer.
    pub stack: Vec<Frame>,
    /// If it waits for a DataLoader: what a busy worker is doing, innermost first.
    pub worker_stack: Vec<Frame>,
    /// The stack differed between the two looks.
    pub moved: bool,
    /// From the flight recorder, at the second look.
    pub history: Option<CollectiveHistory>,
    /// A collective was called or finished between the two looks.
    pub advanced: bool,
    /// Its signal handler ran, but the hook's thread could not.
    pub holds_gil: bool,
}

/// The main thread's frames in what faulthandler printed, innermost first.
/// Threads are printed from the newest to the oldest.
pub fn main_stack(printed: &str) -> Vec<Frame> {
    let frame_line = regex!(r#"^  File "(?<file>.*)", line (?<line>[0-9]+|\?+) in (?<name>.*)$"#);
    let mut stack = Vec::new();
    for line in printed.lines() {
        if line.ends_with("(most recent call first):") {
            stack.clear();
        } else if let Some(found) = frame_line.captures(line)
            && !found["file"].contains(OUR_HOOK)
        {
            let source = Source {
                file: unescape(&found["file"]),
                line: found["line"].parse().unwrap_or(0),
            };
            stack.push(Frame::new(&unescape(&found["name"]), Some(source)));
        }
    }
    stack
}

/// faulthandler writes only ASCII, and escapes the rest as a Python string would.
fn unescape(text: &str) -> String {
    let escape = regex!(r"\\(?:x[0-9a-f]{2}|u[0-9a-f]{4}|U[0-9a-f]{8})");
    let decoded = escape.replace_all(text, |found: &regex::Captures| {
        let code = u32::from_str_radix(&found[0][2..], 16).ok();
        match code.and_then(char::from_u32) {
            Some(letter) if !letter.is_control() => letter.to_string(),
            _ => found[0].to_owned(),
        }
    });
    decoded.into_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_last_thread_is_the_main_one() {
        let printed = r#"Thread 0x00007f1 [pin] (most recent call first):
  File "/env/threading.py", line 359 in wait

Current thread 0x00007f2 (most recent call first):
  File "/job/donn\xe9es.py", line 4 in load_batch
  File "/run/.python/cutriage_hook/process_groups.py", line 9 in create
  File "/job/train.py", line 31 in <module>
"#;
        let stack: Vec<String> = main_stack(printed).iter().map(Frame::to_string).collect();
        assert_eq!(
            stack,
            [
                "/job/données.py:4 in load_batch",
                "/job/train.py:31 in <module>"
            ]
        );
    }
}
