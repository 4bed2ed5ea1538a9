//! Profiles: the built-in ones under `profiles/`, with the user's layered on top.

mod config;
mod layer;
mod load;
mod own_switch;
mod toml_file;

pub use config::{Config, check_finding_id};
pub use layer::LeftOutKernels;
pub use load::Profile;
pub use toml_file::TomlFile;
