//! GPU core dumps. Their own tables are read first, since cuda-gdb may be missing or may crash on them.

mod cubin;
mod mi;
mod reader;
mod sections;

pub use reader::{is_whole, read};
