//! Why a job failed, where its log shows no GPU fault: an exception, a signal, or only an exit code.

use super::*;
use serde_json::json;

fn root_cause(rank: u32, code: i32) -> String {
    format!(
        "Root Cause (first observed failure):\n[0]:\n  time      : 2030-01-05_04:22:00\n  host      : n1\n  rank      : {rank} (local_rank: 0)\n  exitcode  : {code} (pid: 702)\n"
    )
}

#[test]
fn the_rank_in_torchruns_root_cause_is_named_with_its_ending_and_memcheck_is_not_proposed() {
    for (code, ending, advice) in [
        (-9, "it died of SIGKILL", "main memory"),
        (-7, "it died of SIGBUS", "/dev/shm"),
        (-11, "it died of SIGSEGV", "host code"),
        (-6, "it died of SIGABRT", "own output"),
        (-15, "it died of SIGTERM", "told the process to stop"),
        (3, "it exited with code 3", "own output"),
    ] {
        text_of(root_cause(8, code))
            .says(&format!("rank 8: {ending}"))
            .says(advice)
            .omits("reason of its own")
            .omits(MEMCHECK_NEXT);
    }
}

#[test]
#[ignore = "needs the real tools"]
fn a_rank_that_the_real_torchrun_lost_is_named_with_faulthandlers_line() {
    let sandbox = Sandbox::with_stand_in();
    sandbox.write("job.py", "import os, signal, time\nif os.environ['RANK'] == '1':\n    os.kill(os.getpid(), signal.SIGSEGV)\ntime.sleep(60)\n");
    sandbox
        .sh(&format!(
            "PYTHONFAULTHANDLER=1 {} job.py &>log; cutriage report log",
            torchrun(2)
        ))
        .says("rank 1: it died of SIGSEGV")
        .says("job.py:3");
}

#[test]
fn a_killed_rank_comes_before_the_exceptions_of_its_peers() {
    let peer = traceback(
        "[rank0]: ",
        &["/job/a.py"],
        "RuntimeError: no answer from the store",
    );
    let report = report_of(peer + &root_cause(3, -9));
    assert_eq!(report["exception"]["rank"], 3);
    assert_eq!(report["warnings"][0]["ranks"], json!([0]));
}

#[test]
fn a_ranks_own_exception_comes_before_its_signal() {
    let own = traceback("[rank3]: ", &["/job/a.py"], "KeyError: 'loss'");
    text_of(own + &root_cause(3, -6))
        .says("Failed     rank 3: KeyError: 'loss'")
        .says("Note       rank 3: it died of SIGABRT");
}

#[test]
fn a_very_long_traceback_keeps_its_exception_and_the_users_line() {
    let mut files = vec!["/env/lib/python3.12/site-packages/deep/walk.py"; 3000];
    files[0] = "/job/a.py";
    text_of(traceback("", &files, "RecursionError: too deep"))
        .says("RecursionError: too deep")
        .says("at /job/a.py:7");
}

#[test]
fn output_inside_a_traceback_is_not_its_exception() {
    let between = "Epoch: 3\n".to_owned() + &"lr_scale: 0.5\nINFO: saved\n".repeat(20);
    let log = traceback(
        "",
        &["/job/a.py"],
        &format!("{between}ValueError: bad shape"),
    );
    text_of(log)
        .says("Failed     ValueError: bad shape")
        .says("at /job/a.py:7");
}

#[test]
fn an_exception_may_have_any_name() {
    for name in [
        "Diverged: at step 3",
        "_queue.Empty",
        "cv2.error: no image",
        "Exception",
    ] {
        let log = traceback("", &["/job/a.py"], name) + "Cleanup: done\n";
        assert_eq!(report_of(log)["exception"]["message"], name);
    }
}

#[test]
fn a_tasks_prefix_hides_neither_a_traceback_nor_its_end() {
    let log = traceback("2-train-0/0 ", &["/job/a.py"], "OSError: disk full") + "else\n";
    assert_eq!(report_of(log)["exception"]["message"], "OSError: disk full");
}

#[test]
fn faulthandlers_dump_is_not_the_traceback_of_a_later_error() {
    let log = format!(
        "Fatal Python error: Aborted\n\nThread 0x7f01 (most recent call first):\n  File \"/job/watch.py\", line 5 in poll\n[rank3]: {ILLEGAL_ACCESS}\n"
    );
    for log in [log.replace("[rank3]: ", ""), log] {
        assert_eq!(report_of(log)["findings"][0]["caller"], json!(null));
    }
}

#[test]
fn an_assert_gets_the_rank_and_line_at_which_cublas_met_it() {
    let assert = "k.cu:9: gather: block: [0,0,0], thread: [1,0,0] Assertion `i < n` failed.\n";
    let cublas = traceback(
        "[rank5]: ",
        &["/job/a.py"],
        "RuntimeError: CUDA error: CUBLAS_STATUS_EXECUTION_FAILED",
    );
    let finding = &report_of(format!("{assert}{cublas}"))["findings"][0];
    assert_eq!(finding["ranks"], json!([5]));
    assert_eq!(finding["caller"]["source"]["file"], "/job/a.py");
    assert_eq!(finding["id"], report_of(assert)["findings"][0]["id"]);
}

#[test]
fn an_errors_name_and_its_description_on_the_next_line_count_once() {
    let twice =
        "name: cudaErrorIllegalAddress\ntext: an illegal memory access was encountered\n".repeat(2);
    assert_eq!(report_of(twice)["findings"][0]["count"], 2);
}

#[test]
fn leaks_that_are_one_finding_give_their_total() {
    let leak = |size: u32| {
        format!(
            "========= Leaked {size} bytes at 0x7f00\n=========     Host Frame: main [0x10] in app\n"
        )
    };
    text_of(leak(1000) + &leak(24)).says("2 times, 1,024 bytes in all");
}

#[test]
fn a_cell_copied_from_colab_is_read_as_the_plain_one() {
    let log = |path: &str| {
        format!(
            "RuntimeError    Traceback (most recent call last)\n{path} in <cell line: 0>()\n----> 4 fit()\n\n{ILLEGAL_ACCESS}\n"
        )
    };
    let path = "/tmp/ipython-input-77.py";
    let linked = log(&format!("[{path}](https://localhost:8080/#)"));
    assert_eq!(
        report_of(&linked)["findings"],
        report_of(log(path))["findings"]
    );
    text_of(linked)
        .says("ipython-input-77.py:4 in <cell line: 0>")
        .says("left over from an earlier cell")
        .says("YOUR_NOTEBOOK.ipynb");
}

#[test]
fn of_several_nodes_root_causes_the_one_that_says_most_is_named() {
    for (first, second, ending) in [(1, -11, "SIGSEGV"), (-6, -9, "SIGKILL"), (-15, 3, "code 3")] {
        let blocks = [root_cause(0, first), root_cause(11, second)];
        let both = blocks[0].lines().zip(blocks[1].lines());
        let interleaved = both.map(|(one, other)| format!("0: {one}\n1: {other}\n"));
        for log in [blocks.concat(), interleaved.collect()] {
            text_of(log).says("Failed     rank 11: ").says(ending);
        }
    }
}

#[test]
fn a_later_nodes_local_rank_is_not_taken_for_the_jobs() {
    text_of("1: failed (exitcode: -9) local_rank: 3 (pid: 9) of binary: python\n")
        .says("a process died of SIGKILL")
        .omits("rank 3");
}

#[test]
fn a_summary_does_not_make_a_job_clean_that_died_or_hung() {
    let clean = "========= COMPUTE-SANITIZER\n========= ERROR SUMMARY: 0 errors\n";
    for ending in [
        "Fatal Python error: Segmentation fault\n",
        "[rank0]:[E ProcessGroupNCCL.cpp:1316] [PG 0 Rank 0] Heartbeat monitor timed out! Process will be terminated\n",
        &root_cause(1, -9),
    ] {
        let sandbox = Sandbox::new();
        sandbox
            .write("both.log", format!("{ending}{clean}"))
            .write("job/sanitizer.log", clean)
            .write("job/output.log", ending);
        sandbox.sh("cutriage report --check both.log").exits(98);
        sandbox.sh("cutriage report --check job").exits(98);
    }
}

#[test]
fn the_first_releases_baseline_knows_an_error_that_follows_a_dump() {
    let log = |comma: &str| {
        format!(
            "Thread 0x7e (most recent call first):\n  File \"/job/a.py\", line 7{comma} in step\n{ILLEGAL_ACCESS}\n"
        )
    };
    // That release read the dump's line as a traceback's.
    let mut baseline = report_of(log(","));
    baseline.as_object_mut().unwrap().remove("outcome");
    baseline["findings"][0]["extent"].take();
    let sandbox = Sandbox::new();
    sandbox
        .write("old.json", baseline.to_string())
        .write("log", log(""));
    let finding = &sandbox.report("--baseline old.json log")["findings"][0];
    assert_eq!(finding["known"], true, "{finding}");
    assert_eq!(finding["host_stack"], json!([]));
}
