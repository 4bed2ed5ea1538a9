//! Whether one finding can account for another.

use crate::knowledge::{Xid, XidRole};
use crate::model::{Finding, Kind, Origin, Record, Relation, symbol};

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
pub struct FindingPair<'a> {
    pub cause: &'a Finding,
    pub effect: &'a Finding,
    pub cause_came_first: bool,
}

fn is_about_the_gpu(kind: Kind) -> bool {
    matches!(kind, Kind::GpuHardware | Kind::GpuDriver)
}

/// Whether the two could be one event. An assert's line is often printed after the error that it caused.
pub fn could_be_one_event(cause: Kind, effect: Kind) -> bool {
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

fn error_code(record: &Record) -> Option<u32> {
    record.api.as_ref()?.code
}

impl FindingPair<'_> {
    /// Whether nothing says that they are from different ranks.
    pub fn may_share_a_rank(&self) -> bool {
        let (ours, theirs) = (&self.cause.ranks, &self.effect.ranks);
        ours.is_empty() || theirs.is_empty() || theirs.iter().any(|rank| ours.contains(rank))
    }

    pub fn relation(&self) -> Option<Relation> {
        let (cause, effect) = (&self.cause.record, &self.effect.record);
        if self.effect_is_a_vaguer_copy() {
            return Some(Relation::Twin);
        }
        if cause.kind == Kind::LaunchFailure && effect.kind == Kind::LaunchFailure {
            return self.relation_of_failed_launches();
        }
        // Bad code does not explain failing hardware.
        if !cause.may_have_ended_context()
            || (is_about_the_gpu(effect.kind) && !is_about_the_gpu(cause.kind))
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
        if effect.origin.is_sanitizer() || error_code(cause) != error_code(effect) {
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
