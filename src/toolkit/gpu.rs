//! The driver and the GPUs, read without creating a CUDA context.

use crate::knowledge::GPUS;
use crate::model::Gpu;
use crate::{os, rundir, text};
use std::fs;
use std::path::Path;
use std::time::Duration;

pub const NO_DRIVER_FIX: &str = "Run this on a machine with an NVIDIA GPU and its driver; in a container, start it with --gpus all (Apptainer: --nv); if the driver is in an unusual folder, add that to LD_LIBRARY_PATH";

/// Whether this path is a GPU, as opposed to the driver's control files.
pub fn is_device(path: &Path) -> bool {
    let numbered = |rest: &str| !rest.is_empty() && rest.bytes().all(|b| b.is_ascii_digit());
    path.to_str().is_some_and(|path| {
        path == "/dev/dxg" || path.strip_prefix("/dev/nvidia").is_some_and(numbered)
    })
}

pub fn any_visible() -> bool {
    let hidden = std::env::var("CUDA_VISIBLE_DEVICES")
        .is_ok_and(|list| list.is_empty() || list.starts_with("-1"));
    let tegra = Path::new("/dev/nvgpu").exists();
    !hidden
        && (tegra
            || fs::read_dir("/dev")
                .into_iter()
                .flatten()
                .flatten()
                .any(|entry| is_device(&entry.path())))
}

pub fn is_wsl() -> bool {
    os::variable("WSL_DISTRO_NAME").is_some()
        || rustix::system::uname()
            .release()
            .to_string_lossy()
            .to_lowercase()
            .contains("microsoft")
}

pub fn kernel_driver_version() -> Option<String> {
    let banner = fs::read_to_string("/proc/driver/nvidia/version").ok()?;
    banner
        .split_whitespace()
        .find(|word| crate::knowledge::version(word).len() >= 2)
        .map(String::from)
}

/// One row per GPU. A value that nvidia-smi does not have is `None`.
pub fn query(fields: &str) -> Option<Vec<Vec<Option<String>>>> {
    let command = duct::cmd!(
        which::which("nvidia-smi").ok()?,
        format!("--query-gpu={fields}"),
        "--format=csv,noheader,nounits"
    );
    let listing = os::output_of(&command, Duration::from_secs(20))?;
    let value = |value: &str| {
        Some(value.trim().to_owned())
            .filter(|value| !value.is_empty() && !value.starts_with('[') && value != "N/A")
    };
    let rows: Vec<Vec<_>> = listing
        .lines()
        .filter(|line| !line.trim().is_empty())
        .map(|line| line.split(',').map(value).collect())
        .collect();
    // An old driver refuses an unknown field in words, on standard output.
    (!listing.contains("not a valid field")
        && rows
            .iter()
            .all(|row| row.len() == fields.split(',').count()))
    .then_some(rows)
}

/// One field for each GPU, asked for by itself, since one unknown field spoils a whole query.
pub fn column(field: &str) -> Vec<Option<String>> {
    query(field)
        .unwrap_or_default()
        .into_iter()
        .map(|mut row| row.remove(0))
        .collect()
}

#[derive(Default)]
pub struct Listing {
    pub driver: Option<String>,
    pub gpus: Vec<Gpu>,
}

pub fn list() -> Listing {
    let mut listing = Listing {
        driver: kernel_driver_version(),
        gpus: Vec::new(),
    };
    let rows = query("index,uuid,name,driver_version,memory.total").unwrap_or_default();
    let capabilities = if rows.is_empty() {
        Vec::new()
    } else {
        column("compute_cap")
    };
    for (at, row) in rows.into_iter().enumerate() {
        let Ok([Some(index), uuid, Some(name), driver, memory]) = <[_; 5]>::try_from(row) else {
            continue;
        };
        let reported = capabilities
            .get(at)
            .cloned()
            .flatten()
            .filter(|value| crate::knowledge::version(value).len() == 2);
        let compute_capability = reported.or_else(|| GPUS.capability_of(&name));
        listing.driver = driver.or(listing.driver);
        let memory_mib = memory.and_then(|memory| memory.parse().ok());
        listing.gpus.push(Gpu {
            index: index.parse().unwrap_or(at as u32),
            name,
            uuid,
            compute_capability,
            memory_mib,
        });
    }
    if listing.gpus.is_empty() {
        listing.gpus = from_proc();
    }
    listing
}

/// What the driver itself says, for where there is no nvidia-smi.
fn from_proc() -> Vec<Gpu> {
    let read = |(index, folder): (usize, &std::path::PathBuf)| {
        let about = fs::read_to_string(folder.join("information")).ok()?;
        let field = |name: &str| {
            about
                .lines()
                .find_map(|line| Some(line.strip_prefix(name)?.trim().to_owned()))
        };
        let name = field("Model:")?;
        Some(Gpu {
            index: index as u32,
            compute_capability: GPUS.capability_of(&name),
            name,
            uuid: field("GPU UUID:"),
            memory_mib: None,
        })
    };
    rundir::list(Path::new("/proc/driver/nvidia/gpus"))
        .iter()
        .enumerate()
        .filter_map(read)
        .collect()
}

pub fn capabilities(gpus: &[Gpu]) -> Vec<String> {
    gpus.iter()
        .filter_map(|gpu| gpu.compute_capability.clone())
        .collect()
}

/// nvidia-smi can take seconds, so its answer is kept until the machine restarts.
pub fn cached_capabilities() -> Vec<String> {
    let (Some(_), Some(folder)) = (kernel_driver_version(), os::cache_folder()) else {
        return capabilities(&list().gpus);
    };
    let boot = fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap_or_default();
    let path = folder.join(format!("gpus-{}.json", text::digest([boot])));
    rundir::read_json(&path).unwrap_or_else(|_| {
        let found = capabilities(&list().gpus);
        let _ = rundir::make_private(&folder).and_then(|()| rundir::write_json(&path, &found));
        found
    })
}

/// The kernel log's Xid lines, if we may read it.
pub fn xid_lines() -> Option<Vec<String>> {
    let log = os::output_of(&duct::cmd!("dmesg"), Duration::from_secs(2))?;
    Some(
        log.lines()
            .filter(|line| line.contains("NVRM: Xid"))
            .map(String::from)
            .collect(),
    )
}

/// Seconds since boot, which is how the kernel log tells time.
pub fn uptime() -> f64 {
    let now = rustix::time::clock_gettime(rustix::time::ClockId::Monotonic);
    now.tv_sec as f64 + now.tv_nsec as f64 / 1e9
}

/// When a line of the kernel log was written, in seconds since boot.
pub fn logged_at(line: &str) -> Option<f64> {
    line.strip_prefix('[')?
        .split_once(']')?
        .0
        .trim()
        .parse()
        .ok()
}
