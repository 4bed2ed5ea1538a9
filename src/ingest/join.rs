//! Joining a sanitizer's XML with its text log, record by record and in bounded memory.

use super::{Facts, Records};
use crate::model::{Frame, Kind, Origin, Record, Source};
use crate::text::base_name;
use std::collections::VecDeque;

/// How far ahead to look for a twin. The two files have the same order, but some records are only in one.
const WINDOW: usize = 16;

pub struct Joined {
    text: Box<dyn Records>,
    xml: Box<dyn Records>,
    ahead: VecDeque<Record>,
    ready: VecDeque<Record>,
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
}

impl Records for Joined {
    fn next_record(&mut self) -> Option<Record> {
        if self.ready.is_empty() {
            let room = WINDOW - self.ahead.len();
            self.ahead
                .extend(std::iter::from_fn(|| self.xml.next_record()).take(room));
            let Some(mut record) = self.text.next_record() else {
                self.offset += 1;
                return self.ahead.pop_front().map(|record| Record {
                    offset: self.offset,
                    ..record
                });
            };
            self.offset = self.offset.max(record.offset);
            if let Some(at) = self.ahead.iter().position(|xml| are_twins(&record, xml)) {
                self.ready.extend(self.ahead.drain(..at).map(|lone| Record {
                    offset: record.offset,
                    ..lone
                }));
                record = merge(record, self.ahead.pop_front()?);
            }
            self.ready.push_back(record);
        }
        self.ready.pop_front()
    }

    fn finish(self: Box<Self>) -> Facts {
        let mut facts = self.text.finish();
        facts.absorb(self.xml.finish());
        facts
    }
}

fn are_twins(text: &Record, xml: &Record) -> bool {
    fn agree<T: PartialEq>(a: Option<T>, b: Option<T>) -> bool {
        a.zip(b).is_none_or(|(a, b)| a == b)
    }
    let vague = |kind| {
        matches!(
            kind,
            Kind::Unknown | Kind::InvalidAccess | Kind::HardwareException
        )
    };
    let code = |record: &Record| record.api.as_ref().and_then(|api| api.code);
    let line = |record: &Record| record.source.as_ref().map(|source| source.line);
    text.origin == Origin::SanitizerText
        && text.api.is_some() == xml.api.is_some()
        && (text.kind == xml.kind || vague(text.kind) || vague(xml.kind))
        && agree(text.address, xml.address)
        && agree(text.thread, xml.thread)
        && agree(text.block, xml.block)
        && agree(code(text), code(xml))
        && agree(line(text), line(xml))
}

/// The text has whole names and the nearest allocation; the XML has whole paths.
fn merge(mut text: Record, xml: Record) -> Record {
    let has_folders = |stack: &[Frame]| {
        stack.iter().any(|frame| {
            frame
                .source
                .as_ref()
                .is_some_and(|source| source.file.contains('/'))
        })
    };
    if text.host_stack.is_empty()
        || (!has_folders(&text.host_stack) && has_folders(&xml.host_stack))
    {
        text.host_stack = xml.host_stack;
    }
    // The XML's bare names hide what the text may show: that a function is a member, and so no kernel.
    if text
        .device_stack
        .iter()
        .all(|frame| frame.function.is_none())
    {
        (text.device_stack, text.kernel) = (xml.device_stack, xml.kernel);
    }
    let fuller = |short: &Source, full: &Source| short.file == base_name(&full.file);
    if xml
        .source
        .as_ref()
        .is_some_and(|full| text.source.as_ref().is_none_or(|short| fuller(short, full)))
    {
        text.source = xml.source;
    }
    if matches!(text.kind, Kind::Unknown | Kind::InvalidAccess) && xml.kind != Kind::Unknown {
        text.kind = xml.kind;
    }
    Record {
        address: text.address.or(xml.address),
        access: text.access.or(xml.access),
        size: text.size.or(xml.size),
        thread: text.thread.or(xml.thread),
        block: text.block.or(xml.block),
        joined: true,
        ..text
    }
}
