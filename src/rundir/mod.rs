//! The run folder: its layout, its versioned manifest, and the files in it.

mod claim;
mod disk;
mod evidence;
mod manifest;
mod names;
mod plan;
mod roster;
mod status;
mod trial;

pub use claim::*;
pub use disk::*;
pub use evidence::*;
pub use manifest::*;
pub use names::*;
pub use plan::*;
pub use roster::*;
pub use status::*;
pub use trial::*;
