//! Reading every evidence file of a job, each rank's start as a unit of its own.

use super::folder::{RunFolder, Start};
use super::lost_files;
use crate::base::os;
use crate::diagnose::account;
use crate::diagnose::options::ReadOptions;
use crate::diagnose::triage::{Tally, Unit, UnitSource};
use crate::ingest::{Facts, Input, Joined, Records, read_test_journal};
use crate::model::{Note, NoteCode, Suppression};
use crate::python::notes::{self, HookEvent};
use crate::rundir;
use crate::rundir::{EVIDENCE_FILES, Engine, EvidenceReader, Plan};
use std::io::Read;
use std::path::{Path, PathBuf};

pub struct EvidenceReading<'a> {
    pub tally: Tally,
    pub options: &'a ReadOptions,
    /// Files that could not be read.
    pub gaps: Vec<Note>,
    pub warnings: Vec<Note>,
}

impl<'a> EvidenceReading<'a> {
    /// Reads all of the job's evidence, and notes on each start what it showed.
    pub fn read(&mut self, run: &mut RunFolder) {
        let mut starts = std::mem::take(&mut run.starts);
        for start in &mut starts {
            let plan = run.plan_of(start);
            // The evidence of a tree of ranks is from all of them, so each record's own rank counts.
            let rank = if run.inner_ranks.is_empty() {
                Some(start.rank)
            } else {
                None
            };
            self.read_start(start, rank, plan);
        }
        run.starts = starts;
        self.gaps.extend(lost_files::gaps(run));
        for part in &run.parts {
            let output_capped = part.end.as_ref().is_some_and(|end| end.output_capped);
            let unit = Unit {
                source: UnitSource::LauncherOutput,
                output_capped,
                ..Unit::default()
            };
            self.tally.begin(unit, self.rules_of(&part.plan));
            for name in rundir::OUTPUT {
                let path = rundir::as_stored(&part.folder.join(name));
                if path.is_file() {
                    self.read_logs(&[path]);
                }
            }
            self.tally.end();
        }
    }

    fn rules_of<'p>(&self, plan: &'p Plan) -> &'p [Suppression]
    where
        'a: 'p,
    {
        self.options
            .suppressions
            .as_deref()
            .unwrap_or(&plan.suppressions)
    }

    /// A file that cannot be opened is a gap, and reads as empty, so that the rest still gives a report.
    fn reader(&mut self, path: &Path) -> Box<dyn Read + Send> {
        match self.options.reader(path) {
            Ok(reader) => rundir::unpacked(path, reader),
            Err(error) => {
                let message = format!("{error:#}");
                self.gaps.push(Note::new(NoteCode::Unreadable, message));
                Box::new(std::io::empty())
            }
        }
    }

    fn open(&mut self, path: &Path) -> Box<dyn Records> {
        let name = rundir::shown(path);
        Input::evidence(rundir::unzipped_name(&name), self.reader(path))
    }

    fn read_start(&mut self, start: &mut Start, rank: Option<u32>, plan: &Plan) {
        let host = &start.status.host;
        let unit = Unit {
            source: UnitSource::RankFolder,
            rank,
            host: if host.is_empty() {
                None
            } else {
                Some(host.clone())
            },
            node: start.status.node.clone(),
            relays_other_machines: !start.status.escaped.is_empty()
                || notes::read(&start.folder)
                    .iter()
                    .any(|note| note.event == HookEvent::Joined),
            output_capped: start.status.output_capped,
        };
        self.tally.begin(unit, self.rules_of(plan));
        let mut sanitizers_account = Facts::default();
        let listed = rundir::list(&start.folder);
        for evidence in EVIDENCE_FILES {
            let paths = evidence.paths_among(&listed);
            match evidence.reader {
                EvidenceReader::Sanitizer => sanitizers_account = self.read_sanitizer_files(&paths),
                EvidenceReader::Log => self.read_logs(&paths),
                EvidenceReader::TestJournal => self.read_test_journals(&paths),
                // `ending::find_hang` reads these, for all the ranks at once.
                EvidenceReader::Stacks => {}
                EvidenceReader::CoreDump => self.read_dumps(&paths),
                EvidenceReader::None => {}
            }
        }
        start.result = self.tally.end();
        if plan.engine == Engine::Sanitizer {
            start.gaps = account::gaps(&sanitizers_account, print_limit(plan));
        }
        if start.result.ended_context
            && let Some(note) = account::uncounted_errors(&start.gaps, &sanitizers_account)
        {
            note.add_to(&mut self.warnings, None);
        }
    }

    /// The text log and the XML, or whichever of them is there.
    fn read_sanitizer_files(&mut self, paths: &[PathBuf]) -> Facts {
        let records: Box<dyn Records> = match paths {
            [text, xml] => Box::new(Joined::new(self.open(text), self.open(xml))),
            [only] => self.open(only),
            _ => return Facts::default(),
        };
        self.tally.read(records)
    }

    fn read_logs(&mut self, paths: &[PathBuf]) {
        for path in paths {
            let records = self.open(path);
            // The job's own output proves no check, so its other problems are none of this run's.
            let problems = self.tally.read(records).problems.into_iter();
            self.gaps
                .extend(problems.filter(|note| note.code == NoteCode::Unreadable));
        }
    }

    fn read_test_journals(&mut self, paths: &[PathBuf]) {
        for path in paths {
            let journal = read_test_journal(self.reader(path));
            self.tally.add_tests(journal);
        }
    }

    fn read_dumps(&mut self, paths: &[PathBuf]) {
        if self.options.live {
            return;
        }
        for path in paths {
            if let Err(error) = self.read_dump(path) {
                self.gaps
                    .push(Note::new(NoteCode::Unreadable, format!("{error:#}")));
            }
        }
    }

    /// A dump is read in place, so one that is gzipped is unpacked first.
    fn read_dump(&mut self, path: &Path) -> anyhow::Result<()> {
        let name = rundir::shown(path);
        if !rundir::is_gzipped(path) {
            return self.options.read_dump(path, &name, &mut self.tally);
        }
        let copy = os::temporary_copy(&name, self.reader(path))?;
        self.options.read_dump(&copy.path, &name, &mut self.tally)
    }
}

fn print_limit(plan: &Plan) -> Option<u64> {
    let flag = plan.flags.iter().find(|flag| flag.name == "print-limit")?;
    flag.value.parse().ok()
}
