//! The sentences that open a sanitizer record, which are the same in its text log and its XML.

use crate::base::text::{clip, number, regex};
use crate::knowledge::CudaError;
use crate::model::{Access, Address, Allocation, ApiError, Kind, Origin, Record};

/// The kind of a hardware exception, however a tool spells it.
pub fn exception_kind(words: &str) -> Option<Kind> {
    let words = words.to_ascii_lowercase().replace(['_', '-'], " ");
    let has = |phrases: &[&str]| phrases.iter().any(|phrase| words.contains(phrase));
    let not_about_data = [
        "misaligned pc",
        "misaligned reg",
        "out of range reg",
        "invalid address space",
        "invalid pc",
        "breakpoint trap",
    ];
    if has(&["assert"]) {
        Some(Kind::Assert)
    } else if has(&not_about_data) {
        Some(Kind::HardwareException)
    } else if has(&["illegal instr"]) {
        Some(Kind::IllegalInstruction)
    } else if has(&["misaligned"]) {
        Some(Kind::Misaligned)
    } else if has(&["out of range", "out of bounds"]) {
        Some(Kind::OutOfBounds)
    } else if has(&["illegal address", "mmu fault"]) {
        Some(Kind::IllegalAddress)
    } else if has(&["stack overflow", "stack error"]) {
        Some(Kind::StackOverflow)
    } else {
        None
    }
}

/// The record of a hardware exception that a debugger or a dump names. `message` is how it is shown.
pub fn exception_record(origin: Origin, name: &str, message: &str) -> Record {
    let kind = exception_kind(name).unwrap_or(Kind::HardwareException);
    let mut record = Record::new(origin, kind, message);
    // A bad global address is "illegal". Only on-chip memory has a range to be out of.
    if kind == Kind::OutOfBounds {
        let is_in_a_cluster = name.to_ascii_lowercase().contains("cluster");
        let space = if is_in_a_cluster {
            "shared"
        } else {
            "shared_or_local"
        };
        record.space = Some(space.into());
    }
    record
}

/// Sharpens an invalid access by what the tool says of its address.
pub fn apply_reason(record: &mut Record, reason: &str) {
    if record.kind != Kind::InvalidAccess {
        return;
    }
    if reason.contains("Uninitialized") || reason.contains("uninitialized") {
        record.kind = Kind::Uninitialized;
        record.access = Some(Access::Read);
    } else if let Some(kind @ (Kind::OutOfBounds | Kind::Misaligned)) = exception_kind(reason) {
        record.kind = kind;
    }
}

/// NVTX lets a program name an allocation, which may be the only clue to its owner.
pub fn apply_allocation_name(record: &mut Record, text: &str) {
    if text.contains(" called ")
        && let Some(found) =
            regex!(r" called (.+?)(?: at 0x[0-9a-fA-F]+ of size .*)?$").captures(text)
    {
        record.details.push(format!(
            "The allocation is called \"{}\".",
            clip(&found[1], 200)
        ));
    }
}

/// A free of a pointer that was never allocated, or was freed already.
fn is_invalid_free(api: &ApiError) -> bool {
    const FREES: &[&str] = &["cudaFree", "cuMemFree"];
    const NAMES: &[&str] = &[
        "cudaErrorInvalidValue",
        "CUDA_ERROR_INVALID_VALUE",
        "cudaErrorInvalidDevicePointer",
    ];
    const INVALID_VALUE: u32 = 1;
    let call = api.call.as_deref().unwrap_or_default();
    let is_invalid = match &api.error {
        Some(name) => NAMES.contains(&name.as_str()),
        None => api.code == Some(INVALID_VALUE),
    };
    is_invalid && FREES.iter().any(|free| call.starts_with(free))
}

pub fn api_kind(api: &ApiError) -> Kind {
    let known = match &api.error {
        Some(name) if name.starts_with("cudaError") || name.starts_with("CUDA_ERROR") => {
            CudaError::called(name)
        }
        _ => api.code.and_then(CudaError::by_code),
    };
    let call = api.call.as_deref().unwrap_or_default();
    match known {
        Some(error) if error.kind != Kind::LaunchFailure => error.kind,
        _ if call.contains("Launch") => Kind::LaunchFailure,
        _ if is_invalid_free(api) => Kind::InvalidFree,
        _ => Kind::ApiError,
    }
}

/// The record that `line` opens. Its kind is unknown if the sentence is.
pub fn opening(origin: Origin, line: &str) -> Record {
    let mut record = Record::new(origin, Kind::Unknown, line);
    let sentences = [
        api_error,
        device_access,
        host_access,
        leak,
        race,
        stream_ordered_access,
    ];
    for read in sentences {
        read(line, &mut record);
        if record.kind != Kind::Unknown {
            return record;
        }
    }
    record.kind = kind_by_keyword(line);
    if line.contains("shared or local") {
        record.space = Some("shared_or_local".into());
    }
    record
}

fn api_error(line: &str, record: &mut Record) {
    if let Some(rest) = line.strip_prefix("Program hit ") {
        let mut api = ApiError::default();
        if let Some((_, call)) = rest.rsplit_once("API call to ") {
            api.call = Some(call.trim_end_matches(['.', ' ']).to_owned());
        }
        if let Some(found) = regex!(r"error ([0-9]+)").captures(rest) {
            api.code = found[1].parse().ok();
        }
        if let Some((name, _)) = rest.split_once(" (error") {
            api.error = Some(name.to_owned());
        }
        record.kind = api_kind(&api);
        record.api = Some(api);
    } else if line.starts_with("CUDA API ") {
        record.kind = Kind::ApiError;
        record.api = Some(ApiError::default());
    }
}

fn device_access(line: &str, record: &mut Record) {
    let sentence = regex!(concat!(
        r"(?<how>[Ii]nvalid|Uninitiali[sz]ed) (?:__(?<space>[a-z_]+)__ )?(?:memory )?",
        r"(?<access>.{1,30}?) of size (?<size>[0-9][0-9,.']*)(?<reason>.*)"
    ));
    let Some(found) = sentence.captures(line) else {
        return;
    };
    record.kind = if found["how"].starts_with('U') {
        Kind::Uninitialized
    } else {
        Kind::InvalidAccess
    };
    record.space = found.name("space").map(|space| space.as_str().to_owned());
    record.access = Access::parse(&found["access"]);
    record.size = number(&found["size"]);
    apply_reason(record, &found["reason"]);
}

fn host_access(line: &str, record: &mut Record) {
    if !line.contains("Host API") {
        return;
    }
    record.kind = Kind::InvalidAccess;
    apply_reason(record, line);
    if let Some(found) = regex!(r"(0x[0-9a-fA-F]+) of size ([0-9][0-9,.']*)").captures(line) {
        record.address = Address::parse(&found[1]);
        record.size = number(&found[2]);
    }
}

fn leak(line: &str, record: &mut Record) {
    if !line.starts_with("Leaked ") {
        return;
    }
    record.kind = Kind::Leak;
    apply_allocation_name(record, line);
    let sentence = regex!(r"^Leaked ([0-9][0-9,.']*) bytes?(?: at (0x[0-9a-fA-F]+))?");
    if let Some(found) = sentence.captures(line) {
        record.size = number(&found[1]);
        record.address = found
            .get(2)
            .and_then(|address| Address::parse(address.as_str()));
    }
}

fn race(line: &str, record: &mut Record) {
    let phrases = ["Race reported", "hazard detected", "Race condition"];
    if !phrases.iter().any(|phrase| line.contains(phrase)) {
        return;
    }
    record.kind = Kind::Race;
    let space = if line.contains("global address") {
        "global"
    } else {
        "shared"
    };
    record.space = Some(space.into());
    if let Some(found) = regex!(r"(?:__shared__|global address) (0x[0-9a-fA-F]+)").captures(line) {
        record.address = Address::parse(&found[1]);
    }
}

fn stream_ordered_access(line: &str, record: &mut Record) {
    let sentence =
        regex!(r"^([A-Za-z-]+) on allocation of size ([0-9][0-9,.']*) bytes at (0x[0-9a-fA-F]+)");
    let Some(found) = sentence.captures(line) else {
        return;
    };
    record.kind = if found[1].contains("after-free") {
        Kind::UseAfterFree
    } else {
        Kind::UseBeforeAlloc
    };
    record.allocation = allocation(&found[3], &found[2]);
}

pub fn allocation(base: &str, size: &str) -> Option<Allocation> {
    Some(Allocation {
        base: Address::parse(base)?,
        size: number(size)?,
    })
}

/// The kind of a sentence that holds no values.
fn kind_by_keyword(line: &str) -> Kind {
    if line.starts_with("Malloc/Free") && line.contains("arning") {
        Kind::ApiError
    } else if line.starts_with("Malloc/Free") {
        Kind::InvalidFree
    } else if line.starts_with("Fatal UVM GPU fault") {
        Kind::IllegalAddress
    } else if line.starts_with("Fatal UVM ") {
        Kind::InvalidAccess
    } else if line.starts_with("Unused ") {
        Kind::UnusedMemory
    } else if line.contains(" error detected") || line.contains("Deadlock detected") {
        Kind::Barrier
    } else if line.starts_with("Tensor Memory") || line.contains("tcgen05") {
        Kind::InvalidAccess
    } else {
        exception_kind(line).unwrap_or_default()
    }
}
