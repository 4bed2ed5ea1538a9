//! The names of the files and folders in a run folder.

pub const MANIFEST: &str = "manifest.json";
pub const REPORT: &str = "report.json";
pub const PARTS: &str = "parts";
pub const RANKS: &str = "ranks";
/// All that a run puts at the top of its folder, less the hidden files. The manifest, which claims the folder, is last.
pub const RUN_ENTRIES: [&str; 4] = [REPORT, PARTS, RANKS, MANIFEST];
/// How the name of a watch's part starts. That tells even a rank that cannot read the plan to run its program.
pub const WATCH_PART: &str = "watch-";
/// In a part's folder while it runs: ranks add a byte to one when they see a fault, and read the other.
pub const ALERTS: &str = "alerts";
pub const REQUEST: &str = "request.json";
pub const LOCK: &str = ".lock";
pub const PLAN: &str = "plan.json";
pub const OUTCOME: &str = "outcome.json";
pub const ENVIRONMENT: &str = "environment.json";
pub const STATUS: &str = "status.json";
pub const SANITIZER_LOG: &str = "sanitizer.log";
pub const SANITIZER_XML: &str = "sanitizer.xml";
pub const GDB_LOG: &str = "gdb.log";
pub const KERNEL_LOG: &str = "kernel.log";
/// Written only under CUTRIAGE_LOG, in a part's folder and in each rank's.
pub const DEBUG_LOG: &str = "debug.log";
/// At the top of a run folder: the latest request for stacks.
pub const STACKS_REQUEST: &str = ".stacks-request";
/// A rank's answers: when the job was about to be ended, and when someone last looked.
pub const STACKS: &str = "stacks.json";
pub const STACKS_NOW: &str = ".stacks-now.json";
pub const PYTHON_NOTES: &str = "python-notes.tsv";
/// Followed by a pid: that process's optimizer steps and latest batches.
pub const STEPS_PREFIX: &str = "steps-";
/// cutriage's Jupyter kernel writes these: the name and number of each cell, and the traceback of each CUDA error.
pub const CELLS: &str = "cells.jsonl";
pub const CELL_ERRORS: &str = "cell-errors.log";
/// Saved output, oldest first. The last two exist only while a long output is being written.
pub const OUTPUT: [&str; 3] = ["output.log", "output.older.log", "output.newer.log"];
/// The same for a server's client, in a part's folder. It may hold prompts and answers, so no ticket has it.
pub const CLIENT_OUTPUT: [&str; 3] = ["client.log", "client.older.log", "client.newer.log"];
/// Followed by a pid: where the driver listens for a request for a dump.
pub const PIPE_PREFIX: &str = "pipe.";
pub const DUMP_ENDING: &str = ".nvcudmp";
/// At the top of the folder of a subcommand that reruns the job.
pub const SERIES: &str = "series.json";
/// Beside it, for an `isolate`: what each run had on, and how it went.
pub const ISOLATION: &str = "isolation.json";
/// Beside it: a folder for each run, with the files that it wrote and, until they are back, the originals.
pub const KEPT: &str = "kept";
/// At the top of a run folder, while the hook is to keep the job's files safe.
pub const KEEPING: &str = ".keeping.json";
pub const JOBS: &str = "jobs";
pub const BATCH: &str = "batch.json";
pub const JOB_RESULT: &str = "result.json";
pub const ATTEMPTS: &str = "attempts";
pub const RERUNS: &str = "reruns";
/// In the folder of a run that was made again with PyTorch's cache on: the first try, which no report reads.
pub const UNCACHED: &str = "uncached";
pub const TRIALS: &str = "trials";
pub const TRIAL: &str = "trial.json";
pub const REPRODUCER: &str = "repro.py";
/// The real inputs that a reproducer loads.
pub const SAVED_INPUTS: &str = "inputs.pt";
/// In a rank's folder: a folder for each process that the probe watched, with the three files below.
pub const PROBE: &str = "probe";
pub const PROBE_PROCESS: &str = "process.json";
pub const PROBE_OPERATORS: &str = "operators.jsonl";
pub const PROBE_RING: &str = "ring";
/// A bundle's folder for evidence.
pub const EVIDENCE: &str = "evidence";
/// How the name of a loose file starts there. Its own name may give away a host or a person.
pub const LOOSE_PREFIX: &str = "input-";
