//! What each record adds to its finding's extent.

use super::fingerprint::{frame_name, is_generated};
use super::kernel_owner;
use crate::base::text::base_name;
use crate::knowledge::{caller_in, is_outside_pytorch, is_users_own};
use crate::model::{Access, Extent, Frame, HostCall, Kind, Operation, RaceSide, Record, Source};
use std::path::Path;

/// The user's own kernel is the bug itself. Anything else is only the place where some caller's bug showed.
pub fn is_told_by_caller(record: &Record) -> bool {
    !kernel_owner::is_the_users(record)
}

/// One tool gives whole paths and another only file names.
pub fn line_name(source: &Source) -> String {
    format!("{}:{}", base_name(&source.file), source.line)
}

pub fn of_record(record: &Record, with_caller: bool) -> Extent {
    let mut extent = Extent::default();
    extent.accesses.extend(record.access);
    if let [first, others @ ..] = &record.race[..] {
        for other in others {
            extent.accesses.extend(other.access);
            extent.sites.extend(race_site(first, other));
        }
    } else {
        extent.sites.extend(site_of(record));
    }
    if with_caller {
        extent.calls.extend(call_of(record));
    }
    extent
}

fn place_of(frame: &Frame) -> Option<String> {
    match &frame.source {
        Some(source) => Some(line_name(source)),
        None => Some(format!("+{:#x}", frame.offset?)),
    }
}

/// Two lines that call one device function, such as `atomicAdd`, are two sites.
fn site_of(record: &Record) -> Option<String> {
    let mut places: Vec<String> = record.device_stack.iter().filter_map(place_of).collect();
    if places.is_empty() {
        places.push(line_name(record.source.as_ref()?));
    }
    let access = Access::word(record.access);
    Some(format!("{access} at {}", places.join(" from ")))
}

/// Either side may be printed first.
fn race_site(one: &RaceSide, other: &RaceSide) -> Option<String> {
    let words = |side: &RaceSide| {
        let access = Access::word(side.access);
        Some(format!("{access} at {}", place_of(&side.at)?))
    };
    let mut sides = [words(one)?, words(other)?];
    sides.sort();
    Some(sides.join(" and "))
}

/// Python's `<module>` leaves no name, and then the file stands alone. So does a stripped program.
fn caller_name(frame: &Frame) -> String {
    let name = frame_name(frame);
    match name.strip_prefix(" (") {
        Some(file) => file.trim_end_matches(')').into(),
        None if name.is_empty() => module_name(frame).into(),
        None => name,
    }
}

/// What follows `.so` is a library's version.
fn module_name(frame: &Frame) -> &str {
    let name = base_name(frame.module.as_deref().unwrap_or_default());
    name.split(".so").next().unwrap_or(name)
}

/// As much of a frame's folder as stays the same when the checkout moves. See `HostCall::folders`.
fn folder_of(frame: &Frame, stack: &[Frame]) -> String {
    let Some(folder) = whole_folder(frame) else {
        return String::new();
    };
    let text = folder.to_string_lossy();
    if let Some((_, in_package)) = text.rsplit_once("-packages/") {
        return in_package.into();
    }
    if folder.is_relative() {
        return text
            .rsplit("./")
            .next()
            .unwrap_or_default()
            .trim_matches('.')
            .into();
    }
    let below = |top: &Path| {
        folder
            .strip_prefix(top)
            .unwrap_or(folder)
            .display()
            .to_string()
    };
    if let Some(top) = folder.ancestors().find(|above| above.join(".git").exists()) {
        return format!("/{}", below(top));
    }
    // The checkout reaches at least up to the nearest folder that has another of the user's frames.
    let users = stack.iter().filter(|frame| is_users_own(frame));
    let mut others: Vec<&Path> = users.filter_map(whole_folder).collect();
    others.retain(|other| !other.starts_with(folder));
    let holds_another = |above: &&Path| others.iter().any(|other| other.starts_with(above));
    match folder.ancestors().find(holds_another) {
        Some(top) if top != "/" => below(top),
        _ => String::new(),
    }
}

fn whole_folder(frame: &Frame) -> Option<&Path> {
    let file = &frame.source.as_ref()?.file;
    Path::new(file).parent().filter(|_| !is_generated(file))
}

/// For a fault that the probe placed.
pub fn of_operation(operation: &Operation) -> Extent {
    let frame = Frame {
        function: operation.caller.clone(),
        source: operation.source.clone(),
        ..Frame::default()
    };
    let mut caller = caller_name(&frame);
    if let Some(module) = operation.module.as_deref().filter(|path| !path.is_empty()) {
        caller = format!("{module} in {caller}");
    }
    let lines = operation.source.iter().map(|source| source.line).collect();
    let folders = vec![folder_of(&frame, &[])];
    Extent {
        operations: [HostCall {
            caller,
            lines,
            folders,
        }]
        .into(),
        ..Extent::default()
    }
}

pub fn call_of(record: &Record) -> Option<HostCall> {
    let frames = if record.kind == Kind::Leak {
        allocating_frames(&record.host_stack)
    } else {
        let stacks = [&record.host_stack, &record.nearby_stack];
        let users = stacks.iter().find_map(|stack| caller_in(stack));
        let in_a_package = || {
            record
                .stack()
                .iter()
                .find(|frame| is_outside_pytorch(frame))
        };
        vec![users.or_else(in_a_package)?]
    };
    let mut callers: Vec<(String, String)> = Vec::new();
    for frame in &frames {
        callers.push((caller_name(frame), folder_of(frame, record.stack())));
    }
    // Recursion goes deeper on some nights than on others.
    callers.dedup();
    let (names, folders): (Vec<String>, Vec<String>) = callers.into_iter().unzip();
    if names.is_empty() {
        return None;
    }
    let line_of = |frame: &&Frame| match &frame.source {
        Some(source) => Some(source.line),
        None => frame.offset,
    };
    Some(HostCall {
        caller: names.join(" from "),
        lines: frames.iter().filter_map(line_of).collect(),
        folders,
    })
}

/// The innermost frames may be those of an allocator, which every leak shares, so all of them count.
fn allocating_frames(stack: &[Frame]) -> Vec<&Frame> {
    let users: Vec<&Frame> = stack.iter().filter(|frame| is_users_own(frame)).collect();
    if !users.is_empty() {
        return users;
    }
    let is_cudas = |frame: &Frame| module_name(frame).starts_with("libcuda");
    stack.iter().filter(|frame| !is_cudas(frame)).collect()
}
