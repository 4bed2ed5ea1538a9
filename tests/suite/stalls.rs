//! Hangs that are not a collective's: in a DataLoader, behind a heartbeat, or beside Python's own helpers.

use crate::hang::{line_in, with_job};
use crate::support::*;

#[test]
#[ignore = "needs the real tools"]
fn a_stuck_worker_is_named_with_its_line_though_a_heartbeat_goes_on() {
    let sandbox = with_job(Sandbox::new().on_path(&tool("torch-2.4/bin")));
    let worker = line_in("loading.py", "the worker's line");
    let waiting = line_in("loading.py", "the loop's line");
    // A spawned worker's start must fit in the time-out too.
    for (start, limit) in [("fork", "6s"), ("spawn", "20s")] {
        let done = sandbox
            .sh(&format!(
                "cutriage --profile coredump --silence-timeout {limit} python loading.py {start}"
            ))
            .exits(124)
            .says("HANG  The program stayed in one place, in a DataLoader")
            .says(&format!(
                "{waiting}, waiting for a DataLoader's worker at {worker} in __getitem__"
            ))
            .says("only background threads printed");
        let next = done.stderr.lines().find(|line| line.starts_with("Next"));
        let number = worker.rsplit(':').next().unwrap();
        assert!(next.unwrap().contains(&format!("+{number} ")), "{next:?}");
    }
}

#[test]
#[ignore = "needs the real tools"]
fn a_main_thread_that_prints_after_its_last_step_is_not_ended() {
    let sandbox = Sandbox::new().on_path(&tool("torch-2.4/bin"));
    sandbox.write(
        "job.py",
        "import os, threading, time
def beat():
    while True:
        print('alive', flush=True); time.sleep(0.2)
threading.Thread(target=beat, daemon=True).start()
import torch
torch.optim.SGD([torch.ones(1)]).step()
for _ in range(24):
    print('evaluating', flush=True); time.sleep(0.5)
# Python's own exit is silent for long, and aborts if a daemon thread is printing.
os._exit(0)",
    );
    sandbox
        .sh("cutriage --profile coredump --silence-timeout 3s python job.py")
        .exits(0);
}

#[test]
fn the_stack_is_the_jobs_and_not_the_resource_trackers() {
    let sandbox = Sandbox::new();
    sandbox.write(
        "job.py",
        "import multiprocessing\nqueue = multiprocessing.get_context('spawn').Queue()\nopen('up', 'w'); queue.get()",
    );
    let running = sandbox.start("exec cutriage --profile coredump python3 job.py");
    sandbox.wait_for(&["up"]);
    eventually("the tracker has loaded the hook", || {
        let loaded = sandbox.sh("grep -c loaded cutriage-runs/*/ranks/*/python-notes.tsv");
        loaded.stdout == "2\n"
    });
    sandbox
        .sh("cutriage stacks")
        .says("job.py:3")
        .omits("resource_tracker");
    kill("TERM", running.id());
    finish(running);
}
