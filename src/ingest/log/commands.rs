//! The launch command, where a log echoes or mentions it.

use super::line::{Line, LinesAbove};
use super::parser::{LineClaim, LineParser, ParsedLog};
use crate::text::regex;

const SANITIZER: &str = "compute-sanitizer ";
/// accelerate names itself in a warning, but not its script.
const ACCELERATE: &str = "accelerate launch";

pub struct CommandParser;

/// The words after `compute-sanitizer`, in a line that may be an echoed command.
fn echoed_command(text: &str) -> Option<Vec<String>> {
    let echoed =
        regex!(r"(?:^|[$#+!%] ?|=\S+ )(?:\S*/)?compute-sanitizer +([^|>;&]+?)(?: 2?>.*|[|;&].*)?$");
    shlex::split(&echoed.captures(text.trim())?[1])
}

impl LineParser for CommandParser {
    fn phrases(&self) -> Vec<&'static str> {
        vec![SANITIZER, ACCELERATE]
    }

    fn read(&mut self, line: &Line, _: LinesAbove, parsed: &mut ParsedLog) -> LineClaim {
        if let Some(words) = echoed_command(line.text()) {
            parsed.facts.command(words);
        }
        if line.text().contains(ACCELERATE) {
            let words = ["accelerate", "launch", "YOUR_SCRIPT"];
            parsed.facts.command(words.map(String::from).to_vec());
        }
        LineClaim::Passed
    }
}
