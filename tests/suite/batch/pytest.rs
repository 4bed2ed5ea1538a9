//! Collecting a pytest suite.

use super::of_jobs;
use crate::support::*;
use serde_json::json;

const GPU_TEST: &str = "import os\ndef test_a(): os.system('gpu ok')\ndef test_b(): pass";
const SUITE: &str = "[[job]]\nname = 'unit'\npytest = 'tests'\n";

/// Other packages' plugins only cost time here.
fn sandbox() -> Sandbox {
    Sandbox::with_stand_in().env("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
}

/// The names of the jobs that a dry run of `n.toml` lists.
#[track_caller]
fn listed(sandbox: &Sandbox) -> Vec<String> {
    let done = sandbox.sh("cutriage batch n.toml --dry-run").exits(0);
    let mut names = Vec::new();
    for line in done.stdout.lines() {
        if let Some(rest) = line.strip_prefix("== Job ") {
            names.push(rest.split(' ').next().unwrap().to_owned());
        }
    }
    names.sort();
    names
}

#[test]
#[ignore = "needs the real tools"]
fn a_suite_takes_three_lines_and_its_cpu_tests_are_skipped() {
    let sandbox = sandbox();
    sandbox
        .write("tests/test_gpu.py", GPU_TEST)
        .write("tests/test_cpu.py", "def test_c(): pass")
        .write("n.toml", SUITE)
        .sh("cutriage batch n.toml --out o")
        .exits(0);
    assert_eq!(
        of_jobs(&sandbox, "o", "name"),
        json!(["unit/tests/test_cpu.py", "unit/tests/test_gpu.py"])
    );
    assert_eq!(
        of_jobs(&sandbox, "o", "state"),
        json!(["skipped", "passed"])
    );
}

#[test]
#[ignore = "needs the real tools"]
fn a_suite_with_no_cuda_call_at_all_is_inconclusive() {
    sandbox()
        .write("tests/test_cpu.py", "def test_c(): pass")
        .write("n.toml", SUITE)
        .sh("cutriage batch n.toml")
        .exits(98);
}

#[test]
#[ignore = "needs the real tools"]
fn a_folder_whose_conftest_fails_to_import_fails_the_night() {
    sandbox()
        .write("tests/test_gpu.py", GPU_TEST)
        .write("tests/moe/conftest.py", "import nothing_like_it")
        .write("tests/moe/test_moe.py", GPU_TEST)
        .write("n.toml", SUITE)
        .sh("cutriage batch n.toml")
        .exits(1)
        .says("unit/tests/moe (memcheck): failed");
}

#[test]
#[ignore = "needs the real tools"]
fn no_option_of_pytests_hides_a_file() {
    let sandbox = sandbox();
    sandbox
        .write("tests/test_a.py", "import nothing_like_it")
        .write("tests/test_b.py", "import nothing_like_it")
        .write("tests/test_c.py", GPU_TEST)
        .write(
            "pytest.ini",
            "[pytest]\naddopts = -x --no-summary -qq\nverbosity_test_cases = 2",
        )
        .write("n.toml", SUITE);
    let all = ["a", "b", "c"].map(|name| format!("unit/tests/test_{name}.py"));
    assert_eq!(listed(&sandbox), all);
}

#[test]
#[ignore = "needs the real tools"]
fn a_job_runs_only_the_tests_that_its_paths_name_wherever_they_are() {
    let paths = "[[job]]\nname = 'u'\npytest = ['.', '../tests/test_gpu.py::test_a']";
    sandbox()
        .write("tests/test_gpu.py", GPU_TEST)
        .write("ci/test_here.py", GPU_TEST)
        .write("ci/n.toml", paths)
        .sh("cutriage batch ci/n.toml --out o && cat o/jobs/*gpu*/ranks/tree/output.log")
        .exits(0)
        .says("u/test_here.py (memcheck): passed")
        .says("u/../tests/test_gpu.py (memcheck): passed")
        .says("1 passed");
}

#[test]
#[ignore = "needs the real tools"]
fn a_suite_that_cannot_load_the_plugin_is_one_job() {
    let sandbox = sandbox();
    sandbox
        .write("tests/test_gpu.py", GPU_TEST)
        .write("n.toml", format!("{SUITE}command = 'python -I -m pytest'"));
    assert_eq!(listed(&sandbox), ["unit"]);
}

#[test]
#[ignore = "needs the real tools"]
fn a_path_that_pytest_cannot_find_is_an_error_in_its_words() {
    sandbox()
        .write("n.toml", SUITE)
        .sh("cutriage batch n.toml")
        .exits(125)
        .says("file or directory not found: tests");
}

#[test]
#[ignore = "needs the real tools"]
fn what_skips_at_import_is_a_skipped_job_with_pytests_reason() {
    let skip = |why| format!("import pytest\npytest.skip('{why}', allow_module_level=True)");
    let sandbox = sandbox();
    sandbox
        .write("tests/test_gpu.py", GPU_TEST)
        .write("tests/test_flash.py", skip("cudaErrorAssert here"))
        .write("tests/moe/conftest.py", skip("one GPU"))
        .write("tests/moe/test_moe.py", GPU_TEST)
        .write("n.toml", SUITE)
        .sh("cutriage batch n.toml --out o")
        .exits(0)
        .says("unit/tests/test_flash.py (memcheck): cudaErrorAssert here")
        .says("unit/tests/moe (memcheck): one GPU");
    assert_eq!(
        of_jobs(&sandbox, "o", "state"),
        json!(["passed", "skipped", "skipped"])
    );
    let test = &sandbox.json("o/report.json")["jobs"][2]["run"]["tests"][0];
    assert_eq!(
        [&test["name"], &test["ending"]],
        ["tests/test_flash.py", "skipped"]
    );
}

/// A runner that hangs, with a child, as soon as it starts.
fn with_hanging_runner(keys: &str) -> Sandbox {
    let sandbox = sandbox();
    sandbox
        .program("runner", "sleep 600 & touch started; wait")
        .write("n.toml", format!("{SUITE}command = 'runner'\n{keys}"));
    sandbox
}

#[test]
fn no_signal_during_collection_leaves_a_process() {
    for signal in ["TERM", "KILL"] {
        let sandbox = with_hanging_runner("");
        let running = sandbox.start("exec cutriage batch n.toml");
        sandbox.wait_for(&["started"]);
        kill(signal, running.id());
        assert_ne!(finish(running).code, 0);
        eventually("the runner ends", || sandbox.survivors().is_empty());
    }
}

#[test]
fn a_collection_that_hangs_times_out_and_costs_no_other_job() {
    let sandbox = with_hanging_runner(&format!("timeout = 1\n{}", super::job("other", "gpu ok")));
    sandbox
        .sh("cutriage batch n.toml --out o")
        .exits(124)
        .says("did not list its tests within 1");
    assert_eq!(
        of_jobs(&sandbox, "o", "state"),
        json!(["timed-out", "passed"])
    );
    assert!(sandbox.survivors().is_empty());
}
