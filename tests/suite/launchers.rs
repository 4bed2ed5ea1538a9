//! Every rank is reached, under the real launchers.

mod containers;
mod defaults;
mod notebooks;
mod ray;
mod scripts;
mod trainers;

use crate::run::RANK_1_FAULTS;
use crate::support::*;
use serde_json::json;

/// Open MPI will not keep to loopback by a setting, so MPI gets a network that has nothing else.
const LOOPBACK: &str = "unshare -rn sh -c 'ip link set lo up; exec \"$@\"' sh";

fn with_mpi(which: &str) -> Sandbox {
    let sandbox = Sandbox::with_stand_in().on_path(&tool(&format!("{which}/bin")));
    sandbox
        .env("OMPI_ALLOW_RUN_AS_ROOT", "1")
        .env("OMPI_ALLOW_RUN_AS_ROOT_CONFIRM", "1")
        .env("PRTE_MCA_rmaps_default_mapping_policy", ":oversubscribe")
}

#[track_caller]
fn rank_1_of_2_faults(sandbox: &Sandbox, launch: &str) -> Done {
    sandbox.write(
        "job.py",
        format!("{RANK_1_FAULTS}import sys\nprint(sys.argv[1:], 'PYTHON_EXEC' in os.environ)"),
    );
    sandbox
        .sh(launch)
        .exits(99)
        .says("2 of 2 ranks")
        .says("first    rank 1 on")
}

#[test]
#[ignore = "needs the real tools"]
fn torchrun_is_reached_in_each_of_its_forms() {
    let sandbox = Sandbox::with_stand_in();
    let options = || torchrun(2).replace("torchrun", "");
    rank_1_of_2_faults(
        &sandbox,
        &format!(
            "cutriage python -m torch.distributed.run {} -m job x",
            options()
        ),
    )
    .says("['x'] False");
    rank_1_of_2_faults(
        &sandbox,
        &format!(
            "cutriage python -m torch.distributed.launch {} job.py",
            options()
        ),
    )
    .says("['--local-rank=1']");
    rank_1_of_2_faults(
        &sandbox,
        &format!(
            "cutriage nohup time env A=1 torchrun {} --run-path job.py",
            options()
        ),
    );
    sandbox
        .sh(&format!(
            "PET_NO_PYTHON=1 cutriage torchrun {} true",
            options()
        ))
        .exits(98)
        .says("never reported");
}

#[test]
#[ignore = "needs the real tools"]
fn a_restart_gets_its_own_logs() {
    let sandbox = Sandbox::with_stand_in();
    sandbox.program(
        "job",
        "[[ $TORCHELASTIC_RESTART_COUNT == 0 ]] && gpu fault && exit 1; gpu ok",
    );
    sandbox
        .sh(&format!(
            "cutriage --out o {} --max-restarts 1 --no-python job",
            torchrun(1)
        ))
        .exits(99);
    assert_eq!(
        json!([
            sandbox.json("o/report.json")["ranks"][0]["restarts"],
            sandbox.json("o/report.json")["run"]["exit_code"]
        ]),
        json!([1, 0])
    );
}

#[test]
#[ignore = "needs the real tools"]
fn accelerate_is_reached_bare_and_with_a_config_file() {
    let sandbox = Sandbox::with_stand_in();
    sandbox.write("c.yaml", format!("compute_environment: LOCAL_MACHINE\ndistributed_type: MULTI_GPU\nnum_processes: 2\nmain_process_ip: 127.0.0.1\nmain_process_port: {}\n", free_port()));
    rank_1_of_2_faults(
        &sandbox,
        "cutriage accelerate launch --config_file c.yaml -m job -- y",
    )
    .says("'y']");
    sandbox
        .write("one.py", "import os; os.system('gpu ok')")
        .sh("cutriage accelerate launch one.py")
        .exits(0)
        .says("1 of 1 ranks");
}

#[test]
#[ignore = "needs the real tools"]
fn deepspeed_ranks_get_their_local_rank() {
    let sandbox = Sandbox::with_stand_in().env("DS_ACCELERATOR", "cpu");
    sandbox.write("hosts", "localhost slots=2\n");
    let launch = format!(
        "cutriage deepspeed --hostfile hosts --no_ssh_check --master_addr 127.0.0.1 --master_port {} job.py z",
        free_port()
    );
    rank_1_of_2_faults(&sandbox, &launch).says("['--local_rank=1', 'z']");
}

/// DeepSpeed with a host file of two ranks, and `options` that make it use another launcher for them.
fn deepspeed_through(sandbox: &Sandbox, host_file: &str, options: &str) -> String {
    sandbox.write("hosts", host_file).write(
        "job.py",
        "import os, sys\nrank = os.getenv('RANK') or os.environ['SLURM_PROCID']\n\
         os.system('gpu fault' if rank == '1' else 'gpu ok')\nprint(sys.argv[1:])",
    );
    let port = free_port();
    format!(
        "env DS_ACCELERATOR=cpu cutriage deepspeed --hostfile hosts --no_ssh_check \
         --master_addr 127.0.0.1 --master_port {port} {options} job.py z"
    )
}

#[test]
#[ignore = "needs the real tools"]
fn deepspeed_ranks_are_reached_through_mpich() {
    let sandbox = with_mpi("mpich");
    let launch = deepspeed_through(
        &sandbox,
        "localhost slots=2\n",
        "--force_multi --launcher mpich",
    );
    let done = sandbox.sh(&format!("{LOOPBACK} {launch}")).exits(99);
    done.says("2 of 2 ranks")
        .says("first    rank 1")
        .says("['z']");
}

#[test]
#[ignore = "needs the real tools"]
fn deepspeed_ranks_are_reached_through_slurm() {
    let slurm = Slurm::start();
    let sandbox = slurm.sandbox();
    let launch = deepspeed_through(&sandbox, "a slots=1\nb slots=1\n", "--launcher slurm");
    let done = sandbox.sh(&launch).exits(99);
    done.says("2 of 2 ranks")
        .says("first    rank 1")
        .says("['z']");
}

#[test]
#[ignore = "needs the real tools"]
fn the_script_that_stands_in_for_the_users_passes_the_local_rank_on() {
    let sandbox = Sandbox::with_stand_in();
    // With one host DeepSpeed starts the ranks itself, whatever launcher is named.
    let launch = deepspeed_through(&sandbox, "localhost slots=2\n", "--launcher slurm");
    sandbox
        .sh(&launch)
        .exits(99)
        .says("['--local_rank=1', 'z']");
}

#[test]
#[ignore = "needs the real tools"]
fn launchers_without_a_hook_get_one_sanitizer_over_the_tree() {
    let sandbox = Sandbox::with_stand_in_over("13.2")
        .env("MASTER_ADDR", "127.0.0.1")
        .env("MASTER_PORT", &free_port().to_string());
    let report = "def report(*_):\n    print('injected=' + str('libsanitizer-collection' in open('/proc/self/maps').read()), file=open('seen', 'a'))\n    __import__('os').system('gpu ok')\n";
    sandbox
        .write("plain.py", format!("{report}report()"))
        .program("script", &format!("{} plain.py", torchrun(2)));
    sandbox.write(
        "spawn.py",
        format!(
            "{report}if __name__ == '__main__':\n    import torch.multiprocessing as mp\n    mp.spawn(report, nprocs=2)"
        ),
    );
    sandbox.write("fabric.py", format!("{report}from lightning.fabric import Fabric\nfabric = Fabric(accelerator='cpu', devices=2, strategy='ddp')\nfabric.launch()\nreport()\nfabric.barrier()"));
    sandbox.write(
        "test_x.py",
        format!("{report}def test_a(): report()\ndef test_b(): report()"),
    );
    for command in [
        "script",
        "python spawn.py",
        "python fabric.py",
        "pytest -n 2 test_x.py",
    ] {
        sandbox
            .sh(&format!("rm -f seen; cutriage {command}"))
            .exits(0)
            .says("Checked    1 process tree");
        assert_eq!(
            sandbox.read("seen"),
            "injected=True\n".repeat(2),
            "{command}"
        );
    }
}

#[test]
#[ignore = "needs the real tools"]
fn each_mpi_segment_is_reached_and_a_dying_rank_costs_no_evidence() {
    for (mpi, launcher) in [("openmpi", "mpirun"), ("mpich", "mpiexec")] {
        let sandbox = with_mpi(mpi);
        sandbox.program("stubborn", "trap '' TERM; gpu ok; touch up.$$; sleep 60").program(
            "dies",
            "until [[ $(ls up.* | wc -l) == 2 ]]; do sleep 0.1; done 2>/dev/null; gpu fault; kill -ABRT $$",
        );
        sandbox
            .sh(&format!(
                "{LOOPBACK} cutriage --out o {launcher} -n 2 stubborn : -n 1 dies"
            ))
            .exits(99)
            .says("3 of 3 ranks")
            .says("first    rank 2");
        assert_eq!(sandbox.survivors(), [0; 0]);
    }
}

#[test]
#[ignore = "needs the real tools"]
fn thirty_two_ranks_at_once_lose_nothing() {
    let sandbox = with_mpi("openmpi");
    let done = sandbox
        .sh(&format!(
            "{LOOPBACK} cutriage --out o mpirun -n 32 sh -c 'gpu fault; echo hello'"
        ))
        .exits(99)
        .says("32 of 32 ranks");
    assert_eq!(
        (
            done.stdout.matches("hello").count(),
            &sandbox.json("o/report.json")["findings"][0]["count"]
        ),
        (32, &json!(32))
    );
}

#[test]
#[ignore = "needs the real tools"]
fn the_wrapper_can_be_placed_by_hand_or_by_a_mark() {
    let sandbox = with_mpi("openmpi");
    sandbox
        .sh(&format!(
            "{LOOPBACK} mpirun -n 2 cutriage rank --out o -- gpu ok : -n 1 true"
        ))
        .exits(0);
    sandbox
        .sh("cutriage report --check o")
        .exits(98)
        .says("2 of 3 ranks")
        .says("rank 2: never reported");
    sandbox.program("site-launcher", "shift; exec mpirun -n 2 \"$@\"");
    sandbox
        .sh(&format!(
            "{LOOPBACK} cutriage site-launcher --fast @cutriage gpu ok"
        ))
        .exits(0)
        .says("2 of 2 ranks");
}

#[test]
fn nodes_share_a_folder_or_are_merged_afterwards() {
    let sandbox = Sandbox::with_stand_in();
    sandbox.program(
        "job",
        "echo blocking=$CUDA_LAUNCH_BLOCKING.; [[ $RANK == 1 ]] && gpu fault; gpu ok",
    );
    for outs in [["shared --run-id j1", "shared --run-id j1"], ["a", "b"]] {
        let launch = torchrun(1);
        let nodes = [0, 1].map(|node| {
            sandbox.start(&format!(
                "cutriage --out {} {launch} --nnodes 2 --node-rank {node} --no-python job",
                outs[node]
            ))
        });
        let [first, second] = nodes.map(finish);
        first
            .exits(0)
            .says("1 of the job's 2 ranks")
            .says("blocking=.");
        second.exits(99);
    }
    assert_eq!(
        each(&sandbox.json("shared/report.json")["ranks"], "state"),
        json!(["clean", "fault"])
    );
    sandbox
        .sh("cutriage report --check a b")
        .exits(99)
        .says("2 of 2 ranks");
    sandbox
        .sh("cutriage report --check a")
        .exits(98)
        .says("rank 1: never reported");
    sandbox
        .sh("cutriage --out shared --run-id j2 true")
        .exits(125);
}

#[test]
#[ignore = "needs the real tools"]
fn srun_ranks_are_reached_on_two_nodes_and_end_with_their_logs() {
    let slurm = Slurm::start();
    let sandbox = slurm.sandbox();
    sandbox.program("job", "[[ $SLURM_PROCID == 3 ]] && gpu fault; gpu ok; echo on $SLURMD_NODENAME; touch up.$SLURM_PROCID; sleep ${1:-0}");
    sandbox
        .sh("cutriage srun -N2 -n4 -l job")
        .exits(99)
        .says("4 of 4 ranks")
        .says("first    rank 3")
        .says("3: on b");
    let nested = format!(
        "sh -c 'exec cutriage --out o --run-id $SLURM_JOB_ID {} --nnodes 2 --node-rank $SLURM_PROCID --no-python gpu ok'",
        torchrun(2)
    );
    sandbox
        .sh(&format!(
            "srun -N2 -n2 {nested} && cutriage report --check o"
        ))
        .exits(0)
        .says("4 of 4 ranks");
    rank_1_of_2_faults(
        &sandbox,
        &format!("cutriage srun -n1 {} job.py", torchrun(2)),
    );
    sandbox.program(
        "one-dies",
        "gpu ok; [[ $SLURM_PROCID == 0 ]] && sleep 2 && exit 3; sleep 60",
    );
    sandbox
        .sh("cutriage srun -N2 -n2 -K1 one-dies")
        .says("2 of 2 ranks");
    sandbox
        .write("only-here", "#!/bin/sh\ngpu ok")
        .sh("srun -n1 only-here && cutriage srun -n1 only-here")
        .exits(0);

    sandbox.sh("rm up.*");
    let running = sandbox.start("exec cutriage srun -N2 -n2 job 60");
    sandbox.wait_for(&["up.0", "up.1"]);
    kill("TERM", running.id());
    finish(running).exits(143).says("2 of 2 ranks");
    assert_eq!(sandbox.survivors(), [0; 0]);
}

#[test]
fn what_is_out_of_reach_is_refused_before_anything_starts() {
    let sandbox = Sandbox::new();
    sandbox.write("job.sh", "#!/bin/sh\n#SBATCH -N2\nsrun python train.py\n");
    sandbox
        .sh("cutriage sbatch job.sh")
        .exits(125)
        .says("    cutriage srun python train.py");
    sandbox
        .sh("cutriage --profile racecheck ssh box ./app")
        .exits(125)
        .says("ssh box cutriage --profile racecheck ./app");
    sandbox
        .sh("cutriage srun --new-option thing ./app")
        .exits(125)
        .says("ambiguous")
        .says("@cutriage");
    assert!(!sandbox.cwd.join("cutriage-runs").exists());
}

#[test]
fn one_runs_ranks_do_not_stand_in_for_anothers() {
    let sandbox = Sandbox::with_stand_in()
        .env("WORLD_SIZE", "2")
        .env("LOCAL_RANK", "0");
    let rank = |rank: u32, options: &str| {
        sandbox.sh(&format!("RANK={rank} cutriage --run-id j {options} gpu ok"))
    };
    for (number, code) in [(0, 98), (1, 0), (0, 98), (1, 0)] {
        rank(number, "--out shared").exits(0);
        sandbox.sh("cutriage report --check shared").exits(code);
    }
    rank(0, "--out half").exits(0);
    sandbox
        .sh("cutriage report --check shared half")
        .exits(98)
        .says("rank 1: never reported");
    rank(0, "--out narrow --ranks 0").exits(0);
    sandbox
        .sh("RANK=1 cutriage --run-id j --out unchecked true")
        .exits(98);
    for folders in ["narrow unchecked", "unchecked narrow"] {
        sandbox
            .sh(&format!("cutriage report --check {folders}"))
            .exits(98);
    }
}
