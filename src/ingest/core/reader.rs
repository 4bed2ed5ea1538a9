//! From a dump to a record: its tables give the exception, its cubins the kernel and line, and cuda-gdb the rest.

use super::mi::{self, GdbAnswers};
use super::sections::DumpFile;
use super::tables::{self, DumpedException, Grid};
use super::{cubin, layout};
use crate::ingest::facts::Facts;
use crate::ingest::wording;
use crate::model::{Address, Frame, Kind, Note, NoteCode, Origin, Record, Snapshot, symbol};
use crate::rundir;
use anyhow::{Context, Result};
use std::path::Path;

/// Whether the driver has finished writing a dump.
pub fn is_whole(path: &Path) -> bool {
    DumpFile::open(path).is_ok()
}

/// The fault in a dump, if it has one. With none, the facts say which kernels were running.
/// `name` is the dump's name for the user, which may differ from where it was unpacked.
pub fn read(path: &Path, name: &str, cuda_gdb: Option<&Path>) -> Result<(Option<Record>, Facts)> {
    let dump = DumpFile::open(path)
        .with_context(|| format!("{name} cannot be read as a GPU core dump"))?;
    let exception = tables::exception(&dump).with_context(|| format!("{name} is damaged"))?;
    let running = tables::running_grids(&dump).with_context(|| format!("{name} is damaged"))?;
    let mut facts = Facts::default();
    let Some(exception) = exception else {
        note_running_kernels(&dump, &running, &mut facts);
        return Ok((None, facts));
    };
    if exception.pc.is_none() && exception.grid.is_none() {
        note_running_kernels(&dump, &running, &mut facts);
    }
    let mut record = record_of(&dump, &exception, &running);
    record.pids = numbers_in(&rundir::name_of(name.as_ref()));
    if let Some(cuda_gdb) = cuda_gdb {
        match mi::inspect(cuda_gdb, path, exception.pc) {
            Ok(answers) => add_answers(&mut record, answers),
            Err(error) => facts.warning(Note::new(
                NoteCode::CudaGdbFailed,
                format!(
                    "{error:#}, so this is from the dump's own tables, without the instruction"
                ),
            )),
        }
    }
    Ok((Some(record.settled()), facts))
}

/// The mangled name of a grid's kernel.
fn kernel_of(dump: &DumpFile, grid: &Grid) -> Option<String> {
    cubin::kernel_at(&dump.cubin_at(grid.entry)?, grid.entry)
}

fn note_running_kernels(dump: &DumpFile, running: &[Grid], facts: &mut Facts) {
    for grid in running {
        facts.snapshot(Snapshot {
            kernel: kernel_of(dump, grid).as_deref().and_then(symbol::kernel),
            launch: Some(grid.launch),
            ..Snapshot::default()
        });
    }
}

fn record_of(dump: &DumpFile, exception: &DumpedException, running: &[Grid]) -> Record {
    let name = layout::exception_name(exception.number);
    let kind = wording::exception_kind(&name).unwrap_or(Kind::HardwareException);
    let mut record = Record::new(Origin::CoreDump, kind, &name);
    record.pc = exception.pc.map(Address);
    record.block = exception.block;
    record.thread = exception.thread;
    if let Some(pc) = exception.pc
        && let Some(cubin) = dump.cubin_at(pc)
    {
        record.device_stack = cubin::stack_at(&cubin, pc);
        record.kernel = cubin::kernel_at(&cubin, pc);
    }
    // The faulting warp's grid knows the kernel even when the instruction is in a function that it called.
    if let Some(grid) = exception.grid {
        record.launch = Some(grid.launch);
        record.kernel = kernel_of(dump, &grid).or(record.kernel);
    } else if let Some(kernel) = &record.kernel {
        record.launch = only_grid_of(dump, kernel, running).map(|grid| grid.launch);
    }
    if record.kernel.is_none() {
        for frame in record.device_stack.drain(..) {
            record
                .details
                .push(format!("The instruction is at {frame}."));
        }
    }
    record.details.push(match exception.flagged_lanes {
        0 => "The faulting warp had exited before the dump, so its block and thread are not known.".into(),
        1 => name,
        lanes => format!(
            "{name}: it is raised per warp, and the thread shown is the first of {lanes} that are flagged."
        ),
    });
    record
}

fn only_grid_of(dump: &DumpFile, kernel: &str, running: &[Grid]) -> Option<Grid> {
    let mut grids = running.to_vec();
    grids.retain(|grid| kernel_of(dump, grid).as_deref() == Some(kernel));
    match grids[..] {
        [only] => Some(only),
        _ => None,
    }
}

/// One of the numbers in a dump's name is its process's.
fn numbers_in(name: &str) -> Vec<u32> {
    let parts = name.split(|c: char| !c.is_ascii_alphanumeric());
    parts.filter_map(|part| part.parse().ok()).collect()
}

fn add_answers(record: &mut Record, answers: GdbAnswers) {
    let GdbAnswers {
        function,
        source,
        instruction,
        launch,
        callers,
    } = answers;
    record.instruction = instruction;
    let has_line = record
        .device_stack
        .iter()
        .any(|frame| frame.source.is_some());
    if !has_line && source.is_some() {
        record.device_stack.insert(0, Frame::new("", source));
    }
    // cuda-gdb's focus is an innocent thread when the guilty one has exited.
    if record.thread.is_some() {
        record.device_stack.extend(callers);
        record.kernel = record.kernel.take().or(function);
        record.launch = record.launch.or(launch);
    }
}
