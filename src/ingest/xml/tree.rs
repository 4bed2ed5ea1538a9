//! One element of the sanitizer's XML, as a small tree.

use crate::text::{number, printable};
use std::borrow::Cow;
use std::ops::Range;

struct Element {
    name: Range<usize>,
    text: Range<usize>,
    /// One past its last descendant.
    end: usize,
}

/// One record. Its names and texts share a buffer that is used again for the next.
#[derive(Default)]
pub struct Tree {
    strings: String,
    elements: Vec<Element>,
}

impl Tree {
    pub fn clear(&mut self) {
        self.strings.clear();
        self.elements.clear();
    }

    pub fn root(&self) -> Option<Node<'_>> {
        if self.elements.is_empty() {
            return None;
        }
        Some(Node { tree: self, at: 0 })
    }

    /// Starts an element, and returns the number to close it by.
    pub fn open(&mut self, name: &str) -> usize {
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

    pub fn push_text(&mut self, text: &str) {
        self.strings.push_str(text);
    }

    /// Makes all that was pushed since the element was opened its text.
    pub fn keep_text(&mut self, at: usize) {
        self.elements[at].text.end = self.strings.len();
    }

    pub fn close(&mut self, at: usize) {
        self.elements[at].end = self.elements.len();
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

    pub fn children(self) -> ChildNodes<'a> {
        ChildNodes {
            tree: self.tree,
            next: self.at + 1,
            end: self.tree.elements[self.at].end,
        }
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

pub struct ChildNodes<'a> {
    tree: &'a Tree,
    next: usize,
    end: usize,
}

impl<'a> Iterator for ChildNodes<'a> {
    type Item = Node<'a>;

    fn next(&mut self) -> Option<Node<'a>> {
        if self.next >= self.end {
            return None;
        }
        let at = self.next;
        self.next = self.tree.elements[at].end;
        Some(Node {
            tree: self.tree,
            at,
        })
    }
}
