//! What the user asked for.

use crate::model::{CheckOptions, Suppression};
use std::ffi::OsString;
use std::path::PathBuf;

#[derive(Clone, Debug, Default)]
pub struct Request {
    pub command: Vec<OsString>,
    /// The words between `cutriage` and the command, if the request comes from the command line.
    pub typed_options: Option<Vec<OsString>>,
    pub check: CheckOptions,
    /// The tools to use, whether an option or a variable names them.
    pub sanitizer: Option<PathBuf>,
    pub cuda_gdb: Option<PathBuf>,
    pub suppressions: Vec<Suppression>,
    /// Something outside us started this process as one of several ranks.
    pub is_a_rank: bool,
}
