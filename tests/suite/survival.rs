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
#[ignore = "needs the real tools"]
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
#[ignore = "needs the real tools"]
fn a_time_out_ends_a_job_that_ignores_it_and_says_what_each_rank_last_printed() {
    let sandbox = Sandbox::with_stand_in();
    sandbox
        .write("job.py", JOB)
        .sh("cutriage --timeout 2s python job.py 999")
        .exits(124)
        .says("1 process tree")
        .says("Last said  last words of 0")
        .says("--launch-blocking off");
    sandbox
        .program("talks", "gpu ok; for _ in 1 2 3 4 5 6 7 8; do echo tick; sleep 0.4; done; echo over $RANK; sleep 60");
    sandbox
        .sh("cutriage --silence-timeout 2s talks")
        .exits(124)
        .says("Last said  over")
        .says("if the job is stuck, retry");
    sandbox
        .sh(&format!(
            "cutriage --silence-timeout 12s {} --redirects 3 --no-python talks",
            torchrun(2)
        ))
        .exits(124)
        .says("rank 0: over 0")
        .says("rank 1: over 1");
    assert_eq!(sandbox.survivors(), [0; 0]);
}

#[test]
#[ignore = "needs the real tools"]
fn the_first_fault_is_announced_at_once_and_can_end_the_job() {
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
    sandbox
        .sh("cutriage --fail-fast sh -c 'cat $FIXTURES/logs/torch-assert.log; sleep 300'")
        .exits(99)
        .says("--fail-fast ended the job");
}

#[test]
#[ignore = "needs the real tools"]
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

#[test]
#[ignore = "needs the real tools"]
fn after_kill_9_the_job_ends_and_the_evidence_is_there() {
    for launcher in [String::new(), format!("time {} --no-python", torchrun(2))] {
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
}

#[test]
#[ignore = "needs the real tools"]
fn a_daemon_is_ended_and_named_and_nohup_keeps_working() {
    let sandbox = Sandbox::with_stand_in();
    sandbox
        .sh("cutriage sh -c 'gpu ok; setsid sleep 300 &'")
        .exits(0)
        .says("left sleep (pid");
    assert_eq!(sandbox.survivors(), [0; 0]);
    let running = sandbox
        .start("exec nohup cutriage sh -c 'gpu ok; touch up; sleep 1; kill -HUP $$; echo lived'");
    sandbox.wait_for(&["up"]);
    kill("HUP", running.id());
    finish(running).exits(0).says("lived");
}

#[test]
#[ignore = "needs the real tools"]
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
#[ignore = "needs the real tools"]
fn a_full_or_unwritable_disk_is_an_error_that_names_the_path() {
    let sandbox = Sandbox::with_stand_in();
    sandbox.write("inside", "mkdir small; mount -t tmpfs -o size=256k none small; cutriage --out small/o sh -c 'gpu ok; seq 200000' | tail -1; exit ${PIPESTATUS[0]}");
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
#[ignore = "needs the real tools"]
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
#[ignore = "needs the real tools"]
fn output_that_has_no_room_is_an_error_and_is_still_saved() {
    let sandbox = Sandbox::with_stand_in();
    sandbox
        .sh("cutriage --out o sh -c 'gpu ok; echo result' >/dev/full")
        .exits(125)
        .says("output to /dev/full: No space")
        .omits("CLEAN");
    assert_eq!(sandbox.read("o/ranks/tree/output.log"), "result\n");
}
