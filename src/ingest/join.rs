//! Joining a sanitizer's XML with its text log, or with the text that follows it, record by record in bounded memory.

use super::facts::{Facts, Records};
use super::log::LogReader;
use super::xml::XmlReader;
use crate::base::text::base_name;
use crate::model::{Frame, Kind, Origin, Record, Source, symbol};
use std::collections::VecDeque;
use std::io::Read;

/// How far ahead to look for a twin. The two files have the same order, but some records are only in one.
const WINDOW: usize = 16;

pub struct Joined {
    text: Box<dyn Records>,
    xml: Box<dyn Records>,
    /// XML records that have not met their twins yet.
    ahead: VecDeque<Record>,
    ready: VecDeque<Record>,
    /// The furthest place in the text so far. Records that are only in the XML are given places in the text.
    offset: u64,
}

impl Joined {
    pub fn new(text: Box<dyn Records>, xml: Box<dyn Records>) -> Self {
        Joined {
            text,
            xml,
            ahead: VecDeque::new(),
            ready: VecDeque::new(),
            offset: 0,
        }
    }

    fn read_ahead(&mut self) {
        while self.ahead.len() < WINDOW
            && let Some(record) = self.xml.next_record()
        {
            self.ahead.push_back(record);
        }
    }

    /// Makes a record of the text ready, after any XML records that came before its twin.
    fn join(&mut self, mut record: Record) {
        self.offset = self.offset.max(record.offset);
        if let Some(twin_at) = self.ahead.iter().position(|xml| are_twins(&record, xml)) {
            for mut lone in self.ahead.drain(..twin_at) {
                lone.offset = record.offset;
                self.ready.push_back(lone);
            }
            if let Some(twin) = self.ahead.pop_front() {
                merge(&mut record, twin);
            }
        }
        self.ready.push_back(record);
    }
}

impl Records for Joined {
    fn next_record(&mut self) -> Option<Record> {
        if self.ready.is_empty() {
            self.read_ahead();
            let Some(record) = self.text.next_record() else {
                let mut lone = self.ahead.pop_front()?;
                self.offset += 1;
                lone.offset = self.offset;
                return Some(lone);
            };
            self.join(record);
        }
        self.ready.pop_front()
    }

    fn finish(self: Box<Self>) -> Facts {
        let mut facts = self.text.finish();
        facts.absorb(self.xml.finish());
        facts
    }
}

/// Two values disagree only when both are known.
fn agree<T: PartialEq>(one: Option<T>, other: Option<T>) -> bool {
    one.is_none() || other.is_none() || one == other
}

fn is_vague(kind: Kind) -> bool {
    matches!(
        kind,
        Kind::Unknown | Kind::InvalidAccess | Kind::HardwareException
    )
}

fn are_twins(text: &Record, xml: &Record) -> bool {
    let code = |record: &Record| record.api.as_ref().and_then(|api| api.code);
    let line = |record: &Record| record.source.as_ref().map(|source| source.line);
    text.origin == Origin::SanitizerText
        && text.api.is_some() == xml.api.is_some()
        && (text.kind == xml.kind || is_vague(text.kind) || is_vague(xml.kind))
        && agree(text.address, xml.address)
        && agree(text.thread, xml.thread)
        && agree(text.block, xml.block)
        && agree(code(text), code(xml))
        && agree(line(text), line(xml))
        && agree(innermost_function(text), innermost_function(xml))
}

/// The bare name, which is all that the XML may have. It may also have cut even that off.
fn innermost_function(record: &Record) -> Option<String> {
    let name = symbol::base(record.device_stack.first()?.function.as_deref()?);
    if name.is_empty() || name == "void" {
        return None;
    }
    Some(name)
}

fn has_folders(stack: &[Frame]) -> bool {
    let mut sources = stack.iter().filter_map(|frame| frame.source.as_ref());
    sources.any(|source| source.file.contains('/'))
}

fn is_fuller(xml: Option<&Source>, text: Option<&Source>) -> bool {
    match (xml, text) {
        (Some(xml), Some(text)) => text.file == base_name(&xml.file),
        (Some(_), None) => true,
        (None, _) => false,
    }
}

/// The text has whole names and the nearest allocation; the XML has whole paths.
fn merge(text: &mut Record, xml: Record) {
    let Record {
        kind,
        kernel,
        address,
        access,
        size,
        space,
        source,
        thread,
        block,
        device_stack,
        host_stack,
        stack_is_of_launch,
        // The text always has these at least as fully.
        allocation: _,
        message: _,
        details: _,
        race: _,
        api: _,
        origin: _,
        joined: _,
        rank: _,
        offset: _,
        sanitizer_run: _,
        // The sanitizer gives none of these.
        nearby_stack: _,
        frame_for_id: _,
        launch: _,
        instruction: _,
        pc: _,
        xid: _,
        pids: _,
        test: _,
        logged_by: _,
    } = xml;
    if text.host_stack.is_empty() || (!has_folders(&text.host_stack) && has_folders(&host_stack)) {
        text.host_stack = host_stack;
        text.stack_is_of_launch = stack_is_of_launch;
    }
    // The XML's bare names hide what the text may show: that a function is a member, and so no kernel.
    if text
        .device_stack
        .iter()
        .all(|frame| frame.function.is_none())
    {
        text.device_stack = device_stack;
        text.kernel = kernel;
    }
    if is_fuller(source.as_ref(), text.source.as_ref()) {
        text.source = source;
    }
    if matches!(text.kind, Kind::Unknown | Kind::InvalidAccess) && kind != Kind::Unknown {
        text.kind = kind;
    }
    text.address = text.address.or(address);
    text.access = text.access.or(access);
    text.size = text.size.or(size);
    text.space = text.space.take().or(space);
    text.thread = text.thread.or(thread);
    text.block = text.block.or(block);
    text.joined = true;
}

pub struct XmlThenLog {
    name: String,
    /// Until its records have run out.
    xml: Option<XmlReader>,
    log: Option<LogReader>,
    facts: Facts,
}

impl XmlThenLog {
    pub fn new(name: &str, input: Box<dyn Read + Send>) -> Self {
        XmlThenLog {
            name: name.into(),
            xml: Some(XmlReader::new(name, input)),
            log: None,
            facts: Facts::default(),
        }
    }
}

impl Records for XmlThenLog {
    fn next_record(&mut self) -> Option<Record> {
        if let Some(xml) = &mut self.xml
            && let Some(record) = xml.next_record()
        {
            return Some(record);
        }
        if let Some(xml) = self.xml.take() {
            let end = xml.finish();
            self.facts = end.facts;
            self.log = Some(LogReader::new(&self.name, end.rest));
        }
        let mut record = self.log.as_mut()?.next_record()?;
        record.offset += self.facts.xml_records + 1;
        Some(record)
    }

    fn finish(self: Box<Self>) -> Facts {
        let mut facts = self.facts;
        if let Some(log) = self.log {
            facts.absorb(Box::new(log).finish());
        }
        facts
    }
}
