//! Reading the XML's records, and sorting them into faults and what the sanitizer says about itself.

use super::stream::{Node, TreeStream, XmlProgress};
use crate::base::text::{clip, number, printable};
use crate::ingest::facts::Facts;
use crate::ingest::{limits, wording};
use crate::knowledge::tool_message;
use crate::model::{
    Access, Address, ApiError, Dim3, Frame, Kind, Note, NoteCode, Origin, RaceSide, Record, Source,
};
use std::io::Read;

const THREAD: &[&str] = &["threadIdx", "threadId"];
const BLOCK: &[&str] = &["blockIdx", "blockId"];
/// The children of `<what>` that have a field of their own in a record. The others become its details.
const KNOWN_FIELDS: &[&str] = &[
    "text",
    "space",
    "size",
    "accessSize",
    "direction",
    "address",
    "accessAddress",
    "errorAddress",
    "api",
    "result",
    "message",
];

pub struct XmlReader {
    name: String,
    trees: TreeStream,
    facts: Facts,
}

/// What is left when the records have run out.
pub struct XmlEnd {
    pub facts: Facts,
    /// Whatever follows the root element.
    pub rest: Box<dyn Read + Send>,
}

impl XmlReader {
    pub fn new(name: &str, input: Box<dyn Read + Send>) -> Self {
        XmlReader {
            name: name.into(),
            trees: TreeStream::new(input),
            facts: Facts::default(),
        }
    }

    pub fn next_record(&mut self) -> Option<Record> {
        while let Some(node) = self.trees.next_tree() {
            if node.name() != "record" {
                continue;
            }
            self.facts.xml_records += 1;
            let mut record = record_of(node);
            record.offset = self.facts.xml_records;
            if is_tool_message(node, &record) {
                file_message(node, &record, &mut self.facts);
                continue;
            }
            let is_clear = is_clear_when_cut(node, &record);
            if is_clear || self.trees.progress == XmlProgress::Reading {
                return Some(record.settled());
            }
        }
        None
    }

    pub fn finish(mut self) -> XmlEnd {
        self.facts.xml_whole = Some(self.trees.progress == XmlProgress::Whole);
        if let XmlProgress::Damaged(cause) = &self.trees.progress {
            let message = format!(
                "{} is cut or damaged ({}), so records may be missing",
                self.name,
                clip(cause, 200)
            );
            let fix = "The sanitizer was probably killed, or the disk was full. Its text log may have more.";
            self.facts
                .problem(Note::new(NoteCode::CutXml, message).with_fix(fix), None);
        }
        XmlEnd {
            facts: self.facts,
            rest: self.trees.into_rest(),
        }
    }
}

fn is_below_error(node: Node) -> bool {
    let level = node.field(&["level"]).unwrap_or_default();
    matches!(
        level.to_ascii_lowercase().as_str(),
        "warning" | "warn" | "info"
    )
}

/// A race, or anything that has a place on the device, is a fault at any level and under any name.
fn is_tool_message(node: Node, record: &Record) -> bool {
    let on_device = !record.device_stack.is_empty() || record.thread.is_some();
    if record.api.is_some() || record.kind == Kind::Race || on_device {
        return false;
    }
    node.field(&["kind"]).as_deref() == Some("Sanitizer")
        || (record.kind == Kind::Unknown && is_below_error(node))
}

/// A message that the table knows means that something went unchecked, whatever its level.
fn file_message(node: Node, record: &Record, facts: &mut Facts) {
    if let Some(note) = tool_message(&record.message) {
        facts.problem(note, None);
        return;
    }
    let said = format!("the sanitizer said: {}", clip(&record.message, 300));
    let note = Note::new(NoteCode::ToolMessage, said);
    if is_below_error(node) {
        facts.warning(note);
    } else {
        facts.problem(note, None);
    }
}

/// A cut API record may have lost the frames that show it to be harmless.
fn is_clear_when_cut(node: Node, record: &Record) -> bool {
    let Some(what) = node.child("what") else {
        return false;
    };
    let has_content = what.children().any(|field| !field.text().is_empty());
    has_content && !matches!(record.kind, Kind::Unknown | Kind::ApiError)
}

fn record_of(node: Node) -> Record {
    let kind_name = node.field(&["kind"]).unwrap_or_default();
    let what = node.child("what").unwrap_or(node);
    let sentence = what.field(&["text"]).or_else(|| what.nonempty_text());
    let reason = what.field(&["error"]).unwrap_or_default();
    let mut record = wording::opening(
        Origin::SanitizerXml,
        sentence.as_ref().unwrap_or(&kind_name),
    );
    if record.kind == Kind::Unknown {
        record.kind = kind_by_name(&kind_name, &reason);
    }
    if kind_name == "Api" {
        read_api(what, &mut record);
    }
    wording::apply_reason(&mut record, &reason);
    read_access(what, &mut record);
    read_places(node, &mut record);
    if record.kind == Kind::Race {
        record.race = race_sides(what).map(race_side).collect();
    } else if record.api.is_none() {
        record.details = details(what);
    }
    if record.kind == Kind::Unknown && sentence.is_some() && kind_name != "Sanitizer" {
        record.message = format!("{}: {}", clip(&kind_name, 60), record.message);
    }
    record
}

fn kind_by_name(name: &str, reason: &str) -> Kind {
    match name {
        "Precise" => Kind::InvalidAccess,
        "Imprecise" => wording::exception_kind(reason).unwrap_or(Kind::HardwareException),
        "Initcheck" | "InitcheckApiError" => Kind::Uninitialized,
        "Analysis" | "Hazard" => Kind::Race,
        "Synccheck" => Kind::Barrier,
        "Leak" => Kind::Leak,
        "UnusedMemory" => Kind::UnusedMemory,
        "StackOverflow" => Kind::StackOverflow,
        _ => Kind::Unknown,
    }
}

fn read_api(what: Node, record: &mut Record) {
    let in_sentence = record.api.take().unwrap_or_default();
    let api = ApiError {
        call: what.field(&["api"]).or(in_sentence.call),
        error: what.field(&["error"]).or(in_sentence.error),
        code: small_number(what, "result").or(in_sentence.code),
    };
    record.kind = wording::api_kind(&api);
    record.api = Some(api);
}

/// An element says more surely than the sentence, so it wins.
fn read_access(what: Node, record: &mut Record) {
    if let Some(address) = what.number(&["address", "errorAddress", "accessAddress"]) {
        record.address = Some(Address(address));
    }
    if let Some(size) = what.number(&["size", "accessSize"]) {
        record.size = Some(size);
    }
    if let Some(space) = what.field(&["space"]) {
        record.space = Some(space.trim_matches('_').to_lowercase());
    }
    if let Some(access) = direction(what) {
        record.access = Some(access);
    }
    if record.kind == Kind::Uninitialized {
        record.access.get_or_insert(Access::Read);
    }
}

fn read_places(node: Node, record: &mut Record) {
    if let Some(who) = node.child("who") {
        record.thread = coordinates(who, THREAD);
        record.block = coordinates(who, BLOCK);
    }
    if let Some(place) = node.child("where") {
        record.device_stack.push(frame(place));
    }
    record
        .device_stack
        .extend(frames(node, "deviceStack").map(frame));
    for stack in ["hostStack", "hostAccessStack"] {
        record.host_stack.extend(frames(node, stack).map(frame));
    }
}

fn details(what: Node) -> Vec<String> {
    let mut details = Vec::new();
    for field in what.children() {
        if KNOWN_FIELDS.contains(&field.name()) || details.len() == limits::DETAILS {
            continue;
        }
        if let Some(text) = field.nonempty_text() {
            let name = printable(field.name());
            details.push(format!("{}: {}", clip(&name, 60), clip(&text, 200)));
        }
    }
    details
}

pub fn direction(node: Node) -> Option<Access> {
    Access::parse(&node.field(&["direction"])?)
}

fn small_number(node: Node, name: &str) -> Option<u32> {
    u32::try_from(node.number(&[name])?).ok()
}

fn frame(node: Node) -> Frame {
    let mut frame = Frame::default();
    let mut file = None;
    let mut line = None;
    for field in node.children() {
        match field.name() {
            "func" | "function" => frame.function = field.nonempty_text(),
            "module" => frame.module = field.nonempty_text(),
            "path" | "file" => file = field.nonempty_text(),
            "line" => line = number(&field.text()).and_then(|line| u32::try_from(line).ok()),
            _ => {}
        }
    }
    if let (Some(file), Some(line)) = (file, line) {
        frame.source = Some(Source { file, line });
    }
    frame
}

pub fn frames<'a>(record: Node<'a>, stack: &str) -> impl Iterator<Item = Node<'a>> {
    let children = record.child(stack).into_iter().flat_map(Node::children);
    children
        .filter(|child| child.name() == "frame")
        .take(limits::FRAMES)
}

fn coordinates(who: Node, names: &[&str]) -> Option<Dim3> {
    let node = names.iter().find_map(|name| who.child(name))?;
    match ["x", "y", "z"].map(|axis| small_number(node, axis)) {
        [Some(x), Some(y), Some(z)] => Some(Dim3([x, y, z])),
        _ => Dim3::parse(&node.text()),
    }
}

pub fn race_sides<'a>(what: Node<'a>) -> impl Iterator<Item = Node<'a>> {
    const SIDES: &[&str] = &["source", "destination", "thread0", "thread1"];
    what.children()
        .filter(|side| SIDES.contains(&side.name()))
        .take(limits::FRAMES)
}

fn race_side(side: Node) -> RaceSide {
    RaceSide {
        access: direction(side),
        at: side.child("where").map(frame).unwrap_or_default(),
        thread: coordinates(side.child("who").unwrap_or(side), THREAD),
        hazards: side.number(&["count"]),
    }
}
