//! The workers of a running Ray cluster. Ray asks cloud addresses about its machine, so it gets a network of loopback alone.

use super::notebooks::with_python_stand_in;
use crate::support::*;
use serde_json::{Value, json};
use std::sync::LazyLock;

const JOB: &str = r#"
import sys, ray, stand_in_gpu as gpu

@ray.remote(num_cpus=0)
class Trainer:
    def step(self):
        gpu.work()
    def overrun(self):
        gpu.fault()

@ray.remote
def on_the_cpu():
    return 1

@ray.remote(max_retries=0)
def overrun():
    gpu.fault()

ray.init(address="127.0.0.1:6379", _node_ip_address="127.0.0.1", namespace="tests")
case = sys.argv[1]
trainer = Trainer.options(name="kept", lifetime="detached").remote() if case == "keep" else Trainer.remote()
ray.get(trainer.step.remote())
if case == "healthy":
    ray.get(on_the_cpu.remote())
    # As on a node with no NVIDIA driver, where no sanitizer can start.
    ray.get(on_the_cpu.options(runtime_env={"env_vars": {"LD_LIBRARY_PATH": "/none"}}).remote())
    killed = Trainer.remote()
    ray.get(killed.step.remote())
    ray.kill(killed)
elif case == "fault":
    ray.get(trainer.overrun.remote())
elif case == "task":
    ray.get(overrun.remote())
elif case == "own-python":
    ray.get(Trainer.options(runtime_env={"py_executable": sys.executable}).remote().step.remote())
elif case == "foreign":
    ray.get(ray.get_actor("kept").step.remote())
"#;

const ON_ONE_CLUSTER: &str = "ip link set lo up || exit
ray get-auth-token --generate >/dev/null
export RAY_AUTH_MODE=token
ray start --head --node-ip-address 127.0.0.1 --num-cpus 1 --object-store-memory 80000000 \\
  --include-dashboard false --disable-usage-stats --temp-dir $SANDBOX/r || exit
python job.py keep || exit
for case in healthy fault task own-python foreign; do
  cutriage --out $case python job.py $case
done
exit 0";

/// The report of each case.
static REPORTS: LazyLock<Value> = LazyLock::new(|| {
    let sandbox = with_python_stand_in().env("RAY_USAGE_STATS_ENABLED", "0");
    sandbox.write("job.py", JOB).write("inside", ON_ONE_CLUSTER);
    sandbox
        .sh("unshare -rn bash inside >log 2>&1; code=$?; cat log; exit $code")
        .exits(0);
    let mut reports = json!({});
    for case in ["healthy", "fault", "task", "own-python", "foreign"] {
        reports[case] = sandbox.json(&format!("{case}/report.json"));
    }
    reports
});

#[test]
#[ignore = "needs the real tools"]
fn an_actors_fault_names_the_actor_and_its_node() {
    let report = &REPORTS["fault"];
    let host = report["ranks"][0]["host"].as_str().unwrap();
    assert_eq!(
        each(&report["findings"], "worker"),
        json!([format!("actor Trainer on {host}")]),
        "{report:#}"
    );
    assert_eq!(report["findings"][0]["address"], "0x7f3a1c000400");
}

#[test]
#[ignore = "needs the real tools"]
fn a_tasks_fault_names_the_task() {
    let worker = REPORTS["task"]["findings"][0]["worker"].to_string();
    assert!(worker.starts_with("\"task overrun on "), "{worker}");
}

#[test]
#[ignore = "needs the real tools"]
fn a_driver_and_workers_that_never_used_the_gpu_leave_the_run_clean() {
    let report = &REPORTS["healthy"];
    assert_eq!(report["verdict"], "clean", "{report:#}");
    assert!(
        report["coverage"]
            .as_str()
            .unwrap()
            .starts_with("the driver and 2 workers"),
        "{report:#}"
    );
}

#[test]
#[ignore = "needs the real tools"]
fn a_worker_with_a_python_of_its_own_is_never_clean() {
    let report = &REPORTS["own-python"];
    assert_eq!(report["verdict"], "inconclusive");
    assert!(
        report["gaps"].to_string().contains("a Ray worker on"),
        "{report:#}"
    );
}

#[test]
#[ignore = "needs the real tools"]
fn an_actor_of_another_job_is_never_clean() {
    let report = &REPORTS["foreign"];
    assert_eq!(report["verdict"], "inconclusive");
    assert!(
        report["gaps"]
            .to_string()
            .contains("actor Trainer of another job"),
        "{report:#}"
    );
}
