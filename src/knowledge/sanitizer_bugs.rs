//! What the sanitizer is known to get wrong, from `profiles/sanitizer-bugs.toml`.

use super::gpus::{GPUS, version};
use super::table::{mentions, table};
use crate::model::{Access, Kind, Record};
use serde::Deserialize;

table!(pub SANITIZER_BUGS: SanitizerBugs = "sanitizer-bugs.toml");

/// An address this close to an allocation is an overrun of it.
const NEARBY_BYTES: u64 = 4096;

#[derive(Deserialize)]
pub struct SanitizerBugs {
    bug: Vec<SanitizerBug>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct SanitizerBug {
    pub summary: String,
    since: Option<String>,
    pub fixed_in: Option<String>,
    capability: Option<[String; 2]>,
    #[serde(default)]
    needs: Vec<RunCondition>,
    warn_with: Option<String>,
    explains: Option<ExplainedRecords>,
    pub fix: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum RunCondition {
    SeveralRanks,
    /// The sanitizer checks only some kernels or launches.
    KernelFilter,
    /// CUDA_VISIBLE_DEVICES is set.
    VisibleDevices,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct ExplainedRecords {
    kinds: Vec<Kind>,
    access: Option<Access>,
    space: Option<String>,
    least_size: u64,
    far_from_allocations: bool,
    mentions: Vec<String>,
}

/// What is known of a run or a machine. An unknown version or GPU rules no bug out.
#[derive(Default)]
pub struct Circumstances {
    pub sanitizer: Option<String>,
    pub capabilities: Vec<String>,
    pub conditions: Vec<RunCondition>,
}

impl SanitizerBugs {
    /// The bugs to tell the user about before a run of `tool`.
    pub fn to_warn_of(&self, tool: &str, run: &Circumstances) -> Vec<&SanitizerBug> {
        let bugs = self.bug.iter();
        bugs.filter(|bug| bug.warn_with.as_deref() == Some(tool) && bug.can_strike(run))
            .collect()
    }

    /// The bugs that could have produced `record`.
    pub fn explaining(&self, record: &Record, run: &Circumstances) -> Vec<&SanitizerBug> {
        let mut bugs = Vec::new();
        for bug in &self.bug {
            if let Some(explained) = &bug.explains
                && record.origin.is_sanitizer()
                && explained.include(record)
                && bug.can_strike(run)
            {
                bugs.push(bug);
            }
        }
        bugs
    }

    /// The bugs that this machine's sanitizer has, and a newer one does not.
    pub fn cured_by_an_upgrade(&self, machine: &Circumstances) -> Vec<&SanitizerBug> {
        let bugs = self.bug.iter();
        bugs.filter(|bug| bug.fixed_in.is_some() && bug.is_in(machine))
            .collect()
    }
}

impl SanitizerBug {
    /// The summary, with the release that cures it.
    pub fn statement(&self) -> String {
        match &self.fixed_in {
            Some(fixed) => format!("before {}, {}", GPUS.release_name(fixed), self.summary),
            None => self.summary.clone(),
        }
    }

    fn can_strike(&self, run: &Circumstances) -> bool {
        self.is_in(run) && self.needs.iter().all(|need| run.conditions.contains(need))
    }

    fn is_in(&self, machine: &Circumstances) -> bool {
        self.is_in_release(machine.sanitizer.as_deref()) && self.is_on_gpus(&machine.capabilities)
    }

    fn is_in_release(&self, sanitizer: Option<&str>) -> bool {
        let have = version(sanitizer.unwrap_or_default());
        if have.is_empty() {
            // A bug that only a few releases have is too unlikely to mention.
            return self.since.is_none();
        }
        let has_begun = self
            .since
            .as_ref()
            .is_none_or(|since| have >= version(since));
        let is_fixed = self
            .fixed_in
            .as_ref()
            .is_some_and(|fixed| have >= version(fixed));
        has_begun && !is_fixed
    }

    fn is_on_gpus(&self, capabilities: &[String]) -> bool {
        let Some([lowest, highest]) = &self.capability else {
            return true;
        };
        let range = version(lowest)..=version(highest);
        capabilities.is_empty() || capabilities.iter().any(|one| range.contains(&version(one)))
    }
}

impl ExplainedRecords {
    fn include(&self, record: &Record) -> bool {
        self.kinds.contains(&record.kind)
            && (self.access.is_none() || self.access == record.access)
            && (self.space.is_none() || self.space == record.space)
            && record.size.unwrap_or(0) >= self.least_size
            && !(self.far_from_allocations && is_near_an_allocation(record))
            && self.are_mentioned_in(record)
    }

    fn are_mentioned_in(&self, record: &Record) -> bool {
        let mut texts = vec![record.message.clone()];
        texts.extend(record.kernel.clone());
        texts.extend(record.instruction.clone());
        texts.extend(record.source.as_ref().map(ToString::to_string));
        texts.extend(record.device_stack.iter().map(ToString::to_string));
        let text = texts.join("\n");
        self.mentions.is_empty() || mentions(&text, &self.mentions)
    }
}

fn is_near_an_allocation(record: &Record) -> bool {
    let (Some(address), Some(allocation)) = (record.address, &record.allocation) else {
        return false;
    };
    let start = allocation.base.0;
    let end = start.saturating_add(allocation.size);
    (start.saturating_sub(NEARBY_BYTES)..end.saturating_add(NEARBY_BYTES)).contains(&address.0)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::Origin;

    fn with(sanitizer: &str, conditions: &[RunCondition]) -> Circumstances {
        Circumstances {
            sanitizer: Some(sanitizer.into()),
            capabilities: Vec::new(),
            conditions: conditions.to_vec(),
        }
    }

    fn read_by(kernel: &str, kind: Kind) -> Record {
        Record {
            kernel: Some(kernel.into()),
            access: Some(Access::Read),
            ..Record::new(Origin::SanitizerText, kind, "")
        }
    }

    #[test]
    fn initcheck_with_a_filter_is_doubted_only_before_2026_4() {
        let record = read_by("sum", Kind::Uninitialized);
        let doubts = |run| SANITIZER_BUGS.explaining(&record, &run).len();
        assert_eq!(doubts(with("2026.1.0.0", &[RunCondition::KernelFilter])), 1);
        assert_eq!(doubts(with("2026.4.0.0", &[RunCondition::KernelFilter])), 0);
        assert_eq!(doubts(with("2026.1.0.0", &[])), 0);
    }

    #[test]
    fn an_ordinary_overrun_is_never_doubted() {
        let run = with(
            "2023.1.1",
            &[RunCondition::SeveralRanks, RunCondition::KernelFilter],
        );
        let record = read_by("scatter_rows", Kind::OutOfBounds);
        assert!(SANITIZER_BUGS.explaining(&record, &run).is_empty());
    }

    #[test]
    fn an_over_read_by_nccl_is_doubted_in_every_release() {
        let record = read_by("ncclDevKernel_Broadcast_RING_LL", Kind::OutOfBounds);
        let bugs = SANITIZER_BUGS.explaining(&record, &with("2026.4.0.0", &[]));
        assert!(bugs[0].summary.contains("NCCL reads whole words"));
    }

    #[test]
    fn a_bug_of_newer_gpus_is_not_listed_for_an_older_one() {
        let lists_tma = |capability: &str| {
            let machine = Circumstances {
                capabilities: vec![capability.into()],
                ..with("2026.1.0.0", &[])
            };
            let bugs = SANITIZER_BUGS.cured_by_an_upgrade(&machine);
            bugs.iter().any(|bug| bug.summary.contains("TMA"))
        };
        assert_eq!([lists_tma("8.0"), lists_tma("9.0")], [false, true]);
    }
}
