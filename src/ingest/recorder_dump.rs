//! A dump of PyTorch's flight recorder, as a pickle or as JSON.

use super::facts::{Facts, Records};
use super::pickle::Pickle;
use super::{limits, pickle};
use crate::base::text::{base_name, regex};
use crate::diagnose::hang::collectives::{DEFAULT_GROUP, SavedCollectives};
use crate::diagnose::hang::recorder;
use crate::diagnose::hang::recorder::{RecorderEntry, RecorderTrace};
use crate::model::{Frame, Record, Source};
use anyhow::{Context, Result, ensure};
use memchr::memmem;
use serde::Deserialize;
use std::io::Read;

/// Each entry has its whole stack, and only one of them is wanted.
const FRAMES: &str = "frames";

#[derive(Deserialize)]
struct RecordedFrame {
    name: String,
    filename: String,
    line: u32,
}

pub fn is_recorder_dump(head: &[u8]) -> bool {
    let holds = |key: &str| memmem::find(head, key.as_bytes()).is_some();
    if pickle::is_pickle(head) {
        return holds("pg_config") || holds("profiling_name");
    }
    // A log of JSON lines may mention these too, but does not start with one of the dump's keys.
    let first_key = regex!(
        r#"^\s*\{\s*"(?:comm_lib_version|entries|nccl_comm_state|nccl_version|pg_config|version)""#
    );
    let start = String::from_utf8_lossy(&head[..head.len().min(200)]);
    first_key.is_match(&start) && (holds("\"pg_config\"") || holds("\"profiling_name\""))
}

/// A dump has no records, only facts.
pub struct RecorderDump(SavedCollectives);

impl Records for RecorderDump {
    fn next_record(&mut self) -> Option<Record> {
        None
    }

    fn finish(self: Box<Self>) -> Facts {
        Facts {
            recorder_dumps: vec![self.0],
            ..Facts::default()
        }
    }
}

impl RecorderDump {
    pub fn read(name: &str, reader: impl Read) -> Result<RecorderDump> {
        let rank = rank_in_name(name).with_context(|| {
            format!(
                "{name} is a flight recorder dump, which does not say its rank. \
                 Name each file as PyTorch does, with the rank at the end: trace_0, trace_1"
            )
        })?;
        let saved = parse(rank, reader)
            .with_context(|| format!("{name} cannot be read as a flight recorder dump"))?;
        Ok(RecorderDump(saved))
    }
}

/// The last number in a file's name, or else a rank that its folder names.
fn rank_in_name(path: &str) -> Option<u32> {
    let in_file_name = regex!("[0-9]+").find_iter(base_name(path)).last();
    let in_folder = || {
        regex!(r"(?i-u)rank[-_.s/]*([0-9]+)")
            .captures_iter(path)
            .last()?
            .get(1)
    };
    in_file_name.or_else(in_folder)?.as_str().parse().ok()
}

fn parse(rank: u32, reader: impl Read) -> Result<SavedCollectives> {
    let mut bytes = Vec::new();
    reader.take(limits::JSON + 1).read_to_end(&mut bytes)?;
    ensure!(
        bytes.len() as u64 <= limits::JSON,
        "it is past the limit of 256 MiB"
    );
    let mut stack = Vec::new();
    let trace: RecorderTrace;
    if pickle::is_pickle(&bytes) {
        let pickle = Pickle::parse(&bytes)?;
        trace = serde_json::from_value(pickle.to_json(pickle.root, FRAMES)?)?;
        if let Some(id) = first_unfinished(&trace).and_then(|entry| entry.frames.as_u64()) {
            stack = stack_of(pickle.to_json(id as usize, FRAMES)?);
        }
    } else {
        trace = serde_json::from_slice(&bytes)?;
        if let Some(entry) = first_unfinished(&trace) {
            stack = stack_of(entry.frames.clone());
        }
    }
    let members = trace.members();
    let everyone = members.get(DEFAULT_GROUP).map_or(0, Vec::len);
    Ok(SavedCollectives {
        rank,
        history: recorder::history(&trace.entries, &members, None),
        stack,
        world_size: u32::try_from(everyone).ok(),
    })
}

fn first_unfinished(trace: &RecorderTrace) -> Option<&RecorderEntry> {
    let unfinished = trace.entries.iter().find(|entry| entry.is_unfinished());
    unfinished.or(recorder::launching(&trace.entries))
}

fn stack_of(frames: serde_json::Value) -> Vec<Frame> {
    let recorded: Vec<RecordedFrame> = serde_json::from_value(frames).unwrap_or_default();
    let mut stack = Vec::new();
    for frame in recorded.into_iter().take(limits::FRAMES) {
        let source = Source {
            file: frame.filename,
            line: frame.line,
        };
        stack.push(Frame::new(&frame.name, Some(source)));
    }
    stack
}

#[cfg(test)]
#[test]
fn a_dumps_rank_is_the_last_number_in_its_name() {
    for (name, rank) in [
        ("job42/nccl_trace_rank_13", Some(13)),
        ("fr-2-7.pickle.gz", Some(7)),
        ("rank_3/trace", Some(3)),
        ("job42/trace", None),
    ] {
        assert_eq!(rank_in_name(name), rank, "{name}");
    }
}
