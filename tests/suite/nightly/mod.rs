//! Nightlies that name the test, check the rest, and say since when.

mod ctest;
mod googletest;
mod history;
mod pytest;

use crate::support::*;
use serde_json::{Value, json};

/// A GPU for Python tests, on which a fault kills the context. Each test that reaches it is noted in `ran`.
const GPU_MODULE: &str = "import os
dead = False
def launch(event='ok'):
    global dead
    if not dead:
        with open(os.environ['GPU_EVENTS'], 'a') as events:
            print(event, file=events)
        if '/reruns/' not in os.environ['GPU_EVENTS']:
            with open('ran', 'a') as ran:
                print(os.environ['PYTEST_CURRENT_TEST'], file=ran)
        dead = event.startswith('fault')
    if dead:
        raise RuntimeError('CUDA error: unspecified launch failure')
";

/// With a sanitizer whose log comes only at the end, and the module `gpu`.
fn late_sandbox() -> Sandbox {
    let sandbox = Sandbox::with_stand_in_over("13.2")
        .env("STAND_IN_LATE", "1")
        // Other packages' plugins only cost time here.
        .env("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
        .env("PYTHONDONTWRITEBYTECODE", "1");
    sandbox.write("gpu.py", GPU_MODULE);
    sandbox
}

/// A field of each finding, by the name of its kernel.
fn by_kernel(report: &Value, field: &str) -> Value {
    let mut fields = json!({});
    for finding in report["findings"].as_array().unwrap() {
        let kernel = finding["kernel"].as_str().unwrap_or("none");
        let name = kernel
            .trim_start_matches("void ")
            .split('<')
            .next()
            .unwrap();
        fields[name] = finding[field].clone();
    }
    fields
}

/// For each state but `passed`, the tests of a run that are in it. `passed` has only their number.
fn states(run: &Value) -> Value {
    let mut states = json!({"passed": 0});
    for test in run["tests"].as_array().unwrap() {
        let state = &mut states[test["state"].as_str().unwrap()];
        match state {
            Value::Number(count) => *state = json!(count.as_u64().unwrap() + 1),
            Value::Array(names) => {
                names.push(test["name"].clone());
                names.sort_by_key(Value::to_string);
            }
            _ => *state = json!([test["name"]]),
        }
    }
    states
}

/// The number of cases in a JUnit file, and the names of those that fail it.
fn junit_failures(sandbox: &Sandbox, file: &str) -> String {
    let script = "import sys, xml.etree.ElementTree as tree
cases = list(tree.parse(sys.argv[1]).iter('testcase'))
print(len(cases), *sorted(case.get('name') for case in cases if case.findall('failure') + case.findall('error')))";
    sandbox.write("junit.py", script);
    sandbox
        .sh(&format!("python junit.py {file}"))
        .exits(0)
        .stdout
}

/// With the night in `one` as its baseline, the next has all 200 tests and fails for these two alone.
#[track_caller]
fn assert_next_night_fails_only(sandbox: &Sandbox, first: &str, second: &str) {
    sandbox
        .sh("cutriage batch n.toml --out two --baseline one/report.json")
        .exits(1);
    assert_eq!(
        junit_failures(sandbox, "two/junit.xml"),
        format!("200 {first} {second}\n")
    );
}
