//! A CUDA error that a program reports in its own words.

use super::line::{Line, LinesAbove};
use super::parser::{LineClaim, LineParser, ParsedLog};
use super::{prose, traceback};
use crate::knowledge::{CudaError, ERRORS};
use crate::model::{ApiError, Origin, Record};
use crate::text::{clip, regex};

/// Only the first errors need their tracebacks, and a dead context can print millions.
const TRACEBACKS: u32 = 64;
/// What stands before an error's number.
const LEADS: &[&str] = &[
    "cuda error",
    "cuda runtime error",
    "cuda driver error",
    "cudaapierror",
];

#[derive(Default)]
pub struct ErrorLineParser {
    tracebacks: u32,
}

impl LineParser for ErrorLineParser {
    fn phrases(&self) -> Vec<&'static str> {
        let mut phrases = LEADS.to_vec();
        for error in &ERRORS.error {
            phrases.extend(error.phrases());
        }
        phrases
    }

    fn read(&mut self, line: &Line, above: LinesAbove, parsed: &mut ParsedLog) -> LineClaim {
        let Some(mut record) = cuda_error(line.text()) else {
            return LineClaim::Passed;
        };
        record.rank = line.any_rank();
        record.offset = line.offset;
        if self.tracebacks < TRACEBACKS {
            self.tracebacks += 1;
            let traceback = traceback::above(line, above);
            record.host_stack = traceback.frames;
            record.rank = record.rank.or(traceback.rank);
        }
        parsed.push(record);
        LineClaim::Taken
    }
}

pub fn cuda_error(text: &str) -> Option<Record> {
    let error = by_name(text).or_else(|| by_number(text))?;
    let named_at = error.phrases().filter_map(|phrase| text.find(phrase)).min();
    if prose::is_source_code(text) || named_at.is_some_and(|at| prose::foretells(&text[..at])) {
        return None;
    }
    let mut record = Record::new(Origin::ProgramOutput, error.kind, &error.text);
    record.api = Some(ApiError {
        call: None,
        error: error.names.first().cloned(),
        code: Some(error.code),
    });
    record.details.push(clip(text.trim(), 300).into_owned());
    Some(record)
}

fn by_name(text: &str) -> Option<&'static CudaError> {
    let error = CudaError::named_in(text)?;
    let context = regex!(r"(?i-u)cuda|gpu|triton|nccl|cublas|cudnn|cupy");
    if error.needs_context && !context.is_match(text) {
        return None;
    }
    Some(error)
}

fn by_number(text: &str) -> Option<&'static CudaError> {
    let numbered = regex!(&format!(
        r"(?i-u:{})(?: code)?[ :=(\[]+(7[0-2][0-9])(?:[^0-9]|$)",
        LEADS.join("|")
    ));
    CudaError::by_code(numbered.captures(text)?[1].parse().ok()?)
}
