//! Which ranks a run should have checked, and which it did.

use super::failure::{self, Failures};
use super::folder::{RunFolder, Start};
use super::launches::{self, MOST_RANKS};
use super::workers;
use crate::analysis::account;
use crate::knowledge::LAUNCHERS;
use crate::model::{Coverage, CoverageUnit, Note, NoteCode, Rank, RankState, Report, Run};
use crate::rundir::{self, Engine, Plan, Status};
use crate::{os, text};
use std::collections::{BTreeMap, BTreeSet};

/// The ranks that a report must account for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum RankScope {
    WholeJob,
    /// Those that one cutriage's launcher was to start.
    OwnPart,
}

/// The ranks that the job has, whether they reported or not.
fn expected(run: &RunFolder, scope: RankScope) -> BTreeSet<u32> {
    let plan = run.plan();
    let mut ranks: BTreeSet<u32> = run.starts.iter().map(|start| start.rank).collect();
    let local = run
        .statuses()
        .map(|status| &status.place)
        .find(|place| place.local_size.is_some());
    if scope == RankScope::OwnPart && plan.launchers.is_empty() {
        // Something outside started this process as one rank, and the others have their own cutriage.
    } else if scope == RankScope::OwnPart
        && starts_only_local_ranks(plan)
        && let Some(place) = local
    {
        let first = place
            .rank
            .unwrap_or(0)
            .saturating_sub(place.local_rank.unwrap_or(0));
        let count = place.local_size.unwrap_or(0).min(MOST_RANKS);
        ranks.extend(first..first.saturating_add(count));
    } else {
        let mut asked = plan.ranks_asked;
        if !ranks.is_empty() && plan.any_launcher(|launcher| launcher.may_start_fewer) {
            asked = None;
        }
        ranks.extend(0..run.world_size().or(asked).unwrap_or(0).min(MOST_RANKS));
    }
    if ranks.is_empty() {
        ranks.insert(0);
    }
    ranks
}

fn starts_only_local_ranks(plan: &Plan) -> bool {
    let outermost = plan
        .launchers
        .first()
        .and_then(|name| LAUNCHERS.named(name));
    !plan.spans_nodes && outermost.is_some_and(|launcher| launcher.one_per_node)
}

/// Fills in the report's ranks and their gaps, and returns how many were checked.
pub fn cover(run: &RunFolder, scope: RankScope, summary: &Run, report: &mut Report) -> Coverage {
    let mut by_rank: BTreeMap<u32, Vec<&Start>> = BTreeMap::new();
    for number in expected(run, scope) {
        by_rank.insert(number, Vec::new());
    }
    for start in &run.starts {
        by_rank.entry(start.rank).or_default().push(start);
    }
    let is_tree =
        run.plan().launchers.is_empty() && run.statuses().all(|status| status.place.rank.is_none());
    let audit = RankAudit {
        run,
        summary,
        failures: Failures::among(&run.starts),
        sometimes_missing: launches::missing_from_a_launch(run),
    };
    for (number, starts) in by_rank {
        let audited = audit.rank(number, starts);
        report.ranks.push(audited.rank);
        // The wrapper's own error says it all.
        if summary.error.is_none() {
            for gap in audited.gaps {
                gap.add_to(&mut report.gaps, if is_tree { None } else { Some(number) });
            }
        }
    }
    note_absent_ranks(run, scope, report);
    Coverage {
        unit: if run.statuses().any(|status| status.place.is_worker) {
            CoverageUnit::DriverAndWorkers
        } else if is_tree {
            CoverageUnit::ProcessTrees
        } else {
            CoverageUnit::Ranks
        },
        checked: report.ranks.iter().filter(|rank| rank.checked).count() as u32,
        total: report.ranks.len() as u32,
        ..Coverage::default()
    }
}

struct RankAudit<'a> {
    run: &'a RunFolder,
    summary: &'a Run,
    failures: Failures,
    /// Ranks that one of several launches in the folder lacks.
    sometimes_missing: BTreeSet<u32>,
}

struct AuditedRank {
    rank: Rank,
    gaps: Vec<Note>,
}

impl RankAudit<'_> {
    /// Each cutriage has its own --ranks.
    fn is_selected(&self, start: &Start) -> bool {
        self.run.plan_of(start).selects(start.rank)
    }

    fn rank(&self, number: u32, mut starts: Vec<&Start>) -> AuditedRank {
        let is_selected = if starts.is_empty() {
            self.run.plan().selects(number)
                || self.run.parts.iter().any(|part| part.plan.selects(number))
        } else {
            starts.iter().any(|start| self.is_selected(start))
        };
        if is_selected {
            starts.retain(|start| self.is_selected(start));
        }
        starts.sort_by_key(|start| start.status.place.restart);
        let mut rank = self.describe(number, &starts);
        if !is_selected {
            rank.state = RankState::Skipped;
            rank.reason = Some("left out by --ranks".into());
            return AuditedRank {
                rank,
                gaps: Vec::new(),
            };
        }
        let gaps = self.gaps_of_rank(number, &starts);
        let had_sanitizer = starts
            .iter()
            .all(|start| self.run.plan_of(start).engine == Engine::Sanitizer);
        rank.checked = had_sanitizer && account::is_checked(&gaps);
        if !rank.checked {
            rank.reason = gaps.first().map(|gap| gap.message.clone());
        } else if starts.last().is_some_and(|last| ended_early(last)) {
            rank.state = RankState::Stopped;
        } else {
            rank.state = RankState::Clean;
        }
        AuditedRank { rank, gaps }
    }

    fn describe(&self, number: u32, starts: &[&Start]) -> Rank {
        let Some(last) = starts.last() else {
            return Rank {
                rank: number,
                ..Rank::default()
            };
        };
        Rank {
            rank: number,
            injected: starts.iter().all(|start| start.status.injected),
            exit_code: last.status.exit_code,
            restarts: last.status.place.restart,
            host: Some(last.status.host.clone()),
            last_output: if self.summary.timed_out {
                last_output(last)
            } else {
                None
            },
            ..Rank::default()
        }
    }

    fn gaps_of_rank(&self, number: u32, starts: &[&Start]) -> Vec<Note> {
        let Some(last) = starts.last() else {
            return vec![never_reported(self.run)];
        };
        let mut gaps = Vec::new();
        for start in starts {
            gaps.extend(self.gaps_of_start(start, last.status.place.restart));
        }
        if self.sometimes_missing.contains(&number) {
            let fix = "Give each run its own --out and --run-id, and report on one run's folders at a time.";
            gaps.push(
                Note::new(
                    NoteCode::NeverReported,
                    "never reported in one of the separate runs here",
                )
                .with_fix(fix),
            );
        }
        gaps
    }

    /// Why one start of a rank is not proof.
    fn gaps_of_start(&self, start: &Start, last_restart: u32) -> Vec<Note> {
        let status = &start.status;
        if let Some(reason) = &status.not_started {
            return vec![Note::new(NoteCode::NotStarted, reason)];
        }
        let was_repeated = status.place.restart < last_restart;
        let mut gaps = Vec::new();
        for gap in &start.gaps {
            match gap.code {
                // A start that died before any CUDA call and was then repeated left no GPU work unchecked.
                NoteCode::NoCudaCall if was_repeated => {}
                NoteCode::NoCudaCall => {
                    gaps.push(why_no_cuda_call(status).unwrap_or_else(|| gap.clone()))
                }
                _ => gaps.push(gap.clone()),
            }
        }
        if !status.escaped.is_empty() {
            let who = text::and_list(&status.escaped);
            let message =
                format!("{who} did GPU work, or started some, out of the sanitizer's sight");
            let fix = if status
                .escaped
                .iter()
                .all(|who| who.ends_with(rundir::JOINED_CLUSTER))
            {
                "Its workers are reached through cutriage's Python hook, so leave that on, and start the job on one of the cluster's nodes."
            } else {
                "Put cutriage directly in front of that command, inside the script."
            };
            gaps.push(Note::new(NoteCode::Escaped, message).with_fix(fix));
        }
        if self.failures.is_accounted_for(start) || workers::was_dismissed(start) {
            gaps.retain(|gap| gap.code != NoteCode::Crashed);
        } else if !was_repeated
            && self.run.stop().is_none()
            && let Some(crash) = crash_of(status)
        {
            gaps.retain(|gap| gap.code != NoteCode::Crashed);
            gaps.push(crash);
        }
        gaps
    }
}

/// Whether a rank that was checked did not get to the end of its GPU work.
fn ended_early(start: &Start) -> bool {
    failure::was_stopped(start) || start.status.signal.is_some() || start.result.ended_context
}

fn crash_of(status: &Status) -> Option<Note> {
    let how = match (status.signal, status.exit_code) {
        (Some(signal), _) => format!("was killed by {}", os::signal_name(signal)),
        (None, None) => "has no recorded end".into(),
        (None, Some(_)) => return None,
    };
    Some(Note::new(
        NoteCode::Crashed,
        format!("the program {how}, and is not checked past that point"),
    ))
}

/// What the wrapper saw that explains why the sanitizer never attached.
fn why_no_cuda_call(status: &Status) -> Option<Note> {
    if !status.injected {
        let fix = "A statically linked or setuid program cannot be checked; link it dynamically.";
        return Some(
            Note::new(
                NoteCode::NotInjected,
                "the sanitizer's library was not loaded in the program",
            )
            .with_fix(fix),
        );
    }
    if !status.gpu_visible {
        let message = format!(
            "no GPU is visible on {}, so the sanitizer had no CUDA call to attach to",
            status.host
        );
        let fix = "Run it on a machine with a GPU; in a container, start it with --gpus all.";
        return Some(Note::new(NoteCode::NoGpu, message).with_fix(fix));
    }
    None
}

fn never_reported(run: &RunFolder) -> Note {
    let fix = if run.stop().is_some() && run.starts.is_empty() {
        "The job was ended before its launcher had started any rank."
    } else if run.plan().spans_nodes && run.starts.is_empty() {
        "If the launcher failed or was still waiting for its nodes, its own output says so. Otherwise, make cutriage and the run folder visible, at the same paths, on every node."
    } else if run.plan().spans_nodes {
        "cutriage and the run folder must be visible, at the same paths, on every node."
    } else if run.starts.is_empty() {
        "The launcher failed before it started any, or did not use cutriage's wrapper. `cutriage --dry-run` shows the command."
    } else {
        "If they ran on other nodes, copy those run folders here and merge them: cutriage report DIR1 DIR2."
    };
    Note::new(NoteCode::NeverReported, "never reported").with_fix(fix)
}

/// Notes the ranks that --ranks names in vain, and those that run on other nodes.
fn note_absent_ranks(run: &RunFolder, scope: RankScope, report: &mut Report) {
    let world_size = run.world_size().unwrap_or(0);
    let mut unknown = run.plan().only_ranks.clone().unwrap_or_default();
    unknown.retain(|asked| {
        *asked >= world_size && !report.ranks.iter().any(|rank| rank.rank == *asked)
    });
    if !unknown.is_empty() {
        let message = format!(
            "--ranks names {}, which this job does not have",
            text::rank_list(&unknown)
        );
        report
            .gaps
            .push(Note::new(NoteCode::NoSuchRank, message).with_fix("Ranks count from 0."));
    }
    let own = report.ranks.len() as u32;
    if scope == RankScope::OwnPart && own < world_size {
        let message =
            format!("this covers {own} of the job's {world_size} ranks; the others run elsewhere");
        let fix = "`cutriage report` on the shared folder, or on each node's folders together, judges the whole job.";
        report
            .warnings
            .push(Note::new(NoteCode::OtherNodes, message).with_fix(fix));
    }
}

fn last_output(start: &Start) -> Option<String> {
    const TAIL_BYTES: u64 = 4096;
    let mut newest_first = rundir::OUTPUT.iter().rev();
    let tail =
        newest_first.find_map(|name| rundir::read_tail(&start.folder.join(name), TAIL_BYTES))?;
    let mut lines = tail.rsplit(['\n', '\r']).map(text::printable);
    let last = lines.find(|line| !line.trim().is_empty())?;
    Some(text::clip(last.trim(), 200).into_owned())
}
