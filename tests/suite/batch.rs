//! `cutriage batch`.

use crate::support::*;
use serde_json::json;

fn jobs(list: &[(&str, &str)]) -> String {
    list.iter()
        .map(|(name, command)| format!("[[job]]\nname = '{name}'\ncommand = '''{command}'''\n"))
        .collect()
}

#[test]
#[ignore = "needs the real tools"]
fn a_second_night_has_one_new_one_known_and_one_fixed_bug() {
    let sandbox = Sandbox::with_stand_in();
    sandbox.write(
        "n.toml",
        jobs(&[
            ("a", "gpu fault stays"),
            ("b", "gpu fault stays"),
            ("c", "gpu fault fixed"),
            ("d", "gpu fault hidden"),
        ]),
    );
    sandbox
        .sh("cutriage batch n.toml --out one")
        .exits(99)
        .says("[4/4] d (memcheck): new fault");
    assert_eq!(
        each(&sandbox.json("one/report.json")["findings"], "count"),
        json!([2, 1, 1])
    );

    sandbox.write(
        "n.toml",
        jobs(&[
            ("a", "sh -c 'gpu fault stays; exit 1'"),
            ("b", "gpu fault fresh"),
            ("c", "gpu ok"),
            ("d", "true"),
        ]),
    );
    sandbox
        .sh("GITHUB_STEP_SUMMARY=step cutriage batch n.toml --out two --baseline one/report.json")
        .exits(99);
    let report = sandbox.json("two/report.json");
    assert_eq!(each(&report["findings"], "known"), json!([false, true]));
    assert_eq!(
        each(&report["jobs"], "state"),
        json!(["known-fault", "new-fault", "passed", "unchecked"])
    );
    assert_eq!(
        [
            each(&report["gone"], "kernel"),
            each(&report["not_rechecked"], "kernel")
        ],
        ["fixed", "hidden"].map(|name| json!([format!("void {name}<float>(T1 *, int)")]))
    );
    assert!(
        sandbox
            .read("step")
            .contains("### New: Out-of-bounds write of 4 bytes in fresh")
    );

    let read_back = "import junitparser, sarif_pydantic
print([[type(result).__name__ for result in case.result] for suite in junitparser.JUnitXml.fromfile('two/junit.xml') for case in suite])
log = sarif_pydantic.Sarif.model_validate_json(open('two/report.sarif').read())
print(log.version, [(result.rule_id, result.locations[0].physical_location.region.start_line) for result in log.runs[0].results])";
    sandbox
        .write("read.py", read_back)
        .sh("python read.py")
        .exits(0)
        .says("[[], ['Failure'], [], ['Error']]")
        .says("2.1.0 [('out-of-bounds', 3), ('out-of-bounds', 3)]");
    assert_eq!(
        sandbox.json("two/report.sarif")["runs"][0]["results"][1]["partialFingerprints"],
        sandbox.json("one/report.sarif")["runs"][0]["results"][0]["partialFingerprints"]
    );
    sandbox
        .sh("cutriage batch n.toml a c --baseline one/report.json")
        .exits(0);
    sandbox.sh("cutriage batch n.toml 'd*'").exits(98);
    sandbox
        .sh("env -u CUTRIAGE_SANITIZER -u LD_LIBRARY_PATH cutriage batch n.toml")
        .exits(125);
}

#[test]
#[ignore = "needs the real tools"]
fn one_jobs_crash_or_hang_does_not_stop_the_rest() {
    let sandbox = Sandbox::with_stand_in();
    let file = jobs(&[
        ("crash", "sh -c 'gpu ok; kill -SEGV $$'"),
        ("missing", "no-such-program"),
        ("hang", "sleep 99"),
    ]) + "timeout = '1s'\n";
    let last = "[[job]]\nname = 'last'\ncommand = 'B=b sh -c \"gpu ok; echo $A$B >> seen\"'\ncwd = 'sub'\nprofiles = ['memcheck', 'racecheck']\n[defaults]\nenv.A = 1";
    sandbox
        .write("sub/.keep", "")
        .write("n.toml", file + last)
        .sh("cutriage batch n.toml --out o")
        .exits(124);
    let report = sandbox.json("o/report.json");
    assert_eq!(
        each(&report["jobs"], "state"),
        json!(["failed", "failed", "timed-out", "passed", "passed"])
    );
    assert_eq!(
        (
            &report["jobs"][0]["exit_code"],
            &report["jobs"][1]["exit_code"],
            sandbox.read("sub/seen")
        ),
        (&json!(139), &json!(127), "1b\n1b\n".into())
    );
    sandbox.sh("cutriage batch n.toml crash last").exits(1);
}

#[test]
#[ignore = "needs the real tools"]
fn jobs_share_out_the_gpus_that_the_batch_was_given() {
    let sandbox = Sandbox::with_stand_in().env("CUDA_VISIBLE_DEVICES", "4,6");
    // The first two finish only if they run together, and `mkdir` fails on a GPU that is taken.
    sandbox.program("job", "gpu ok; gpus=${CUDA_VISIBLE_DEVICES/,/ }; mkdir $gpus && echo $gpus >>used && until [[ $(wc -l <used) -ge 2 ]]; do sleep 0.1; done && rmdir $gpus");
    sandbox
        .write(
            "n.toml",
            jobs(&[("a", "job"), ("b", "job"), ("c", "job")])
                + "gpus = 2\n[defaults]\ntimeout = 30",
        )
        .sh("cutriage batch n.toml && sort used")
        .exits(0)
        .says("4\n4 6\n6\n");
    sandbox
        .write("n.toml", jobs(&[("a", "job")]) + "gpus = 3")
        .sh("cutriage batch n.toml")
        .exits(98)
        .says("needs 3 GPUs");
}

#[test]
#[ignore = "needs the real tools"]
fn a_killed_batch_resumes_without_repeating_a_finished_job() {
    let sandbox = Sandbox::with_stand_in();
    sandbox.program(
        "job",
        "echo $1 >>ran; gpu $2; [[ $1 == b && ! -e stuck ]] && touch stuck && sleep 99; true",
    );
    sandbox.write(
        "n.toml",
        jobs(&[("a", "job a fault"), ("b", "job b ok"), ("c", "job c ok")]),
    );
    let running = sandbox.start("exec cutriage batch n.toml --out o");
    sandbox.wait_for(&["stuck"]);
    sandbox
        .sh("cutriage batch n.toml --out o --resume")
        .exits(125)
        .says("another batch is running");
    kill("KILL", running.id());
    finish(running);
    assert_eq!(
        each(&sandbox.json("o/report.json")["jobs"], "verdict"),
        json!(["fault", "inconclusive", "inconclusive"])
    );
    sandbox
        .sh("cutriage batch n.toml --out o")
        .exits(125)
        .says("--resume");
    sandbox
        .sh("cutriage batch n.toml b --resume")
        .exits(99)
        .says("2 of 3 jobs");
    sandbox
        .sh("cutriage batch n.toml --resume")
        .exits(99)
        .says("3 of 3 jobs");
    assert_eq!(sandbox.read("ran"), "a\nb\nb\nc\n");
}

#[test]
#[ignore = "needs the real tools"]
fn a_pytest_suite_takes_three_lines_and_its_cpu_tests_are_skipped() {
    let sandbox = Sandbox::with_stand_in();
    sandbox
        .write(
            "tests/test_gpu.py",
            "import os\ndef test_a(): os.system('gpu ok')\ndef test_b(): pass",
        )
        .write("tests/test_cpu.py", "def test_c(): pass");
    sandbox
        .write("n.toml", "[[job]]\nname = 'unit'\npytest = 'tests'")
        .sh("cutriage batch n.toml --out o")
        .exits(0);
    let jobs = &sandbox.json("o/report.json")["jobs"];
    assert_eq!(
        [each(jobs, "name"), each(jobs, "state")],
        [
            json!(["unit/tests/test_cpu.py", "unit/tests/test_gpu.py"]),
            json!(["skipped", "passed"])
        ]
    );
    sandbox.sh("cutriage batch n.toml '*cpu*'").exits(98);
    sandbox
        .write("tests/test_broken.py", "import nothing_like_it")
        .sh("cutriage batch n.toml")
        .exits(1)
        .says("test_broken.py (memcheck): failed");
    sandbox
        .write("ci/test_here.py", "def test_d(): pass")
        .write(
            "ci/n.toml",
            "[[job]]\nname = 'u'\npytest = ['.', '../tests/test_gpu.py::test_a', '../tests/test_cpu.py']",
        )
        .sh("cutriage batch ci/n.toml --out p && cat p/jobs/*gpu*/ranks/tree/output.log")
        .exits(0)
        .says("1 passed");
    assert_eq!(
        each(&sandbox.json("p/report.json")["jobs"], "name"),
        json!([
            "u/test_here.py",
            "u/../tests/test_gpu.py",
            "u/../tests/test_cpu.py"
        ])
    );
}

#[test]
#[ignore = "needs the real tools"]
fn a_ctest_suite_keeps_its_properties() {
    let sandbox = Sandbox::with_stand_in();
    let tests = "add_test(NAME env COMMAND sh -c \"gpu $WHAT\")\nadd_test(NAME off COMMAND false)\nadd_test(NAME must-fail COMMAND sh -c \"gpu ok; false\")
set_tests_properties(env PROPERTIES ENVIRONMENT WHAT=fault)\nset_tests_properties(off PROPERTIES DISABLED ON)\nset_tests_properties(must-fail PROPERTIES WILL_FAIL ON)
add_test(NAME says-bad COMMAND sh -c \"gpu ok; echo 3 errors\")\nadd_test(NAME says-good COMMAND sh -c \"gpu ok; echo {$A$B$C}; false\")
set_tests_properties(says-bad PROPERTIES FAIL_REGULAR_EXPRESSION \"[1-9] errors\")
set_tests_properties(says-good PROPERTIES PASS_REGULAR_EXPRESSION \"{z:a+}\" ENVIRONMENT \"A=a;B=b\"
  ENVIRONMENT_MODIFICATION \"A=path_list_prepend:z;B=unset:;C=set:a\")";
    sandbox
        .write(
            "CMakeLists.txt",
            format!(
                "cmake_minimum_required(VERSION 3.14)\nproject(p NONE)\nenable_testing()\n{tests}"
            ),
        )
        .sh("cmake -B build && ctest --test-dir build")
        .says("1 tests failed out of 4");
    sandbox
        .write("n.toml", "[[job]]\nname = 'c'\nctest = 'build'")
        .sh("cutriage batch n.toml --out o")
        .exits(99);
    assert_eq!(
        each(&sandbox.json("o/report.json")["jobs"], "state"),
        json!(["new-fault", "passed", "failed", "passed"])
    );
}

#[test]
#[ignore = "needs the real tools"]
fn shards_cover_each_job_once_and_a_missing_one_is_noticed() {
    let sandbox = Sandbox::with_stand_in();
    sandbox.write(
        "n.toml",
        jobs(&["a", "b", "c", "d", "e", "f"].map(|name| (name, "gpu ok"))),
    );
    sandbox
        .sh("for k in 1 2 3; do cutriage batch n.toml --shard $k/3 --out all/$k || exit; done")
        .exits(0);
    for inputs in ["all/*", "all/*/report.json", "all all/1"] {
        sandbox
            .sh(&format!("cutriage report --check {inputs}"))
            .exits(0)
            .says("6 of 6 jobs");
    }
    sandbox
        .sh("cutriage report --check all/1 all/3")
        .exits(98)
        .says("missing shard 2/3");

    sandbox.write("other.toml", jobs(&[("a", "gpu fault")]));
    sandbox.sh("for k in 1 2 3; do cutriage batch other.toml --shard $k/3 --out more/$k; done; cutriage report --check all more").exits(99).says("7 of 7 jobs");
    sandbox
        .sh("cutriage report all more/1 more/2")
        .says("missing shard 3/3 of other.toml");
    sandbox.sh("mv other.toml n.toml; for k in 1 2 3; do cutriage batch n.toml --shard $k/3 --out again/$k; done; cutriage report --check all again").exits(99);
}

#[test]
#[ignore = "needs the real tools"]
fn a_slurm_array_is_merged_and_a_task_that_slurm_ends_is_inconclusive() {
    let slurm = Slurm::start();
    let sandbox = slurm.sandbox();
    let list = [
        ("good", "sh -c 'gpu ok; echo $SLURM_JOB_NAME >name'"),
        ("bad", "gpu fault"),
        ("killed", "sh -c 'gpu ok; echo $SLURM_JOB_ID >id; sleep 99'"),
        ("too-long", "gpu ok"),
    ];
    sandbox.write(
        "n.toml",
        jobs(&list) + "timeout = '5h'\n[defaults]\ngpus = 0\ntimeout = '2m'",
    );
    let running =
        sandbox.start("exec cutriage batch n.toml --slurm --sbatch-arg=--job-name=night --out o");
    eventually("the task starts", || sandbox.read("id").ends_with('\n'));
    sandbox.sh("scancel $(squeue --noheader --array --format '%A %i' | awk -v id=$(<id) '$1 == id && $2 ~ /_2$/ { print $2 }')").exits(0);
    finish(running)
        .exits(99)
        .says("Slurm killed it")
        .says("Slurm would never start it");
    assert_eq!(
        each(&sandbox.json("o/report.json")["jobs"], "verdict"),
        json!(["clean", "fault", "inconclusive", "inconclusive"])
    );
    assert_eq!(sandbox.read("name"), "night\n");

    let running = sandbox.start("rm id; exec cutriage batch n.toml killed --slurm");
    eventually("the old id goes", || !sandbox.cwd.join("id").exists());
    sandbox.wait_for(&["id"]);
    kill("INT", running.id());
    finish(running).exits(130);
    eventually("the array is cancelled", || {
        sandbox.sh("squeue --noheader").stdout.is_empty()
    });
    sandbox
        .write("n.toml", jobs(&[("a", "torchrun --nproc-per-node 4 a.py")]))
        .sh("cutriage batch n.toml --slurm")
        .exits(125)
        .says("--gres=gpu:4");
}

#[test]
fn a_mistake_in_the_file_is_reported_with_its_line_before_anything_runs() {
    let sandbox = Sandbox::new();
    for (mistake, message) in [
        (
            "name = 'b'\ncomand = 'x'",
            "n.toml:6: unknown key `comand`. Did you mean `command`?",
        ),
        (
            "name = 'b'\ncommand = 'x'\nprofiles = ['racechek']",
            "n.toml:7: there is no profile `racechek`. Did you mean `racecheck`?",
        ),
        (
            "name = 'b'\ncommand = 'x'\ntimeout = 'long'",
            "n.toml:7: `long` is not a length of time",
        ),
        (
            "name = 'b'\ncommand = 'x | y'",
            "n.toml:6: no shell runs this command",
        ),
        (
            "name = 'b'\ncommand = []",
            "n.toml:6: the command ends before it names a program",
        ),
        (
            "name = 'b'\ncommand = 'x'\ncwd = 'gone'",
            "n.toml:7: there is no folder",
        ),
        (
            "name = 'a'\ncommand = 'x'",
            "n.toml:5: a second job is named `a`",
        ),
        ("name = 'b'", "n.toml:4: job `b` has nothing to run"),
    ] {
        sandbox
            .write(
                "n.toml",
                format!("{}[[job]]\n{mistake}", jobs(&[("a", "touch ran")])),
            )
            .sh("cutriage batch n.toml")
            .exits(125)
            .says(message);
    }
    sandbox
        .write("n.toml", jobs(&[("attention", "touch ran")]))
        .sh("cutriage batch n.toml atention")
        .exits(125)
        .says("Did you mean `attention`?");
    sandbox
        .sh("cutriage batch n.toml --dry-run && ! ls ran cutriage-runs")
        .exits(0)
        .says("== Job attention (memcheck)");
}
