//! A program's own output: device asserts, CUDA errors, their symptoms, and what the launcher says.

use super::line::{Line, first_number};
use super::{Found, traceback};
use crate::ingest::facts::{BlameTrust, BlamedRank, SeenSymptom};
use crate::knowledge::{CudaError, Symptom};
use crate::model::{
    ApiError, CountedError, Dim3, Frame, Kind, NoteCode, Origin, Record, Source, extend_unique,
};
use crate::text::{self, regex};

/// Only the first errors need their tracebacks, and a dead context can print millions.
const TRACEBACKS: u32 = 64;

#[derive(Default)]
pub struct Parser {
    tracebacks: u32,
    /// Lines left in which torchrun's "Root Cause" block may give its rank.
    root_cause: u32,
}

impl Parser {
    pub fn is_following(&self) -> bool {
        self.root_cause > 0
    }

    pub fn read(&mut self, line: &Line, earlier: impl Iterator<Item = Line>, found: &mut Found) {
        let (text, facts) = (line.text(), &mut found.facts);
        self.read_blame(line, facts);
        if let Some(words) = echoed_command(text) {
            facts.command(words);
        }
        if text.contains("accelerate launch") {
            facts.command(
                ["accelerate", "launch", "YOUR_SCRIPT"]
                    .map(String::from)
                    .to_vec(),
            );
        }
        if let Some(symptom) = Symptom::in_line(text).filter(|_| !is_source_code(text)) {
            match facts
                .symptoms
                .iter_mut()
                .find(|known| known.symptom.code == symptom.code)
            {
                Some(SeenSymptom { lines: aside, .. }) => {
                    aside.count += 1;
                    extend_unique(
                        &mut aside.ranks,
                        line.rank.filter(|_| aside.count < 100_000),
                    );
                }
                None => {
                    let ranks = if symptom.code == NoteCode::Launcher {
                        Vec::new()
                    } else {
                        line.any_rank().into_iter().collect()
                    };
                    facts.symptoms.push(SeenSymptom {
                        symptom,
                        lines: CountedError {
                            summary: symptom.summary.clone(),
                            count: 1,
                            ranks,
                            example: text::clip(text.trim(), 300).into_owned(),
                        },
                    });
                }
            }
        }
        let Some(mut record) = fault(line) else {
            return;
        };
        if record.is_second_hand() && self.tracebacks < TRACEBACKS {
            self.tracebacks += 1;
            let (frames, rank) = traceback::above(line, earlier);
            (record.host_stack, record.rank) = (frames, record.rank.or(rank));
        }
        found.push(record);
    }

    fn read_blame(&mut self, line: &Line, facts: &mut crate::ingest::Facts) {
        let text = line.text();
        let rank = |pattern: &regex::Regex| first_number(pattern, text);
        if text.contains("Root Cause (first observed failure)") {
            self.root_cause = 8;
        } else if self.root_cause > 0 {
            self.root_cause -= 1;
            rank(regex!(r"rank +: ([0-9]+) \(local_rank"))
                .into_iter()
                .for_each(|rank| {
                    facts.blame(BlamedRank {
                        rank,
                        trust: BlameTrust::RootCause,
                    })
                });
        } else if text.contains("MPI_A") || text.contains("process rank") {
            rank(regex!(r"\[Rank ([0-9]+)\]|\(rank ([0-9]+) in comm|invoked on rank ([0-9]+)|process rank ([0-9]+)|- process ([0-9]+)")).into_iter().for_each(|rank| facts.blame(BlamedRank{rank, trust: BlameTrust::Aborted}));
        } else if text.contains("(exitcode") || text.contains("srun: error") {
            rank(regex!(
                r"failed \(exitcode: -?[0-9]+\) local_rank: ([0-9]+)|: task ([0-9]+): (?:Exited|Aborted|Segm)"
            ))
            .into_iter()
            .for_each(|rank| facts.blame(BlamedRank{rank, trust: BlameTrust::FirstToExit}));
        }
    }
}

/// Code and advice quote error messages without being one.
fn is_source_code(text: &str) -> bool {
    let is_heading = regex!(r"^#+ (?:\S*Error: |CUDA error)").is_match(text);
    !is_heading && regex!(r#"^\s*(?:(?:-+> *)?[0-9]+ +|>\s+)?(?:(?:el)?if .*["'].* in |if ?\(|case |except |assert |with .*(?:[Rr]aises)|raise |#|//)|assertRaises|::.*\] (?:PASSED|SKIPPED|XFAIL)|Search for `cudaError"#).is_match(text)
}

/// A library's warning can name an error that has not happened: "this may cause ...", "if you see ...".
fn is_foretold(text: &str, error: &CudaError) -> bool {
    let start = error
        .names
        .iter()
        .chain([&error.text])
        .filter_map(|phrase| text.find(phrase))
        .min();
    let lead = regex!(
        r"(?i-u)\b(?:if you (?:see|get|hit|encounter|run into)|(?:may|might|can|could) (?:cause|lead to|result in|fail with|crash with)|to (?:avoid|prevent|work around))\b[ -\-/-~]{0,40}$"
    );
    start.is_some_and(|start| lead.is_match(&text[..start]))
}

/// The device assert or CUDA error in a line.
pub fn fault(line: &Line) -> Option<Record> {
    let record = device_assert(line.text()).or_else(|| cuda_error(line.text()))?;
    let rank = if record.is_second_hand() {
        line.any_rank()
    } else {
        line.rank
    };
    Some(Record {
        rank,
        offset: line.offset,
        ..record
    })
}

fn device_assert(text: &str) -> Option<Record> {
    let (head, condition) = text.split_once("] Assertion")?;
    let (head, thread) = head.rsplit_once("], thread: [")?;
    let (head, block) = head.rsplit_once(" block: [")?;
    let place = regex!(r":[0-9]+:(?: |$)").find(head);
    let (path, function) = place.map_or(("", ""), |place| {
        (
            head[..place.end()].trim_end_matches([':', ' ']),
            &head[place.end()..],
        )
    });
    // Whatever was on the line before, such as a progress bar, is not part of the path. A whole path may have spaces.
    let start = regex!(r"[A-Za-z]:[\\/]")
        .find_iter(path)
        .last()
        .map(|drive| drive.start())
        .or_else(|| {
            Some(
                regex!(r"(?:^|[ \]|])(/[^ \]|:]+(?: [^ \]|:./][^ \]|:]*)+):[0-9]+$")
                    .captures(path)?
                    .get(1)?
                    .start(),
            )
        })
        .or_else(|| path.rfind([' ', ']', '|', '\t']).map(|at| at + 1));
    let function = function
        .trim_end_matches(':')
        .split(" [with ")
        .next()
        .filter(|name| *name != "unknown")
        .unwrap_or_default();
    // Triton gives a frame of Python's importer for a kernel that it has no source for.
    let (path, function, start) = if path.contains("<frozen ") {
        ("", "", None)
    } else {
        (path, function, start)
    };
    let condition = condition.split(" failed").next().unwrap_or_default();
    let mut record = Record::new(
        Origin::ProgramOutput,
        Kind::Assert,
        &format!("Assertion{condition} failed"),
    );
    record.device_stack.push(Frame::new(
        function,
        Source::parse(&path[start.unwrap_or(0)..]),
    ));
    (record.block, record.thread) = (Dim3::parse(block), Dim3::parse(thread));
    Some(record)
}

fn cuda_error(text: &str) -> Option<Record> {
    let has_context = || regex!(r"(?i-u)cuda|gpu|triton|nccl|cublas|cudnn|cupy").is_match(text);
    let by_number = || {
        let code =
            regex!(r"(?:CUDA|[Cc]uda)(?: | runtime | driver |API)[Ee]rror(?: code)?[ :=(\[]+(7[01][0-9])(?:[^0-9]|$)")
                .captures(text)?;
        CudaError::by_code(code[1].parse().ok()?)
    };
    let error = CudaError::named_in(text)
        .filter(|error| !error.needs_context || has_context())
        .or_else(by_number)
        .filter(|error| !is_source_code(text) && !is_foretold(text, error))?;
    let mut record = Record::new(Origin::ProgramOutput, error.kind, &error.text);
    record.api = Some(ApiError {
        call: None,
        error: error.names.first().cloned(),
        code: Some(error.code),
    });
    record
        .details
        .push(text::clip(text.trim(), 300).into_owned());
    Some(record)
}

/// The words after `compute-sanitizer`, in a line that may be an echoed command.
fn echoed_command(text: &str) -> Option<Vec<String>> {
    if !text.contains("compute-sanitizer ") {
        return None;
    }
    let echoed =
        regex!(r"(?:^|[$#+!%] ?|=\S+ )(?:\S*/)?compute-sanitizer +([^|>;&]+?)(?: 2?>.*|[|;&].*)?$");
    shlex::split(&echoed.captures(text.trim())?[1])
}
