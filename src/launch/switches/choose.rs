//! Which switches apply to a job, and in which order to try them.

use super::job::{self, JobFacts};
use super::{apply, arguments};
use crate::base::{console, text};
use crate::knowledge::table::mentions;
use crate::knowledge::{KnownSwitch, SWITCHES};
use crate::launch::plan::{self, Request};
use crate::launch::profile::Config;
use crate::model::{JobEdits, ProgramFlag, Switch};
use crate::privacy::Secrets;
use crate::report::Report;
use crate::rundir::Place;
use anyhow::Result;
use std::ffi::OsString;
use std::path::Path;

/// When a switch is tried, the earliest first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum SwitchTurn {
    PointedTo,
    UsersOwn,
    Usual,
    Last,
}

/// The switches that would change something in this job, in the order to try them. `failed` is the folder and the
/// report of a run that met the fault. Without the hook's survey in that folder, these are all that may apply.
pub fn candidates(
    request: &Request,
    config: &Config,
    failed: Option<(&Path, &Report)>,
) -> Result<Vec<Switch>> {
    let planned = plan::make(request, config)?;
    let job = JobFacts::gather(request, planned, failed.map(|(folder, _)| folder));
    let evidence = failed.map(|(_, report)| job::evidence_of(&report.findings));
    let evidence = evidence.unwrap_or_default();

    for server in SWITCHES.servers.keys() {
        if job.has(server) && !job.starts(server) {
            console::warn(format!(
                "the job uses {server}, but only its variables are tried. For its flags, put cutriage directly in front of `{server} serve`"
            ));
        }
    }

    let mut chosen = Vec::new();
    for own in &config.switches {
        chosen.extend(own_switch(own, &job, request).map(|switch| (SwitchTurn::UsersOwn, switch)));
    }
    let mut taken: Vec<&str> = config
        .switches
        .iter()
        .map(|own| own.name.as_str())
        .collect();
    for known in &SWITCHES.switch {
        let is_pointed_to = mentions(&evidence, &known.clues);
        if taken.contains(&known.name.as_str()) || !applies(known, &job, is_pointed_to) {
            continue;
        }
        taken.push(&known.name);
        let switch = built_in(known, &job, is_pointed_to);
        let turn = match (known.last, is_pointed_to) {
            (true, _) => SwitchTurn::Last,
            (false, true) => SwitchTurn::PointedTo,
            (false, false) => SwitchTurn::Usual,
        };
        if would_change(&switch, &job, request) {
            chosen.push((turn, switch));
        }
    }
    chosen.sort_by_key(|(turn, _)| *turn);

    let mut waiting: Vec<Switch> = chosen.into_iter().map(|(_, switch)| switch).collect();
    let mut ordered = Vec::new();
    while let Some(first) = waiting.first() {
        take_after_narrower(&first.name.clone(), &mut waiting, &mut ordered);
    }
    Ok(ordered)
}

fn take_after_narrower(name: &str, waiting: &mut Vec<Switch>, ordered: &mut Vec<Switch>) {
    let entries = SWITCHES.switch.iter().filter(|known| known.name == name);
    for narrower in entries.flat_map(|known| &known.covers) {
        take_after_narrower(narrower, waiting, ordered);
    }
    ordered.extend(waiting.extract_if(.., |switch| switch.name == name));
}

fn own_switch(own: &Switch, job: &JobFacts, request: &Request) -> Option<Switch> {
    let why_not = match job.why_no_arguments() {
        Some(why) if own.edits.changes_arguments() => why,
        _ if !would_change(own, job, request) => "the job already runs that way",
        _ => {
            let variables = Vec::from_iter(own.edits.env.clone());
            let secrets = Secrets::of_this_process(&own.edits.args, &variables);
            let mut shown = own.edits.clone();
            shown.args = secrets.mask_command(&shown.args);
            let change = secrets.mask_text(&shown.as_typed());
            return Some(Switch {
                usage: change.clone() + &reminder(&own.edits, job),
                change,
                ..own.clone()
            });
        }
    };
    console::warn(format!(
        "your switch {} is not tried, since {why_not}",
        own.name
    ));
    None
}

fn applies(known: &KnownSwitch, job: &JobFacts, is_pointed_to: bool) -> bool {
    let does = &known.does;
    let is_so = |word: &String| job.has(word) || (word == "pointed-to" && is_pointed_to);
    if known.unless.iter().any(is_so) {
        return false;
    }
    if does.changes_arguments() {
        let is_started = known.server.as_ref().is_some_and(|name| job.starts(name));
        return is_started && parser_agrees(known, job);
    }
    if does.env.is_empty() && !(job.planned.plan.python_hook && job.has("torch")) {
        return false;
    }
    let is_touched = |name: &String| {
        let mut verbs = ["reads", "sets", "asks-for"].into_iter();
        verbs.any(|verb| job.has(&format!("{verb} {name}")))
    };
    known.when.iter().any(is_so)
        || does.env.keys().chain(&does.pins).any(is_touched)
        || does.env.keys().any(|name| job.code.contains(name))
        || mentions(&job.code, &known.words)
}

/// Whether the server's parser has each flag and value, and would change for one. If none was seen, it may.
fn parser_agrees(known: &KnownSwitch, job: &JobFacts) -> bool {
    let flags = ProgramFlag::all_in(&known.does.args);
    let noted = |verb: &str, flag: &ProgramFlag| job.has(&format!("{verb} {}", flag.written()));
    flags.is_empty()
        || !job.has("parser")
        || (flags.iter().all(|flag| noted("takes", flag))
            && flags.iter().any(|flag| noted("changed-by", flag)))
}

fn would_change(switch: &Switch, job: &JobFacts, request: &Request) -> bool {
    let edits = &switch.edits;
    for variable in apply::variables_of(switch) {
        let current = job.value_of(&variable.name).unwrap_or_default();
        let new = plan::setting(&variable, Some(&current), &Place::default());
        if new.is_some_and(|new| new.value != current) || is_set_by(job, &variable.name) {
            return true;
        }
    }
    let edited = arguments::edited(&request.command, &job.planned.command, edits);
    let is_pinned = |pin: &String| edits.env.is_empty() || is_set_by(job, pin);
    sorted_words(&edited) != sorted_words(&request.command) || edits.pins.iter().any(is_pinned)
}

/// The same however the flags are ordered, and whether or not an `=` joins them to their values.
fn sorted_words(command: &[OsString]) -> Vec<String> {
    let mut words = Vec::new();
    for word in text::lossy_words(command) {
        words.extend(word.splitn(2, '=').map(String::from));
    }
    words.sort();
    words
}

fn is_set_by(job: &JobFacts, name: &str) -> bool {
    job.is_surveyed && job.has(&format!("sets {name}"))
}

fn built_in(known: &KnownSwitch, job: &JobFacts, is_pointed_to: bool) -> Switch {
    let mut edits = known.does.clone();
    if !job.planned.plan.python_hook {
        edits.pins.clear();
    }
    let typed = || edits.as_typed() + &reminder(&edits, job);
    Switch {
        name: known.name.clone(),
        change: known.change.clone(),
        usage: known.usage.clone().unwrap_or_else(typed),
        cost: Some(known.cost.clone()),
        component: Some(known.component.clone()),
        is_pointed_to,
        edits,
    }
}

/// A comment for a variable or flag that would not have the switch's effect if it were only pasted.
fn reminder(edits: &JobEdits, job: &JobFacts) -> String {
    if edits
        .env
        .keys()
        .chain(&edits.pins)
        .any(|name| is_set_by(job, name))
    {
        return "  # the job's own code sets this too, so change it there".into();
    }
    for name in edits.env.keys() {
        let has_others = job.value_of(name).is_some_and(|list| list.contains(','));
        if SWITCHES.list_variables.contains(name) && has_others {
            return "  # and keep its other items".into();
        }
    }
    let json_flags = edits
        .args
        .iter()
        .filter_map(|word| arguments::json_field(word));
    match json_flags
        .flat_map(|(names, ..)| names)
        .find(|name| job.has(name))
    {
        Some(name) => format!("  # as a field of your own {name}"),
        None => String::new(),
    }
}
