//! What the parser of one log format must do.

use super::line::{Line, LinesAbove};
use crate::ingest::facts::Facts;
use crate::model::Record;
use std::collections::VecDeque;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum LineClaim {
    /// The line is this format's, and no later parser sees it.
    Taken,
    Passed,
}

/// What the parsers have produced so far.
#[derive(Default)]
pub struct ParsedLog {
    pub records: VecDeque<Record>,
    /// Whole XML documents that were pasted into the log.
    pub xml: VecDeque<String>,
    pub facts: Facts,
}

impl ParsedLog {
    pub fn push(&mut self, mut record: Record) {
        record.sanitizer_run = self.facts.current_run();
        self.records.push_back(record.settled());
    }
}

pub trait LineParser {
    /// A parser is offered only the lines that hold one of these, unless it is following.
    /// Each needs nine bytes or more, for the search.
    fn phrases(&self) -> Vec<&'static str>;

    /// Whether it is in the middle of something, and needs the next line whatever that holds.
    fn is_following(&self) -> bool {
        false
    }

    fn read(&mut self, line: &Line, above: LinesAbove, parsed: &mut ParsedLog) -> LineClaim;

    /// Hands over what is still open when the log ends.
    fn end(&mut self, _parsed: &mut ParsedLog) {}
}
