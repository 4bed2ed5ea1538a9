//! From a code address in a loaded cubin to its kernel, source line and inline chain.

use crate::base::text::printable;
use crate::ingest::limits;
use crate::model::{Frame, Source, symbol};
use gimli::{EndianSlice, LineInstruction, LineRow, LittleEndian, Reader};
use object::read::elf::{ElfFile64, ElfSymbol64, Sym};
use object::{Object, ObjectSection, ObjectSymbol, SymbolKind};

type Cubin<'a> = ElfFile64<'a, object::LittleEndian>;
type Slice<'a> = EndianSlice<'a, LittleEndian>;

/// NVIDIA's line-table opcode that says which row an inlined function was called from.
const INLINED_AT: u8 = 0x90;
/// The bit in `st_other` of a `__global__` function.
const ENTRY: u8 = 0x10;
const ADDRESS_SIZE: u8 = 8;

/// The functions that hold `address`, the smallest first.
fn functions_at<'a, 'b>(
    cubin: &'b Cubin<'a>,
    address: u64,
) -> Vec<ElfSymbol64<'a, 'b, object::LittleEndian>> {
    let mut holding = Vec::new();
    for function in cubin.symbols() {
        let start = function.address();
        if function.kind() == SymbolKind::Text
            && address >= start
            && address - start < function.size()
        {
            holding.push(function);
        }
    }
    holding.sort_by_key(ObjectSymbol::size);
    holding
}

/// The mangled name of the kernel whose own code holds `address`.
pub fn kernel_at(bytes: &[u8], address: u64) -> Option<String> {
    let cubin = Cubin::parse(bytes).ok()?;
    for function in functions_at(&cubin, address) {
        if function.elf_symbol().st_other().0 & ENTRY != 0 {
            return Some(printable(function.name().ok()?).into_owned());
        }
    }
    None
}

/// The demangled name of the function that holds `address`, or nothing.
fn function_name_at(cubin: &Cubin, address: u64) -> String {
    let functions = functions_at(cubin, address);
    let name = functions
        .first()
        .and_then(|function| function.name().ok())
        .unwrap_or_default();
    // ptxas names a kernel's private copy of a device function `$kernel$function`.
    let own_name = name.rsplit('$').next().unwrap_or_default();
    symbol::demangle(&printable(own_name)).into_owned()
}

#[derive(Clone, Copy)]
struct InlinedCall {
    /// The row of the call, in the same sequence.
    caller_row: usize,
    /// Where the inlined function's name is in `.debug_str`.
    name_offset: usize,
}

struct LineTableRow {
    address: u64,
    source: Option<Source>,
    inlined: Option<InlinedCall>,
}

fn section_data<'a>(cubin: &Cubin<'a>, name: &str) -> &'a [u8] {
    match cubin.section_by_name(name) {
        Some(section) => section.data().unwrap_or_default(),
        None => &[],
    }
}

/// The frames at `address`, innermost first. Without `-lineinfo` there is one, and it has no line.
pub fn stack_at(bytes: &[u8], address: u64) -> Vec<Frame> {
    let Ok(cubin) = Cubin::parse(bytes) else {
        return Vec::new();
    };
    let outer = function_name_at(&cubin, address);
    let rows = sequence_at(section_data(&cubin, ".debug_line"), address).unwrap_or_default();
    let names = gimli::DebugStr::new(section_data(&cubin, ".debug_str"), LittleEndian);
    let mut frames = Vec::new();
    let mut next = rows.iter().rfind(|row| row.address <= address);
    while let Some(row) = next
        && frames.len() < limits::FRAMES
    {
        let Some(call) = row.inlined else {
            frames.push(Frame::new(&outer, row.source.clone()));
            break;
        };
        let name = names.get_str(gimli::DebugStrOffset(call.name_offset));
        let name = name.map(|name| name.to_string_lossy()).unwrap_or_default();
        frames.push(Frame::new(
            &symbol::demangle(&printable(&name)),
            row.source.clone(),
        ));
        next = rows.get(call.caller_row);
    }
    if frames.is_empty() {
        frames.push(Frame::new(&outer, None));
    }
    frames
}

/// The rows of the line-table sequence that covers `address`.
fn sequence_at(section: &[u8], address: u64) -> Option<Vec<LineTableRow>> {
    let programs = gimli::DebugLine::new(section, LittleEndian);
    let mut offset = 0;
    while offset < section.len() {
        let program = programs
            .program(gimli::DebugLineOffset(offset), ADDRESS_SIZE, None, None)
            .ok()?;
        let header = program.header();
        offset += header.unit_length() + usize::from(header.format().initial_length_size());
        if let Some(rows) = sequence_in(program, address) {
            return Some(rows);
        }
    }
    None
}

/// Runs one line program by hand, since gimli's own iterator hides vendor opcodes.
fn sequence_in(
    mut program: gimli::IncompleteLineProgram<Slice>,
    address: u64,
) -> Option<Vec<LineTableRow>> {
    let header = program.header().clone();
    let mut instructions = header.instructions();
    let mut state = LineRow::new(&header);
    let mut rows: Vec<LineTableRow> = Vec::new();
    let mut inlined = None;
    while let Some(instruction) = instructions.next_instruction(&header).ok()? {
        if let LineInstruction::UnknownExtended(gimli::DwLne(INLINED_AT), operands) = instruction {
            inlined = inlined_call(operands);
        }
        let adds_row = state.execute(instruction, &mut program).ok()?;
        if !adds_row {
            continue;
        }
        if state.end_sequence() {
            let start = rows.first().map_or(u64::MAX, |first| first.address);
            if (start..state.address()).contains(&address) {
                return Some(rows);
            }
            rows.clear();
            inlined = None;
        } else {
            rows.push(LineTableRow {
                address: state.address(),
                source: source_of(&state, &header),
                inlined,
            });
        }
        state.reset(&header);
    }
    None
}

/// The opcode counts rows from 1, and 0 means that the code is no longer inlined.
fn inlined_call(mut operands: Slice) -> Option<InlinedCall> {
    let row_number = operands.read_uleb128().ok()? as usize;
    Some(InlinedCall {
        caller_row: row_number.checked_sub(1)?,
        name_offset: operands.read_uleb128().unwrap_or_default() as usize,
    })
}

fn string_of(value: gimli::AttributeValue<Slice>) -> Option<String> {
    match value {
        gimli::AttributeValue::String(text) => Some(text.to_string_lossy().into_owned()),
        _ => None,
    }
}

fn source_of(row: &LineRow, header: &gimli::LineProgramHeader<Slice>) -> Option<Source> {
    let file = row.file(header)?;
    let folder = file
        .directory(header)
        .and_then(string_of)
        .unwrap_or_default();
    let path = std::path::Path::new(&folder).join(string_of(file.path_name())?);
    Some(Source {
        file: printable(&path.to_string_lossy()).into_owned(),
        line: u32::try_from(row.line()?.get()).ok()?,
    })
}
