//! Streaming the sanitizer's XML as one tree per record.

use crate::base::text::{number, printable};
use crate::ingest::limits;
use quick_xml::events::{BytesRef, Event};
use std::borrow::Cow;
use std::collections::VecDeque;
use std::io;
use std::io::{BufRead, BufReader, Read};
use std::ops::Range;

/// Holds several host stacks, since only one that lies whole in the buffer can be recognised.
const BUFFER: usize = 32 << 10;
const STACK: &str = "hostStack";
const STACK_END: &[u8] = b"</hostStack>";
const STACKS_KEPT: usize = 16;

/// Stops quick-xml from buffering one endless tag or text.
struct RecordSizeLimit {
    input: Box<dyn Read + Send>,
    bytes_left: usize,
}

impl Read for RecordSizeLimit {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.input.read(buffer)?;
        if length > self.bytes_left {
            return Err(io::Error::other("a record is past the limit of 4 MiB"));
        }
        self.bytes_left -= length;
        Ok(length)
    }
}

/// Every thread that hits a fault gives a record with the same host stack, which is most of its bytes.
struct KnownStack {
    /// From after its opening tag to the end of its closing one.
    bytes: Vec<u8>,
    frames: Tree,
}

/// A host stack that is being parsed, and will be known once it is closed.
struct NewStack {
    element: usize,
    bytes: Vec<u8>,
    /// What `bytes_unparsed` will be at its end.
    unparsed_at_end: usize,
}

#[derive(PartialEq, Eq)]
pub enum XmlProgress {
    Reading,
    /// The root was closed.
    Whole,
    /// What stopped us.
    Damaged(String),
}

pub struct TreeStream {
    reader: quick_xml::Reader<BufReader<RecordSizeLimit>>,
    event_buffer: Vec<u8>,
    tree: Tree,
    /// The elements of the tree that are not closed yet, the outermost first.
    open: Vec<usize>,
    /// Whether the innermost open element has no children so far. Only then is text kept.
    in_leaf: bool,
    in_root: bool,
    /// The latest first.
    known_stacks: VecDeque<KnownStack>,
    new_stack: Option<NewStack>,
    pub progress: XmlProgress,
}

impl TreeStream {
    pub fn new(input: Box<dyn Read + Send>) -> Self {
        // Bytes that are not UTF-8 become replacement characters rather than an error.
        let decoded = encoding_rs_io::DecodeReaderBytesBuilder::new()
            .encoding(Some(encoding_rs::UTF_8))
            .strip_bom(true)
            .build_with_buffer(input, vec![0; BUFFER])
            .expect("the buffer holds a character");
        let input = RecordSizeLimit {
            input: Box::new(decoded),
            bytes_left: limits::XML_RECORD,
        };
        let mut reader = quick_xml::Reader::from_reader(BufReader::with_capacity(BUFFER, input));
        reader.config_mut().allow_dangling_amp = true;
        TreeStream {
            reader,
            event_buffer: Vec::new(),
            tree: Tree::default(),
            open: Vec::new(),
            in_leaf: false,
            in_root: false,
            known_stacks: VecDeque::new(),
            new_stack: None,
            progress: XmlProgress::Reading,
        }
    }

    /// What follows the root element.
    pub fn into_rest(self) -> Box<dyn Read + Send> {
        let rest = self.reader.into_inner();
        Box::new(io::Cursor::new(rest.buffer().to_vec()).chain(rest.into_inner().input))
    }

    /// The next child of the root. One that is cut comes with the elements that were whole.
    pub fn next_tree(&mut self) -> Option<Node<'_>> {
        if self.progress != XmlProgress::Reading {
            return None;
        }
        self.tree.clear();
        self.new_stack = None;
        self.reader.get_mut().get_mut().bytes_left = limits::XML_RECORD;
        let mut buffer = std::mem::take(&mut self.event_buffer);
        if let Err(cause) = self.fill_tree(&mut buffer) {
            self.progress = XmlProgress::Damaged(cause);
            for element in self.open.drain(..) {
                self.tree.close(element);
            }
        }
        self.event_buffer = buffer;
        self.tree.root()
    }

    fn fill_tree(&mut self, buffer: &mut Vec<u8>) -> Result<(), String> {
        while self.progress == XmlProgress::Reading {
            buffer.clear();
            if !self.in_leaf {
                skip_indentation(self.reader.get_mut());
            }
            match self.reader.read_event_into(buffer).map_err(cause)? {
                Event::Start(_) if !self.in_root => self.in_root = true,
                Event::Empty(_) if !self.in_root => self.progress = XmlProgress::Whole,
                Event::End(_) if self.open.is_empty() => self.progress = XmlProgress::Whole,
                Event::Start(tag) => {
                    self.open_element(tag.name().0)?;
                    if self.open.len() == 2 && tag.name().0 == STACK {
                        self.begin_stack();
                    }
                }
                Event::Empty(tag) => {
                    self.open_element(tag.name().0)?;
                    self.close_element();
                }
                Event::End(_) => self.close_element(),
                Event::Text(text) if self.in_leaf => self.tree.push_text(&text),
                Event::CData(text) if self.in_leaf => self.tree.push_text(&text),
                Event::GeneralRef(entity) if self.in_leaf => self.push_entity(&entity),
                Event::Eof => return Err("it ends in the middle".into()),
                _ => {}
            }
            if self.open.is_empty() && self.tree.root().is_some() {
                break;
            }
        }
        Ok(())
    }

    fn open_element(&mut self, name: &str) -> Result<(), String> {
        if self.open.len() == limits::XML_DEPTH {
            return Err(format!(
                "it is nested deeper than the limit of {}",
                limits::XML_DEPTH
            ));
        }
        self.open.push(self.tree.open(name));
        self.in_leaf = true;
        Ok(())
    }

    fn close_element(&mut self) {
        let Some(element) = self.open.pop() else {
            return;
        };
        if self.in_leaf {
            self.tree.keep_text(element);
            self.in_leaf = false;
        }
        self.tree.close(element);
        if let Some(stack) = self.new_stack.take_if(|stack| stack.element == element) {
            self.remember(stack);
        }
    }

    /// Only the standard entities are expanded; any other stays as it was written.
    fn push_entity(&mut self, entity: &BytesRef) {
        if let Ok(Some(character)) = entity.resolve_char_ref() {
            self.tree.push_text(character.encode_utf8(&mut [0; 4]));
        } else if let Some(text) = quick_xml::escape::resolve_xml_entity(entity) {
            self.tree.push_text(text);
        } else {
            self.tree.push_text(&format!("&{};", &**entity));
        }
    }

    /// Copies in a stack that was seen before, and leaves only its closing tag for quick-xml to match.
    fn begin_stack(&mut self) {
        self.in_leaf = false;
        let unparsed = self.bytes_unparsed();
        let input = self.reader.get_mut();
        let ahead = input.buffer();
        if let Some(known) = self
            .known_stacks
            .iter()
            .find(|known| ahead.starts_with(&known.bytes))
        {
            input.consume(known.bytes.len() - STACK_END.len());
            self.tree.append(&known.frames);
        } else if let Some(end_tag_at) = memchr::memmem::find(ahead, STACK_END) {
            let length = end_tag_at + STACK_END.len();
            self.new_stack = Some(NewStack {
                element: self.open[1],
                bytes: ahead[..length].to_vec(),
                unparsed_at_end: unparsed - length,
            });
        }
    }

    fn remember(&mut self, stack: NewStack) {
        // It may have ended elsewhere than it seemed to, as when a comment holds its closing tag.
        if stack.unparsed_at_end != self.bytes_unparsed() {
            return;
        }
        self.known_stacks.truncate(STACKS_KEPT - 1);
        self.known_stacks.push_front(KnownStack {
            bytes: stack.bytes,
            frames: self.tree.inside(stack.element),
        });
    }

    /// What is left of this record's limit, which falls by one for each byte parsed.
    fn bytes_unparsed(&self) -> usize {
        let input = self.reader.get_ref();
        input.get_ref().bytes_left + input.buffer().len()
    }
}

fn cause(error: quick_xml::Error) -> String {
    match error {
        quick_xml::Error::Io(cause) => cause.to_string(),
        other => other.to_string(),
    }
}

/// Half of the events would otherwise be white space between tags.
fn skip_indentation(input: &mut BufReader<RecordSizeLimit>) {
    let ahead = input.buffer();
    input.consume(ahead.len() - ahead.trim_ascii_start().len());
}

struct Element {
    name: Range<usize>,
    text: Range<usize>,
    /// One past its last descendant.
    end: usize,
}

/// One record. Its names and texts share a buffer that is used again for the next.
#[derive(Default)]
struct Tree {
    strings: String,
    elements: Vec<Element>,
}

impl Tree {
    fn clear(&mut self) {
        self.strings.clear();
        self.elements.clear();
    }

    fn root(&self) -> Option<Node<'_>> {
        if self.elements.is_empty() {
            return None;
        }
        Some(Node { tree: self, at: 0 })
    }

    /// Starts an element, and returns the number to close it by.
    fn open(&mut self, name: &str) -> usize {
        let start = self.strings.len();
        self.strings.push_str(name);
        let end = self.strings.len();
        self.elements.push(Element {
            name: start..end,
            text: end..end,
            end: 0,
        });
        self.elements.len() - 1
    }

    fn push_text(&mut self, text: &str) {
        self.strings.push_str(text);
    }

    /// Makes all that was pushed since the element was opened its text.
    fn keep_text(&mut self, at: usize) {
        self.elements[at].text.end = self.strings.len();
    }

    fn close(&mut self, at: usize) {
        self.elements[at].end = self.elements.len();
    }

    /// A copy of what is inside the element that was closed last.
    fn inside(&self, at: usize) -> Tree {
        let mut copy = Tree::default();
        copy.append_from(self, at + 1);
        copy
    }

    fn append(&mut self, other: &Tree) {
        self.append_from(other, 0);
    }

    fn append_from(&mut self, other: &Tree, first: usize) {
        let Some(first_element) = other.elements.get(first) else {
            return;
        };
        let old_start = first_element.name.start;
        let new_start = self.strings.len();
        let new_first = self.elements.len();
        let moved = |range: &Range<usize>| {
            range.start - old_start + new_start..range.end - old_start + new_start
        };
        self.strings.push_str(&other.strings[old_start..]);
        let copies = other.elements[first..].iter().map(|element| Element {
            name: moved(&element.name),
            text: moved(&element.text),
            end: element.end - first + new_first,
        });
        self.elements.extend(copies);
    }
}

#[derive(Clone, Copy)]
pub struct Node<'a> {
    tree: &'a Tree,
    at: usize,
}

impl<'a> Node<'a> {
    pub fn name(self) -> &'a str {
        &self.tree.strings[self.tree.elements[self.at].name.clone()]
    }

    pub fn text(self) -> Cow<'a, str> {
        printable(self.tree.strings[self.tree.elements[self.at].text.clone()].trim())
    }

    pub fn nonempty_text(self) -> Option<String> {
        let text = self.text();
        if text.is_empty() {
            return None;
        }
        Some(text.into_owned())
    }

    pub fn children(self) -> impl Iterator<Item = Node<'a>> {
        let tree = self.tree;
        let end = tree.elements[self.at].end;
        let mut next = self.at + 1;
        std::iter::from_fn(move || {
            if next >= end {
                return None;
            }
            let at = next;
            next = tree.elements[at].end;
            Some(Node { tree, at })
        })
    }

    pub fn child(self, name: &str) -> Option<Node<'a>> {
        self.children().find(|child| child.name() == name)
    }

    /// The text of the first of these children that has any.
    pub fn field(self, names: &[&str]) -> Option<String> {
        names
            .iter()
            .find_map(|name| self.child(name)?.nonempty_text())
    }

    pub fn number(self, names: &[&str]) -> Option<u64> {
        number(&self.field(names)?)
    }
}
