//! A dump as an ELF file, whose sections form a tree of devices, SMs, blocks, warps and lanes.

use crate::model::Dim3;
use anyhow::{Context, Result, anyhow, ensure};
use object::elf::{FileHeader64, SectionHeader64};
use object::read::ReadCache;
use object::read::elf::{FileHeader, SectionHeader};
use object::{LittleEndian as LE, pod};
use std::collections::BTreeMap;
use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::Path;

const CUT: &str = "it is cut short. The process was probably killed while the driver wrote it, or the disk was full";
const LARGEST_TABLE: u64 = 16 << 20;
const LARGEST_CUBIN: u64 = 1 << 30;
const SECTION_HEADER_SIZE: u64 = size_of::<SectionHeader64<LE>>() as u64;
const HEADERS_PER_READ: u64 = 4096;

#[derive(Clone, Copy)]
pub struct DumpSection {
    kind: u32,
    offset: u64,
    size: u64,
    row_size: u64,
    /// The table that this one belongs to, and the row in it.
    parent_table: u32,
    pub parent_row: u32,
}

/// Rows grow with each driver, so a field past a row's end is simply absent.
pub struct DumpRow(Vec<u8>);

impl DumpRow {
    pub fn u32(&self, at: usize) -> Option<u32> {
        Some(u32::from_le_bytes(*self.0.get(at..)?.first_chunk()?))
    }

    pub fn u64(&self, at: usize) -> Option<u64> {
        Some(u64::from_le_bytes(*self.0.get(at..)?.first_chunk()?))
    }

    pub fn dim3(&self, at: usize) -> Option<Dim3> {
        Some(Dim3([self.u32(at)?, self.u32(at + 4)?, self.u32(at + 8)?]))
    }

    pub fn is_set(&self, at: usize) -> bool {
        self.u32(at).is_some_and(|value| value != 0)
    }
}

pub struct DumpFile {
    file: File,
    /// By their numbers, and only of the types that we read.
    sections: BTreeMap<u32, DumpSection>,
}

impl DumpFile {
    pub fn open(path: &Path) -> Result<DumpFile> {
        let file = File::open(path)?;
        let length = file.metadata()?.len();
        ensure!(
            length > 0,
            "it is empty. The process was probably killed before the driver wrote it, or the disk was full"
        );
        check_header(&file)?;
        let sections = read_sections(&file, length)?;
        ensure!(
            sections
                .values()
                .any(|table| table.kind == section::DEVICES),
            "it has no table of devices"
        );
        Ok(DumpFile { file, sections })
    }

    pub fn of_kind(&self, kind: u32) -> impl Iterator<Item = &DumpSection> {
        self.sections
            .values()
            .filter(move |section| section.kind == kind)
    }

    fn bytes(&self, section: &DumpSection, limit: u64) -> Result<Vec<u8>> {
        ensure!(
            section.size <= limit,
            "one of its sections is impossibly large"
        );
        let mut bytes = vec![0; section.size as usize];
        self.file.read_exact_at(&mut bytes, section.offset)?;
        Ok(bytes)
    }

    pub fn rows(&self, table: &DumpSection) -> Result<Vec<DumpRow>> {
        if table.size == 0 {
            return Ok(Vec::new());
        }
        ensure!(table.row_size >= 4, "one of its tables has no row size");
        let bytes = self.bytes(table, LARGEST_TABLE)?;
        let rows = bytes.chunks_exact(table.row_size as usize);
        Ok(rows.map(|row| DumpRow(row.to_vec())).collect())
    }

    pub fn parent_table(&self, child: &DumpSection) -> Result<&DumpSection> {
        self.sections
            .get(&child.parent_table)
            .context("one of its tables has no parent")
    }

    pub fn parent_row(&self, child: &DumpSection) -> Result<DumpRow> {
        let mut rows = self.rows(self.parent_table(child)?)?;
        let at = child.parent_row as usize;
        ensure!(at < rows.len(), "one of its tables has no parent row");
        Ok(rows.swap_remove(at))
    }

    /// The loaded module that holds this code address.
    pub fn cubin_at(&self, address: u64) -> Option<Vec<u8>> {
        let cubin = self
            .of_kind(section::CUBIN)
            .find(|cubin| self.holds(cubin, address))?;
        self.bytes(cubin, LARGEST_CUBIN).ok()
    }

    /// A PyTorch process has thousands of modules, so only their headers are read.
    fn holds(&self, cubin: &DumpSection, address: u64) -> bool {
        let cache = ReadCache::new(&self.file);
        let image = cache.range(cubin.offset, cubin.size);
        let Ok(header) = FileHeader64::<LE>::parse(image) else {
            return false;
        };
        for code in header.section_headers(LE, image).unwrap_or_default() {
            let start = code.sh_addr(LE);
            if start != 0 && address >= start && address - start < code.sh_size(LE) {
                return true;
            }
        }
        false
    }
}

fn check_header(file: &File) -> Result<()> {
    let mut head = [0; header::LENGTH];
    file.read_exact_at(&mut head, 0).map_err(|_| anyhow!(CUT))?;
    ensure!(
        head.starts_with(b"\x7fELF"),
        "it is not an ELF file, so the driver did not write it"
    );
    ensure!(
        head[header::TYPE] == header::TYPE_CORE,
        "it is a program, library or cubin. To check a program, run `cutriage PROGRAM`"
    );
    ensure!(
        head[header::MACHINE..] == header::MACHINE_CUDA,
        "it is a core dump of the CPU, not of a GPU. Open it with gdb"
    );
    Ok(())
}

fn lies_within(offset: u64, size: u64, file_length: u64) -> bool {
    offset
        .checked_add(size)
        .is_some_and(|end| end <= file_length)
}

fn read_sections(file: &File, file_length: u64) -> Result<BTreeMap<u32, DumpSection>> {
    let cache = ReadCache::new(file);
    let header = FileHeader64::<LE>::parse(&cache).map_err(|_| anyhow!(CUT))?;
    let start = header.e_shoff(LE);
    let count = u64::from(header.shnum(LE, &cache).map_err(|_| anyhow!(CUT))?);
    ensure!(
        count > 0 && lies_within(start, count * SECTION_HEADER_SIZE, file_length),
        CUT
    );
    let mut sections = BTreeMap::new();
    for first in (0..count).step_by(HEADERS_PER_READ as usize) {
        let length = (count - first).min(HEADERS_PER_READ) * SECTION_HEADER_SIZE;
        let mut bytes = vec![0; length as usize];
        file.read_exact_at(&mut bytes, start + first * SECTION_HEADER_SIZE)?;
        let headers: &[SectionHeader64<LE>] =
            pod::slice_from_all_bytes(&bytes).map_err(|()| anyhow!(CUT))?;
        for (at, header) in headers.iter().enumerate() {
            let found = DumpSection {
                kind: header.sh_type(LE).0.wrapping_sub(section::FIRST_TYPE),
                offset: header.sh_offset(LE),
                size: header.sh_size(LE),
                row_size: header.sh_entsize(LE),
                parent_table: header.sh_link(LE),
                parent_row: header.sh_info(LE),
            };
            if section::READ.contains(&found.kind) {
                ensure!(lies_within(found.offset, found.size, file_length), CUT);
                sections.insert(first as u32 + at as u32, found);
            }
        }
    }
    Ok(sections)
}

// The numbers of the dump format, from `cudacoredump.h` and `cudadebugger.h`.
//
// Each module is a table's row, and its constants are the byte offsets of the fields that we read.

/// Section types, as offsets from `SHT_LOUSER`.
pub mod section {
    pub const FIRST_TYPE: u32 = 0x8000_0000;
    pub const CUBIN: u32 = 7;
    pub const DEVICES: u32 = 9;
    pub const SMS: u32 = 11;
    pub const GRIDS: u32 = 12;
    pub const BLOCKS: u32 = 13;
    pub const WARPS: u32 = 14;
    pub const LANES: u32 = 15;
    /// A full GPU has close to a million sections of other types.
    pub const READ: [u32; 7] = [CUBIN, DEVICES, SMS, GRIDS, BLOCKS, WARPS, LANES];
}

/// The start of the ELF header.
pub mod header {
    pub const LENGTH: usize = 20;
    pub const TYPE: usize = 16;
    pub const MACHINE: usize = 18;
    pub const TYPE_CORE: u8 = 4;
    pub const MACHINE_CUDA: [u8; 2] = [190, 0];
}

/// `CudbgGridTableEntry`
pub mod grid {
    pub const ID: usize = 0;
    pub const FUNCTION_ENTRY: usize = 24;
    pub const GRID_DIM: usize = 72;
    pub const BLOCK_DIM: usize = 84;
}

/// `CudbgSmTableEntry`
pub mod sm {
    pub const EXCEPTION: usize = 8;
    pub const ERROR_PC_VALID: usize = 12;
    pub const ERROR_PC: usize = 16;
}

/// `CudbgCTATableEntry`
pub mod block {
    pub const GRID_ID: usize = 0;
    pub const INDEX: usize = 8;
}

/// `CudbgWarpTableEntry`
pub mod warp {
    pub const ERROR_PC: usize = 0;
    pub const ERROR_PC_VALID: usize = 24;
}

/// `CudbgThreadTableEntry`
pub mod lane {
    pub const PC: usize = 0;
    pub const THREAD_INDEX: usize = 20;
    pub const EXCEPTION: usize = 32;
}

pub const WARP_ASSERT: u32 = 12;

/// The names of `CUDBGException_t`, by number.
pub fn exception_name(number: u32) -> String {
    let name = match number {
        4 => "Warp Illegal Instruction",
        5 => "Warp Out-of-range Address",
        6 => "Warp Misaligned Address",
        7 => "Warp Invalid Address Space",
        8 => "Warp Invalid PC",
        9 => "Warp Hardware Stack Overflow",
        10 => "Device Illegal Address",
        WARP_ASSERT => "Warp Assert",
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
