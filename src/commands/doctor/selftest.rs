//! A planted out-of-bounds write, run through the real pipeline on a real GPU.

use crate::base::os;
use crate::commands::runner;
use crate::commands::runner::Runner;
use crate::launch::plan::Request;
use crate::launch::profile::Config;
use crate::model::{Address, CheckOptions, Note, ReportData};
use crate::report::Report;
use crate::supervise::job;
use crate::supervise::job::Limits;
use crate::{diagnose, rundir};
use anyhow::{Result, bail};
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
    let driver = os::cuda::Driver::load()?;
    driver.run_kernel(&ptx, &CString::new(KERNEL)?, BUFFER as usize, announce)?;
    Ok(0)
}

/// Whether the report names the kernel, and the address that the program says it wrote to.
fn judge(report: &ReportData, output: &str) -> Result<()> {
    let gap = report.gaps.first().map(Note::sentence);
    let announced = output
        .lines()
        .find_map(|line| line.strip_prefix(ANNOUNCEMENT));
    let Some(planted) = announced.and_then(Address::parse) else {
        let why = match output.lines().next_back() {
            Some(line) => line.trim_start_matches("cutriage: error: ").to_owned(),
            None => gap.unwrap_or_default(),
        };
        bail!("the kernel was not launched: {why}");
    };
    let Some(finding) = report.findings.first() else {
        let why = gap.map(|gap| format!(": {gap}")).unwrap_or_default();
        bail!("the sanitizer did not report the write{why}");
    };
    let kernel = finding.record.kernel.as_deref().unwrap_or("no kernel");
    let address = finding.record.address;
    if !kernel.contains(KERNEL) || address != Some(planted) {
        let address = address.map_or("no address".into(), |at| at.to_string());
        bail!("{KERNEL} wrote to {planted}, but the report says {kernel} and {address}");
    }
    Ok(())
}

pub fn run(sanitizer: Option<&Path>) -> Result<Report> {
    let temporary = os::temporary_folder()?;
    let request = Request {
        command: vec![os::own_path()?.into(), COMMAND.into()],
        sanitizer: sanitizer.map(Path::to_owned),
        check: CheckOptions {
            all_kernels: true,
            ..CheckOptions::default()
        },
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
        options: &diagnose::ReadOptions {
            next_step: Some("cutriage YOUR_LAUNCH_COMMAND".into()),
            ..Default::default()
        },
        events: &job::catch_signals()?,
        limits,
        records_machine: false,
        interactive: false,
    };
    let report = runner.run(&mut planned, &folder)?;
    let tree = folder.join(rundir::RANKS).join("tree");
    let output = std::fs::read_to_string(tree.join(rundir::OUTPUT[0])).unwrap_or_default();
    judge(&report, &output)?;
    Ok(report)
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
        let mut report = ReportData::default();
        report.observed.findings.push(crate::model::Finding {
            record,
            ..Default::default()
        });
        report
    };
    assert!(judge(&report(KERNEL, 0x400), "writing to 0x400").is_ok());
    assert!(judge(&report(KERNEL, 0x404), "writing to 0x400").is_err());
    assert!(judge(&report("other", 0x400), "writing to 0x400").is_err());
    assert!(judge(&ReportData::default(), "writing to 0x400").is_err());
}
