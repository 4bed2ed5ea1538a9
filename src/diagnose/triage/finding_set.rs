//! A list of findings in which one bug is one finding, however often it is added.

use crate::model::{BugKey, Explained, Explanation, Finding, MOST_SITES, Site, extend_unique};
use indexmap::IndexMap;

/// One bug may be suppressed on some of its lines, and for different reasons.
#[derive(PartialEq, Eq, Hash)]
struct SetKey {
    bug: BugKey,
    suppressed_by: Option<String>,
}

#[derive(Default)]
pub struct FindingSet {
    findings: IndexMap<SetKey, Finding>,
}

impl FindingSet {
    /// The same findings, with those that are one bug made one.
    pub fn merged(findings: Vec<Finding>) -> Vec<Finding> {
        let mut set = FindingSet::default();
        for finding in findings {
            set.add(finding);
        }
        set.into_list()
    }

    pub fn add(&mut self, finding: Finding) {
        let key = key_of(&finding);
        match self.findings.get_mut(&key) {
            Some(first) => merge(first, finding),
            None => drop(self.findings.insert(key, finding)),
        }
    }

    pub fn contains(&self, finding: &Finding) -> bool {
        self.findings.contains_key(&key_of(finding))
    }

    pub fn count(&self) -> usize {
        self.findings.len()
    }

    pub fn into_list(self) -> Vec<Finding> {
        self.findings.into_values().collect()
    }
}

fn key_of(finding: &Finding) -> SetKey {
    SetKey {
        bug: finding.key(),
        suppressed_by: finding.suppressed_by.clone(),
    }
}

/// Adds a later sighting of a bug to the first. Every field is named, so that a new one cannot be forgotten.
fn merge(first: &mut Finding, later: Finding) {
    let Finding {
        known,
        new_because,
        extent,
        crashes,
        pooled,
        count,
        count_is_lower_bound,
        leaked_bytes,
        ranks,
        caveats,
        stacks_differ,
        record,
        sites,
        accesses,
        snippet,
        evidence,
        jobs,
        suppressed_by_id,
        explains,
        culprits,
        rerun,
        first_seen,
        explanation,
        // These are the same in both.
        id: _,
        variant: _,
        suppressed_by: _,
        // These describe the first sighting.
        summary: _,
        host: _,
        caller: _,
        worker: _,
        cell: _,
        cell_code: _,
        attribution: _,
        position: _,
        hint: _,
        // These are worked out afterwards.
        shares_id: _,
        bisect: _,
    } = later;
    first.known &= known;
    first.new_because = first.new_because.take().or(new_because);
    match extent {
        Some(extent) => first.widen(extent),
        None => first.extent = None,
    }
    extend_unique(&mut first.crashes, crashes);
    first.pooled |= pooled;
    first.stacks_differ |= stacks_differ || !record.has_same_stacks(&first.record);
    first.count = first.count.saturating_add(count);
    first.count_is_lower_bound |= count_is_lower_bound;
    if let (Some(total), Some(more)) = (&mut first.leaked_bytes, leaked_bytes) {
        *total = total.saturating_add(more);
    }
    first.suppressed_by_id |= suppressed_by_id;
    extend_unique(&mut first.ranks, ranks);
    extend_unique(&mut first.caveats, caveats);
    extend_unique(&mut first.evidence, evidence);
    first.evidence.sort_unstable();
    extend_unique(&mut first.jobs, jobs);
    // The command is that of the first test named.
    if first.rerun.is_none() || (first.culprits.tests.is_empty() && !culprits.tests.is_empty()) {
        first.rerun = rerun;
    }
    first.culprits.add(culprits);
    if let Some(later) = first_seen
        && first
            .first_seen
            .as_ref()
            .is_none_or(|ours| later.date < ours.date)
    {
        first.first_seen = Some(later);
    }
    // Its tensor is placed by its own address, so only the operation and the script can be taken over.
    if first.explanation.reproducer.is_none() && explanation.reproducer.is_some() {
        first.explanation = Explanation {
            tensor: None,
            tensor_place: None,
            ..explanation
        };
    }
    for more in accesses {
        match first
            .accesses
            .iter_mut()
            .find(|known| known.access == more.access)
        {
            Some(known) => known.count = known.count.saturating_add(more.count),
            None => first.accesses.push(more),
        }
    }
    merge_sites(&mut first.sites, sites);
    merge_explained(&mut first.explains, explains);
    if first.snippet.is_none()
        && snippet.as_ref().map(|snippet| &snippet.source) == first.location()
    {
        first.snippet = snippet;
    }
}

fn merge_sites(sites: &mut Vec<Site>, more: Vec<Site>) {
    for site in more {
        if let Some(known) = sites
            .iter_mut()
            .find(|known| known.source.is_same_line(&site.source))
        {
            known.count = known.count.saturating_add(site.count);
        } else if sites.len() < MOST_SITES {
            sites.push(site);
        }
    }
}

fn merge_explained(explains: &mut Vec<Explained>, more: Vec<Explained>) {
    for new in more {
        let key = key_of(&new.finding);
        let is_same = |known: &&mut Explained| {
            known.relation == new.relation && key_of(&known.finding) == key
        };
        match explains.iter_mut().find(is_same) {
            Some(known) => merge(&mut known.finding, new.finding),
            None => explains.push(new),
        }
    }
}
