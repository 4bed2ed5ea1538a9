//! The tables of a dump: an ELF file whose sections form a tree of devices, SMs, blocks, warps and lanes.

use crate::model::{Dim3, Launch};
use anyhow::{Context, Result, anyhow, ensure};
use object::elf::{FileHeader64, SectionHeader64};
use object::read::ReadCache;
use object::read::elf::{FileHeader, SectionHeader};
use object::{LittleEndian as LE, pod};
use std::collections::BTreeMap;
use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::Path;

// Section types, as offsets from SHT_LOUSER.
const CUBIN: u32 = 7;
const DEVICES: u32 = 9;
const SMS: u32 = 11;
const GRIDS: u32 = 12;
const BLOCKS: u32 = 13;
const WARPS: u32 = 14;
const LANES: u32 = 15;

const CUT: &str = "it is cut short. The process was probably killed while the driver wrote it, or the disk was full";
const LARGEST_TABLE: u64 = 16 << 20;
const LARGEST_CUBIN: u64 = 1 << 30;

#[derive(Clone, Copy)]
struct Section {
    kind: u32,
    offset: u64,
    size: u64,
    row_size: u64,
    /// The table that this one belongs to, and the row in it.
    parent: (u32, u32),
}

/// Rows grow with each driver, so a field past a row's end is simply absent.
struct Row(Vec<u8>);

impl Row {
    fn u32(&self, at: usize) -> Option<u32> {
        Some(u32::from_le_bytes(self.0.get(at..at + 4)?.try_into().ok()?))
    }

    fn u64(&self, at: usize) -> Option<u64> {
        Some(u64::from_le_bytes(self.0.get(at..at + 8)?.try_into().ok()?))
    }

    fn dim3(&self, at: usize) -> Option<Dim3> {
        Some(Dim3([self.u32(at)?, self.u32(at + 4)?, self.u32(at + 8)?]))
    }

    fn is_set(&self, at: usize) -> bool {
        self.u32(at).is_some_and(|value| value != 0)
    }
}

#[derive(Clone, Copy)]
pub struct Grid {
    id: u64,
    device: u32,
    /// The kernel's address.
    pub entry: u64,
    pub launch: Launch,
}

#[derive(Default)]
pub struct Fault {
    pub exception: u32,
    pub pc: Option<u64>,
    pub grid: Option<Grid>,
    pub block: Option<Dim3>,
    pub thread: Option<Dim3>,
    pub flagged_lanes: usize,
}

pub struct Dump {
    file: File,
    /// Only the kinds that we read: a full GPU has close to a million others.
    sections: BTreeMap<u32, Section>,
}

impl Dump {
    pub fn open(path: &Path) -> Result<Dump> {
        let file = File::open(path)?;
        let length = file.metadata()?.len();
        ensure!(
            length > 0,
            "it is empty. The process was probably killed before the driver wrote it, or the disk was full"
        );
        let mut head = [0; 20];
        file.read_exact_at(&mut head, 0).map_err(|_| anyhow!(CUT))?;
        ensure!(
            head.starts_with(b"\x7fELF"),
            "it is not an ELF file, so the driver did not write it"
        );
        ensure!(
            head[16] == 4,
            "it is a program, library or cubin. To check a program, run `cutriage PROGRAM`"
        );
        ensure!(
            head[18..20] == [190, 0],
            "it is a core dump of the CPU, not of a GPU. Open it with gdb"
        );
        let cache = ReadCache::new(&file);
        let header = FileHeader64::<LE>::parse(&cache).map_err(|_| anyhow!(CUT))?;
        let (start, count) = (
            header.e_shoff(LE),
            u64::from(header.shnum(LE, &cache).map_err(|_| anyhow!(CUT))?),
        );
        const HEADER: u64 = size_of::<SectionHeader64<LE>>() as u64;
        ensure!(
            count > 0
                && start
                    .checked_add(count * HEADER)
                    .is_some_and(|end| end <= length),
            CUT
        );
        let mut sections = BTreeMap::new();
        for first in (0..count).step_by(4096) {
            let mut bytes = vec![0; ((count - first).min(4096) * HEADER) as usize];
            file.read_exact_at(&mut bytes, start + first * HEADER)?;
            let headers: &[SectionHeader64<LE>] =
                pod::slice_from_all_bytes(&bytes).map_err(|()| anyhow!(CUT))?;
            for (index, header) in (first as u32..).zip(headers) {
                let kind = header.sh_type(LE).0.wrapping_sub(0x8000_0000);
                let (offset, size) = (header.sh_offset(LE), header.sh_size(LE));
                if [CUBIN, DEVICES, SMS, GRIDS, BLOCKS, WARPS, LANES].contains(&kind) {
                    ensure!(
                        offset.checked_add(size).is_some_and(|end| end <= length),
                        CUT
                    );
                    sections.insert(
                        index,
                        Section {
                            kind,
                            offset,
                            size,
                            row_size: header.sh_entsize(LE),
                            parent: (header.sh_link(LE), header.sh_info(LE)),
                        },
                    );
                }
            }
        }
        ensure!(
            sections.values().any(|section| section.kind == DEVICES),
            "it has no table of devices"
        );
        drop(cache);
        Ok(Dump { file, sections })
    }

    fn of_kind(&self, kind: u32) -> impl Iterator<Item = &Section> {
        self.sections
            .values()
            .filter(move |section| section.kind == kind)
    }

    fn bytes(&self, section: &Section, limit: u64) -> Result<Vec<u8>> {
        ensure!(
            section.size <= limit,
            "one of its sections is impossibly large"
        );
        let mut bytes = vec![0; section.size as usize];
        self.file.read_exact_at(&mut bytes, section.offset)?;
        Ok(bytes)
    }

    fn rows(&self, table: &Section) -> Result<Vec<Row>> {
        ensure!(
            table.row_size >= 4 || table.size == 0,
            "one of its tables has no row size"
        );
        Ok(self
            .bytes(table, LARGEST_TABLE)?
            .chunks_exact(table.row_size.max(4) as usize)
            .map(|row| Row(row.to_vec()))
            .collect())
    }

    /// The table and row that `child` belongs to.
    fn parent(&self, child: &Section) -> Result<(&Section, Row)> {
        let table = self
            .sections
            .get(&child.parent.0)
            .context("one of its tables has no parent")?;
        Ok((
            table,
            self.rows(table)?
                .into_iter()
                .nth(child.parent.1 as usize)
                .context("one of its tables has no parent row")?,
        ))
    }

    fn grids(&self) -> Result<Vec<Grid>> {
        let mut grids = Vec::new();
        for table in self.of_kind(GRIDS) {
            let grid = |row: Row| {
                Some(Grid {
                    id: row.u64(0)?,
                    device: table.parent.1,
                    entry: row.u64(24)?,
                    launch: Launch {
                        grid: row.dim3(72)?,
                        block: row.dim3(84)?,
                    },
                })
            };
            grids.extend(self.rows(table)?.into_iter().filter_map(grid));
        }
        Ok(grids)
    }

    /// The grids that have a block on some SM.
    pub fn running_grids(&self) -> Result<Vec<Grid>> {
        let mut running = std::collections::BTreeSet::new();
        for table in self.of_kind(BLOCKS) {
            let device = self.sections.get(&table.parent.0).map(|sms| sms.parent.1);
            running.extend(self.rows(table)?.iter().map(|block| (device, block.u64(0))));
        }
        Ok(self
            .grids()?
            .into_iter()
            .filter(|grid| running.contains(&(Some(grid.device), Some(grid.id))))
            .collect())
    }

    /// A lane's exception if there is one, or else an SM's, which is all that an exited warp leaves.
    pub fn fault(&self) -> Result<Option<Fault>> {
        for table in self.of_kind(LANES) {
            let flagged: Vec<Row> = self
                .rows(table)?
                .into_iter()
                .filter(|lane| lane.is_set(32))
                .collect();
            let Some(lane) = flagged.first() else {
                continue;
            };
            let (warps, warp) = self.parent(table)?;
            let (blocks, block) = self.parent(warps)?;
            let device = self.parent(blocks)?.0.parent.1;
            return Ok(Some(Fault {
                exception: lane.u32(32).unwrap_or_default(),
                // An assert stops on the spot, and has no error PC of its own.
                pc: if warp.is_set(24) {
                    warp.u64(0)
                } else {
                    lane.u64(0).filter(|_| lane.u32(32) == Some(12))
                },
                grid: self
                    .grids()?
                    .into_iter()
                    .find(|grid| Some(grid.id) == block.u64(0) && grid.device == device),
                block: block.dim3(8),
                thread: lane.dim3(20),
                flagged_lanes: flagged.len(),
            }));
        }
        let mut faults = Vec::new();
        for table in self.of_kind(SMS) {
            let fault = |sm: Row| {
                Some(Fault {
                    exception: sm.u32(8).filter(|number| *number != 0)?,
                    pc: sm.u64(16).filter(|_| sm.is_set(12)),
                    ..Fault::default()
                })
            };
            faults.extend(self.rows(table)?.into_iter().filter_map(fault));
        }
        Ok(faults.into_iter().min_by_key(|fault| fault.pc.is_none()))
    }

    /// The loaded module that holds this code address. A PyTorch process has thousands, so only their headers are read.
    pub fn cubin_at(&self, address: u64) -> Option<Vec<u8>> {
        let holds = |section: &&Section| {
            let cache = ReadCache::new(&self.file);
            let image = cache.range(section.offset, section.size);
            let headers = FileHeader64::<LE>::parse(image)
                .and_then(|header| header.section_headers(LE, image));
            headers.is_ok_and(|headers| {
                headers.iter().any(|code| {
                    code.sh_addr(LE) != 0
                        && address
                            .checked_sub(code.sh_addr(LE))
                            .is_some_and(|offset| offset < code.sh_size(LE))
                })
            })
        };
        self.bytes(self.of_kind(CUBIN).find(holds)?, LARGEST_CUBIN)
            .ok()
    }
}
