//! `--slurm`, in a real Slurm of two nodes with two CPUs and two GPUs each.

use super::{ctest, job, of_jobs};
use crate::support::*;
use serde_json::json;

const NOTES_ITS_ID: &str =
    "sh -c 'gpu ok; echo ${SLURM_ARRAY_JOB_ID}_$SLURM_ARRAY_TASK_ID >id; sleep 99'";

fn wait_for_id(sandbox: &Sandbox) {
    eventually("the task starts", || sandbox.read("id").ends_with('\n'));
}

#[test]
#[ignore = "needs the real tools"]
fn each_way_in_which_an_array_task_ends_reaches_the_report() {
    let slurm = Slurm::start();
    // Each of these would hide the jobs from squeue.
    let sandbox = slurm
        .sandbox()
        .env("SQUEUE_ACCOUNT", "other")
        .env("SQUEUE_LICENSES", "other")
        .env("SQUEUE_STATES", "FAILED");
    let file = [
        job(
            "good",
            "sh -c 'test $SLURM_JOB_NAME = night && sleep 3 && gpu ok'",
        ),
        job("bad", "gpu fault"),
        job("killed", NOTES_ITS_ID),
        job("too-long", "gpu ok") + "timeout = '5h'\n[defaults]\ntimeout = '2m'",
    ];
    sandbox.write("n.toml", file.concat());
    let running =
        sandbox.start("exec cutriage batch n.toml --slurm --sbatch-arg=--job-name=night --out o");
    wait_for_id(&sandbox);
    sandbox.sh("scancel $(<id)").exits(0);
    finish(running)
        .exits(99)
        .says("Slurm killed it")
        .says("Slurm would never start it (Partition");
    assert_eq!(
        of_jobs(&sandbox, "o", "verdict"),
        json!(["clean", "fault", "inconclusive", "inconclusive"])
    );
}

#[test]
#[ignore = "needs the real tools"]
fn ctrl_c_cancels_the_arrays() {
    let slurm = Slurm::start();
    let sandbox = slurm.sandbox().env("SCANCEL_PARTITION", "other");
    sandbox.write("n.toml", job("a", NOTES_ITS_ID));
    let running = sandbox.start("exec cutriage batch n.toml --slurm");
    wait_for_id(&sandbox);
    kill("INT", running.id());
    finish(running).exits(130);
    let left = sandbox.sh("squeue --noheader --states PENDING,RUNNING");
    assert_eq!(left.exits(0).stdout, "");
}

/// Open MPI refuses to be limited to loopback, so the whole cluster runs where there is nothing else.
#[test]
#[ignore = "needs the real tools"]
fn launchers_get_the_slots_cpus_and_gpus_that_they_need() {
    let sandbox = Sandbox::with_stand_in()
        .on_path(&tool("openmpi/bin"))
        .env("OMPI_ALLOW_RUN_AS_ROOT", "1")
        .env("OMPI_ALLOW_RUN_AS_ROOT_CONFIRM", "1");
    // On a real cluster, a node has its host's name. The slots still come from Slurm.
    let as_this_host = "env = { SLURM_NODELIST = 'localhost', SLURM_JOB_NODELIST = 'localhost' }\n";
    let file = [
        job("mpi", "mpirun -n 2 --bind-to none note mpi") + as_this_host,
        job("srun", "srun -N 2 -n 4 note srun"),
    ];
    let in_own_cluster = format!(
        "# With no address but 127.0.0.1, the C library resolves nothing for Slurm.
ip link set lo up && ip address add 127.0.0.2 dev lo && hostname localhost && mkdir cluster || exit
coproc {ROOT}/tests/support/slurm $PWD/cluster 20000
read -r <&${{COPROC[0]}} && SLURM_CONF=$PWD/cluster/slurm.conf cutriage batch n.toml --slurm"
    );
    sandbox
        .program(
            "note",
            "gpu ok; echo $1 $SLURM_JOB_NUM_NODES $SLURM_NTASKS $CUDA_VISIBLE_DEVICES >>seen",
        )
        .program("in-own-cluster", &in_own_cluster)
        .write("n.toml", file.concat())
        .sh("unshare --net --uts in-own-cluster")
        .exits(0)
        .says("2 of 2 jobs");
    let expected = "mpi 1 2 0,1\n".repeat(2) + &"srun 2 4 0,1\n".repeat(4);
    assert_eq!(sandbox.sh("sort seen").stdout, expected);
}

#[test]
#[ignore = "needs the real tools"]
fn a_fixture_is_followed_on_a_node_even_if_the_batchs_folder_is_not_utf_8() {
    let slurm = Slurm::start();
    let sandbox = slurm.sandbox();
    ctest::configure(&sandbox, ctest::WITH_A_FIXTURE, "");
    sandbox
        .sh("cutriage batch n.toml --slurm --out $'caf\\xe9 100%'")
        .exits(0);
    assert_eq!(sandbox.read("build/ran"), "make\nuse\nclean\nlate\n");
}

#[test]
#[ignore = "needs the real tools"]
fn ctests_tests_take_turns_across_nodes_too() {
    let slurm = Slurm::start();
    let sandbox = slurm.sandbox();
    ctest::configure(&sandbox, ctest::TAKING_TURNS, "");
    sandbox.sh("cutriage batch n.toml --slurm").exits(0);
}

#[test]
#[ignore = "needs the real tools"]
fn a_refusal_shows_what_was_asked_for() {
    Slurm::start()
        .sandbox()
        .write("n.toml", job("a", "torchrun --nproc-per-node 4 a.py"))
        .sh("cutriage batch n.toml --slurm")
        .exits(125)
        .says("--cpus-per-task=4 --gres=gpu:4");
}

/// Clusters and QOS limits need Slurm's database, so scripts stand in for its three commands.
fn with_scripted_slurm(squeue: &str) -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox
        .program("sbatch", "echo '12;west'")
        .program("squeue", squeue)
        .program("scancel", "echo \"$@\" >>cancelled")
        .write("n.toml", job("a", "true"));
    sandbox
}

#[test]
fn a_job_on_another_cluster_is_followed_and_cancelled_there() {
    let sandbox = with_scripted_slurm(
        "[[ $* == *--clusters=west* ]] && printf 'CLUSTER: west\\n12_0|PENDING|QOSMaxGRESPerJob\\n'",
    );
    sandbox
        .sh("cutriage batch n.toml --slurm --sbatch-arg=--clusters=west,east")
        .exits(98)
        .says("never start it (QOSMaxGRESPerJob)");
    assert_eq!(sandbox.read("cancelled"), "--clusters=west 12_0\n");
}

#[test]
#[ignore = "waits for squeue to recover"]
fn waiting_ends_when_squeue_keeps_failing() {
    with_scripted_slurm("echo 'Unable to contact slurm controller' >&2; exit 1")
        .sh("cutriage batch n.toml --slurm")
        .exits(98)
        .says("times in a row (Unable to contact slurm controller")
        .says("--resume");
}
