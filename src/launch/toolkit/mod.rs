//! Finding and trying out the sanitizer, cuda-gdb, the driver, the GPUs and Python.

mod choose;
pub mod environment;
mod find;
pub mod gpu;
pub mod python;
mod sanitizer;

pub use choose::{PROBE, report_probe};
pub use find::{CudaTool, cuda_gdb, installs_folder, required_cuda_gdb};
pub use sanitizer::{Sanitizer, escape_macros};
