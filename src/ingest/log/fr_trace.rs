//! What `fr_trace`, PyTorch's analyser of flight recorders, prints for a collective that went wrong.

use super::line::{Line, LinesAbove, captured};
use super::parser::{LineClaim, LineParser, ParsedLog};
use crate::base::text::regex;
use crate::diagnose::hang::analysers::TracedCollective;
use crate::diagnose::hang::collectives::{DEFAULT_GROUP, collective_name};
use crate::ingest::limits;
use crate::model::{Frame, MOST_RANKS, Source};
use std::collections::BTreeSet;

const HEADINGS: &[&str] = &[
    "Not all ranks joining collective",
    "Collective sequence number: ",
    "mismatch in the collective sequence number",
];

#[derive(Default)]
pub struct FrTraceParser {
    open: Option<TracedCollective>,
}

impl LineParser for FrTraceParser {
    fn phrases(&self) -> Vec<&'static str> {
        HEADINGS.to_vec()
    }

    fn is_following(&self) -> bool {
        self.open.is_some()
    }

    fn read(&mut self, line: &Line, _: LinesAbove, parsed: &mut ParsedLog) -> LineClaim {
        let text = line.text().trim();
        if let Some(number) = number_in_heading(text) {
            self.end(parsed);
            let mut traced = TracedCollective::default();
            traced.call.number = number;
            self.open = Some(traced);
        } else if text == "collective state: completed" {
            // It finished, so a rank that lacks it has only lost the entry.
            self.open.take_if(|traced| !traced.missing.is_empty());
        } else if self
            .open
            .as_mut()
            .is_some_and(|traced| !add_line(traced, text))
        {
            self.end(parsed);
        }
        LineClaim::Passed
    }

    fn end(&mut self, parsed: &mut ParsedLog) {
        let all = &mut parsed.facts.traced_collectives;
        // A heading alone may be someone's quotation. A group's later collectives go wrong only because its first did.
        if let Some(traced) = self.open.take()
            && traced.call.name.is_some()
            && all.len() < limits::NOTES
            && !all.iter().any(|known| is_of_same_sequence(known, &traced))
        {
            all.push(traced);
        }
    }
}

fn is_of_same_sequence(one: &TracedCollective, other: &TracedCollective) -> bool {
    one.call.group == other.call.group && one.is_point_to_point() == other.is_point_to_point()
}

fn number_in_heading(text: &str) -> Option<u64> {
    let heading = regex!(concat!(
        r"Not all ranks joining collective(?:[,:] sequence number:)? ([0-9]+)",
        r"|Collective sequence number: ([0-9]+) has errors",
        r"|mismatch in the collective sequence number: ([0-9]+)"
    ));
    captured(heading, text)
}

/// Returns whether the line is one of the collective's.
fn add_line(traced: &mut TracedCollective, text: &str) -> bool {
    if let Some(found) = regex!(r"^(\S+) at (.+:[0-9]+)$").captures(text) {
        traced
            .stack
            .push(Frame::new(&found[1], Source::parse(&found[2])));
        return traced.stack.len() < limits::FRAMES;
    }
    let Some(found) = regex!(r"^([a-z ]+):(?: (.*))?$").captures(text) else {
        return false;
    };
    let value = found.get(2).map_or("", |value| value.as_str());
    match &found[1] {
        "group info" => {
            let name = value.split(':').next().unwrap_or_default();
            traced.call.group = (name != DEFAULT_GROUP).then(|| name.to_owned());
        }
        "collective" => {
            let (backend, name) = value.split_once(':').unwrap_or(("nccl", value));
            traced.call.backend = Some(backend.to_owned());
            traced.call.name = name.split(' ').next().map(collective_name);
        }
        "input sizes" => traced.call.elements = captured(regex!(r"^\[\[([0-9]+)\]\]$"), value),
        "missing ranks" => traced.missing = ranks_in(value),
        "expected ranks" => traced.members = members_in(value, traced.call.group.is_none()),
        "error msg" => {
            let culprits = regex!(r"(?:Culprit|Error) rank ([0-9]+)").captures_iter(value);
            traced.differing = culprits.filter_map(|found| found[1].parse().ok()).collect();
        }
        _ => {}
    }
    true
}

fn ranks_in(set: &str) -> BTreeSet<u32> {
    let items = set.trim_matches(['{', '}']).split(',');
    items.filter_map(|rank| rank.trim().parse().ok()).collect()
}

/// Older releases give only how many there are, which tells who they are only in the group of all ranks.
fn members_in(value: &str, is_default_group: bool) -> BTreeSet<u32> {
    match value.parse::<u32>() {
        Ok(size) if is_default_group => (0..size.min(MOST_RANKS)).collect(),
        Ok(_) => BTreeSet::new(),
        Err(_) => ranks_in(value),
    }
}
