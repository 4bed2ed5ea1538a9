//! The drawing of a bad access beside its allocation. Distances outside the allocation are not to scale.

use crate::model::{Access, Allocation, Finding};
use crate::text;
use std::ops::Range;

/// Where `page.html` draws the allocation, on a line 640 wide.
const ALLOCATION_START: u32 = 150;
const ALLOCATION_END: u32 = 490;
const ACCESS_WIDTH: u32 = 12;

pub struct Picture {
    /// The left edge of the mark for the access.
    pub access: u32,
    pub label: String,
    /// Which end of the label stands over the mark.
    pub anchor: &'static str,
    pub allocation: String,
    /// The stretch between the two, if there is one.
    pub gap: Option<Range<u32>>,
}

/// Four pixels for each doubling, up to 4 GiB.
fn drawn_length(bytes: u64) -> u32 {
    (u64::BITS - bytes.leading_zeros()).min(32) * 4
}

impl Picture {
    pub fn of(finding: &Finding) -> Option<Picture> {
        let address = finding.record.address?;
        let Allocation { base, size } = finding.record.allocation?;
        let end = base.0.saturating_add(size);
        let mut picture = Picture {
            access: 0,
            label: format!("{} at {address}", Access::word(finding.record.access)),
            anchor: "middle",
            allocation: format!("{} at {base}", text::count(size, "byte")),
            gap: None,
        };
        if address.0 < base.0 {
            let gap_start = ALLOCATION_START - drawn_length(base.0 - address.0 - 1);
            picture.access = gap_start - ACCESS_WIDTH;
            picture.anchor = "start";
            picture.gap = Some(gap_start..ALLOCATION_START);
        } else if address.0 < end {
            let room = ALLOCATION_END - ALLOCATION_START - ACCESS_WIDTH / 2;
            let fraction = (address.0 - base.0) as f64 / size as f64;
            picture.access = ALLOCATION_START + (fraction * f64::from(room)) as u32;
        } else {
            picture.access = ALLOCATION_END + drawn_length(address.0 - end);
            picture.anchor = "end";
            picture.gap = Some(ALLOCATION_END..picture.access);
        }
        Some(picture)
    }
}
