//! Launchers that are written in Python and start Python: torchrun and accelerate.

use super::options::{Options, Syntax};
use super::{MARK, Span, Walk, Word, plain};
use crate::rundir::RankSource;
use anyhow::{Result, bail};

const MODULE: &[&str] = &["-m", "--module"];

impl Walk<'_> {
    /// `python -m LAUNCHER`, or `python /path/to/LAUNCHER`.
    pub(super) fn python(&mut self, span: Span) -> Result<Vec<Word>> {
        let options = Syntax::of("python").parse(self.command, span.start + 1..span.end);
        let launcher = match options.value(&["-m"]) {
            Some(module) => self.python_launcher(module, options.end - 1, span.clone()),
            None if options.end < span.end && !options.has(&["-c"]) => {
                self.python_launcher(&self.program_name(options.end), options.end, span.clone())
            }
            None => None,
        };
        launcher.unwrap_or_else(|| self.opaque(span))
    }

    /// The launcher that `name` stands for, if any. `name` is the word at `at`.
    pub(super) fn python_launcher(
        &mut self,
        name: &str,
        at: usize,
        span: Span,
    ) -> Option<Result<Vec<Word>>> {
        let program = self.command[span.start].clone();
        let words = match name {
            "torchrun" | "torch.distributed.run" | "torch.distributed.launch" => {
                self.torchrun(span, at + 1)
            }
            "accelerate" | "accelerate.commands.accelerate_cli"
                if self.text(at + 1) == "launch" =>
            {
                self.accelerate(span, at + 2)
            }
            "accelerate-launch" | "accelerate.commands.launch" => self.accelerate(span, at + 1),
            "deepspeed" | "deepspeed.launcher.runner" => self.deepspeed(span, at + 1),
            _ => return None,
        };
        self.found.python_of = Some(program);
        Some(words)
    }

    fn torchrun(&mut self, span: Span, first: usize) -> Result<Vec<Word>> {
        // PYTHON_EXEC needs no word inserted, so an unknown option matters only if --no-python or --run-path follows it.
        let options = Syntax::of("torchrun").parse(self.command, first..span.end);
        let matters = (first..span.end).any(|at| {
            matches!(
                &*self.text(at).replace('_', "-"),
                "--no-python" | "--run-path"
            )
        });
        let options = if options.ambiguous && matters {
            self.options("torchrun", first..span.end)?
        } else {
            options
        };
        if options.end == span.end {
            bail!(
                "torchrun is given no script to run. Give the whole launch command, as you would run it without cutriage"
            );
        }
        let nodes = options.number(&["--nnodes"]).unwrap_or(1);
        self.found.several_nodes |= nodes > 1;
        let each = if options.has(&["--nproc-per-node"]) {
            options.number(&["--nproc-per-node"])
        } else {
            Some(1)
        };
        self.note_launcher("torchrun", &[RankSource::Torch], each);
        if options.has(&["--no-python"]) && !options.has(&["--run-path"]) {
            return Ok([
                self.copy(span.start..options.end),
                self.launched(options.end..span.end)?,
            ]
            .concat());
        }
        // With --run-path torchrun ignores PYTHON_EXEC, and these two options as well.
        let dropped: &[&str] = if options.has(&["--run-path"]) {
            &["--run-path", "--no-python", "-m", "--module"]
        } else {
            &[]
        };
        Ok([
            vec![Word::PythonExec],
            self.copy_without(span, &options, dropped),
        ]
        .concat())
    }

    fn accelerate(&mut self, span: Span, first: usize) -> Result<Vec<Word>> {
        let options = self.options("accelerate", first..span.end)?;
        self.found.several_nodes |= options
            .number(&["--num-machines"])
            .is_some_and(|machines| machines > 1);
        self.found.spans_nodes |= options.has(&["--mpirun-hostfile", "--deepspeed-hostfile"]);
        self.note_launcher(
            "accelerate",
            &[RankSource::Torch, RankSource::Mpi],
            options.number(&["--num-processes"]),
        );
        // accelerate chooses how to launch at run time, and one of its ways ignores PYTHON_EXEC. This works on all.
        self.instead_of_script(span, &options, &["--no_python"])
    }

    /// Tells a launcher, by `switches`, that its script is a program, and makes that program the wrapper.
    pub(super) fn instead_of_script(
        &mut self,
        span: Span,
        options: &Options,
        switches: &[&str],
    ) -> Result<Vec<Word>> {
        let script = options.end + usize::from(self.text(options.end) == MARK);
        if script >= span.end {
            bail!(
                "{} is given no script to run. Give the whole launch command, as you would run it without cutriage",
                self.program_name(span.start)
            );
        }
        let mut words = self.copy_without(span.start..options.end, options, MODULE);
        words.pop_if(|last| *last == plain("--"));
        words.extend(
            switches
                .iter()
                .filter(|switch| !options.has(&[&switch.replace('_', "-")]))
                .map(|switch| plain(switch)),
        );
        if options.has(&["--no-python"]) {
            words.extend(self.launched(script..span.end)?);
        } else {
            words.extend([Word::PythonWrapper, plain("-u")]);
            words.extend(options.has(MODULE).then(|| plain("-m")));
            words.extend(self.copy(script..span.end));
        }
        Ok(words)
    }

    fn copy_without(&self, span: Span, options: &Options, switches: &[&str]) -> Vec<Word> {
        let dropped = |at: usize| {
            options
                .found
                .iter()
                .any(|option| option.at == at && switches.contains(&option.name.as_str()))
        };
        span.filter(|at| !dropped(*at))
            .flat_map(|at| self.copy(at..at + 1))
            .collect()
    }
}
