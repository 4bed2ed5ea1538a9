//! The libraries and compilers that kernels come from.

use super::table::{mentions, starts_with_any, table};
use crate::base::text::base_name;
use regex::RegexSet;
use serde::{Deserialize, Deserializer};
use std::collections::BTreeMap;

table!(pub LIBRARIES: KernelLibraries = "libraries.toml");

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct KernelLibraries {
    launchers: Vec<String>,
    pub compilers: Vec<String>,
    packages: BTreeMap<String, String>,
    pub overloads: Vec<String>,
    pub library: Vec<KernelLibrary>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct KernelLibrary {
    pub name: String,
    pub package: Option<String>,
    pub generated: bool,
    pub templates: bool,
    #[serde(deserialize_with = "patterns")]
    pub kernels: RegexSet,
    #[serde(deserialize_with = "patterns")]
    pub asserts: RegexSet,
    types: Vec<String>,
    paths: Vec<String>,
    modules: Vec<String>,
    calls: Vec<String>,
}

/// Names are ASCII, and a pattern without Unicode's classes compiles many times faster.
fn patterns<'de, D: Deserializer<'de>>(deserializer: D) -> Result<RegexSet, D::Error> {
    let patterns = Vec::<String>::deserialize(deserializer)?;
    let set = regex::RegexSetBuilder::new(patterns).unicode(false).build();
    set.map_err(serde::de::Error::custom)
}

impl KernelLibrary {
    pub fn has_type_in(&self, kernel: &str) -> bool {
        mentions(kernel, &self.types)
    }

    pub fn has_path(&self, path: &str) -> bool {
        mentions(&path.replace('\\', "/"), &self.paths)
    }

    pub fn has_module(&self, module: &str) -> bool {
        starts_with_any(base_name(module), &self.modules)
    }

    pub fn has_call(&self, function: &str) -> bool {
        starts_with_any(function, &self.calls) && !function.contains("::")
    }

    /// Whether this is surely its own C function, such as `nppiResize_8u_C3R`. A user's C++ wrapper shows its parameters.
    pub fn exports(&self, function: &str) -> bool {
        let mut names = self
            .calls
            .iter()
            .filter_map(|start| function.strip_prefix(start));
        names.any(|name| name.starts_with(char::is_uppercase) && !name.contains(['(', ':', '<']))
    }
}

impl KernelLibraries {
    pub fn only_launches(&self, module: &str) -> bool {
        starts_with_any(base_name(module), &self.launchers)
    }

    /// The name on PyPI of what is installed in this folder of site-packages.
    pub fn package_of(&self, folder: &str) -> String {
        match self.packages.get(folder) {
            Some(package) => package.clone(),
            None => folder.replace('_', "-"),
        }
    }
}

/// The folder or module in site-packages that a path lies in.
pub fn installed_folder(path: &str) -> Option<&str> {
    let (_, inside) = path.rsplit_once("-packages")?;
    inside
        .strip_prefix(['/', '\\'])?
        .split(['/', '\\', '.'])
        .next()
}
