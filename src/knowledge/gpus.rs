//! Which GPUs work with which sanitizer, driver and wheel.

use super::table::table;
use serde::Deserialize;
use std::collections::BTreeMap;

table!(pub GPUS: Gpus = "gpus.toml");

#[derive(Deserialize)]
pub struct Gpus {
    toolkits: BTreeMap<String, String>,
    lowest_driver: BTreeMap<String, String>,
    pub wheels: BTreeMap<String, Vec<String>>,
    names: BTreeMap<String, String>,
    generation: Vec<Generation>,
    pub reported: Vec<ReportedPairing>,
    pub release: Vec<Release>,
}

#[derive(Deserialize)]
pub struct Generation {
    pub name: String,
    from: String,
    first: Option<String>,
    dropped: Option<String>,
    pub instead: Option<String>,
}

#[derive(Deserialize)]
pub struct ReportedPairing {
    pub capability: String,
    pub torch_cuda: String,
    pub message: String,
    pub fix: String,
}

#[derive(Deserialize)]
pub struct Release {
    pub sanitizer: String,
    pub pip: Option<String>,
    pub conda: Option<Vec<String>>,
}

/// The numbers of a dotted version, for comparing.
pub fn version(text: &str) -> Vec<u32> {
    text.trim()
        .split('.')
        .map_while(|part| part.parse().ok())
        .collect()
}

impl Gpus {
    /// The CUDA toolkit that a sanitizer version shipped with.
    fn toolkit_of(&self, sanitizer: &str) -> Option<&str> {
        let release = sanitizer.split('.').take(2).collect::<Vec<_>>().join(".");
        self.toolkits.get(&release).map(String::as_str)
    }

    /// `CUDA 12.8`, or the sanitizer's own version where the toolkit is not known.
    pub fn release_name(&self, sanitizer: &str) -> String {
        self.toolkit_of(sanitizer).map_or_else(
            || format!("sanitizer {sanitizer}"),
            |toolkit| format!("CUDA {toolkit}"),
        )
    }

    /// The driver that `cuda` needs, if `driver` is older.
    pub fn driver_needed(&self, cuda: &str, driver: &str) -> Option<&str> {
        let lowest = self.lowest_driver.get(cuda.split('.').next()?)?;
        if version(driver) < version(lowest) {
            Some(lowest)
        } else {
            None
        }
    }

    pub fn capability_of(&self, gpu_name: &str) -> Option<String> {
        gpu_name
            .split([' ', '-'])
            .find_map(|word| self.names.get(word).cloned())
    }

    pub fn generation_of(&self, capability: &str) -> Option<&Generation> {
        self.generation
            .iter()
            .rfind(|generation| version(&generation.from) <= version(capability))
    }

    /// Why this sanitizer cannot check a GPU of this compute capability.
    pub fn cannot_check(&self, sanitizer: &str, capability: &str) -> Option<String> {
        let generation = self.generation_of(capability)?;
        let name = &generation.name;
        let have = version(sanitizer);
        if generation.instead.is_some() {
            return Some(format!(
                "compute-sanitizer very likely cannot check {name} GPUs"
            ));
        }
        if let Some(dropped) = &generation.dropped
            && have >= version(dropped)
        {
            let release = self.release_name(dropped);
            return Some(format!("the sanitizer dropped {name} GPUs in {release}"));
        }
        if let Some(first) = &generation.first
            && !have.is_empty()
            && have < version(first)
        {
            let release = self.release_name(first);
            return Some(format!("{name} GPUs need {release} or newer"));
        }
        None
    }

    /// What is left to try on these GPUs, if no sanitizer is known to check one of them.
    pub fn instead_of_a_sanitizer(&self, capabilities: &[String]) -> Option<&str> {
        capabilities
            .iter()
            .find_map(|capability| self.generation_of(capability)?.instead.as_deref())
    }

    /// Why this sanitizer does not suit a machine with this driver and these compute capabilities.
    pub fn misfit(
        &self,
        sanitizer: &str,
        driver: Option<&str>,
        capabilities: &[String],
    ) -> Option<String> {
        for capability in capabilities {
            if let Some(why) = self.cannot_check(sanitizer, capability) {
                return Some(why);
            }
        }
        let needed = self.driver_needed(self.toolkit_of(sanitizer)?, driver?)?;
        let release = self.release_name(sanitizer);
        Some(format!("{release} needs driver {needed} or newer"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rubin_lies_between_two_kinds_of_blackwell() {
        let names = ["10.3", "10.7", "12.0"]
            .map(|capability| &GPUS.generation_of(capability).unwrap().name);
        assert_eq!(names, ["Blackwell", "Rubin", "Blackwell"]);
        assert_eq!(
            GPUS.cannot_check("2026.1.0.0", "10.7").unwrap(),
            "Rubin GPUs need CUDA 13.4 or newer"
        );
        assert_eq!(GPUS.cannot_check("2025.1.0.0", "12.0"), None);
    }

    #[test]
    fn the_newest_sanitizer_is_not_always_the_right_one() {
        assert_eq!(GPUS.cannot_check("2025.2.1.0", "7.0"), None);
        assert!(
            GPUS.cannot_check("2025.3.1.0", "7.0")
                .unwrap()
                .contains("dropped Volta GPUs in CUDA 13.0")
        );
        assert_eq!(GPUS.cannot_check("2026.4.0.0", "7.5"), None);
        assert!(
            GPUS.cannot_check("2023.1.1", "12.0")
                .unwrap()
                .contains("Blackwell")
        );
        assert!(
            GPUS.misfit("2026.1", Some("550.54.14"), &["9.0".into()])
                .unwrap()
                .contains("580.65.06")
        );
    }
}
