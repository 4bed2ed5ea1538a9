//! Where a bad value came from, and how `explain` skips the steps before it.

use super::*;

fn explain_the_bad_row(sandbox: Sandbox) -> Explained {
    sandbox.sh("cp $FIXTURES/explain/*.py .").exits(0);
    let line = format!("cutriage explain --out o {} bad_row.py", torchrun(2));
    let explained = Explained::by(sandbox, &line);
    let finding = explained.finding();
    let origin = &finding["origin"];
    assert_eq!(
        json!([origin["samples"], origin["field"], origin["made_by"]]),
        json!([[1173], "input_ids", null]),
        "{}",
        explained.text()
    );
    let (rank, step) = (&finding["ranks"][0], &origin["step"]);
    let text = explained.text();
    assert!(text.contains(&format!("rank {rank} meets it after {step} steps")));
    assert!(text.contains("origin   `input_ids` of sample 1173 of 2,000"));
    assert!(!text.contains("\n  after "));
    explained
}

#[test]
#[ignore = "needs the real tools"]
fn one_bad_row_under_trainer_on_two_ranks_is_named_and_shown_and_stays_out_of_the_ticket() {
    let sandbox = Sandbox::new().on_path(&tool("torch/bin"));
    let explained = explain_the_bad_row(sandbox.env("OMP_NUM_THREADS", "1"));
    let sandbox = &explained.sandbox;
    sandbox
        .sh(explained.report["next"].as_str().unwrap())
        .exits(0)
        .says("input_ids: [201, 202, 203, 204, 205, 300, ");
    sandbox
        .sh("cutriage ticket --include-cores --out t o && tar -C t -xf t/bundle.tar.gz && grep -q 1173 t/ticket.md")
        .exits(0);
    sandbox.sh(r"grep -rPz '202,\s+203' t").exits(1);
}

#[test]
#[ignore = "needs the real tools"]
fn the_bad_row_is_named_on_the_device_too() {
    explain_the_bad_row(Sandbox::on_device().env("JOB_DEVICE", "cuda"));
}

/// It fails at step 150, of a bad index that it makes at the step in its argument.
const LATE_FAULT: &str = "
import sys, torch
layer = torch.nn.Embedding(4, 2)
optimizer = torch.optim.SGD(layer.parameters(), lr=0.1)
good = torch.tensor([1])
for step in range(200):
    if step == int(sys.argv[1]):
        bad = good * 4
    layer(bad if step == 150 else good).sum().backward()
    optimizer.step()
";

fn with_a_late_fault() -> Sandbox {
    let sandbox = with_torch(OLDEST_TORCH, Sandbox::new());
    sandbox.write("job.py", LATE_FAULT);
    sandbox
}

#[track_caller]
fn finds_the_maker(explained: &Explained, made_at: u64, from_step: u64, job_runs: u32) {
    let origin = &explained.finding()["origin"];
    let summary = &explained.report["explain"];
    assert_eq!(
        json!([
            origin["made_by"]["name"],
            origin["step"],
            origin["failed_at_step"],
            summary["from_step"],
            summary["job_runs"]
        ]),
        json!(["aten::mul", made_at, 150, from_step, job_runs]),
        "{}",
        explained.text()
    );
    assert_eq!(explained.report["next"], "${EDITOR:-vi} +8 job.py");
}

#[test]
#[ignore = "needs the real tools"]
fn the_probe_sleeps_until_shortly_before_the_step_at_which_the_last_run_failed() {
    let sandbox = with_a_late_fault();
    sandbox
        .sh("cutriage --profile coredump python job.py 149")
        .exits(1);
    let explained = Explained::by(sandbox, "cutriage explain --out o");
    finds_the_maker(&explained, 149, 140, 1);
    explained
        .done
        .says("origin   made by aten::mul, from job.py:8, at step 149; the job failed at step 150");
}

#[test]
#[ignore = "needs the real tools"]
fn it_goes_back_by_itself_from_a_step_that_is_after_the_failure_and_then_from_one_after_the_cause()
{
    let line = "cutriage explain --out o --from-step 190 python job.py 70";
    finds_the_maker(&Explained::by(with_a_late_fault(), line), 70, 50, 3);
}

/// Rank 1 takes the root of zero. Its gradient reaches rank 0 by all-reduce, and rank 0 is the first to fail.
const NAN_FROM_ANOTHER_RANK: &str = "
import os, time, torch
torch.distributed.init_process_group('gloo')
rank = torch.distributed.get_rank()
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(1, 1, bias=False))
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
for step in range(4):
    distance = model(torch.tensor([float((step, rank) != (1, 1))])).square().sqrt()
    try:
        torch.nn.functional.binary_cross_entropy(distance.sigmoid(), torch.zeros(1)).backward()
    except RuntimeError:
        open(f'failed-{rank}', 'w').close()
        while rank == 1 or not os.path.exists('failed-1'):
            time.sleep(0.1)
        raise
    optimizer.step()
    optimizer.zero_grad()
";

#[test]
#[ignore = "needs the real tools"]
fn a_nan_that_came_by_all_reduce_is_traced_to_the_rank_that_it_was_born_on() {
    let sandbox = with_torch(OLDEST_TORCH, Sandbox::new());
    sandbox.write("job.py", NAN_FROM_ANOTHER_RANK);
    let line = format!("cutriage explain --out o {} job.py", torchrun(2));
    Explained::by(sandbox, &line).done.says(
        "inf was born of a division by zero, in aten::div (backward, SqrtBackward0), from job.py:8, on rank 1, at step 1",
    ).omits("the job caught");
}

#[test]
#[ignore = "needs the real tools"]
fn the_gpu_suites_nan_case_passes_on_the_device() {
    Sandbox::on_device()
        .sh(&format!(
            "python {ROOT}/tests/gpu/run.py --programs . --out out explain.nan"
        ))
        .exits(0)
        .says("\n1 passed in ");
}
