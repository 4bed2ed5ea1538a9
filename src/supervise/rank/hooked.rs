//! Asking one Python process that has the hook for its stack and its flight recorder.

use crate::base::os;
use crate::base::os::process::Process;
use crate::base::os::raw;
use crate::base::text::regex;
use crate::diagnose::hang::collectives::CollectiveHistory;
use crate::diagnose::hang::recorder::RecorderTrace;
use crate::diagnose::hang::{recorder, sample};
use crate::model::Frame;
use serde::Deserialize;
use std::collections::BTreeMap;
use std::fs::File;
use std::io::{Read, Seek, SeekFrom};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixStream};
use std::time::{Duration, Instant, SystemTime};

const STACK_PATIENCE: Duration = Duration::from_millis(500);
/// faulthandler writes a few bytes at a time, and marks no end.
const STACK_IS_WHOLE_AFTER: Duration = Duration::from_millis(60);
const LONGEST_ANSWER: u64 = 256 << 20;

#[derive(Clone)]
pub struct HookedProcess {
    pub process: Process,
    signal: i32,
}

pub enum RecorderAnswer {
    History(CollectiveHistory),
    /// The hook's thread did not get to run.
    TimedOut,
    /// There is no process group, or this PyTorch has no recorder for it.
    NoRecorder,
}

/// What `recorder.py` sends.
#[derive(Deserialize)]
struct RecorderMessage {
    members: BTreeMap<String, Vec<u32>>,
    traces: Vec<RecorderTrace>,
}

/// The file that the hook has open for stacks, and the signal that its name gives.
struct StackFile {
    file: File,
    signal: i32,
}

/// A forked child has its parent's file, and a process that has run another program has none.
fn stack_file(process: &Process) -> Option<StackFile> {
    let name = regex!(r"cutriage-stacks-(?<pid>[0-9]+)-(?<signal>[0-9]+) \(deleted\)$");
    for descriptor in process.descriptors() {
        if let Some(found) = name.captures(&descriptor.target.to_string_lossy())
            && found["pid"].parse() == Ok(process.pid)
        {
            return Some(StackFile {
                file: File::open(&descriptor.link).ok()?,
                signal: found["signal"].parse().ok()?,
            });
        }
    }
    None
}

/// What a process's main thread has written of its own accord, which leaves out the stacks that we asked for.
pub fn own_bytes_written(process: &Process) -> Option<u64> {
    let stacks = stack_file(process).and_then(|stacks| stacks.file.metadata().ok());
    let all = process.bytes_written_by_main_thread()?;
    Some(all.saturating_sub(stacks.map_or(0, |it| it.len())))
}

impl HookedProcess {
    pub fn find(process: &Process) -> Option<HookedProcess> {
        Some(HookedProcess {
            signal: stack_file(process)?.signal,
            process: process.clone(),
        })
    }

    /// The main thread's stack; empty if the process does not answer.
    pub fn stack(&self) -> Vec<Frame> {
        sample::main_stack(&self.printed_stacks().unwrap_or_default())
    }

    fn printed_stacks(&self) -> Option<String> {
        // Checked anew each time: the signal kills a process that has since dropped the hook.
        let mut file = stack_file(&self.process)?.file;
        if !self.process.catches(self.signal) {
            return None;
        }
        file.seek(SeekFrom::End(0)).ok()?;
        raw::send_any_signal(self.process.pid, self.signal);
        let asked_at = Instant::now();
        let mut grew_at = asked_at;
        let mut printed = Vec::new();
        while asked_at.elapsed() < STACK_PATIENCE {
            std::thread::sleep(Duration::from_millis(10));
            if file.read_to_end(&mut printed).ok()? > 0 {
                grew_at = Instant::now();
            } else if printed.ends_with(b"\n") && grew_at.elapsed() > STACK_IS_WHOLE_AFTER {
                break;
            }
        }
        Some(String::from_utf8_lossy(&printed).into_owned())
    }
}

/// `address` is the name of the hook's abstract socket.
pub fn ask_recorder(address: &str, patience: Duration) -> RecorderAnswer {
    let mut bytes = Vec::new();
    let read = connect(address, patience)
        .and_then(|stream| stream.take(LONGEST_ANSWER).read_to_end(&mut bytes));
    if read.is_err_and(|error| error.kind() == std::io::ErrorKind::WouldBlock) {
        return RecorderAnswer::TimedOut;
    }
    let Ok(message) = serde_json::from_slice::<RecorderMessage>(&bytes) else {
        return RecorderAnswer::NoRecorder;
    };
    if message.traces.is_empty() {
        return RecorderAnswer::NoRecorder;
    }
    let mut entries = Vec::new();
    for trace in message.traces {
        entries.extend(trace.entries);
    }
    recorder::sort_by_time(&mut entries);
    let now = os::epoch_seconds(SystemTime::now());
    RecorderAnswer::History(recorder::history(&entries, &message.members, Some(now)))
}

fn connect(address: &str, patience: Duration) -> std::io::Result<UnixStream> {
    let stream = UnixStream::connect_addr(&SocketAddr::from_abstract_name(address)?)?;
    stream.set_read_timeout(Some(patience))?;
    Ok(stream)
}
