//! The reasons for which a pending Slurm job never starts.

use crate::knowledge::table;
use crate::text::fits;
use serde::Deserialize;

#[derive(Deserialize)]
struct SlurmKnowledge {
    never_starts: Vec<HopelessReasons>,
}

#[derive(Deserialize)]
struct HopelessReasons {
    reasons: Vec<String>,
    why: String,
}

table!(SLURM: SlurmKnowledge = "slurm.toml");

/// What `reason` means and what to do, if a job that has it will never start.
pub fn why_it_never_starts(reason: &str) -> Option<&'static str> {
    for entry in &SLURM.never_starts {
        if entry.reasons.iter().any(|pattern| fits(pattern, reason)) {
            return Some(&entry.why);
        }
    }
    None
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_limit_on_one_job_never_lifts() {
        for reason in [
            "QOSMaxWallDurationPerJobLimit",
            "QOSMaxGRESPerJob",
            "AssocMaxCpuPerJobLimit",
            "AssocMaxGRESPerNode",
            "QOSMinGRES",
            "QOSNotAllowed",
            "AccountNotAllowed",
            "launch failed requeued held",
        ] {
            assert!(why_it_never_starts(reason).is_some(), "{reason}");
        }
    }

    #[test]
    fn a_limit_that_other_jobs_fill_is_waited_for() {
        for reason in [
            "None",
            "Resources",
            "Dependency",
            "QOSMaxJobsPerUserLimit",
            "QOSMaxGRESPerUser",
            "AssocGrpGRES",
            "AssocMaxJobsLimit",
            "JobArrayTaskLimit",
        ] {
            assert_eq!(why_it_never_starts(reason), None, "{reason}");
        }
    }
}
