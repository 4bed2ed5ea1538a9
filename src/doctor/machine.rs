//! The driver, the GPUs and their health.

use super::{Check, Status};
use crate::knowledge::{GPUS, Xid};
use crate::toolkit::gpu::{self, Listing};
use crate::{ingest, os, text};
use std::time::Duration;

const WEEK: f64 = 7.0 * 86_400.0;

pub fn driver(library: Option<&os::cuda::Driver>, listing: &Listing) -> Check {
    let Some(library) = library else {
        return Check::new(
            "driver",
            Status::Problem,
            "there is no NVIDIA driver library (libcuda.so.1)",
        )
        .with_fix(format!("{}.", gpu::NO_DRIVER_FIX));
    };
    let cuda = library.cuda_version().unwrap_or_else(|_| "unknown".into());
    Check::new(
        "driver",
        Status::Ok,
        format!(
            "version {}; its library runs CUDA up to {cuda}",
            listing.driver.as_deref().unwrap_or("unknown")
        ),
    )
}

pub fn gpus(listing: &Listing) -> Vec<Check> {
    if listing.gpus.is_empty() && gpu::any_visible() {
        return vec![Check::new(
            "GPU",
            Status::Unknown,
            "there is one, but its model is unknown: nvidia-smi gave no answer",
        )];
    } else if listing.gpus.is_empty() {
        let fix = "Run jobs on a machine with one; in a container, start it with --gpus all. `cutriage report` and `ticket` need none.";
        return vec![Check::new("GPU", Status::Problem, "no GPU is visible").with_fix(fix)];
    }
    let check = |same: &[crate::model::Gpu]| {
        let generation = same[0]
            .compute_capability
            .as_deref()
            .and_then(|capability| GPUS.generation_of(capability));
        let capability = same[0].compute_capability.as_deref().unwrap_or("unknown");
        let indexes = same
            .iter()
            .map(|gpu| gpu.index.to_string())
            .collect::<Vec<_>>()
            .join(",");
        let detail = format!(
            "{indexes}: {}, compute capability {capability}{}",
            same[0].name,
            generation
                .map(|generation| format!(" ({})", generation.name))
                .unwrap_or_default()
        );
        match generation.and_then(|generation| generation.instead.as_ref()) {
            Some(instead) => Check::new(
                "GPU",
                Status::Problem,
                format!("{detail}, which compute-sanitizer very likely cannot check"),
            )
            .with_fix(instead),
            None => Check::new(
                "GPU",
                if generation.is_some() {
                    Status::Ok
                } else {
                    Status::Unknown
                },
                detail,
            ),
        }
    };
    listing
        .gpus
        .chunk_by(|a, b| a.name == b.name)
        .map(check)
        .collect()
}

fn memory_errors() -> Check {
    const SIGNS: [(&str, &str); 4] = [
        (
            "ecc.errors.uncorrected.volatile.total",
            "uncorrected ECC errors since the last reset",
        ),
        ("retired_pages.pending", "pages waiting to be retired"),
        ("remapped_rows.pending", "rows waiting to be remapped"),
        ("remapped_rows.failure", "a failed row remapping"),
    ];
    let (mut known, mut bad) = (false, Vec::new());
    for (field, meaning) in SIGNS {
        for (index, value) in gpu::column(field)
            .into_iter()
            .enumerate()
            .filter_map(|(index, value)| Some((index, value?)))
        {
            known = true;
            if value == "Yes" || value.parse::<u64>().is_ok_and(|count| count > 0) {
                bad.push(format!("GPU {index} has {meaning} ({value})"));
            }
        }
    }
    match (known, bad.is_empty()) {
        (false, _) => Check::new("ECC", Status::Unknown, "unknown: nvidia-smi does not report it here"),
        (true, true) => Check::new("ECC", Status::Ok, "no uncorrected errors"),
        (true, false) => Check::new("ECC", Status::Warning, bad.join("; "))
            .with_fix("Faults on that GPU may be the hardware's. Have it reset, and tested if the errors return."),
    }
}

fn recent_xids() -> Vec<Check> {
    let Some(lines) = gpu::xid_lines() else {
        return vec![Check::new(
            "Xids",
            Status::Unknown,
            "unknown: the kernel log is not readable (try `sudo dmesg | cutriage report -`)",
        )];
    };
    let recent = lines
        .iter()
        .filter(|line| gpu::logged_at(line).is_none_or(|at| gpu::uptime() - at < WEEK));
    let mut counts = std::collections::BTreeMap::<u32, u64>::new();
    recent
        .filter_map(|line| ingest::parse_xid(line)?.xid)
        .for_each(|xid| *counts.entry(xid).or_default() += 1);
    let check = |(number, count): (&u32, &u64)| {
        let xid = Xid::get(*number);
        Check::new(
            "Xids",
            Status::Warning,
            format!(
                "Xid {number}, {} in the last week: {}",
                text::count(*count, "time"),
                xid.meaning
            ),
        )
        .with_fix(xid.advice())
    };
    if counts.is_empty() {
        vec![Check::new("Xids", Status::Ok, "none in the last week")]
    } else {
        counts.iter().map(check).collect()
    }
}

pub fn health(listing: &Listing) -> Vec<Check> {
    let has_gpus = !listing.gpus.is_empty();
    // A GPU that has fallen off the bus is in no listing, but its Xid is in the log.
    has_gpus
        .then(memory_errors)
        .into_iter()
        .chain(
            recent_xids()
                .into_iter()
                .filter(|check| has_gpus || check.status == Status::Warning),
        )
        .collect()
}

pub fn wsl() -> Option<Check> {
    const KEY: &str = r"HKLM\SOFTWARE\NVIDIA Corporation\GPUDebugger";
    gpu::is_wsl().then_some(())?;
    let fix = format!(
        "In Windows, as an administrator, run EnableDebuggerInterface.bat from the CUDA toolkit, or: reg add \"{KEY}\" /v EnableInterface /t REG_DWORD /d 1"
    );
    let answer = os::capture(
        &duct::cmd!("reg.exe", "query", KEY, "/v", "EnableInterface"),
        Duration::from_secs(20),
    )
    .ok()
    .flatten();
    Some(
        match answer.map(|answer| {
            String::from_utf8_lossy(&answer.stdout)
                .trim_end()
                .ends_with("0x1")
        }) {
            Some(true) => Check::new(
                "WSL",
                Status::Ok,
                "Windows has the GPU's debugger interface switched on",
            ),
            Some(false) => Check::new(
                "WSL",
                Status::Problem,
                "Windows has the GPU's debugger interface switched off, and the sanitizer needs it",
            )
            .with_fix(fix),
            None => Check::new(
                "WSL",
                Status::Unknown,
                "the sanitizer needs Windows' GPU debugger interface; whether it is on is unknown",
            )
            .with_fix(fix),
        },
    )
}
