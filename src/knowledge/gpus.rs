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
    pub reported: Vec<Reported>,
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
pub struct Reported {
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
    pub fn toolkit_of(&self, sanitizer: &str) -> Option<&str> {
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
        (version(driver) < version(lowest)).then_some(lowest)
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
        let (name, have) = (&generation.name, version(sanitizer));
        if generation.instead.is_some() {
            Some(format!(
                "compute-sanitizer very likely cannot check {name} GPUs"
            ))
        } else if let Some(dropped) = generation
            .dropped
            .as_ref()
            .filter(|dropped| have >= version(dropped))
        {
            Some(format!(
                "the sanitizer dropped {name} GPUs in {}",
                self.release_name(dropped)
            ))
        } else {
            let first = generation
                .first
                .as_ref()
                .filter(|first| !have.is_empty() && have < version(first))?;
            Some(format!(
                "{name} GPUs need {} or newer",
                self.release_name(first)
            ))
        }
    }

    /// Why this sanitizer does not suit a machine with this driver and these compute capabilities.
    pub fn misfit(
        &self,
        sanitizer: &str,
        driver: Option<&str>,
        capabilities: &[String],
    ) -> Option<String> {
        capabilities
            .iter()
            .find_map(|capability| self.cannot_check(sanitizer, capability))
            .or_else(|| {
                let needed = self.driver_needed(self.toolkit_of(sanitizer)?, driver?)?;
                Some(format!(
                    "{} needs driver {needed} or newer",
                    self.release_name(sanitizer)
                ))
            })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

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
