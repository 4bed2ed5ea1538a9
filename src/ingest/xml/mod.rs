//! The sanitizer's XML. Few of its element names have been seen in real files, so it is read leniently.

mod stream;
mod suppressions;
mod tree;

pub use suppressions::read_suppressions;

use super::log::LogReader;
use super::{Facts, Records, limits, wording};
use crate::knowledge::tool_message;
use crate::model::{
    Access, Address, ApiError, Dim3, Frame, Kind, Note, NoteCode, Origin, RaceSide, Record, Source,
};
use crate::text::{clip, number};
use std::io::Read;
use stream::Trees;
use tree::Node;

pub struct XmlReader {
    name: String,
    trees: Option<Trees>,
    /// Whatever follows the XML, as when a log was appended to it.
    tail: Option<Box<LogReader>>,
    reads_tail: bool,
    facts: Facts,
}

impl XmlReader {
    pub fn new(name: &str, input: Box<dyn Read>) -> Self {
        XmlReader {
            reads_tail: true,
            ..Self::without_tail(name, input)
        }
    }

    pub fn without_tail(name: &str, input: Box<dyn Read>) -> Self {
        XmlReader {
            name: name.into(),
            trees: Some(Trees::new(input)),
            tail: None,
            reads_tail: false,
            facts: Facts::default(),
        }
    }

    fn end(&mut self, trees: Trees) {
        self.facts.xml_whole = Some(trees.outcome == Some(Ok(())));
        if let Some(Err(cause)) = &trees.outcome {
            let note = Note::new(
                NoteCode::CutXml,
                format!(
                    "{} is cut or damaged ({}), so records may be missing",
                    self.name,
                    clip(cause, 200)
                ),
            );
            self.facts.problem(
                note.with_fix("The sanitizer was probably killed, or the disk was full. Its text log may have more."),
                None,
            );
        }
        if self.reads_tail {
            self.tail = Some(Box::new(LogReader::new(&self.name, trees.into_rest())));
        }
    }
}

impl Records for XmlReader {
    fn next_record(&mut self) -> Option<Record> {
        while let Some(trees) = &mut self.trees {
            let Some(node) = trees.next_tree() else {
                self.trees
                    .take()
                    .into_iter()
                    .for_each(|trees| self.end(trees));
                break;
            };
            if node.name() != "record" {
                continue;
            }
            self.facts.xml_records += 1;
            let record = Record {
                offset: self.facts.xml_records,
                ..record(node)
            };
            let is_about_the_tool =
                node.field(&["kind"]).as_deref() == Some("Sanitizer") && record.api.is_none();
            let has_content = node
                .child("what")
                .is_some_and(|what| what.children().any(|field| !field.text().is_empty()));
            if is_about_the_tool {
                let unknown = || {
                    Note::new(
                        NoteCode::ToolMessage,
                        format!("the sanitizer said: {}", clip(&record.message, 300)),
                    )
                };
                self.facts
                    .problem(tool_message(&record.message).unwrap_or_else(unknown), None);
            // A cut API record may have lost the frames that show it to be harmless.
            } else if trees.outcome.is_none()
                || (has_content && record.kind != Kind::Unknown && record.kind != Kind::ApiError)
            {
                return Some(record.settled());
            }
        }
        let record = self.tail.as_mut()?.next_record()?;
        Some(Record {
            offset: record.offset + self.facts.xml_records + 1,
            ..record
        })
    }

    fn finish(self: Box<Self>) -> Facts {
        let mut facts = self.facts;
        self.tail
            .into_iter()
            .for_each(|tail| facts.absorb(tail.finish()));
        facts
    }
}

fn frame(node: Node) -> Frame {
    let (mut frame, mut file, mut line) = (Frame::default(), None, None);
    for field in node.children() {
        let text = || Some(field.text().into_owned()).filter(|text| !text.is_empty());
        match field.name() {
            "func" | "function" => frame.function = text(),
            "module" => frame.module = text(),
            "path" | "file" => file = text(),
            "line" => line = number(&field.text()).and_then(|line| u32::try_from(line).ok()),
            _ => {}
        }
    }
    Frame {
        source: file.zip(line).map(|(file, line)| Source { file, line }),
        ..frame
    }
}

fn frames<'a>(record: Node<'a>, stack: &str) -> impl Iterator<Item = Node<'a>> {
    record
        .child(stack)
        .into_iter()
        .flat_map(Node::children)
        .filter(|child| child.name() == "frame")
        .take(limits::FRAMES)
}

fn coordinates(who: Option<Node>, names: &[&str]) -> Option<Dim3> {
    let node = names.iter().find_map(|name| who?.child(name))?;
    let axis = |name: &str| u32::try_from(node.number(&[name])?).ok();
    (|| Some(Dim3([axis("x")?, axis("y")?, axis("z")?])))().or_else(|| Dim3::parse(&node.text()))
}

fn race_sides<'a>(what: Node<'a>) -> impl Iterator<Item = Node<'a>> {
    what.children()
        .filter(|side| {
            matches!(
                side.name(),
                "source" | "destination" | "thread0" | "thread1"
            )
        })
        .take(limits::FRAMES)
}

fn record(node: Node) -> Record {
    const THREAD: &[&str] = &["threadIdx", "threadId"];
    const KNOWN: &[&str] = &[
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
    let name = node.field(&["kind"]).unwrap_or_default();
    let what = node.child("what").unwrap_or(node);
    let text = what
        .field(&["text"])
        .or_else(|| Some(what.text().into_owned()).filter(|text| !text.is_empty()));
    let mut record = wording::opening(Origin::SanitizerXml, text.as_deref().unwrap_or(&name));
    let reason = what.field(&["error"]);
    if record.kind == Kind::Unknown {
        record.kind = match name.as_str() {
            "Precise" => Kind::InvalidAccess,
            "Imprecise" => reason
                .as_deref()
                .and_then(wording::exception_kind)
                .unwrap_or(Kind::HardwareException),
            "Initcheck" | "InitcheckApiError" => Kind::Uninitialized,
            "Analysis" | "Hazard" => Kind::Race,
            "Synccheck" => Kind::Barrier,
            "Leak" => Kind::Leak,
            "UnusedMemory" => Kind::UnusedMemory,
            "StackOverflow" => Kind::StackOverflow,
            _ => Kind::Unknown,
        };
    }
    if name == "Api" {
        let said = record.api.take().unwrap_or_default();
        let code = what
            .number(&["result"])
            .and_then(|code| u32::try_from(code).ok());
        let api = ApiError {
            call: what.field(&["api"]).or(said.call),
            error: reason.clone().or(said.error),
            code: code.or(said.code),
        };
        (record.kind, record.api) = (wording::api_kind(&api), Some(api));
    }
    wording::apply_reason(&mut record, reason.as_deref().unwrap_or_default());
    record.address = what
        .number(&["address", "errorAddress", "accessAddress"])
        .map(Address)
        .or(record.address);
    record.size = what.number(&["size", "accessSize"]).or(record.size);
    record.space = what
        .field(&["space"])
        .map(|space| space.trim_matches('_').to_lowercase())
        .or(record.space);
    let implied = (record.kind == Kind::Uninitialized).then_some(Access::Read);
    record.access = what
        .field(&["direction"])
        .and_then(|word| Access::parse(&word))
        .or(record.access)
        .or(implied);
    let who = node.child("who");
    (record.thread, record.block) = (
        coordinates(who, THREAD),
        coordinates(who, &["blockIdx", "blockId"]),
    );
    record.device_stack = node
        .child("where")
        .into_iter()
        .chain(frames(node, "deviceStack"))
        .map(frame)
        .collect();
    record.host_stack = frames(node, "hostStack")
        .chain(frames(node, "hostAccessStack"))
        .map(frame)
        .collect();
    let side = |side: Node| RaceSide {
        access: side
            .field(&["direction"])
            .and_then(|word| Access::parse(&word)),
        at: side.child("where").map(frame).unwrap_or_default(),
        thread: coordinates(side.child("who").or(Some(side)), THREAD),
        hazards: side.number(&["count"]),
    };
    if record.kind == Kind::Race {
        record.race = race_sides(what).map(side).collect();
    } else if record.api.is_none() {
        let unread = what
            .children()
            .filter(|field| !KNOWN.contains(&field.name()) && !field.text().is_empty());
        record.details = unread
            .take(8)
            .map(|field| {
                format!(
                    "{}: {}",
                    clip(&crate::text::printable(field.name()), 60),
                    clip(&field.text(), 200)
                )
            })
            .collect();
    }
    if record.kind == Kind::Unknown && text.is_some() {
        record.message = format!("{}: {}", clip(&name, 60), record.message);
    }
    record
}
