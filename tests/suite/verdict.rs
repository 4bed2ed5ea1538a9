//! The verdict through the command itself. `src/analysis/tests` has the many cases that need no process.

use crate::support::*;

const CLEAN_LOG: &str = "========= COMPUTE-SANITIZER\n========= ERROR SUMMARY: 0 errors\n";

/// A sandbox whose last run found a fault.
fn after_a_run() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox
        .sh("mkdir cutriage-runs; cp -r $FIXTURES/format-1/run cutriage-runs/")
        .exits(0);
    sandbox
}

#[test]
fn a_file_on_standard_input_is_read_in_place_of_the_last_run() {
    after_a_run()
        .write("log", CLEAN_LOG)
        .sh("cutriage report --check <log")
        .exits(0);
}

#[test]
fn a_silent_pipe_gives_the_last_run_and_says_so() {
    after_a_run()
        .sh("true | cutriage report --check")
        .exits(99)
        .says("nothing came on standard input");
}

#[test]
fn a_finding_with_no_host_frame_has_its_source_lines() {
    let sandbox = Sandbox::new();
    sandbox.write("tiles.cu", "tile[threadIdx.x] = 1;\n".repeat(20));
    sandbox
        .sh("cutriage report $FIXTURES/logs/racecheck.log")
        .says(">    12 | tile[threadIdx.x] = 1;");
}

#[test]
fn a_sarif_result_with_no_source_line_still_has_a_file() {
    let sarif = Sandbox::new().sh("cutriage report --format sarif $FIXTURES/logs/xid-79.log");
    sarif.says(r#""uri": "report.json""#);
}

#[test]
fn a_suppressed_race_does_not_make_a_batch_with_a_segfault_clean() {
    let sandbox = Sandbox::with_stand_in();
    sandbox.program("job", "gpu ok; grep -v SUMMARY $FIXTURES/logs/racecheck.log | tail -n +2 >>$STAND_IN_LOG; kill -SEGV $$");
    sandbox.write(
        "cutriage.toml",
        "[[suppress]]\nkind = 'race'\nreason = 'it is benign'\n",
    );
    sandbox.write("n.toml", "[[job]]\nname = 'a'\ncommand = 'job'\n");
    sandbox
        .sh("cutriage batch n.toml")
        .exits(1)
        .says("1 suppressed record")
        .omits("CLEAN");
}

#[test]
#[ignore = "needs the real tools"]
fn a_known_fault_excuses_the_gloo_rank_that_then_loses_its_peer() {
    let sandbox = Sandbox::with_stand_in();
    let job = "\
import os, subprocess, torch.distributed as dist
dist.init_process_group('gloo')
subprocess.run(['gpu', 'fault' if dist.get_rank() == 1 else 'ok'])
dist.barrier()
if dist.get_rank() == 1:
    os._exit(1)
dist.barrier()
";
    sandbox
        .write("job.py", job)
        .sh("cutriage --out old sh -c 'gpu fault; exit 1'")
        .exits(99);
    let done = sandbox.sh(&format!("cutriage --baseline old {} job.py", torchrun(2)));
    done.exits(0).says("not checked past that point");
}

#[test]
fn a_count_from_output_that_was_capped_says_at_least() {
    let job = "\
import subprocess
subprocess.run(['gpu', 'ok'])
for _ in range(30000):
    print('k.cu:1: k: block: [0,0,0], thread: [0,0,0] Assertion `i < n` failed.', '-' * 1000)
";
    let sandbox = Sandbox::with_stand_in();
    sandbox
        .write("job.py", job)
        .sh("cutriage python job.py >/dev/null")
        .exits(99)
        .says("seen     at least ");
}

#[test]
fn the_next_step_runs_with_the_users_own_config_and_asks_for_masked_values() {
    let sandbox = Sandbox::with_stand_in();
    sandbox.program("job", "gpu ok; sleep 600");
    sandbox
        .write("my.toml", "[profile.mine]\nextends = \"memcheck\"\n")
        .sh("cutriage --out o --config my.toml --profile mine --fail-fast --timeout 2s job --password swordfish")
        .exits(124)
        .says("Put the value back");
    let report = sandbox.json("o/report.json");
    let next = report["next"].as_str().unwrap();
    assert!(
        next.contains("--config my.toml --fail-fast --timeout 2s job"),
        "{next}"
    );
    sandbox.sh(next).exits(125).says("Put the value back");
    sandbox
        .sh(&next.replace("[redacted]", "swordfish"))
        .exits(124);
}

#[test]
fn a_check_adds_its_summary_to_githubs_once_and_within_the_limit() {
    let sandbox = Sandbox::new().env("GITHUB_STEP_SUMMARY", "step");
    let check = "cutriage report --check $FIXTURES/release-0.1/night-2";
    sandbox
        .sh("cutriage report $FIXTURES/release-0.1/night-2")
        .exits(0);
    assert_eq!(sandbox.read("step"), "");
    sandbox.sh(check).exits(99);
    let whole = sandbox.read("step");
    assert!(whole.contains("| train | memcheck |"), "{whole}");
    sandbox
        .sh(&format!("{check} --format markdown >step"))
        .exits(99);
    assert_eq!(sandbox.read("step"), whole);

    let earlier = "x".repeat((1 << 20) - whole.len() + 1);
    sandbox.write("step", &earlier).sh(check).exits(99);
    let step = sandbox.read("step");
    assert!(step.len() <= 1 << 20 && step[earlier.len()..].starts_with("## cutriage: FAULT"));
}

#[test]
fn githubs_summary_of_a_check_holds_no_secret() {
    let log = "HF_TOKEN=Xk29fjq0Lm7w\nCUDA error: misaligned address in Xk29fjq0Lm7w\n";
    Sandbox::new()
        .write("log", log)
        .sh("GITHUB_STEP_SUMMARY=step cutriage report --check log >/dev/null; cat step")
        .says("misaligned address in [redacted]");
}

#[test]
fn a_nights_files_may_be_gzipped_but_none_of_its_evidence_may_go() {
    let sandbox = Sandbox::with_stand_in();
    sandbox
        .program("job", "gpu ok; echo 'CUDA error: misaligned address'")
        .write("n.toml", "[[job]]\nname = 'a'\ncommand = 'job'\n")
        .sh("cutriage batch n.toml --out o")
        .exits(99);
    for (change, exit_code, words) in [
        ("gzip -r .", 99, "Misaligned"),
        ("rm $rank/output.log", 98, "output.log is missing"),
        (": >$rank/output.log", 98, "output.log has been emptied"),
        (
            "gzip $rank/output.log; truncate -s 20 $rank/*.gz",
            98,
            "could not be read to its end",
        ),
        ("rm $rank/sanitizer.xml", 99, "sanitizer.xml is missing"),
    ] {
        let copy = "rm -rf copy; cp -r o copy; rank=jobs/a.memcheck/ranks/tree";
        sandbox
            .sh(&format!(
                "{copy}; (cd copy; {change}); cutriage report --check copy"
            ))
            .exits(exit_code)
            .says(words);
    }
    sandbox
        .sh("gzip -r o; cutriage ticket o --out t && tar -xOzf t/bundle.tar.gz --wildcards '*/output.log'")
        .says("CUDA error: misaligned address");
}
