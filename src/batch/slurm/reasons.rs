//! The reasons for which a pending Slurm job never starts.

use crate::knowledge::table;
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

/// Whether all of `text` fits `pattern`, in which `*` stands for anything.
fn fits(pattern: &str, text: &str) -> bool {
    let Some((start, rest_of_pattern)) = pattern.split_once('*') else {
        return pattern == text;
    };
    let Some(mut rest) = text.strip_prefix(start) else {
        return false;
    };
    while !fits(rest_of_pattern, rest) {
        let mut characters = rest.chars();
        if characters.next().is_none() {
            return false;
        }
        rest = characters.as_str();
    }
    true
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
