//! The steps that `explain` takes, and what it says when one cannot be taken.

use super::*;

/// The oldest PyTorch, which also starts in half the time.
fn with_old_torch(sandbox: Sandbox) -> Sandbox {
    with_torch(OLDEST_TORCH, sandbox)
}

const BAD_LABEL: &str = "
import torch
try:
    torch.zeros(3)[torch.tensor([7])]
except IndexError:
    pass
def work(rank):
    torch.nn.functional.cross_entropy(torch.zeros(4, 5), torch.tensor([0, 1, 5, 2]))
torch.multiprocessing.start_processes(work, start_method='fork')
";

#[test]
#[ignore = "needs the real tools"]
fn the_bad_label_that_ended_a_worker_is_found_with_no_sanitizer_and_a_caught_one_is_only_mentioned()
{
    for torch in [OLDEST_TORCH, MIDDLE_TORCH, NEWEST_TORCH] {
        finds_the_bad_label(with_torch(torch, Sandbox::new()));
    }
}

fn finds_the_bad_label(sandbox: Sandbox) {
    sandbox.write("job.py", BAD_LABEL);
    let explained = Explained::by(sandbox, "cutriage explain --out o python job.py");
    let bad = &explained.finding()["bad_value"];
    assert_eq!(
        json!([bad["argument"], bad["index"], bad["value"], bad["limit"]]),
        json!(["target", [2], 5, 5])
    );
    assert_eq!(
        explained.finding()["reproducer"]["confirmed"],
        true,
        "{}",
        explained.text()
    );
    assert_eq!(
        each(&explained.report["findings"], "kind"),
        json!(["bad-value"])
    );
    assert!(
        explained
            .text()
            .contains("label 5 at target[2], but there are 5 classes")
    );
    explained
        .done
        .says("the job caught the error of aten::index at job.py:4")
        .says("which had a bad value: index 7 at indices[0][0]");
}

/// Only the sanitizer sees its fault, after which the next operation would fail.
const SEEN_ONLY_BY_THE_SANITIZER: &str = "
import os, subprocess, torch

@torch.library.custom_op('moe::scatter', mutates_args=['out'])
def scatter(out: torch.Tensor) -> None:
    if 'STAND_IN_RECORDS' in os.environ:
        start = out.data_ptr()
        os.environ['STAND_IN_ACCESS'] = f'{start + 1032:#x} {start:#x} 1024'
        subprocess.run(['gpu', 'fault', 'scatter_rows'])
        raise RuntimeError('CUDA error: unspecified launch failure')

scatter(torch.zeros(256))
";

#[test]
#[ignore = "needs the real tools"]
fn with_no_command_it_repeats_the_last_run_and_gives_the_sanitizer_only_the_guilty_kernel() {
    let sandbox = with_old_torch(Sandbox::with_stand_in());
    sandbox.write("job.py", SEEN_ONLY_BY_THE_SANITIZER);
    sandbox.sh("cutriage python job.py").exits(99);
    let explained = Explained::by(sandbox, "cutriage explain --out o");
    let finding = explained.finding();
    assert_eq!(
        explained.report["run"]["options"],
        json!(["--kernel", "scatter_rows"])
    );
    assert_eq!(
        json!([finding["operation"]["name"], finding["tensor"]]),
        json!(["moe::scatter", "out"])
    );
    assert_eq!(finding["tensor_place"]["elements_out"], 3);
    assert_eq!(
        finding["reproducer"]["tried"],
        json!(["with made-up values, it faults in the same kernel"])
    );
}

#[test]
#[ignore = "needs the real tools"]
fn given_the_last_runs_command_it_also_finds_what_only_the_sanitizer_sees() {
    let sandbox = with_old_torch(Sandbox::with_stand_in());
    sandbox.write("job.py", SEEN_ONLY_BY_THE_SANITIZER);
    sandbox.sh("cutriage python job.py").exits(99);
    let explained = Explained::by(sandbox, "cutriage explain --out o python job.py");
    assert_eq!(explained.finding()["operation"]["name"], "moe::scatter");
}

#[test]
#[ignore = "needs the real tools"]
fn real_inputs_are_saved_only_on_request_and_stay_out_of_the_ticket() {
    let sandbox = with_old_torch(Sandbox::new());
    sandbox.write(
        "job.py",
        "import rows, torch\nrows.picky(torch.tensor([1., 2, 3, 42]))",
    );
    sandbox
        .sh("cutriage explain --out first python job.py")
        .exits(99)
        .says("UNCONFIRMED: with made-up values, it ran without a fault")
        .says("Next       cutriage explain --save-inputs python job.py");
    assert!(sandbox.read("first/repro.py").starts_with("# UNCONFIRMED"));
    assert_eq!(sandbox.sh("find first -name '*.pt'").stdout, "");

    let explained = Explained::by(sandbox, "cutriage explain --out o --save-inputs");
    let reproducer = &explained.finding()["reproducer"];
    assert_eq!(
        json!([reproducer["confirmed"], reproducer["inputs"]]),
        json!([true, "inputs.pt"])
    );
    let packed = explained
        .sandbox
        .sh("cutriage ticket --include-cores --out t o && tar tf t/bundle.tar.gz");
    assert!(!packed.exits(0).says("report.json").stdout.contains(".pt"));
}

#[test]
#[ignore = "needs the real tools"]
fn a_builtin_operator_gets_its_integer_ranges_from_a_second_run_of_the_job() {
    let sandbox = with_old_torch(Sandbox::new());
    // No rule covers this operator, and it trusts the positions that it is given.
    let job = "import torch\nx = torch.ones(1, 1, 2, 2)\n\
               torch.ops.aten.max_pool2d_with_indices_backward(x, x, [1, 1], [1, 1], [0, 0], [1, 1], False, \
               torch.full((1, 1, 2, 2), 1 << 44))";
    sandbox.write("job.py", job);
    let explained = Explained::by(sandbox, "cutriage explain --out o python job.py");
    assert_eq!(
        explained.finding()["reproducer"]["confirmed"],
        true,
        "{}",
        explained.text()
    );
    assert_eq!(explained.report["explain"]["job_runs"], 2);
}

#[test]
#[ignore = "needs the real tools"]
fn a_kill_from_outside_shows_the_running_operation_but_is_no_fault() {
    let sandbox = with_old_torch(Sandbox::new());
    sandbox.write(
        "job.py",
        "import os, torch\nlibrary = torch.library.Library('slow', 'DEF')\nlibrary.define('step(Tensor x) -> ()')\n\
         library.impl('step', lambda x: os.kill(os.getpid(), 9) if x[0] else None, 'CPU')\n\
         torch.ops.slow.step(torch.ones(2))",
    );
    sandbox
        .sh("cutriage explain --out o python job.py")
        .exits(137)
        .says("Ended in   slow::step, from job.py:5");
    assert_eq!(sandbox.json("o/report.json")["findings"], json!([]));
}

#[test]
#[ignore = "needs the real tools"]
fn a_job_that_ends_well_is_inconclusive_and_keeps_its_stdout() {
    let sandbox = with_old_torch(Sandbox::new());
    let done = sandbox
        .sh("cutriage explain --out o python -c 'import torch; print(torch.ones(2).sum().item())'")
        .exits(98)
        .omits("may overwrite its checkpoints")
        .says("the job ended well under the probe");
    assert_eq!(done.stdout, "2.0\n");
    assert_eq!(sandbox.read("o/repro.py"), "");
}

#[test]
#[ignore = "needs the real tools"]
fn under_srun_the_reproducer_runs_in_the_rank_that_faulted() {
    let slurm = Slurm::start();
    let sandbox = with_old_torch(slurm.sandbox());
    sandbox.write(
        "job.py",
        "import os, torch\ntorch.nn.Embedding(4, 2)(torch.tensor([4 * int(os.environ['SLURM_PROCID'])]))",
    );
    let explained = Explained::by(
        sandbox,
        "cutriage explain --out o srun -N2 -n2 python job.py",
    );
    assert_eq!(explained.finding()["ranks"], json!([1]));
    assert_eq!(
        explained.finding()["reproducer"]["confirmed"],
        true,
        "{}",
        explained.text()
    );
    assert!(
        explained
            .sandbox
            .read("o/trials/1/ranks/1/output.log")
            .contains("repro.py")
    );
}

#[test]
fn a_probe_that_did_not_load_is_reported_with_the_reason_and_nothing_is_named() {
    let sandbox = Sandbox::new();
    let fail = "'raise RuntimeError(\"CUDA error: device-side assert triggered\")'";
    sandbox.write("old/torch.py", "__version__ = '1.13.1'");
    sandbox.write("changed/torch.py", "__version__ = '9.0.0'");
    sandbox.write("unnumbered/torch.py", "");
    sandbox.write("shadowed/json.py", "raise ValueError('not this json')");
    for (command, code, reason) in [
        (
            format!("python3 -I -c {fail}"),
            99,
            "no Python process ran cutriage's hook",
        ),
        (
            "python3 -c pass".into(),
            98,
            "the job never imported PyTorch",
        ),
        (
            "env -C old python3 -c 'import torch; exit(3)'".into(),
            3,
            "PyTorch 1.13.1 is too old",
        ),
        (
            "env -C changed python3 -c 'import torch'".into(),
            98,
            "it failed to start: PyTorch 9.0.0: AttributeError",
        ),
        (
            "env -C unnumbered python3 -c 'import torch'".into(),
            98,
            "it failed to start: PyTorch with no version",
        ),
        (
            "sh -c 'PYTHONPATH=$PYTHONPATH:shadowed python3 -c pass'".into(),
            98,
            "it failed to start: ValueError: not this json",
        ),
        (
            "env -u CUTRIAGE_PROBE python3 -c pass".into(),
            98,
            "cutriage's hook did not start it",
        ),
    ] {
        sandbox
            .sh(&format!("cutriage explain {command}"))
            .exits(code)
            .says(reason);
        assert_eq!(sandbox.report("")["findings"][0]["operation"], Value::Null);
    }
}

#[test]
#[ignore = "needs the real tools"]
fn a_lost_part_of_the_probe_or_the_hook_is_reported_with_its_cost_and_the_rest_still_explains() {
    let sandbox = with_old_torch(Sandbox::new());
    sandbox.write("_pytest/__init__.py", "");
    sandbox.write("_pytest/config.py", "");
    sandbox.write(
        "job.py",
        "import _pytest.config, torch\nlayer = torch.nn.Embedding(4, 2)\ndel torch.nn.Module.named_modules\n\
         layer(torch.tensor([4]))",
    );
    Explained::by(sandbox, "cutriage explain --out o python job.py")
        .done
        .says("op       aten::embedding, from job.py:4")
        .says("the probe's part `module names` failed, so an operation may be shown without its nn.Module (Attr")
        .says("the hook's part `after importing _pytest.config` failed, so a fault may not be tied to its test");
}

#[test]
fn with_no_command_and_no_last_run_it_asks_for_one() {
    Sandbox::new()
        .sh("cutriage explain")
        .exits(125)
        .says("Give the command");
}

#[test]
fn a_last_command_whose_secret_was_masked_is_not_repeated() {
    let sandbox = Sandbox::new();
    sandbox
        .sh("cutriage --profile coredump echo --hf-token=hf_abcdefghijklmnopqrstuvwxyz012345")
        .exits(0);
    sandbox
        .sh("cutriage explain")
        .exits(125)
        .says("held a secret");
}

#[test]
fn a_users_own_script_in_the_out_folder_is_never_replaced() {
    let sandbox = Sandbox::new();
    sandbox.write("repro.py", "mine");
    sandbox
        .sh("cutriage explain --out . true")
        .exits(125)
        .says("already has a repro.py");
}

#[test]
fn a_dry_run_shows_the_probe_and_blocking_launches_and_starts_nothing() {
    let sandbox = Sandbox::new();
    sandbox
        .sh("cutriage explain --dry-run touch started")
        .exits(0)
        .says("CUTRIAGE_PROBE=")
        .says("CUDA_LAUNCH_BLOCKING=1")
        .says("repro.py");
    assert_eq!(sandbox.sh("ls").stdout, "");
}

#[test]
fn the_demo_shows_an_operator_and_its_reproducer() {
    Sandbox::new()
        .sh("cutriage demo --sample")
        .exits(0)
        .says("moe::scatter_rows in layers.7.experts")
        .says("1 element past the end of `out`")
        .says("confirmed: with the job's integer ranges, it faults in the same kernel");
}

#[test]
#[ignore = "needs the real tools"]
fn the_gpu_suites_overruns_pass_when_rehearsed_on_the_cpu() {
    let sandbox = Sandbox::with_stand_in_over("13.2").on_path(&tool("nvcc/bin"));
    sandbox
        .sh(&format!(
            "python {ROOT}/tests/gpu/run.py --cpu --programs . --out out explain.triton explain.extension explain.silent-overrun"
        ))
        .exits(0)
        .says("and memcheck took");
    let include = tool("torch/include/python3.12");
    sandbox
        .sh(&format!(
            "nvcc -shared -Xcompiler=-fPIC -I{include} -x cu $FIXTURES/explain/rows.c -o rows.so"
        ))
        .exits(0);
}

#[test]
fn the_next_step_keeps_the_users_options() {
    let sandbox = Sandbox::with_stand_in();
    sandbox
        .write("mine.toml", "")
        .sh("cutriage explain --out o --config mine.toml --keep-cache --timeout 5m true")
        .exits(98);
    assert_eq!(
        sandbox.report("o")["next"],
        "cutriage --keep-cache --config mine.toml --timeout 5m true"
    );
}

#[test]
fn a_job_that_never_ran_out_of_time_gets_no_advice_about_time_outs() {
    let sandbox = Sandbox::with_stand_in();
    sandbox
        .sh("cutriage explain --out o --launch-blocking off true")
        .exits(98);
    assert_eq!(sandbox.report("o")["advice"], json!([]));
}

#[test]
#[ignore = "needs the real tools"]
fn a_known_bad_index_is_new_from_another_caller() {
    let sandbox = with_old_torch(Sandbox::new());
    let job = "import sys, torch
def tokens(): torch.nn.functional.embedding(torch.tensor([9]), torch.zeros(4, 2))
def positions(): torch.nn.functional.embedding(torch.tensor([9]), torch.zeros(4, 2))
globals()[sys.argv[1]]()";
    sandbox
        .write("job.py", job)
        .sh("cutriage explain --out one python job.py tokens")
        .exits(99);
    assert_eq!(
        sandbox.report("--baseline one one")["findings"][0]["known"],
        true
    );
    sandbox
        .sh("cutriage explain --baseline one python job.py positions")
        .exits(99)
        .says("does not have it from positions (job.py)");
}
