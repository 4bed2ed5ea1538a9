//! Seeing through what surrounds a line: colours, progress bars, timestamps, quotes and rank prefixes.

use crate::text::{printable, regex};
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

/// Tells apart the processes whose lines are interleaved: the rank, and a hash of what else the prefixes say of the writer.
pub type Stream = (Option<u32>, Option<u64>);

#[derive(Clone)]
pub struct Line {
    /// Printable, with its prefixes.
    pub whole: String,
    start: usize,
    /// From the prefixes.
    pub rank: Option<u32>,
    writer: Option<u64>,
    pub offset: u64,
}

impl Line {
    fn new(whole: String, offset: u64) -> Line {
        let mut line = Line {
            whole,
            start: 0,
            rank: None,
            writer: None,
            offset,
        };
        if !line.whole.starts_with("========= ") {
            line.start = prefix_length(&line.whole);
            (line.rank, line.writer) = read_prefix(&line.whole[..line.start]);
        }
        line
    }

    /// Without its prefixes.
    pub fn text(&self) -> &str {
        &self.whole[self.start..]
    }

    pub fn stream(&self) -> Stream {
        (self.rank, self.writer)
    }

    /// The rank of the prefixes, or else one that the line's own words give.
    pub fn any_rank(&self) -> Option<u32> {
        let words = regex!(concat!(
            // Not a rank of the job: parameters, a test's id, a matrix's rank, a number within a node or a stage.
            r"\{[^{}]*\}|::[A-Za-z0-9_]+\[[^\]]*\]|(?i-u:(?:lora|local|node)[ -]|--)(?i-u:rank)[ =:_-]{0,2}[0-9]+|_[PD]P[1-9][A-Z0-9_]*",
            r"|(?:(?-u:\b)|global_)(?:[Rr]ank|RANK)[ =:_-]{0,2}([0-9]+)|[\[ _]TP([0-9]+)[\] _]"
        ));
        self.rank.or_else(|| first_number(words, &self.whole))
    }
}

/// From the first match that captures one.
pub fn first_number(pattern: &regex::Regex, text: &str) -> Option<u32> {
    pattern
        .captures_iter(text)
        .find_map(|found| found.iter().skip(1).flatten().next())?
        .as_str()
        .parse()
        .ok()
}

fn prefix_length(line: &str) -> usize {
    let prefixes = regex!(concat!(
        r"^(?:",
        // A Markdown quote; docker build; `gh run view --log`; docker compose; kubectl.
        r" ?> ?|#[0-9]+ [0-9]+\.[0-9]+ |[^\t]{1,80}\t[^\t]{1,80}\t[0-9]{4}-[-0-9T:.]+Z ?|[A-Za-z][A-Za-z0-9_.-]* +\| |\[pod/[^\] ]+\] ",
        // Timestamps, with a container runtime's or GitLab's stream marks.
        r"|(?:[A-Z]+ - )?\[?[0-9]{4}[-/][0-9]{2}[-/][0-9]{2}[T _][0-9:.,]{8,}(?:Z|[+-][0-9:]{4,5})?(?: [A-Z]{2}[0-9]+)*\]?:?(?: std(?:out|err) [FP]| [0-9]{2}[OE]\+?| /[^ :]+: )? ?",
        r"|\[?[0-9]{2}:[0-9]{2}:[0-9]{2}[.0-9]*\]? |(?:[A-Z][a-z]{2} ){2}[ 0-9]{2} [0-9:]{8} [0-9]{4} ?",
        // torchrun; MPI and Horovod; MPICH; srun -l; pdsh; Ray and vLLM, and vLLM's logger.
        r"|\[[a-z_]+[0-9]+\]: ?|\[[^\] ]*[0-9]\](?:\[[^\] ]+\])?<std(?:out|err)>: ?|\[[0-9]+\] | {0,4}[0-9]{1,6}: |[a-z][a-z0-9.-]*[0-9]: ",
        r"|\([^()]*pid=[0-9]+[^()]*\) ?|(?:INFO|WARNING|ERROR|CRITICAL|DEBUG) [0-9-]{5} [0-9:.]{8,} \[?[A-Za-z0-9_./-]+:[0-9]+\] ?",
        r")+"
    ));
    prefixes.find(line).map_or(0, |found| found.end())
}

/// An inner launcher's prefix comes later in the line and wins, but only torch's own gives the global rank for sure.
fn read_prefix(prefix: &str) -> Stream {
    if prefix.is_empty() {
        return (None, None);
    }
    // torchrun's --tee counts within a node, and vLLM within a stage, so past the first of those the rank is not known.
    let is_local = regex!(r"[1-9][0-9]*(?:: |\] |>: ?)\[default[0-9]|_[PD]P[1-9]").is_match(prefix);
    let inner = regex!(r"rank=([0-9]+)|[ _]TP([0-9]+)|\[default([0-9]+)\]");
    let outer =
        regex!(r"[\[,]([0-9]+)\](?:\[[^\] ]+\])?<std|\[([0-9]+)\] |(?:^|[ >\]])([0-9]{1,6}): ");
    let rank = first_number(regex!(r"\[rank([0-9]+)\]"), prefix).or_else(|| {
        first_number(inner, prefix)
            .or_else(|| first_number(outer, prefix))
            .filter(|_| !is_local)
    });
    let writers = regex!(concat!(
        r"(?:pid|ip)=[0-9.]+|\[pod/[^\] ]+\]|\[[a-z_]+[0-9]+\]|[0-9]+\]<std|\[[0-9]+\] |[A-Za-z][A-Za-z0-9_.-]* +\|",
        r"|(?:^| )(?:[a-z][a-z0-9.-]*)?[0-9]+: "
    ));
    let marks: Vec<&str> = writers
        .find_iter(prefix)
        .map(|mark| mark.as_str().trim())
        .collect();
    (
        rank,
        (!marks.is_empty()).then(|| BuildHasherDefault::<DefaultHasher>::default().hash_one(marks)),
    )
}

/// The lines in one line of the file: a carriage return starts another, and so does a rank's tag in mid-line.
pub fn split(bytes: &[u8], offset: u64) -> Vec<Line> {
    let mut text = String::from_utf8_lossy(bytes);
    if text.starts_with("{\"") {
        text = from_json(&text).map_or(text.clone(), Into::into);
    }
    let mut lines: Vec<Line> = Vec::new();
    for update in text.trim_end_matches(['\r', '\n']).split(['\r', '\n']) {
        let update = printable(update);
        let tagged = update.contains("]<std") || update.contains("[rank");
        let tags = tagged
            .then(|| {
                regex!(r"\[[^\]\[ ]*[0-9]\]<std(?:out|err)>:|\[rank[0-9]+\]:").find_iter(&update)
            })
            .into_iter()
            .flatten();
        let mut start = 0;
        for end in tags.map(|tag| tag.start()).chain([update.len()]) {
            if end < update.len() && start + prefix_length(&update[start..end]) == end {
                continue;
            }
            let mut line = Line::new(update[start..end].to_owned(), offset + lines.len() as u64);
            if let (Some(first), (None, None)) = (lines.first(), line.stream()) {
                (line.rank, line.writer) = first.stream();
            }
            lines.push(line);
            start = end;
        }
    }
    lines
}

/// What came before a line, nearest first: the rest of its own line of the file, then the lines in `before`.
pub fn above<'a>(beside: &'a [Line], before: &'a [u8]) -> impl Iterator<Item = Line> + 'a {
    let before = before.strip_suffix(b"\n").unwrap_or(before);
    let earlier = before
        .rsplit(|byte| *byte == b'\n')
        .flat_map(|bytes| split(bytes, 0).into_iter().rev());
    beside.iter().rev().cloned().chain(earlier)
}

/// The message in a line of a JSON log, such as Docker's.
fn from_json(line: &str) -> Option<String> {
    let entry: serde_json::Value = serde_json::from_str(line).ok()?;
    let parts: Vec<&str> = [
        "log",
        "textPayload",
        "message",
        "msg",
        "exception",
        "exc_info",
        "error",
    ]
    .iter()
    .filter_map(|key| entry.get(key)?.as_str())
    .collect();
    (!parts.is_empty()).then(|| parts.join("\n"))
}
