//! The report of NCCL's RAS, as `ncclras` prints it: communicators whose ranks differ, or do not all answer.

use super::line::{Line, LinesAbove, captured};
use super::parser::{LineClaim, LineParser, ParsedLog};
use crate::base::text::regex;
use crate::diagnose::hang::analysers::{RasCount, RasRanks, RasWarning};
use crate::diagnose::hang::collectives::collective_name;
use crate::ingest::limits;

const HEADINGS: &[&str] = &[") MISMATCH", ") INCOMPLETE"];
/// The tables that give the sizes of the job and of its communicators are within this many lines above.
const TABLE_LINES: usize = 200;

#[derive(Default)]
pub struct RasParser {
    open: Option<RasWarning>,
    /// The lines are about the counts of launches, and not about the ranks' status.
    is_in_counts: bool,
}

impl LineParser for RasParser {
    fn phrases(&self) -> Vec<&'static str> {
        HEADINGS.to_vec()
    }

    fn is_following(&self) -> bool {
        self.open.is_some()
    }

    fn read(&mut self, line: &Line, above: LinesAbove, parsed: &mut ParsedLog) -> LineClaim {
        let text = line.text().trim();
        let heading = regex!(r"^#([0-9]+-[0-9]+) \([0-9a-f]{16}\) (?:MISMATCH|INCOMPLETE)$");
        if let Some(communicator) = captured::<String>(heading, text) {
            self.end(parsed);
            let first = parsed.facts.ras_warning.as_ref();
            // The largest communicator comes first. Only a later sample of the same one replaces it.
            if first.is_none_or(|first| first.communicator == communicator) {
                self.open = Some(RasWarning {
                    has_every_rank: has_every_rank(&communicator, above),
                    communicator,
                    ..RasWarning::default()
                });
            }
        } else if self.is_following() && !self.add_line(text) {
            self.end(parsed);
        }
        LineClaim::Passed
    }

    fn end(&mut self, parsed: &mut ParsedLog) {
        self.is_in_counts = false;
        let Some(warning) = self.open.take() else {
            return;
        };
        let kept = &mut parsed.facts.ras_warning;
        // A rank that does not answer says more than the counts of the rest.
        let has_silent_rank = kept.as_ref().is_some_and(|kept| kept.silent.is_some());
        if warning.silent.is_some() || (!warning.counts.is_empty() && !has_silent_rank) {
            *kept = Some(warning);
        }
    }
}

impl RasParser {
    /// Returns whether the warning may go on after this line.
    fn add_line(&mut self, text: &str) -> bool {
        let Some(warning) = &mut self.open else {
            return false;
        };
        let operation = regex!(r"^Communicator ranks have different ([A-Za-z]+) operation counts");
        if let Some(name) = captured::<String>(operation, text) {
            // Another kind of collective differs only because the first does.
            if self.is_in_counts {
                return false;
            }
            self.is_in_counts = true;
            warning.operation = (name != "collective").then(|| collective_name(&name));
        } else if let Some(how_many) = captured(
            regex!(r"^Missing communicator data from ([0-9]+) rank"),
            text,
        ) {
            let listed = Vec::new();
            warning.silent = Some(RasRanks { how_many, listed });
        } else if let Some(count) = count_in(text) {
            warning.counts.push(count);
        } else if let Some(rank) = captured(regex!(r"^Rank ([0-9]+) -- "), text) {
            let last_count = warning.counts.last_mut().map(|count| &mut count.ranks);
            if let Some(ranks) = last_count.or(warning.silent.as_mut())
                && ranks.listed.len() < limits::WRITERS
            {
                ranks.listed.push(rank);
            }
        } else {
            return text.contains("status");
        }
        warning.counts.len() < limits::WRITERS
    }
}

/// `30 ranks have launched up to operation 7`, or `Rank 3 has not launched any operations`.
fn count_in(text: &str) -> Option<RasCount> {
    let sentence = regex!(concat!(
        r"^(?:(?<how_many>[0-9]+) ranks have|Rank (?<rank>[0-9]+) has)",
        r" (?:launched up to operation (?<launched>[0-9]+)|not launched any)"
    ));
    let found = sentence.captures(text)?;
    let number = |name: &str| found.name(name)?.as_str().parse::<u32>().ok();
    let launched = found
        .name("launched")
        .map_or("0", |launched| launched.as_str());
    Some(RasCount {
        launched: launched.parse().ok()?,
        ranks: RasRanks {
            how_many: number("how_many").unwrap_or(1),
            listed: Vec::from_iter(number("rank")),
        },
    })
}

/// The communicators of group 0 are the largest. Without the tables, the first of them is taken for the job's.
fn has_every_rank(communicator: &str, above: LinesAbove) -> bool {
    if !communicator.starts_with("0-") {
        return false;
    }
    let row_of_group = regex!(r"^0 +[0-9]+ +[0-9]+ +[0-9-]+ +([0-9]+) +[0-9]+ +[A-Z]+ ");
    let row_of_job = regex!(r"^(?:[0-9]+ +){4}([0-9]+)$");
    let mut its_size: Option<u32> = None;
    for line in above.upwards().take(TABLE_LINES) {
        let text = line.text().trim();
        its_size = its_size.or(captured(row_of_group, text));
        if let (Some(size), Some(gpus)) = (its_size, captured::<u32>(row_of_job, text)) {
            return size == gpus;
        }
    }
    communicator == "0-0"
}
