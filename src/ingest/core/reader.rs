//! From a dump to a record: its tables give the exception, its cubins the kernel and line, and cuda-gdb the rest.

use super::mi::GdbAnswers;
use super::sections::{
    DumpFile, DumpRow, DumpSection, WARP_ASSERT, block, grid, lane, section, sm, warp,
};
use super::{cubin, mi, sections};
use crate::ingest::facts::Facts;
use crate::ingest::wording;
use crate::model::{
    Address, Dim3, Frame, Launch, Note, NoteCode, Origin, Record, Snapshot, symbol,
};
use crate::rundir;
use anyhow::{Context, Result};
use std::collections::BTreeSet;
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
    let exception = find_exception(&dump).with_context(|| format!("{name} is damaged"))?;
    let running = running_grids(&dump).with_context(|| format!("{name} is damaged"))?;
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
    let name = sections::exception_name(exception.number);
    let mut record = wording::exception_record(Origin::CoreDump, &name, &name);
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

/// A grid's id is unique only on its device.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct GridKey {
    device: u32,
    id: u64,
}

#[derive(Clone, Copy)]
struct Grid {
    key: GridKey,
    /// The kernel's address.
    entry: u64,
    launch: Launch,
}

#[derive(Default)]
struct DumpedException {
    number: u32,
    pc: Option<u64>,
    grid: Option<Grid>,
    block: Option<Dim3>,
    thread: Option<Dim3>,
    flagged_lanes: usize,
}

fn read_grid(row: &DumpRow, device: u32) -> Option<Grid> {
    Some(Grid {
        key: GridKey {
            device,
            id: row.u64(grid::ID)?,
        },
        entry: row.u64(grid::FUNCTION_ENTRY)?,
        launch: Launch {
            grid: row.dim3(grid::GRID_DIM)?,
            block: row.dim3(grid::BLOCK_DIM)?,
        },
    })
}

fn grids(dump: &DumpFile) -> Result<Vec<Grid>> {
    let mut grids = Vec::new();
    for table in dump.of_kind(section::GRIDS) {
        for row in dump.rows(table)? {
            grids.extend(read_grid(&row, table.parent_row));
        }
    }
    Ok(grids)
}

/// The grid of a row in a table of blocks.
fn grid_key(dump: &DumpFile, blocks: &DumpSection, row: &DumpRow) -> Option<GridKey> {
    let sms = dump.parent_table(blocks).ok()?;
    Some(GridKey {
        device: sms.parent_row,
        id: row.u64(block::GRID_ID)?,
    })
}

/// The grids that have a block on some SM.
fn running_grids(dump: &DumpFile) -> Result<Vec<Grid>> {
    let mut running = BTreeSet::new();
    for blocks in dump.of_kind(section::BLOCKS) {
        for row in dump.rows(blocks)? {
            running.extend(grid_key(dump, blocks, &row));
        }
    }
    let mut grids = grids(dump)?;
    grids.retain(|grid| running.contains(&grid.key));
    Ok(grids)
}

/// A lane's exception if there is one, or else an SM's, which is all that an exited warp leaves.
fn find_exception(dump: &DumpFile) -> Result<Option<DumpedException>> {
    for lanes in dump.of_kind(section::LANES) {
        if let Some(exception) = lane_exception(dump, lanes)? {
            return Ok(Some(exception));
        }
    }
    sm_exception(dump)
}

fn lane_exception(dump: &DumpFile, lanes: &DumpSection) -> Result<Option<DumpedException>> {
    let mut flagged = dump.rows(lanes)?;
    flagged.retain(|row| row.is_set(lane::EXCEPTION));
    let Some(lane_row) = flagged.first() else {
        return Ok(None);
    };
    let warp_row = dump.parent_row(lanes)?;
    let warps = dump.parent_table(lanes)?;
    let block_row = dump.parent_row(warps)?;
    let key = grid_key(dump, dump.parent_table(warps)?, &block_row);
    let number = lane_row.u32(lane::EXCEPTION).unwrap_or_default();
    let pc = if warp_row.is_set(warp::ERROR_PC_VALID) {
        warp_row.u64(warp::ERROR_PC)
    } else if number == WARP_ASSERT {
        // An assert stops on the spot, and has no error PC of its own.
        lane_row.u64(lane::PC)
    } else {
        None
    };
    Ok(Some(DumpedException {
        number,
        pc,
        grid: grids(dump)?.into_iter().find(|grid| Some(grid.key) == key),
        block: block_row.dim3(block::INDEX),
        thread: lane_row.dim3(lane::THREAD_INDEX),
        flagged_lanes: flagged.len(),
    }))
}

/// The first SM that knows where its exception was raised, or else the first that has one.
fn sm_exception(dump: &DumpFile) -> Result<Option<DumpedException>> {
    let mut first = None;
    for sms in dump.of_kind(section::SMS) {
        for row in dump.rows(sms)? {
            if !row.is_set(sm::EXCEPTION) {
                continue;
            }
            let mut exception = DumpedException {
                number: row.u32(sm::EXCEPTION).unwrap_or_default(),
                ..DumpedException::default()
            };
            if row.is_set(sm::ERROR_PC_VALID) {
                exception.pc = row.u64(sm::ERROR_PC);
                return Ok(Some(exception));
            }
            first.get_or_insert(exception);
        }
    }
    Ok(first)
}
