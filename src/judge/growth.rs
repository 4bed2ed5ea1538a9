//! Whether a bug that the baseline has is still all that it was.

use crate::base::text;
use crate::diagnose::triage::{extent, fingerprint};
use crate::model::{
    Access, Extent, Finding, HostCall, JobExtent, Kind, LARGEST_EXTENT, MOST_SITES,
};
use std::collections::{BTreeMap, BTreeSet};

const MOST_NAMED: usize = 4;
/// A leak varies with the sizes that the tests use, but not by this much.
const LEAK_GROWTH: u64 = 10;

type Calls = BTreeSet<HostCall>;

/// Why `now` is new, although each of `earlier` is the same bug in one of the baselines.
pub fn why_new(now: &Finding, earlier: &[&Finding]) -> Option<String> {
    if now.record.is_the_machines_fault() {
        return Some("a fault of the machine is never known".into());
    }
    let is_bare_call = is_a_bare_failed_call(now);
    if !fingerprint::has_identity(now) || (is_bare_call && now.jobs.is_empty()) {
        return Some("with no kernel, frame or job, it could be any fault of its kind".into());
    }
    if is_bare_call {
        return outside_the_jobs_of(earlier, now);
    }
    let leaked_before = earlier.iter().filter_map(|old| old.leaked_bytes).max();
    if let (Some(before), Some(bytes)) = (leaked_before, now.leaked_bytes)
        && bytes / LEAK_GROWTH > before
    {
        return Some(format!(
            "in the baseline it leaked only {}",
            text::count(before, "byte")
        ));
    }
    let mut extents = Vec::new();
    let mut objection = None;
    for old in earlier {
        match (&now.extent, &old.extent) {
            (Some(_), Some(extent)) => extents.push(extent),
            _ => {
                match growth_since_release_0_1(now, old) {
                    Some(why) => objection = Some(why),
                    // One baseline that knows it is enough.
                    None => return None,
                }
            }
        }
    }
    match &now.extent {
        Some(extent) if !extents.is_empty() => growth(extent, &extents),
        _ => objection,
    }
}

/// Whether it is a call that failed, of which nothing is known but the error.
fn is_a_bare_failed_call(finding: &Finding) -> bool {
    let record = &finding.record;
    record.is_second_hand()
        && !record.kind.kills_context()
        && fingerprint::has_bare_id(finding)
        && extent::call_of(record).is_none()
}

fn growth(now: &Extent, earlier: &[&Extent]) -> Option<String> {
    if now.is_full() {
        return Some(format!(
            "it has too many sites to compare: {LARGEST_EXTENT} or more"
        ));
    }
    let accesses = earlier.iter().flat_map(|old| old.accesses.iter().copied());
    if let Some(why) = new_access(&now.accesses, &accesses.collect()) {
        return Some(why);
    }
    let old_sites: Vec<&BTreeSet<String>> = earlier.iter().map(|old| &old.sites).collect();
    let is_unseen = |site: &&String| !old_sites.iter().any(|old| old.contains(*site));
    let mut unseen: Vec<String> = now.sites.iter().filter(is_unseen).cloned().collect();
    let has_more_sites = has_more(&now.sites, &old_sites);
    for call in &now.calls {
        let is_it = |old: &HostCall| old.lines == call.lines && old.has_the_caller_of(call);
        if !earlier.iter().any(|old| old.calls.iter().any(is_it)) {
            unseen.push(format!("a call in {}", call.caller));
        }
    }
    let more_sites = format!(
        "it has more sites than in the baseline, which lacks {}",
        text::some_of(&unseen, MOST_NAMED)
    );
    if has_more_sites {
        return Some(more_sites);
    }
    let has_grown_in_a_job = !unseen.is_empty() && is_larger_in_a_job(now, earlier);
    new_caller(now, earlier).or(has_grown_in_a_job.then_some(more_sites))
}

fn is_larger_in_a_job(now: &Extent, earlier: &[&Extent]) -> bool {
    let mut sizes: BTreeMap<&String, usize> = BTreeMap::new();
    for old in earlier.iter().flat_map(|old| &old.in_jobs) {
        let size = sizes.entry(&old.job).or_insert(1);
        *size = old.size.max(*size);
    }
    let is_larger = |now: &JobExtent| sizes.get(&now.job).is_some_and(|size| now.size > *size);
    now.in_jobs.iter().any(is_larger)
}

fn new_caller(now: &Extent, earlier: &[&Extent]) -> Option<String> {
    let calls: Vec<&Calls> = earlier.iter().map(|old| &old.calls).collect();
    let mut operations: Vec<&Calls> = earlier.iter().map(|old| &old.operations).collect();
    // Only `explain` sees operations, so they count only if it made both reports.
    operations.retain(|old| !old.is_empty());
    if now.operations.is_empty() || operations.is_empty() {
        return new_call(&now.calls, &calls);
    }
    new_call(&now.calls, &calls).or_else(|| new_call(&now.operations, &operations))
}

/// Lines that only moved are as many as before. Several baselines may each have seen some of the lines.
fn has_more<T: Ord>(now: &BTreeSet<T>, earlier: &[&BTreeSet<T>]) -> bool {
    let most = earlier.iter().map(|old| old.len()).max().unwrap_or(0);
    let was_seen = |site| earlier.iter().any(|old| old.contains(site));
    now.len() > most.max(1) && !now.iter().all(was_seen)
}

/// A core dump or an error's own line does not say what the access was.
fn new_access(now: &BTreeSet<Access>, earlier: &BTreeSet<Access>) -> Option<String> {
    if earlier.is_empty() {
        return None;
    }
    let access = now.difference(earlier).next()?;
    Some(format!(
        "in the baseline it has no {}",
        Access::word(Some(*access))
    ))
}

/// The lines of those among `calls` that have the caller of `call`.
fn lines_from<'a>(call: &HostCall, calls: &'a Calls) -> BTreeSet<&'a [u32]> {
    let same = calls.iter().filter(|other| other.has_the_caller_of(call));
    same.map(|other| other.lines.as_slice()).collect()
}

fn new_call(now: &Calls, earlier: &[&Calls]) -> Option<String> {
    if now.is_empty() && earlier.iter().all(|old| !old.is_empty()) {
        return Some("the baseline knows it only from certain callers, and none is shown".into());
    }
    for call in now {
        let caller = call.caller_and_folder();
        let old_lines: Vec<_> = earlier.iter().map(|old| lines_from(call, old)).collect();
        if old_lines.iter().all(BTreeSet::is_empty) {
            return Some(format!("the baseline does not have it from {caller}"));
        }
        if has_more(&lines_from(call, now), &Vec::from_iter(&old_lines)) {
            return Some(format!(
                "it comes from more lines of {caller} than in the baseline"
            ));
        }
    }
    None
}

fn outside_the_jobs_of(earlier: &[&Finding], now: &Finding) -> Option<String> {
    if earlier.iter().any(|old| old.jobs.is_empty()) {
        return None;
    }
    let jobs = earlier.iter().flat_map(|old| &old.jobs);
    let names: BTreeSet<&String> = jobs.map(|job| &job.name).collect();
    now.jobs.iter().find(|job| !names.contains(&job.name))?;
    Some(format!(
        "the baseline knows it only in {}",
        text::some_of(names, MOST_NAMED)
    ))
}

/// A finding of that release has no extent. It has its first record whole, and only counts of the others.
fn growth_since_release_0_1(now: &Finding, old: &Finding) -> Option<String> {
    let accesses_of = |finding: &Finding| finding.accesses.iter().map(|seen| seen.access).collect();
    // A race was counted by whichever side came first.
    if now.record.kind != Kind::Race
        && let Some(why) = new_access(&accesses_of(now), &accesses_of(old))
    {
        return Some(why);
    }
    let is_told_by_caller = extent::is_told_by_caller(&now.record);
    // With no device line, its sites are those of its callers.
    let has_own_sites = is_told_by_caller || now.record.source.is_some();
    if has_own_sites
        && (1..MOST_SITES).contains(&old.sites.len())
        && now.sites.len() > old.sites.len()
    {
        return Some("it has more sites than in the baseline".into());
    }
    if !is_told_by_caller {
        return None;
    }
    match (&now.extent, extent::call_of(&old.record)) {
        (Some(extent), Some(only)) if !old.stacks_differ && !extent.calls.is_empty() => {
            new_call(&extent.calls, &[&[only].into()])
        }
        _ => outside_the_jobs_of(&[old], now),
    }
}
