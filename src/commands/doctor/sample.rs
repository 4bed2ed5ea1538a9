//! The demo's sample: an invented `explain` of an eight-rank job, written to a folder and analysed like any other.

use crate::base::os;
use crate::commands::explain;
use crate::model::StringTree;
use crate::report::Report;
use crate::rundir::{CommandEnd, FolderKind, Place, Plan, ScriptValues, Status};
use crate::supervise::PartFolder;
use crate::{analysis, diagnose, rundir};
use anyhow::{Context, Result};
use std::path::Path;

macro_rules! sample {
    ($name:literal) => {
        include_str!(concat!(
            env!("CARGO_MANIFEST_DIR"),
            "/fixtures/sample/",
            $name
        ))
    };
}

pub const COMMAND: &str = "accelerate launch train.py";

const SHOWN_FOLDER: &str = "cutriage-runs/sample";
const RANKS: u32 = 8;
/// The first of them also has the traceback.
const FAULTING_RANKS: [u32; 2] = [3, 5];

pub fn report() -> Result<Report> {
    let temporary = os::temporary_folder()?;
    let folder = rundir::claim(Some(temporary.path()), FolderKind::Explain, None)?;
    rundir::make_private(&folder.join("csrc"))?;
    rundir::write(&folder.join("csrc/scatter.cu"), sample!("scatter.cu"))?;
    let job = folder.join(rundir::ATTEMPTS).join("1");
    write_job(&job, &folder)?;
    write_trial(&folder.join(rundir::TRIALS).join("1"), &job)?;
    let temporary_name = rundir::shown(&folder);
    let options = diagnose::ReadOptions {
        next_step: Some("cutriage doctor".into()),
        ..Default::default()
    };
    let mut report = StringTree::of(&analysis::read(&[folder], &options)?)?;
    report.change(|_, texts| {
        if let [text] = texts
            && **text == temporary_name
        {
            **text = SHOWN_FOLDER.into();
        }
    });
    report.to_value()
}

fn write_job(folder: &Path, cwd: &Path) -> Result<()> {
    let plan = Plan {
        command: COMMAND.split(' ').map(String::from).collect(),
        cwd: cwd.to_string_lossy().into_owned(),
        profile: "memcheck".into(),
        launchers: vec!["accelerate".into()],
        ..Plan::default()
    };
    let part = write_part(folder, &plan)?;
    for rank in 0..RANKS {
        write_rank(folder, &part, rank)?;
    }
    Ok(())
}

/// The script is written from the job's record, as a real one is. Its run is a copy of the rank that faulted.
fn write_trial(folder: &Path, job: &Path) -> Result<()> {
    let part = write_part(folder, &Plan::default())?;
    write_rank(folder, &part, FAULTING_RANKS[0])?;
    let job = diagnose::ProbedRun::read(job, &diagnose::ReadOptions::default());
    let suspect = job.suspect.context("the sample has no operation")?;
    let trial = explain::write_trial(&suspect.call, ScriptValues::Ranges);
    rundir::write_json(&folder.join(rundir::TRIAL), &trial)
}

fn write_part(folder: &Path, plan: &Plan) -> Result<PartFolder> {
    rundir::claim(Some(folder), FolderKind::Run, None)?;
    let part = PartFolder::create(folder, plan)?;
    rundir::write(&part.folder.join(rundir::OUTPUT[0]), "")?;
    let end = CommandEnd {
        seconds: 842.0,
        exit_code: Some(1),
        ..CommandEnd::default()
    };
    rundir::write_json(&part.folder.join(rundir::OUTCOME), &end)?;
    Ok(part)
}

fn write_probes_record(rank_folder: &Path) -> Result<()> {
    let folder = rundir::make_fresh(&rank_folder.join(rundir::PROBE), "1")?;
    rundir::write(&folder.join(rundir::PROBE_PROCESS), "{}")?;
    rundir::write(
        &folder.join(rundir::PROBE_OPERATORS),
        sample!("operators.jsonl"),
    )?;
    rundir::write(
        &folder.join("failure-first-0.json"),
        sample!("failure.json"),
    )
}

fn write_rank(run_folder: &Path, part: &PartFolder, rank: u32) -> Result<()> {
    let folder = rundir::make_fresh(&run_folder.join(rundir::RANKS), &rank.to_string())?;
    let faults = FAULTING_RANKS.contains(&rank);
    let mut records = sample!("start-up.log").repeat(6);
    if faults {
        records += sample!("fault.log");
        write_probes_record(&folder)?;
    }
    rundir::write(
        &folder.join(rundir::PYTHON_NOTES),
        "1\tprobe-attached\t2.8.0\n",
    )?;
    let errors = records.matches("=========\n").count();
    let log =
        format!("========= COMPUTE-SANITIZER\n{records}========= ERROR SUMMARY: {errors} errors\n");
    rundir::write(&folder.join(rundir::SANITIZER_LOG), log)?;
    let output = if rank == FAULTING_RANKS[0] {
        sample!("output.log")
    } else {
        ""
    };
    rundir::write(&folder.join(rundir::OUTPUT[0]), output)?;
    let status = Status {
        place: Place {
            rank: Some(rank),
            world_size: Some(RANKS),
            ..Place::default()
        },
        host: "node-2".into(),
        part: part.name(),
        sanitizer: Some("2025.1.0.0".into()),
        injected: true,
        // The launcher ends the other ranks with TERM.
        exit_code: Some(if faults { 1 } else { 128 + libc::SIGTERM }),
        ..Status::default()
    };
    rundir::write_json(&folder.join(rundir::STATUS), &status)
}
