//! Folding what follows from a fault into that fault, and taking it out again where the fault is excused.
//!
//! Within one process the folding is for good, since a dead context fails every later call. Between
//! processes it is only a good guess, which must not turn a run green: see `Finding::explains`.

use super::evidence::mark_faulted_ranks;
use super::finding_set::FindingSet;
use super::{extent, fingerprint};
use crate::knowledge::{Xid, XidRole};
use crate::model::{
    CountedError, Explained, Finding, Kind, Observed, Origin, Record, Relation, extend_unique,
    symbol,
};

/// Where the findings to be folded are from.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum FoldScope {
    /// One rank's start or one file. Only findings of the same rank are folded.
    OneUnit,
    WholeJob,
}

/// Keeps the causes, in their order, which must be the order in which they happened.
pub fn fold(
    mut findings: Vec<Finding>,
    scope: FoldScope,
    aftermath: &mut Vec<CountedError>,
) -> Vec<Finding> {
    let mut causes: Vec<usize> = Vec::new();
    // A fault happened when any tool first saw it.
    let mut first_seen: Vec<usize> = (0..findings.len()).collect();
    for at in strongest_first(&findings) {
        match find_cause(&findings, &causes, at, scope) {
            Some(link) => {
                if link.relation == Relation::Twin {
                    first_seen[link.cause] = first_seen[link.cause].min(at);
                }
                let effect = std::mem::take(&mut findings[at]);
                absorb(&mut findings[link.cause], effect, &link, aftermath);
            }
            None => causes.insert(causes.partition_point(|cause| *cause < at), at),
        }
    }
    causes.sort_by_key(|cause| first_seen[*cause]);
    let mut kept = Vec::new();
    for at in causes {
        kept.push(std::mem::take(&mut findings[at]));
    }
    kept
}

/// The strongest are settled first, so that nothing is explained by a finding that is itself explained.
fn strongest_first(findings: &[Finding]) -> Vec<usize> {
    let mut order: Vec<usize> = (0..findings.len()).collect();
    order.sort_by_key(|at| {
        let finding = &findings[*at];
        let record = &finding.record;
        let strength = Strength::of(record);
        // Of equals, the one that says most leads. Returned errors all say the same, so the earliest does.
        let lacks_variant = strength != Strength::SecondHand && finding.variant.is_none();
        (
            std::cmp::Reverse(strength),
            record.kernel.is_none(),
            lacks_variant,
            !record.origin.is_sanitizer(),
        )
    });
    order
}

struct FoundCause {
    cause: usize,
    relation: Relation,
    /// The effect cannot be a fault of its own.
    is_certain: bool,
}

fn find_cause(
    findings: &[Finding],
    causes: &[usize],
    effect: usize,
    scope: FoldScope,
) -> Option<FoundCause> {
    for &cause in causes {
        let pair = FindingPair {
            cause: &findings[cause],
            effect: &findings[effect],
            cause_came_first: cause < effect,
        };
        let is_same_run = pair.cause.record.sanitizer_run == pair.effect.record.sanitizer_run;
        if scope == FoldScope::OneUnit && !(is_same_run && pair.may_share_a_rank()) {
            continue;
        }
        if let Some(relation) = pair.relation() {
            return Some(FoundCause {
                cause,
                relation,
                is_certain: is_certain(&pair, relation, scope),
            });
        }
    }
    None
}

fn is_certain(pair: &FindingPair, relation: Relation, scope: FoldScope) -> bool {
    let (cause, effect) = (&pair.cause.record, &pair.effect.record);
    let is_same_process =
        scope == FoldScope::OneUnit || cause.pids.iter().any(|pid| effect.pids.contains(pid));
    // After anything less than a dead context, the program goes on and can meet another fault.
    let is_same_event = match relation {
        Relation::Twin => true,
        Relation::Repeat => {
            cause.ended_context() || cause.host_stack.is_empty() || effect.host_stack.is_empty()
        }
        Relation::Aftermath => cause.ended_context() && could_be_one_event(cause.kind, effect.kind),
    };
    is_same_process && is_same_event
}

fn absorb(
    cause: &mut Finding,
    mut effect: Finding,
    link: &FoundCause,
    aftermath: &mut Vec<CountedError>,
) {
    let is_same_rank =
        cause.ranks.is_empty() || effect.ranks.is_empty() || cause.ranks[0] == effect.ranks[0];
    if cause.record.host_stack.is_empty() && is_same_rank {
        cause
            .record
            .host_stack
            .clone_from(&effect.record.host_stack);
        if link.relation == Relation::Repeat && link.is_certain {
            cause.id = fingerprint::id(&cause.record);
            cause.sites.clone_from(&effect.sites);
        }
    }
    if cause.record.nearby_stack.is_empty() && is_same_rank {
        cause
            .record
            .nearby_stack
            .clone_from(&effect.record.nearby_stack);
    }
    // An assert's line has no stack, so each rank's traceback gives its caller.
    if link.is_certain
        && !is_same_rank
        && !cause.record.stack_is_of_launch
        && extent::is_told_by_caller(&cause.record)
    {
        cause.widen(effect.extent.clone().unwrap_or_default());
    }
    if cause.ranks.is_empty() {
        cause.ranks.extend(effect.ranks.first());
    }
    match link.relation {
        Relation::Twin => add_twin(cause, &effect, link),
        Relation::Repeat => add_repeat(cause, &effect, link),
        Relation::Aftermath => as_aftermath(&effect).add_to(aftermath),
    }
    if link.is_certain {
        cause.explains.append(&mut effect.explains);
    } else {
        cause.explains.push(Explained {
            relation: link.relation,
            finding: effect,
        });
    }
}

fn add_twin(cause: &mut Finding, twin: &Finding, link: &FoundCause) {
    if link.is_certain && cause.record.xid.is_some() {
        cause.count = cause.count.max(twin.count);
    }
    extend_unique(&mut cause.evidence, twin.evidence.iter().copied());
    if cause.record.kernel.is_none() {
        cause.record.kernel.clone_from(&twin.record.kernel);
    }
    cause.record.launch = cause.record.launch.or(twin.record.launch);
}

fn add_repeat(cause: &mut Finding, repeat: &Finding, link: &FoundCause) {
    let is_from_other_tools = !repeat
        .evidence
        .iter()
        .any(|tool| cause.evidence.contains(tool));
    cause.count = if link.is_certain && is_from_other_tools {
        cause.count.max(repeat.count)
    } else {
        cause.count.saturating_add(repeat.count)
    };
    extend_unique(&mut cause.ranks, repeat.ranks.iter().copied());
    extend_unique(&mut cause.evidence, repeat.evidence.iter().copied());
    cause.evidence.sort_unstable();
}

pub fn as_aftermath(effect: &Finding) -> CountedError {
    let record = &effect.record;
    let api = record.api.clone().unwrap_or_default();
    let summary = match (api.error, api.code) {
        (Some(error), _) => format!("later calls returned {error}"),
        (None, Some(code)) => format!("later calls returned error {code}"),
        (None, None) => record.message.clone(),
    };
    CountedError {
        summary,
        count: effect.count,
        ranks: effect.ranks.clone(),
        example: record.details.first().unwrap_or(&record.message).clone(),
    }
}

/// Makes findings again of all that a known or suppressed finding explained.
pub fn release_from_excused(observed: &mut Observed) {
    if observed
        .all_findings()
        .all(|finding| finding.is_new() || finding.explains.is_empty())
    {
        return;
    }
    let mut findings = std::mem::take(&mut observed.findings);
    findings.append(&mut observed.suppressed);
    // What is released goes on the end of the list, where it may release more.
    let mut at = 0;
    while at < findings.len() {
        if !findings[at].is_new() {
            for explained in std::mem::take(&mut findings[at].explains) {
                take_back(&mut findings[at], &explained, &mut observed.aftermath);
                findings.push(explained.finding);
            }
        }
        at += 1;
    }
    for finding in FindingSet::merged(findings) {
        if finding.suppressed_by.is_some() {
            observed.suppressed.push(finding);
        } else {
            observed.findings.push(finding);
        }
    }
    mark_faulted_ranks(observed);
}

/// Undoes the counting that `absorb` did.
fn take_back(cause: &mut Finding, explained: &Explained, aftermath: &mut Vec<CountedError>) {
    let effect = &explained.finding;
    match explained.relation {
        Relation::Twin => {}
        Relation::Repeat => {
            cause.count = cause.count.saturating_sub(effect.count).max(1);
            let first = cause.ranks.first().copied();
            cause
                .ranks
                .retain(|rank| Some(*rank) == first || !effect.ranks.contains(rank));
        }
        Relation::Aftermath => {
            let summary = as_aftermath(effect).summary;
            if let Some(entry) = aftermath.iter_mut().find(|entry| entry.summary == summary) {
                entry.count = entry.count.saturating_sub(effect.count);
                entry.ranks.retain(|rank| !effect.ranks.contains(rank));
            }
            aftermath.retain(|entry| entry.count > 0);
        }
    }
}

/// How much a record says about what happened. A stronger one can explain a weaker one.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Strength {
    /// An Xid that only says that the driver stopped the process's work.
    ChannelStopped,
    /// An error that a later call returned.
    SecondHand,
    Xid,
    DumpMessages,
    Debugger,
    /// The sanitizer's own record, or an assert's.
    Direct,
}

impl Strength {
    pub fn of(record: &Record) -> Strength {
        if record.xid.is_some() {
            return match Xid::of(record).role {
                XidRole::Cause => Strength::Xid,
                _ => Strength::ChannelStopped,
            };
        }
        match record.origin {
            _ if record.is_second_hand() => Strength::SecondHand,
            Origin::DumpLog => Strength::DumpMessages,
            Origin::CoreDump | Origin::CudaGdb => Strength::Debugger,
            _ => Strength::Direct,
        }
    }
}

/// Two findings, of which `cause` may account for `effect`.
struct FindingPair<'a> {
    cause: &'a Finding,
    effect: &'a Finding,
    cause_came_first: bool,
}

/// Whether the two could be one event. An assert's line is often printed after the error that it caused.
fn could_be_one_event(cause: Kind, effect: Kind) -> bool {
    match effect {
        Kind::GpuHardware | Kind::GpuDriver => cause.is_the_machines_fault(),
        Kind::LaunchFailure => false,
        Kind::KernelFailure | Kind::HardwareException => true,
        Kind::Assert | Kind::IllegalInstruction => {
            cause == effect || cause == Kind::HardwareException
        }
        _ => cause != Kind::Assert,
    }
}

impl FindingPair<'_> {
    /// Whether nothing says that they are from different ranks.
    fn may_share_a_rank(&self) -> bool {
        let (ours, theirs) = (&self.cause.ranks, &self.effect.ranks);
        ours.is_empty() || theirs.is_empty() || theirs.iter().any(|rank| ours.contains(rank))
    }

    fn relation(&self) -> Option<Relation> {
        let (cause, effect) = (&self.cause.record, &self.effect.record);
        if self.effect_is_a_vaguer_copy() {
            return Some(Relation::Twin);
        }
        if cause.kind == Kind::LaunchFailure && effect.kind == Kind::LaunchFailure {
            return self.relation_of_failed_launches();
        }
        // Bad code does not explain failing hardware.
        if !cause.may_have_ended_context()
            || (effect.is_the_machines_fault() && !cause.is_the_machines_fault())
        {
            return None;
        }
        let strong = Strength::of(cause);
        let weak = Strength::of(effect);
        let is_one_event = strong > weak && could_be_one_event(cause.kind, effect.kind);
        match weak {
            Strength::ChannelStopped if strong > weak => Some(Relation::Aftermath),
            Strength::SecondHand
                if strong == weak && cause.kind == effect.kind && self.is_same_standing() =>
            {
                Some(Relation::Repeat)
            }
            Strength::SecondHand | Strength::Xid if is_one_event => Some(Relation::Aftermath),
            Strength::SecondHand if strong >= weak && self.follows_a_dead_context() => {
                Some(Relation::Aftermath)
            }
            Strength::DumpMessages | Strength::Debugger if self.may_be_same_kernel() => {
                let names_more =
                    cause.kernel.is_some() && effect.kernel.is_none() && cause.kind == effect.kind;
                if is_one_event || (strong == weak && names_more) {
                    return Some(Relation::Twin);
                }
                None
            }
            _ => None,
        }
    }

    /// The XML has bare names, and most lines of an Xid do not name its exception, so neither has a variant.
    fn effect_is_a_vaguer_copy(&self) -> bool {
        let is_vague =
            self.effect.evidence == [Origin::SanitizerXml] || self.effect.record.xid.is_some();
        is_vague
            && self.cause.id == self.effect.id
            && self.effect.variant.is_none()
            && self.cause.variant.is_some()
    }

    /// A program repeats, in its own words, the error that the sanitizer saw its launch return.
    fn relation_of_failed_launches(&self) -> Option<Relation> {
        let (cause, effect) = (&self.cause.record, &self.effect.record);
        if effect.origin.is_sanitizer() || cause.error_code() != effect.error_code() {
            None
        } else if cause.origin.is_sanitizer() {
            Some(Relation::Twin)
        } else if self.is_same_standing() {
            Some(Relation::Repeat)
        } else {
            None
        }
    }

    /// A repeat adds to its cause's count, so both must be suppressed, or neither.
    fn is_same_standing(&self) -> bool {
        self.cause.suppressed_by == self.effect.suppressed_by
    }

    /// A dead context is one process's. Another rank's different error is its own, unless it says nothing.
    fn follows_a_dead_context(&self) -> bool {
        self.cause_came_first
            && (self.may_share_a_rank() || self.effect.record.kind == Kind::KernelFailure)
    }

    fn may_be_same_kernel(&self) -> bool {
        match (&self.cause.record.kernel, &self.effect.record.kernel) {
            (Some(one), Some(other)) => symbol::base(one) == symbol::base(other),
            _ => true,
        }
    }
}
