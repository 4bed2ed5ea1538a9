//! Signals, terminals, hangs and full disks.

use crate::support::*;
use serde_json::json;

/// Leaves a daemon in another session that ignores TERM and holds our pipes, and notes each signal that it gets.
const JOB: &str = "import os, signal, subprocess, sys, time
rank = os.environ.get('RANK', '0')
subprocess.run(['gpu', 'ok'])
subprocess.Popen(['sh', '-c', 'trap \"\" TERM; exec sleep 300'], start_new_session=True)
ended = []
def note(number, _):
    print(signal.Signals(number).name, file=open('signals.' + rank, 'a'))
    ended.append(time.time())
for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
    signal.signal(number, note)
print('last words of', rank, flush=True)
open('up.' + rank, 'w')
while not ended or time.time() < ended[0] + float(sys.argv[1]):
    time.sleep(0.05)
";

#[test]
fn a_signal_reaches_each_program_once_and_leaves_a_report_and_no_process() {
    for (signal, code, ranks) in [
        ("INT", 130, 1),
        ("HUP", 129, 1),
        ("TERM", 143, 1),
        ("TERM", 143, 2),
        ("INT", 130, 2),
    ] {
        let sandbox = Sandbox::with_stand_in();
        let launcher = if ranks == 1 {
            "python".into()
        } else {
            torchrun(ranks)
        };
        let running = sandbox
            .write("job.py", JOB)
            .start(&format!("exec cutriage --out o {launcher} job.py 0.7"));
        sandbox.wait_for(&["up.0", &format!("up.{}", ranks - 1)]);
        kill(signal, running.id());
        finish(running).exits(code).says("INCONCLUSIVE");
        assert_eq!(sandbox.read("signals.0"), format!("SIG{signal}\n"));
        assert_eq!(
            each(&sandbox.json("o/report.json")["ranks"], "checked"),
            json!(vec![true; ranks as usize])
        );
        assert_eq!(sandbox.survivors(), [0; 0]);
    }
}

#[test]
fn a_time_out_ends_a_job_that_ignores_it() {
    let sandbox = Sandbox::with_stand_in();
    sandbox
        .write("job.py", JOB)
        .sh("cutriage --timeout 2s python job.py 999")
        .exits(124)
        .says("1 process tree");
    assert_eq!(sandbox.survivors(), [0; 0]);
}

const TALKS_THEN_HANGS: &str =
    "gpu ok; for _ in 1 2 3 4 5 6 7 8; do echo tick; sleep 0.4; done; echo over $RANK; sleep 60";

#[test]
fn a_silence_time_out_waits_until_the_job_stops_printing() {
    Sandbox::with_stand_in()
        .program("talks", TALKS_THEN_HANGS)
        .sh("cutriage --silence-timeout 2s talks")
        .exits(124)
        .says("Last said  over");
}

#[test]
#[ignore = "needs the real tools"]
fn output_that_a_launcher_sends_to_files_is_not_silence() {
    let line = format!(
        "cutriage --silence-timeout 12s {} --redirects 3 --no-python talks",
        torchrun(2)
    );
    Sandbox::with_stand_in()
        .program("talks", TALKS_THEN_HANGS)
        .sh(&line)
        .exits(124)
        .says("rank 0: over 0")
        .says("rank 1: over 1");
}

#[test]
fn the_first_fault_is_announced_while_the_job_runs() {
    let sandbox = Sandbox::with_stand_in();
    sandbox.program(
        "job",
        "gpu fault; until grep -q FAULT stderr; do sleep 0.1; done",
    );
    sandbox.sh("cutriage --timeout 60s job 2>stderr").exits(99);
    assert!(sandbox.read("stderr").contains(
        "cutriage: FAULT Out-of-bounds write of 4 bytes in scatter_rows<float> at 0x7f3a1c000400"
    ));
    assert_eq!(sandbox.report("")["run"]["timed_out"], false);
}

#[test]
fn fail_fast_ends_the_job_at_its_first_fault() {
    Sandbox::with_stand_in()
        .sh("cutriage --fail-fast sh -c 'cat $FIXTURES/logs/torch-assert.log; sleep 300'")
        .exits(99)
        .says("--fail-fast ended the job");
}

#[test]
fn the_first_rank_to_fault_comes_first() {
    let sandbox = Sandbox::with_stand_in();
    sandbox.program("job", "if [[ $RANK == 0 ]]; then until [[ -e first ]]; do sleep 0.2; done; sleep 0.5; fi; gpu fault; touch first; sleep $RANK");
    sandbox
        .sh(&format!("cutriage --out o {} --no-python job", torchrun(2)))
        .exits(99);
    assert_eq!(
        sandbox.json("o/report.json")["findings"][0]["ranks"],
        json!([1, 0])
    );
}

#[track_caller]
fn assert_kill_9_ends_the_job_and_leaves_the_evidence(launcher: &str) {
    let sandbox = Sandbox::with_stand_in();
    sandbox.program(
        "job",
        "trap '' TERM; gpu fault; touch up; while true; do sleep 0.1; done",
    );
    let running = sandbox.start(&format!("exec cutriage --out o {launcher} job"));
    sandbox.wait_for(&["up"]);
    kill("KILL", running.id());
    finish(running);
    eventually("the job ends", || sandbox.survivors().is_empty());
    sandbox
        .sh("cutriage report --check o")
        .exits(99)
        .says("scatter_rows")
        .says("cutriage was killed");
}

#[test]
fn after_kill_9_the_job_ends_and_the_evidence_is_there() {
    assert_kill_9_ends_the_job_and_leaves_the_evidence("");
}

#[test]
#[ignore = "needs the real tools"]
fn after_kill_9_a_launchers_ranks_end_too_even_behind_a_prefix() {
    let launcher = format!("time {} --no-python", torchrun(2));
    assert_kill_9_ends_the_job_and_leaves_the_evidence(&launcher);
}

#[test]
fn a_daemon_is_ended_and_named() {
    let sandbox = Sandbox::with_stand_in();
    sandbox
        .sh("cutriage sh -c 'gpu ok; setsid sleep 300 &'")
        .exits(0)
        .says("left sleep (pid");
    assert_eq!(sandbox.survivors(), [0; 0]);
}

#[test]
fn nohup_keeps_working() {
    let sandbox = Sandbox::with_stand_in();
    let running = sandbox
        .start("exec nohup cutriage sh -c 'gpu ok; touch up; sleep 1; kill -HUP $$; echo lived'");
    sandbox.wait_for(&["up"]);
    kill("HUP", running.id());
    finish(running).exits(0).says("lived");
}

#[test]
fn on_a_terminal_the_job_has_the_keyboard_and_ctrl_z_and_ctrl_c_work() {
    let sandbox = Sandbox::with_stand_in();
    let ask = "import os\nprint('size', os.get_terminal_size(1).columns, all(map(os.isatty, (0, 1, 2))))\nprint('got', input('name? ').upper())";
    sandbox.write("ask.py", ask).write("job.py", JOB).program(
        "ticks",
        "gpu ok; while true; do echo >>ticks; sleep 0.1; done",
    );
    sandbox
        .sh(&format!(
            "python {ROOT}/tests/support/keyboard.py '{}'",
            torchrun(1)
        ))
        .exits(0)
        .says("all done");
    assert_eq!(sandbox.survivors(), [0; 0]);
}

#[test]
fn a_full_or_unwritable_disk_is_an_error_that_names_the_path() {
    let sandbox = Sandbox::with_stand_in();
    // There is room for the run's copy of the Python hook, and not for the 1.3 MB of output.
    sandbox.write("inside", "mkdir small; mount -t tmpfs -o size=1m none small; cutriage --out small/o sh -c 'gpu ok; seq 200000' | tail -1; exit ${PIPESTATUS[0]}");
    sandbox
        .sh("unshare -rm bash inside")
        .exits(125)
        .says("200000")
        .says("cannot write")
        .says("small/o")
        .omits("CLEAN");
    sandbox
        .sh("cutriage --out /proc/nowhere true")
        .exits(125)
        .says("cannot write /proc/nowhere");
}

#[test]
fn saved_output_is_capped_but_keeps_an_error_from_the_middle() {
    let sandbox = Sandbox::with_stand_in();
    sandbox
        .sh("cutriage --out o sh -c 'seq 3000000; cat $FIXTURES/logs/cupy.log; seq 3000001 6000000' | wc -l")
        .says("6000001")
        .says("Misaligned");
    let saved = sandbox.read("o/ranks/tree/output.log");
    assert!(saved.len() < 13 << 20 && saved.starts_with("1\n") && saved.ends_with("6000000\n"));
}

#[test]
fn output_that_has_no_room_is_an_error_and_is_still_saved() {
    let sandbox = Sandbox::with_stand_in();
    sandbox
        .sh("cutriage --out o sh -c 'gpu ok; echo result' >/dev/full")
        .exits(125)
        .says("output to /dev/full: No space")
        .omits("CLEAN");
    assert_eq!(sandbox.read("o/ranks/tree/output.log"), "result\n");
}

#[test]
fn output_with_more_errors_than_can_be_saved_says_so() {
    let sandbox = Sandbox::new();
    // Long lines fill the file with few records, which are what takes time to read.
    let padding = " ".repeat(8000);
    let line = format!("k.cu:1: k: block: [0,0,0], thread: [1,0,0] Assertion `i` failed.{padding}");
    sandbox.program("job", &format!("yes '{line}' | head -3500"));
    sandbox
        .sh("cutriage --profile coredump --out o job >/dev/null")
        .exits(99);
    assert_eq!(
        sandbox.json("o/ranks/tree/status.json")["output_capped"],
        true
    );
}

/// Starts a job that ends at once, with more output than the pipe to its stalled reader holds.
fn start_with_stalled_reader(sandbox: &Sandbox, options: &str, redirection: &str) -> Running {
    sandbox.program("job", "seq 22000; echo last line; touch over");
    let running = sandbox.start(&format!("mkfifo stalled; exec 9<>stalled; exec cutriage --profile coredump --out o {options} job >stalled {redirection}"));
    sandbox.wait_for(&["over"]);
    running
}

#[test]
fn term_ends_the_wait_for_a_stalled_reader() {
    for redirection in ["", "2>&1"] {
        let sandbox = Sandbox::new();
        let running = start_with_stalled_reader(&sandbox, "", redirection);
        eventually("only the supervisor is left", || {
            sandbox.survivors() == [running.id()]
        });
        kill("TERM", running.id());
        finish(running).exits(143);
        assert_eq!(sandbox.json("o/report.json")["run"]["signal"], 15);
    }
}

#[test]
fn a_time_out_ends_the_wait_for_a_stalled_reader() {
    for redirection in ["", "2>&1"] {
        let sandbox = Sandbox::new();
        finish(start_with_stalled_reader(
            &sandbox,
            "--timeout 2s",
            redirection,
        ))
        .exits(124);
    }
}

#[test]
fn output_that_a_stalled_reader_never_got_is_still_saved() {
    let sandbox = Sandbox::new();
    sandbox.program("job", "seq 40000 | head -c 200000; echo last line");
    sandbox.sh("mkfifo stalled; exec 9<>stalled; cutriage --profile coredump --out o --timeout 3s job >stalled").exits(124);
    assert!(
        sandbox
            .read("o/ranks/tree/output.log")
            .ends_with("last line\n")
    );
}

#[test]
fn a_slow_reader_gets_all_of_the_output() {
    let done = Sandbox::new().sh("cutriage --profile coredump seq 22000 | (sleep 2; wc -l)");
    assert_eq!(done.stdout, "22000\n");
}

#[test]
fn the_debug_log_shows_what_each_of_our_processes_did() {
    let sandbox = Sandbox::new();
    sandbox
        .sh("CUTRIAGE_LOG=debug cutriage --profile coredump sh -c 'exit 3'")
        .exits(3)
        .says("[cutriage supervisor ")
        .says("[cutriage wrapper ")
        .says("the program ended: exit status: 3");
}

#[test]
fn the_debug_log_is_saved_apart_from_the_jobs_output_and_without_secrets() {
    let sandbox = Sandbox::new().env("MY_TOKEN", "t0p-s3cret-value");
    sandbox
        .sh("CUTRIAGE_LOG=debug cutriage --profile coredump --out o sh -c 'echo hello' $MY_TOKEN")
        .exits(0)
        .omits("t0p-s3cret");
    sandbox
        .sh("cat o/parts/*/debug.log o/ranks/tree/debug.log")
        .says("[cutriage supervisor ")
        .says("[cutriage keeper ")
        .omits("t0p-s3cret");
    assert_eq!(sandbox.read("o/ranks/tree/output.log"), "hello\n");
}

#[test]
#[ignore = "needs the real tools"]
fn the_debug_log_covers_ranks_that_do_not_get_the_variable() {
    let slurm = Slurm::start();
    let sandbox = slurm.sandbox();
    sandbox.sh("CUTRIAGE_LOG=debug cutriage --out o srun -N2 -n2 --export=PATH,SANDBOX,LD_LIBRARY_PATH,REAL_SANITIZER gpu ok").exits(0);
    assert!(
        sandbox
            .read("o/ranks/1/debug.log")
            .contains("[cutriage keeper ")
    );
}
