//! What an `isolate` found, in words.

use super::row::{Row, RowStyle, Rows};
use crate::base::text::{and_list, count};
use crate::model::{Isolation, SearchEnding, TriedSet};
use crate::report::Report;

pub const TRIED_HEADER: [&str; 2] = ["Switches that were on", "Result"];

pub struct IsolationFacts {
    pub is_cured: bool,
    pub word: &'static str,
    pub sentence: String,
    pub rows: Vec<Row>,
    /// A row for each set of switches, under `TRIED_HEADER`.
    pub tried: Vec<[String; 2]>,
}

/// Nothing if the job never failed, since the report's headline then says all.
pub fn isolation_facts(report: &Report) -> Option<IsolationFacts> {
    let isolation = report.isolation.as_ref()?;
    let sets = isolation.sets();
    let as_it_is = sets.first().filter(|set| set.faults > 0)?;
    let is_cured = isolation.ending == SearchEnding::Cured;
    let fault = if report.findings.is_empty() {
        "failure"
    } else {
        "fault"
    };

    let mut rows = Rows::default();
    rows.add("shown", shown(isolation, as_it_is, &sets));
    if is_cured {
        add_cure(&mut rows, isolation);
    } else {
        add_what_is_left(&mut rows, isolation, &sets, fault);
    }
    Some(IsolationFacts {
        is_cured,
        word: if is_cured { "CURE" } else { "NO CURE" },
        sentence: sentence(isolation, fault),
        rows: rows.list,
        tried: sets.iter().map(|set| tried_cells(set, fault)).collect(),
    })
}

fn sentence(isolation: &Isolation, fault: &str) -> String {
    match isolation.ending {
        SearchEnding::Cured => {
            let changes = changes(isolation, &isolation.cure);
            format!("The {fault} goes away with {changes}")
        }
        SearchEnding::NoSwitchHelped if isolation.switches.is_empty() => {
            "No switch applies to this job".into()
        }
        SearchEnding::NoSwitchHelped => "No switch helped".into(),
        SearchEnding::DidNotComeBack => {
            format!("The {fault} stopped coming by itself, so no switch could be shown to help")
        }
        SearchEnding::MachinesFault => "The fault is the machine's, so no switch was tried".into(),
        SearchEnding::OutOfTime => "The time ran out before a switch was shown to help".into(),
        SearchEnding::Unfinished | SearchEnding::NoFailure => {
            "The search was stopped before a switch was shown to help".into()
        }
    }
}

fn changes(isolation: &Isolation, names: &[String]) -> String {
    let switches = isolation.described(names);
    and_list(&Vec::from_iter(switches.iter().map(|it| it.change.clone())))
}

fn shown(isolation: &Isolation, as_it_is: &TriedSet, sets: &[TriedSet]) -> String {
    let runs = count(as_it_is.faults + as_it_is.passes, "run");
    let mut words = format!("it failed {} of {runs} as it is", as_it_is.faults);
    let is_the_cure = |set: &&TriedSet| !set.switches.is_empty() && set.switches == isolation.cure;
    if let Some(cure) = sets.iter().find(is_the_cure) {
        words += &format!(", and 0 of {} with that change", cure.passes);
    }
    words += &format!("; {} in all", count(isolation.runs, "run"));
    if let Some(step) = isolation.last_step {
        words += &format!(", each up to step {step} at most");
    }
    words
}

fn add_cure(rows: &mut Rows, isolation: &Isolation) {
    if let Some(chance) = isolation.chance {
        let switches = match isolation.switches.len() {
            1 => "1 switch".into(),
            many => format!("{many} switches"),
        };
        // Rounded up, so that it never claims more than was shown.
        let percent = (chance * 1000.0).ceil() / 10.0;
        let words = format!("at most {percent}% that this is luck, allowing for {switches}");
        rows.add("chance", words);
    }
    let cure = isolation.described(&isolation.cure);
    for switch in &cure {
        for line in switch.usage.lines() {
            rows.add_styled(RowStyle::Command, "use", line);
        }
    }
    for switch in &cure {
        rows.add_some("cost", switch.cost.clone());
    }
    for switch in &cure {
        let component = switch.component.as_ref();
        rows.add_some("points", component.map(|part| format!("to {part}")));
    }
    rows.add(
        "but",
        "This is a way round, and not a fix. The bug is still there, and the change may only hide it.",
    );
}

fn add_what_is_left(rows: &mut Rows, isolation: &Isolation, sets: &[TriedSet], fault: &str) {
    let is_open = |name: &String| !isolation.ruled_out.contains(name);
    let mut accounted_for = isolation.ruled_out.clone();
    if !accounted_for.is_empty() {
        let names = and_list(&accounted_for);
        rows.add("no help", format!("the {fault} still came with {names}"));
    }
    for set in sets {
        if let ([name], [what, ..]) = (set.switches, &set.breaks[..])
            && is_open(name)
        {
            rows.add("unusable", format!("{name}: {what}"));
            accounted_for.push(name.clone());
        }
    }

    let has_only_passed = |set: &&TriedSet| {
        set.faults == 0 && set.breaks.is_empty() && set.switches.iter().any(is_open)
    };
    let passing = sets.iter().filter(has_only_passed);
    if isolation.ending != SearchEnding::DidNotComeBack
        && let Some(lead) = passing.min_by_key(|set| set.switches.len())
    {
        let (runs, names) = (count(lead.passes, "run"), and_list(lead.switches));
        let words = format!("{runs} passed with {names}, which is too few to rule out luck");
        rows.add("so far", words);
        accounted_for.extend(lead.switches.iter().cloned());
    }

    let names = isolation.switches.iter().map(|switch| switch.name.clone());
    let untested = Vec::from_iter(names.filter(|name| !accounted_for.contains(name)));
    rows.add("open", and_list(&untested));
}

fn tried_cells(set: &TriedSet, fault: &str) -> [String; 2] {
    let switches = match set.switches {
        [] => "none".into(),
        names => names.join(", "),
    };
    let mut results = Vec::new();
    if set.faults > 0 {
        results.push(format!("the {fault} came in {}", count(set.faults, "run")));
    }
    if set.passes > 0 {
        results.push(format!("{} passed", count(set.passes, "run")));
    }
    if let Some(what) = set.breaks.first() {
        let runs = count(set.breaks.len(), "run");
        results.push(format!("{runs} went otherwise ({what})"));
    }
    [switches, results.join("; ")]
}
