//! GPU work that a process tree may have done, or had still to do, out of the sanitizer's sight.

use crate::support::*;

/// This test and the next need the real sanitizer, which slows the start of every program. Without that, a busy machine
/// can end such a brief command before the keeper has seen it.
#[test]
#[ignore = "needs the real tools"]
fn a_tree_that_ran_a_remote_or_container_command_is_not_clean_however_briefly() {
    for name in ["ssh", "apptainer", "singularity", "kubectl"] {
        let sandbox = Sandbox::with_stand_in();
        // After the pause, regular looks are far apart next to the life of `true`.
        sandbox
            .sh(&format!(
                "cp /bin/true ../bin/{name}; cutriage sh -c 'gpu ok; sleep 1.5; {name}; true'"
            ))
            .exits(98)
            .says(&format!("{name} (pid"));
    }
}

#[test]
#[ignore = "needs the real tools"]
fn a_script_in_place_of_such_a_command_is_seen_too() {
    Sandbox::with_stand_in()
        .write("../bin/apptainer", "#!/usr/bin/env bash\ntrue")
        .sh("cutriage sh -c 'gpu ok; apptainer; true'")
        .exits(98)
        .says("apptainer (pid");
}

#[test]
fn such_a_command_outside_the_job_does_not_count() {
    let sandbox = Sandbox::with_stand_in();
    sandbox.sh("cp /bin/true ../bin/ssh").exits(0);
    let running =
        sandbox.start("cutriage sh -c 'gpu ok; touch up; until test -e over; do sleep 0.1; done'");
    sandbox.wait_for(&["up"]);
    sandbox.sh("ssh; touch over");
    finish(running).exits(0);
}

#[test]
fn a_process_that_we_had_to_end_may_have_had_gpu_work() {
    let sandbox = Sandbox::with_stand_in();
    sandbox.program("evaluate", "sleep 60; gpu fault");
    sandbox.sh("cutriage --out o sh -c 'gpu ok; evaluate &'");
    let cut_off = &sandbox.json("o/ranks/tree/status.json")["cut_off"];
    assert_eq!(cut_off.as_array().unwrap().len(), 1, "{cut_off}");
    assert!(cut_off[0].as_str().unwrap().starts_with("evaluate (pid"));
}

#[test]
fn so_may_one_that_the_launcher_left() {
    let sandbox = Sandbox::new();
    sandbox.program("evaluate", "sleep 60; true").program(
        "mpirun",
        "evaluate & shift 2; OMPI_COMM_WORLD_RANK=0 OMPI_COMM_WORLD_SIZE=1 \"$@\"",
    );
    sandbox.sh("cutriage --profile coredump --out o mpirun -n 1 true; cp o/parts/*/outcome.json .");
    let cut_off = &sandbox.json("outcome.json")["cut_off"];
    assert!(cut_off[0].as_str().unwrap().starts_with("evaluate (pid"));
}

#[test]
fn pythons_resource_tracker_is_no_gpu_work() {
    let job = "import os, subprocess
from multiprocessing import resource_tracker
subprocess.run(['gpu', 'ok'])
subprocess.Popen(['sleep', '60'], pass_fds=[resource_tracker.getfd()])
os._exit(0)";
    Sandbox::with_stand_in()
        .write("job.py", job)
        .sh("cutriage python job.py")
        .exits(0)
        .says("python (pid");
}

/// Ray asks cloud metadata addresses about its machine, so it runs only where loopback is all there is.
#[test]
#[ignore = "needs the real tools"]
fn without_the_hook_a_job_that_joined_a_running_ray_cluster_is_not_clean() {
    let sandbox = Sandbox::with_stand_in().env("RAY_USAGE_STATS_ENABLED", "0");
    let job = "import ray, subprocess, sys, time
subprocess.run(['gpu', 'ok'])
ray.init(address='127.0.0.1:6379', _node_ip_address='127.0.0.1')
time.sleep(float(sys.argv[1]))";
    let inside = "ip link set lo up || exit
ray get-auth-token --generate >/dev/null
export RAY_AUTH_MODE=token
ray start --head --node-ip-address 127.0.0.1 --num-cpus 1 --object-store-memory 80000000 \\
  --include-dashboard false --disable-usage-stats --temp-dir $SANDBOX/r || exit
cutriage --python-hook off python job.py 1.5; echo without: $?";
    sandbox
        .write("job.py", job)
        .write("inside", inside)
        .sh("unshare -rn bash inside >log 2>&1; cat log")
        .says("without: 98")
        .says("the Ray cluster that it joined");
}

#[test]
#[ignore = "needs the real tools"]
fn a_ray_cluster_that_the_job_started_itself_is_followed() {
    let sandbox = Sandbox::with_stand_in().env("RAY_USAGE_STATS_ENABLED", "0");
    let job = "import os, ray, subprocess
subprocess.run(['gpu', 'ok'])
ray.init(address='local', num_cpus=1, object_store_memory=80_000_000, include_dashboard=False,
         _node_ip_address='127.0.0.1', _temp_dir=os.environ['SANDBOX'] + '/r')
ray.shutdown()";
    sandbox
        .write("job.py", job)
        .sh("unshare -rn sh -c 'ip link set lo up && cutriage python job.py'")
        .exits(0);
}
