//! From what is known of each rank to the suspects. A rank is named only on evidence.
//! Also, whether one of our own settings could be the cause.

use super::seen::{SeenJob, SeenRank};
use super::waits::{Blocker, HoldUp, Wait};
use super::{collectives, seen, waits, wording};
use crate::model::{Hang, HangGroup, HangKind, LAUNCH_BLOCKING, NoteCode, ReportData, Run};
use std::collections::{BTreeSet, HashMap};

/// A blocker that is not itself waiting for someone, and the collective that it holds up.
struct Culprit<'a> {
    blocker: &'a Blocker,
    wait: &'a Wait,
}

pub fn diagnose(job: &SeenJob) -> Hang {
    let mut hang = Hang {
        groups: seen::groups_of(job),
        unknown: job.unknown_ranks(),
        ..Hang::default()
    };
    let waits = waits::find(job);
    if is_making_progress(job, &waits) {
        hang.kind = HangKind::Progress;
        hang.summary = wording::PROGRESS.into();
    } else if waits.is_empty() {
        explain_by_stacks(job, &mut hang);
    } else {
        explain_by_collectives(job, &waits, &mut hang);
    }
    seen::sort_groups(&mut hang);
    hang
}

/// A time-out can catch a healthy job anywhere, also with one rank late for a collective.
fn is_making_progress(job: &SeenJob, waits: &[Wait]) -> bool {
    if waits.is_empty() {
        let is_busy = |seen: &&SeenRank| seen.sample.moved || seen.printed;
        let busy = job.ranks.values().filter(is_busy).count();
        let running = job.ranks.values().filter(|seen| !seen.has_ended()).count();
        return job.ranks.values().any(SeenRank::is_making_progress) || 2 * busy > running;
    }
    let moves = |rank: &u32| {
        job.ranks
            .get(rank)
            .is_some_and(SeenRank::is_making_progress)
    };
    let can_finish = |wait: &Wait| {
        let has_lost_a_rank = wait
            .blockers
            .iter()
            .any(|blocker| blocker.reason == HoldUp::Ended);
        let is_moving = wait.waiting.iter().any(moves)
            || wait.blockers.iter().any(|blocker| moves(&blocker.rank));
        is_moving && !has_lost_a_rank
    };
    // The rest may be waiting for ranks that are in one which will finish.
    waits.iter().any(can_finish)
}

/// Follows the waiting through overlapping groups, to the ranks at its end.
fn culprits<'a>(job: &SeenJob, waits: &'a [Wait]) -> Vec<Culprit<'a>> {
    let mut waits_of: HashMap<u32, Vec<&Wait>> = HashMap::new();
    for wait in waits {
        for rank in &wait.waiting {
            waits_of.entry(*rank).or_default().push(wait);
        }
    }
    let mut culprits = Vec::new();
    for wait in waits {
        for blocker in &wait.blockers {
            let own_waits = waits_of.get(&blocker.rank).map_or(&[][..], Vec::as_slice);
            let is_culprit = match blocker.reason {
                HoldUp::Ended | HoldUp::CalledAnother(_) => true,
                HoldUp::Absent | HoldUp::Elsewhere => own_waits.is_empty(),
                HoldUp::Behind(_) => !own_waits.iter().any(|own| own.is_held_up()),
                HoldUp::Unknown => false,
            };
            if is_culprit {
                culprits.push(Culprit { blocker, wait });
            }
        }
    }
    // One that is in a send or a receive may well be waiting for one of the others.
    let waits_for_a_peer = |culprit: &Culprit| {
        let waits_in = job.ranks[&culprit.blocker.rank].waits_in();
        waits_in.is_some_and(collectives::is_point_to_point)
    };
    if !culprits.iter().all(waits_for_a_peer) {
        culprits.retain(|culprit| !waits_for_a_peer(culprit));
    }
    culprits
}

fn kind_of(reason: &HoldUp) -> HangKind {
    match reason {
        HoldUp::Ended => HangKind::Ended,
        HoldUp::CalledAnother(_) => HangKind::Mismatch,
        HoldUp::Absent | HoldUp::Elsewhere | HoldUp::Behind(_) => HangKind::Missing,
        HoldUp::Unknown => HangKind::Unexplained,
    }
}

fn explain_by_collectives(job: &SeenJob, waits: &[Wait], hang: &mut Hang) {
    let culprits = culprits(job, waits);
    if culprits.is_empty() {
        return explain_without_suspect(job, waits, hang);
    }
    let suspects: BTreeSet<u32> = culprits
        .iter()
        .map(|culprit| culprit.blocker.rank)
        .collect();
    hang.suspects = suspects.into_iter().collect();
    // A dead rank explains more than a late one, so the headline goes to it.
    let ended = culprits
        .iter()
        .find(|culprit| culprit.blocker.reason == HoldUp::Ended);
    let first = ended.unwrap_or(&culprits[0]);
    let mut alike = Vec::new();
    for culprit in &culprits {
        if std::ptr::eq(culprit.wait, first.wait)
            && is_alike(&culprit.blocker.reason, &first.blocker.reason)
        {
            alike.push(culprit.blocker.rank);
        }
    }
    hang.kind = kind_of(&first.blocker.reason);
    let example = wording::held_up(job, &alike, &first.blocker.reason, first.wait);
    hang.summary = wording::with_all_suspects(example, &alike, &hang.suspects);
}

fn is_alike(one: &HoldUp, other: &HoldUp) -> bool {
    let never_joined = |reason: &HoldUp| matches!(reason, HoldUp::Absent | HoldUp::Elsewhere);
    one == other || (never_joined(one) && never_joined(other))
}

fn explain_without_suspect(job: &SeenJob, waits: &[Wait], hang: &mut Hang) {
    if let Some(wait) = waits.iter().find(|wait| !wait.tie.is_empty()) {
        hang.kind = HangKind::Tie;
        hang.summary = wording::disagreement(&wait.tie);
        return;
    }
    if job.may_have_more_ranks && job.ranks.len() == 1 {
        hang.summary = wording::only_one_heard(&waits[0]);
        return;
    }
    for wait in waits {
        let mut silent = Vec::new();
        for blocker in &wait.blockers {
            if blocker.reason == HoldUp::Unknown {
                silent.push(blocker.rank);
            }
        }
        if !silent.is_empty() {
            hang.summary = wording::waits_beside_unknown(wait, &silent);
            if silent.len() < wait.waiting.len() {
                hang.odd_ones_out = silent;
            }
            return;
        }
    }
    if let Some(wait) = waits.iter().find(|wait| !wait.is_held_up()) {
        if wait.waiting.len() == job.world_size as usize {
            hang.kind = HangKind::SamePlace;
            hang.summary = wording::all_ranks_joined(job, wait);
        } else {
            hang.summary = wording::all_members_joined(wait);
        }
        return;
    }
    // Every blocker is itself blocked, so the waiting goes round in a circle.
    hang.kind = HangKind::Tie;
    hang.summary = wording::deadlock(waits);
}

/// With no collective on record, stacks show only who differs. An ended rank is still evidence.
fn explain_by_stacks(job: &SeenJob, hang: &mut Hang) {
    let anyone_waits = job.ranks.values().any(|seen| seen.waits_in().is_some());
    let anyone_runs = job.ranks.values().any(|seen| !seen.has_ended());
    for (rank, seen) in &job.ranks {
        // A rank that has simply finished is no cause, unless others still wait for it.
        let has_failed = seen.faulted || seen.exit_code.is_some_and(|code| code != 0);
        if anyone_runs && (has_failed || (seen.has_ended() && anyone_waits)) {
            hang.suspects.push(*rank);
        }
    }
    if !hang.suspects.is_empty() {
        hang.kind = HangKind::Ended;
        hang.summary = wording::ended_while_others_run(job, &hang.suspects);
        return;
    }
    if let [only] = hang.groups.as_slice() {
        hang.kind = HangKind::SamePlace;
        hang.summary = wording::same_place(only, &hang.unknown);
        return;
    }
    let answered = job.ranks.len();
    let is_majority = |group: &&HangGroup| 2 * group.ranks.len() > answered;
    let Some(most) = hang.groups.iter().find(is_majority) else {
        hang.summary = wording::scattered(hang.groups.len());
        return;
    };
    let mut odd: Vec<u32> = job.ranks.keys().copied().collect();
    odd.retain(|rank| most.ranks.binary_search(rank).is_err());
    hang.summary = wording::odd_ones_out(&odd, most);
    hang.odd_ones_out = odd;
}

/// Blocking launches deadlock only GPU work that waits for other GPU work.
pub fn blocking_could_be_the_cause(run: &Run, hang: Option<&Hang>) -> bool {
    let mut settings = run.settings.iter();
    if !settings.any(|setting| setting.name == LAUNCH_BLOCKING && setting.value == "1") {
        return false;
    }
    let Some(hang) = hang else {
        return true;
    };
    hang.uses_gpu != Some(false) && is_without_cause(hang) && !hang.waits_only_in_gloo()
}

/// The sanitizer slows only GPU work, and never makes ranks disagree or exit.
fn slowness_could_be_the_cause(run: &Run, hang: Option<&Hang>) -> bool {
    if run.sanitizer.is_none() {
        return false;
    }
    let Some(hang) = hang else {
        return true;
    };
    match hang.kind {
        HangKind::Progress => true,
        HangKind::Mismatch | HangKind::Ended | HangKind::Tie => false,
        HangKind::Missing | HangKind::SamePlace | HangKind::Unexplained => {
            hang.uses_gpu != Some(false)
        }
    }
}

/// What to say under a time-out.
pub fn about_our_settings(run: &Run, hang: Option<&Hang>) -> String {
    let mut sentences = Vec::new();
    if blocking_could_be_the_cause(run, hang) {
        sentences.push(format!(
            "cutriage set {LAUNCH_BLOCKING}=1, which can deadlock NCCL: retry with --launch-blocking off."
        ));
    }
    if slowness_could_be_the_cause(run, hang) {
        sentences.push("The sanitizer slows a job many times over: allow more time, or narrow the check with --kernel.".into());
    }
    if sentences.is_empty() {
        return "None of cutriage's settings can be the cause.".into();
    }
    sentences.join(" ")
}

/// Whether a job that cutriage ran hung or ran out of time, with no fault to account for that.
pub fn is_stalled(report: &ReportData) -> bool {
    let has_hung = report.hang.as_ref().is_some_and(Hang::shows_waiting);
    let has_stalled = has_hung || report.has_gap(NoteCode::TimedOut);
    has_stalled && report.run.is_some() && report.findings.is_empty()
}

/// Whether a core dump could add which kernel each rank is in.
pub fn may_be_in_a_kernel(hang: Option<&Hang>) -> bool {
    let Some(hang) = hang else {
        return true;
    };
    hang.uses_gpu != Some(false) && is_without_cause(hang)
}

fn is_without_cause(hang: &Hang) -> bool {
    let waits_for_a_worker = hang.groups.iter().any(|it| !it.worker_stack().is_empty());
    hang.suspects.is_empty() && hang.kind != HangKind::Progress && !waits_for_a_worker
}
