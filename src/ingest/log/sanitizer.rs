//! The text of compute-sanitizer and cuda-memcheck, from CUDA 10 to 13.

use super::line::{Line, Stream};
use super::{Found, location};
use crate::ingest::{limits, wording};
use crate::knowledge::tool_message;
use crate::model::{
    Access, Address, Allocation, Dim3, Kind, Note, NoteCode, Origin, RaceSide, Record,
    extend_unique,
};
use crate::text::{clip, number, regex};
use std::collections::BTreeMap;

const MARKER: &str = "========= ";

/// What stands before and after the sanitizer's nine equals signs. A longer or closed rule is someone else's.
pub fn after_marker(line: &str) -> Option<(&str, &str)> {
    line.split_once(MARKER)
        .filter(|(before, rest)| !before.ends_with('=') && !rest.trim_end().ends_with("=="))
}

/// Pasting into a web page loses indentation, so the words count too.
pub fn is_body(text: &str) -> bool {
    const STARTS: &[&str] = &[
        "at ",
        "by thread",
        "and ",
        "in ",
        "Address ",
        "Access ",
        "Barrier at",
        "Device Frame",
        "Host Frame",
        "Saved host",
        "Read Thread",
        "Write Thread",
        "Current Value",
        "Uninitialized access",
    ];
    text.starts_with("  ")
        || STARTS
            .iter()
            .any(|start| text.trim_start().starts_with(start))
}

struct Open {
    record: Record,
    /// It names a place, a thread or a stack, so it is a record even if its sentence is new to us.
    has_body: bool,
    backtraces: u32,
}

#[derive(Default)]
pub struct Parser {
    open: BTreeMap<Stream, Open>,
}

impl Parser {
    /// Returns whether the line was the sanitizer's.
    pub fn read(&mut self, line: &Line, found: &mut Found) -> bool {
        let Some((_, text)) = after_marker(&line.whole) else {
            return false;
        };
        let trimmed = text.trim();
        if trimmed.is_empty() || is_body(text) {
            if let Some(open) = self
                .open
                .get_mut(&line.stream())
                .filter(|_| !trimmed.is_empty())
            {
                open.extend(trimmed);
            }
            return true;
        }
        if let Some(open) = self.open.remove(&line.stream()).or_else(|| {
            (self.open.len() >= limits::WRITERS)
                .then(|| self.open.pop_first())
                .flatten()
                .map(|(_, open)| open)
        }) {
            open.close(found);
        }
        if !about_the_run(trimmed, line.rank, found) {
            let mut record = Record {
                rank: line.rank,
                offset: line.offset,
                ..wording::opening(Origin::SanitizerText, trimmed)
            };
            if record.kind == Kind::Race {
                record.block = block_in(trimmed);
                record.race.extend(
                    trimmed
                        .split_once("between ")
                        .and_then(|(_, side)| race_side(side)),
                );
            } else if let Some((_, place)) = trimmed
                .rsplit_once(" at ")
                .filter(|_| trimmed.starts_with("Deadlock"))
            {
                record.device_stack.push(location::frame(place));
            }
            self.open.insert(
                line.stream(),
                Open {
                    record,
                    has_body: false,
                    backtraces: 0,
                },
            );
        }
        true
    }

    pub fn end(&mut self, found: &mut Found) {
        std::mem::take(&mut self.open)
            .into_values()
            .for_each(|open| open.close(found));
    }
}

/// Reads a banner, a summary or a complaint of the tool's, and returns whether the line was one.
fn about_the_run(text: &str, rank: Option<u32>, found: &mut Found) -> bool {
    const CHATTER: &[&str] = &[
        "Target application returned",
        "Default timeout can",
        "Tracking kernels launched",
        "This tool is deprecated",
        "Generating coredump",
    ];
    let facts = &mut found.facts;
    let leading_number = |text: &str| text.split_whitespace().next().and_then(number);
    if matches!(text, "COMPUTE-SANITIZER" | "CUDA-MEMCHECK") {
        facts.banners += 1;
        extend_unique(
            &mut facts.started_ranks,
            rank.filter(|_| facts.banners as usize <= limits::WRITERS),
        );
    } else if let Some(rest) = text
        .strip_prefix("ERROR SUMMARY:")
        .filter(|rest| rest.contains("not printed"))
    {
        facts.unprinted = facts
            .unprinted
            .saturating_add(leading_number(rest).unwrap_or(1));
    } else if let Some(rest) = text
        .strip_prefix("ERROR SUMMARY:")
        .or(text.strip_prefix("RACECHECK SUMMARY:"))
    {
        // A summary that is cut before its count proves nothing.
        let Some(shown) =
            leading_number(rest).filter(|_| rest.contains("error") || rest.contains("hazard"))
        else {
            return true;
        };
        let levels = regex!(r"\(([0-9][0-9,.']*) errors?, ([0-9][0-9,.']*) warning").captures(rest);
        let counted = levels
            .and_then(|levels| number(&levels[1])?.checked_add(number(&levels[2])?))
            .unwrap_or(0)
            .max(shown);
        facts.summaries += 1;
        facts.total = Some(facts.total.unwrap_or(0).saturating_add(counted));
        extend_unique(
            &mut facts.finished_ranks,
            rank.filter(|_| facts.summaries as usize <= limits::WRITERS),
        );
    } else if let Some(rest) = text.strip_prefix("LEAK SUMMARY:") {
        if facts.text_records == 0 && leading_number(rest).is_some_and(|bytes| bytes > 0) {
            facts.problem(
                Note::new(
                    NoteCode::PrintLimit,
                    format!(
                        "the log does not show the leaks that it counts:{}",
                        clip(rest, 100)
                    ),
                ),
                rank,
            );
        }
    } else if let Some(note) = tool_message(text) {
        facts.problem(note, rank);
    } else {
        return CHATTER.iter().any(|start| text.starts_with(start));
    }
    true
}

fn block_in(text: &str) -> Option<Dim3> {
    Dim3::parse(&regex!(r"[Bb]lock (\([0-9, ]+\))").captures(text)?[1])
}

/// `Write access at PLACE [4 hazards]`, or `Read Thread (1,0,0) at PLACE`.
fn race_side(text: &str) -> Option<RaceSide> {
    let found =
        regex!(r"^([A-Za-z]+) (?:access|Thread (\([0-9, ]+\)).*?) at (.*?)(?: \[([0-9][0-9,.']*) hazards?\])?$")
            .captures(text)?;
    let (thread, hazards) = (
        found.get(2).and_then(|thread| Dim3::parse(thread.as_str())),
        found.get(4).and_then(|count| number(count.as_str())),
    );
    Some(RaceSide {
        access: Access::parse(&found[1]),
        at: location::frame(&found[3]),
        thread,
        hazards,
    })
}

impl Open {
    fn extend(&mut self, text: &str) {
        let record = &mut self.record;
        let push = |stack: &mut Vec<_>, place: &str| {
            stack.extend((stack.len() < limits::FRAMES).then(|| location::frame(place)))
        };
        // A second backtrace is that of the allocation or the free, not of the error.
        if let Some(place) = text.strip_prefix("Host Frame:") {
            if self.backtraces <= 1 {
                push(&mut record.host_stack, place);
            }
        } else if let Some(module) = text.strip_prefix("in ") {
            if let Some(frame) = record.host_stack.last_mut() {
                frame.module.get_or_insert_with(|| module.to_owned());
            }
        } else if text.starts_with("Saved host") {
            self.backtraces += 1;
        } else if let Some(place) = text
            .strip_prefix("at ")
            .or(text.strip_prefix("Device Frame:"))
        {
            push(&mut record.device_stack, place);
        } else if let Some(rest) = text.strip_prefix("by thread") {
            (record.thread, record.block) = (
                rest.split_once(')')
                    .and_then(|(thread, _)| Dim3::parse(thread)),
                block_in(rest),
            );
        } else if let Some(side) = (record.kind == Kind::Race)
            .then(|| race_side(text.strip_prefix("and ").unwrap_or(text)))
            .flatten()
        {
            record
                .race
                .extend((record.race.len() < limits::FRAMES).then_some(side));
        } else if let Some(found) =
            regex!(r"allocation at (0x[0-9a-fA-F]+) of size ([0-9][0-9,.']*)").captures(text)
        {
            record.allocation = Address::parse(&found[1])
                .zip(number(&found[2]))
                .map(|(base, size)| Allocation { base, size });
        } else {
            let address = regex!(
                r"^(?:Address|Access (?:at|to)|Barrier at|Uninitialized access (?:at|to)) (0x[0-9a-fA-F]+)(?: |$)"
            )
            .captures(text);
            record.address = address
                .and_then(|found| Address::parse(&found[1]))
                .or(record.address);
            wording::apply_reason(record, text);
            record
                .details
                .extend((record.details.len() < 8).then(|| clip(text, 300).into_owned()));
            return;
        }
        self.has_body = true;
    }

    fn close(self, found: &mut Found) {
        let Open {
            record, has_body, ..
        } = self;
        let facts = &mut found.facts;
        // These sentences are told by a word or two, which other programs' banners may have too.
        let loosely_known = record.size.is_none()
            && record.api.is_none()
            && !matches!(record.kind, Kind::Race | Kind::Leak | Kind::UnusedMemory)
            && record.allocation.is_none();
        let is_a_remark = record.kind == Kind::Unknown
            && record.device_stack.is_empty()
            && record.message.to_ascii_lowercase().starts_with("warn");
        if (has_body && !is_a_remark)
            || (record.kind != Kind::Unknown && (facts.banners > 0 || !loosely_known))
        {
            facts.text_records += 1;
            found.push(record);
        } else if facts.banners > 0 {
            let note = Note::new(
                NoteCode::ToolMessage,
                format!("the sanitizer said: {}", clip(&record.message, 300)),
            );
            let is_error = ["error", "fatal"]
                .iter()
                .any(|level| record.message.to_ascii_lowercase().starts_with(level));
            if is_error {
                facts.problem(note, record.rank)
            } else {
                facts.warning(note)
            }
        }
    }
}
