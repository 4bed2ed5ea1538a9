//! What the sanitizer, or the shell, says when its command line is wrong. These lines have no marker.

use super::line::{Line, LinesAbove};
use super::parser::{LineClaim, LineParser, ParsedLog};
use crate::knowledge::tool_message;

const PROGRAM: &str = "compute-sanitizer: ";

pub struct UsageParser;

impl LineParser for UsageParser {
    fn phrases(&self) -> Vec<&'static str> {
        vec![PROGRAM]
    }

    fn read(&mut self, line: &Line, _: LinesAbove, parsed: &mut ParsedLog) -> LineClaim {
        let Some(start) = line.whole.find(PROGRAM) else {
            return LineClaim::Passed;
        };
        let Some(note) = tool_message(&line.whole[start..]) else {
            return LineClaim::Passed;
        };
        // It counts as a sanitizer that started and never finished.
        parsed.facts.banners += 1;
        parsed.facts.problem(note, line.writer.rank);
        LineClaim::Taken
    }
}
