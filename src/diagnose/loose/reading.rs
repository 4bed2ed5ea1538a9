//! Reading loose files. Each unit must prove its own check: none speaks for another.

use super::file::{LooseFile, LooseUnit, Naming};
use super::runs::SanitizerRuns;
use super::{file, runs};
use crate::base::text;
use crate::diagnose::cells::KnownCells;
use crate::diagnose::hang::JobContext;
use crate::diagnose::options::ReadOptions;
use crate::diagnose::triage::{Evidence, Tally, TallyResult, Unit, UnitResult, misfits};
use crate::diagnose::{account, hang, triage};
use crate::ingest::{Content, Facts, Joined};
use crate::judge::Gaps;
use crate::model::{Excuse, Note, NoteCode};
use anyhow::Result;
use std::path::Path;

const MOST_FILES_NAMED: usize = 8;

pub struct LooseReading<'a> {
    files: &'a mut [LooseFile],
    options: &'a ReadOptions,
    tally: Tally,
    runs: SanitizerRuns,
    /// For each file: it shows a sanitizer's work, or a fault.
    shows_evidence: Vec<bool>,
    /// The inputs that should have shown some, and do not.
    without_evidence: Vec<String>,
    pub gaps: Gaps,
    warnings: Vec<Note>,
}

impl<'a> LooseReading<'a> {
    pub fn of(files: &'a mut [LooseFile], options: &'a ReadOptions) -> Result<Self> {
        let units = file::units_of(files);
        let mut reading = LooseReading {
            shows_evidence: vec![false; files.len()],
            files,
            options,
            tally: Tally::new(None),
            runs: SanitizerRuns::default(),
            without_evidence: Vec::new(),
            gaps: Gaps::default(),
            warnings: Vec::new(),
        };
        for unit in &units {
            let file = &reading.files[unit.file];
            // A rank in the name of a lone file may be a folder's, and tells nothing apart.
            let rank = if units.len() > 1 {
                file.likely_rank()
            } else {
                file.recorded_rank()
            };
            let is_the_only_input = units.len() == 1 && file.naming == Naming::OnTheCommandLine;
            match reading.read_unit(*unit, rank) {
                Ok(()) => {}
                Err(error) if is_the_only_input => return Err(error),
                Err(error) => reading
                    .gaps
                    .push(Note::new(NoteCode::Unreadable, format!("{error:#}"))),
            }
        }
        Ok(reading)
    }

    fn read_unit(&mut self, unit: LooseUnit, rank: Option<u32>) -> Result<()> {
        let rules = self.options.suppressions.as_deref().unwrap_or_default();
        self.tally.begin(
            Unit {
                rank,
                ..Unit::default()
            },
            rules,
        );
        let facts = self.read_files(unit);
        let result = self.tally.end();
        let facts = facts?;
        let has_sanitizer = facts.has_sanitizer_output()
            || facts
                .problems
                .iter()
                .any(|note| note.code != NoteCode::Unreadable);
        if has_sanitizer {
            self.account_for(&facts, &result, rank);
        } else {
            self.gaps.append(Gaps::of(facts.problems));
        }
        let shows_evidence = has_sanitizer || result.has_findings;
        self.shows_evidence[unit.file] = shows_evidence;
        if let Some(xml) = unit.xml {
            self.shows_evidence[xml] = shows_evidence;
        }
        Ok(())
    }

    fn read_files(&mut self, unit: LooseUnit) -> Result<Facts> {
        let file = &mut self.files[unit.file];
        if file.content == Content::CoreDump {
            file.read_dump(&mut self.tally, self.options)?;
            self.runs.dumps += 1;
            return Ok(Facts::default());
        }
        let mut records = file.open(self.options)?.records()?;
        if let Some(xml) = unit.xml {
            records = Box::new(Joined::new(
                records,
                self.files[xml].open(self.options)?.records()?,
            ));
        }
        Ok(self.tally.read(records))
    }

    /// Notes what a unit's sanitizer left unchecked. Only a fault in the same unit can account for that.
    fn account_for(&mut self, facts: &Facts, result: &UnitResult, rank: Option<u32>) {
        let mut gaps = account::gaps(facts, None);
        self.runs.add(facts, &gaps, rank);
        if result.symptoms.contains(&NoteCode::Launcher) {
            let message =
                "the launcher says that a rank failed, so the job is not checked to its end";
            gaps.push(Note::new(NoteCode::Crashed, message));
        }
        let mut gaps = Gaps::of(gaps);
        if result.ended_context && !runs::another_rank_failed_first(facts, result) {
            if let Some(note) = account::uncounted_errors(gaps.open(), facts) {
                note.add_to(&mut self.warnings, None);
            }
            gaps.consider(Excuse::DeadContext);
        }
        gaps.append(runs::own_gaps(facts, result, rank, &gaps));
        self.gaps.append_for_rank(gaps, rank);
    }

    /// Notes it if none of `files`, which are all that the argument `name` holds, shows a sanitizer's work.
    pub fn require_evidence(&mut self, name: &str, files: &[usize]) {
        if !files.iter().any(|file| self.shows_evidence[*file]) {
            let name = if name == "-" { "standard input" } else { name };
            self.without_evidence.push(name.into());
        }
    }

    /// `arguments` is how many paths the user gave.
    pub fn into_evidence(mut self, arguments: usize) -> Evidence {
        let is_a_dump = |file: &LooseFile| file.content == Content::RecorderDump;
        if !self.files.is_empty() && self.files.iter().all(is_a_dump) {
            let message = "a flight recorder shows collectives, and checks no memory";
            self.gaps.push(Note::new(NoteCode::NoEvidence, message));
        } else if arguments == 1 && !self.without_evidence.is_empty() {
            self.gaps.push(nothing_to_go_on(&self.runs));
        } else {
            self.note_files_without_evidence();
        }
        let TallyResult {
            mut evidence,
            facts,
        } = self.tally.finish();
        evidence.add_gaps(self.gaps);
        evidence.warn(self.warnings);
        self.runs.add_to(&mut evidence);
        let stacks = hang::from_dumps(&facts.recorder_dumps).or_else(|| {
            hang::from_log(
                &facts.watchdog_lines,
                &facts.traced_collectives,
                facts.ras_warning.as_ref(),
                &JobContext::of(&evidence),
            )
        });
        evidence.add_stacks(stacks);
        triage::add_caveats(&mut evidence);
        triage::explain_symptoms(&mut evidence, &facts);
        if let Some(gap) = cut_short(&evidence, &facts) {
            evidence.add_gaps(Gaps::of(vec![gap]));
        }
        // A log does not say how its job ended, but one that was checked to its end may have caught its exceptions.
        if evidence.findings.is_empty() && !evidence.gaps().open().is_empty() {
            triage::explain_failure_in_log(&mut evidence, &facts);
            triage::note_network_fault(&mut evidence, &facts, triage::Peers::in_log(&facts));
        }
        evidence.warn(misfits::notes(&facts.machine));
        let paths: Vec<&Path> = self.files.iter().map(|file| file.path.as_path()).collect();
        let cells = KnownCells::of_notebooks_in(&paths, Path::new("."));
        evidence.describe_findings(|finding| {
            triage::attach_snippet(finding, Path::new("."));
            cells.place(finding);
        });
        evidence
    }

    fn note_files_without_evidence(&mut self) {
        let mut unremarkable = Vec::new();
        for (file, shows_evidence) in self.files.iter().zip(&self.shows_evidence) {
            if *shows_evidence || file.naming == Naming::OnTheCommandLine {
                continue;
            }
            // A folder may hold anything, but a rank whose only log shows nothing was not checked.
            match file.likely_rank() {
                Some(rank) if !self.has_evidence_of(rank) => {
                    self.without_evidence.push(file.name.clone())
                }
                _ => unremarkable.push(file.name.clone()),
            }
        }
        if !self.without_evidence.is_empty() {
            let message = format!(
                "there is no sanitizer's work in {}",
                some_files(&self.without_evidence)
            );
            let fix = "If that is only the job's own output, leave it out. Otherwise that part of the job was not checked.";
            self.gaps
                .push(Note::new(NoteCode::NoEvidence, message).with_fix(fix));
        }
        if !unremarkable.is_empty() {
            let message = format!(
                "there is no fault, and no sanitizer's work, in {}",
                some_files(&unremarkable)
            );
            self.warnings.push(Note::new(NoteCode::NoEvidence, message));
        }
    }

    fn has_evidence_of(&self, rank: u32) -> bool {
        let mut files = self.files.iter().zip(&self.shows_evidence);
        files.any(|(file, shows_evidence)| *shows_evidence && file.likely_rank() == Some(rank))
    }
}

/// A summary does not speak for a process that died or hung beside it, or in another of the files.
fn cut_short(evidence: &Evidence, facts: &Facts) -> Option<Note> {
    let would_be_clean = evidence.findings.is_empty()
        && evidence.suppressed.is_empty()
        && evidence.gaps().open().is_empty();
    let watchdogs = [NoteCode::CollectiveTimeout, NoteCode::WatchdogStuck];
    let what = if facts.death.is_some() || !facts.fatal_stacks.is_empty() {
        "a process died"
    } else if watchdogs.into_iter().any(|code| evidence.has_warning(code)) {
        "NCCL's watchdog gave up"
    } else {
        return None;
    };
    let message = format!("{what}, so the job is not checked to its end");
    would_be_clean.then(|| Note::new(NoteCode::Crashed, message))
}

fn nothing_to_go_on(runs: &SanitizerRuns) -> Note {
    let message = if runs.dumps > 0 && runs.is_empty() {
        "the dump holds no exception, and a dump checks no memory"
    } else {
        "this shows no GPU fault that cutriage knows, but that is not an all-clear: no sanitizer's summary says that the job was checked"
    };
    Note::new(NoteCode::NoEvidence, message)
}

fn some_files(names: &[String]) -> String {
    let mut shown = names[..names.len().min(MOST_FILES_NAMED)].to_vec();
    if names.len() > MOST_FILES_NAMED {
        shown.push(text::count(names.len() - MOST_FILES_NAMED, "more file"));
    }
    text::and_list(&shown)
}
