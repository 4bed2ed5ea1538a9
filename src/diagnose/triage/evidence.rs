//! What a run, a batch or a set of logs showed, before anything is made of it.
//!
//! Anyone can read it and add to it. Its fields are private so that no finding, gap or warning can be taken out again.

use super::finding_set::FindingSet;
use crate::ingest::MentionedMachine;
use crate::judge::Gaps;
use crate::model::{
    BugKey, CountedError, Coverage, Environment, Excuse, ExplainSummary, Finding, Hang, HangKind,
    Hunt, InFlight, Isolation, Job, Note, NoteCode, Observed, ProgramException, Rank, RankState,
    Run, Shard, extend_unique,
};
use std::collections::HashSet;
use std::ops::Deref;

/// What the evidence says that no report shows, but that the advice draws on.
#[derive(Clone, Debug, Default)]
pub struct Clues {
    pub symptoms: Vec<NoteCode>,
    /// A log has lines of NCCL's watchdog, and there is no flight recorder's dump beside it.
    pub only_watchdogs_spoke: bool,
    pub machine: MentionedMachine,
    /// What may be the launch command, as a log echoes it.
    pub commands: Vec<Vec<String>>,
    /// Core dumps that the driver says it wrote.
    pub dumps: Vec<String>,
    /// In an `explain`: a reproducer has failed to show the fault, and has not yet had the job's real inputs.
    pub real_inputs_are_untried: bool,
    /// A saved report has lost its other clues, so its own advice stands.
    pub saved_advice: Option<GivenAdvice>,
}

#[derive(Clone, Debug, Default)]
pub struct GivenAdvice {
    pub advice: Vec<String>,
    pub next: Option<String>,
}

#[derive(Clone, Debug, Default)]
pub struct Evidence {
    observed: Observed,
    gaps: Gaps,
    clues: Clues,
}

impl Deref for Evidence {
    type Target = Observed;

    fn deref(&self) -> &Observed {
        &self.observed
    }
}

impl Evidence {
    pub fn new(observed: Observed, gaps: Gaps, clues: Clues) -> Evidence {
        Evidence {
            observed,
            gaps,
            clues,
        }
    }

    /// For the judge.
    pub fn into_parts(self) -> (Observed, Gaps, Clues) {
        (self.observed, self.gaps, self.clues)
    }

    pub fn gaps(&self) -> &Gaps {
        &self.gaps
    }

    pub fn add_gap(&mut self, gap: Note) {
        self.gaps.push(gap);
    }

    pub fn add_gaps(&mut self, gaps: Gaps) {
        self.gaps.append(gaps);
    }

    pub fn lead_with_gap(&mut self, gap: Note) {
        self.gaps.lead_with(gap);
    }

    /// Says that this circumstance holds for every gap so far.
    pub fn consider(&mut self, excuse: Excuse) {
        self.gaps.consider(excuse);
    }

    pub fn warn(&mut self, notes: impl IntoIterator<Item = Note>) {
        extend_unique(&mut self.observed.warnings, notes);
    }

    pub fn add_aftermath(&mut self, error: CountedError) {
        error.add_to(&mut self.observed.aftermath);
    }

    pub fn add_findings(&mut self, findings: impl IntoIterator<Item = Finding>) {
        let mut all = std::mem::take(&mut self.observed.findings);
        all.extend(findings);
        self.observed.findings = FindingSet::merged(all);
        mark_faulted_ranks(&mut self.observed);
    }

    /// Puts this finding first, as the root cause.
    pub fn lead_with(&mut self, key: &BugKey) {
        self.observed
            .findings
            .sort_by_key(|finding| finding.key() != *key);
    }

    /// Lets `describe` say more of each finding, the root cause first and the suppressed ones last.
    pub fn describe_findings(&mut self, describe: impl FnMut(&mut Finding)) {
        self.observed.all_findings_mut().for_each(describe);
    }

    pub fn describe_root_cause(&mut self, describe: impl FnOnce(&mut Finding)) {
        if let Some(finding) = self.observed.findings.first_mut() {
            describe(finding);
        }
    }

    pub fn add_ranks(&mut self, ranks: Vec<Rank>, coverage: Coverage) {
        self.observed.ranks.extend(ranks);
        self.observed.covered.push(coverage);
        mark_faulted_ranks(&mut self.observed);
    }

    pub fn add_run(&mut self, run: Run) {
        match self.observed.run {
            None => self.observed.run = Some(run),
            Some(_) => self.observed.other_runs.push(run),
        }
    }

    pub fn describe_run(&mut self, describe: impl FnOnce(&mut Run)) {
        if let Some(run) = &mut self.observed.run {
            describe(run);
        }
    }

    pub fn add_stacks(&mut self, stacks: Option<Hang>) {
        match stacks {
            Some(moving) if moving.kind == HangKind::Progress => {
                self.observed.progress = Some(moving)
            }
            Some(hang) => self.observed.hang = Some(hang),
            None => {}
        }
    }

    pub fn add_exception(&mut self, exception: Option<ProgramException>) {
        self.observed.exception = self.observed.exception.take().or(exception);
    }

    pub fn add_in_flight(&mut self, in_flight: Option<InFlight>) {
        self.observed.in_flight = in_flight;
    }

    pub fn add_environment(&mut self, environment: Option<Environment>) {
        self.observed.environment = environment.or(self.observed.environment.take());
    }

    /// Makes this run's evidence that of a hunt, whose coverage is `words`.
    pub fn add_hunt(&mut self, hunt: Hunt, attempts: u32, words: String) {
        self.observed.hunt = Some(hunt);
        self.observed.attempts = Some(attempts);
        self.word_coverage(words);
    }

    /// The same for an `explain`.
    pub fn add_explanation(
        &mut self,
        summary: ExplainSummary,
        real_inputs_are_untried: bool,
        words: String,
    ) {
        self.observed.explain = Some(summary);
        self.clues.real_inputs_are_untried = real_inputs_are_untried;
        self.word_coverage(words);
    }

    /// The same for an `isolate`.
    pub fn add_isolation(&mut self, isolation: Isolation, words: String) {
        self.observed.isolation = Some(isolation);
        self.word_coverage(words);
    }

    fn word_coverage(&mut self, words: String) {
        let coverage = self.observed.covered.pop().unwrap_or_default();
        self.observed.covered.push(Coverage {
            wording: Some(words),
            ..coverage
        });
    }

    /// One bug is one finding, however many of `all` have it. The first one's clues are the whole's.
    pub fn merged(all: Vec<Evidence>) -> Evidence {
        let mut gaps = Gaps::default();
        let mut clues = None;
        let mut observed = Vec::new();
        for evidence in all {
            gaps.append(evidence.gaps);
            clues.get_or_insert(evidence.clues);
            observed.push(evidence.observed);
        }
        Evidence::new(merge_observed(observed), gaps, clues.unwrap_or_default())
    }

    /// The evidence of one job's processes, whose runs `join` makes into one.
    pub fn of_processes(processes: Vec<Evidence>, join: fn(&mut Run, Run)) -> Evidence {
        let mut whole = Evidence::merged(processes);
        for later in std::mem::take(&mut whole.observed.other_runs) {
            whole.describe_run(|first| join(first, later));
        }
        whole
    }

    /// A batch's jobs. A shard may have none, and is a batch all the same.
    pub fn of_batch(jobs: Vec<Evidence>, shard: Option<Shard>) -> Evidence {
        let mut whole = Evidence::merged(jobs);
        whole.observed.jobs.get_or_insert_default();
        whole.observed.shards.extend(shard);
        whole
    }

    /// This run as a batch of one job. `job` stands for its ranks and gaps, which stay in its own folder's report.
    pub fn into_job(mut self, job: Job) -> Evidence {
        self.describe_findings(|finding| {
            finding.change_family(&mut |member| {
                member.jobs = vec![job.id.clone()];
                if let Some(extent) = &mut member.extent {
                    extent.place_in_job(&job.id.name);
                }
            })
        });
        // It is the profile's doing, so one note serves the whole night.
        for note in self
            .observed
            .warnings
            .iter_mut()
            .filter(|note| note.code != NoteCode::KernelsLeftOut)
        {
            note.message = format!("{}: {}", job.id, note.sentence());
            note.ranks.clear();
        }
        let observed = Observed {
            jobs: Some(vec![job]),
            run: None,
            ranks: Vec::new(),
            covered: Vec::new(),
            aftermath: Vec::new(),
            ..self.observed
        };
        Evidence::new(observed, Gaps::default(), Clues::default())
    }
}

pub fn mark_faulted_ranks(observed: &mut Observed) {
    let faulted: HashSet<&u32> = observed
        .findings
        .iter()
        .flat_map(|finding| &finding.ranks)
        .collect();
    for rank in &mut observed.ranks {
        if faulted.contains(&rank.rank) {
            rank.state = RankState::Fault;
        }
    }
}

/// Nothing is taken away here, so a merge is never greener than its worst input.
pub fn merge_observed(parts: Vec<Observed>) -> Observed {
    let mut all = Observed {
        unused_suppressions: unused_by_all(&parts),
        ..Observed::default()
    };
    for part in parts {
        add(&mut all, part);
    }
    all.findings = FindingSet::merged(all.findings);
    all.suppressed = FindingSet::merged(all.suppressed);
    all.findings.sort_by_key(|finding| finding.known);
    all
}

/// A rule is unused only if every part that ran anything says so.
fn unused_by_all(parts: &[Observed]) -> Vec<String> {
    let ran =
        |part: &&Observed| part.jobs.is_none() || part.jobs().iter().any(|job| job.run.is_some());
    let mut that_ran = parts.iter().filter(ran);
    let Some(first) = that_ran.next() else {
        return Vec::new();
    };
    let mut unused = first.unused_suppressions.clone();
    for part in that_ran {
        unused.retain(|rule| part.unused_suppressions.contains(rule));
    }
    unused
}

/// Every field is named, so that a new one cannot be forgotten.
fn add(all: &mut Observed, part: Observed) {
    let Observed {
        findings,
        suppressed,
        ranks,
        covered,
        warnings,
        aftermath,
        harmless,
        expired_suppressions,
        snapshots,
        hang,
        progress,
        total_errors,
        unprinted_errors,
        exception,
        in_flight,
        failing_hosts,
        gpus,
        run,
        other_runs,
        environment,
        jobs,
        shards,
        attempts,
        hunt,
        explain,
        isolation,
        // This is worked out for the whole.
        unused_suppressions: _,
    } = part;
    all.findings.extend(findings);
    all.suppressed.extend(suppressed);
    all.ranks.extend(ranks);
    all.covered.extend(covered);
    extend_unique(&mut all.gpus, gpus);
    extend_unique(&mut all.failing_hosts, failing_hosts);
    all.snapshots.extend(snapshots);
    extend_unique(&mut all.warnings, warnings);
    extend_unique(&mut all.expired_suppressions, expired_suppressions);
    extend_unique(&mut all.shards, shards);
    for error in aftermath {
        error.add_to(&mut all.aftermath);
    }
    for error in harmless {
        error.add_to(&mut all.harmless);
    }
    if let Some(total) = total_errors {
        all.total_errors = Some(total.saturating_add(all.total_errors.unwrap_or(0)));
    }
    all.unprinted_errors = all.unprinted_errors.saturating_add(unprinted_errors);
    if let Some(jobs) = jobs {
        all.jobs.get_or_insert_default().extend(jobs);
    }
    if all.run.is_none() {
        all.run = run;
    } else {
        all.other_runs.extend(run);
    }
    all.other_runs.extend(other_runs);
    // Of these, a report has room for only one.
    all.environment = all.environment.take().or(environment);
    all.hang = all.hang.take().or(hang);
    all.progress = all.progress.take().or(progress);
    all.exception = all.exception.take().or(exception);
    all.in_flight = all.in_flight.take().or(in_flight);
    all.attempts = all.attempts.or(attempts);
    all.hunt = all.hunt.take().or(hunt);
    all.explain = all.explain.take().or(explain);
    all.isolation = all.isolation.take().or(isolation);
}
