//! Putting a finding into words: what happened, where the address lies, what that suggests, and why it may be false.

use super::evidence::Evidence;
use super::kernel_owner;
use crate::base::text;
use crate::base::text::thousands;
use crate::knowledge::{Circumstances, RunCondition, SANITIZER_BUGS, caller_in, filters_launches};
use crate::model::{Allocation, Finding, Kind, Observed, Origin, Record, Snippet, Source};
use std::path::Path;

/// An overrun of less than this is "just past the end".
const JUST_PAST: u64 = 16;
/// The threads of one block overrun by no more than this many elements.
const BLOCK_OF_THREADS: u64 = 1024;
const NEAR: u64 = 1 << 20;
const FAR: u64 = 1 << 30;
/// PyTorch's allocator takes memory from the driver in multiples of this.
const POOL_BLOCK: u64 = 2 << 20;
/// Addresses in shared and local memory have 32 bits, so a negative index wraps to here.
const WRAPPED_ON_CHIP: std::ops::RangeInclusive<u64> = 0xf000_0000..=0xffff_ffff;

pub(super) fn describe(finding: &mut Finding) {
    forget_placeholders(finding);
    let record = &finding.record;
    finding.summary = record.headline();
    finding.caller = caller_in(&record.host_stack)
        .or(caller_in(&record.nearby_stack))
        .cloned();
    finding.attribution = kernel_owner::attribution(record);
    if finding.explanation.operation.is_none() {
        finding.explanation.operation = kernel_owner::operation(record, &finding.attribution);
    }
    finding.position = position(record);
    finding.hint = hint(record);
}

/// Triton writes `unknown:0` for no line at all. Released ids hold that name, so it goes only once the id is made.
fn forget_placeholders(finding: &mut Finding) {
    let is_placeholder = |source: &Source| matches!(source.file.as_str(), "unknown" | "<unknown>");
    finding
        .record
        .source
        .take_if(|source| is_placeholder(source));
    for frame in &mut finding.record.device_stack {
        frame.source.take_if(|source| is_placeholder(source));
    }
    finding.sites.retain(|site| !is_placeholder(&site.source));
}

/// Where an address lies against an allocation, in bytes.
#[derive(Clone, Copy)]
enum AddressSide {
    Before(u64),
    Inside(u64),
    After(u64),
}

fn side_of(address: u64, allocation: Allocation) -> AddressSide {
    match address.checked_sub(allocation.base.0) {
        None => AddressSide::Before(allocation.base.0 - address),
        Some(offset) if offset < allocation.size => AddressSide::Inside(offset),
        Some(offset) => AddressSide::After(offset - allocation.size),
    }
}

pub fn is_near_null(record: &Record) -> bool {
    let is_global = record
        .space
        .as_deref()
        .is_none_or(|space| space == "global");
    let is_stray = matches!(
        record.kind,
        Kind::OutOfBounds | Kind::IllegalAddress | Kind::Misaligned
    );
    is_global && is_stray && record.address.is_some_and(|address| address.0 < NEAR)
}

fn position(record: &Record) -> Option<String> {
    let address = record.address?.0;
    if matches!(record.origin, Origin::KernelLog | Origin::CoreDump) {
        return Some("the page that holds it, from Xid 31".into());
    }
    // The nearest allocation says nothing about a null pointer.
    if is_near_null(record) {
        return None;
    }
    let allocation = format!("a {}-byte allocation", thousands(record.allocation?.size));
    let bytes = |distance: u64| text::count(distance, "byte");
    Some(match side_of(address, record.allocation?) {
        AddressSide::Before(distance) => format!("{} before {allocation}", bytes(distance)),
        AddressSide::Inside(0) => format!("the start of {allocation}"),
        AddressSide::Inside(offset) => format!("{} into {allocation}", bytes(offset)),
        AddressSide::After(0) => format!("just past the end of {allocation}"),
        AddressSide::After(distance @ ..JUST_PAST) => {
            format!("just past the end of {allocation} (by {})", bytes(distance))
        }
        AddressSide::After(distance) => format!("{} past the end of {allocation}", bytes(distance)),
    })
}

fn hint(record: &Record) -> Option<String> {
    let address = record.address?.0;
    let on_chip = record
        .space
        .as_deref()
        .is_some_and(|space| space != "global");
    match record.kind {
        _ if is_near_null(record) => Some("a null pointer, or a small offset from one".into()),
        Kind::Misaligned => misalignment_hint(address, record.size?),
        Kind::OutOfBounds if on_chip && WRAPPED_ON_CHIP.contains(&address) => {
            Some("a negative index into shared or local memory".into())
        }
        Kind::OutOfBounds if on_chip => Some("past the block's shared or local memory".into()),
        Kind::OutOfBounds => Some(overrun_hint(
            address,
            record.allocation?,
            record.size.unwrap_or(1),
        )),
        _ => None,
    }
}

fn misalignment_hint(address: u64, size: u64) -> Option<String> {
    if size <= 1 || address.is_multiple_of(size) {
        return None;
    }
    Some(format!(
        "misaligned: the address is not a multiple of {size}, as when a sliced tensor or an odd offset is read through a wider type"
    ))
}

pub fn is_pool_block(allocation: Allocation) -> bool {
    allocation.size > 0 && allocation.size.is_multiple_of(POOL_BLOCK)
}

fn overrun_hint(address: u64, allocation: Allocation, element: u64) -> String {
    let is_pooled = is_pool_block(allocation);
    let hint = match side_of(address, allocation) {
        AddressSide::Before(FAR..) | AddressSide::After(FAR..) => {
            return "far from any allocation, as after a 32-bit index overflow, or with a host or uninitialised pointer".into();
        }
        AddressSide::Inside(_) if is_pooled => {
            return "the access runs over the end of a pool block. With PyTorch's expandable_segments this is a reported false alarm".into();
        }
        AddressSide::Before(NEAR..) | AddressSide::After(NEAR..) => {
            "well outside it: a wrong index or stride, or memory that was freed"
        }
        AddressSide::Before(_) => "a negative index, or an overrun from a buffer that was freed",
        AddressSide::Inside(_) => {
            "it starts inside and runs over the end, as a vector access on the last elements does"
        }
        AddressSide::After(distance) if distance <= element => {
            "an off-by-one, or a missing bounds check on the last block"
        }
        AddressSide::After(distance) if distance < element.saturating_mul(BLOCK_OF_THREADS) => {
            "a missing bounds check, or a wrong size or stride"
        }
        AddressSide::After(_) => "an index past the end: a wrong size or stride",
    };
    if is_pooled {
        format!("{hint} (the allocation may be a framework's pool block, not one tensor)")
    } else {
        hint.into()
    }
}

/// Reads the source around the finding's line, if that file is on this machine.
pub fn attach_snippet(finding: &mut Finding, cwd: &Path) {
    kernel_owner::attach_generated_code(finding, cwd);
    if finding.snippet.is_none() {
        finding.snippet = finding.location().and_then(|source| snippet(source, cwd));
    }
}

/// The path comes from a log, so only files that are plainly source code are opened.
fn source_code(path: &Path) -> Option<String> {
    const ENDINGS: &[&str] = &[
        "cu", "cuh", "c", "cc", "cpp", "cxx", "h", "hpp", "inl", "py", "pyx", "jl", "rs", "ptx",
        "f90", "cuf",
    ];
    const LARGEST: u64 = 16 << 20;
    let ending = path.extension()?;
    let about = path.metadata().ok()?;
    if !ENDINGS
        .iter()
        .any(|known| ending.eq_ignore_ascii_case(known))
        || !about.is_file()
        || about.len() >= LARGEST
    {
        return None;
    }
    Some(String::from_utf8_lossy(&std::fs::read(path).ok()?).into_owned())
}

fn snippet(source: &Source, cwd: &Path) -> Option<Snippet> {
    const AROUND: u32 = 2;
    let first_line = source.line.saturating_sub(AROUND).max(1);
    let lines_before = source.line.checked_sub(first_line)? as usize;
    let code = source_code(&cwd.join(&source.file))?;
    let mut lines = Vec::new();
    for line in code
        .lines()
        .skip(first_line as usize - 1)
        .take(lines_before + 1 + AROUND as usize)
    {
        lines.push(text::clip(&text::printable(&line.replace('\t', "    ")), 160).into_owned());
    }
    if lines.len() <= lines_before {
        return None;
    }
    Some(Snippet {
        source: source.clone(),
        first_line,
        lines,
    })
}

/// Call it on the evidence of one run, or of one set of loose files, once its ranks and machine are filled in.
pub fn add_caveats(evidence: &mut Evidence) {
    let circumstances = circumstances_of(evidence);
    evidence.describe_findings(|finding| {
        for bug in SANITIZER_BUGS.explaining(&finding.record, &circumstances) {
            let mut caveat = format!("it may be false: {}.", bug.statement());
            if let Some(fix) = &bug.fix {
                caveat += &format!(" {fix}");
            }
            finding.caveats.push(caveat);
        }
    });
}

fn circumstances_of(observed: &Observed) -> Circumstances {
    let mut known = Circumstances::default();
    if observed.ranks.len() > 1 || observed.ranks.iter().any(|rank| rank.rank > 0) {
        known.conditions.push(RunCondition::SeveralRanks);
    }
    if let Some(run) = &observed.run {
        known.sanitizer = run.sanitizer.clone();
        let mut pairs = run.sanitizer_flags.windows(2);
        if pairs.any(|pair| filters_launches(pair[0].trim_start_matches('-'), &pair[1])) {
            known.conditions.push(RunCondition::KernelFilter);
        }
    }
    if let Some(machine) = &observed.environment {
        for gpu in &machine.gpus {
            known.capabilities.extend(gpu.compute_capability.clone());
        }
        if machine.variables.contains_key("CUDA_VISIBLE_DEVICES") {
            known.conditions.push(RunCondition::VisibleDevices);
        }
    }
    known
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::Address;

    #[test]
    fn only_an_access_within_an_element_of_the_end_is_an_off_by_one() {
        let allocation = Allocation {
            base: Address(1 << 40),
            size: 400,
        };
        let is_off_by_one =
            |past: u64| overrun_hint((1 << 40) + 400 + past, allocation, 4).contains("off-by-one");
        assert_eq!(
            [0, 4, 8, 208].map(is_off_by_one),
            [true, true, false, false]
        );
    }

    #[test]
    fn the_address_suggests_a_cause() {
        let base = 0x7f00_0000_0000;
        for (address, kind, position_says, hint_says) in [
            (
                base + 1024,
                Kind::OutOfBounds,
                "just past the end of a 1,024-byte",
                "off-by-one",
            ),
            (
                base + 1124,
                Kind::OutOfBounds,
                "100 bytes past the end",
                "bounds check",
            ),
            (
                base - 4,
                Kind::OutOfBounds,
                "4 bytes before",
                "negative index",
            ),
            (
                base - (1 << 33),
                Kind::OutOfBounds,
                "8,589,934,592 bytes before",
                "index overflow",
            ),
            (8, Kind::OutOfBounds, "", "null pointer"),
            (
                base + 2,
                Kind::Misaligned,
                "2 bytes into",
                "not a multiple of 4",
            ),
        ] {
            let allocation = Some(Allocation {
                base: Address(base),
                size: 1024,
            });
            let record = Record {
                kind,
                address: Some(Address(address)),
                size: Some(4),
                allocation,
                ..Record::default()
            };
            assert!(
                position(&record)
                    .unwrap_or_default()
                    .contains(position_says)
                    && hint(&record).unwrap().contains(hint_says),
                "{address:#x}"
            );
        }
    }
}
