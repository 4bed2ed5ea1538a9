//! The labelled lines that every format shows, so that none of them words a finding by itself.

use crate::knowledge::{GPUS, is_framework};
use crate::model::{
    Access, CountedError, Finding, Frame, JobState, Kind, Note, NoteCode, Rank, Report, Run,
    Snapshot, Source, Verdict, symbol,
};
use crate::plan::{BLOCKING, SUBCOMMANDS};
use crate::text::{self, and_list, count, rank_list, shell_line, thousands};

pub type Row = (&'static str, String);

/// The run that showed the first finding.
pub fn run_of(report: &Report) -> Option<&Run> {
    let first = report
        .findings
        .first()
        .and_then(|finding| finding.jobs.first());
    report.run.as_ref().or_else(|| {
        report
            .jobs()
            .iter()
            .find(|job| Some(&job.id) == first)?
            .run
            .as_ref()
    })
}

/// A path without the job's working folder in front.
fn near(report: &Report, source: &Source) -> Source {
    let file = run_of(report)
        .and_then(|run| source.file.strip_prefix(&format!("{}/", run.cwd)))
        .unwrap_or(&source.file);
    Source {
        file: file.into(),
        line: source.line,
    }
}

fn frame(report: &Report, frame: &Frame) -> String {
    Frame {
        source: frame.source.as_ref().map(|source| near(report, source)),
        ..frame.clone()
    }
    .to_string()
}

fn joined(parts: impl IntoIterator<Item = Option<String>>, between: &str) -> Option<String> {
    Some(
        parts
            .into_iter()
            .flatten()
            .collect::<Vec<_>>()
            .join(between),
    )
    .filter(|text| !text.is_empty())
}

/// At most `most` items, and how many more there are.
fn some_of(items: impl IntoIterator<Item = String>, most: usize) -> String {
    let mut items: Vec<String> = items.into_iter().collect();
    if items.len() > most {
        let more = items.len() - most;
        items.splice(most.., [format!("{more} more")]);
    }
    and_list(&items)
}

/// Whether ranks mean anything here: one process tree has none.
fn has_ranks(report: &Report) -> bool {
    !report.coverage.contains("process tree")
        && (report.jobs.is_none() || report.findings.iter().any(|finding| finding.ranks != [0]))
}

pub fn finding_rows(report: &Report, finding: &Finding) -> Vec<Row> {
    let record = &finding.record;
    let source = record
        .source
        .as_ref()
        .map(|source| near(report, source).to_string());
    let on_device = record.thread.is_some()
        || (record.kind.kills_context() && record.allocation.is_none() && record.xid.is_none());
    let kernel = record
        .kernel
        .as_deref()
        .map(symbol::short)
        .or(on_device.then(|| "not named by the evidence".into()));
    let calls = record
        .device_stack
        .iter()
        .skip(1)
        .filter_map(|frame| frame.source.as_ref())
        .filter(|call| Some(*call) != record.source.as_ref());
    let calls: Vec<String> = calls
        .map(|call| format!("from {}", near(report, call)))
        .collect();
    let ranks = Some(&finding.ranks).filter(|ranks| !ranks.is_empty() && has_ranks(report));
    let rank = ranks.map(|ranks| {
        format!(
            "rank {}{}",
            ranks[0],
            finding
                .host
                .as_ref()
                .map(|host| format!(" on {host}"))
                .unwrap_or_default()
        )
    });
    let evidence = and_list(
        &finding
            .evidence
            .iter()
            .map(|origin| origin.phrase().to_owned())
            .collect::<Vec<_>>(),
    );
    let times = if finding.count == 1 {
        "once".into()
    } else {
        count(finding.count, "time")
    };
    let sites = finding
        .sites
        .iter()
        .map(|site| format!("{} ({})", near(report, &site.source), thousands(site.count)));
    let no_address =
        record.address.is_none() && record.pc.is_some() && record.kind == Kind::IllegalAddress;
    let mut rows = vec![
        ("kernel", joined([kernel, source], "   ")),
        (
            "called",
            joined(
                calls[calls.len().saturating_sub(3)..]
                    .iter()
                    .cloned()
                    .map(Some),
                ", ",
            ),
        ),
        (
            "address",
            joined(
                [
                    record.address.map(|address| address.to_string()),
                    finding.position.clone(),
                    no_address.then(|| "a core dump does not hold it".into()),
                ],
                ", ",
            ),
        ),
        ("likely", finding.hint.clone()),
    ];
    rows.extend(record.race.iter().take(4).enumerate().map(|(at, side)| {
        let thread = side
            .thread
            .map(|thread| format!(" by thread {thread}"))
            .unwrap_or_default();
        let hazards = side
            .hazards
            .map(|hazards| format!(" ({})", count(hazards, "hazard")))
            .unwrap_or_default();
        (
            if at == 0 { "between" } else { "and" },
            Some(format!(
                "{}{thread} at {}{hazards}",
                Access::word(side.access),
                frame(report, &side.at)
            )),
        )
    }));
    let is_news = |detail: &&String| {
        !matches!(record.kind, Kind::OutOfBounds | Kind::Misaligned)
            || !(detail.ends_with("out of bounds") || detail.ends_with("misaligned"))
    };
    rows.extend([
        (
            "first",
            joined(
                [
                    rank,
                    record.block.map(|block| format!("block {block}")),
                    record.thread.map(|thread| format!("thread {thread}")),
                ],
                ", ",
            ),
        ),
        (
            "launch",
            record
                .launch
                .map(|launch| format!("grid {}, block {}", launch.grid, launch.block)),
        ),
        ("opcode", record.instruction.clone()),
        ("call", record.api.as_ref().and_then(|api| api.call.clone())),
        (
            "from",
            finding.caller.as_ref().map(|caller| frame(report, caller)),
        ),
        (
            "detail",
            joined(
                record
                    .details
                    .iter()
                    .filter(is_news)
                    .take(2)
                    .cloned()
                    .map(Some),
                " ",
            ),
        ),
        (
            "sites",
            (finding.sites.len() > 1).then(|| some_of(sites, 6)),
        ),
        (
            "jobs",
            (!finding.jobs.is_empty())
                .then(|| some_of(finding.jobs.iter().map(ToString::to_string), 6)),
        ),
        (
            "seen",
            joined(
                [
                    Some(times),
                    ranks
                        .filter(|_| finding.count > 1)
                        .map(|ranks| format!(" on {}", rank_list(ranks))),
                    Some(format!(" ({evidence})")),
                ],
                "",
            ),
        ),
        ("because", finding.suppressed_by.clone()),
    ]);
    rows.into_iter()
        .filter_map(|(label, value)| Some((label, value?)))
        .collect()
}

/// Rows as plain text, in two columns.
pub fn columns(rows: &[Row]) -> String {
    let width = rows.iter().map(|(label, _)| label.len()).max().unwrap_or(0);
    rows.iter()
        .map(|(label, value)| format!("{label:width$}  {value}\n"))
        .collect()
}

/// A stack's runs of frames, each marked as a framework's or not.
pub fn stack_runs(stack: &[Frame], on_host: bool) -> Vec<(bool, &[Frame])> {
    let is_folded = |frame: &Frame| on_host && is_framework(frame);
    stack
        .chunk_by(|a, b| is_folded(a) == is_folded(b))
        .map(|run| (is_folded(&run[0]), run))
        .collect()
}

pub fn tag(finding: &Finding) -> &'static str {
    if finding.known { "KNOWN" } else { "FAULT" }
}

/// The verdict as a tag and a sentence.
pub fn verdict_line(report: &Report) -> (&'static str, &'static str) {
    match report.verdict {
        Verdict::Fault if report.has_new_fault() => ("FAULT", "A GPU fault was found"),
        Verdict::Fault => ("KNOWN", "Only known faults were found"),
        Verdict::Clean
            if report
                .jobs()
                .iter()
                .any(|job| job.state == JobState::Failed) =>
        {
            ("FAILED", "No GPU fault was found, but a job failed")
        }
        Verdict::Clean
            if report
                .warnings
                .iter()
                .any(|note| note.code == NoteCode::ProgramFailed) =>
        {
            ("FAILED", "No GPU fault was found, but the command failed")
        }
        Verdict::Clean => ("CLEAN", "No GPU fault was found"),
        Verdict::Inconclusive => (
            "INCONCLUSIVE",
            "No fault was found, but the job was not fully checked",
        ),
    }
}

pub fn title(report: &Report) -> String {
    report
        .findings
        .first()
        .map_or_else(|| verdict_line(report).1.into(), Finding::title)
}

fn snapshot_rows(report: &Report) -> Vec<Row> {
    let describe = |snapshot: &Snapshot| match &snapshot.signal {
        Some(signal) => {
            let stack = snapshot
                .stack
                .iter()
                .take(6)
                .map(|at| frame(report, at))
                .collect::<Vec<_>>()
                .join(", called from ");
            (
                "Stopped",
                format!(
                    "by {signal} in host code{}{stack}",
                    if stack.is_empty() { "" } else { " at " }
                ),
            )
        }
        None => {
            let launch = snapshot
                .launch
                .map(|launch| format!(", grid {}, block {}", launch.grid, launch.block))
                .unwrap_or_default();
            (
                "Running",
                format!(
                    "{}{launch}",
                    snapshot
                        .kernel
                        .as_deref()
                        .map_or("a kernel with no name".into(), symbol::short)
                ),
            )
        }
    };
    let said = report
        .snapshots
        .iter()
        .map(|snapshot| (describe(snapshot), snapshot.rank));
    let printed = report
        .ranks
        .iter()
        .filter_map(|rank| Some((("Last said", rank.last_output.clone()?), Some(rank.rank))));
    let mut notes = Vec::new();
    said.chain(printed).for_each(|((label, text), rank)| {
        Note::new(label.to_owned().into(), text)
            .add_to(&mut notes, rank.filter(|_| has_ranks(report)))
    });
    let label = |note: &Note| {
        ["Stopped", "Running"]
            .into_iter()
            .find(|label| note.code.name() == *label)
            .unwrap_or("Last said")
    };
    notes
        .iter()
        .map(|note| (label(note), note.sentence()))
        .collect()
}

fn note_rows(label: &'static str, notes: &[Note], most: usize) -> Vec<Row> {
    let rows = notes
        .iter()
        .take(most)
        .flat_map(|note| {
            [
                Some((label, note.sentence())),
                note.fix.clone().map(|fix| ("", fix)),
            ]
        })
        .flatten();
    rows.chain((notes.len() > most).then(|| {
        (
            label,
            format!("and {} more (--all shows them)", notes.len() - most),
        )
    }))
    .collect()
}

/// What stands under the findings. A row with no label goes on from the one before.
pub fn summary_rows(report: &Report, all: bool) -> Vec<Row> {
    let most = if all { usize::MAX } else { 8 };
    let titles = |findings: &[Finding]| {
        some_of(
            findings
                .iter()
                .map(|finding| format!("{} [{}]", finding.title(), finding.id)),
            most,
        )
    };
    let mut rows = vec![("Checked", report.coverage.clone())];
    rows.extend(note_rows("Unchecked", &report.gaps, most));
    if report.cut_short {
        rows.push((
            "Unchecked",
            "the program failed after a known or suppressed fault, and is not checked past that point".into(),
        ));
    }
    if let Some(total) = report.total_errors.filter(|_| report.unprinted_errors > 0) {
        rows.push((
            "Total",
            format!(
                "{}, of which {} were past the print limit",
                count(total, "error"),
                thousands(report.unprinted_errors)
            ),
        ));
    }
    rows.extend(
        snapshot_rows(report)
            .into_iter()
            .take(most.saturating_mul(4)),
    );
    let aside = |aside: &CountedError| {
        if aside.ranks.is_empty() || !has_ranks(report) {
            aside.summary.clone()
        } else {
            format!("{} on {}", aside.summary, rank_list(&aside.ranks))
        }
    };
    let listed = |label: &'static str, asides: &[CountedError]| {
        asides
            .iter()
            .map(|one| {
                (
                    label,
                    format!("{} ({}): {}", aside(one), thousands(one.count), one.example),
                )
            })
            .collect::<Vec<_>>()
    };
    let suppressed: u64 = report
        .suppressed
        .iter()
        .map(|finding| finding.count)
        .fold(0, u64::saturating_add);
    let hidden = report
        .harmless
        .iter()
        .map(|one| count(one.count, &format!("harmless {}", one.summary)));
    let hidden: Vec<String> = hidden
        .chain((suppressed > 0).then(|| count(suppressed, "suppressed record")))
        .collect();
    if all {
        rows.extend(
            listed("Aftermath", &report.aftermath)
                .into_iter()
                .chain(listed("Harmless", &report.harmless)),
        );
    } else {
        rows.extend(
            joined(
                report.aftermath.iter().take(6).map(|one| Some(aside(one))),
                "; ",
            )
            .map(|text| ("Aftermath", text)),
        );
        rows.extend((!hidden.is_empty()).then(|| {
            (
                "Hidden",
                format!("{} (--all shows them)", and_list(&hidden)),
            )
        }));
    }
    rows.extend((!report.gone.is_empty()).then(|| ("Gone", titles(&report.gone))));
    rows.extend((!report.not_rechecked.is_empty()).then(|| {
        (
            "Not seen",
            format!("{}, but not fully rechecked", titles(&report.not_rechecked)),
        )
    }));
    let rules = |rules: &[String]| {
        format!(
            "{}: {}",
            count(rules.len(), "suppression"),
            some_of(rules.iter().cloned(), most)
        )
    };
    rows.extend(
        (!report.unused_suppressions.is_empty())
            .then(|| ("Unused", rules(&report.unused_suppressions))),
    );
    rows.extend(
        (!report.expired_suppressions.is_empty())
            .then(|| ("Expired", rules(&report.expired_suppressions))),
    );
    rows.extend(note_rows("Note", &report.warnings, most));
    rows.extend(
        report
            .advice
            .iter()
            .map(|advice| ("Advice", advice.clone())),
    );
    rows
}

/// The ranks, with those in the same state together: which, their state, exit code and why.
pub fn rank_groups(report: &Report) -> Vec<[String; 4]> {
    let mut groups: Vec<(&Rank, Vec<u32>)> = Vec::new();
    for rank in &report.ranks {
        match groups.iter_mut().find(|(like, _)| {
            (like.state, like.exit_code, &like.reason) == (rank.state, rank.exit_code, &rank.reason)
        }) {
            Some((_, ranks)) => ranks.push(rank.rank),
            None => groups.push((rank, vec![rank.rank])),
        }
    }
    let row = |(like, ranks): (&Rank, Vec<u32>)| {
        [
            rank_list(&ranks),
            like.state.word().into(),
            like.exit_code
                .map_or("unknown".into(), |code| code.to_string()),
            like.reason.clone().unwrap_or_default(),
        ]
    };
    groups.into_iter().map(row).collect()
}

/// The command that repeats the run, and the same with only NVIDIA's tools.
pub fn commands(report: &Report) -> Option<(String, Option<String>)> {
    let run = run_of(report)?;
    let needs_dashes = run
        .command
        .first()
        .is_some_and(|program| SUBCOMMANDS.contains(&program.as_str()));
    let ours = ["cutriage".to_owned()]
        .into_iter()
        .chain(run.options.iter().cloned())
        .chain(needs_dashes.then(|| "--".into()));
    let settings = run
        .settings
        .iter()
        .filter(|setting| !setting.value.is_empty())
        .map(|setting| format!("{}={}", setting.name, setting.value));
    let prefix: Vec<String> = ["compute-sanitizer".to_owned()]
        .into_iter()
        .chain(run.sanitizer_flags.iter().cloned())
        .collect();
    let raw = run.sanitizer.as_ref().map(|_| {
        let variables: String = settings
            .map(|setting| format!("{} \\\n    ", text::quote(setting)))
            .collect();
        format!(
            "env {variables}{}",
            shell_line(crate::launcher::with_prefix(&run.command, &prefix))
        )
    });
    Some((shell_line(ours.chain(run.command.iter().cloned())), raw))
}

/// What a maintainer asks for first. Whatever was not recorded says "unknown".
pub fn environment_rows(report: &Report) -> Vec<Row> {
    let environment = report.environment.clone().unwrap_or_default();
    let python = environment.python.unwrap_or_default();
    let run = run_of(report);
    let package = |starts: &[&str]| {
        let found = python.packages.iter().filter(|(name, _)| {
            starts
                .iter()
                .any(|start| name == start || name.starts_with(&format!("{start}-cu")))
        });
        joined(found.map(|(_, version)| Some(version.clone())), ", ")
    };
    let gpus = environment
        .gpus
        .chunk_by(|a, b| a.name == b.name)
        .map(|same| Some(format!("{} x {}", same.len(), same[0].name)));
    let mut capabilities: Vec<Option<String>> = environment
        .gpus
        .iter()
        .map(|gpu| gpu.compute_capability.clone())
        .collect();
    capabilities.dedup();
    let tree =
        environment.git_dirty.map_or(
            "changes unknown",
            |dirty| if dirty { "dirty" } else { "clean" },
        );
    let ours = run.and_then(|run| run.settings.iter().find(|setting| setting.name == BLOCKING));
    let blocking = match (ours, environment.variables.get(BLOCKING)) {
        (Some(setting), _) if setting.value.is_empty() => Some("unset by cutriage".into()),
        (Some(setting), _) => Some(format!("{} (set by cutriage)", setting.value)),
        (None, Some(value)) => Some(value.clone()),
        (None, None) => run.map(|_| "not set".into()),
    };
    let variables = environment
        .variables
        .iter()
        .map(|(name, value)| Some(format!("{name}={}", text::quote(value))));
    let rows = [
        ("GPU", joined(gpus, ", ")),
        ("Compute capability", joined(capabilities, ", ")),
        ("Driver", environment.driver),
        (
            "Sanitizer",
            run.and_then(|run| run.sanitizer.as_ref())
                .map(|version| format!("{version} ({})", GPUS.release_name(version))),
        ),
        (BLOCKING, blocking),
        ("Python", python.version.clone()),
        ("torch", package(&["torch"])),
        ("torch's CUDA", python.torch_cuda.clone()),
        ("cuDNN", package(&["nvidia-cudnn", "cudnn"])),
        ("NCCL", package(&["nvidia-nccl", "nccl"])),
        ("Triton", package(&["triton", "pytorch-triton"])),
        (
            "Packages",
            joined(
                python
                    .packages
                    .iter()
                    .map(|(name, version)| Some(format!("{name} {version}"))),
                ", ",
            ),
        ),
        (
            "OS",
            joined([environment.os, environment.kernel, environment.libc], ", "),
        ),
        ("CPU", environment.cpu),
        (
            "Git commit",
            environment
                .git_commit
                .map(|commit| format!("{commit} ({tree})")),
        ),
        (
            "Variables",
            joined(variables, " ").or(run.map(|_| "none that matter".into())),
        ),
    ];
    rows.into_iter()
        .map(|(label, value)| (label, value.unwrap_or_else(|| "unknown".into())))
        .collect()
}
