//! The sanitizer's XML, pasted into a log.

use super::line::{Line, LinesAbove};
use super::parser::{LineClaim, LineParser, ParsedLog};
use crate::ingest::limits;
use crate::ingest::limits::InputLimit;

const ROOT: &str = "<ComputeSanitizerOutput";
/// The end of the root, or a sign that the paste stopped short of it.
const ENDS: &[&str] = &[
    "</ComputeSanitizerOutput",
    "<ComputeSanitizerOutput/>",
    "========= ",
    "```",
];

#[derive(Default)]
pub struct PastedXmlParser {
    /// The document, as far as it has come.
    pasted: Option<String>,
}

fn opens_root(text: &str) -> bool {
    let Some((before, _)) = text.split_once(ROOT) else {
        return false;
    };
    before.trim().is_empty() || before.ends_with("?>")
}

impl LineParser for PastedXmlParser {
    fn phrases(&self) -> Vec<&'static str> {
        vec![ROOT]
    }

    fn is_following(&self) -> bool {
        self.pasted.is_some()
    }

    fn read(&mut self, line: &Line, _: LinesAbove, parsed: &mut ParsedLog) -> LineClaim {
        let text = line.text();
        if self.pasted.is_none() && !opens_root(text) {
            return LineClaim::Passed;
        }
        let pasted = self.pasted.get_or_insert_default();
        pasted.push_str(text);
        pasted.push('\n');
        parsed
            .facts
            .note_if_reached(InputLimit::EmbeddedXml, pasted.len());
        if pasted.len() >= limits::EMBEDDED_XML || ENDS.iter().any(|end| text.contains(end)) {
            self.end(parsed);
        }
        LineClaim::Taken
    }

    fn end(&mut self, parsed: &mut ParsedLog) {
        parsed.xml.extend(self.pasted.take());
    }
}
