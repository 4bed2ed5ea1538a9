//! The variables that a plan changes, and what each change comes to for one rank.

use crate::launch::launcher::Recognised;
use crate::launch::profile::Profile;
use crate::launch::toolkit::gpu;
use crate::launch::toolkit::gpu::VISIBLE_DEVICES;
use crate::model::{Blocking, LAUNCH_BLOCKING, Setting};
use crate::rundir::{Change, Engine, Place, Variable};

/// Adds CUDA_LAUNCH_BLOCKING to the profile's variables, as far as it can be decided before the ranks start.
pub fn add_blocking(profile: &mut Profile, blocking: Blocking, found: &Recognised) {
    let variable = |change, why: &str| Variable {
        name: LAUNCH_BLOCKING.into(),
        change,
        why: why.into(),
    };
    match blocking {
        Blocking::On => {
            profile.set_variable(variable(Change::Force("1".into()), "--launch-blocking on"))
        }
        Blocking::Off => profile.set_variable(variable(Change::Unset, "--launch-blocking off")),
        // It can deadlock NCCL across nodes, and can hide the timing bug that a core dump is after.
        Blocking::Auto if found.several_nodes || profile.engine == Engine::Coredump => {}
        Blocking::Auto if profile.variable(LAUNCH_BLOCKING).is_some() => {}
        Blocking::Auto => {
            let change = Change::DefaultWithOneGpuEach {
                value: "1".into(),
                assigned_gpus: assigned_gpus(profile, found),
            };
            let why = "makes the traceback point at the call that failed";
            profile.set_variable(variable(change, why));
        }
    }
}

/// How many GPUs the command or the profile makes visible, if one of them has the last word on that.
fn assigned_gpus(profile: &Profile, found: &Recognised) -> Option<usize> {
    if let Some(list) = found.assigned(VISIBLE_DEVICES) {
        return Some(gpu::count_in(list));
    }
    match &profile.variable(VISIBLE_DEVICES)?.change {
        Change::Default(list) if std::env::var_os(VISIBLE_DEVICES).is_none() => {
            Some(gpu::count_in(list))
        }
        _ => None,
    }
}

/// What a plan's variable does to a rank on this machine whose environment has `current`. An empty value unsets it.
pub fn setting(variable: &Variable, current: Option<&str>, place: &Place) -> Option<Setting> {
    setting_with_gpus(variable, current, place, gpu::visible_count)
}

/// The same, for a rank that sees `visible_gpus`. Counting them can be slow, so it is done only where it matters.
pub fn setting_with_gpus(
    variable: &Variable,
    current: Option<&str>,
    place: &Place,
    visible_gpus: impl FnOnce() -> usize,
) -> Option<Setting> {
    let value = match (&variable.change, current) {
        (Change::Force(value), _) | (Change::Default(value), None) => value.clone(),
        (
            Change::DefaultWithOneGpuEach {
                value,
                assigned_gpus,
            },
            None,
        ) if !spans_nodes(place) => {
            // Ranks have a GPU each, but a lone process may drive all that it sees, as DataParallel does.
            let has_peers = place.world_size.is_some_and(|ranks| ranks > 1);
            if !has_peers && assigned_gpus.unwrap_or_else(visible_gpus) > 1 {
                return None;
            }
            value.clone()
        }
        (Change::Append(ending), current) => format!("{}{ending}", current.unwrap_or_default()),
        (Change::Unset, Some(_)) => String::new(),
        (Change::Without(item), Some(list)) => without(item, list)?,
        (Change::With(items), list) => with(items, list.unwrap_or_default()),
        _ => return None,
    };
    Some(Setting {
        name: variable.name.clone(),
        value,
        why: variable.why.clone(),
    })
}

fn spans_nodes(place: &Place) -> bool {
    match (place.local_size, place.world_size) {
        (Some(here), Some(in_all)) => here < in_all,
        _ => false,
    }
}

/// A comma-separated `list` of `key:value` items, in which `items` take the place of those with the same keys.
fn with(items: &str, list: &str) -> String {
    let key = |item: &str| item.split(':').next().map(|key| key.trim().to_owned());
    let is_replaced = |old: &str| items.split(',').any(|new| key(new) == key(old));
    let mut parts: Vec<&str> = list.split(',').collect();
    parts.retain(|part| !part.is_empty() && !is_replaced(part));
    parts.push(items);
    parts.join(",")
}

/// A comma-separated `list` less `item`, if it has that item.
fn without(item: &str, list: &str) -> Option<String> {
    let mut parts: Vec<&str> = list.split(',').collect();
    let before = parts.len();
    parts.retain(|part| !part.replace(' ', "").eq_ignore_ascii_case(item));
    if parts.len() < before {
        Some(parts.join(","))
    } else {
        None
    }
}
