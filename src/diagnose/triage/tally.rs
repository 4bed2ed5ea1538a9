//! Turning any number of records into a bounded number of findings, one unit of evidence at a time.

use super::attribute::attribute;
use super::cause::FoldScope;
use super::evidence::{Clues, Evidence};
use super::finding_set::FindingSet;
use super::hosts::FailingHosts;
use super::minor::{MinorErrors, is_users_failed_copy};
use super::suppress::RuleBook;
use super::unit::{GroupKey, ReadOrder, Unit, UnitGroups, UnitSource};
use super::{cause, describe, extent, fingerprint, timeline};
use crate::base::text;
use crate::ingest::limits::InputLimit;
use crate::ingest::{Facts, FatalStack, Records, SeenSymptom, TestAccount, limits};
use crate::judge::Gaps;
use crate::knowledge::{Harmless, Symptom, caller_in};
use crate::model::{
    Address, CountedError, Finding, Kind, Note, NoteCode, Observed, Origin, ProgramException,
    Record, Suppression, extend_unique,
};
use std::collections::HashSet;

/// The Xid of a page fault, which gives the page that a core dump lacks.
const PAGE_FAULT_XID: u32 = 31;

struct FaultedPage {
    pids: Vec<u32>,
    page: Address,
}

/// Records come in long runs of one kernel, whose name is slow to take apart.
#[derive(Default)]
struct LastKernel {
    name: Option<String>,
    variant: Option<String>,
}

#[derive(Clone, Debug)]
pub struct DeadContext {
    pub sanitizer_run: u32,
    /// Empty where the evidence gives no rank.
    pub ranks: Vec<u32>,
    /// Only the XML has it, and the text log beside that may be of another run.
    pub only_in_xml: bool,
}

/// What a unit showed by itself, whatever a baseline or a rule makes of it.
#[derive(Clone, Debug, Default)]
pub struct UnitResult {
    pub has_findings: bool,
    /// A fault ended a CUDA context in it.
    pub ended_context: bool,
    /// Where those faults were.
    pub dead_contexts: Vec<DeadContext>,
    /// The kinds of symptom that it printed.
    pub symptoms: Vec<NoteCode>,
    /// The last exception that it printed, unless that was a CUDA error.
    pub exception: Option<String>,
    pub tests: Option<TestAccount>,
}

/// The findings of one job, or of one set of loose files.
#[derive(Default)]
pub struct Tally {
    /// The name of the batch's job.
    job: Option<String>,
    rules: RuleBook,
    unit: Unit,
    groups: UnitGroups,
    unit_symptoms: Vec<NoteCode>,
    unit_tests: Option<TestAccount>,
    unit_abort_stacks: Vec<FatalStack>,
    unit_exception: Option<ProgramException>,
    /// What the ranks have shown, so that the launcher's copy of it is not counted again.
    seen_in_ranks: HashSet<GroupKey>,
    files_read: usize,
    last_kernel: LastKernel,
    pages: Vec<FaultedPage>,
    faulted_dumps: u64,
    findings: FindingSet,
    aftermath: Vec<CountedError>,
    harmless: Vec<CountedError>,
    minor: MinorErrors,
    failing_hosts: FailingHosts,
    unlisted: u64,
    limits_reached: Vec<Note>,
    /// What the files say, all together. The sanitizer's own account is kept per unit, by the caller.
    facts: Facts,
}

impl Tally {
    pub fn new(job: Option<&str>) -> Self {
        Tally {
            job: job.map(String::from),
            ..Tally::default()
        }
    }

    /// Starts a unit, which `rules` apply to. Units must come in the order in which they failed.
    pub fn begin(&mut self, unit: Unit, rules: &[Suppression]) {
        if unit.source == UnitSource::RankFolder {
            self.pages.clear();
        }
        self.rules.apply(rules);
        self.unit = unit;
    }

    /// Reads a file to its end, and returns the sanitizer's own account of it.
    pub fn read(&mut self, mut records: Box<dyn Records>) -> Facts {
        self.files_read += 1;
        while let Some(record) = records.next_record() {
            self.add(record);
        }
        self.keep(records.finish())
    }

    pub fn read_dump(&mut self, fault: Option<Record>, facts: Facts) {
        self.files_read += 1;
        if let Some(mut record) = fault {
            self.faulted_dumps += 1;
            record.address = self.page_of(&record).or(record.address);
            self.add(record);
        }
        self.keep(facts);
    }

    pub fn add_tests(&mut self, account: TestAccount) {
        account.add_to(&mut self.unit_tests);
    }

    /// How many core dumps have given a fault so far.
    pub fn faulted_dumps(&self) -> u64 {
        self.faulted_dumps
    }

    /// The page of the last Xid from the process that this dump is from.
    fn page_of(&self, dumped: &Record) -> Option<Address> {
        let is_its_own = |faulted: &&FaultedPage| {
            self.unit.source == UnitSource::RankFolder
                || faulted.pids.iter().any(|pid| dumped.pids.contains(pid))
        };
        Some(self.pages.iter().rfind(is_its_own)?.page)
    }

    /// Takes what concerns the whole job out of one file's facts, and returns the rest.
    fn keep(&mut self, mut facts: Facts) -> Facts {
        self.limits_reached.extend(facts.limits_reached());
        for seen in std::mem::take(&mut facts.symptoms) {
            self.keep_symptom(seen);
        }
        if let Some(account) = facts.tests.take() {
            self.add_tests(account);
        }
        let mut fatal_stacks = std::mem::take(&mut facts.fatal_stacks);
        for stack in &mut fatal_stacks {
            stack.rank = self.unit.rank.or(stack.rank);
            if stack.signal == libc::SIGABRT {
                self.unit_abort_stacks.push(stack.clone());
            }
        }
        let mut snapshots = std::mem::take(&mut facts.snapshots);
        if self.unit.source != UnitSource::LauncherOutput {
            for snapshot in &mut snapshots {
                snapshot.rank = self.unit.rank.or(snapshot.rank);
            }
            self.facts.snapshots.append(&mut snapshots);
        }
        let mut exception = facts.exception.take();
        if let Some(exception) = &mut exception {
            exception.rank = self.unit.rank.or(exception.rank);
            self.unit_exception = Some(exception.clone());
        }
        self.facts.absorb(Facts {
            warnings: std::mem::take(&mut facts.warnings),
            dumps: std::mem::take(&mut facts.dumps),
            commands: std::mem::take(&mut facts.commands),
            watchdog_lines: std::mem::take(&mut facts.watchdog_lines),
            traced_collectives: std::mem::take(&mut facts.traced_collectives),
            ras_warning: facts.ras_warning.take(),
            late_exceptions: std::mem::take(&mut facts.late_exceptions),
            fatal_stacks,
            death: facts.death,
            recorder_dumps: std::mem::take(&mut facts.recorder_dumps),
            gpu_events: std::mem::take(&mut facts.gpu_events),
            exception,
            machine: std::mem::take(&mut facts.machine),
            network: std::mem::take(&mut facts.network),
            hosts_of_ranks: std::mem::take(&mut facts.hosts_of_ranks),
            blamed: facts.blamed,
            total: facts.total,
            unprinted: facts.unprinted,
            ..Facts::default()
        });
        facts
    }

    fn keep_symptom(&mut self, mut seen: SeenSymptom) {
        self.failing_hosts.note_symptom(&seen, &self.unit);
        let code = &seen.symptom.code;
        extend_unique(&mut self.unit_symptoms, [code.clone()]);
        if let Some(rank) = self.unit.rank {
            seen.lines.ranks = vec![rank];
        }
        match self
            .facts
            .symptoms
            .iter_mut()
            .find(|known| known.symptom.code == *code)
        {
            Some(_) if self.unit.source == UnitSource::LauncherOutput => {}
            Some(known) => {
                known.lines.count += seen.lines.count;
                extend_unique(&mut known.lines.ranks, seen.lines.ranks);
            }
            None => self.facts.symptoms.push(seen),
        }
    }

    fn add(&mut self, mut record: Record) {
        record.rank = self.unit.rank.or(record.rank);
        if self.unit.source != UnitSource::LooseFile {
            // A rank has one sanitizer, whatever its program prints.
            record.sanitizer_run = 0;
        }
        self.note_page(&record);
        if let Some(rule) = Harmless::rule_for(&record) {
            let hidden = CountedError {
                summary: rule.summary.clone(),
                count: 1,
                ranks: Vec::from_iter(record.rank),
                example: format!("{} ({})", record.message, rule.why),
            };
            hidden.add_to(&mut self.harmless);
            return;
        }
        if is_users_failed_copy(&record) {
            record.kind = Kind::FailedCopy;
        }
        let id = fingerprint::id(&record);
        // Without a place of its own, a record's id is settled only when its unit ends.
        let has_place =
            record.kernel.is_some() || record.source.is_some() || !record.kind.kills_context();
        let rule = self
            .rules
            .matching(&record, if has_place { Some(&id) } else { None });
        if rule.is_none() && MinorErrors::is_minor(&record) {
            self.minor.add(&record);
            return;
        }
        if rule.is_none() {
            self.failing_hosts.note_record(&record, &self.unit);
        }
        if record.may_have_ended_context() {
            self.minor.note_fault(record.rank);
        }
        let key = GroupKey::new(&record, id, self.variant_of(&record), rule);
        if self.unit.source == UnitSource::LauncherOutput && self.seen_in_ranks.contains(&key) {
            return;
        }
        let order = ReadOrder {
            file: self.files_read,
            offset: record.offset,
        };
        self.groups.add(key, record, order);
    }

    fn note_page(&mut self, record: &Record) {
        if record.xid == Some(PAGE_FAULT_XID)
            && self.pages.len() < limits::FINDINGS
            && let Some(page) = record.address
        {
            self.pages.push(FaultedPage {
                pids: record.pids.clone(),
                page,
            });
        }
    }

    fn variant_of(&mut self, record: &Record) -> Option<String> {
        if record.kernel.is_none() {
            return fingerprint::variant_of_record(record);
        }
        if self.last_kernel.name != record.kernel {
            self.last_kernel = LastKernel {
                name: record.kernel.clone(),
                variant: fingerprint::variant_of_record(record),
            };
        }
        self.last_kernel.variant.clone()
    }

    /// Ends the unit: within it, each fault takes in what certainly follows from it.
    pub fn end(&mut self) -> UnitResult {
        let groups = std::mem::take(&mut self.groups);
        self.minor.end_unit();
        self.unlisted += groups.unlisted;
        if self.unit.source == UnitSource::RankFolder {
            self.seen_in_ranks.extend(groups.keys().cloned());
        }
        let mut findings = groups.into_findings(&self.unit, &self.rules);
        self.minor.take_copies_beside_a_fault(&mut findings);
        let mut result = UnitResult {
            symptoms: std::mem::take(&mut self.unit_symptoms),
            exception: self
                .unit_exception
                .as_ref()
                .map(|exception| exception.message.clone()),
            ..UnitResult::default()
        };
        let mut findings = cause::fold(findings, FoldScope::OneUnit, &mut self.aftermath);
        place_at_abort(&mut findings, std::mem::take(&mut self.unit_abort_stacks));
        place_at_exception(&mut findings, self.unit_exception.take());
        result.tests = self.unit_tests.take();
        if let Some(account) = &result.tests {
            attribute(&mut findings, account);
        }
        for mut finding in findings {
            finding.change_family(&mut |member| self.settle_identity(member));
            result.has_findings = true;
            if finding.record.ended_context() {
                result.ended_context = true;
                result.dead_contexts.push(DeadContext {
                    sanitizer_run: finding.record.sanitizer_run,
                    ranks: finding.ranks.clone(),
                    only_in_xml: finding.evidence == [Origin::SanitizerXml],
                });
            }
            if self.findings.count() < limits::FINDINGS || self.findings.contains(&finding) {
                self.findings.add(finding);
            } else {
                self.unlisted += finding.count;
            }
        }
        result
    }

    /// Gives a finding its final variant and caller, and with those any rule that names its id.
    fn settle_identity(&mut self, finding: &mut Finding) {
        finding.variant = fingerprint::variant(finding, self.job.as_deref());
        let with_caller = extent::is_told_by_caller(&finding.record);
        finding.widen(extent::of_record(&finding.record, with_caller));
        if finding.suppressed_by.is_none()
            && finding.sites.len() < 2
            && finding.record.kernel.is_none()
        {
            let rule = self.rules.matching_occurrence(finding, &finding.record);
            self.rules.mark(finding, rule);
        }
    }

    /// Fills in everything that the records and the files' other lines decide.
    pub fn finish(mut self) -> TallyResult {
        let mut observed = Observed::default();
        let mut findings = self.findings.into_list();
        // Leaks are reported at the end, and are the cause of nothing.
        findings
            .sort_by_key(|finding| matches!(finding.record.kind, Kind::Leak | Kind::UnusedMemory));
        for mut finding in cause::fold(findings, FoldScope::WholeJob, &mut self.aftermath) {
            if finding.ranks.is_empty()
                && finding.record.kind.kills_context()
                && finding.record.xid.is_none()
            {
                finding
                    .ranks
                    .extend(self.facts.blamed.map(|blamed| blamed.rank));
            }
            finding.change_family(&mut describe::describe);
            if finding.suppressed_by.is_some() {
                observed.suppressed.push(finding);
            } else {
                observed.findings.push(finding);
            }
        }
        observed.aftermath = self.aftermath;
        cause::release_from_excused(&mut observed);
        self.minor.file_in(&mut observed);
        let mut gaps = Gaps::default();
        if self.unlisted > 0 {
            gaps.push(too_many_findings(self.unlisted));
        }
        self.rules.list_idle_rules(&mut observed);
        observed.gpus = timeline::timelines(&self.facts.gpu_events);
        observed.failing_hosts = self.failing_hosts.into_list(&self.facts.hosts_of_ranks);
        observed.harmless = self.harmless;
        observed.total_errors = self.facts.total;
        observed.unprinted_errors = self.facts.unprinted;
        self.limits_reached.extend(self.facts.limits_reached());
        self.limits_reached.extend(limits_reached_in(&observed));
        observed.warnings.append(&mut self.facts.warnings);
        for note in self.limits_reached {
            note.add_to(&mut observed.warnings, None);
        }
        observed.snapshots = std::mem::take(&mut self.facts.snapshots);
        let clues = Clues {
            symptoms: self
                .facts
                .symptoms
                .iter()
                .map(|seen| seen.symptom.code.clone())
                .collect(),
            only_watchdogs_spoke: !self.facts.watchdog_lines.is_empty()
                && self.facts.recorder_dumps.is_empty(),
            machine: self.facts.machine.clone(),
            commands: std::mem::take(&mut self.facts.commands),
            dumps: std::mem::take(&mut self.facts.dumps),
            ..Clues::default()
        };
        TallyResult {
            evidence: Evidence::new(observed, gaps, clues),
            facts: self.facts,
        }
    }
}

/// The finding that ended a context, if there is just one.
fn only_fatal(findings: &mut [Finding]) -> Option<&mut Finding> {
    let mut fatal = findings
        .iter_mut()
        .filter(|finding| finding.record.ended_context());
    let only = fatal.next()?;
    fatal.next().is_none().then_some(only)
}

/// Nothing says which process printed a stack, so one counts only beside one fault that could have caused the abort.
fn place_at_abort(findings: &mut [Finding], abort_stacks: Vec<FatalStack>) {
    let (Some(Finding { record, .. }), [stack]) = (only_fatal(findings), abort_stacks.as_slice())
    else {
        return;
    };
    // A process reports its error before it aborts, so a later one is another's.
    let is_anothers = record.origin == Origin::ProgramOutput
        && record.is_second_hand()
        && record.offset > stack.offset;
    if !is_anothers && caller_in(record.stack()).is_none() {
        record.nearby_stack.clone_from(&stack.frames);
    }
}

/// A device's own lines have no rank or stack. Where cuBLAS or cuDNN met the dead context first, no CUDA error gives them.
fn place_at_exception(findings: &mut [Finding], exception: Option<ProgramException>) {
    let (Some(finding), Some(exception)) = (only_fatal(findings), exception) else {
        return;
    };
    let symptom = Symptom::in_line(&exception.message);
    let is_its_own = finding.ranks.is_empty() || finding.ranks.first() == exception.rank.as_ref();
    if symptom.is_some_and(|symptom| symptom.meets_a_dead_context)
        && is_its_own
        && finding.record.xid.is_none()
        && finding.record.stack().is_empty()
    {
        extend_unique(&mut finding.ranks, exception.rank);
        finding.record.nearby_stack.extend(exception.caller);
    }
}

pub struct TallyResult {
    pub evidence: Evidence,
    /// What else the files said.
    pub facts: Facts,
}

fn limits_reached_in(observed: &Observed) -> Vec<Note> {
    let mut notes = Vec::new();
    for Finding { record, sites, .. } in observed.all_findings() {
        for stack in [
            &record.device_stack,
            &record.host_stack,
            &record.nearby_stack,
        ] {
            notes.extend(InputLimit::Frames.reached_by(stack.len()));
        }
        notes.extend(InputLimit::Details.reached_by(record.details.len()));
        notes.extend(InputLimit::Sites.reached_by(sites.len()));
    }
    notes
}

fn too_many_findings(unlisted: u64) -> Note {
    let message = format!(
        "there are more distinct findings than the limit of {}; {} past it went unlisted",
        limits::FINDINGS,
        text::count(unlisted, "record")
    );
    Note::new(NoteCode::TooManyFindings, message).with_fix("Narrow the check with --kernel.")
}
