//! Putting a finding into words: what happened, where the address lies, and what that suggests.

use crate::knowledge::users_frame;
use crate::model::{Allocation, Finding, Kind, Origin, Record, Report, Snippet, Source};
use crate::text::{self, thousands};
use std::path::Path;

/// An overrun of less than this is "just past the end".
const JUST_PAST: u64 = 16;
const NEAR: u64 = 1 << 20;
const FAR: u64 = 1 << 30;
/// PyTorch's allocator takes memory from the driver in multiples of this.
const POOL_BLOCK: u64 = 2 << 20;

pub(super) fn describe(finding: &mut Finding) {
    let record = &finding.record;
    finding.summary = record.headline();
    finding.caller = users_frame(&record.host_stack).cloned();
    (finding.position, finding.hint) = (position(record), hint(record));
}

fn position(record: &Record) -> Option<String> {
    let address = record.address?.0;
    if matches!(record.origin, Origin::KernelLog | Origin::CoreDump) {
        return Some("the page that holds it, from Xid 31".into());
    }
    let Allocation { base, size } = record.allocation?;
    let (allocation, end) = (
        format!("a {}-byte allocation", thousands(size)),
        base.0.saturating_add(size),
    );
    Some(match address {
        _ if address < base.0 => format!(
            "{} before {allocation}",
            text::count(base.0 - address, "byte")
        ),
        _ if address < end => format!(
            "{} into {allocation}",
            text::count(address - base.0, "byte")
        ),
        _ if address == end => format!("just past the end of {allocation}"),
        _ if address - end < JUST_PAST => {
            format!(
                "just past the end of {allocation} (by {})",
                text::count(address - end, "byte")
            )
        }
        _ => format!(
            "{} past the end of {allocation}",
            text::count(address - end, "byte")
        ),
    })
}

fn hint(record: &Record) -> Option<String> {
    let address = record.address?.0;
    let on_chip = record
        .space
        .as_deref()
        .is_some_and(|space| space != "global");
    let hint = match record.kind {
        Kind::Misaligned => {
            let size = record
                .size
                .filter(|size| *size > 1 && address % size != 0)?;
            return Some(format!(
                "misaligned: the address is not a multiple of {size}, as when a sliced tensor or an odd offset is read through a wider type"
            ));
        }
        Kind::OutOfBounds if on_chip && (0xf000_0000..=0xffff_ffff).contains(&address) => {
            "a negative index into shared or local memory"
        }
        Kind::OutOfBounds if on_chip => {
            "past the block's shared or local memory; check the index, and the size given at launch"
        }
        Kind::OutOfBounds | Kind::IllegalAddress if address < NEAR => {
            "a null pointer, or a small offset from one"
        }
        Kind::OutOfBounds => {
            let Allocation { base, size } = record.allocation?;
            let end = base.0.saturating_add(size);
            let distance = if address < base.0 {
                base.0 - address
            } else {
                address.saturating_sub(end)
            };
            let pooled = size > 0 && size % POOL_BLOCK == 0;
            let hint = match distance {
                FAR.. => "far from any allocation, as after a 32-bit index overflow, or with a host or uninitialised pointer",
                NEAR.. => "well outside it: a wrong index or stride, or memory that was freed",
                _ if address < base.0 => "a negative index, or an overrun from a buffer that was freed",
                _ if address < end && pooled => return Some("the access runs over the end of a pool block. With PyTorch's expandable_segments this is a reported false alarm".into()),
                _ if address < end => "it starts inside and runs over the end, as a vector access on the last elements does",
                1024.. => "an index past the end: a wrong size or stride, or a missing bounds check",
                _ => "an off-by-one, or a missing bounds check on the last block",
            };
            return Some(if pooled && distance < FAR {
                format!("{hint} (the allocation may be a framework's pool block, not one tensor)")
            } else {
                hint.into()
            });
        }
        _ => return None,
    };
    Some(hint.into())
}

/// Adds the lines around each finding, where its source file is on this machine.
pub fn attach_snippets(report: &mut Report, cwd: &Path) {
    for finding in report
        .findings
        .iter_mut()
        .filter(|finding| finding.snippet.is_none())
    {
        finding.snippet = finding.location().and_then(|source| snippet(source, cwd));
    }
}

fn snippet(source: &Source, cwd: &Path) -> Option<Snippet> {
    // The path comes from a log, so only files that are plainly source code are opened.
    const ENDINGS: &[&str] = &[
        "cu", "cuh", "c", "cc", "cpp", "cxx", "h", "hpp", "inl", "py", "pyx", "jl", "rs", "ptx",
        "f90", "cuf",
    ];
    const AROUND: u32 = 2;
    let path = cwd.join(&source.file);
    path.extension().filter(|ending| {
        ENDINGS
            .iter()
            .any(|known| ending.eq_ignore_ascii_case(known))
    })?;
    path.metadata()
        .ok()
        .filter(|about| about.is_file() && about.len() < 16 << 20)?;
    let bytes = std::fs::read(path).ok()?;
    let first_line = source.line.saturating_sub(AROUND).max(1);
    let code = String::from_utf8_lossy(&bytes);
    let lines = code
        .lines()
        .skip(first_line as usize - 1)
        .take((source.line.checked_sub(first_line)? + AROUND + 1) as usize);
    let lines: Vec<String> = lines
        .map(|line| text::clip(&text::printable(&line.replace('\t', "    ")), 160).into_owned())
        .collect();
    (lines.len() as u32 > source.line - first_line).then(|| Snippet {
        source: source.clone(),
        first_line,
        lines,
    })
}

#[cfg(test)]
#[test]
fn the_address_suggests_a_cause() {
    use crate::model::Address;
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
        (8, Kind::OutOfBounds, "before", "null pointer"),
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
            position(&record).unwrap().contains(position_says)
                && hint(&record).unwrap().contains(hint_says),
            "{address:#x}"
        );
    }
}
