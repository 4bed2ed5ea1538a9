//! Lines that are no GPU fault, but may follow one or explain a failure.

use super::error_wording;
use super::line::{Line, LinesAbove, captured};
use super::parser::{LineClaim, LineParser, ParsedLog};
use crate::base::text::{clip, regex};
use crate::ingest::facts::{BlameTrust, BlamedRank, SeenSymptom};
use crate::ingest::limits;
use crate::knowledge::{SYMPTOMS, Symptom};
use crate::model::{CountedError, NoteCode, extend_unique};

/// The end of a traceback lies within this many lines of its error.
const CONTEXT_LINES: usize = 12;

const ROOT_CAUSE: &str = "Root Cause (first observed failure)";
/// torchrun gives the rank within this many lines of that heading.
const ROOT_CAUSE_LINES: u32 = 8;
const ABORTS: &[&str] = &["MPI_Abort", "MPI_ABORT", "process rank"];
const EXITS: &[&str] = &["(exitcode", "srun: error", " terminated with "];

pub struct SymptomParser;

fn has_its_context(symptom: &Symptom, line: &Line, above: LinesAbove) -> bool {
    if symptom.is_confirmed_by(&line.whole) {
        return true;
    }
    let mut nearby = above.upwards().take(CONTEXT_LINES);
    nearby.any(|earlier| symptom.is_confirmed_by(&earlier.whole))
}

fn is_only_mentioned(symptom: &Symptom, text: &str) -> bool {
    let starts = symptom
        .phrases
        .iter()
        .filter_map(|phrase| text.find(phrase));
    let before = &text[..starts.min().unwrap_or_default()];
    error_wording::is_source_code(text) || error_wording::is_someones_sentence(before)
}

fn first_sighting(symptom: &'static Symptom, line: &Line) -> SeenSymptom {
    let mut lines = CountedError {
        summary: symptom.summary.clone(),
        count: 1,
        ranks: Vec::new(),
        example: clip(line.text().trim(), 300).into_owned(),
    };
    // A rank in the launcher's words is one that it stopped, not one that spoke.
    if symptom.code != NoteCode::Launcher {
        lines.ranks.extend(line.any_rank());
    }
    SeenSymptom { symptom, lines }
}

impl LineParser for SymptomParser {
    fn phrases(&self) -> Vec<&'static str> {
        let phrases = SYMPTOMS.symptom.iter().flat_map(|symptom| &symptom.phrases);
        phrases.map(String::as_str).collect()
    }

    fn read(&mut self, line: &Line, above: LinesAbove, parsed: &mut ParsedLog) -> LineClaim {
        let Some(symptom) = Symptom::in_line(error_wording::without_hint(line.text())) else {
            return LineClaim::Passed;
        };
        if is_only_mentioned(symptom, line.text()) || !has_its_context(symptom, line, above) {
            return LineClaim::Passed;
        }
        let symptoms = &mut parsed.facts.symptoms;
        match symptoms
            .iter_mut()
            .find(|seen| seen.symptom.code == symptom.code)
        {
            Some(seen) => {
                seen.lines.count += 1;
                if seen.lines.ranks.len() < limits::WRITERS {
                    extend_unique(&mut seen.lines.ranks, line.writer.rank);
                }
            }
            None => symptoms.push(first_sighting(symptom, line)),
        }
        LineClaim::Passed
    }
}

#[derive(Default)]
pub struct BlameParser {
    root_cause_lines_left: u32,
}

impl BlameParser {
    fn blamed_in(&mut self, text: &str) -> Option<BlamedRank> {
        let blame = |pattern: &regex::Regex, trust: BlameTrust| {
            let rank = captured(pattern, text)?;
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
