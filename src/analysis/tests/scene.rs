//! A folder of made-up logs, runs and batches to report on.

use crate::analysis;
use crate::analysis::saved_report;
use crate::diagnose::ReadOptions;
use crate::judge::judge;
use crate::model::Suppression;
use crate::report::Report;
use serde_json::{Value, json};
use std::path::{Path, PathBuf};

pub const RACE: &str = "\
========= Error: Race reported between Write access at tile_sum(float *)+0x10 in tiles.cu:12
=========     and Read access at tile_sum(float *)+0x20 in tiles.cu:17 [8 hazards]
=========
";

/// What a program prints when some kernel failed, and it cannot say which.
pub const CRASH: &str = "RuntimeError: CUDA error: an illegal memory access was encountered\n";

/// What the sanitizer prints when its program was killed.
pub const KILLED: &str = "========= Error: process didn't terminate successfully\n";

/// The sanitizer's record of an overrun.
pub fn overrun(kernel: &str, line: u32) -> String {
    format!(
        "========= Invalid __global__ write of size 4 bytes
=========     at {kernel}+0x10 in kernels.cu:{line}
=========     by thread (0,0,0) in block (0,0,0)
=========     Address 0x7f0000000400 is out of bounds
=========
"
    )
}

/// `CRASH`, with a traceback that ends in `function`.
pub fn crash_in(function: &str) -> String {
    format!(
        "Traceback (most recent call last):\n  File \"train.py\", line 9, in {function}\n    step()\n{CRASH}"
    )
}

/// A whole sanitizer log with these records.
pub fn sanitizer_log(records: &str) -> String {
    let errors = records.matches("=========\n").count();
    format!("========= COMPUTE-SANITIZER\n{records}========= ERROR SUMMARY: {errors} errors\n")
}

const NO_CUDA_CALL: &str =
    "========= Error: Target application terminated before first instrumented API call\n";

/// A sanitizer's record with the host backtrace of these `(function, line)` in `train.py`, innermost first.
pub fn called_from(record: &str, frames: &[(&str, u32)]) -> String {
    let mut text = record.strip_suffix("=========\n").unwrap().to_owned();
    text += "=========     Saved host backtrace up to driver entry point at kernel launch time\n";
    for (function, line) in frames {
        text += &format!("=========         Host Frame: {function} in train.py:{line}\n");
    }
    text + "=========\n"
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum MadeResult {
    Passes,
    Skips,
    Fails,
    MeetsCudaError,
}

/// What one rank left.
#[derive(Clone, Debug, Default)]
pub struct MadeRank {
    pub records: String,
    pub output: String,
    pub exit_code: i32,
    pub lacks_summary: bool,
    /// What the pytest plugin noted.
    pub journal: String,
}

impl MadeRank {
    pub fn clean() -> MadeRank {
        MadeRank::default()
    }

    pub fn with(records: &str) -> MadeRank {
        MadeRank {
            records: records.into(),
            ..MadeRank::default()
        }
    }

    pub fn printing(self, output: &str) -> MadeRank {
        MadeRank {
            output: output.into(),
            ..self
        }
    }

    /// A collected test file that never calls CUDA.
    pub fn on_the_cpu() -> MadeRank {
        MadeRank {
            lacks_summary: true,
            ..MadeRank::with(NO_CUDA_CALL)
        }
    }

    /// Adds a test of its only process.
    pub fn test(self, name: &str, result: MadeResult) -> MadeRank {
        self.test_in(1, name, result)
    }

    pub fn test_in(mut self, process: u32, name: &str, result: MadeResult) -> MadeRank {
        let (outcome, message) = match result {
            MadeResult::Passes => ("passed", ""),
            MadeResult::Skips => ("skipped", ""),
            MadeResult::Fails => ("failed", "AssertionError: assert 1 == 2"),
            MadeResult::MeetsCudaError => ("failed", CRASH),
        };
        let test = format!("test_k.py::{name}");
        let start = json!({ "event": "start", "pid": process, "test": test });
        let end = json!({ "event": "end", "pid": process, "test": test, "outcome": outcome, "message": message });
        self.journal += &format!("{start}\n{end}\n");
        if outcome == "failed" {
            self.exit_code = 1;
        }
        self
    }

    /// As a shell gives it: 128+N for signal N.
    pub fn exiting(self, exit_code: i32) -> MadeRank {
        MadeRank { exit_code, ..self }
    }
}

pub struct Scene {
    folder: tempfile::TempDir,
    pub options: ReadOptions,
    /// The rules that runs and batches are made with.
    pub own_rules: Vec<Suppression>,
    /// The commit that batches are made at.
    pub commit: Option<&'static str>,
    pub command: &'static str,
}

/// A rule with these fields, given as JSON.
pub fn rule(mut fields: Value) -> Suppression {
    fields["reason"] = "it is harmless".into();
    serde_json::from_value(fields).unwrap()
}

impl Scene {
    pub fn new() -> Scene {
        Scene {
            folder: tempfile::tempdir().unwrap(),
            options: ReadOptions::default(),
            own_rules: Vec::new(),
            commit: None,
            command: "torchrun",
        }
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        let path = self.path(name);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(path, content).unwrap();
    }

    /// Writes a whole sanitizer log with these records.
    pub fn write_log(&self, name: &str, records: &str) {
        self.write(name, sanitizer_log(records));
    }

    fn write_manifest(&self, folder: &str, kind: &str) {
        let manifest = json!({ "format": 1, "kind": kind, "cutriage": "0", "created": "2030-01-01T00:00:00Z" });
        self.write(&format!("{folder}/manifest.json"), manifest.to_string());
    }

    /// A run folder with all of a job's ranks.
    pub fn run(&self, name: &str, ranks: &[MadeRank]) {
        self.node(name, 0, ranks, ranks.len());
    }

    /// The run folder of one node, which has the ranks from `first` on.
    pub fn node(&self, name: &str, first: usize, ranks: &[MadeRank], world_size: usize) {
        self.write_manifest(name, "run");
        let part = crate::base::text::digest([name]);
        let plan = json!({
            "command": [self.command, "train.py"], "profile": "memcheck", "launchers": ["torchrun"],
            "started": "2030-01-01T00:00:00Z", "suppressions": self.own_rules,
            "supervisor": { "pid": 1, "started": 1, "machine": "elsewhere" },
        });
        self.write(&format!("{name}/parts/{part}/plan.json"), plan.to_string());
        self.write(&format!("{name}/parts/{part}/output.log"), "");
        let exit_code = match ranks {
            [only] => only.exit_code,
            _ => i32::from(ranks.iter().any(|rank| rank.exit_code != 0)),
        };
        self.write(
            &format!("{name}/parts/{part}/outcome.json"),
            json!({ "exit_code": exit_code }).to_string(),
        );
        for (number, rank) in (first..).zip(ranks) {
            let folder = format!("{name}/ranks/{number}");
            let signal = if rank.exit_code > 128 {
                Some(rank.exit_code - 128)
            } else {
                None
            };
            let status = json!({
                "rank": number, "world_size": world_size, "part": part, "injected": true, "gpu_visible": true,
                "finished": true, "exit_code": rank.exit_code, "signal": signal,
            });
            self.write(&format!("{folder}/status.json"), status.to_string());
            let log = if rank.lacks_summary {
                format!("========= COMPUTE-SANITIZER\n{}", rank.records)
            } else {
                sanitizer_log(&rank.records)
            };
            self.write(&format!("{folder}/sanitizer.log"), log);
            self.write(&format!("{folder}/output.log"), &rank.output);
            if !rank.journal.is_empty() {
                self.write(&format!("{folder}/tests.jsonl"), &rank.journal);
            }
        }
    }

    /// A batch's folder, with one rank for each job.
    pub fn batch(&self, name: &str, jobs: &[(&str, MadeRank)]) {
        self.shard(name, jobs, Value::Null);
    }

    pub fn shard(&self, name: &str, jobs: &[(&str, MadeRank)], shard: Value) {
        self.write_manifest(name, "batch");
        let mut entries = Vec::new();
        for (job, rank) in jobs {
            entries.push(
                json!({ "name": job, "profile": "memcheck", "folder": job, "collected": true }),
            );
            self.run(&format!("{name}/jobs/{job}"), std::slice::from_ref(rank));
            self.write(&format!("{name}/jobs/{job}/result.json"), "{}");
        }
        let roster = json!({ "file": "nightly.toml", "shard": shard, "jobs": entries, "suppressions": self.own_rules, "commit": self.commit });
        self.write(&format!("{name}/batch.json"), roster.to_string());
    }

    /// The report on these inputs, which are separated by spaces.
    pub fn report(&self, names: &str) -> Report {
        let paths: Vec<PathBuf> = names
            .split_whitespace()
            .map(|name| self.path(name))
            .collect();
        analysis::read(&paths, &self.options).unwrap()
    }

    /// The exit code of `report --check`.
    pub fn check(&self, names: &str) -> i32 {
        judge(&self.report(names), None).check_code
    }

    pub fn save(&self, names: &str, to: &str) {
        self.write(to, serde_json::to_string(&self.report(names)).unwrap());
    }

    /// From now on, what these inputs show is known.
    pub fn know(&mut self, names: &str) {
        self.options.earlier.baseline = None;
        self.save(names, "baseline.json");
        self.use_baseline(&self.path("baseline.json"));
    }

    pub fn use_baseline(&mut self, path: &Path) {
        self.options.earlier.baseline = Some(saved_report::read_baseline(&[path.into()]).unwrap());
    }

    pub fn suppress(&mut self, fields: Value) {
        self.options.suppressions = Some(vec![rule(fields)]);
    }
}
