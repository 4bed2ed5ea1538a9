//! What a dump's tables say: which grids were running, and which thread raised an exception.

use super::layout::{WARP_ASSERT, block, grid, lane, section, sm, warp};
use super::sections::{DumpFile, DumpRow, DumpSection};
use crate::model::{Dim3, Launch};
use anyhow::Result;
use std::collections::BTreeSet;

/// A grid's id is unique only on its device.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct GridKey {
    device: u32,
    id: u64,
}

#[derive(Clone, Copy)]
pub struct Grid {
    key: GridKey,
    /// The kernel's address.
    pub entry: u64,
    pub launch: Launch,
}

#[derive(Default)]
pub struct DumpedException {
    pub number: u32,
    pub pc: Option<u64>,
    pub grid: Option<Grid>,
    pub block: Option<Dim3>,
    pub thread: Option<Dim3>,
    pub flagged_lanes: usize,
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
pub fn running_grids(dump: &DumpFile) -> Result<Vec<Grid>> {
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
pub fn exception(dump: &DumpFile) -> Result<Option<DumpedException>> {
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
