//! The commands that cutriage starts itself.
//!
//! They are read by hand, because a parser would take a `--` out of the program's own words.

use super::kernel;
use super::rank::{self, WrappedWords};
use crate::plan::{PART_VARIABLE, RANK_COMMAND};
use crate::supervise::debug_log::{self, ProcessRole};
use crate::supervise::{empty_variables, keeper};
use crate::{batch, doctor, exit, notebook, toolkit};
use anyhow::Result;
use std::ffi::{OsStr, OsString};

/// Runs `words`, which follow the program's name, if they are a hidden command.
pub fn run(words: &[OsString]) -> Option<Result<i32>> {
    let (first, rest) = words.split_first()?;
    let result = match (first.to_str()?, rest) {
        (RANK_COMMAND, [part, mode, program @ ..]) if mode == "python" => {
            wrap(part, WrappedWords::PythonArguments, program)
        }
        (RANK_COMMAND, [part, _mode, program @ ..]) => wrap(part, WrappedWords::Program, program),
        // torchrun starts its PYTHON_EXEC with this flag first.
        ("-u", _) => {
            let part = std::env::var_os(PART_VARIABLE)?;
            wrap(&part, WrappedWords::PythonExecArguments, words)
        }
        (keeper::COMMAND, _) => {
            debug_log::start(ProcessRole::Keeper);
            keeper::run(rest)
        }
        (empty_variables::COMMAND, _) => empty_variables::run(rest),
        (notebook::run::COMMAND, [python, file]) => notebook::run::become_python(python, file),
        (notebook::kernel::COMMAND, _) => notebook::kernel::start(rest),
        (kernel::CELL_COMMAND, [folder, shown @ ..]) => {
            kernel::print_cell_news(folder.as_ref(), shown)
        }
        (toolkit::PROBE, [answer]) => toolkit::report_probe(answer.as_ref()).map(|()| exit::CLEAN),
        (batch::slurm::COMMAND, [file]) => batch::slurm::run_task(file.as_ref()),
        (doctor::selftest::COMMAND, []) => doctor::selftest::overrun(),
        _ => return None,
    };
    Some(result)
}

fn wrap(part: &OsStr, kind: WrappedWords, words: &[OsString]) -> Result<i32> {
    debug_log::start(ProcessRole::Wrapper);
    rank::from_launcher(part.as_ref(), kind, words)
}
