//! `overrun.json`: the first write that the probe saw beside an argument.

use super::process::PythonProcess;
use crate::rundir;
use serde::Deserialize;

#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize)]
pub struct SeenOverrun {
    /// Of the call.
    pub number: u64,
    /// The optimizer steps that had finished.
    #[serde(default)]
    pub step: u64,
    /// The address of the argument's storage.
    pub storage: u64,
    /// The addresses of the first byte outside it, and of the furthest that changed.
    pub nearest: u64,
    pub furthest: u64,
    /// Otherwise the bytes were a neighbour's, which the call may have had a pointer to.
    #[serde(default)]
    pub is_in_padding: bool,
    /// The probe watched no further.
    pub may_go_further: bool,
}

impl SeenOverrun {
    pub fn of(process: &PythonProcess) -> Option<SeenOverrun> {
        rundir::read_json(&process.folder.join("overrun.json")).ok()
    }
}
