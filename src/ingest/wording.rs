//! The sentences that open a sanitizer record, which are the same in its text log and its XML.

use crate::knowledge::CudaError;
use crate::model::{Access, Address, Allocation, ApiError, Kind, Origin, Record};
use crate::text::{number, regex};

/// The kind of a hardware exception, however a tool spells it.
pub fn exception_kind(words: &str) -> Option<Kind> {
    const KINDS: [(&[&str], Kind); 7] = [
        (&["assert"], Kind::Assert),
        (
            &[
                "misaligned pc",
                "misaligned reg",
                "out of range reg",
                "invalid address space",
                "invalid pc",
                "breakpoint trap",
            ],
            Kind::HardwareException,
        ),
        (&["illegal instr"], Kind::IllegalInstruction),
        (&["misaligned"], Kind::Misaligned),
        (&["out of range", "out of bounds"], Kind::OutOfBounds),
        (&["illegal address", "mmu fault"], Kind::IllegalAddress),
        (&["stack overflow", "stack error"], Kind::StackOverflow),
    ];
    let words = words.to_ascii_lowercase().replace(['_', '-'], " ");
    KINDS
        .iter()
        .find(|(phrases, _)| phrases.iter().any(|phrase| words.contains(phrase)))
        .map(|(_, kind)| *kind)
}

/// Sharpens an invalid access by what the tool says of its address.
pub fn apply_reason(record: &mut Record, reason: &str) {
    if record.kind == Kind::InvalidAccess {
        if reason.contains("Uninitialized") {
            (record.kind, record.access) = (Kind::Uninitialized, Some(Access::Read));
        } else if let Some(kind @ (Kind::OutOfBounds | Kind::Misaligned)) = exception_kind(reason) {
            record.kind = kind;
        }
    }
}

pub fn api_kind(api: &ApiError) -> Kind {
    let named = api
        .error
        .as_deref()
        .filter(|name| name.starts_with("cudaError") || name.starts_with("CUDA_ERROR"));
    let known = match named {
        Some(name) => CudaError::called(name),
        None => api.code.and_then(CudaError::by_code),
    };
    match known.map(|error| error.kind) {
        Some(kind) if kind != Kind::LaunchFailure => kind,
        _ if api
            .call
            .as_deref()
            .is_some_and(|call| call.contains("Launch")) =>
        {
            Kind::LaunchFailure
        }
        _ => Kind::ApiError,
    }
}

/// The record that `line` opens. Its kind is unknown if the sentence is.
pub fn opening(origin: Origin, line: &str) -> Record {
    let mut record = Record::new(origin, Kind::Unknown, line);
    let has = |words: &str| line.contains(words);
    if let Some(rest) = line.strip_prefix("Program hit ") {
        let call = rest.rsplit_once("API call to ").map(|(_, call)| call.trim_end_matches(['.', ' ']).to_owned());
        let code = regex!(r"error ([0-9]+)").captures(rest).and_then(|found| found[1].parse().ok());
        let api = ApiError { call, code, error: rest.split_once(" (error").map(|(name, _)| name.to_owned()) };
        (record.kind, record.api) = (api_kind(&api), Some(api));
    } else if line.starts_with("CUDA API ") {
        (record.kind, record.api) = (Kind::ApiError, Some(ApiError::default()));
    } else if let Some(found) =
        regex!(r"([Ii]nvalid|Uninitiali[sz]ed) (?:__([a-z_]+)__ )?(?:memory )?(.{1,30}?) of size ([0-9][0-9,.']*)(.*)")
            .captures(line)
    {
        record.kind = if found[1].starts_with('U') { Kind::Uninitialized } else { Kind::InvalidAccess };
        record.space = found.get(2).map(|space| space.as_str().to_owned());
        (record.access, record.size) = (Access::parse(&found[3]), number(&found[4]));
        apply_reason(&mut record, &found[5]);
    } else if has("Host API") {
        record.kind = Kind::InvalidAccess;
        apply_reason(&mut record, &line.replace("uninitialized", "Uninitialized"));
        if let Some(found) = regex!(r"(0x[0-9a-fA-F]+) of size ([0-9][0-9,.']*)").captures(line) {
            (record.address, record.size) = (Address::parse(&found[1]), number(&found[2]));
        }
    } else if line.starts_with("Leaked ") {
        record.kind = Kind::Leak;
        if let Some(found) = regex!(r"^Leaked ([0-9][0-9,.']*) bytes?(?: at (0x[0-9a-fA-F]+))?").captures(line) {
            (record.size, record.address) =
                (number(&found[1]), found.get(2).and_then(|address| Address::parse(address.as_str())));
        }
    } else if has("Race reported") || has("hazard detected") || has("Race condition") {
        record.kind = Kind::Race;
        record.space = Some(if has("global address") { "global" } else { "shared" }.into());
        record.address = regex!(r"(?:__shared__|global address) (0x[0-9a-fA-F]+)")
            .captures(line)
            .and_then(|found| Address::parse(&found[1]));
    } else if let Some(found) =
        regex!(r"^([A-Za-z-]+) on allocation of size ([0-9][0-9,.']*) bytes at (0x[0-9a-fA-F]+)").captures(line)
    {
        record.kind = if found[1].contains("after-free") { Kind::UseAfterFree } else { Kind::UseBeforeAlloc };
        record.allocation =
            Address::parse(&found[3]).zip(number(&found[2])).map(|(base, size)| Allocation { base, size });
    } else if line.starts_with("Malloc/Free") {
        record.kind = if has("arning") { Kind::ApiError } else { Kind::InvalidFree };
    } else if line.starts_with("Unused ") {
        record.kind = Kind::UnusedMemory;
    } else if has(" error detected") || has("Deadlock detected") {
        record.kind = Kind::Barrier;
    } else if line.starts_with("Tensor Memory") || has("tcgen05") {
        record.kind = Kind::InvalidAccess;
    } else {
        record.kind = exception_kind(line).unwrap_or_default();
    }
    record
}
