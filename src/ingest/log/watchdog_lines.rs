//! The lines in which NCCL's watchdog says how far a rank had got when a collective timed out.

use super::line::{Line, LinesAbove, captured};
use super::parser::{LineClaim, LineParser, ParsedLog};
use crate::base::text::regex;
use crate::diagnose::hang::collectives;
use crate::diagnose::hang::collectives::DEFAULT_GROUP;
use crate::diagnose::hang::recorder::{WatchdogGroup, WatchdogLine};
use crate::ingest::limits;
use crate::model::{Frame, Source};

/// The legacy backend's words, and nccl2's.
pub const TIME_OUTS: &[&str] = &[
    "Watchdog caught collective operation timeout",
    "] Operation timed out after",
];
const STATUSES: &[&str] = &["ast enqueued NCCL work", "last enqueued work"];
const STACK_HEADING: &str = "Stack trace of the failed collective:";
/// Every rank prints a stack, and the frames that tell where it is are the inner ones.
const MOST_FRAMES: usize = 32;

pub fn is_time_out(text: &str) -> bool {
    TIME_OUTS.iter().any(|phrase| text.contains(phrase))
}

#[derive(Default)]
pub struct WatchdogParser {
    /// Which of the facts' lines the frames that follow belong to.
    stack_of: Option<usize>,
    stacks_read: usize,
}

impl WatchdogParser {
    /// The stack follows the status line of the same rank.
    fn open_stack(&mut self, line: &Line, lines: &[WatchdogLine]) {
        if self.stacks_read < limits::WRITERS {
            self.stacks_read += 1;
            let is_its_own =
                |known: &WatchdogLine| line.writer.rank.is_none_or(|rank| rank == known.rank);
            self.stack_of = lines.iter().rposition(is_its_own);
        }
    }

    fn follow_stack(&mut self, text: &str, stack: &mut Vec<Frame>) {
        let form = regex!(r"^#[0-9]+ (?<function>\S+) from (?<source>.+:[0-9]+)$");
        match form.captures(text) {
            Some(found) if stack.len() < MOST_FRAMES => stack.push(Frame::new(
                &found["function"],
                Source::parse(&found["source"]),
            )),
            _ => self.stack_of = None,
        }
    }
}

impl LineParser for WatchdogParser {
    fn phrases(&self) -> Vec<&'static str> {
        [TIME_OUTS, STATUSES, &[STACK_HEADING]].concat()
    }

    fn is_following(&self) -> bool {
        self.stack_of.is_some()
    }

    fn read(&mut self, line: &Line, _: LinesAbove, parsed: &mut ParsedLog) -> LineClaim {
        let facts = &mut parsed.facts;
        if let Some(at) = self.stack_of {
            self.follow_stack(line.text(), &mut facts.watchdog_lines[at].stack);
        }
        if line.whole.contains(STACK_HEADING) {
            self.open_stack(line, &facts.watchdog_lines);
        } else if let Some(found) = parse(&line.whole).or_else(|| parse_nccl2(&line.whole)) {
            facts.watchdog_line(found);
            if let Some(rank) = sender_of_dump_signal(&line.whole) {
                facts.watchdog_line(WatchdogLine::timed_out(rank, WatchdogGroup::Default));
            }
        }
        LineClaim::Passed
    }
}

/// A rank that times out tells the others to dump their flight recorders, and gives its rank in the job.
fn sender_of_dump_signal(text: &str) -> Option<u32> {
    captured(
        regex!(r"dump signal (?:due to a collective timeout )?from +rank ([0-9]+)"),
        text,
    )
}

fn group_of(text: &str, rank: u32, rank_in_group: u32) -> WatchdogGroup {
    // `PG 2` alone is a number that each rank counts for itself, but a GUID is the group's name.
    let name = regex!(r"\[PG (?:ID [0-9]+ PG GUID ([0-9a-f]+)|(0) )").captures(text);
    match name.and_then(|found| found.get(1).or(found.get(2))) {
        Some(name) if name.as_str() == DEFAULT_GROUP => WatchdogGroup::Default,
        Some(name) => WatchdogGroup::Named(name.as_str().into()),
        None => WatchdogGroup::Unstated {
            offset: rank.saturating_sub(rank_in_group),
        },
    }
}

fn parse(text: &str) -> Option<WatchdogLine> {
    // This one is a routine status at the INFO level.
    if text.contains("periodically") {
        return None;
    }
    let rank_in_group = captured(regex!(r"[\[ ]Rank ([0-9]+)\]"), text)?;
    let own_rank = captured(regex!(r"\[rank([0-9]+)\]"), text);
    let rank = own_rank.unwrap_or(rank_in_group);
    let group = group_of(text, rank, rank_in_group);
    // In any other group, a rank's number there does not tell which rank it is.
    let names_another_group = text.contains("[PG ") && group != WatchdogGroup::Default;
    if own_rank.is_none() && names_another_group {
        return None;
    }
    let last_called: Option<i64> =
        captured(regex!(r"ast enqueued (?:NCCL )?work: (-?[0-9]+)"), text);
    let last_finished: Option<i64> =
        captured(regex!(r"last completed (?:NCCL )?work: (-?[0-9]+)"), text);
    let mut waiting_in = captured(
        regex!(r"(?:SeqNum=|at (?:NCCL )?work(?: sequence id)?: )([0-9]+)"),
        text,
    );
    if let (None, Some(called), Some(finished)) = (waiting_in, last_called, last_finished)
        && finished < called
    {
        waiting_in = Some(finished.max(0) as u64 + 1);
    }
    let name = captured::<String>(regex!(r"OpType=([A-Z_]+)"), text)
        .map(|name| collectives::collective_name(&name));
    // A send or a receive has a count of its own, which no peer shares.
    if name.as_deref().is_some_and(collectives::is_point_to_point) {
        return None;
    }
    if waiting_in.is_none() && last_called.is_none() {
        return None;
    }
    Some(WatchdogLine {
        rank,
        group,
        waiting_in,
        name,
        elements: captured(regex!(r"NumelIn=([0-9]+)"), text),
        last_called: last_called.map(|called| called.max(0) as u64),
        stack: Vec::new(),
    })
}

/// The backend that "nccl" means from PyTorch 2.15 prints no number, and no collective's name.
fn parse_nccl2(text: &str) -> Option<WatchdogLine> {
    let pattern = regex!(r"\[TC\]\[rank=([0-9]+)\]\[name=([^\]]*)\] Operation timed out after");
    let found = pattern.captures(text)?;
    let own_rank = captured(regex!(r"\[rank([0-9]+)\]"), text);
    let (rank, group) = match &found[2] {
        DEFAULT_GROUP => (found[1].parse().ok()?, WatchdogGroup::Default),
        name => (own_rank?, WatchdogGroup::Named(name.into())),
    };
    Some(WatchdogLine::timed_out(rank, group))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn in_nccl2s_line_a_subgroups_rank_is_not_taken_for_the_jobs() {
        let line = "[TC][rank=1][name=7] Operation timed out after 5999 ms";
        assert_eq!(parse_nccl2(line), None);
        let prefixed = format!("[rank9]:[E1231 03:00:45.232126749 WorkNCCL.cpp:379] {line}");
        assert_eq!(parse_nccl2(&prefixed).unwrap().rank, 9);
    }

    #[test]
    fn each_releases_status_line_gives_the_group_and_the_counts() {
        for status in [
            "[PG 0 Rank 3] Timeout at NCCL work: 41, last enqueued NCCL work: 43, last completed NCCL work: 40.",
            "[PG 0 (default_pg) Rank 3] Exception (either an error or timeout) detected by watchdog at work: 41, last enqueued NCCL work: 43, last completed NCCL work: 40.",
            "[PG ID 0 PG GUID 0(default_pg) Rank 3]  failure detected by watchdog at work sequence id: 41 PG status: last enqueued work: 43, last completed work: 40",
            "[PG ID 0 PG GUID 0(default_pg) Rank 3] Received a dump signal due to a collective timeout from rank 1 and we will try our best to dump the debug info. Last enqueued NCCL work: 43, last completed NCCL work: 40.",
        ] {
            let expected = WatchdogLine {
                rank: 3,
                group: WatchdogGroup::Default,
                waiting_in: Some(41),
                name: None,
                elements: None,
                last_called: Some(43),
                stack: Vec::new(),
            };
            assert_eq!(parse(status), Some(expected), "{status}");
        }
    }

    #[test]
    fn a_rank_in_a_subgroup_is_known_only_by_its_prefix() {
        let status = "[PG ID 2 PG GUID 7(tp) Rank 1] failure detected by watchdog at work sequence id: 5 PG status: last enqueued work: 5, last completed work: 4";
        assert_eq!(parse(status), None);
        let line = parse(&format!(
            "[rank9]:[E603 17:48:01 ProcessGroupNCCL.cpp:2268] {status}"
        ))
        .unwrap();
        assert_eq!(line.rank, 9);
        assert_eq!(line.group, WatchdogGroup::Named("7".into()));
    }
}
