//! A job that is told to stop gets its time, and a report is there whatever happens next.

use crate::support::*;
use serde_json::{Value, json};
use std::time::{Duration, Instant};

/// Notes each signal that it gets. After the first, it takes as many seconds as its argument to save a checkpoint.
const SAVER: &str = "import os, signal, subprocess, sys, time
rank = os.environ.get('RANK') or os.environ.get('SLURM_PROCID', '0')
subprocess.run(['gpu', 'ok'])
signals = []
def note(number, _):
    print(signal.Signals(number).name, file=open('signals.' + rank, 'a'))
    signals.append(number)
for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT):
    signal.signal(number, note)
open('up.' + rank, 'w')
while not signals:
    time.sleep(0.05)
time.sleep(float(sys.argv[1]))
open('checkpoint.' + rank, 'w')
";

/// Longer than all the steps with which cutriage ends a job.
const SLOW: u32 = 10;
const NEVER: u32 = 999;

/// Each way to start a job. `JOB` stands for its command.
const RUN: &str = "--profile coredump --out o JOB";
const HUNT: &str = "hunt --out o JOB";
const EXPLAIN: &str = "explain --out o JOB";
const BATCH: &str = "batch n.toml --out o";

/// A cutriage whose ranks are all running the saver.
struct SavingJob {
    sandbox: Sandbox,
    running: Running,
    ranks: u32,
}

impl SavingJob {
    fn start(line: &str, seconds: u32) -> SavingJob {
        SavingJob::start_in(Sandbox::new(), line, seconds, 1)
    }

    fn start_in(sandbox: Sandbox, line: &str, seconds: u32, ranks: u32) -> SavingJob {
        let job = format!("python3 saver.py {seconds}");
        sandbox.write("saver.py", SAVER).write(
            "n.toml",
            format!("[[job]]\nname = 'a'\ncommand = '{job}'\nprofiles = ['coredump']\n"),
        );
        let line = line.replace("JOB", &job);
        let running = sandbox.start(&format!("exec cutriage {line} 2>stderr"));
        for rank in 0..ranks {
            sandbox.wait_for(&[&format!("up.{rank}")]);
        }
        SavingJob {
            sandbox,
            running,
            ranks,
        }
    }

    /// Returns once the signal has reached the job, and there is a report.
    fn signal(self, name: &str) -> SavingJob {
        kill(name, self.running.id());
        self.sandbox.wait_for(&["o/report.json", "signals.0"]);
        assert_eq!(self.report()["verdict"], "inconclusive");
        self
    }

    fn report(&self) -> Value {
        self.sandbox.json("o/report.json")
    }

    fn has_said(&self, words: &str) -> bool {
        self.sandbox.read("stderr").contains(words)
    }

    #[track_caller]
    fn exits(self, code: i32) -> Sandbox {
        let done = finish(self.running);
        assert_eq!(done.code, code, "{}", self.sandbox.read("stderr"));
        assert_eq!(self.sandbox.survivors(), [0; 0]);
        assert!(!self.sandbox.read("o/report.json").contains(STILL_GOING));
        self.sandbox
    }

    #[track_caller]
    fn saves_after(self, signal: &str, code: i32) -> Sandbox {
        let ranks = self.ranks;
        let sandbox = self.exits(code);
        for rank in 0..ranks {
            let said = sandbox.read("stderr");
            // A hunt or an `explain` sets it aside.
            let mut folders = [".", "o/kept/attempts-1/written"].iter();
            let has_it = |folder| {
                sandbox
                    .cwd
                    .join(format!("{folder}/checkpoint.{rank}"))
                    .exists()
            };
            assert!(folders.any(has_it), "{said}");
            let signals = sandbox.read(&format!("signals.{rank}"));
            assert_eq!(signals, format!("SIG{signal}\n"), "{said}");
        }
        sandbox
    }

    #[track_caller]
    fn ends_at_a_second_signal(self) {
        let sent = Instant::now();
        kill("TERM", self.running.id());
        self.exits(143);
        assert!(sent.elapsed() < Duration::from_secs(10));
    }
}

/// What only the early report says.
const STILL_GOING: &str = "it is still going";

/// These tests mostly wait, so their cases wait together.
fn side_by_side<T: Sync>(cases: &[T], check: impl Fn(&T) + Sync) {
    std::thread::scope(|scope| {
        for case in cases {
            scope.spawn(|| check(case));
        }
    });
}

#[test]
fn a_slow_checkpoint_is_kept_after_each_signal_and_under_each_command() {
    let cases = [
        (RUN, "TERM", 143),
        (RUN, "INT", 130),
        (RUN, "HUP", 129),
        (RUN, "QUIT", 131),
        (HUNT, "TERM", 143),
        (EXPLAIN, "TERM", 143),
        (BATCH, "TERM", 143),
    ];
    side_by_side(&cases, |&(line, signal, code)| {
        let job = SavingJob::start(line, SLOW).signal(signal);
        eventually("the stacks are printed", || job.has_said("saver.py:1"));
        assert!(job.has_said("A second signal ends"));
        assert!(!job.sandbox.cwd.join("checkpoint.0").exists());
        job.saves_after(signal, code);
    });
}

#[test]
fn a_checkpoint_is_kept_when_the_script_around_it_dies_of_the_signal() {
    // `set -m` takes a command out of the script's process group, which is all that the signal reaches.
    side_by_side(&["JOB; true", "set -m; JOB; true"], |script| {
        let line = RUN.replace("JOB", &format!("bash -c '{script}'"));
        SavingJob::start(&line, SLOW)
            .signal("TERM")
            .saves_after("TERM", 143);
    });
}

#[test]
fn a_signal_that_a_scheduler_sends_to_every_process_counts_once() {
    side_by_side(&[RUN, BATCH], |line| {
        let job = SavingJob::start(line, 4);
        let mut pids = job.sandbox.survivors();
        pids.sort();
        let pids: Vec<String> = pids.iter().map(u32::to_string).collect();
        job.sandbox.sh(&format!("kill -TERM {}", pids.join(" ")));
        job.saves_after("TERM", 143);
    });
}

#[test]
fn a_second_signal_ends_the_job_within_ten_seconds() {
    let in_a_script = RUN.replace("JOB", "bash -c 'JOB; true'");
    side_by_side(&[RUN, HUNT, EXPLAIN, BATCH, &in_a_script], |line| {
        SavingJob::start(line, NEVER)
            .signal("TERM")
            .ends_at_a_second_signal();
    });
}

#[test]
fn kill_after_term_leaves_the_early_report_and_no_process() {
    side_by_side(&[RUN, HUNT, BATCH], |line| {
        let job = SavingJob::start(line, NEVER).signal("TERM");
        eventually("the stacks are printed", || job.has_said("saver.py:1"));
        kill("KILL", job.running.id());
        eventually("the job ends", || job.sandbox.survivors().is_empty());
        assert_eq!(job.report()["verdict"], "inconclusive");
        assert!(job.sandbox.read("o/report.json").contains("saver.py"));
        job.sandbox.sh("cutriage report --check o").exits(98);
    });
}

#[test]
fn a_time_out_still_ends_a_job_that_is_stopping_and_its_hunt() {
    let line = "hunt --timeout 8s --out o JOB";
    let sandbox = SavingJob::start(line, NEVER).signal("TERM").exits(124);
    assert_eq!(sandbox.json("o/report.json")["attempts"], 1);
    assert_eq!(sandbox.read("signals.0"), "SIGTERM\n");
}

#[test]
fn fail_fast_still_ends_a_job_that_is_stopping() {
    let sandbox = Sandbox::new();
    let job =
        "trap 'cat $FIXTURES/logs/torch-assert.log' TERM; touch up; while true; do sleep 0.1; done";
    let running = sandbox
        .program("job", job)
        .start("exec cutriage --profile coredump --fail-fast job");
    sandbox.wait_for(&["up"]);
    kill("TERM", running.id());
    finish(running).exits(99).says("Ending the job");
}

#[test]
fn only_the_users_own_job_gets_the_advice_to_press_ctrl_c() {
    let sandbox = Sandbox::new();
    let job = "cat $FIXTURES/logs/torch-assert.log; until grep -q 'cutriage: FAULT' stderr; do sleep 0.1; done";
    sandbox.program("job", job);
    // A batch's job is a quiet run, as explain's reproducer is.
    for (option, is_advised) in [("", true), ("--batch-job", false)] {
        sandbox.sh(&format!(
            "cutriage run {option} --profile coredump job 2>stderr"
        ));
        assert_eq!(sandbox.read("stderr").contains("Ctrl-C"), is_advised);
    }
}

#[test]
fn what_survives_a_scripts_own_kill_is_not_waited_for() {
    let sandbox = Sandbox::new().time_limit(Duration::from_secs(60));
    sandbox
        .program("job", "trap '' TERM; sleep 300 & kill 0")
        .sh("cutriage --profile coredump job")
        .exits(0);
}

#[test]
fn a_scripts_background_command_does_not_hold_up_ctrl_c() {
    let line = RUN.replace("JOB", "bash -c 'sleep 999 & JOB'");
    SavingJob::start(&line, 0).signal("INT").exits(130);
}

#[test]
#[ignore = "needs the real tools"]
fn each_rank_keeps_its_checkpoint_and_is_checked_to_its_end() {
    // `time` dies of the signal at once, and leaves torchrun an orphan.
    side_by_side(&["", "/usr/bin/time"], |prefix| {
        let line = format!("--out o {prefix} {} saver.py {SLOW}", torchrun(2));
        let job = SavingJob::start_in(Sandbox::with_stand_in(), &line, SLOW, 2).signal("TERM");
        assert!(job.sandbox.read("o/report.json").contains(STILL_GOING));
        let report = job.saves_after("TERM", 143).json("o/report.json");
        assert_eq!(each(&report["ranks"], "checked"), json!([true, true]));
    });
}

#[test]
fn ctrl_c_on_a_terminal_gives_each_rank_its_time() {
    let sandbox = Sandbox::with_stand_in();
    let running = sandbox.write("saver.py", SAVER).start(&format!(
        "python {ROOT}/tests/support/press_ctrl_c.py cutriage --out o {} saver.py {SLOW} >stderr",
        torchrun(2)
    ));
    sandbox.wait_for(&["up.0", "up.1"]);
    sandbox.write("press", "");
    let ranks = 2;
    SavingJob {
        sandbox,
        running,
        ranks,
    }
    .saves_after("INT", 130);
}

#[test]
#[ignore = "needs the real tools"]
fn under_slurm_a_job_gets_its_time_and_a_second_signal_ends_it() {
    let slurm = Slurm::start();
    let cases = [
        ("--out o srun -N2 -n2 JOB", 2),
        ("batch n.toml --out o --slurm", 1),
    ];
    for (line, ranks) in cases {
        side_by_side(&[SLOW, NEVER], |&seconds| {
            let job = SavingJob::start_in(slurm.sandbox(), line, seconds, ranks).signal("TERM");
            if seconds == SLOW {
                job.saves_after("TERM", 143);
            } else {
                job.ends_at_a_second_signal();
            }
        });
    }
}
