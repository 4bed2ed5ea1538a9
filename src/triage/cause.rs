//! Telling a cause from its aftermath, and from the same fault as another tool saw it.

use super::tally::Group;
use crate::knowledge::{Xid, XidRole};
use crate::model::{CountedError, Kind, Origin, Record, extend_unique, symbol};

/// How much a record says about what happened. A stronger one can explain a weaker one.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Strength {
    ChannelStopped,
    SecondHand,
    Xid,
    DumpMessages,
    Debugger,
    Direct,
}

fn strength(record: &Record) -> Strength {
    match (record.xid, record.origin) {
        (Some(xid), _) if Xid::get(xid).role == XidRole::Cause => Strength::Xid,
        (Some(_), _) => Strength::ChannelStopped,
        _ if record.is_second_hand() => Strength::SecondHand,
        (_, Origin::DumpLog) => Strength::DumpMessages,
        (_, Origin::CoreDump | Origin::CudaGdb) => Strength::Debugger,
        _ => Strength::Direct,
    }
}

fn is_about_the_gpu(kind: Kind) -> bool {
    matches!(kind, Kind::GpuHardware | Kind::GpuDriver)
}

/// Whether the two could be one event. An assert's line is often printed after the error that it caused.
fn could_be_one(cause: Kind, effect: Kind) -> bool {
    match effect {
        Kind::GpuHardware | Kind::GpuDriver => is_about_the_gpu(cause),
        Kind::LaunchFailure => false,
        Kind::KernelFailure | Kind::HardwareException => true,
        Kind::Assert | Kind::IllegalInstruction => {
            cause == effect || cause == Kind::HardwareException
        }
        _ => cause != Kind::Assert,
    }
}

enum Link {
    /// The same fault, as another tool saw it.
    Twin,
    Aftermath,
}

fn link(cause: &Group, effect: &Group) -> Option<Link> {
    let (first, second) = (&cause.finding.record, &effect.finding.record);
    let (strong, weak, earlier) = (
        strength(first),
        strength(second),
        cause.order < effect.order,
    );
    // XML has bare names, so it cannot tell one variant from another.
    if cause.finding.id == effect.finding.id
        && effect.finding.evidence == [Origin::SanitizerXml]
        && effect.finding.variant.is_none()
        && cause.finding.variant.is_some()
    {
        return Some(Link::Twin);
    }
    if first.kind == Kind::LaunchFailure && second.kind == Kind::LaunchFailure {
        return (first.origin.is_sanitizer() && !second.origin.is_sanitizer())
            .then_some(Link::Twin);
    }
    if !first.kind.kills_context()
        || (is_about_the_gpu(second.kind) && !is_about_the_gpu(first.kind))
    {
        return None;
    }
    let one_event = strong > weak && could_be_one(first.kind, second.kind);
    // A dead context is one process's. Another rank's different error is its own.
    let (here, there) = (&cause.finding.ranks, &effect.finding.ranks);
    let one_process =
        here.is_empty() || there.is_empty() || there.iter().any(|rank| here.contains(rank));
    match weak {
        Strength::ChannelStopped => (strong > weak).then_some(Link::Aftermath),
        Strength::SecondHand => (one_event
            || (earlier && strong >= weak && (one_process || second.kind == Kind::KernelFailure)))
            .then_some(Link::Aftermath),
        Strength::Xid => one_event.then_some(Link::Aftermath),
        Strength::DumpMessages | Strength::Debugger => {
            let kernels = first.kernel.as_deref().zip(second.kernel.as_deref());
            let same_kernel =
                kernels.is_none_or(|(first, second)| symbol::base(first) == symbol::base(second));
            let names_more = strong == weak
                && first.kernel.is_some()
                && second.kernel.is_none()
                && first.kind == second.kind;
            ((one_event || names_more) && same_kernel).then_some(Link::Twin)
        }
        Strength::Direct => None,
    }
}

/// Keeps the causes, in their order, and moves what they explain to `aftermath`.
pub(super) fn fold_aftermath(
    mut groups: Vec<Group>,
    aftermath: &mut Vec<CountedError>,
) -> Vec<Group> {
    // The strongest are settled first, so that nothing is explained by a group that is itself explained.
    let mut by_strength: Vec<usize> = (0..groups.len()).collect();
    by_strength.sort_by_key(|at| {
        let finding = &groups[*at].finding;
        (
            std::cmp::Reverse(strength(&finding.record)),
            finding.record.kernel.is_none(),
            finding.variant.is_none(),
            !finding.record.origin.is_sanitizer(),
        )
    });
    let mut causes: Vec<usize> = Vec::new();
    for at in by_strength {
        let links = causes
            .iter()
            .filter_map(|cause| Some((*cause, link(&groups[*cause], &groups[at])?)));
        let Some((cause, link)) = links.min_by_key(|(cause, _)| *cause) else {
            causes.push(at);
            continue;
        };
        let effect = std::mem::take(&mut groups[at].finding);
        let cause = &mut groups[cause].finding;
        let same_rank = cause.ranks.is_empty()
            || effect.ranks.is_empty()
            || cause.ranks.first() == effect.ranks.first();
        if cause.record.host_stack.is_empty() && same_rank {
            cause
                .record
                .host_stack
                .clone_from(&effect.record.host_stack);
        }
        if cause.ranks.is_empty() {
            cause.ranks.extend(effect.ranks.first());
        }
        match link {
            Link::Twin => {
                extend_unique(&mut cause.evidence, effect.evidence);
                cause.record.kernel = cause.record.kernel.take().or(effect.record.kernel);
                cause.record.launch = cause.record.launch.or(effect.record.launch);
            }
            Link::Aftermath => {
                let record = effect.record;
                let summary = match record
                    .api
                    .and_then(|api| api.error.or(api.code.map(|code| format!("error {code}"))))
                {
                    Some(error) => format!("later calls returned {error}"),
                    None => record.message.clone(),
                };
                let example = record.details.into_iter().next().unwrap_or(record.message);
                CountedError {
                    summary,
                    count: effect.count,
                    ranks: effect.ranks,
                    example,
                }
                .add_to(aftermath);
            }
        }
    }
    groups
        .into_iter()
        .enumerate()
        .filter(|(at, _)| causes.contains(at))
        .map(|(_, group)| group)
        .collect()
}
