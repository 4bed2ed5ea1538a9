//! Which ranks a run should have checked, and which it did.

use super::account;
use super::run::{Part, RunFolder, Start};
use crate::knowledge::LAUNCHERS;
use crate::model::{Note, NoteCode, Rank, RankState, Report, Run};
use crate::rundir::{self, Engine, Place, Plan};
use crate::{os, text};
use std::collections::{BTreeMap, BTreeSet};
use std::io::{Read, Seek, SeekFrom};

/// A world size past this comes from a damaged file.
const MOST_RANKS: u32 = 1 << 20;

/// The ranks that the job has. With `own_only`, those that this node's launcher was to start.
fn expected(run: &RunFolder, plan: &Plan, own_only: bool) -> BTreeSet<u32> {
    let mut ranks: BTreeSet<u32> = run.starts.iter().map(|start| start.rank).collect();
    let places = || run.starts.iter().map(|start| &start.status.place);
    let per_node = !plan.spans_nodes
        && plan.launchers.first().is_none_or(|name| {
            LAUNCHERS
                .named(name)
                .is_some_and(|launcher| launcher.one_per_node)
        });
    let world = places().filter_map(|place| place.world_size).max();
    if own_only && plan.launchers.is_empty() {
    } else if let Some(place) =
        places().find(|place| own_only && per_node && place.local_size.is_some())
    {
        let first = place
            .rank
            .unwrap_or(0)
            .saturating_sub(place.local_rank.unwrap_or(0));
        ranks.extend(first..first.saturating_add(place.local_size.unwrap_or(0).min(MOST_RANKS)));
    } else {
        // accelerate starts one process, whatever it was asked for, when it finds fewer than two GPUs.
        let asked = plan.ranks_asked.filter(|_| {
            ranks.is_empty() || !plan.any_launcher(|launcher| launcher.may_start_fewer)
        });
        ranks.extend(0..world.or(asked).unwrap_or(0).min(MOST_RANKS));
    }
    if ranks.is_empty() {
        BTreeSet::from([0])
    } else {
        ranks
    }
}

/// The ranks that one of several launches lacks. Within a launch, no two cutriage processes start the same rank.
fn missing_from_a_launch(run: &RunFolder) -> BTreeSet<u32> {
    let mut by_part: BTreeMap<&str, Vec<&Place>> = BTreeMap::new();
    run.starts.iter().for_each(|start| {
        by_part
            .entry(&start.status.part)
            .or_default()
            .push(&start.status.place)
    });
    let mut parts: Vec<&Part> = run.parts.iter().collect();
    parts.sort_by_key(|part| &part.plan.started);
    // Each launch's profile and world size, and its ranks with their restarts.
    let mut launches: Vec<(_, BTreeSet<(u32, u32)>)> = Vec::new();
    for part in parts {
        let Some(places) = by_part.get(rundir::name_of(&part.folder).as_str()) else {
            continue;
        };
        let shape = (
            &part.plan.profile,
            places.iter().filter_map(|place| place.world_size).max(),
        );
        let started = places
            .iter()
            .filter_map(|place| Some((place.rank?, place.restart)))
            .collect();
        match launches
            .iter_mut()
            .rfind(|(other, theirs)| *other == shape && theirs.is_disjoint(&started))
        {
            Some((_, theirs)) => theirs.extend(started),
            None => launches.push((shape, started)),
        }
    }
    let missing =
        launches
            .iter()
            .filter(|_| launches.len() > 1)
            .flat_map(|((_, world), started)| {
                (0..world.unwrap_or(0).min(MOST_RANKS)).filter(|rank| {
                    started
                        .range((*rank, 0)..=(*rank, u32::MAX))
                        .next()
                        .is_none()
                })
            });
    missing.collect()
}

/// Why one start of a rank is not proof. `is_last` is false for one that the launcher restarted.
fn gaps_of(start: &Start, is_last: bool, stopped: bool) -> Vec<Note> {
    let status = &start.status;
    if let Some(reason) = &status.not_started {
        return vec![Note::new(NoteCode::NotStarted, reason)];
    }
    let mut gaps = start.gaps.clone();
    // A start that died before any CUDA call and was then repeated left no GPU work unchecked.
    gaps.retain(|gap| is_last || gap.code != NoteCode::NoCudaCall);
    for gap in gaps
        .iter_mut()
        .filter(|gap| gap.code == NoteCode::NoCudaCall)
    {
        if !status.injected {
            *gap = Note::new(
                NoteCode::NotInjected,
                "the sanitizer's library was not loaded in the program",
            )
            .with_fix(
                "A statically linked or setuid program cannot be checked; link it dynamically.",
            );
        } else if !status.gpu_visible {
            *gap = Note::new(
                NoteCode::NoGpu,
                format!(
                    "no GPU is visible on {}, so the sanitizer had no CUDA call to attach to",
                    status.host
                ),
            );
            gap.fix = Some(
                "Run it on a machine with a GPU; in a container, start it with --gpus all.".into(),
            );
        }
    }
    if !status.escaped.is_empty() {
        let note = Note::new(
            NoteCode::Escaped,
            format!(
                "{} did GPU work, or started some, out of the sanitizer's sight",
                text::and_list(&status.escaped)
            ),
        );
        gaps.push(
            note.with_fix("Put cutriage directly in front of that command, inside the script."),
        );
    }
    let killed = status
        .signal
        .map(|signal| format!("was killed by {}", os::signal_name(signal)));
    if let Some(how) = killed
        .or(status
            .exit_code
            .is_none()
            .then(|| "has no recorded end".into()))
        .filter(|_| is_last && !stopped)
    {
        gaps.retain(|gap| gap.code != NoteCode::Crashed);
        gaps.push(Note::new(
            NoteCode::Crashed,
            format!("the program {how}, and is not checked past that point"),
        ));
    }
    gaps
}

fn last_output(start: &Start) -> Option<String> {
    let mut file = rundir::OUTPUT
        .iter()
        .rev()
        .find_map(|name| std::fs::File::open(start.folder.join(name)).ok())?;
    let mut tail = Vec::new();
    file.seek(SeekFrom::Start(
        file.metadata().ok()?.len().saturating_sub(4096),
    ))
    .and_then(|_| file.read_to_end(&mut tail))
    .ok()?;
    let tail = String::from_utf8_lossy(&tail);
    let last = tail
        .rsplit(['\n', '\r'])
        .map(text::printable)
        .find(|line| !line.trim().is_empty())?;
    Some(text::clip(last.trim(), 200).into_owned())
}

fn never_reported(plan: &Plan, none_did: bool) -> Note {
    let fix = match (plan.spans_nodes, none_did) {
        (true, _) => {
            "cutriage and the run folder must be visible, at the same paths, on every node."
        }
        (false, true) => {
            "The launcher failed before it started any, or did not use cutriage's wrapper. `cutriage --dry-run` shows the command."
        }
        (false, false) => {
            "If they ran on other nodes, copy those run folders here and merge them: cutriage report DIR1 DIR2."
        }
    };
    Note::new(NoteCode::NeverReported, "never reported").with_fix(fix)
}

/// Fills in the report's ranks and their gaps, and returns the count in words.
pub(super) fn cover(
    run: &RunFolder,
    plan: &Plan,
    own_only: bool,
    summary: &Run,
    report: &mut Report,
) -> String {
    let mut by_rank: BTreeMap<u32, Vec<&Start>> = expected(run, plan, own_only)
        .into_iter()
        .map(|rank| (rank, Vec::new()))
        .collect();
    run.starts
        .iter()
        .for_each(|start| by_rank.entry(start.rank).or_default().push(start));
    let is_tree = plan.launchers.is_empty()
        && run
            .starts
            .iter()
            .all(|start| start.status.place.rank.is_none());
    let (sometimes_missing, plans) = (missing_from_a_launch(run), run.plans());
    for (number, mut starts) in by_rank {
        // Each cutriage has its own --ranks.
        let selects = |start: &&Start| {
            plans
                .get(&start.status.part)
                .unwrap_or(&plan)
                .selects(number)
        };
        let is_selected = if starts.is_empty() {
            plan.selects(number) || plans.values().any(|plan| plan.selects(number))
        } else {
            starts.iter().any(selects)
        };
        starts.retain(|start| !is_selected || selects(start));
        starts.sort_by_key(|start| start.status.place.restart);
        let mut rank = Rank {
            rank: number,
            ..Rank::default()
        };
        let mut gaps = Vec::new();
        if let Some(last) = starts.last() {
            let restart = |start: &Start| start.status.place.restart;
            gaps.extend(starts.iter().flat_map(|start| {
                gaps_of(start, restart(start) == restart(last), run.stop().is_some())
            }));
            rank.injected = starts.iter().all(|start| start.status.injected);
            (rank.exit_code, rank.restarts, rank.host) = (
                last.status.exit_code,
                restart(last),
                Some(last.status.host.clone()),
            );
            rank.last_output = last_output(last).filter(|_| summary.timed_out);
            gaps.extend(sometimes_missing.contains(&number).then(|| {
                Note::new(NoteCode::NeverReported, "never reported in one of the separate runs here")
                    .with_fix("Give each run its own --out and --run-id, and report on one run's folders at a time.")
            }));
        } else {
            gaps.push(never_reported(plan, run.starts.is_empty()));
        }
        if is_selected {
            rank.checked = plan.engine == Engine::Sanitizer && account::is_checked(&gaps);
            rank.state = if rank.checked {
                RankState::Clean
            } else {
                RankState::Unchecked
            };
            rank.reason = gaps
                .first()
                .filter(|_| !rank.checked)
                .map(|gap| gap.message.clone());
            // The wrapper's own error says it all.
            let gaps = gaps.into_iter().filter(|_| summary.error.is_none());
            gaps.for_each(|gap| gap.add_to(&mut report.gaps, Some(number).filter(|_| !is_tree)));
        } else {
            (rank.state, rank.reason) = (RankState::Skipped, Some("left out by --ranks".into()));
        }
        report.ranks.push(rank);
    }
    let missing: Vec<u32> = plan
        .only_ranks
        .iter()
        .flatten()
        .copied()
        .filter(|asked| !report.ranks.iter().any(|rank| rank.rank == *asked))
        .collect();
    let world = run
        .starts
        .iter()
        .filter_map(|start| start.status.place.world_size)
        .max()
        .unwrap_or(0);
    let missing: Vec<u32> = missing
        .into_iter()
        .filter(|asked| *asked >= world)
        .collect();
    if !missing.is_empty() {
        report.gaps.push(
            Note::new(
                NoteCode::NoSuchRank,
                format!(
                    "--ranks names {}, which this job does not have",
                    text::rank_list(&missing)
                ),
            )
            .with_fix("Ranks count from 0."),
        );
    }
    if own_only && (report.ranks.len() as u32) < world {
        let note = Note::new(
            NoteCode::OtherNodes,
            format!(
                "this covers {} of the job's {world} ranks; the others run elsewhere",
                report.ranks.len()
            ),
        );
        report.warnings.push(note.with_fix(
            "`cutriage report` on the shared folder, or on each node's folders together, judges the whole job.",
        ));
    }
    mark_faults(report);
    let (checked, all) = (
        report.ranks.iter().filter(|rank| rank.checked).count(),
        report.ranks.len(),
    );
    match is_tree {
        true if checked == all => text::count(all, "process tree"),
        true => format!("{checked} of {}", text::count(all, "process tree")),
        false => format!("{checked} of {all} ranks"),
    }
}

pub(super) fn mark_faults(report: &mut Report) {
    let faulted: BTreeSet<u32> = report
        .findings
        .iter()
        .flat_map(|finding| finding.ranks.iter().copied())
        .collect();
    report
        .ranks
        .iter_mut()
        .filter(|rank| faulted.contains(&rank.rank))
        .for_each(|rank| rank.state = RankState::Fault);
}
