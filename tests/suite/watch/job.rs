//! A watched job runs and ends as it would have, whatever goes wrong on our side.

use super::ILLEGAL_ACCESS;
use crate::support::*;

#[test]
fn a_healthy_job_is_given_only_dumps_and_the_hook_and_nothing_is_said() {
    let sandbox = Sandbox::new().env("CUTRIAGE_TIMEOUT_FACTOR", "10");
    let done = sandbox
        .sh("comm -13 <(env | sort) <(cutriage watch --out o env | sort) | cut -d= -f1 | grep -v ^_")
        .exits(0);
    assert_eq!(done.stderr, "");
    for name in done.stdout.lines() {
        let is_expected = ["PYTHONPATH", "CUTRIAGE_RANK_FOLDER"].contains(&name);
        assert!(is_expected || name.contains("COREDUMP"), "{name}");
    }
    done.says("CUDA_ENABLE_COREDUMP_ON_EXCEPTION");
    assert_eq!(sandbox.json("o/report.json")["run"]["exit_code"], 0);
    sandbox
        .sh("cutriage watch printenv CUTRIAGE_TIMEOUT_FACTOR")
        .exits(1);
}

#[test]
fn it_exits_as_the_program_did_or_99_if_that_hid_a_fault() {
    let sandbox = Sandbox::new().env("FAULT", ILLEGAL_ACCESS);
    for (job, code) in [
        ("sh -c 'exit 3'", 3),
        ("sh -c 'kill -SEGV $$'", 139),
        ("sh -c 'echo $FAULT; exit 1'", 1),
        ("sh -c 'echo $FAULT'", 99),
        ("no-such-program", 127),
        ("--timeout 1s sleep 999", 124),
    ] {
        sandbox.sh(&format!("cutriage watch {job}")).exits(code);
    }
}

#[test]
fn a_job_that_stops_well_at_a_signal_exits_0() {
    let sandbox = Sandbox::new();
    sandbox.program(
        "job",
        "trap 'exit 0' TERM; touch up; while :; do sleep 0.1; done",
    );
    let running = sandbox.start("exec cutriage watch job");
    sandbox.wait_for(&["up"]);
    kill("TERM", running.id());
    finish(running).exits(0).omits("INCONCLUSIVE");
}

#[test]
fn a_signal_spares_the_programs_children_unless_the_program_dies_of_it() {
    let sandbox = Sandbox::new();
    sandbox.write(
        "job.py",
        "import signal, subprocess, sys, time
worker = subprocess.Popen('cat', stdin=subprocess.PIPE)
signal.signal(signal.SIGTERM, lambda *_: sys.exit())
try:
    open('up', 'w')
    while True:
        time.sleep(0.05)
finally:
    worker.communicate()
    print(worker.returncode, file=open('worker', 'w'))",
    );
    for (command, code) in [("python3 job.py", 0), ("sh -c 'python3 job.py; true'", 143)] {
        sandbox.sh("rm -f up worker");
        let running = sandbox.start(&format!("exec cutriage watch {command}"));
        sandbox.wait_for(&["up"]);
        kill("TERM", running.id());
        finish(running).exits(code);
        assert_eq!(sandbox.read("worker"), "0\n");
    }
}

#[test]
fn what_a_job_leaves_running_goes_on_and_can_still_print() {
    let sandbox = Sandbox::new();
    sandbox.program(
        "job",
        "(until [[ -e go ]]; do sleep 0.1; done; echo uploaded) &",
    );
    sandbox
        .sh("cutriage watch job >log 2>&1; touch go")
        .exits(0);
    eventually("the upload ends", || sandbox.read("log") == "uploaded\n");
}

#[test]
fn a_job_that_cannot_be_watched_runs_anyway_with_one_warning() {
    for obstacle in [
        "touch cutriage-runs",
        "echo '[[' >cutriage.toml",
        // Every write fails, as on a full disk.
        "ulimit -f 0",
    ] {
        let done = Sandbox::new()
            .sh(&format!(
                "{obstacle}; cutriage watch sh -c 'echo ran; exit 3'"
            ))
            .exits(3)
            .says("runs unwatched");
        assert_eq!(done.stdout, "ran\n");
        assert_eq!(done.stderr.lines().count(), 1, "{}", done.stderr);
    }
}

#[test]
fn a_command_that_is_out_of_reach_runs_as_it_was_typed() {
    let done = Sandbox::new()
        .program("docker", "echo \"$@\"")
        .sh("cutriage watch docker run image")
        .exits(0)
        .says("runs unwatched: docker runs the job in a container")
        .omits("--profile");
    assert_eq!(done.stdout, "run image\n");
}

#[test]
fn a_run_folder_that_fails_later_changes_neither_output_nor_status() {
    for line in [
        "ulimit -f 1000; cutriage watch seq 300000",
        "cutriage watch sh -c 'rm -rf cutriage-runs/*; seq 300000'",
    ] {
        let done = Sandbox::new().sh(line).exits(0).says("not fully watched");
        assert_eq!(done.stdout.lines().count(), 300_000);
        assert_eq!(done.stderr.lines().count(), 1, "{}", done.stderr);
    }
}

#[test]
fn a_rank_that_cannot_use_the_run_folder_still_runs() {
    for (obstacle, warning) in [
        ("rm -r o/parts", "not fully watched"),
        ("touch o/ranks", "never reported"),
        (
            "rm -r o/.python-*; ln -s nowhere o/.python-$VERSION",
            "cannot write",
        ),
    ] {
        let sandbox = Sandbox::new().env("VERSION", env!("CARGO_PKG_VERSION"));
        sandbox.program("srun", &format!("{obstacle}; exec \"$@\""));
        let done = sandbox.sh("cutriage watch --out o srun echo ran");
        assert_eq!(done.exits(0).says(warning).stdout, "ran\n");
    }
}

#[test]
fn a_script_with_a_watch_in_it_can_itself_be_checked() {
    Sandbox::with_stand_in()
        .program("job", "cutriage watch gpu fault")
        .sh("cutriage job")
        .exits(99)
        .omits("unwatched");
}
