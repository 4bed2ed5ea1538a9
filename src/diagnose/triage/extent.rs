//! What each record adds to its finding's extent.

use super::fingerprint::frame_name;
use super::kernel_owner;
use crate::base::text::base_name;
use crate::knowledge::{caller_in, is_outside_pytorch, is_users_own};
use crate::model::{Extent, Frame, HostCall, KernelOwner, Kind, Operation, Record, Source};

/// The user's own kernel is the bug itself. Anything else is only the place where some caller's bug showed.
pub fn is_told_by_caller(record: &Record) -> bool {
    kernel_owner::attribution(record).owner != Some(KernelOwner::User)
}

/// One tool gives whole paths and another only file names.
pub fn line_name(source: &Source) -> String {
    format!("{}:{}", base_name(&source.file), source.line)
}

pub fn of_record(record: &Record, with_caller: bool) -> Extent {
    let mut extent = Extent::default();
    extent.lines.extend(record.source.iter().map(line_name));
    extent.accesses.extend(record.access);
    for side in &record.race {
        extent.lines.extend(side.at.source.iter().map(line_name));
        extent.accesses.extend(side.access);
    }
    if with_caller {
        extent.calls.extend(call_of(record));
    }
    extent
}

/// Python's `<module>` leaves no name, and then the file stands alone.
fn caller_name(frame: &Frame) -> String {
    let name = frame_name(frame);
    match name.strip_prefix(" (") {
        Some(file) => file.trim_end_matches(')').into(),
        None => name,
    }
}

/// For a fault that the probe placed.
pub fn of_operation(operation: &Operation) -> Extent {
    let mut caller = caller_name(&Frame {
        function: operation.caller.clone(),
        source: operation.source.clone(),
        module: None,
    });
    if let Some(module) = operation.module.as_deref().filter(|path| !path.is_empty()) {
        caller = format!("{module} in {caller}");
    }
    let lines = operation.source.iter().map(|source| source.line).collect();
    Extent {
        operations: [HostCall { caller, lines }].into(),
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
    let mut names: Vec<String> = frames.iter().copied().map(caller_name).collect();
    // Recursion goes deeper on some nights than on others.
    names.dedup();
    if names.is_empty() {
        return None;
    }
    let sources = frames.iter().filter_map(|frame| frame.source.as_ref());
    Some(HostCall {
        caller: names.join(" from "),
        lines: sources.map(|source| source.line).collect(),
    })
}

/// The innermost frames may be those of an allocator, which every leak shares, so all of them count.
fn allocating_frames(stack: &[Frame]) -> Vec<&Frame> {
    let users: Vec<&Frame> = stack.iter().filter(|frame| is_users_own(frame)).collect();
    if !users.is_empty() {
        return users;
    }
    let is_named = |frame: &&Frame| {
        let module = base_name(frame.module.as_deref().unwrap_or_default());
        frame.function.is_some() && !module.starts_with("libcuda")
    };
    stack.iter().filter(is_named).collect()
}
