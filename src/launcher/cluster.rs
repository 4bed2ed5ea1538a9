//! Launchers that run any program once per rank: mpirun, srun and horovodrun.

use super::options::Options;
use super::{MARK, Span, Walk, Word, plain};
use crate::os;
use crate::rundir::RankSource;
use anyhow::{Result, bail};
use std::collections::BTreeSet;

const BY_HAND: &str = "Put `cutriage rank --out DIR --` in front of each program there, then run `cutriage report DIR`";

fn allocation_has_several_nodes() -> bool {
    os::variable("SLURM_JOB_NUM_NODES").is_some_and(|nodes| nodes != "1")
}

impl Walk<'_> {
    /// Puts the wrapper in front of the program of each `:` segment. `read` sees a segment's options and gives its ranks.
    fn segments(
        &mut self,
        tool: &str,
        source: RankSource,
        span: Span,
        read: impl Fn(&mut Self, &Options) -> Result<Option<u32>>,
    ) -> Result<Vec<Word>> {
        let colons: Vec<usize> = span.clone().filter(|at| self.text(*at) == ":").collect();
        let starts = std::iter::once(span.start)
            .chain(colons.iter().copied())
            .map(|before| before + 1);
        let (mut parsed, mut ranks) = (Vec::new(), Some(0u32));
        for (start, end) in starts.zip(colons.iter().copied().chain([span.end])) {
            let options = self.options(tool, start..end)?;
            ranks = ranks
                .zip(read(self, &options)?)
                .map(|(before, more)| before.saturating_add(more));
            parsed.push((start, options.end, end));
        }
        self.note_launcher(&self.program_name(span.start), &[source], ranks);
        let mut words = self.copy(span.start..span.start + 1);
        for (start, program, end) in parsed {
            words.extend(self.copy(start..program));
            // srun lets the components of one job share the last one's program.
            if program < end || end == span.end {
                words.extend(self.launched(program..end)?);
            }
            words.extend((end < span.end).then(|| plain(":")));
        }
        Ok(words)
    }

    fn note_hosts(&mut self, list: Option<&str>, file: Option<&str>) {
        let from_file = file
            .and_then(|file| std::fs::read_to_string(file).ok())
            .unwrap_or_default();
        let entries = list
            .unwrap_or_default()
            .split(',')
            .chain(from_file.lines().filter(|line| !line.starts_with('#')));
        let hosts: BTreeSet<&str> = entries
            .filter_map(|entry| entry.trim().split([':', ' ']).next())
            .filter(|host| !host.is_empty())
            .collect();
        let here = os::host_name();
        let remote = hosts
            .iter()
            .any(|host| !["localhost", "127.0.0.1", &here].contains(host));
        let in_allocation = os::variable("SLURM_JOB_ID").is_some();
        self.found.several_nodes |=
            (remote && hosts.len() > 1) || (hosts.is_empty() && allocation_has_several_nodes());
        self.found.spans_nodes |= remote || in_allocation;
    }

    pub(super) fn mpi(&mut self, span: Span) -> Result<Vec<Word>> {
        self.segments("mpirun", RankSource::Mpi, span, |walk, options| {
            if options.has(&["app", "configfile"]) {
                bail!(
                    "mpirun reads its programs from a file here, where cutriage cannot get in front of them.\n{BY_HAND}"
                );
            }
            walk.note_hosts(options.value(&["H", "host", "hosts"]), options.value(&["hostfile", "machinefile", "f"]));
            walk.found.other_environment |= options.has(&["x", "genv", "env"]);
            Ok(options.number(&["n", "np", "c"]))
        })
    }

    pub(super) fn srun(&mut self, span: Span) -> Result<Vec<Word>> {
        self.segments("srun", RankSource::Slurm, span, |walk, options| {
            if options.has(&["--multi-prog"]) {
                bail!("srun --multi-prog reads its programs from a file, where cutriage cannot get in front of them.\n{BY_HAND}");
            }
            let (nodes, tasks) = (options.number(&["-N", "--nodes"]), options.number(&["-n", "--ntasks"]));
            walk.found.spans_nodes = true;
            walk.found.several_nodes |= tasks != Some(1) && nodes.map_or_else(allocation_has_several_nodes, |nodes| nodes > 1);
            let per_node = options.number(&["--ntasks-per-node", "--tasks-per-node"]);
            Ok(tasks.or(nodes.zip(per_node).map(|(nodes, each)| nodes.saturating_mul(each))))
        })
    }

    pub(super) fn horovod(&mut self, span: Span) -> Result<Vec<Word>> {
        let options = self.options("horovodrun", span.start + 1..span.end)?;
        self.note_hosts(
            options.value(&["-H", "--hosts"]),
            options.value(&["-hostfile", "--hostfile"]),
        );
        self.note_launcher(
            "horovodrun",
            &[RankSource::Horovod, RankSource::Mpi],
            options.number(&["-np", "--num-proc"]),
        );
        Ok([
            self.copy(span.start..options.end),
            self.launched(options.end..span.end)?,
        ]
        .concat())
    }

    /// `deepspeed`, whose options start at `first`. It has no PYTHON_EXEC, so the wrapper stands in for the script.
    pub(super) fn deepspeed(&mut self, span: Span, first: usize) -> Result<Vec<Word>> {
        let options = self.options("deepspeed", first..span.end)?;
        self.note_hosts(
            None,
            options
                .value(&["-H", "--hostfile"])
                .or(Some("/job/hostfile")),
        );
        let nodes = options
            .number(&["--num-nodes"])
            .or((!self.found.several_nodes).then_some(1));
        let ranks = options
            .number(&["--num-gpus", "--num-accelerators"])
            .zip(nodes)
            .map(|(each, nodes)| each.saturating_mul(nodes));
        self.note_launcher(
            "deepspeed",
            &[RankSource::Torch, RankSource::Mpi, RankSource::Slurm],
            ranks,
        );
        let mut words =
            self.instead_of_script(span.clone(), &options, &["--no_python", "--no_local_rank"])?;
        // Its MPI and Slurm back ends pass no --local_rank.
        let passes_rank = !options.has(&["--no-local-rank"])
            && options
                .value(&["--launcher"])
                .is_none_or(|launcher| launcher == "pdsh");
        if passes_rank {
            let script = options.end + usize::from(self.text(options.end) == MARK);
            words.insert(
                words.len() - self.copy(script + 1..span.end).len(),
                plain(super::LOCAL_RANK_ARGUMENT),
            );
        }
        Ok(words)
    }
}
