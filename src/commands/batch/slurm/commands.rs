//! sbatch, squeue and scancel.

use crate::base::text::fits;
use crate::base::{os, text};
use crate::knowledge::table;
use anyhow::{Context, Result, anyhow, bail};
use serde::Deserialize;
use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::time::Duration;

const SBATCH_PATIENCE: Duration = Duration::from_secs(120);
const SQUEUE_PATIENCE: Duration = Duration::from_secs(60);
/// After a second signal we have ten seconds to report.
const SCANCEL_PATIENCE: Duration = Duration::from_secs(5);

/// An array, such as `12`, or one of its elements, such as `12_0`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct SlurmId {
    /// Only if the job went to a cluster that `--clusters` chose.
    pub cluster: Option<String>,
    pub number: String,
}

impl SlurmId {
    pub fn element(&self, index: usize) -> SlurmId {
        SlurmId {
            cluster: self.cluster.clone(),
            number: format!("{}_{index}", self.number),
        }
    }
}

impl std::fmt::Display for SlurmId {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        match &self.cluster {
            Some(cluster) => write!(f, "{} on {cluster}", self.number),
            None => f.write_str(&self.number),
        }
    }
}

#[derive(Debug, PartialEq)]
pub enum QueueState {
    Pending {
        reason: String,
    },
    Running,
    /// Such as completing or suspended.
    Other,
}

/// The elements that Slurm still has.
pub type SlurmQueue = BTreeMap<SlurmId, QueueState>;

/// Runs sbatch. `options` are those that the user can do something about.
pub fn submit(log: OsString, options: &[String], script: Vec<OsString>) -> Result<SlurmId> {
    let mut output_option = OsString::from("--output=");
    output_option.push(log);
    let mut words = vec!["--parsable".into(), "--no-requeue".into(), output_option];
    words.extend(options.iter().map(OsString::from));
    words.extend(script);
    let output = os::capture(&duct::cmd("sbatch", words), SBATCH_PATIENCE)
        .context("cannot run sbatch. Use --slurm on a login node")?
        .context("sbatch did not answer")?;
    if output.status.success()
        && let Some(id) = parse_submitted(&String::from_utf8_lossy(&output.stdout))
    {
        return Ok(id);
    }
    bail!(
        "Slurm refused `sbatch {}`: {}\nPass a partition or account with --sbatch-arg. A job's `nodes` spreads it out, and gpus = 0 asks for no GPU",
        text::shell_line(options),
        String::from_utf8_lossy(&output.stderr).trim()
    )
}

/// `ID` or `ID;CLUSTER`, after whatever a site's wrapper prints.
fn parse_submitted(stdout: &str) -> Option<SlurmId> {
    let mut fields = stdout.trim().lines().last()?.trim().split(';');
    let number: u64 = fields.next()?.parse().ok()?;
    let cluster = fields.next().filter(|name| !name.is_empty());
    Some(SlurmId {
        cluster: cluster.map(String::from),
        number: number.to_string(),
    })
}

/// Some jobs of one cluster.
struct ClusterJobs<'a> {
    cluster: Option<&'a str>,
    numbers: Vec<&'a str>,
}

impl<'a> ClusterJobs<'a> {
    fn group(ids: &'a [SlurmId]) -> Vec<ClusterJobs<'a>> {
        let clusters: BTreeSet<_> = ids.iter().map(|id| id.cluster.as_deref()).collect();
        let mut groups = Vec::new();
        for cluster in clusters {
            let mut numbers = Vec::new();
            for id in ids {
                if id.cluster.as_deref() == cluster {
                    numbers.push(id.number.as_str());
                }
            }
            groups.push(ClusterJobs { cluster, numbers });
        }
        groups
    }

    /// A command for this cluster, without the variables that start with `filters`: they would hide our jobs from it.
    fn command(&self, program: &str, filters: &str, arguments: &[&str]) -> duct::Expression {
        let mut words = Vec::new();
        if let Some(cluster) = self.cluster {
            words.push(format!("--clusters={cluster}"));
        }
        for argument in arguments {
            words.push(argument.to_string());
        }
        let mut command = duct::cmd(program, words);
        for (name, _) in std::env::vars_os() {
            if name.as_encoded_bytes().starts_with(filters.as_bytes()) {
                command = command.env_remove(name);
            }
        }
        command
    }
}

pub fn read_queue(arrays: &[SlurmId]) -> Result<SlurmQueue> {
    let mut queue = SlurmQueue::new();
    for group in ClusterJobs::group(arrays) {
        let jobs = format!("--jobs={}", group.numbers.join(","));
        let arguments = ["--noheader", "--array", "--format=%i|%T|%r", &jobs];
        let command = group.command("squeue", "SQUEUE_", &arguments);
        let output = os::capture(&command, SQUEUE_PATIENCE)
            .context("it cannot be run")?
            .context("it does not answer")?;
        let complaint = String::from_utf8_lossy(&output.stderr);
        // squeue has no exit code of its own for a job that ended long ago.
        if !output.status.success() && !complaint.contains("Invalid job id") {
            let code = os::shell_code(output.status);
            let last_line = complaint.trim().lines().last().unwrap_or("no message");
            return Err(anyhow!("{last_line}; exit code {code}"));
        }
        let listed = String::from_utf8_lossy(&output.stdout);
        queue.extend(parse_queue(&listed, group.cluster));
    }
    Ok(queue)
}

fn parse_queue(listed: &str, cluster: Option<&str>) -> SlurmQueue {
    let mut queue = SlurmQueue::new();
    for line in listed.lines() {
        let fields: Vec<&str> = line.trim().splitn(3, '|').collect();
        // With --clusters there is also a heading.
        let [number, state, reason] = fields[..] else {
            continue;
        };
        let id = SlurmId {
            cluster: cluster.map(String::from),
            number: number.into(),
        };
        let state = match state {
            "PENDING" => QueueState::Pending {
                reason: reason.into(),
            },
            "RUNNING" => QueueState::Running,
            _ => QueueState::Other,
        };
        queue.insert(id, state);
    }
    queue
}

/// The error gives the commands that are left to the user.
pub fn cancel(ids: &[SlurmId]) -> Result<()> {
    scancel(&[], ids)
}

/// Cancels the elements that have not started, and signals our own process in each of the others. A cancelled
/// job would be killed after Slurm's KillWait, whether or not it had saved its checkpoint.
pub fn ask_to_stop(ids: &[SlurmId], signal: i32) -> Result<()> {
    scancel(&["--state=PENDING"], ids)?;
    let signal = format!("--signal={signal}");
    scancel(&["--state=RUNNING", "--batch", &signal], ids)
}

fn scancel(options: &[&str], ids: &[SlurmId]) -> Result<()> {
    let mut failed = Vec::new();
    for group in ClusterJobs::group(ids) {
        let arguments = [options, &group.numbers].concat();
        let command = group.command("scancel", "SCANCEL_", &arguments);
        if os::output_of(&command, SCANCEL_PATIENCE).is_none() {
            let mut line = String::from("scancel");
            if let Some(cluster) = group.cluster {
                line += &format!(" --clusters={cluster}");
            }
            failed.push(format!("`{line} {}`", group.numbers.join(" ")));
        }
    }
    if !failed.is_empty() {
        let commands = text::and_list(&failed);
        bail!("scancel failed, so jobs may be left. Run {commands}");
    }
    Ok(())
}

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
    use proptest::prelude::*;

    #[test]
    fn sbatch_may_name_a_cluster_after_the_id() {
        let id = parse_submitted("Welcome\n12;west\n").unwrap();
        assert_eq!(id.to_string(), "12 on west");
    }

    #[test]
    fn the_heading_of_a_cluster_is_no_job() {
        let queue = parse_queue("CLUSTER: west\n12_0|RUNNING|None\n", Some("west"));
        let element = parse_submitted("12;west").unwrap().element(0);
        assert_eq!(queue, SlurmQueue::from([(element, QueueState::Running)]));
    }

    proptest! {
        #![proptest_config(crate::seeded())]
        #[test]
        fn a_submitted_id_is_always_a_number(stdout in "([0-9]|;|\\n| |é|job){0,12}") {
            if let Some(id) = parse_submitted(&stdout) {
                prop_assert!(id.number.parse::<u64>().is_ok());
            }
        }
    }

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
