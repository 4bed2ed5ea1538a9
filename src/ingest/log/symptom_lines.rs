//! Lines that are no GPU fault, but may follow one or explain a failure.

use super::error_wording;
use super::line::{Line, LinesAbove};
use super::parser::{LineClaim, LineParser, ParsedLog};
use crate::base::text::clip;
use crate::ingest::facts::SeenSymptom;
use crate::ingest::limits;
use crate::knowledge::{SYMPTOMS, Symptom};
use crate::model::{CountedError, NoteCode, extend_unique};

/// The end of a traceback lies within this many lines of its error.
const CONTEXT_LINES: usize = 12;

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
    let lines = CountedError {
        summary: symptom.summary.clone(),
        count: 1,
        ranks: Vec::from_iter(rank_that_had(symptom, line)),
        example: clip(line.text().trim(), 300).into_owned(),
    };
    SeenSymptom { symptom, lines }
}

/// A rank in the launcher's words is one that it stopped, not one that spoke.
fn rank_that_had(symptom: &Symptom, line: &Line) -> Option<u32> {
    if symptom.code == NoteCode::Launcher {
        None
    } else {
        line.any_rank()
    }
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
                    extend_unique(&mut seen.lines.ranks, rank_that_had(symptom, line));
                }
            }
            None => symptoms.push(first_sighting(symptom, line)),
        }
        LineClaim::Passed
    }
}
