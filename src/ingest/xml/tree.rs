//! One element of the sanitizer's XML, as a small tree.

use crate::text::{number, printable};
use std::borrow::Cow;
use std::ops::Range;

struct Entry {
    name: Range<usize>,
    text: Range<usize>,
    /// One past its last descendant.
    end: usize,
}

/// One record. Its names and texts share a buffer that is used again for the next.
#[derive(Default)]
pub struct Tree {
    strings: String,
    entries: Vec<Entry>,
}

impl Tree {
    pub fn clear(&mut self) {
        self.strings.clear();
        self.entries.clear();
    }

    pub fn root(&self) -> Option<Node<'_>> {
        (!self.entries.is_empty()).then_some(Node { tree: self, at: 0 })
    }

    /// Starts an element, and returns the number to close it by.
    pub fn open(&mut self, name: &str) -> usize {
        let start = self.strings.len();
        self.strings.push_str(name);
        let end = self.strings.len();
        self.entries.push(Entry {
            name: start..end,
            text: end..end,
            end: 0,
        });
        self.entries.len() - 1
    }

    pub fn push_text(&mut self, text: &str) {
        self.strings.push_str(text);
    }

    /// With `has_text`, all that was pushed since it was opened is its text.
    pub fn close(&mut self, at: usize, has_text: bool) {
        self.entries[at].end = self.entries.len();
        if has_text {
            self.entries[at].text.end = self.strings.len();
        }
    }

    /// A copy of what is inside the element that was closed last.
    pub fn inside(&self, at: usize) -> Tree {
        let mut copy = Tree::default();
        copy.append_from(self, at + 1);
        copy
    }

    pub fn append(&mut self, other: &Tree) {
        self.append_from(other, 0);
    }

    fn append_from(&mut self, other: &Tree, first: usize) {
        let Some(from) = other.entries.get(first).map(|entry| entry.name.start) else {
            return;
        };
        let (to, before) = (self.strings.len(), self.entries.len());
        let moved = |range: &Range<usize>| range.start - from + to..range.end - from + to;
        self.strings.push_str(&other.strings[from..]);
        self.entries
            .extend(other.entries[first..].iter().map(|entry| Entry {
                name: moved(&entry.name),
                text: moved(&entry.text),
                end: entry.end - first + before,
            }));
    }
}

#[derive(Clone, Copy)]
pub struct Node<'a> {
    tree: &'a Tree,
    at: usize,
}

impl<'a> Node<'a> {
    pub fn name(self) -> &'a str {
        &self.tree.strings[self.tree.entries[self.at].name.clone()]
    }

    pub fn text(self) -> Cow<'a, str> {
        printable(self.tree.strings[self.tree.entries[self.at].text.clone()].trim())
    }

    pub fn children(self) -> impl Iterator<Item = Node<'a>> {
        let (entries, end) = (&self.tree.entries, self.tree.entries[self.at].end);
        let within = move |at: usize| (at < end).then_some(at);
        std::iter::successors(within(self.at + 1), move |at| within(entries[*at].end))
            .map(move |at| Node { at, ..self })
    }

    pub fn child(self, name: &str) -> Option<Node<'a>> {
        self.children().find(|child| child.name() == name)
    }

    /// The text of the first of these children that has any.
    pub fn field(self, names: &[&str]) -> Option<String> {
        names
            .iter()
            .filter_map(|name| self.child(name))
            .map(Node::text)
            .find(|text| !text.is_empty())
            .map(Cow::into_owned)
    }

    pub fn number(self, names: &[&str]) -> Option<u64> {
        number(&self.field(names)?)
    }
}
