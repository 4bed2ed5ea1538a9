//! The run folder: its layout, its versioned manifest, and the files in it.

mod claim;
mod disk;
mod evidence;
mod gzipped;
mod names;
mod plan;
mod roster;
mod status;

pub use claim::*;
pub use disk::*;
pub use evidence::*;
pub use gzipped::*;
pub use names::*;
pub use plan::*;
pub use roster::*;
pub use status::*;
