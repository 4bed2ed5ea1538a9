//! Run folders: reading each rank's evidence, and what the supervisor saw.

use super::{ReadOptions, account, ranks};
use crate::ingest::{Input, Joined, Records};
use crate::knowledge::GPUS;
use crate::model::{Environment, Note, NoteCode, Report, Run, extend_unique};
use crate::rundir::{self, CommandEnd, Engine, Plan, Status, Stop};
use crate::triage::{self, Tally, Unit, advice};
use crate::{os, text};
use anyhow::Result;
use std::path::{Path, PathBuf};

/// What one cutriage process left: one per node, or one per rank if the wrapper was placed by hand.
pub(super) struct Part {
    pub folder: PathBuf,
    pub plan: Plan,
    outcome: Option<CommandEnd>,
}

/// One start of one rank.
pub(super) struct Start {
    pub folder: PathBuf,
    pub status: Status,
    /// Its rank, or a number that we gave it if its launcher gave none.
    pub rank: u32,
    /// Why its sanitizer's output is not proof.
    pub gaps: Vec<Note>,
}

/// One or several folders of the same job.
pub struct RunFolder {
    pub(super) parts: Vec<Part>,
    pub(super) starts: Vec<Start>,
    damage: Vec<Note>,
}

impl RunFolder {
    pub fn open(folders: &[&Path], only_part: Option<&str>) -> RunFolder {
        let mut run = RunFolder {
            parts: Vec::new(),
            starts: Vec::new(),
            damage: Vec::new(),
        };
        let inside = |name: &'static str| {
            folders
                .iter()
                .flat_map(move |folder| rundir::list(&folder.join(name)))
        };
        let mut damaged = |error: anyhow::Error| {
            run.damage
                .push(Note::new(NoteCode::Damaged, format!("{error:#}")))
        };
        let mut parts = std::collections::HashSet::new();
        for folder in inside(rundir::PARTS)
            .filter(|part| only_part.is_none_or(|only| rundir::name_of(part) == only))
        {
            match rundir::read_json(&folder.join(rundir::PLAN)) {
                // Folders copied from several nodes may overlap.
                Ok(_) if !parts.insert(rundir::name_of(&folder)) => {}
                Ok(plan) => run.parts.push(Part {
                    outcome: rundir::read_json(&folder.join(rundir::OUTCOME)).ok(),
                    folder,
                    plan,
                }),
                Err(error) => damaged(error),
            }
        }
        let mut starts = std::collections::HashSet::new();
        for folder in inside(rundir::RANKS) {
            let status: Status =
                rundir::read_json(&folder.join(rundir::STATUS)).unwrap_or_else(|error| {
                    damaged(error);
                    let rank = rundir::name_of(&folder)
                        .split('-')
                        .next()
                        .and_then(|number| number.parse().ok());
                    Status {
                        place: rundir::Place {
                            rank,
                            ..Default::default()
                        },
                        part: only_part.unwrap_or_default().into(),
                        ..Status::default()
                    }
                });
            if only_part.is_none_or(|only| status.part == only)
                && starts.insert((status.part.clone(), rundir::name_of(&folder)))
            {
                run.starts.push(Start {
                    folder,
                    rank: 0,
                    status,
                    gaps: Vec::new(),
                });
            }
        }
        let mut spare = run
            .starts
            .iter()
            .filter_map(|start| start.status.place.rank)
            .max()
            .map_or(0, |last| last.saturating_add(1))..u32::MAX;
        run.starts.iter_mut().for_each(|start| {
            start.rank = start
                .status
                .place
                .rank
                .or_else(|| spare.next())
                .unwrap_or(0)
        });
        let time = |start: &Start| start.status.first_fault_at.unwrap_or(f64::MAX);
        run.starts
            .sort_by(|a, b| time(a).total_cmp(&time(b)).then(a.rank.cmp(&b.rank)));
        run
    }

    /// By the name of their part.
    pub(super) fn plans(&self) -> std::collections::HashMap<String, &Plan> {
        self.parts
            .iter()
            .map(|part| (rundir::name_of(&part.folder), &part.plan))
            .collect()
    }

    pub(super) fn stop(&self) -> Option<Stop> {
        self.parts
            .iter()
            .find_map(|part| part.outcome.as_ref()?.stop)
    }

    fn read_ranks(&mut self, plan: &Plan, tally: &mut Tally, options: &ReadOptions) -> Result<()> {
        let open = |path: PathBuf| -> Result<Option<Box<dyn Records>>> {
            path.is_file()
                .then(|| {
                    Ok(Input::evidence(
                        &rundir::shown(&path),
                        options.reader(&path)?,
                    ))
                })
                .transpose()
        };
        let print_limit = plan
            .flags
            .iter()
            .find(|flag| flag.name == "print-limit")
            .and_then(|flag| flag.value.parse().ok());
        for start in &mut self.starts {
            let file = |name: &str| start.folder.join(name);
            tally.begin(Unit {
                rank: Some(start.rank),
                host: Some(start.status.host.clone()).filter(|host| !host.is_empty()),
                echo: false,
                owns_xids: true,
            });
            let sanitizer = match (
                open(file(rundir::SANITIZER_LOG))?,
                open(file(rundir::SANITIZER_XML))?,
            ) {
                (Some(text), Some(xml)) => {
                    Some(Box::new(Joined::new(text, xml)) as Box<dyn Records>)
                }
                (text, xml) => text.or(xml),
            };
            let facts = sanitizer
                .map(|records| tally.read(records))
                .unwrap_or_default();
            start.gaps = if plan.engine == Engine::Sanitizer {
                account::gaps(&facts, print_limit)
            } else {
                Vec::new()
            };
            for evidence in rundir::EVIDENCE_FILES {
                if evidence.reader == rundir::EvidenceReader::Log {
                    for path in evidence.paths_in(&start.folder) {
                        open(path)?.map(|records| tally.read(records));
                    }
                }
            }
            for dump in rundir::dumps(&start.folder)
                .into_iter()
                .filter(|_| !options.live)
            {
                if let Err(error) = options.read_dump(&dump, &rundir::shown(&dump), tally) {
                    self.damage
                        .push(Note::new(NoteCode::Unreadable, format!("{error:#}")));
                }
            }
        }
        for part in &self.parts {
            tally.begin(Unit {
                echo: true,
                ..Unit::default()
            });
            for name in rundir::OUTPUT {
                open(part.folder.join(name))?.map(|records| tally.read(records));
            }
        }
        Ok(())
    }

    fn summary(&self, plan: &Plan, folder: &Path) -> Run {
        let outcomes = || self.parts.iter().filter_map(|part| part.outcome.as_ref());
        let statuses = || self.starts.iter().map(|start| &start.status);
        let by_hand = plan.supervisor.is_none();
        let codes: Vec<i32> = if by_hand {
            statuses().filter_map(|status| status.exit_code).collect()
        } else {
            outcomes().filter_map(|outcome| outcome.exit_code).collect()
        };
        let checker = statuses().find(|status| status.sanitizer.is_some());
        let mut settings = Vec::new();
        statuses()
            .take(64)
            .for_each(|status| extend_unique(&mut settings, status.settings.iter().cloned()));
        Run {
            folder: rundir::shown(folder),
            command: plan.command.clone(),
            options: plan.options.clone(),
            cwd: plan.cwd.clone(),
            profile: plan.profile.clone(),
            started: Some(plan.started.clone()).filter(|started| !started.is_empty()),
            seconds: outcomes().map(|outcome| outcome.seconds).reduce(f64::max),
            exit_code: codes
                .iter()
                .find(|code| **code != 0)
                .or(codes.first())
                .copied(),
            timed_out: self.stop().is_some_and(Stop::is_timeout),
            signal: self.stop().and_then(|stop| {
                if let Stop::Signal(signal) = stop {
                    Some(signal)
                } else {
                    None
                }
            }),
            error: outcomes()
                .filter_map(|outcome| outcome.error.clone())
                .chain(statuses().filter_map(|status| status.error.clone()))
                .next(),
            sanitizer: checker.and_then(|status| status.sanitizer.clone()),
            sanitizer_flags: checker
                .map(|status| status.sanitizer_flags.clone())
                .unwrap_or_default(),
            settings,
        }
    }

    fn environment(&self) -> Option<Environment> {
        let recorded: Option<Environment> = self
            .parts
            .iter()
            .find_map(|part| rundir::read_json(&part.folder.join(rundir::ENVIRONMENT)).ok());
        // A login node has no GPU, so a rank's own record counts for more.
        let of_a_rank: Option<Environment> = self
            .starts
            .iter()
            .find_map(|start| rundir::read_json(&start.folder.join(rundir::ENVIRONMENT)).ok());
        let python = self
            .starts
            .iter()
            .find_map(|start| start.status.python.clone());
        let environment = of_a_rank
            .filter(|ranks| !ranks.gpus.is_empty() || recorded.is_none())
            .or(recorded);
        (environment.is_some() || python.is_some()).then(|| Environment {
            python,
            ..environment.unwrap_or_default()
        })
    }

    /// Notes about the job as a whole.
    fn note_ending(&self, plan: &Plan, run: &Run, report: &mut Report) {
        let after = |limit: f64| text::duration(limit);
        match self.stop() {
            Some(Stop::Timeout(limit)) => report.gaps.push(
                Note::new(
                    NoteCode::TimedOut,
                    format!("the job timed out after {}, and was ended", after(limit)),
                )
                .with_fix(advice::hang_suspects(run)),
            ),
            Some(Stop::Silence(limit)) => report.gaps.push(
                Note::new(
                    NoteCode::TimedOut,
                    format!(
                        "the job timed out after {} of silence, and was ended",
                        after(limit)
                    ),
                )
                .with_fix(advice::hang_suspects(run)),
            ),
            Some(Stop::Signal(signal)) => report.gaps.push(Note::new(
                NoteCode::Interrupted,
                format!(
                    "the job was stopped by {} before its end",
                    os::signal_name(signal)
                ),
            )),
            Some(Stop::FailFast) => report.warnings.push(Note::new(
                NoteCode::FailFast,
                "--fail-fast ended the job at its first fault",
            )),
            None => {}
        }
        if self.parts.is_empty()
            || self
                .parts
                .iter()
                .any(|part| part.outcome.is_none() && part.plan.supervisor.is_some())
        {
            report.gaps.push(Note::new(
                NoteCode::Interrupted,
                "the run has no recorded end: it is still going, or cutriage was killed",
            ));
        }
        if let Some(error) = &run.error {
            report.gaps.push(Note::new(NoteCode::WrapperError, error));
        }
        if plan.engine != Engine::Sanitizer && report.findings.is_empty() {
            report.gaps.push(Note::new(
                NoteCode::NoMemoryCheck,
                format!(
                    "no GPU fault was caught, but the {} profile checks no memory",
                    plan.profile
                ),
            ));
        }
        let outlived = self
            .parts
            .iter()
            .filter_map(|part| part.outcome.as_ref())
            .map(|outcome| &outcome.leftovers);
        let leftovers: Vec<String> = self
            .starts
            .iter()
            .map(|start| &start.status.leftovers)
            .chain(outlived)
            .flatten()
            .take(12)
            .cloned()
            .collect();
        if !leftovers.is_empty() {
            report.warnings.push(Note::new(
                NoteCode::Leftovers,
                format!(
                    "the job left {} running, which cutriage ended",
                    text::and_list(&leftovers)
                ),
            ));
        }
        let mut only = Vec::new();
        for plan in self.parts.iter().map(|part| &part.plan) {
            extend_unique(&mut only, plan.only_ranks.as_deref().map(text::rank_list));
            extend_unique(&mut only, plan.narrowed_to.iter().cloned());
        }
        if !only.is_empty() {
            report.warnings.push(Note::new(
                NoteCode::Narrowed,
                format!("the check covered only {}", text::and_list(&only)),
            ));
        }
        let is_explained = !report.findings.is_empty()
            || !report.suppressed.is_empty()
            || self.stop().is_some()
            || run.error.is_some();
        if let Some(code) = run.exit_code.filter(|code| *code != 0 && !is_explained) {
            report.warnings.push(Note::new(
                NoteCode::ProgramFailed,
                format!(
                    "the command failed with exit code {code}, and is checked only up to there"
                ),
            ));
        }
    }
}

/// The report on one part's own ranks, for the cutriage that ran them.
pub fn read_part(folder: &Path, part: &str, options: &ReadOptions) -> Result<Report> {
    Ok(options.conclude(read(
        &[folder],
        Some(part),
        &[rundir::shown(folder)],
        options,
    )?))
}

pub(super) fn read(
    folders: &[&Path],
    only_part: Option<&str>,
    shown: &[String],
    options: &ReadOptions,
) -> Result<Report> {
    let mut folder = RunFolder::open(folders, only_part);
    let plan = folder
        .parts
        .first()
        .map(|part| part.plan.clone())
        .unwrap_or_default();
    let mut tally = Tally::new(
        options
            .suppressions
            .as_deref()
            .unwrap_or(&plan.suppressions),
    );
    folder.read_ranks(&plan, &mut tally, options)?;
    let (mut report, facts) = tally.finish();
    let run = folder.summary(&plan, folders[0]);
    report.gaps.append(&mut folder.damage);
    report.warnings.extend(plan.warnings.iter().cloned());
    folder.note_ending(&plan, &run, &mut report);
    let counted = ranks::cover(&folder, &plan, only_part.is_some(), &run, &mut report);
    let tool = [
        Some(run.profile.clone()),
        run.sanitizer
            .as_deref()
            .map(|version| GPUS.release_name(version)),
        run.seconds.map(text::duration),
    ];
    report.coverage = format!(
        "{counted} ({})",
        tool.into_iter().flatten().collect::<Vec<_>>().join(", ")
    );
    (report.run, report.environment) = (Some(run), folder.environment());
    account::drop_explained(&mut report);
    report.decide();
    advice::explain_symptoms(&mut report, &facts);
    advice::advise(&mut report, &facts, shown);
    triage::attach_snippets(
        &mut report,
        if Path::new(&plan.cwd).is_dir() {
            plan.cwd.as_ref()
        } else {
            Path::new(".")
        },
    );
    Ok(report)
}
