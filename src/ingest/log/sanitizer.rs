//! The text of compute-sanitizer and cuda-memcheck, from CUDA 10 to 13.

use super::line::{Line, LineWriter, LinesAbove};
use super::location;
use super::parser::{LineClaim, LineParser, ParsedLog};
use crate::base::text::{clip, number, regex};
use crate::ingest::facts::Facts;
use crate::ingest::{limits, wording};
use crate::knowledge::tool_message;
use crate::model::{
    Access, Address, Dim3, Frame, Kind, Note, NoteCode, Origin, RaceSide, Record, extend_unique,
};
use std::collections::BTreeMap;

const MARKER: &str = "========= ";

/// Starts of lines that add nothing.
const CHATTER: &[&str] = &[
    "Default timeout can",
    "Tracking kernels launched",
    "This tool is deprecated",
    "Generating coredump",
];

const PROGRAM: &str = "compute-sanitizer: ";

/// What follows the sanitizer's nine equals signs. A longer or closed rule is someone else's.
pub fn after_marker(line: &str) -> Option<&str> {
    let (before, text) = line.split_once(MARKER)?;
    if before.ends_with('=') || text.trim_end().ends_with("==") {
        return None;
    }
    Some(text)
}

/// Whether the text after a marker is the first line of a fault of a known kind.
pub fn opens_fault(text: &str) -> bool {
    if is_body(text) {
        return false;
    }
    let record = wording::opening(Origin::SanitizerText, text.trim());
    !matches!(record.kind, Kind::ApiError | Kind::Unknown)
}

/// Pasting into a web page loses indentation, so the words count too.
fn is_body(text: &str) -> bool {
    const STARTS: &[&str] = &[
        "at ",
        "by thread",
        "and ",
        "during ",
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
    let words = text.trim_start();
    text.starts_with("  ") || STARTS.iter().any(|start| words.starts_with(start))
}

/// A paste often starts just after the first line's marker. `body` is the second line.
fn record_without_marker(body: &str, line: &Line, above: LinesAbove) -> Option<OpenRecord> {
    if !body.starts_with("at ") && !body.starts_with("Saved host") && !body.starts_with("and ") {
        return None;
    }
    let first = above.upwards().next()?;
    let sentence = first.text().trim_start_matches(['=', '`', ' ']).trim_end();
    if first.whole.contains(MARKER)
        || wording::opening(Origin::SanitizerText, sentence).kind == Kind::Unknown
    {
        return None;
    }
    Some(OpenRecord::new(sentence, line))
}

#[derive(Default)]
pub struct SanitizerParser {
    open: BTreeMap<LineWriter, OpenRecord>,
}

impl SanitizerParser {
    /// Closes the writer's record or, when too many are open, someone's.
    fn close_record(&mut self, writer: LineWriter, parsed: &mut ParsedLog) {
        parsed
            .facts
            .note_if_reached(limits::InputLimit::Writers, self.open.len());
        if let Some(open) = self.open.remove(&writer) {
            open.close(parsed);
        } else if self.open.len() >= limits::WRITERS
            && let Some((_, open)) = self.open.pop_first()
        {
            open.close(parsed);
        }
    }
}

impl LineParser for SanitizerParser {
    fn phrases(&self) -> Vec<&'static str> {
        vec![MARKER]
    }

    fn read(&mut self, line: &Line, above: LinesAbove, parsed: &mut ParsedLog) -> LineClaim {
        let Some(indented) = after_marker(&line.whole) else {
            return LineClaim::Passed;
        };
        let text = indented.trim();
        if text.is_empty() {
            return LineClaim::Taken;
        }
        if is_body(indented) {
            if !self.open.contains_key(&line.writer)
                && let Some(open) = record_without_marker(text, line, above)
            {
                self.open.insert(line.writer, open);
            }
            if let Some(open) = self.open.get_mut(&line.writer) {
                open.extend(text);
            }
            return LineClaim::Taken;
        }
        self.close_record(line.writer, parsed);
        if read_remark(text, line.writer.rank, &mut parsed.facts) == LineClaim::Passed {
            self.open.insert(line.writer, OpenRecord::new(text, line));
        }
        LineClaim::Taken
    }

    fn end(&mut self, parsed: &mut ParsedLog) {
        for open in std::mem::take(&mut self.open).into_values() {
            open.close(parsed);
        }
    }
}

struct OpenRecord {
    record: Record,
    /// It names a place, a thread or a stack, so it is a record even if its sentence is new to us.
    has_body: bool,
    backtraces: u32,
}

impl OpenRecord {
    fn new(sentence: &str, line: &Line) -> OpenRecord {
        let mut record = wording::opening(Origin::SanitizerText, sentence);
        record.rank = line.writer.rank;
        record.offset = line.offset;
        if record.kind == Kind::Race {
            record.block = block_in(sentence);
            if let Some((_, side)) = sentence.split_once("between ") {
                record.race.extend(race_side(side));
            }
        } else if sentence.starts_with("Deadlock")
            && let Some((_, place)) = sentence.rsplit_once(" at ")
        {
            record.device_stack.push(location::frame(place));
        }
        OpenRecord {
            record,
            has_body: false,
            backtraces: 0,
        }
    }

    fn extend(&mut self, text: &str) {
        let record = &mut self.record;
        if let Some(place) = text.strip_prefix("Host Frame:") {
            // A second backtrace is that of the allocation or the free, not of the error.
            if self.backtraces <= 1 {
                push_frame(&mut record.host_stack, place);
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
            push_frame(&mut record.device_stack, place);
        } else if let Some(rest) = text.strip_prefix("by thread") {
            record.thread = rest
                .split_once(')')
                .and_then(|(thread, _)| Dim3::parse(thread));
            record.block = block_in(rest);
        } else if let Some(found) =
            regex!(r"^during (\S+) access to address (0x[0-9a-fA-F]+)").captures(text)
        {
            record.access = Access::parse(&found[1]);
            record.address = Address::parse(&found[2]);
            // The sentence says which processor met the fault in managed memory, and why.
            add_detail(record, &record.message.clone());
        } else if record.kind == Kind::Race
            && let Some(side) = race_side(text)
        {
            if record.race.len() < limits::FRAMES {
                record.race.push(side);
            }
        } else if let Some(found) =
            regex!(r"allocation (?:called .* )?at (0x[0-9a-fA-F]+) of size ([0-9][0-9,.']*)")
                .captures(text)
        {
            record.allocation = wording::allocation(&found[1], &found[2]);
            wording::apply_allocation_name(record, text);
        } else {
            add_detail(record, text);
            return;
        }
        self.has_body = true;
    }

    fn close(self, parsed: &mut ParsedLog) {
        let after_banner = parsed.facts.banners > 0;
        if self.is_sure() || (after_banner && self.record.kind != Kind::Unknown) {
            parsed.facts.text_records += 1;
            parsed.facts.account(self.record.rank).shown += 1;
            parsed.push(self.record);
        } else if after_banner {
            let said = format!("the sanitizer said: {}", clip(&self.record.message, 300));
            let note = Note::new(NoteCode::ToolMessage, said);
            if self.has_level("error") || self.has_level("fatal") {
                parsed.facts.problem(note, self.record.rank);
            } else {
                parsed.facts.warning(note);
            }
        }
    }

    /// Whether it is a record even with no banner before it. Other programs' banners may hold the word or two by which
    /// some sentences are told.
    fn is_sure(&self) -> bool {
        let record = &self.record;
        if record.kind == Kind::Unknown {
            let is_remark = record.device_stack.is_empty() && self.has_level("warn");
            return self.has_body && !is_remark;
        }
        self.has_body
            || record.size.is_some()
            || record.api.is_some()
            || record.allocation.is_some()
            || matches!(record.kind, Kind::Race | Kind::Leak | Kind::UnusedMemory)
    }

    fn has_level(&self, level: &str) -> bool {
        self.record.message.to_ascii_lowercase().starts_with(level)
    }
}

fn push_frame(stack: &mut Vec<Frame>, place: &str) {
    if stack.len() < limits::FRAMES {
        stack.push(location::frame(place));
    }
}

fn add_detail(record: &mut Record, text: &str) {
    let address = regex!(
        r"^(?:Address|Access (?:at|to)|Barrier at|Uninitialized access (?:at|to)) (0x[0-9a-fA-F]+)(?: |$)"
    );
    if let Some(found) = address.captures(text) {
        record.address = Address::parse(&found[1]).or(record.address);
        if found[0].len() == text.len() && text.starts_with("Address") {
            return;
        }
    }
    wording::apply_reason(record, text);
    if record.details.len() < limits::DETAILS {
        record.details.push(clip(text, 300).into_owned());
    }
}

fn block_in(text: &str) -> Option<Dim3> {
    Dim3::parse(&regex!(r"[Bb]lock (\([0-9, ]+\))").captures(text)?[1])
}

/// `and Write access at PLACE [4 hazards]`, or `Read Thread (1,0,0) at PLACE`.
fn race_side(text: &str) -> Option<RaceSide> {
    let side = regex!(concat!(
        r"^(?:and )?(?<access>[A-Za-z]+) (?:access|Thread (?<thread>\([0-9, ]+\)).*?) at (?<place>.*?)",
        r"(?: \[(?<hazards>[0-9][0-9,.']*) hazards?\])?$"
    ));
    let found = side.captures(text)?;
    Some(RaceSide {
        access: Access::parse(&found["access"]),
        at: location::frame(&found["place"]),
        thread: found
            .name("thread")
            .and_then(|thread| Dim3::parse(thread.as_str())),
        hazards: found
            .name("hazards")
            .and_then(|count| number(count.as_str())),
    })
}

/// Takes a line that opens no record: a banner, a summary, or the sanitizer's word about itself.
fn read_remark(text: &str, rank: Option<u32>, facts: &mut Facts) -> LineClaim {
    if matches!(text, "COMPUTE-SANITIZER" | "CUDA-MEMCHECK") {
        facts.open_account(rank);
        facts.banners += 1;
        add_rank(&mut facts.started_ranks, rank);
    } else if let Some(rest) = text.strip_prefix("ERROR SUMMARY:") {
        read_summary(rest, rank, facts);
    } else if let Some(rest) = text.strip_prefix("RACECHECK SUMMARY:") {
        read_summary(rest, rank, facts);
    } else if let Some(rest) = text.strip_prefix("LEAK SUMMARY:") {
        read_leak_summary(rest, rank, facts);
    } else if text.starts_with("Target application returned") {
        facts.account(rank).program_failed = true;
    } else if let Some(note) = tool_message(text) {
        facts.account(rank).program_failed |= note.code == NoteCode::Crashed;
        facts.problem(note, rank);
    } else if !CHATTER.iter().any(|start| text.starts_with(start)) {
        return LineClaim::Passed;
    }
    LineClaim::Taken
}

fn add_rank(ranks: &mut Vec<u32>, rank: Option<u32>) {
    if ranks.len() < limits::WRITERS {
        extend_unique(ranks, rank);
    }
}

fn leading_number(text: &str) -> Option<u64> {
    number(text.split_whitespace().next()?)
}

fn read_summary(text: &str, rank: Option<u32>, facts: &mut Facts) {
    if text.contains("not printed") {
        let unprinted = leading_number(text).unwrap_or(1);
        facts.unprinted = facts.unprinted.saturating_add(unprinted);
        return;
    }
    // A summary that is cut before its count proves nothing.
    let Some(shown) = leading_number(text) else {
        return;
    };
    if !text.contains("error") && !text.contains("hazard") {
        return;
    }
    let counted = errors_and_warnings(text).unwrap_or(0).max(shown);
    let account = facts.account(rank);
    account.unfinished = account.unfinished.saturating_sub(1);
    account.counted = account.counted.saturating_add(counted);
    facts.summaries += 1;
    facts.total = Some(facts.total.unwrap_or(0).saturating_add(counted));
    add_rank(&mut facts.finished_ranks, rank);
}

/// racecheck's summary starts with how many it displayed, and then gives how many there were.
fn errors_and_warnings(text: &str) -> Option<u64> {
    let levels = regex!(r"\(([0-9][0-9,.']*) errors?, ([0-9][0-9,.']*) warning").captures(text)?;
    number(&levels[1])?.checked_add(number(&levels[2])?)
}

fn read_leak_summary(text: &str, rank: Option<u32>, facts: &mut Facts) {
    let leaked = leading_number(text).unwrap_or(0);
    if leaked > 0 && facts.text_records == 0 {
        let message = format!(
            "the log does not show the leaks that it counts:{}",
            clip(text, 100)
        );
        facts.problem(Note::new(NoteCode::PrintLimit, message), rank);
    }
}

pub struct UsageParser;

impl LineParser for UsageParser {
    fn phrases(&self) -> Vec<&'static str> {
        vec![PROGRAM]
    }

    fn read(&mut self, line: &Line, _: LinesAbove, parsed: &mut ParsedLog) -> LineClaim {
        let Some(start) = line.whole.find(PROGRAM) else {
            return LineClaim::Passed;
        };
        let Some(note) = tool_message(&line.whole[start..]) else {
            return LineClaim::Passed;
        };
        // It counts as a sanitizer that started and never finished.
        parsed.facts.banners += 1;
        parsed.facts.problem(note, line.writer.rank);
        LineClaim::Taken
    }
}
