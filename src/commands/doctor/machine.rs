//! The driver, the GPUs and their health.

use super::observation::{Health, Observation};
use crate::base::{os, text};
use crate::ingest::Input;
use crate::knowledge::{GPUS, Xid};
use crate::launch::toolkit::gpu;
use crate::launch::toolkit::gpu::GpuListing;
use crate::model::{Gpu, Record};
use std::collections::BTreeMap;
use std::time::Duration;

const WEEK: f64 = 7.0 * 86_400.0;

/// A field of nvidia-smi that is `Yes` or above zero when a GPU's memory is failing.
struct MemorySign {
    field: &'static str,
    meaning: &'static str,
}

const MEMORY_SIGNS: [MemorySign; 4] = [
    MemorySign {
        field: "ecc.errors.uncorrected.volatile.total",
        meaning: "uncorrected ECC errors since the last reset",
    },
    MemorySign {
        field: "retired_pages.pending",
        meaning: "pages waiting to be retired",
    },
    MemorySign {
        field: "remapped_rows.pending",
        meaning: "rows waiting to be remapped",
    },
    MemorySign {
        field: "remapped_rows.failure",
        meaning: "a failed row remapping",
    },
];

pub fn driver(library: Option<&os::cuda::Driver>, listing: &GpuListing) -> Observation {
    let Some(library) = library else {
        let detail = "there is no NVIDIA driver library (libcuda.so.1)";
        return Observation::new("driver", Health::Problem, detail)
            .with_fix(format!("{}.", gpu::NO_DRIVER_FIX));
    };
    let cuda = library.cuda_version().unwrap_or_else(|_| "unknown".into());
    let version = listing.driver.as_deref().unwrap_or("unknown");
    let detail = format!("version {version}; its library runs CUDA up to {cuda}");
    Observation::new("driver", Health::Ok, detail)
}

pub fn gpus(listing: &GpuListing) -> Vec<Observation> {
    if !listing.gpus.is_empty() {
        let models = listing.gpus.chunk_by(|a, b| a.name == b.name);
        return models.map(gpus_of_one_model).collect();
    }
    if gpu::any_visible() {
        let detail = "there is one, but its model is unknown: nvidia-smi gave no answer";
        return vec![Observation::new("GPU", Health::Unknown, detail)];
    }
    let fix = "Run jobs on a machine with one; in a container, start it with --gpus all. \
               `cutriage report` and `ticket` need none.";
    vec![Observation::new("GPU", Health::Problem, "no GPU is visible").with_fix(fix)]
}

fn gpus_of_one_model(gpus: &[Gpu]) -> Observation {
    let indexes: Vec<String> = gpus.iter().map(|gpu| gpu.index.to_string()).collect();
    let capability = gpus[0].compute_capability.as_deref().unwrap_or("unknown");
    let detail = format!(
        "{}: {}, compute capability {capability}",
        indexes.join(","),
        gpus[0].name
    );
    let Some(generation) = GPUS.generation_of(capability) else {
        return Observation::new("GPU", Health::Unknown, detail);
    };
    let detail = format!("{detail} ({})", generation.name);
    match &generation.instead {
        Some(instead) => {
            let detail = format!("{detail}, which compute-sanitizer very likely cannot check");
            Observation::new("GPU", Health::Problem, detail).with_fix(instead)
        }
        None => Observation::new("GPU", Health::Ok, detail),
    }
}

pub fn health(listing: &GpuListing) -> Vec<Observation> {
    let mut observations = recent_xids();
    if listing.gpus.is_empty() {
        // A GPU that has fallen off the bus is in no listing, but its Xid is in the log.
        observations.retain(|observation| observation.status == Health::Warning);
    } else {
        observations.insert(0, memory_errors());
    }
    observations
}

fn memory_errors() -> Observation {
    let mut any_reported = false;
    let mut unanswered = Vec::new();
    let mut errors = Vec::new();
    for sign in &MEMORY_SIGNS {
        let Some(values) = gpu::column(sign.field) else {
            unanswered.push(sign.meaning);
            continue;
        };
        for (index, value) in values.iter().enumerate() {
            let Some(value) = value else {
                continue;
            };
            any_reported = true;
            if value == "Yes" || value.parse::<u64>().is_ok_and(|count| count > 0) {
                errors.push(format!("GPU {index} has {} ({value})", sign.meaning));
            }
        }
    }
    if !errors.is_empty() {
        let fix = "Faults on that GPU may be the hardware's. Have it reset, and tested if the errors return.";
        Observation::new("ECC", Health::Warning, errors.join("; ")).with_fix(fix)
    } else if !any_reported {
        Observation::new(
            "ECC",
            Health::Unknown,
            "unknown: nvidia-smi does not report it here",
        )
    } else if !unanswered.is_empty() {
        let detail = format!(
            "unknown: nvidia-smi does not say whether a GPU has {}",
            unanswered.join(" or ")
        );
        Observation::new("ECC", Health::Unknown, detail).with_fix("`nvidia-smi -q` may show it.")
    } else {
        Observation::new("ECC", Health::Ok, "no uncorrected errors")
    }
}

fn recent_xids() -> Vec<Observation> {
    let Some(lines) = gpu::xid_lines() else {
        let detail =
            "unknown: the kernel log is not readable (try `sudo dmesg | cutriage report -`)";
        return vec![Observation::new("Xids", Health::Unknown, detail)];
    };
    let mut recent = String::new();
    for line in &lines {
        if gpu::logged_at(line).is_none_or(|at| gpu::uptime() - at < WEEK) {
            recent += &format!("{line}\n");
        }
    }
    // One crash prints many lines, and the reader gives one record for it.
    let mut events = Input::evidence("dmesg", Box::new(std::io::Cursor::new(recent)));
    let mut counts = BTreeMap::<String, Vec<Record>>::new();
    while let Some(record) = events.next_record() {
        counts
            .entry(record.message.clone())
            .or_default()
            .push(record);
    }
    if counts.is_empty() {
        return vec![Observation::new(
            "Xids",
            Health::Ok,
            "none in the last week",
        )];
    }
    let mut observations = Vec::new();
    for (message, records) in counts {
        let xid = Xid::of(&records[0]);
        let times = text::count(records.len(), "time");
        let detail = format!("{message}, {times} in the last week");
        observations.push(Observation::new("Xids", Health::Warning, detail).with_fix(xid.advice()));
    }
    observations
}

pub fn wsl() -> Option<Observation> {
    const KEY: &str = r"HKLM\SOFTWARE\NVIDIA Corporation\GPUDebugger";
    if !gpu::is_wsl() {
        return None;
    }
    let fix = format!(
        "In Windows, as an administrator, run EnableDebuggerInterface.bat from the CUDA toolkit, or: \
         reg add \"{KEY}\" /v EnableInterface /t REG_DWORD /d 1"
    );
    let query = duct::cmd!("reg.exe", "query", KEY, "/v", "EnableInterface");
    let Ok(Some(answer)) = os::capture(&query, Duration::from_secs(20)) else {
        let detail =
            "the sanitizer needs Windows' GPU debugger interface; whether it is on is unknown";
        return Some(Observation::new("WSL", Health::Unknown, detail).with_fix(fix));
    };
    if answer.stdout.trim_ascii_end().ends_with(b"0x1") {
        let detail = "Windows has the GPU's debugger interface switched on";
        return Some(Observation::new("WSL", Health::Ok, detail));
    }
    let detail =
        "Windows has the GPU's debugger interface switched off, and the sanitizer needs it";
    Some(Observation::new("WSL", Health::Problem, detail).with_fix(fix))
}
