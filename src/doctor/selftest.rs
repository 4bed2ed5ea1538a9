//! A planted out-of-bounds write, run through the real pipeline on a real GPU.

use crate::model::{Address, Report};
use crate::plan::Request;
use crate::profile::Config;
use crate::runner::{self, Runner};
use crate::supervise::job::{self, Limits};
use crate::{analysis, os, rundir};
use anyhow::{Context, Result, bail};
use std::ffi::CString;
use std::path::Path;
use std::time::Duration;

/// The hidden command that launches the kernel.
pub const COMMAND: &str = "__overrun";
const KERNEL: &str = "cutriage_planted_overrun";
const BUFFER: u64 = 1024;
const ANNOUNCEMENT: &str = "writing to ";

/// What `COMMAND` does.
pub fn overrun() -> Result<i32> {
    let ptx = CString::new(include_str!(concat!(
        env!("CARGO_MANIFEST_DIR"),
        "/fixtures/selftest.ptx"
    )))?;
    let announce = |buffer: u64| println!("{ANNOUNCEMENT}{}", Address(buffer + BUFFER));
    os::cuda::Driver::load()?
        .run_kernel(&ptx, &CString::new(KERNEL)?, BUFFER as usize, announce)
        .map(|()| 0)
}

/// Whether the report names the kernel, and the address that the program says it wrote to.
fn judge(report: &Report, output: &str) -> Result<()> {
    let Some(planted) = output
        .lines()
        .find_map(|line| Address::parse(line.strip_prefix(ANNOUNCEMENT)?))
    else {
        let said = output
            .lines()
            .next_back()
            .map(|line| line.trim_start_matches("cutriage: error: ").to_owned());
        bail!(
            "the kernel was not launched: {}",
            said.or(report.gaps.first().map(|gap| gap.sentence()))
                .unwrap_or_default()
        );
    };
    match report.findings.first().map(|finding| &finding.record) {
        Some(found)
            if found
                .kernel
                .as_deref()
                .is_some_and(|kernel| kernel.contains(KERNEL))
                && found.address == Some(planted) =>
        {
            Ok(())
        }
        Some(found) => bail!(
            "{KERNEL} wrote to {planted}, but the report says {:?} and {:?}",
            found.kernel,
            found.address.map(String::from)
        ),
        None => bail!(
            "the sanitizer did not report the write{}",
            report
                .gaps
                .first()
                .map(|gap| format!(": {}", gap.sentence()))
                .unwrap_or_default()
        ),
    }
}

pub fn run(sanitizer: Option<&Path>) -> Result<Report> {
    let temporary = tempfile::tempdir()
        .context("cannot make a temporary folder. Point TMPDIR at a writable one")?;
    let request = Request {
        command: vec![os::own_path()?.into(), COMMAND.into()],
        sanitizer: sanitizer.map(Path::to_owned),
        ..Request::default()
    };
    let mut planned = runner::plan(&request, &Config::default())?;
    runner::preflight(&mut planned)?;
    let folder = rundir::claim(Some(temporary.path()), rundir::FolderKind::Run, None)?;
    let limits = Limits {
        timeout: Some(Duration::from_secs(120)),
        quiet: true,
        ..Limits::default()
    };
    let runner = Runner {
        options: &analysis::ReadOptions::default(),
        events: &job::catch_signals()?,
        limits,
        records_machine: false,
        interactive: false,
    };
    let report = runner.run(&mut planned, &folder)?;
    let output = std::fs::read_to_string(
        folder
            .join(rundir::RANKS)
            .join("tree")
            .join(rundir::OUTPUT[0]),
    )
    .unwrap_or_default();
    judge(&report, &output).map(|()| Report {
        next: Some("cutriage YOUR_LAUNCH_COMMAND".into()),
        ..report
    })
}

#[cfg(test)]
#[test]
fn the_self_test_passes_only_with_the_right_kernel_and_address() {
    let report = |kernel: &str, address| {
        let record = crate::model::Record {
            kernel: Some(kernel.into()),
            address: Some(Address(address)),
            ..Default::default()
        };
        Report {
            findings: vec![crate::model::Finding {
                record,
                ..Default::default()
            }],
            ..Report::empty()
        }
    };
    assert!(judge(&report(KERNEL, 0x400), "writing to 0x400").is_ok());
    assert!(judge(&report(KERNEL, 0x404), "writing to 0x400").is_err());
    assert!(judge(&report("other", 0x400), "writing to 0x400").is_err());
    assert!(judge(&Report::empty(), "writing to 0x400").is_err());
}
