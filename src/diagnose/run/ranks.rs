//! Which ranks a run should have checked, and which it did.

use super::failure::Failures;
use super::folder::{RunFolder, Start};
use super::{failure, folder, workers};
use crate::base::{os, text};
use crate::judge::Gaps;
use crate::knowledge::LAUNCHERS;
use crate::model::{
    Coverage, CoverageUnit, Excuse, MOST_RANKS, Note, NoteCode, PlannedStop, Rank, RankState, Run,
};
use crate::rundir;
use crate::rundir::{Engine, Plan, Status};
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

/// A job's ranks, with what they leave unchecked.
pub struct RankAccount {
    pub ranks: Vec<Rank>,
    pub gaps: Gaps,
    pub coverage: Coverage,
}

/// `died_by_itself` says that the program failed for a reason that a GPU would not have changed.
pub fn account_for(
    run: &RunFolder,
    scope: RankScope,
    summary: &Run,
    died_by_itself: bool,
) -> RankAccount {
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
        sometimes_missing: folder::missing_from_a_launch(run),
        has_workers: run.statuses().any(|status| status.place.is_worker),
        died_by_itself,
    };
    let mut ranks = Vec::new();
    let mut gaps = Gaps::default();
    for (number, starts) in by_rank {
        let audited = audit.rank(number, starts);
        ranks.push(audited.rank);
        gaps.append_for_rank(audited.gaps, if is_tree { None } else { Some(number) });
    }
    if summary.error.is_some() {
        gaps.consider(Excuse::OwnError);
    }
    if let Some(gap) = ranks_named_in_vain(run, &ranks) {
        gaps.push(gap);
    }
    let coverage = Coverage {
        unit: if audit.has_workers {
            CoverageUnit::DriverAndWorkers
        } else if is_tree {
            CoverageUnit::ProcessTrees
        } else {
            CoverageUnit::Ranks
        },
        checked: ranks.iter().filter(|rank| rank.checked).count() as u32,
        total: ranks.len() as u32,
        ..Coverage::default()
    };
    RankAccount {
        ranks,
        gaps,
        coverage,
    }
}

struct RankAudit<'a> {
    run: &'a RunFolder,
    summary: &'a Run,
    failures: Failures,
    /// Ranks that one of several launches in the folder lacks.
    sometimes_missing: BTreeSet<u32>,
    has_workers: bool,
    died_by_itself: bool,
}

struct AuditedRank {
    rank: Rank,
    gaps: Gaps,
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
                gaps: Gaps::default(),
            };
        }
        let gaps = self.gaps_of_rank(number, &starts);
        let had_sanitizer = starts
            .iter()
            .all(|start| self.run.plan_of(start).engine == Engine::Sanitizer);
        rank.checked = had_sanitizer && gaps.leave_it_checked();
        if !rank.checked {
            rank.reason = gaps.open().first().map(|gap| gap.message.clone());
        } else if starts.last().is_some_and(|last| self.ended_early(last)) {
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

    fn gaps_of_rank(&self, number: u32, starts: &[&Start]) -> Gaps {
        let Some(last) = starts.last() else {
            return Gaps::of(vec![never_reported(self.run)]);
        };
        let mut gaps = Gaps::default();
        for start in starts {
            gaps.append(self.gaps_of_start(start, last.status.place.restart));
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
    fn gaps_of_start(&self, start: &Start, last_restart: u32) -> Gaps {
        let status = &start.status;
        if let Some(reason) = &status.not_started {
            return Gaps::of(vec![Note::new(NoteCode::NotStarted, reason)]);
        }
        let was_repeated = status.place.restart < last_restart;
        let others_did_the_work = was_repeated || workers::is_a_driver(start, self.has_workers);
        let was_ended = self.failures.is_accounted_for(start) || workers::was_dismissed(start);
        // The wrapper's account of a crash is closer than the sanitizer's.
        let crash =
            crash_of(status).filter(|_| was_ended || (!was_repeated && self.run.stop().is_none()));
        let mut gaps = Gaps::default();
        for gap in &start.gaps {
            match gap.code {
                NoteCode::NoCudaCall if !others_did_the_work => {
                    gaps.push(self.why_no_cuda_call(status, gap))
                }
                NoteCode::Crashed if crash.is_some() => {}
                _ => gaps.push(gap.clone()),
            }
        }
        if start.result.ended_context {
            gaps.consider(Excuse::DeadContext);
        }
        let had_sanitizer = self.run.plan_of(start).engine == Engine::Sanitizer;
        let escapes = escapes_of(status).filter(|_| had_sanitizer);
        // A dead context does not account for every crash, so these come after it has been considered.
        gaps.append(Gaps::of(escapes.into_iter().chain(crash).collect()));
        if others_did_the_work {
            gaps.consider(Excuse::GpuWasReached);
        }
        if was_ended || self.was_stopped_as_planned(start) {
            gaps.consider(if start.result.ended_context {
                Excuse::DeadContext
            } else {
                Excuse::EndedFromOutside
            });
        }
        gaps
    }

    fn was_stopped_as_planned(&self, start: &Start) -> bool {
        self.summary.stopped_after.is_some() && failure::follows_a_peer(start)
    }

    /// Whether a rank that was checked did not get to the end of its GPU work. A server has no end but its stop.
    fn ended_early(&self, start: &Start) -> bool {
        let has_served = self.was_stopped_as_planned(start)
            && self.summary.stopped_after != Some(PlannedStop::Step);
        let was_stopped = failure::was_stopped(start) || start.status.signal.is_some();
        (was_stopped && !has_served) || start.result.ended_context
    }

    /// What the wrapper saw that explains why the sanitizer never attached.
    fn why_no_cuda_call(&self, status: &Status, sanitizers_words: &Note) -> Note {
        if !status.injected {
            let fix =
                "A statically linked or setuid program cannot be checked; link it dynamically.";
            return Note::new(
                NoteCode::NotInjected,
                "the sanitizer's library was not loaded in the program",
            )
            .with_fix(fix);
        }
        if self.died_by_itself {
            return Note::new(
                NoteCode::NoCudaCall,
                "the program failed before the sanitizer saw a CUDA call",
            );
        }
        if !status.gpu_visible {
            let message = format!(
                "no GPU is visible on {}, so the sanitizer had no CUDA call to attach to",
                status.host
            );
            let fix = "Run it on a machine with a GPU; in a container, start it with --gpus all.";
            return Note::new(NoteCode::NoGpu, message).with_fix(fix);
        }
        sanitizers_words.clone()
    }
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

fn escapes_of(status: &Status) -> Option<Note> {
    if status.escaped.is_empty() {
        return None;
    }
    let who = text::and_list(&status.escaped);
    let message = format!("{who} did GPU work, or started some, out of the sanitizer's sight");
    let fix = if status
        .escaped
        .iter()
        .all(|who| who.ends_with(rundir::JOINED_CLUSTER))
    {
        "Its workers are reached through cutriage's Python hook, so leave that on, and start the job on one of the cluster's nodes."
    } else {
        "Put cutriage directly in front of that command, inside the script."
    };
    Some(Note::new(NoteCode::Escaped, message).with_fix(fix))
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

fn ranks_named_in_vain(run: &RunFolder, ranks: &[Rank]) -> Option<Note> {
    let world_size = run.world_size().unwrap_or(0);
    let mut unknown = run.plan().only_ranks.clone()?;
    unknown.retain(|asked| *asked >= world_size && !ranks.iter().any(|rank| rank.rank == *asked));
    if unknown.is_empty() {
        return None;
    }
    let message = format!(
        "--ranks names {}, which this job does not have",
        text::rank_list(&unknown)
    );
    Some(Note::new(NoteCode::NoSuchRank, message).with_fix("Ranks count from 0."))
}

/// For a report on only `own` of the job's ranks.
pub fn on_other_nodes(run: &RunFolder, own: u32) -> Option<Note> {
    let world_size = run.world_size().filter(|size| own < *size)?;
    let message =
        format!("this covers {own} of the job's {world_size} ranks; the others run elsewhere");
    let fix = "`cutriage report` on the shared folder, or on each node's folders together, judges the whole job.";
    Some(Note::new(NoteCode::OtherNodes, message).with_fix(fix))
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
