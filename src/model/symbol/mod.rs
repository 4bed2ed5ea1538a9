//! C++ function names: demangled, taken apart and shortened.

mod mangled;
mod names;
mod parts;

pub use mangled::demangle;
pub use names::{base, is_driver_helper, kernel, short, without_counters};
pub use parts::NameParts;
