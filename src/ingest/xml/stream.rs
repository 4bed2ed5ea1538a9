//! Streaming the sanitizer's XML as one tree per record.

use super::tree::{Node, Tree};
use crate::ingest::limits;
use quick_xml::events::Event;
use std::collections::VecDeque;
use std::io::{self, BufRead, BufReader, Read};

/// Holds several host stacks, since only one that lies whole in the buffer can be recognised.
const BUFFER: usize = 128 << 10;
const STACK: &str = "hostStack";
const STACK_END: &[u8] = b"</hostStack>";
const STACKS_KEPT: usize = 16;

/// Stops quick-xml from buffering one endless tag or text.
struct Rationed {
    input: Box<dyn Read>,
    left: usize,
}

impl Read for Rationed {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.input.read(buffer)?;
        self.left = self
            .left
            .checked_sub(length)
            .ok_or_else(|| io::Error::other("a record is past the limit of 4 MiB"))?;
        Ok(length)
    }
}

/// Every thread that hits a fault gives a record with the same host stack, which is most of its bytes.
struct KnownStack {
    /// From after its opening tag to the end of its closing one.
    bytes: Vec<u8>,
    frames: Tree,
}

pub struct Trees {
    reader: quick_xml::Reader<BufReader<Rationed>>,
    buffer: Vec<u8>,
    tree: Tree,
    /// The latest first.
    stacks: VecDeque<KnownStack>,
    in_root: bool,
    /// Set at the end: whether the root was closed, or else what stopped us.
    pub outcome: Option<Result<(), String>>,
}

impl Trees {
    pub fn new(input: Box<dyn Read>) -> Self {
        // Bytes that are not UTF-8 become replacement characters rather than an error.
        let decoded = encoding_rs_io::DecodeReaderBytesBuilder::new()
            .encoding(Some(encoding_rs::UTF_8))
            .strip_bom(true)
            .build_with_buffer(input, vec![0; BUFFER])
            .expect("the buffer holds a character");
        let input = Rationed {
            input: Box::new(decoded),
            left: limits::XML_RECORD,
        };
        let mut reader = quick_xml::Reader::from_reader(BufReader::with_capacity(BUFFER, input));
        reader.config_mut().allow_dangling_amp = true;
        Trees {
            reader,
            buffer: Vec::new(),
            tree: Tree::default(),
            stacks: VecDeque::new(),
            in_root: false,
            outcome: None,
        }
    }

    /// What follows the root element.
    pub fn into_rest(self) -> Box<dyn Read> {
        let rest = self.reader.into_inner();
        Box::new(io::Cursor::new(rest.buffer().to_vec()).chain(rest.into_inner().input))
    }

    /// The next child of the root. One that is cut comes with the elements that were whole.
    pub fn next_tree(&mut self) -> Option<Node<'_>> {
        if self.outcome.is_some() {
            return None;
        }
        self.tree.clear();
        self.reader.get_mut().get_mut().left = limits::XML_RECORD;
        let mut open = Vec::new();
        if let Err(cause) = self.fill(&mut open) {
            self.outcome = Some(Err(cause));
            open.into_iter().for_each(|at| self.tree.close(at, false));
        }
        self.tree.root()
    }

    fn fill(&mut self, open: &mut Vec<usize>) -> Result<(), String> {
        // Whether the innermost open element has no children so far. Only then is text kept.
        let mut in_leaf = false;
        // A host stack that is being parsed: its element, its bytes, and what `unread` will be at its end.
        let mut new_stack = None;
        loop {
            self.buffer.clear();
            if !in_leaf {
                skip_indentation(self.reader.get_mut());
            }
            let event =
                self.reader
                    .read_event_into(&mut self.buffer)
                    .map_err(|error| match error {
                        quick_xml::Error::Io(cause) => cause.to_string(),
                        other => other.to_string(),
                    })?;
            let closes = matches!(event, Event::Empty(_) | Event::End(_));
            let opens_stack =
                open.len() == 1 && matches!(&event, Event::Start(tag) if tag.name().0 == STACK);
            match event {
                Event::Start(_) if !self.in_root => self.in_root = true,
                Event::Empty(_) if !self.in_root => return self.outcome.insert(Ok(())).clone(),
                Event::End(_) if open.is_empty() => return self.outcome.insert(Ok(())).clone(),
                Event::Start(tag) | Event::Empty(tag) => {
                    if open.len() == limits::XML_DEPTH {
                        return Err(format!(
                            "it is nested deeper than the limit of {}",
                            limits::XML_DEPTH
                        ));
                    }
                    open.push(self.tree.open(tag.name().0));
                    in_leaf = true;
                }
                Event::Text(text) if in_leaf => self.tree.push_text(&text),
                Event::CData(text) if in_leaf => self.tree.push_text(&text),
                // Only the standard entities are expanded; any other stays as it was written.
                Event::GeneralRef(name) if in_leaf => {
                    match (
                        name.resolve_char_ref(),
                        quick_xml::escape::resolve_xml_entity(&name),
                    ) {
                        (Ok(Some(character)), _) => {
                            self.tree.push_text(character.encode_utf8(&mut [0; 4]))
                        }
                        (_, Some(text)) => self.tree.push_text(text),
                        _ => self.tree.push_text(&format!("&{};", &*name)),
                    }
                }
                Event::Eof => return Err("it ends in the middle".into()),
                _ => {}
            }
            if opens_stack {
                in_leaf = false;
                if !self.skip_known_stack() {
                    new_stack = self
                        .stack_ahead()
                        .map(|bytes| (open[1], self.unread() - bytes.len(), bytes));
                }
            } else if let Some(at) = open.pop_if(|_| closes) {
                self.tree.close(at, std::mem::take(&mut in_leaf));
                // It may have ended elsewhere than it seemed to, as when a comment holds its closing tag.
                if let Some((_, _, bytes)) =
                    new_stack.take_if(|new| (new.0, new.1) == (at, self.unread()))
                {
                    self.stacks.truncate(STACKS_KEPT - 1);
                    self.stacks.push_front(KnownStack {
                        bytes,
                        frames: self.tree.inside(at),
                    });
                }
                if open.is_empty() {
                    return Ok(());
                }
            }
        }
    }

    /// What is left of this record's ration, which falls by one for each byte parsed.
    fn unread(&self) -> usize {
        let input = self.reader.get_ref();
        input.get_ref().left + input.buffer().len()
    }

    fn stack_ahead(&self) -> Option<Vec<u8>> {
        let ahead = self.reader.get_ref().buffer();
        Some(ahead[..memchr::memmem::find(ahead, STACK_END)? + STACK_END.len()].to_vec())
    }

    /// Leaves the closing tag, for quick-xml to match.
    fn skip_known_stack(&mut self) -> bool {
        let input = self.reader.get_mut();
        let Some(known) = self
            .stacks
            .iter()
            .find(|known| input.buffer().starts_with(&known.bytes))
        else {
            return false;
        };
        input.consume(known.bytes.len() - STACK_END.len());
        self.tree.append(&known.frames);
        true
    }
}

/// Half of the events would otherwise be white space between tags.
fn skip_indentation(input: &mut BufReader<Rationed>) {
    let blank = input
        .buffer()
        .iter()
        .take_while(|byte| byte.is_ascii_whitespace())
        .count();
    input.consume(blank);
}
