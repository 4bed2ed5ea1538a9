//! Which tensor an address lies in or beside. The address and the calls must be from the same process.

use super::describe::tensor_argument;
use crate::base::text;
use crate::ingest::probe::{NamedTensor, RecordedCall, TensorLayout};
use crate::model::{Kind, Record, TensorPlace, TensorRelation};
use std::ops::Range;

/// An address this close is beside even a tiny tensor. A larger one reaches as far as its own size.
const NEAR_BYTES: u64 = 4096;

#[derive(Debug)]
pub struct LocatedAddress {
    /// The argument's name, if it is one.
    pub tensor: Option<String>,
    pub place: TensorPlace,
}

impl LocatedAddress {
    /// For an address that is in or beside no live argument, so that there are no elements to count.
    fn unmeasured(tensor: Option<String>, relation: TensorRelation, text: String) -> Self {
        let place = TensorPlace {
            relation,
            elements_out: None,
            text,
        };
        LocatedAddress { tensor, place }
    }
}

/// `calls` are the operation and the function inside it. `earlier` are the calls before, oldest first.
pub fn locate(
    record: &Record,
    calls: &[&RecordedCall],
    earlier: &[RecordedCall],
) -> Option<LocatedAddress> {
    // An Xid gives only the page, and shared or local memory holds no tensor.
    if record.xid.is_some() || !matches!(record.space.as_deref(), None | Some("global")) {
        return None;
    }
    let address = record.address?.0;
    let tensors: Vec<NamedTensor> = calls.iter().flat_map(|call| call.tensors()).collect();
    if let Some(tensor) = tensors
        .iter()
        .find(|tensor| is_in_lost_memory(tensor.layout, address))
    {
        return Some(freed_argument(tensor));
    }
    let with_memory = tensors
        .iter()
        .filter(|tensor| tensor.layout.storage_bytes > 0);
    let nearest = with_memory.min_by_key(|tensor| {
        (
            distance(&storage(tensor.layout), address),
            distance(&extent(tensor.layout), address),
        )
    });
    let gap = nearest.map_or(u64::MAX, |tensor| {
        distance(&storage(tensor.layout), address)
    });
    if gap > NEAR_BYTES
        && let Some(freed) = freed_earlier(record, address, earlier)
    {
        return Some(freed);
    }
    match nearest {
        Some(tensor) if gap == 0 && record.kind == Kind::UseAfterFree => {
            Some(freed_argument(tensor))
        }
        Some(tensor) if is_beside(record, tensor.layout, address) => Some(beside(tensor, address)),
        _ => Some(in_no_argument()),
    }
}

fn storage(layout: &TensorLayout) -> Range<u64> {
    layout.address..layout.address.saturating_add(layout.storage_bytes)
}

/// The bytes from the tensor's first element to its last.
pub(super) fn extent(layout: &TensorLayout) -> Range<u64> {
    let start = layout
        .address
        .saturating_add(layout.offset.saturating_mul(layout.element_bytes));
    start..start.saturating_add(layout.span().saturating_mul(layout.element_bytes))
}

/// 0 inside, and 1 for the first byte outside.
pub(super) fn distance(range: &Range<u64>, address: u64) -> u64 {
    if address < range.start {
        range.start - address
    } else {
        address.saturating_add(1).saturating_sub(range.end)
    }
}

fn is_in_lost_memory(layout: &TensorLayout, address: u64) -> bool {
    layout.has_lost_its_memory()
        && extent(layout).contains(&address)
        && !storage(layout).contains(&address)
}

fn is_beside(record: &Record, layout: &TensorLayout, address: u64) -> bool {
    let gap = distance(&storage(layout), address);
    if let Some(allocation) = record.allocation {
        let nearest = allocation.base.0..allocation.base.0.saturating_add(allocation.size);
        // The operation's own output or workspace is no argument, and may be nearer than any.
        if !nearest.contains(&layout.address) && distance(&nearest, address) < gap {
            return false;
        }
    }
    gap <= layout.storage_bytes.max(NEAR_BYTES)
}

pub(super) fn beside(tensor: &NamedTensor, address: u64) -> LocatedAddress {
    let extent = extent(tensor.layout);
    let elements = distance(&extent, address).div_ceil(tensor.layout.element_bytes.max(1));
    let (relation, side) = match elements {
        0 => (TensorRelation::Inside, "inside"),
        _ if address < extent.start => (TensorRelation::BeforeTheStart, "before the start of"),
        _ => (TensorRelation::PastTheEnd, "past the end of"),
    };
    let how_far = match elements {
        0 => String::new(),
        _ => format!("{} ", text::count(elements, "element")),
    };
    let still_inside = elements > 0 && storage(tensor.layout).contains(&address);
    let ending = if still_inside {
        ", but inside its storage"
    } else {
        ""
    };
    let text = format!(
        "{how_far}{side} `{}`{ending}: {}",
        tensor.name,
        tensor_argument(tensor).layout_words()
    );
    LocatedAddress {
        tensor: Some(tensor.name.clone()),
        place: TensorPlace {
            relation,
            elements_out: Some(elements),
            text,
        },
    }
}

fn freed_argument(tensor: &NamedTensor) -> LocatedAddress {
    let text = format!(
        "in `{}`, whose memory was freed: {}",
        tensor.name,
        tensor_argument(tensor).layout_words()
    );
    LocatedAddress::unmeasured(Some(tensor.name.clone()), TensorRelation::Freed, text)
}

/// An address that a tensor once held, and that the tool found in no live allocation.
fn freed_earlier(
    record: &Record,
    address: u64,
    earlier: &[RecordedCall],
) -> Option<LocatedAddress> {
    if !matches!(
        record.kind,
        Kind::OutOfBounds | Kind::UseAfterFree | Kind::IllegalAddress
    ) {
        return None;
    }
    for call in earlier.iter().rev() {
        for tensor in call.tensors() {
            if storage(tensor.layout).contains(&address) {
                let text = format!(
                    "in none of the arguments, but in a freed tensor: it was `{}` of an earlier {}, {}",
                    tensor.name,
                    call.operator.name,
                    tensor_argument(&tensor).type_words()
                );
                return Some(LocatedAddress::unmeasured(
                    None,
                    TensorRelation::Freed,
                    text,
                ));
            }
        }
    }
    None
}

fn in_no_argument() -> LocatedAddress {
    let text = "in none of the arguments, and beside none: it may be an output, a workspace or a wild pointer".into();
    LocatedAddress::unmeasured(None, TensorRelation::NoArgument, text)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ingest::probe::samples::{call, changed, tensor};
    use crate::model::{Address, Allocation};
    use serde_json::{Value, json};

    const OUT: u64 = 0x10_0000;
    const ROWS: u64 = 0x20_0000;

    fn fault(address: u64) -> Record {
        Record {
            kind: Kind::OutOfBounds,
            address: Some(Address(address)),
            ..Record::default()
        }
    }

    fn located(record: &Record, arguments: Value) -> LocatedAddress {
        let operation = call(
            "f",
            json!({"arguments": arguments, "names": ["out", "rows"]}),
        );
        let earlier = call(
            "aten::add",
            json!({"arguments": [tensor(0x90_0000, "float32", &[64])], "names": ["self"]}),
        );
        locate(record, &[&operation], &[earlier]).unwrap()
    }

    fn among_two(record: &Record) -> LocatedAddress {
        located(
            record,
            json!([
                tensor(OUT, "float32", &[8, 32]),
                tensor(ROWS, "int64", &[8])
            ]),
        )
    }

    #[test]
    fn the_distance_is_counted_in_elements_of_the_nearest_argument() {
        let text = |address| among_two(&fault(address)).place.text;
        assert_eq!(
            text(OUT + 1024),
            "1 element past the end of `out`: float32[8, 32], strides (32, 1)"
        );
        assert_eq!(
            text(ROWS + 64 + 16),
            "3 elements past the end of `rows`: int64[8], strides (1)"
        );
        assert_eq!(
            text(ROWS - 16),
            "2 elements before the start of `rows`: int64[8], strides (1)"
        );
        assert_eq!(
            text(OUT + 1023),
            "inside `out`: float32[8, 32], strides (32, 1)"
        );
    }

    #[test]
    fn of_two_views_of_one_storage_the_nearer_is_named() {
        let view = |offset: u64| {
            changed(
                tensor(OUT, "float32", &[8]),
                json!({"offset": offset, "storage_bytes": 64}),
            )
        };
        let found = located(&fault(OUT + 64), json!([view(0), view(8)]));
        assert_eq!(
            (found.tensor.as_deref(), found.place.elements_out),
            (Some("rows"), Some(1))
        );
    }

    #[test]
    fn a_far_address_names_no_tensor() {
        let found = among_two(&fault(0x50_0000));
        assert_eq!(
            (found.tensor, found.place.relation),
            (None, TensorRelation::NoArgument)
        );
    }

    #[test]
    fn an_allocation_that_is_nearer_than_any_argument_names_no_tensor() {
        let allocation = Some(Allocation {
            base: Address(OUT + 2048),
            size: 512,
        });
        assert_eq!(
            among_two(&Record {
                allocation,
                ..fault(OUT + 2560)
            })
            .tensor,
            None
        );
    }

    #[test]
    fn an_address_that_an_earlier_tensor_held_is_a_freed_one() {
        let found = among_two(&fault(0x90_0010));
        assert_eq!(
            (found.tensor, found.place.relation),
            (None, TensorRelation::Freed)
        );
        assert!(
            found
                .place
                .text
                .ends_with("it was `self` of an earlier aten::add, float32[64]")
        );
    }

    #[test]
    fn a_null_based_address_belongs_to_the_argument_whose_storage_was_freed() {
        let freed = changed(tensor(0, "float32", &[8]), json!({"storage_bytes": 0}));
        let found = located(&fault(12), json!([tensor(OUT, "float32", &[8]), freed]));
        assert_eq!(
            (found.tensor.as_deref(), found.place.relation),
            (Some("rows"), TensorRelation::Freed)
        );
    }

    #[test]
    fn an_address_in_shared_memory_is_not_compared_with_tensors() {
        let record = Record {
            space: Some("shared".into()),
            ..fault(OUT)
        };
        assert!(locate(&record, &[], &[]).is_none());
    }
}
