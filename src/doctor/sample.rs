//! The demo's sample: an invented eight-rank run, written to a folder and analysed like any other.

use crate::analysis;
use crate::model::Report;
use crate::rundir::{self, CommandEnd, FolderKind, Place, Plan, Status};
use crate::supervise::PartFolder;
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

const RANKS: u32 = 8;
/// The first of them also has the traceback.
const FAULTING_RANKS: [u32; 2] = [3, 5];

pub fn report() -> Result<Report> {
    let temporary = tempfile::tempdir()
        .context("cannot make a temporary folder. Point TMPDIR at a writable one")?;
    let folder = rundir::claim(Some(temporary.path()), FolderKind::Run, None)?;
    rundir::make_private(&folder.join("csrc"))?;
    rundir::write(&folder.join("csrc/scatter.cu"), sample!("scatter.cu"))?;
    let plan = Plan {
        command: COMMAND.split(' ').map(String::from).collect(),
        cwd: folder.to_string_lossy().into_owned(),
        profile: "memcheck".into(),
        launchers: vec!["accelerate".into()],
        ..Plan::default()
    };
    let part = PartFolder::create(&folder, &plan)?;
    let end = CommandEnd {
        seconds: 842.0,
        exit_code: Some(1),
        ..CommandEnd::default()
    };
    rundir::write_json(&part.folder.join(rundir::OUTCOME), &end)?;
    for rank in 0..RANKS {
        write_rank(&folder, &part, rank)?;
    }
    Ok(Report {
        next: Some("cutriage doctor".into()),
        ..analysis::read(&[folder], &analysis::ReadOptions::default())?
    })
}

fn write_rank(run_folder: &Path, part: &PartFolder, rank: u32) -> Result<()> {
    let folder = rundir::make_fresh(&run_folder.join(rundir::RANKS), &rank.to_string())?;
    let faults = FAULTING_RANKS.contains(&rank);
    let mut records = sample!("start-up.log").repeat(6);
    if faults {
        records += sample!("fault.log");
    }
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
