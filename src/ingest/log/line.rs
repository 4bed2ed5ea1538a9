//! Seeing through what surrounds a line: colours, progress bars, timestamps, quotes and rank prefixes.

use crate::base::text::{printable, regex};
use crate::ingest::export::entry::LogEntry;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::str::FromStr;

/// Tells apart the processes whose lines are interleaved.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct LineWriter {
    pub rank: Option<u32>,
    /// A hash of what else the prefixes say of the process.
    marks: Option<u64>,
}

impl LineWriter {
    pub fn is_unknown(self) -> bool {
        self == LineWriter::default()
    }
}

#[derive(Clone)]
pub struct Line {
    /// Printable, with its prefixes.
    pub whole: String,
    prefix_length: usize,
    /// From the prefixes.
    pub writer: LineWriter,
    /// The number that `ctest -V` put in front of it.
    pub test_number: Option<u32>,
    pub offset: u64,
}

impl Line {
    fn new(whole: String, offset: u64) -> Line {
        let prefix_length = prefix_length(&whole);
        Line {
            writer: writer_of(&whole[..prefix_length]),
            whole,
            prefix_length,
            test_number: None,
            offset,
        }
    }

    /// How many prefixes such as `3: ` it has.
    pub fn numbers_in_prefix(&self) -> usize {
        numbers_in(&self.whole[..self.prefix_length]).count()
    }

    /// Without its prefixes.
    pub fn text(&self) -> &str {
        &self.whole[self.prefix_length..]
    }

    /// The rank of the prefixes, or else one that the line's own words give.
    pub fn any_rank(&self) -> Option<u32> {
        let words = regex!(concat!(
            // Not a rank of the job: parameters, a test's id, a matrix's rank, a number within a node or a stage.
            r"\{[^{}]*\}|::[A-Za-z0-9_]+\[[^\]]*\]|(?i-u:(?:lora|local|node)[ -]|--)(?i-u:rank)[ =:_-]{0,2}[0-9]+|(?: |[a-z0-9]_)(?:[DP]P|PCP)[1-9][A-Z0-9_ ]*",
            r"|(?:(?-u:\b)|global_)(?:[Rr]ank|RANK)[ =:_-]{0,2}([0-9]+)|[\[ _]TP([0-9]+)[\] _]",
            r"|amrex::[A-Za-z]+::([0-9]+)::|\[([0-9]+)\]PETSC ERROR"
        ));
        self.writer.rank.or_else(|| captured(words, &self.whole))
    }
}

/// Takes the number at this place among the prefixes for a ctest test's, and so not for a rank. `lines` are those of
/// one line of the file, of which only the first has that number.
pub fn mark_test_number(lines: &mut [Line], place: Option<usize>) {
    let (Some(first), Some(place)) = (lines.first(), place) else {
        return;
    };
    let prefix = &first.whole[..first.prefix_length];
    let Some(found) = numbers_in(prefix).nth(place) else {
        return;
    };
    let number = found.as_str().trim_end_matches([':', ' ']).parse().ok();
    let rank = rank_in(&[&prefix[..found.start()], &prefix[found.end()..]].concat());
    let writer = first.writer;
    for line in lines {
        line.test_number = number;
        if line.writer == writer {
            line.writer.rank = rank;
        }
    }
}

fn numbers_in(prefix: &str) -> impl Iterator<Item = regex::Match<'_>> {
    let stands_alone = move |found: &regex::Match| {
        found.start() == 0 || prefix[..found.start()].ends_with([' ', '>', ']'])
    };
    regex!(r"[0-9]+: ").find_iter(prefix).filter(stands_alone)
}

/// The number or text in the first group that takes part in any match.
pub fn captured<T: FromStr>(pattern: &regex::Regex, text: &str) -> Option<T> {
    for found in pattern.captures_iter(text) {
        if let Some(group) = found.iter().skip(1).flatten().next() {
            return group.as_str().parse().ok();
        }
    }
    None
}

fn prefix_length(line: &str) -> usize {
    // This spares the pattern nearly every line of a sanitizer's own log.
    if line.starts_with("========= ") {
        return 0;
    }
    let prefixes = regex!(concat!(
        r"^(?:",
        // A Markdown quote; docker build; `gh run view --log`; docker compose; kubectl.
        r" ?> ?|#[0-9]+ [0-9]+\.[0-9]+ |[^\t]{1,80}\t[^\t]{1,80}\t[0-9]{4}-[-0-9T:.]+Z ?|[A-Za-z][A-Za-z0-9_.-]* +\| |\[pod/[^\] ]+\] ",
        // What GitHub Actions and Azure Pipelines put before a line that they highlight.
        r"|##\[(?:error|warning|notice|debug|group|section|command)\]",
        // Timestamps, with a container runtime's or GitLab's stream marks.
        r"|(?:[A-Z]+ - )?\[?[0-9]{4}[-/][0-9]{2}[-/][0-9]{2}[T _][0-9:.,]{8,}(?:Z|[+-][0-9:]{4,5})?(?: (?:[A-Z]+_)?[A-Z]{2}[0-9]+)*\]?:?(?: std(?:out|err) [FP]| [0-9]{2}[OE]\+?| /[^ :]+: )? ?",
        r"|\[?[0-9]{2}:[0-9]{2}:[0-9]{2}[.0-9]*\]? |(?:[A-Z][a-z]{2} ){2}[ 0-9]{2} [0-9:]{8} [0-9]{4} ?",
        // torchrun; MPI and Horovod; MPICH; srun -l; pdsh; Ray and vLLM, and vLLM's logger.
        r"|\[[a-z_]+[0-9]+\]: ?|\[[^\] ]*[0-9]\](?:\[[^\] ]+\])?<std(?:out|err)>: ?|\[[0-9]+\] | {0,4}[0-9]{1,6}: |[a-z][a-z0-9.-]*[0-9]: ",
        // NeMo-Run's and TorchX's task and replica.
        r"|[0-9-]*[A-Za-z][A-Za-z0-9_-]*/[0-9]+ ",
        r"|\([^()]*pid=[0-9]+[^()]*\) ?|(?:INFO|WARNING|ERROR|CRITICAL|DEBUG) [0-9-]{5} [0-9:.]{8,} \[?[A-Za-z0-9_./-]+:[0-9]+\] ?",
        r")+"
    ));
    prefixes.find(line).map_or(0, |found| found.end())
}

fn writer_of(prefix: &str) -> LineWriter {
    if prefix.is_empty() {
        return LineWriter::default();
    }
    LineWriter {
        rank: rank_in(prefix),
        marks: marks_in(prefix),
    }
}

/// An inner launcher's prefix comes later in the line and wins, but only torch's own gives the global rank for sure.
fn rank_in(prefix: &str) -> Option<u32> {
    if let Some(rank) = captured(regex!(r"\[rank([0-9]+)\]"), prefix) {
        return Some(rank);
    }
    // torchrun's --tee counts within a node, and vLLM and SGLang within a stage or a replica, so past the first of
    // those the rank is not known. SGLang's MOE_DP and ATTN_CP only divide the ranks that TP counts.
    let is_past_the_first = regex!(concat!(
        r"[1-9][0-9]*(?:: |\] |>: ?| )\[default[0-9]",
        r"|(?: |[a-z0-9]_)(?:[DP]P|PCP)[1-9]"
    ));
    if is_past_the_first.is_match(prefix) {
        return None;
    }
    let inner = regex!(r"rank=([0-9]+)|[ _]TP([0-9]+)|\[default([0-9]+)\]");
    let outer =
        regex!(r"[\[,]([0-9]+)\](?:\[[^\] ]+\])?<std|\[([0-9]+)\] |(?:^|[ >\]])([0-9]{1,6}): ");
    captured(inner, prefix).or_else(|| captured(outer, prefix))
}

fn marks_in(prefix: &str) -> Option<u64> {
    let mark = regex!(concat!(
        r"(?:pid|ip)=[0-9.]+|\[pod/[^\] ]+\]|\[[a-z_]+[0-9]+\]|[0-9]+\]<std|\[[0-9]+\] |[A-Za-z][A-Za-z0-9_.-]* +\|",
        r"|(?:^| )(?:[a-z][a-z0-9.-]*)?[0-9]+: | [DP]P[1-9][A-Z0-9_ ]*|[A-Za-z0-9]/[0-9]+ $"
    ));
    let marks: Vec<&str> = mark
        .find_iter(prefix)
        .map(|mark| mark.as_str().trim())
        .collect();
    if marks.is_empty() {
        return None;
    }
    Some(BuildHasherDefault::<DefaultHasher>::default().hash_one(marks))
}

/// The lines in one line of the file: a carriage return starts another, and so does a rank's tag in mid-line.
pub fn split(bytes: &[u8], offset: u64) -> Vec<Line> {
    let mut text = String::from_utf8_lossy(bytes);
    if let Some(entry) = json_entry(&text) {
        text = entry.text.into();
    }
    let mut lines: Vec<Line> = Vec::new();
    for update in text.trim_end_matches(['\r', '\n']).split(['\r', '\n']) {
        for piece in split_at_tags(&printable(update)) {
            let mut line = Line::new(piece.to_owned(), offset + lines.len() as u64);
            if let Some(first) = lines.first()
                && line.writer.is_unknown()
            {
                line.writer = first.writer;
            }
            lines.push(line);
        }
    }
    lines
}

fn split_at_tags(text: &str) -> Vec<&str> {
    let mut pieces = Vec::new();
    let mut start = 0;
    if text.contains("]<std") || text.contains("[rank") {
        for tag in regex!(r"\[[^\]\[ ]*[0-9]\]<std(?:out|err)>:|\[rank[0-9]+\]:").find_iter(text) {
            let piece = &text[start..tag.start()];
            // A tag that follows only prefixes is one more of them.
            if prefix_length(piece) < piece.len() {
                pieces.push(piece);
                start = tag.start();
            }
        }
    }
    pieces.push(&text[start..]);
    pieces
}

/// What came before a line.
#[derive(Clone, Copy)]
pub struct LinesAbove<'a> {
    /// The earlier lines in its own line of the file.
    pub beside: &'a [Line],
    /// The end of the file before that.
    pub before: &'a [u8],
    /// See `mark_test_number`.
    pub test_number_at: Option<usize>,
}

impl LinesAbove<'_> {
    /// The nearest first. Each is parsed only when it is asked for.
    pub fn upwards(self) -> impl Iterator<Item = Line> {
        let before = self.before.strip_suffix(b"\n").unwrap_or(self.before);
        let mut earlier = before.rsplit(|byte| *byte == b'\n');
        let mut beside = self.beside.iter().rev();
        let mut waiting = Vec::new();
        std::iter::from_fn(move || {
            if let Some(line) = beside.next() {
                return Some(line.clone());
            }
            if waiting.is_empty() {
                waiting = split(earlier.next()?, 0);
                mark_test_number(&mut waiting, self.test_number_at);
            }
            waiting.pop()
        })
    }
}

/// The entry in a line of a JSON log, such as Docker's. Each of its lines gets the prefixes that stand before it.
pub fn json_entry(line: &str) -> Option<LogEntry> {
    if !line.trim_end().ends_with('}') {
        return None;
    }
    let (before, json) = line.split_at(line.find('{')?);
    let (prefix, between) = before.split_at(prefix_length(before));
    // A time may also stand there as a count of seconds, or the record separator of `journalctl -o json-seq`.
    let may_lead = |c: char| c.is_ascii_digit() || matches!(c, '.' | '\x1e') || c.is_whitespace();
    if !between.chars().all(may_lead) {
        return None;
    }
    let mut entry = LogEntry::of(&serde_json::from_str(json).ok()?)?;
    if !prefix.is_empty() {
        // Without its space, a prefix would take the first of an indented line.
        entry.text = entry.lines_behind(&format!("{} ", prefix.trim_end()));
    }
    Some(entry)
}
