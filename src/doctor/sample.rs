//! The demo's sample: an invented eight-rank run, written to a folder and analysed like any other.

use crate::analysis;
use crate::model::Report;
use crate::rundir::{self, CommandEnd, FolderKind, Place, Plan, Status};
use crate::supervise::PartFolder;
use anyhow::{Context, Result};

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

pub fn report() -> Result<Report> {
    let temporary = tempfile::tempdir()
        .context("cannot make a temporary folder. Point TMPDIR at a writable one")?;
    let folder = rundir::claim(Some(temporary.path()), FolderKind::Run, None)?;
    rundir::make_private(&folder.join("csrc"))?;
    rundir::write(&folder.join("csrc/scatter.cu"), sample!("scatter.cu"))?;
    let (command, cwd) = (
        COMMAND.split(' ').map(String::from).collect(),
        folder.to_string_lossy().into_owned(),
    );
    let part = PartFolder::create(
        &folder,
        &Plan {
            command,
            cwd,
            profile: "memcheck".into(),
            launchers: vec!["accelerate".into()],
            ..Plan::default()
        },
    )?;
    rundir::write_json(
        &part.folder.join(rundir::OUTCOME),
        &CommandEnd {
            seconds: 842.0,
            exit_code: Some(1),
            ..CommandEnd::default()
        },
    )?;
    for rank in 0..8 {
        let (rank_folder, faults) = (
            rundir::make_fresh(&folder.join(rundir::RANKS), &rank.to_string())?,
            rank == 3 || rank == 5,
        );
        let records =
            sample!("start-up.log").repeat(6) + if faults { sample!("fault.log") } else { "" };
        let log = format!(
            "========= COMPUTE-SANITIZER\n{records}========= ERROR SUMMARY: {} errors\n",
            records.matches("=========\n").count()
        );
        rundir::write(&rank_folder.join(rundir::SANITIZER_LOG), log)?;
        rundir::write(
            &rank_folder.join(rundir::OUTPUT[0]),
            if rank == 3 { sample!("output.log") } else { "" },
        )?;
        let status = Status {
            place: Place {
                rank: Some(rank),
                world_size: Some(8),
                ..Place::default()
            },
            host: "node-2".into(),
            part: part.name(),
            sanitizer: Some("2025.1.0.0".into()),
            injected: true,
            exit_code: Some(if faults { 1 } else { 143 }),
            ..Status::default()
        };
        rundir::write_json(&rank_folder.join(rundir::STATUS), &status)?;
    }
    Ok(Report {
        next: Some("cutriage doctor".into()),
        ..analysis::read(&[folder], &analysis::ReadOptions::default())?
    })
}
