//! From a code address in a loaded cubin to its kernel, source line and inline chain.

use crate::ingest::limits;
use crate::model::{Frame, Source, symbol};
use crate::text::printable;
use gimli::{EndianSlice, LineInstruction, LineRow, LittleEndian, Reader};
use object::read::elf::{ElfFile64, Sym};
use object::{Object, ObjectSection, ObjectSymbol, SymbolKind};

type Cubin<'a> = ElfFile64<'a, object::LittleEndian>;
type Slice<'a> = EndianSlice<'a, LittleEndian>;

/// NVIDIA's line-table opcode that says which row an inlined function was called from.
const INLINED_AT: u8 = 0x90;
/// The bit in `st_other` of a `__global__` function.
const ENTRY: u8 = 0x10;

/// The name of the smallest function that holds `address`, among kernels only if `entry`.
fn function_at(cubin: &Cubin, address: u64, entry: bool) -> Option<String> {
    let holding = cubin.symbols().filter(|function| {
        let is_entry = function.elf_symbol().st_other().0 & ENTRY != 0;
        function.kind() == SymbolKind::Text
            && (is_entry || !entry)
            && address
                .checked_sub(function.address())
                .is_some_and(|offset| offset < function.size())
    });
    Some(printable(holding.min_by_key(ObjectSymbol::size)?.name().ok()?).into_owned())
}

/// The mangled name of the kernel whose own code holds `address`.
pub fn kernel_at(bytes: &[u8], address: u64) -> Option<String> {
    function_at(&Cubin::parse(bytes).ok()?, address, true)
}

struct Row {
    address: u64,
    source: Option<Source>,
    /// The row of the call that this was inlined into, counting from 1, and the offset of the inlined function's name.
    inlined: Option<(usize, usize)>,
}

/// The frames at `address`, innermost first. Without `-lineinfo` there is one, and it has no line.
pub fn stack_at(bytes: &[u8], address: u64) -> Vec<Frame> {
    let Ok(cubin) = Cubin::parse(bytes) else {
        return Vec::new();
    };
    let section = |name: &str| {
        cubin
            .section_by_name(name)
            .and_then(|section| section.data().ok())
            .unwrap_or_default()
    };
    let outer = function_at(&cubin, address, false).unwrap_or_default();
    let outer = symbol::demangle(outer.rsplit('$').next().unwrap_or_default());
    let rows = sequence_at(section(".debug_line"), address).unwrap_or_default();
    let names = gimli::DebugStr::new(section(".debug_str"), LittleEndian);
    let innermost = rows.iter().rfind(|row| row.address <= address);
    let chain =
        std::iter::successors(innermost, |row| rows.get(row.inlined?.0 - 1)).take(limits::FRAMES);
    let frames = chain.map(|row| match row.inlined {
        Some((_, name)) => {
            let name = names
                .get_str(gimli::DebugStrOffset(name))
                .map(|name| name.to_string_lossy())
                .unwrap_or_default();
            Frame::new(&symbol::demangle(&printable(&name)), row.source.clone())
        }
        None => Frame::new(&outer, row.source.clone()),
    });
    let frames: Vec<Frame> = frames.collect();
    if frames.is_empty() {
        vec![Frame::new(&outer, None)]
    } else {
        frames
    }
}

/// The rows of the line-table sequence that covers `address`. gimli's own iterator hides vendor opcodes.
fn sequence_at(section: &[u8], address: u64) -> Option<Vec<Row>> {
    let mut offset = 0;
    while offset < section.len() {
        let mut program = gimli::DebugLine::new(section, LittleEndian)
            .program(gimli::DebugLineOffset(offset), 8, None, None)
            .ok()?;
        let header = program.header().clone();
        offset += header.unit_length() + usize::from(header.format().initial_length_size());
        let (mut instructions, mut state) = (header.instructions(), LineRow::new(&header));
        let (mut rows, mut inlined) = (Vec::<Row>::new(), None);
        while let Some(instruction) = instructions.next_instruction(&header).ok()? {
            if let LineInstruction::UnknownExtended(gimli::DwLne(INLINED_AT), mut operands) =
                instruction
            {
                let (row, name) = (
                    operands.read_uleb128().ok()? as usize,
                    operands.read_uleb128().unwrap_or_default() as usize,
                );
                inlined = (row > 0).then_some((row, name));
            }
            if !state.execute(instruction, &mut program).ok()? {
                continue;
            }
            if !state.end_sequence() {
                rows.push(Row {
                    address: state.address(),
                    source: source_of(&state, &header),
                    inlined,
                });
            } else if rows
                .first()
                .is_some_and(|first| (first.address..state.address()).contains(&address))
            {
                return Some(rows);
            } else {
                (rows, inlined) = (Vec::new(), None);
            }
            state.reset(&header);
        }
    }
    None
}

fn source_of(row: &LineRow, header: &gimli::LineProgramHeader<Slice>) -> Option<Source> {
    let text = |value: gimli::AttributeValue<Slice>| {
        if let gimli::AttributeValue::String(text) = value {
            Some(text.to_string_lossy().into_owned())
        } else {
            None
        }
    };
    let file = row.file(header)?;
    let path = std::path::Path::new(&file.directory(header).and_then(text).unwrap_or_default())
        .join(text(file.path_name())?);
    Some(Source {
        file: printable(&path.to_string_lossy()).into_owned(),
        line: u32::try_from(row.line()?.get()).ok()?,
    })
}
