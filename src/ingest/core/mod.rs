//! GPU core dumps. Their own tables are read first, since cuda-gdb may be missing or may crash on them.

mod cubin;
mod mi;
mod tables;

use super::{Facts, wording};
use crate::model::{Address, Frame, Kind, Note, NoteCode, Origin, Record, Snapshot, symbol};
use crate::rundir;
use anyhow::{Context, Result};
use std::path::Path;
use tables::Dump;

/// The names of `CUDBGException_t`, by number.
fn exception_name(number: u32) -> String {
    let name = match number {
        4 => "Warp Illegal Instruction",
        5 => "Warp Out-of-range Address",
        6 => "Warp Misaligned Address",
        7 => "Warp Invalid Address Space",
        8 => "Warp Invalid PC",
        9 => "Warp Hardware Stack Overflow",
        10 => "Device Illegal Address",
        12 => "Warp Assert",
        14 => "Warp Illegal Address",
        17 => "Cluster Out-of-range Address",
        18 | 34 => "Cluster Target Block Not Present",
        19 => "Warp Stack Canary",
        20 => "Warp Tensor Memory Access Check",
        21 => "Warp Tensor Memory Leak",
        23 => "Warp Misaligned PC",
        26 | 27 => "Warp Illegal Instruction Encoding or Parameter",
        30 => "Warp MMU Fault",
        35 => "Warp User Stack Overflow",
        other => return format!("GPU exception {other}"),
    };
    name.into()
}

/// Whether the driver has finished writing a dump.
pub fn is_whole(path: &Path) -> bool {
    Dump::open(path).is_ok()
}

/// The fault in a dump, if it has one. With none, the facts say which kernels were running.
/// `name` is the dump's name for the user, which may differ from where it was unpacked.
pub fn read(path: &Path, name: &str, cuda_gdb: Option<&Path>) -> Result<(Option<Record>, Facts)> {
    let dump =
        Dump::open(path).with_context(|| format!("{name} cannot be read as a GPU core dump"))?;
    let mut facts = Facts::default();
    let kernel_at = |entry: u64| {
        dump.cubin_at(entry)
            .and_then(|cubin| cubin::kernel_at(&cubin, entry))
    };
    let fault = dump.fault().with_context(|| format!("{name} is damaged"))?;
    if fault
        .as_ref()
        .is_none_or(|fault| fault.pc.is_none() && fault.grid.is_none())
    {
        for grid in dump.running_grids()? {
            facts.snapshot(Snapshot {
                kernel: kernel_at(grid.entry).as_deref().and_then(symbol::kernel),
                launch: Some(grid.launch),
                ..Snapshot::default()
            });
        }
    }
    let Some(fault) = fault else {
        return Ok((None, facts));
    };

    let exception = exception_name(fault.exception);
    let mut record = Record::new(
        Origin::CoreDump,
        wording::exception_kind(&exception).unwrap_or(Kind::HardwareException),
        &exception,
    );
    (record.pc, record.block, record.thread) = (fault.pc.map(Address), fault.block, fault.thread);
    if let Some((pc, cubin)) = fault.pc.and_then(|pc| Some((pc, dump.cubin_at(pc)?))) {
        record.device_stack = cubin::stack_at(&cubin, pc);
        record.kernel = cubin::kernel_at(&cubin, pc);
    }
    // The faulting warp's grid knows the kernel even when the instruction is in a function that it called.
    let grids = dump.running_grids()?;
    let mut same_kernel = grids
        .iter()
        .filter(|grid| record.kernel.is_some() && kernel_at(grid.entry) == record.kernel);
    let grid = fault.grid.or_else(|| {
        same_kernel
            .next()
            .filter(|_| same_kernel.next().is_none())
            .copied()
    });
    record.launch = grid.map(|grid| grid.launch);
    record.kernel = grid
        .and_then(|grid| kernel_at(grid.entry))
        .or(record.kernel);
    if record.kernel.is_none() {
        record.details.extend(
            record
                .device_stack
                .drain(..)
                .map(|frame| format!("The instruction is at {frame}.")),
        );
    }
    record.details.push(match fault.flagged_lanes {
        0 => "The faulting warp had exited before the dump, so its block and thread are not known.".into(),
        1 => exception,
        lanes => format!(
            "{exception}: it is raised per warp, and the thread shown is the first of {lanes} that are flagged."
        ),
    });
    let numbers = rundir::name_of(name.as_ref());
    record.pids = numbers
        .split(|c: char| !c.is_ascii_alphanumeric())
        .filter_map(|part| part.parse().ok())
        .collect();

    match cuda_gdb.map(|cuda_gdb| mi::inspect(cuda_gdb, path, fault.pc)) {
        Some(Ok(seen)) => {
            record.instruction = seen.instruction;
            if record
                .device_stack
                .iter()
                .all(|frame| frame.source.is_none())
                && seen.source.is_some()
            {
                record.device_stack.insert(0, Frame::new("", seen.source));
            }
            // cuda-gdb's focus is an innocent thread when the guilty one has exited.
            if fault.thread.is_some() {
                record.device_stack.extend(seen.callers);
                record.kernel = record.kernel.or(seen.function);
                record.launch = record.launch.or(seen.launch);
            }
        }
        Some(Err(error)) => facts.warning(Note::new(
            NoteCode::CudaGdbFailed,
            format!("{error:#}, so this is from the dump's own tables, without the instruction"),
        )),
        None => {}
    }
    Ok((Some(record.settled()), facts))
}
