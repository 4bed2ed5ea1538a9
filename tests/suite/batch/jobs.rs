//! Jobs that are written out, on this machine.

use super::{job, of_jobs};
use crate::support::*;
use serde_json::json;

/// The folders `one` and `two`, and the second night's summary in `step`.
fn two_nights() -> Sandbox {
    let sandbox = Sandbox::with_stand_in();
    let first = [
        job("a", "gpu fault stays"),
        job("c", "gpu fault fixed"),
        job("d", "gpu fault hidden"),
    ];
    let second = [
        job("a", "gpu fault stays"),
        job("b", "gpu fault fresh"),
        job("c", "gpu ok"),
        job("d", "true"),
    ];
    sandbox.write("n.toml", first.concat());
    sandbox.sh("cutriage batch n.toml --out one").exits(99);
    sandbox.write("n.toml", second.concat());
    sandbox
        .sh("GITHUB_STEP_SUMMARY=step cutriage batch n.toml --out two --baseline one/report.json")
        .exits(99);
    sandbox
}

#[test]
fn a_second_night_tells_new_known_fixed_and_unchecked_apart() {
    let sandbox = two_nights();
    let report = sandbox.json("two/report.json");
    assert_eq!(each(&report["findings"], "known"), json!([false, true]));
    assert_eq!(
        each(&report["jobs"], "state"),
        json!(["known-fault", "new-fault", "passed", "unchecked"])
    );
    let kernels = |list: &str| each(&report[list], "kernel");
    assert_eq!(kernels("gone"), json!(["void fixed<float>(T1 *, int)"]));
    assert_eq!(
        kernels("not_rechecked"),
        json!(["void hidden<float>(T1 *, int)"])
    );
}

#[test]
#[ignore = "needs the real tools"]
fn a_ci_system_can_read_what_a_night_leaves() {
    let sandbox = two_nights();
    let read_back = "import junitparser, sarif_pydantic
cases = [case for suite in junitparser.JUnitXml.fromfile('two/junit.xml') for case in suite]
print([[type(result).__name__ for result in case.result] for case in cases])
def results(night):
    return sarif_pydantic.Sarif.model_validate_json(open(night + '/report.sarif').read()).runs[0].results
print([(result.rule_id, result.locations[0].physical_location.region.start_line) for result in results('two')])
print('same', results('two')[1].partial_fingerprints in [result.partial_fingerprints for result in results('one')])";
    sandbox
        .write("read.py", read_back)
        .sh("python read.py && cat step")
        .exits(0)
        .says("[['Skipped'], ['Failure'], [], ['Error']]")
        .says("[('out-of-bounds', 3), ('out-of-bounds', 3)]")
        .says("same True")
        .says("### New: Out-of-bounds write of 4 bytes in fresh");
}

#[test]
fn one_bug_in_two_jobs_is_one_finding() {
    let sandbox = Sandbox::with_stand_in();
    sandbox
        .write("n.toml", job("a", "gpu fault") + &job("b", "gpu fault"))
        .sh("cutriage batch n.toml --out o")
        .exits(99)
        .says("[2/2] b (memcheck): new fault");
    assert_eq!(
        each(&sandbox.json("o/report.json")["findings"], "count"),
        json!([2])
    );
}

#[test]
fn a_night_with_only_known_faults_passes() {
    let sandbox = Sandbox::with_stand_in();
    sandbox.write("n.toml", job("a", "gpu fault") + &job("b", "gpu ok"));
    sandbox.sh("cutriage batch n.toml --out one").exits(99);
    sandbox
        .sh("cutriage batch n.toml --baseline one/report.json")
        .exits(0);
}

#[test]
fn one_jobs_crash_or_hang_does_not_stop_the_rest() {
    let sandbox = Sandbox::with_stand_in();
    let file = [
        job("crash", "sh -c 'gpu ok; kill -SEGV $$'"),
        job("missing", "no-such-program"),
        job("hang", "sleep 99") + "timeout = '1s'\n",
        job("last", "gpu ok"),
    ];
    sandbox
        .write("n.toml", file.concat())
        .sh("cutriage batch n.toml --out o")
        .exits(124);
    assert_eq!(
        of_jobs(&sandbox, "o", "state"),
        json!(["failed", "failed", "timed-out", "passed"])
    );
    let codes = of_jobs(&sandbox, "o", "exit_code");
    assert_eq!([&codes[0], &codes[1]], [139, 127]);
}

#[test]
fn a_failed_or_an_unchecked_job_fails_the_night() {
    let sandbox = Sandbox::with_stand_in();
    sandbox.write(
        "n.toml",
        job("fails", "sh -c 'gpu ok; exit 3'") + &job("idle", "true"),
    );
    sandbox.sh("cutriage batch n.toml fails").exits(1);
    sandbox.sh("cutriage batch n.toml 'i*'").exits(98);
}

#[test]
fn a_job_runs_in_its_folder_with_its_variables_under_each_profile() {
    let sandbox = Sandbox::with_stand_in();
    let keys = "cwd = 'sub'\nprofiles = ['memcheck', 'racecheck']\n[defaults]\nenv.A = 1";
    sandbox
        .write("sub/.keep", "")
        .write(
            "n.toml",
            job("a", "B=b sh -c 'gpu ok; echo $A$B >> seen'") + keys,
        )
        .sh("cutriage batch n.toml")
        .exits(0);
    assert_eq!(sandbox.read("sub/seen"), "1b\n1b\n");
}

#[test]
fn a_jobs_error_reaches_the_report_when_colour_is_forced() {
    let sandbox = Sandbox::with_stand_in().env("CLICOLOR_FORCE", "1");
    sandbox
        .write("n.toml", job("a", "no-such-program"))
        .sh("cutriage batch n.toml --out o")
        .exits(1);
    let reason = of_jobs(&sandbox, "o", "reason")[0].to_string();
    assert!(
        reason.starts_with("\"no-such-program: command not found"),
        "{reason}"
    );
}

#[test]
#[ignore = "needs the real tools"]
fn a_batch_runs_in_a_folder_whose_name_is_not_utf_8() {
    let sandbox = Sandbox::with_stand_in();
    let suite = "[[job]]\nname = 'unit'\npytest = 'test_a.py'";
    sandbox
        .write(
            "p/cutriage.toml",
            "[profile.memcheck]\nenv.FROM_CONFIG = 'yes'",
        )
        .write(
            "p/check",
            "#!/bin/sh\ngpu ok; test \"$FROM_CONFIG\" && test -e \"$PWD/check\"",
        )
        .write(
            "p/test_a.py",
            "import os\ndef test_a(): os.system('gpu ok')",
        )
        .write("p/n.toml", job("a", "./check") + suite)
        .sh("mv p $'caf\\xe9' && cd caf* && cutriage batch n.toml")
        .exits(0)
        .says("2 of 2 jobs");
}

#[test]
fn jobs_share_out_the_gpus_that_the_batch_was_given() {
    let sandbox = Sandbox::with_stand_in().env("CUDA_VISIBLE_DEVICES", "4,6");
    // The first two finish only if they run together, and `mkdir` fails on a GPU that is taken.
    let body = "gpu ok; gpus=${CUDA_VISIBLE_DEVICES/,/ }
mkdir $gpus && echo $gpus >>used && until [[ $(wc -l <used) -ge 2 ]]; do sleep 0.1; done && rmdir $gpus";
    let jobs = [job("a", "job"), job("b", "job"), job("c", "job")].concat();
    sandbox
        .program("job", body)
        .write("n.toml", jobs + "gpus = 2\n[defaults]\ntimeout = 30")
        .sh("cutriage batch n.toml && sort used")
        .exits(0)
        .says("4\n4 6\n6\n");
}

#[test]
fn a_job_that_needs_more_gpus_than_there_are_is_unchecked() {
    Sandbox::with_stand_in()
        .env("CUDA_VISIBLE_DEVICES", "4,6")
        .write("n.toml", job("a", "gpu ok") + "gpus = 3")
        .sh("cutriage batch n.toml")
        .exits(98)
        .says("needs 3 GPUs");
}

#[test]
fn a_missing_sanitizer_stops_the_night_at_once() {
    Sandbox::new()
        .write("n.toml", job("a", "true"))
        .sh("cutriage batch n.toml")
        .exits(125)
        .omits("started");
}

#[test]
fn a_mistake_in_the_file_is_reported_before_anything_runs() {
    let sandbox = Sandbox::new();
    let suite = "[[job]]\nname = 'a'\npytest = '.'\ncommand = 'touch ran --'\n";
    sandbox
        .write("n.toml", format!("{suite}[[job]]\ncomand = 'x'"))
        .sh("cutriage batch n.toml")
        .exits(125)
        .says("n.toml:6: unknown key `comand`. Did you mean `command`?");
    assert!(!sandbox.cwd.join("ran").exists());
}

#[test]
fn a_dry_run_describes_each_job_and_leaves_nothing() {
    let sandbox = Sandbox::new();
    sandbox
        .write("n.toml", job("attention", "touch ran"))
        .sh("cutriage batch n.toml --dry-run")
        .exits(0)
        .says("== Job attention (memcheck)");
    assert_eq!(sandbox.sh("ls -A").stdout, "n.toml\n");
}

/// With PyTorch's cache off, it prints the error of a failed capture and then runs its arguments.
const NEEDS_THE_CACHE: &str = "gpu ok; [[ $PYTORCH_NO_CUDA_MEMORY_CACHING ]] || exit 0
echo 'capture failed (operation not permitted when stream is capturing)' >&2; eval \"$1\"";

#[test]
fn a_job_runs_again_with_the_cache_only_if_nothing_else_went_wrong() {
    let sandbox = Sandbox::with_stand_in();
    sandbox
        .program("graphs", NEEDS_THE_CACHE)
        .write("nan.py", "assert False, 'the loss is nan'");
    let jobs = [
        job("only", "graphs 'exit 1'"),
        job("crash", "graphs 'kill -SEGV $$'"),
        job("exception", "graphs 'python3 nan.py'"),
        job("hang", "graphs 'sleep 600'") + "timeout = '3s'\n",
    ];
    sandbox
        .write("n.toml", jobs.concat())
        .sh("cutriage batch n.toml --out o")
        .exits(124)
        .says("a first try failed");
    assert_eq!(
        each(&sandbox.json("o/report.json")["jobs"], "state"),
        json!(["passed", "failed", "failed", "timed-out"])
    );
}

#[test]
fn a_suppressed_fault_is_not_lost_to_a_second_try_with_the_cache() {
    let sandbox = Sandbox::with_stand_in();
    sandbox
        .program("graphs", NEEDS_THE_CACHE)
        .write(
            "cutriage.toml",
            "[[suppress]]\nkernel = 'old'\nreason = 'known'",
        )
        .write("n.toml", job("a", "graphs 'gpu fault old; exit 1'"))
        .sh("cutriage batch n.toml --out o")
        .says("cut the check short");
}

#[test]
fn a_pooled_night_says_that_a_finding_is_gone_only_if_a_pooled_night_saw_it() {
    let sandbox = Sandbox::with_stand_in();
    sandbox.program(
        "job",
        "if [[ $FIXED ]]; then gpu ok; else gpu fault overrun; fi",
    );
    sandbox.sh("cutriage --out exact job").exits(99);
    sandbox
        .sh("cutriage --out pooled --keep-cache job")
        .exits(99);
    for (baseline, list) in [("exact", "not_rechecked"), ("pooled", "gone")] {
        sandbox
            .sh(&format!(
                "FIXED=1 cutriage --keep-cache --baseline {baseline}/report.json --out {list} job"
            ))
            .exits(0);
        assert_eq!(
            each(&sandbox.json(&format!("{list}/report.json"))[list], "known"),
            json!([true])
        );
    }
}

#[test]
fn the_users_own_setting_that_leaves_the_cache_on_is_in_the_verdict() {
    Sandbox::with_stand_in()
        .sh("PYTORCH_NO_CUDA_MEMORY_CACHING=0 cutriage gpu ok")
        .exits(0)
        .says("but tensors were pooled");
}
