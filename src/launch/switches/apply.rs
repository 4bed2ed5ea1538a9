//! The plan for a run with some switches on, and whether they took effect.

use super::arguments;
use crate::knowledge::SWITCHES;
use crate::launch::plan::{self, Planned, Request};
use crate::launch::profile::Config;
use crate::model::{ProgramFlag, Switch};
use crate::python::notes::{self, HookEvent};
use crate::rundir::{self, Change, Place, Switching, Variable};
use anyhow::Result;
use std::collections::BTreeSet;
use std::ffi::OsString;
use std::path::Path;

/// With no switch on, this is the job as it is. The hook notes what the job uses either way.
pub fn plan(request: &Request, config: &Config, on: &[&Switch]) -> Result<Planned> {
    let found = plan::make(request, config)?.command;
    let variables: Vec<Variable> = on.iter().flat_map(|switch| variables_of(switch)).collect();

    let mut changed = request.clone();
    for variable in &variables {
        if let Some(assigned) = found.assigned(&variable.name) {
            replace_assignment(&mut changed.command, variable, assigned);
        }
    }
    for switch in on {
        changed.command = arguments::edited(&changed.command, &found, &switch.edits);
    }

    let mut planned = plan::make(&changed, config)?;
    for variable in &variables {
        plan::overrule(&mut planned, &changed, variable.clone());
    }
    let mut held_variables = variables;
    // One that looks like a secret stays out of the plan's file.
    held_variables.retain(|variable| planned.plan.variables.contains(variable));
    let pins = on.iter().flat_map(|switch| switch.edits.pins.clone());
    planned.plan.switching = Some(Switching {
        held_variables,
        pins: pins.collect(),
        ..what_to_watch(config)
    });
    Ok(planned)
}

pub(super) fn variables_of(switch: &Switch) -> Vec<Variable> {
    let mut variables = Vec::new();
    for (name, value) in &switch.edits.env {
        let is_merged = SWITCHES.list_variables.contains(name) && !value.is_empty();
        variables.push(Variable {
            name: name.clone(),
            change: if is_merged {
                Change::With(value.clone())
            } else {
                Change::Force(value.clone())
            },
            why: format!("the switch {}", switch.name),
        });
    }
    variables
}

/// An `env NAME=VALUE` in the command runs after the rank's variables are set, and would have the last word.
fn replace_assignment(command: &mut Vec<OsString>, variable: &Variable, assigned: &str) {
    let Some(setting) = plan::setting(variable, Some(assigned), &Place::default()) else {
        return;
    };
    let typed = OsString::from(format!("{}={assigned}", variable.name));
    let Some(at) = command.iter().position(|word| *word == typed) else {
        return;
    };
    if setting.value.is_empty() {
        command.remove(at);
    } else {
        command[at] = format!("{}={}", setting.name, setting.value).into();
    }
}

fn what_to_watch(config: &Config) -> Switching {
    let mut variables = BTreeSet::new();
    let mut flags = BTreeSet::new();
    for known in &SWITCHES.switch {
        variables.extend(known.does.env.keys().cloned());
        let own_flags = ProgramFlag::all_in(&known.does.args);
        flags.extend(own_flags.iter().map(ProgramFlag::written));
    }
    for own in &config.switches {
        variables.extend(own.edits.env.keys().cloned());
    }
    Switching {
        watched_variables: variables.into_iter().collect(),
        watched_flags: flags.into_iter().collect(),
        ..Switching::default()
    }
}

/// The names of the switches that the hook could not pin in that run, which therefore says nothing about them.
pub fn not_in_effect(run_folder: &Path, on: &[&Switch]) -> Vec<String> {
    let mut failed_parts = Vec::new();
    let mut has_hook = false;
    for rank in rundir::list(&run_folder.join(rundir::RANKS)) {
        for note in notes::read(&rank) {
            has_hook |= note.event == HookEvent::Uses;
            if note.event == HookEvent::Failed
                && let Some((part, _)) = note.detail.split_once(':')
            {
                failed_parts.push(part.to_owned());
            }
        }
    }
    let has_failed = |part: &str| failed_parts.iter().any(|failed| failed == part);
    let mut names = Vec::new();
    for switch in on {
        // Where no Python has the hook, a switch's variable still does its work.
        let lacks_hook = !has_hook && switch.edits.env.is_empty();
        let is_lost =
            |pin| lacks_hook || has_failed("switches") || has_failed(&format!("pin {pin}"));
        if switch.edits.pins.iter().any(is_lost) {
            names.push(switch.name.clone());
        }
    }
    names
}
