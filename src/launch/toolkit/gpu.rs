//! The driver and the GPUs, read without creating a CUDA context.

use crate::base::{os, text};
use crate::knowledge::{GPUS, version};
use crate::model::Gpu;
use crate::rundir;
use std::fs;
use std::path::Path;
use std::time::Duration;

pub const VISIBLE_DEVICES: &str = "CUDA_VISIBLE_DEVICES";
pub const NO_DRIVER_FIX: &str = "Run this on a machine with an NVIDIA GPU and its driver; in a container, start it with --gpus all \
    (Apptainer: --nv); if the driver is in an unusual folder, add that to LD_LIBRARY_PATH";

/// WSL has this one device, however many GPUs there are.
const WSL_DEVICE: &str = "/dev/dxg";
const TEGRA_DEVICE: &str = "/dev/nvgpu";

/// Whether this path is a GPU, as opposed to the driver's control files.
pub fn is_device(path: &Path) -> bool {
    path == Path::new(WSL_DEVICE) || is_numbered_device(path)
}

fn is_numbered_device(path: &Path) -> bool {
    let number = path
        .to_str()
        .and_then(|path| path.strip_prefix("/dev/nvidia"));
    number.is_some_and(|number| {
        !number.is_empty() && number.bytes().all(|byte| byte.is_ascii_digit())
    })
}

fn numbered_devices() -> usize {
    let Ok(entries) = fs::read_dir("/dev") else {
        return 0;
    };
    entries
        .flatten()
        .filter(|entry| is_numbered_device(&entry.path()))
        .count()
}

pub fn any_visible() -> bool {
    if std::env::var(VISIBLE_DEVICES).is_ok_and(|list| count_in(&list) == 0) {
        return false;
    }
    numbered_devices() > 0 || Path::new(WSL_DEVICE).exists() || Path::new(TEGRA_DEVICE).exists()
}

/// The most GPUs that a process started from here can see.
pub fn visible_count() -> usize {
    if let Ok(list) = std::env::var(VISIBLE_DEVICES) {
        return count_in(&list);
    }
    match numbered_devices() {
        0 => list().gpus.len(),
        devices => devices,
    }
}

/// The GPUs that a value of CUDA_VISIBLE_DEVICES names. The driver stops at the first entry that is not valid.
pub fn visible_in(list: &str) -> Vec<String> {
    let is_valid = |id: &&str| !id.is_empty() && !id.starts_with('-') && *id != "NoDevFiles";
    let entries = list.split(',').map(str::trim);
    entries.take_while(is_valid).map(String::from).collect()
}

pub fn count_in(list: &str) -> usize {
    visible_in(list).len()
}

pub fn is_wsl() -> bool {
    let system = rustix::system::uname();
    let release = system.release().to_string_lossy().to_lowercase();
    os::variable("WSL_DISTRO_NAME").is_some() || release.contains("microsoft")
}

pub fn kernel_driver_version() -> Option<String> {
    let banner = fs::read_to_string("/proc/driver/nvidia/version").ok()?;
    let word = banner
        .split_whitespace()
        .find(|word| version(word).len() >= 2)?;
    Some(word.to_owned())
}

#[derive(Default)]
pub struct GpuListing {
    pub driver: Option<String>,
    pub gpus: Vec<Gpu>,
}

impl GpuListing {
    pub fn capabilities(&self) -> Vec<String> {
        self.gpus
            .iter()
            .filter_map(|gpu| gpu.compute_capability.clone())
            .collect()
    }
}

pub fn list() -> GpuListing {
    let mut listing = from_smi();
    if listing.driver.is_none() {
        listing.driver = kernel_driver_version();
    }
    if listing.gpus.is_empty() {
        listing.gpus = from_proc();
    }
    listing
}

fn from_smi() -> GpuListing {
    let mut listing = GpuListing::default();
    let Some(rows) = query("index,uuid,name,driver_version,memory.total") else {
        return listing;
    };
    let capabilities = column("compute_cap").unwrap_or_default();
    for (at, row) in rows.iter().enumerate() {
        let [Some(index), uuid, Some(name), driver, memory] = row.as_slice() else {
            continue;
        };
        let compute_capability = match capabilities.get(at) {
            Some(Some(reported)) if version(reported).len() == 2 => Some(reported.clone()),
            _ => GPUS.capability_of(name),
        };
        if driver.is_some() {
            listing.driver = driver.clone();
        }
        listing.gpus.push(Gpu {
            index: index.parse().unwrap_or(at as u32),
            name: name.clone(),
            uuid: uuid.clone(),
            compute_capability,
            memory_mib: memory.as_ref().and_then(|memory| memory.parse().ok()),
        });
    }
    listing
}

/// What the driver itself says, for where there is no nvidia-smi.
fn from_proc() -> Vec<Gpu> {
    let mut gpus = Vec::new();
    let folders = rundir::list(Path::new("/proc/driver/nvidia/gpus"));
    for (index, folder) in folders.iter().enumerate() {
        let about = fs::read_to_string(folder.join("information")).unwrap_or_default();
        let field = |name: &str| {
            let value = about.lines().find_map(|line| line.strip_prefix(name))?;
            Some(value.trim().to_owned())
        };
        if let Some(name) = field("Model:") {
            gpus.push(Gpu {
                index: index as u32,
                compute_capability: GPUS.capability_of(&name),
                name,
                uuid: field("GPU UUID:"),
                memory_mib: None,
            });
        }
    }
    gpus
}

/// nvidia-smi can take seconds, so its answer is kept until the machine restarts.
pub fn cached_capabilities() -> Vec<String> {
    let (Some(_), Some(folder)) = (kernel_driver_version(), os::cache_folder()) else {
        return list().capabilities();
    };
    let boot = fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap_or_default();
    let path = folder.join(format!("gpus-{}.json", text::digest([boot])));
    if let Ok(cached) = rundir::read_json(&path) {
        return cached;
    }
    let found = list().capabilities();
    if rundir::make_private(&folder).is_ok() {
        let _ = rundir::write_json(&path, &found);
    }
    found
}

/// The kernel log's Xid lines, if we may read it.
pub fn xid_lines() -> Option<Vec<String>> {
    let log = os::output_of(&duct::cmd!("dmesg"), Duration::from_secs(2))?;
    let lines = log.lines().filter(|line| line.contains("NVRM: Xid"));
    Some(lines.map(String::from).collect())
}

/// Seconds since boot, which is how the kernel log tells time.
pub fn uptime() -> f64 {
    let now = rustix::time::clock_gettime(rustix::time::ClockId::Monotonic);
    now.tv_sec as f64 + now.tv_nsec as f64 / 1e9
}

/// When a line of the kernel log was written, in seconds since boot.
pub fn logged_at(line: &str) -> Option<f64> {
    let (seconds, _) = line.strip_prefix('[')?.split_once(']')?;
    seconds.trim().parse().ok()
}

/// One GPU's answers. A value that nvidia-smi does not have for it is `None`.
type SmiRow = Vec<Option<String>>;

/// One row for each GPU, or nothing if nvidia-smi is missing or does not know one of the `fields`.
fn query(fields: &str) -> Option<Vec<SmiRow>> {
    ask_smi("--query-gpu", fields)
}

/// One field for each GPU, asked for by itself, since one unknown field spoils a whole query.
pub fn column(field: &str) -> Option<Vec<Option<String>>> {
    let mut rows = query(field);
    // Older drivers, 535 among them, have these only under a query of their own.
    if rows.is_none() && field.starts_with("remapped_rows.") {
        rows = ask_smi("--query-remapped-rows", field);
    }
    Some(rows?.into_iter().flatten().collect())
}

fn ask_smi(option: &str, fields: &str) -> Option<Vec<SmiRow>> {
    let program = which::which("nvidia-smi").ok()?;
    let command = duct::cmd!(
        program,
        format!("{option}={fields}"),
        "--format=csv,noheader,nounits"
    );
    let listing = os::output_of(&command, Duration::from_secs(20))?;
    // An old driver refuses an unknown field in words, on standard output.
    if listing.contains("not a valid field") {
        return None;
    }
    let mut rows = Vec::new();
    for line in listing.lines().filter(|line| !line.trim().is_empty()) {
        let row: SmiRow = line.split(',').map(smi_value).collect();
        if row.len() != fields.split(',').count() {
            return None;
        }
        rows.push(row);
    }
    Some(rows)
}

fn smi_value(text: &str) -> Option<String> {
    let text = text.trim();
    if text.is_empty() || text.starts_with('[') || text == "N/A" {
        return None;
    }
    Some(text.to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_list_of_visible_devices_ends_at_its_first_invalid_entry() {
        let lists = ["", "-1", "0", "GPU-1a, GPU-2b", "0,-1,2", "0,"];
        assert_eq!(lists.map(count_in), [0, 0, 1, 2, 1, 1]);
    }
}
