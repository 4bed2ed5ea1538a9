//! Commands that only run the command after them, such as `env` and `uv run`.

use super::options::Syntax;
use super::{Span, Walk, Word};
use anyhow::Result;

const LAUNCHER_NAMES: &[&str] = &[
    "torchrun",
    "accelerate",
    "deepspeed",
    "horovodrun",
    "mpirun",
    "mpiexec",
    "srun",
];

impl Walk<'_> {
    pub(super) fn behind_prefix(&mut self, name: &str, span: Span) -> Result<Vec<Word>> {
        // The table to read its options by, and how many words stand between those and the command.
        let (tool, operands) = match name {
            "env" | "nohup" | "time" | "nice" | "stdbuf" | "numactl" | "uv" => (name, 0),
            "timeout" | "taskset" => (name, 1),
            "conda" | "mamba" | "micromamba" | "poetry" | "pixi" => ("conda", 0),
            "salloc" => ("srun", 0),
            _ => return self.opaque(span),
        };
        let mut first = span.start + 1;
        if matches!(tool, "uv" | "conda") {
            let run = Syntax::of(tool).parse(self.command, first..span.end).end;
            if run == span.end || self.text(run) != "run" {
                return self.opaque(span);
            }
            first = run + 1;
        }
        // With no launcher further on, one sanitizer covers it all and the options need no reading.
        let launcher_follows =
            (first..span.end).any(|at| LAUNCHER_NAMES.contains(&self.program_name(at).as_str()));
        let options = match self.options(tool, first..span.end) {
            Err(_) if !launcher_follows => return self.opaque(span),
            options => options?,
        };
        let mut next = options.end + operands;
        while let Some((variable, value)) = self
            .text(next)
            .split_once('=')
            .filter(|_| tool == "env" && next < span.end)
        {
            self.found.assignments.push((variable.into(), value.into()));
            next += 1;
        }
        if next >= span.end || (tool == "uv" && options.has(&["-m", "--module", "-s", "--script"]))
        {
            return self.opaque(span);
        }
        let moves_tools = |(variable, _): &(String, String)| {
            ["PATH", "LD_LIBRARY_PATH", "CUDA_HOME", "CUDA_PATH"].contains(&variable.as_str())
        };
        self.found.other_environment |=
            matches!(tool, "uv" | "conda") || self.found.assignments.iter().any(moves_tools);
        Ok([self.copy(span.start..next), self.program(next..span.end)?].concat())
    }
}
