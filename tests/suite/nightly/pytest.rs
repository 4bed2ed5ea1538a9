//! pytest, in a batch and behind the prefix.

use super::{assert_next_night_fails_only, by_kernel, late_sandbox, states};
use crate::support::*;
use serde_json::json;

const SUITE: &str = "[[job]]\nname = 'unit'\npytest = 'test_k.py'\n";
const XDIST: &str = "-p xdist.plugin -n 2";

/// `test_k.py`, whose `test[N]` launches what `events` has for N, and then runs `after`.
fn with_tests(count: u32, events: &str, after: &str) -> Sandbox {
    let file = format!(
        "import os, time, gpu, pytest
seen = set()
@pytest.mark.parametrize('n', range({count}))
def test(n):
    seen.add(n)
    gpu.launch({{{events}}}.get(n, 'ok'))
    {after}
"
    );
    let sandbox = late_sandbox();
    sandbox.write("test_k.py", file).write("n.toml", SUITE);
    sandbox
}

fn id(number: u32) -> String {
    format!("test_k.py::test[{number}]")
}

/// Two sticky faults, an abort, a race that fails nothing and a plain failure, over two nights.
fn two_nights_of_200_tests(args: &str) {
    let events = "17: 'fault scatter', 120: 'fault gather', 150: 'race tile_sum'";
    let sandbox = with_tests(200, events, "assert n != 90 and (n != 60 or os.abort())");
    sandbox
        .write("n.toml", format!("{SUITE}args = '{args}'"))
        .sh("cutriage batch n.toml --out one")
        .exits(99);
    let first = sandbox.json("one/report.json");
    let culprits = json!({"scatter": [id(17)], "gather": [id(120)], "tile_sum": [id(150)]});
    assert_eq!(by_kernel(&first, "tests"), culprits);
    assert_eq!(
        states(&first["jobs"][0]["run"]),
        json!({"passed": 195, "new-fault": [id(120), id(150), id(17)], "failed": [id(60), id(90)]})
    );
    assert_eq!(
        sandbox.sh("wc -l <ran; sort -u ran | wc -l").stdout,
        "200\n200\n"
    );
    assert!(first["jobs"][0]["run"]["restarts"].as_u64().unwrap() <= 3);

    assert_next_night_fails_only(&sandbox, &id(60), &id(90));
}

#[test]
#[ignore = "needs the real tools"]
fn each_problem_of_200_tests_goes_to_its_test_and_only_failures_fail_the_next_night() {
    two_nights_of_200_tests("");
}

#[test]
#[ignore = "needs the real tools"]
fn the_same_holds_under_xdist() {
    two_nights_of_200_tests(XDIST);
}

#[test]
#[ignore = "needs the real tools"]
fn a_known_fault_hides_no_later_one() {
    let sandbox = with_tests(4, "1: 'fault scatter', 2: os.environ.get('NEW', 'ok')", "");
    sandbox.sh("cutriage batch n.toml --out one").exits(99);
    let next_night = "cutriage batch n.toml --baseline one/report.json";
    sandbox
        .sh(next_night)
        .exits(0)
        .says("3 passed, 1 cut short by a known fault");
    sandbox
        .sh(&format!("NEW='fault gather' {next_night}"))
        .exits(99)
        .says(&id(2));
}

#[test]
#[ignore = "needs the real tools"]
fn the_tests_after_a_hang_still_run() {
    let sandbox = with_tests(3, "", "n == 1 and time.sleep(999)");
    sandbox
        .write("n.toml", format!("{SUITE}timeout = '8s'"))
        .sh("cutriage batch n.toml --out o")
        .exits(124);
    let run = &sandbox.json("o/report.json")["jobs"][0]["run"];
    assert_eq!(states(run), json!({"passed": 2, "timed-out": [id(1)]}));
}

#[test]
#[ignore = "needs the real tools"]
fn a_fault_that_needs_an_earlier_test_is_reported_with_a_command_that_shows_it() {
    let sandbox = with_tests(6, "4: 'fault scatter' if 1 in seen else 'ok'", "");
    sandbox
        .sh("cutriage batch n.toml --out o")
        .exits(99)
        .says(&format!("needs    {} to run first", id(1)));
    let finding = &sandbox.json("o/report.json")["findings"][0];
    sandbox
        .sh(finding["rerun"]["line"].as_str().unwrap())
        .exits(99)
        .says("1 failed, 1 passed");
}

#[test]
#[ignore = "needs the real tools"]
fn a_spent_budget_leaves_candidates_and_names_no_test() {
    let sandbox = with_tests(8, "1: 'race tile_sum'", "");
    sandbox
        .write("n.toml", format!("{SUITE}reruns = 1"))
        .sh("cutriage batch n.toml --out o")
        .exits(99)
        .says("not known; 4 candidates");
    assert_eq!(
        sandbox.json("o/report.json")["findings"][0]["tests"],
        json!([])
    );
}

#[test]
#[ignore = "needs the real tools"]
fn tests_that_a_script_leaves_without_a_context_are_unchecked_though_the_fault_is_known() {
    let sandbox = with_tests(3, "0: 'fault scatter'", "");
    sandbox.write(
        "n.toml",
        "[[job]]\nname = 'a'\ncommand = ['sh', '-c', 'pytest test_k.py']",
    );
    sandbox.sh("cutriage batch n.toml --out one").exits(99);
    sandbox
        .sh("cutriage batch n.toml --baseline one/report.json")
        .exits(98)
        .says("2 tests never ran with a working GPU");
}

#[test]
#[ignore = "needs the real tools"]
fn behind_the_prefix_every_format_has_the_test_and_its_command() {
    let sandbox = with_tests(5, "2: 'fault scatter'", "");
    sandbox
        .sh("cutriage --out o pytest -q test_k.py")
        .exits(99)
        .says("3 failed, 2 passed");
    for format in ["text", "json", "markdown", "html", "junit", "sarif"] {
        let shown = sandbox
            .sh(&format!("cutriage report --format {format} o"))
            .stdout
            .replace('\\', "");
        assert!(
            shown.contains(&id(2)) && shown.contains("cutriage pytest -q "),
            "{shown}"
        );
    }
}

#[test]
#[ignore = "needs the real tools"]
fn behind_the_prefix_backtraces_tell_the_faults_of_two_workers_apart() {
    let sandbox = late_sandbox();
    for name in ["scatter", "gather"] {
        let launch = format!("gpu.launch('fault {name} test_{name}.py 2 test_it')");
        sandbox.write(
            &format!("test_{name}.py"),
            format!("import gpu\ndef test_it(): {launch}"),
        );
    }
    sandbox
        .sh(&format!("cutriage --out o pytest {XDIST} --dist loadfile"))
        .exits(99);
    assert_eq!(
        by_kernel(&sandbox.json("o/report.json"), "tests"),
        json!({"scatter": ["test_scatter.py::test_it"], "gather": ["test_gather.py::test_it"]})
    );
}

#[test]
#[ignore = "needs the real tools"]
fn behind_the_prefix_a_known_fault_excuses_no_earlier_failure() {
    let sandbox = with_tests(
        4,
        "2: 'fault scatter'",
        "assert n or 'BREAK' not in os.environ",
    );
    sandbox.sh("cutriage --out one pytest test_k.py").exits(99);
    let again = "cutriage --baseline one/report.json pytest test_k.py";
    sandbox.sh(again).exits(0);
    sandbox
        .sh(&format!("BREAK=1 {again}"))
        .exits(1)
        .says(&format!("{} failed", id(0)));
}

#[test]
#[ignore = "needs the real tools"]
fn behind_the_prefix_a_known_fault_excuses_no_later_failure_but_its_victims() {
    let sandbox = with_tests(3, "1: 'fault scatter'", "");
    let later = "import os, gpu, pytest
@pytest.fixture
def waits():
    yield
    gpu.launch()
def test_cpu(waits):
    assert 'BREAK' not in os.environ
";
    sandbox
        .write("test_later.py", later)
        .write(
            "test_skips.py",
            "import pytest\npytest.importorskip('absent')",
        )
        .sh("cutriage --out one pytest")
        .exits(99)
        .says("1 skipped");
    let again = "cutriage --baseline one";
    sandbox.sh(&format!("{again} pytest")).exits(0);
    sandbox
        .sh(&format!("BREAK=1 {again} pytest"))
        .exits(1)
        .says("test_later.py::test_cpu failed after");
    sandbox
        .sh(&format!("{again} sh -c 'pytest; exit 7'"))
        .exits(7);
    sandbox
        .sh(&format!("{again} --python-hook off pytest"))
        .exits(98);
}

#[test]
#[ignore = "needs the real tools"]
fn a_known_fault_does_not_excuse_another_workers_crash() {
    let sandbox = with_tests(1, "0: 'fault scatter'", "");
    let other = "import os\ndef test_other():\n    'BREAK' in os.environ and os.abort()";
    let command = format!("pytest {XDIST} --dist loadfile");
    sandbox
        .write("test_other.py", other)
        .sh(&format!("cutriage --out one {command}"))
        .exits(99);
    sandbox
        .sh(&format!("BREAK=1 cutriage --baseline one {command}"))
        .exits(1)
        .says("test_other crashed");
}

#[test]
#[ignore = "needs the real tools"]
fn a_saved_log_names_the_first_test_that_hit_the_error() {
    let sandbox = with_tests(5, "2: 'fault scatter'", "assert n");
    sandbox
        .sh("GPU_EVENTS=events pytest test_k.py >log")
        .exits(1);
    assert_eq!(
        sandbox.report("log")["findings"][0]["tests"],
        json!([id(2)])
    );
}

/// The first night has the fault `scatter` in test 1. On the second, `events` are added, and `after` runs.
fn second_night(events: &str, after: &str, keys: &str) -> Done {
    let first = with_tests(2, "1: 'fault scatter'", "");
    first.sh("cutriage --out one pytest test_k.py").exits(99);
    let quietly = "\ndef quietly(event): print(event, file=open(os.environ['GPU_EVENTS'], 'a'))";
    with_tests(4, events, &format!("{after}{quietly}"))
        .write("known.json", first.read("one/report.json"))
        .write("n.toml", format!("{SUITE}{keys}"))
        .sh("cutriage batch n.toml --baseline known.json")
}

#[test]
#[ignore = "needs the real tools"]
fn a_known_fault_that_surfaces_one_test_late_hides_no_new_one() {
    let late = "n == 2 and (quietly('fault scatter'), setattr(gpu, 'dead', True))";
    second_night("0: 'fault scatter', 3: 'fault gather'", late, "")
        .exits(99)
        .says(&id(3));
}

#[test]
#[ignore = "needs the real tools"]
fn a_crash_after_a_known_fault_is_not_excused_without_a_rerun() {
    let after = "n == 1 and quietly('fault scatter'); n == 2 and os.abort()";
    second_night("", after, "reruns = 0")
        .exits(1)
        .says(&format!("{} crashed", id(2)));
}

#[test]
#[ignore = "needs the real tools"]
fn the_tests_after_a_known_fault_that_none_noticed_have_not_passed() {
    second_night("", "n == 1 and quietly('fault scatter')", "reruns = 0")
        .exits(98)
        .says("4 unchecked");
}
