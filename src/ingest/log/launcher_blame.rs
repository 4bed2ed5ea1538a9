//! The rank that a launcher says failed first.

use super::line::{Line, LinesAbove, first_number};
use super::parser::{LineClaim, LineParser, ParsedLog};
use crate::ingest::facts::{BlameTrust, BlamedRank};
use crate::text::regex;

const ROOT_CAUSE: &str = "Root Cause (first observed failure)";
/// torchrun gives the rank within this many lines of that heading.
const ROOT_CAUSE_LINES: u32 = 8;
const ABORTS: &[&str] = &["MPI_Abort", "MPI_ABORT", "process rank"];
const EXITS: &[&str] = &["(exitcode", "srun: error", " terminated with "];

#[derive(Default)]
pub struct BlameParser {
    root_cause_lines_left: u32,
}

impl BlameParser {
    fn blamed_in(&mut self, text: &str) -> Option<BlamedRank> {
        let blame = |pattern: &regex::Regex, trust: BlameTrust| {
            let rank = first_number(pattern, text)?;
            Some(BlamedRank { rank, trust })
        };
        if text.contains(ROOT_CAUSE) {
            self.root_cause_lines_left = ROOT_CAUSE_LINES;
            None
        } else if self.is_following() {
            self.root_cause_lines_left -= 1;
            blame(
                regex!(r"rank +: ([0-9]+) \(local_rank"),
                BlameTrust::RootCause,
            )
        } else if ABORTS.iter().any(|phrase| text.contains(phrase)) {
            let aborted = regex!(concat!(
                r"\[Rank ([0-9]+)\]|\(rank ([0-9]+) in comm|invoked on rank ([0-9]+)",
                r"|process rank ([0-9]+)|- process ([0-9]+)"
            ));
            blame(aborted, BlameTrust::Aborted)
        } else if EXITS.iter().any(|phrase| text.contains(phrase)) {
            let exited = regex!(concat!(
                r"failed \(exitcode: -?[0-9]+\) local_rank: ([0-9]+)",
                r"|: task ([0-9]+): (?:Exited|Aborted|Segm)",
                // mp.spawn, and Lightning.
                r"|[Pp]rocess ([0-9]+) terminated with (?:the following|signal|exit code)",
                r"|\[rank: ([0-9]+)\] Child process with PID"
            ));
            blame(exited, BlameTrust::FirstToExit)
        } else {
            None
        }
    }
}

impl LineParser for BlameParser {
    fn phrases(&self) -> Vec<&'static str> {
        [&[ROOT_CAUSE], ABORTS, EXITS].concat()
    }

    fn is_following(&self) -> bool {
        self.root_cause_lines_left > 0
    }

    fn read(&mut self, line: &Line, _: LinesAbove, parsed: &mut ParsedLog) -> LineClaim {
        if let Some(blamed) = self.blamed_in(line.text()) {
            parsed.facts.blame(blamed);
        }
        LineClaim::Passed
    }
}
