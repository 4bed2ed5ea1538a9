//! From one `<record>` element to a record.

use super::tree::Node;
use crate::ingest::{limits, wording};
use crate::model::{
    Access, Address, ApiError, Dim3, Frame, Kind, Origin, RaceSide, Record, Source,
};
use crate::text::{clip, number, printable};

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

pub fn read(node: Node) -> Record {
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
