//! What a watch says of a job that failed.

use super::{ECC, UNANSWERED};
use crate::support::*;
use serde_json::{Value, json};

#[test]
fn a_failure_with_no_gpu_fault_gets_a_short_report() {
    let done = Sandbox::new()
        .sh("cutriage watch python3 -c 'raise KeyError(\"label\")'")
        .exits(1)
        .says("FAILED  No GPU fault was caught, but the command exited with code 1")
        .says("Failed     KeyError: 'label'")
        .omits("checked");
    let report = done.stderr.split("FAILED").nth(1).unwrap();
    assert!(report.lines().count() <= 8, "{report}");
}

#[test]
fn an_exception_that_a_killed_job_had_caught_does_not_forbid_a_retry() {
    let sandbox = Sandbox::new();
    sandbox.write(
        "job.py",
        "import os, sys, traceback
try:
    raise IndexError('index out of range in self')
except IndexError:
    traceback.print_exc()
os.kill(os.getpid(), int(sys.argv[1]))
sys.exit(1)",
    );
    for (signal, retry) in [(0, "no".into()), (9, Value::Null), (15, Value::Null)] {
        sandbox.sh(&format!("cutriage watch --out o python3 job.py {signal}"));
        assert_eq!(sandbox.json("o/report.json")["retry"], retry);
    }
}

/// Rank 0 runs out of retries, and rank 1 runs `peer`.
fn retry_after(peer: &str) -> Value {
    let sandbox = Sandbox::new().env("UNANSWERED", UNANSWERED);
    sandbox.program(
        "srun",
        "for rank in 0 1; do SLURM_STEP_ID=0 SLURM_NTASKS=2 SLURM_PROCID=$rank \"$@\"; done; exit 1",
    );
    sandbox.program(
        "job",
        &format!("if ((SLURM_PROCID)); then {peer}; fi; echo \"$UNANSWERED\"; exit 1"),
    );
    sandbox.sh("cutriage watch --out o srun job").exits(1);
    sandbox.json("o/report.json")["retry"].clone()
}

#[test]
fn retries_that_ran_out_count_only_if_no_rank_ended_by_itself() {
    assert_eq!(retry_after(":"), "yes");
    assert_eq!(retry_after("exit 0"), Value::Null);
    assert_eq!(retry_after("kill -KILL $$"), Value::Null);
}

#[test]
fn one_node_cannot_tell_a_dead_peer_from_the_network() {
    let sandbox = Sandbox::new().env("UNANSWERED", UNANSWERED);
    sandbox
        .sh(
            "SLURM_JOB_ID=7 SLURM_STEP_ID=0 SLURM_STEP_NUM_TASKS=2 SLURM_PROCID=0 \
            cutriage watch --out o sh -c 'echo \"$UNANSWERED\"; exit 1'",
        )
        .exits(1)
        .omits("Retry");
    assert_eq!(sandbox.json("o/report.json")["retry"], Value::Null);
}

#[test]
fn a_failing_host_is_named_in_the_report_and_not_in_a_ticket() {
    let sandbox = Sandbox::new().env("ECC", ECC);
    sandbox
        .sh("SLURMD_NODENAME=kestrel cutriage watch sh -c 'echo $ECC; exit 1'")
        .says("Retry      elsewhere: a GPU or its driver failed on kestrel");
    sandbox
        .sh("cutriage ticket --out t && cat t/ticket.* && tar -xzOf t/bundle.tar.gz")
        .exits(0)
        .says("driver failed on HOST")
        .omits("kestrel");
}

#[test]
fn a_script_that_starts_work_elsewhere_is_not_blamed_for_what_that_prints() {
    let sandbox = Sandbox::new().env("ECC", ECC);
    sandbox.program(
        "srun",
        "until grep -q 'srun (pid' o/ranks/tree/status.json; do sleep 0.1; done; echo $ECC; exit 1",
    );
    sandbox.program("job", "srun python train.py");
    sandbox.sh("cutriage watch --out o job").exits(1);
    let report = sandbox.json("o/report.json");
    assert_eq!(report["retry"], "elsewhere");
    assert_eq!(report["failing_hosts"], json!([]));
}

/// Sample 43 has a token past the table's end. Rank 1 has the odd samples, two to a batch.
const TRAINING: &str = "
import os, torch, torch.distributed as dist
dist.init_process_group('gloo')
torch.cuda.set_device(int(os.environ['LOCAL_RANK']))
tokens = torch.zeros(64, 4, dtype=torch.long)
tokens[43, 2] = 100
table = torch.nn.Embedding(100, 4).cuda()
optimizer = torch.optim.SGD(table.parameters(), lr=0.1)
sampler = torch.utils.data.DistributedSampler(tokens, shuffle=False)
for batch in torch.utils.data.DataLoader(tokens, batch_size=2, sampler=sampler):
    loss = table(batch.cuda()).sum()
    loss.backward()
    loss.item()
    dist.barrier()
    optimizer.step()
";

#[test]
#[ignore = "needs the real tools"]
fn a_bad_index_under_torchrun_gives_its_step_and_samples_in_every_format() {
    let sandbox = Sandbox::on_device();
    sandbox.write("train.py", TRAINING);
    sandbox
        .sh(&format!("cutriage watch {} train.py", torchrun(2)))
        .exits(1)
        .says("Retry      no");
    let report = sandbox.report("");
    assert_eq!(report["retry"], "no");
    assert_eq!(
        report["in_flight"],
        json!({"step": 10, "rank": 1, "samples": [37, 39, 41, 43]})
    );
    for format in ["text", "markdown", "html", "junit", "sarif"] {
        sandbox
            .sh(&format!("cutriage report --format {format}"))
            .says("rank 1 had finished 10 optimizer steps")
            .says("37, 39, 41 and 43");
    }
    sandbox
        .sh("cutriage explain --dry-run")
        .exits(0)
        .says("repeating the last run: torchrun");
}
