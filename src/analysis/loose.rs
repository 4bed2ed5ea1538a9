//! Files that the user already has: logs, XML, notebooks and core dumps.

use super::{ReadOptions, account};
use crate::ingest::{Content, Input, Joined};
use crate::model::{Note, NoteCode, Rank, RankState, Report};
use crate::rundir::{self, Status};
use crate::text::{self, regex};
use crate::triage::{self, Tally, Unit, advice};
use anyhow::{Context, Result};
use std::path::{Path, PathBuf};

pub(super) struct File {
    pub path: PathBuf,
    content: Content,
    /// A pipe can be read only once. A file is opened again, so that thousands are not open together.
    piped: Option<Input>,
    /// It was in a folder, so it may be no evidence at all.
    optional: bool,
}

impl File {
    pub fn new(path: &Path, input: Input, optional: bool, options: &ReadOptions) -> File {
        let is_file = path.is_file() && path != "-";
        if is_file {
            options
                .progress
                .dec_length(path.metadata().map_or(0, |about| about.len()));
        }
        File {
            path: path.to_owned(),
            content: input.content,
            piped: (!is_file).then_some(input),
            optional,
        }
    }

    fn open(&mut self, options: &ReadOptions) -> Result<Input> {
        self.piped
            .take()
            .map_or_else(|| options.open(&self.path), Ok)
    }

    fn rank(&self, among_others: bool) -> Option<u32> {
        let recorded = || {
            rundir::read_json::<Status>(&self.path.with_file_name(rundir::STATUS))
                .ok()
                .map(|status| status.place.rank.unwrap_or(0))
        };
        let named = || {
            regex!(r"(?i-u)rank[-_.]?([0-9]+)")
                .captures_iter(self.path.to_str()?)
                .last()?[1]
                .parse()
                .ok()
        };
        recorded().or_else(|| named().filter(|_| among_others))
    }
}

/// For each XML file, its text log: the one of the same name or, where that leaves equally many of each, the next in order.
fn twins(files: &[File]) -> Vec<(usize, usize)> {
    let of = |content: Content| -> Vec<usize> {
        (0..files.len())
            .filter(|at| files[*at].content == content)
            .collect()
    };
    let (mut xmls, mut logs, mut pairs) = (of(Content::Xml), of(Content::SanitizerLog), Vec::new());
    xmls.retain(|xml| {
        let twin = logs.iter().position(|log| {
            files[*log].path.with_extension("") == files[*xml].path.with_extension("")
        });
        pairs.extend(twin.map(|twin| (*xml, logs.remove(twin))));
        twin.is_none()
    });
    if xmls.len() == logs.len() {
        let same_rank = |(xml, log): &(usize, usize)| {
            files[*xml]
                .rank(true)
                .zip(files[*log].rank(true))
                .is_none_or(|(a, b)| a == b)
        };
        pairs.extend(xmls.into_iter().zip(logs).filter(same_rank));
    }
    pairs
}

fn read_dump(file: &mut File, tally: &mut Tally, options: &ReadOptions) -> Result<()> {
    let is_piped = file.piped.is_some();
    let mut input = file.open(options)?;
    if !is_piped && !input.unpacked {
        return options.read_dump(&file.path, &input.name, tally);
    }
    let mut copy = tempfile::NamedTempFile::new().context(
        "cannot make a temporary file to unpack the dump into. Point TMPDIR at a writable folder",
    )?;
    std::io::copy(&mut input.reader, &mut copy)
        .with_context(|| format!("cannot unpack {}", input.name))?;
    options.read_dump(copy.path(), &input.name, tally)
}

pub(super) fn read(files: &mut [File], shown: &[String], options: &ReadOptions) -> Result<Report> {
    let mut tally = Tally::new(options.suppressions.as_deref().unwrap_or_default());
    let pairs = twins(files);
    let (mut gaps, mut ranks, mut runs, mut checked, mut dumps) =
        (Vec::new(), Vec::<Rank>::new(), 0, 0, 0);
    // Dumps come last, when any Xid that gives their page has been read.
    let mut order: Vec<usize> = (0..files.len())
        .filter(|at| !pairs.iter().any(|(xml, _)| xml == at))
        .collect();
    order.sort_by_key(|at| files[*at].content == Content::CoreDump);
    let several = order.len() > 1;
    for at in order {
        let rank = files[at].rank(several);
        tally.begin(Unit {
            rank,
            ..Unit::default()
        });
        if files[at].content == Content::CoreDump {
            match read_dump(&mut files[at], &mut tally, options) {
                Ok(()) => dumps += 1,
                Err(error) if files[at].optional || several => {
                    gaps.push(Note::new(NoteCode::Unreadable, format!("{error:#}")))
                }
                Err(error) => return Err(error),
            }
            continue;
        }
        let mut records = files[at].open(options)?.records()?;
        if let Some((xml, _)) = pairs.iter().find(|(_, log)| *log == at) {
            records = Box::new(Joined::new(records, files[*xml].open(options)?.records()?));
        }
        let facts = tally.read(records);
        if !facts.has_sanitizer_output()
            && facts
                .problems
                .iter()
                .all(|problem| problem.code == NoteCode::Unreadable)
        {
            // An empty file among sanitizer logs is a rank that said nothing.
            let is_empty = several
                && !files[at].optional
                && files[at]
                    .path
                    .metadata()
                    .is_ok_and(|about| about.is_file() && about.len() == 0);
            gaps.extend(is_empty.then(|| {
                Note::new(
                    NoteCode::NoSummary,
                    format!("{} is empty", rundir::shown(&files[at].path)),
                )
            }));
            gaps.extend(facts.problems);
            continue;
        }
        let missing = account::gaps(&facts, None);
        let started = facts.banners.max(facts.summaries).max(1);
        runs += started;
        checked += if account::is_checked(&missing) {
            started
        } else {
            facts.summaries.min(started - 1)
        };
        let tagged = facts
            .started_ranks
            .iter()
            .map(|tag| (*tag, facts.finished_ranks.contains(tag)));
        for (rank, finished) in rank
            .map(|rank| (rank, true))
            .into_iter()
            .chain(tagged.filter(|_| rank.is_none()))
        {
            let about_it = |gap: &&Note| gap.ranks.is_empty() || gap.ranks.contains(&rank);
            let checked = finished
                && account::is_checked(
                    &missing.iter().filter(about_it).cloned().collect::<Vec<_>>(),
                );
            ranks.push(Rank {
                rank,
                injected: checked,
                checked,
                state: if checked {
                    RankState::Clean
                } else {
                    RankState::Unchecked
                },
                ..Rank::default()
            });
        }
        missing
            .into_iter()
            .for_each(|gap| gap.add_to(&mut gaps, rank));
    }

    let (mut report, facts) = tally.finish();
    report.gaps.extend(gaps);
    if runs == 0 && report.findings.is_empty() && report.suppressed.is_empty() {
        let message = if dumps > 0 {
            "the dump holds no exception, and a dump checks no memory"
        } else {
            "there is no GPU fault here, and no sanitizer summary to show that the job was checked"
        };
        report.gaps.push(Note::new(NoteCode::NoEvidence, message));
    }
    if runs > 0
        && facts
            .symptoms
            .iter()
            .any(|seen| seen.symptom.code == NoteCode::Launcher)
    {
        report.gaps.push(Note::new(
            NoteCode::Crashed,
            "the launcher says that a rank failed, so the job is not checked to its end",
        ));
    }
    let last = ranks
        .iter()
        .map(|rank| rank.rank)
        .max()
        .filter(|last| ranks.len() > 1 && *last < 1 << 16);
    let silent: Vec<u32> = (0..last.unwrap_or(0))
        .filter(|number| !ranks.iter().any(|rank| rank.rank == *number))
        .collect();
    runs += silent.len() as u32;
    ranks.extend(silent.iter().map(|rank| Rank {
        rank: *rank,
        ..Rank::default()
    }));
    report.gaps.extend((!silent.is_empty()).then(|| Note {
        ranks: silent,
        ..Note::new(NoteCode::NeverReported, "never reported")
    }));
    account::drop_explained(&mut report);
    ranks.sort_by_key(|rank| (rank.rank, rank.checked));
    ranks.dedup_by_key(|rank| rank.rank);
    report.coverage = match runs {
        0 if dumps > 0 => format!(
            "0 ranks by a sanitizer ({})",
            text::count(dumps, "core dump")
        ),
        0 => "0 ranks by a sanitizer (this is only the job's own output)".into(),
        _ if ranks.len() == runs as usize => format!("{checked} of {runs} ranks"),
        _ => format!("{checked} of {runs} ranks (one for each sanitizer run)"),
    };
    report.ranks = ranks;
    super::ranks::mark_faults(&mut report);
    report.decide();
    advice::explain_symptoms(&mut report, &facts);
    advice::advise(&mut report, &facts, shown);
    triage::attach_snippets(&mut report, Path::new("."));
    Ok(report)
}
