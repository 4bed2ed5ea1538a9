//! A call that the probe saw write beside one of its arguments.

use super::suspect::{OperationEnd, ProbedRank, SuspectCall};
use super::tensor::{LocatedAddress, beside, distance, extent};
use crate::ingest::probe::{ProbeFailureKind, SeenOverrun};
use crate::model::{Access, Address, Kind, Origin, Record};

/// The first overrun of the first rank that had one.
pub fn first_overrun(ranks: &[ProbedRank]) -> Option<SuspectCall> {
    ranks.iter().find_map(overrun_in)
}

pub fn overrun_in(rank: &ProbedRank) -> Option<SuspectCall> {
    rank.processes.iter().find_map(|process| {
        let overrun = SeenOverrun::of(process)?;
        let mut failures = process.failures().into_iter();
        let calls = match failures.find(|failure| failure.kind == ProbeFailureKind::Overrun) {
            Some(failure) => failure.calls,
            // The broken heap killed the process before it could copy its ring.
            None => process.calls(),
        };
        let end = OperationEnd::Overran(overrun);
        rank.accuse(process, &calls, overrun.number, end)
    })
}

pub fn overrun_record(overrun: &SeenOverrun, operator: &str) -> Record {
    let message = format!("{operator} wrote outside an argument");
    Record {
        access: Some(Access::Write),
        address: Some(Address(overrun.nearest)),
        ..Record::new(Origin::Probe, Kind::OutOfBounds, &message)
    }
}

/// Of the views of the storage that was overrun, it names the one nearest to the write.
pub fn locate_overrun(suspect: &SuspectCall) -> Option<LocatedAddress> {
    let OperationEnd::Overran(overrun) = &suspect.end else {
        return None;
    };
    let tensors = suspect.calls().into_iter().flat_map(|call| call.tensors());
    let tensor = tensors
        .filter(|tensor| tensor.layout.address == overrun.storage)
        .min_by_key(|tensor| distance(&extent(tensor.layout), overrun.nearest))?;
    let mut located = beside(&tensor, overrun.furthest);
    let at_least = if overrun.may_go_further {
        "at least "
    } else {
        ""
    };
    located.place.text = format!("wrote {at_least}{}", located.place.text);
    Some(located)
}
